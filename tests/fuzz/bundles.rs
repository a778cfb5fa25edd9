//! Bundles and their parts, starting from the golden ones and from a family's.

use std::{collections::BTreeMap, io::Read};

use baton_backends::{read_bundle, verify_bundle};
use baton_proto::{
    log::{Checkpoint, LogKey, LogSigner, Merkle},
    seal::Seal,
    verify::Verifier,
};
use serde_json::{Value, json};

use crate::{
    dice::{Dice, setting},
    documents::documents,
    family, fuzz, memory,
    mutate::{self, pick},
};

const BUNDLES: [&[u8]; 2] =
    [include_bytes!("../golden/v1/succeeded.tar"), include_bytes!("../golden/v1/cancelled.tar")];

pub type Entries = Vec<(String, Vec<u8>)>;

fn key() -> LogKey {
    include_str!("../golden/v1/key.pub").parse().unwrap()
}

/// With another reader than the verifier's.
fn unpack(bundle: &[u8]) -> Entries {
    let mut archive = tar::Archive::new(bundle);
    let entries = archive.entries().unwrap().map(|entry| {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), bytes)
    });
    entries.collect()
}

pub fn pack(entries: &Entries) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in entries {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes.as_slice()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn signer() -> LogSigner {
    LogSigner::generate([1; 32]).parse().unwrap()
}

/// All that a bundle says. A note may carry others' signatures too, and blobs may come in any order.
fn content(bundle: &[u8]) -> (Vec<Checkpoint>, usize, BTreeMap<String, Vec<u8>>) {
    let (notes, others): (Entries, _) = unpack(bundle).into_iter().partition(|(name, _)| name.ends_with("checkpoint"));
    let checkpoints = notes.iter().map(|(_, note)| Checkpoint::read_unverified(note).unwrap());
    (checkpoints.collect(), others.len(), others.into_iter().collect())
}

fn is_intact(bundle: &[u8], key: &LogKey) -> bool {
    verify_bundle(bundle, key.clone(), None).is_ok_and(|report| report.intact)
}

#[test]
fn a_changed_bundle_is_intact_only_with_the_same_content() {
    change_bundles("bundles", &BUNDLES, &key());
    change_bundles("families", &[&family::bundle(2, &signer())], signer().key());
}

fn change_bundles(name: &str, bundles: &[&[u8]], key: &LogKey) {
    let originals: Vec<_> = bundles.iter().map(|bundle| content(bundle)).collect();
    let make = |dice: &mut Dice| {
        let bundle = *pick(dice, bundles);
        let mut entries = unpack(bundle);
        let [one, other] = [(); 2].map(|()| dice.below(entries.len()));
        match dice.below(10) {
            0 => drop(entries.remove(one)),
            1 => entries.insert(other, entries[one].clone()),
            2 => entries.swap(one, other),
            3 => entries[one].0 = entries[other].0.clone(),
            4..7 => entries[one].1 = mutate::document(dice, &entries[one].1),
            _ => return mutate::bytes(dice, bundle),
        }
        pack(&entries)
    };
    fuzz(name, 500, make, |input| {
        let intact = is_intact(input, key);
        assert!(!intact || originals.contains(&content(input)), "other content passes for intact");
        intact
    });
}

/// The chain and the signature hold, so these reach the rules.
#[test]
fn a_changed_log_that_is_signed_again_breaks_no_verifier() {
    change_logs("logs", &BUNDLES);
    change_logs("family-logs", &[&family::bundle(2, &signer())]);
}

fn change_logs(name: &str, bundles: &[&[u8]]) {
    let signer = signer();
    let make = |dice: &mut Dice| {
        let mut entries = unpack(bundles[dice.below(bundles.len())]);
        let logs: Vec<_> = (0..entries.len()).filter(|&index| entries[index].0.ends_with("log.jsonl")).collect();
        let log = *pick(dice, &logs);
        let lines = String::from_utf8(std::mem::take(&mut entries[log].1)).unwrap();
        let mut lines: Vec<_> = lines.lines().map(String::from).collect();
        let [one, other] = [(); 2].map(|()| dice.below(lines.len()));
        match dice.below(10) {
            0 => drop(lines.remove(one)),
            1 => lines.insert(other, lines[one].clone()),
            2 => lines.swap(one, other),
            _ => {
                let mut record: Value = serde_json::from_str(&lines[one]).unwrap();
                let part = if dice.below(8) == 0 { "at" } else { "event" };
                mutate::structure(dice, &mut record[part]);
                lines[one] = record.to_string();
            }
        }
        let mut tree = Merkle::default();
        for line in &mut lines {
            let mut record: Value = serde_json::from_str(line).unwrap();
            let (seq, prev) = (json!(tree.size()), json!(tree.last_leaf()));
            if (&record["seq"], &record["prev"]) != (&seq, &prev) {
                (record["seq"], record["prev"]) = (seq, prev);
                *line = record.to_string();
            }
            tree.push(line.as_bytes());
        }
        let run = Checkpoint::read_unverified(&entries[log - 1].1).unwrap().run;
        entries[log - 1].1 = signer.sign(&Checkpoint { run, size: tree.size(), root: tree.root() }).into();
        entries[log].1 = (lines.join("\n") + "\n").into();
        pack(&entries)
    };
    fuzz(name, 500, make, |input| is_intact(input, signer.key()));
}

/// What stays of a child is its node in the parent, and what its blobs must be.
#[test]
fn the_verifier_lets_go_of_each_childs_state() {
    let children = 200 * setting("FUZZ_SCALE", 1);
    let bundle = family::bundle(children, &signer());
    let verify = || read_bundle(bundle.as_slice(), Verifier::new(signer().key().clone()), 1).unwrap().finish().unwrap();
    let (report, peak) = memory::peak_of(verify);
    println!("{children} children: {} KiB held", peak >> 10);
    assert_eq!(report.children.map(|found| found.count), Some(children as u64));
    assert!(peak < (1 << 20) + children * (6 << 10), "{peak}");
}

#[test]
fn a_changed_checkpoint_opens_only_to_what_was_signed() {
    let (key, notes) = (key(), BUNDLES.map(|bundle| unpack(bundle).remove(0).1));
    let signed = BUNDLES.map(|bundle| content(bundle).0.remove(0));
    documents("checkpoints", 5000, &notes, |input| {
        assert!(Checkpoint::open(input, &key).ok().is_none_or(|opened| signed.contains(&opened)));
        Checkpoint::read_unverified(input).is_ok()
    });
}

#[test]
fn a_changed_seal_opens_only_to_what_was_signed() {
    let blobs = unpack(BUNDLES[0]).into_iter();
    let (seals, texts): (Vec<_>, Vec<_>) = blobs.filter_map(|(_, text)| Some((Seal::open(&text).ok()?, text))).unzip();
    documents("seals", 2000, &texts, |input| Seal::open(input).map(|seal| assert!(seals.contains(&seal))).is_ok());
}
