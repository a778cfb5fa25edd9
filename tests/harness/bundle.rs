//! Takes a bundle apart and puts it together again, honestly or not.

use std::{fs::File, io::Read};

use baton_proto::{
    Digest,
    log::{Checkpoint, LogSigner, Merkle},
};
use serde_json::Value;

use super::{Site, text};

#[derive(Clone)]
pub struct Bundle {
    pub checkpoint: String,
    /// Without their newlines.
    pub lines: Vec<String>,
    /// The runs below this one by their ids, in the archive's order. They have no blobs or children of their own.
    pub children: Vec<(String, Bundle)>,
    /// Each under `sha256:HEX`, in the archive's order.
    pub blobs: Vec<(String, Vec<u8>)>,
}

impl Bundle {
    /// The file must have the entries that the format gives it, in order.
    pub fn read(path: &str) -> Self {
        let mut archive = tar::Archive::new(File::open(path).expect("open a bundle"));
        let entries = archive.entries().expect("a bundle is a tar").map(|entry| {
            let (mut entry, mut bytes) = (entry.expect("read an entry"), Vec::new());
            entry.read_to_end(&mut bytes).expect("read an entry");
            (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), bytes)
        });
        let mut entries = entries.peekable();
        let mut bundle = Self::of_log("", &mut entries);
        while let Some(run) = entries.peek().and_then(|(name, _)| name.strip_prefix("children/")?.split('/').next()) {
            let run = run.to_owned();
            let child = Self::of_log(&format!("children/{run}/"), &mut entries);
            bundle.children.push((run, child));
        }
        let named = |name: &str| format!("sha256:{}", name.strip_prefix("blobs/sha256/").expect("a blob"));
        bundle.blobs = entries.map(|(name, bytes)| (named(&name), bytes)).collect();
        bundle
    }

    fn of_log(folder: &str, entries: &mut impl Iterator<Item = (String, Vec<u8>)>) -> Self {
        let [checkpoint, log] = ["checkpoint", "log.jsonl"].map(|expected| {
            let (name, bytes) = entries.next().expect("a bundle has a checkpoint and a log");
            assert_eq!(name, format!("{folder}{expected}"));
            String::from_utf8(bytes).expect("it is text")
        });
        Self { checkpoint, lines: log.lines().map(String::from).collect(), children: Vec::new(), blobs: Vec::new() }
    }

    #[track_caller]
    pub fn child(&mut self, run: &str) -> &mut Self {
        let found = self.children.iter_mut().find(|(name, _)| name == run);
        &mut found.unwrap_or_else(|| panic!("the bundle has no child {run}")).1
    }

    pub fn write(&self, path: &str) {
        let mut archive = tar::Builder::new(File::create(path).expect("make a bundle"));
        let mut add = |name: &str, bytes: &[u8]| {
            let mut header = tar::Header::new_ustar();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, bytes).expect("write an entry");
        };
        let children = self.children.iter().map(|(run, child)| (format!("children/{run}/"), child));
        for (folder, Self { checkpoint, lines, .. }) in [(String::new(), self)].into_iter().chain(children) {
            let log: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
            add(&format!("{folder}checkpoint"), checkpoint.as_bytes());
            add(&format!("{folder}log.jsonl"), log.as_bytes());
        }
        for (digest, bytes) in &self.blobs {
            add(&format!("blobs/{}", digest.replace(':', "/")), bytes);
        }
        archive.finish().expect("end a bundle");
    }

    pub fn record(&self, index: usize) -> Value {
        serde_json::from_str(&self.lines[index]).expect("a line is JSON")
    }

    /// The bodies of the events of one kind, such as `started`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        (0..self.lines.len()).filter_map(|index| self.record(index)["event"].get(kind).cloned()).collect()
    }

    /// The index of the first event of that kind about the node. Reports count lines from 1.
    #[track_caller]
    pub fn find(&self, kind: &str, node: &str) -> usize {
        let found = (0..self.lines.len()).find(|index| self.record(*index)["event"][kind]["node"] == node);
        found.unwrap_or_else(|| panic!("no {kind} event is about {node}"))
    }

    /// The outcome of the node's last sealed attempt.
    #[track_caller]
    pub fn outcome(&self, node: &str) -> Value {
        let last = self.events("finished").into_iter().rfind(|event| event["node"] == node);
        last.unwrap_or_else(|| panic!("{node} sealed nothing"))["outcome"].take()
    }

    /// Changes one record. The keys of its objects may change order.
    pub fn edit(&mut self, index: usize, change: impl FnOnce(&mut Value)) {
        let mut record = self.record(index);
        change(&mut record);
        self.lines[index] = record.to_string();
    }

    /// The bytes that a `{digest, size}` names.
    #[track_caller]
    pub fn blob(&mut self, blob: &Value) -> &mut Vec<u8> {
        let found = self.blobs.iter_mut().find(|(digest, _)| blob["digest"] == *digest);
        &mut found.unwrap_or_else(|| panic!("the bundle has no blob {blob}")).1
    }

    /// Adds a blob, and gives its `{digest, size}`.
    pub fn add_blob(&mut self, bytes: impl Into<Vec<u8>>) -> Value {
        let bytes = bytes.into();
        let (digest, size) = (Digest::of(&bytes).to_string(), bytes.len());
        self.blobs.push((digest.clone(), bytes));
        serde_json::json!({"digest": digest, "size": size})
    }

    pub fn remove_blob(&mut self, blob: &Value) {
        self.blobs.retain(|(digest, _)| blob["digest"] != *digest);
    }

    /// Mends `seq` and `prev` where they no longer hold, and signs the new root: all that the key's holder could do.
    pub fn sign(&mut self, signer: &LogSigner) {
        let mut tree = Merkle::default();
        for index in 0..self.lines.len() {
            let (seq, prev) = (Value::from(index), serde_json::json!(tree.last_leaf()));
            let record = self.record(index);
            if (&record["seq"], &record["prev"]) != (&seq, &prev) {
                self.edit(index, |record| (record["seq"], record["prev"]) = (seq, prev));
            }
            tree.push(self.lines[index].as_bytes());
        }
        let run = Checkpoint::read_unverified(self.checkpoint.as_bytes()).expect("a checkpoint").run;
        self.checkpoint = signer.sign(&Checkpoint { run, size: tree.size(), root: tree.root() });
    }

    /// What `baton verify` reports with the site's key. The exit code must agree with it.
    #[track_caller]
    pub fn verify(&self, site: &Site) -> Value {
        let path = site.outside("rebuilt.tar");
        self.write(&path);
        let ran = site.baton(&["verify", &path, "--key", &site.key(), "--json"]);
        let report = ran.json();
        ran.exits(if report["intact"] == true { 0 } else { 1 });
        report
    }

    /// Asserts that this check fails, and gives its `detail`.
    #[track_caller]
    pub fn fails(&self, site: &Site, check: &str) -> String {
        let report = self.verify(site);
        assert!(report["intact"] == false && report["checks"][check]["ok"] == false, "{check} holds: {report:#}");
        text(&report["checks"][check]["detail"]).to_owned()
    }
}
