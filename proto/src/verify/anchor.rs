//! The `anchor` check: the bundle's root is the one that a locked bucket holds, and the bucket holds no rival to it.

use super::report::{Finding, Tally};
use crate::{
    Digest, Time,
    log::{Checkpoint, CheckpointError, LogKey},
};

/// All that a bucket holds under one run's name. Object Lock protects a version, not a name, so the newest version
/// proves nothing.
#[derive(Debug, Clone, Default)]
pub struct AnchorHistory {
    pub place: String,
    /// When the bucket was read, by the reader's clock.
    pub read_at: Time,
    pub versions: Vec<AnchorVersion>,
    pub delete_markers: u64,
}

#[derive(Debug, Clone)]
pub struct AnchorVersion {
    pub id: String,
    pub stored_at: Time,
    /// Present only for a lock in COMPLIANCE mode, which nobody can lift.
    pub locked_until: Option<Time>,
    pub note: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct AnchorCheck {
    /// The root after each line, to tell an earlier checkpoint of this log from one of another log.
    pub roots: Vec<Digest>,
    pub history: Option<AnchorHistory>,
}

impl AnchorCheck {
    /// `signed` is the bundle's checkpoint, if its signature and its log hold.
    pub fn finding(&self, signed: Option<&Checkpoint>, keys: &[LogKey], complete: bool) -> Finding {
        let mut tally = Tally::default();
        let (Some(ours), Some(history)) = (signed, &self.history) else {
            tally.fault("not checked, as the log is not the one that the trusted key signed");
            return tally.finding("", "");
        };
        let AnchorHistory { place, read_at, versions, delete_markers } = history;
        let (mut same, mut others) = (Vec::new(), *delete_markers);
        // A run that was anchored before a rotation has the new key's signature only in its bundle.
        let mut same_by_unknown_key = None;
        for version in versions {
            tally.checked += 1;
            let AnchorVersion { id, stored_at, .. } = version;
            // Whoever can write to the bucket, and lacks the key, must not be able to discredit an honest bundle.
            let found = Checkpoint::open_with_any(&version.note, keys).map(|(found, _)| found);
            if let Err(error @ CheckpointError::UnknownKey { .. }) = &found
                && Checkpoint::read_unverified(&version.note).is_ok_and(|claimed| claimed == *ours)
            {
                same_by_unknown_key = Some(error.clone());
            }
            match found.ok().filter(|found| found.run == ours.run) {
                Some(found) if found == *ours => same.push(version),
                Some(found) if found.size > ours.size => tally.fault(format!(
                    "version {id} of {place}, from {stored_at}, covers {} events, and the bundle only {}",
                    found.size, ours.size
                )),
                Some(found) if self.root_at(found.size) != Some(found.root) => tally.fault(format!(
                    "version {id} of {place}, from {stored_at}, has another root: the key signed two histories of this run"
                )),
                _ => others += 1,
            }
        }
        same.sort_by_key(|version| version.stored_at);
        let locked = same.iter().find_map(|version| Some((version, version.locked_until.filter(|end| end > read_at)?)));
        match (same.first(), locked) {
            _ if !complete => tally.fault("the log stops before the run's end, and only that is anchored"),
            (None, _) if tally.is_clean() => match &same_by_unknown_key {
                Some(error) => tally.checkpoint_fault(&format!("{place} holds this root, but under an "), error),
                None if ours.run.depth() > 0 => tally.fault(format!(
                    "{place} does not hold this checkpoint: a child is anchored with its root, so verify the bundle of run {}",
                    ours.run.root()
                )),
                None => tally.fault(format!(
                    "{place} does not hold this checkpoint: the run is not anchored yet, or is anchored elsewhere"
                )),
            },
            (None, _) => {}
            (Some(first), None) => tally.fault(match first.locked_until {
                Some(end) => format!("the lock on {place} ran out at {end}, so it could have been replaced since"),
                None => format!("{place} holds this checkpoint, but not under a COMPLIANCE lock"),
            }),
            (Some(first), Some(_)) if !tally.is_clean() => {
                tally.fault(format!("the bundle's own root is version {}, from {}", first.id, first.stored_at));
            }
            (Some(_), Some((version, end))) => {
                let mut proved = format!("{place} has held this root since {}, locked until {end}", version.stored_at);
                proved.extend((others > 0).then(|| {
                    format!(
                        "; it also has {others} delete markers or versions that do not count, which Baton did not write \
                         unless it was with a key that you did not give"
                    )
                }));
                return tally.finding(&proved, "");
            }
        }
        tally.finding("", "")
    }

    fn root_at(&self, size: u64) -> Option<Digest> {
        self.roots.get(usize::try_from(size).ok()?.checked_sub(1)?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::LogSigner;

    fn signer(seed: u8) -> LogSigner {
        LogSigner::generate([seed; 32]).parse().unwrap()
    }

    fn checkpoint(run: &str, size: u64, root: u8) -> Checkpoint {
        Checkpoint { run: run.parse().unwrap(), size, root: Digest([root; 32]) }
    }

    fn version(seed: u8, checkpoint: &Checkpoint, locked_until: Option<u64>) -> AnchorVersion {
        let note = signer(seed).sign(checkpoint).into_bytes();
        AnchorVersion { id: "v".into(), stored_at: Time(1), locked_until: locked_until.map(Time), note }
    }

    /// Of a log of two lines, at the time 100.
    fn judge(versions: &[AnchorVersion], complete: bool) -> Finding {
        let history = AnchorHistory { read_at: Time(100), versions: versions.to_vec(), ..Default::default() };
        let anchor = AnchorCheck { roots: vec![Digest([1; 32]), Digest([2; 32])], history: Some(history) };
        anchor.finding(Some(&checkpoint("r", 2, 2)), &[1, 3].map(|seed| signer(seed).key().clone()), complete)
    }

    #[test]
    fn only_a_lock_that_still_holds_counts() {
        let ours = |until| [version(1, &checkpoint("r", 2, 2), until)];
        assert_eq!(judge(&ours(Some(101)), true).ok, Some(true));
        for (finding, said) in [
            (judge(&ours(Some(100)), true), "ran out"),
            (judge(&ours(None), true), "not under a COMPLIANCE lock"),
            (judge(&ours(Some(101)), false), "stops before"),
            (judge(&[], true), "not anchored yet"),
            (judge(&[version(2, &checkpoint("r", 2, 2), Some(101))], true), "under an unknown key"),
        ] {
            assert!(finding.ok == Some(false) && finding.detail.contains(said), "{finding:?}");
        }
    }

    #[test]
    fn a_child_is_sent_to_its_roots_anchor() {
        let anchor = AnchorCheck { roots: Vec::new(), history: Some(AnchorHistory::default()) };
        let finding = anchor.finding(Some(&checkpoint("r_1-2", 2, 2)), &[], true);
        assert!(finding.ok == Some(false) && finding.detail.ends_with("the bundle of run r"), "{finding:?}");
    }

    #[test]
    fn a_rival_is_what_only_the_keys_holder_could_have_made() {
        let beside =
            |seed, other| judge(&[version(1, &checkpoint("r", 2, 2), Some(101)), version(seed, &other, None)], true);
        for rival in [checkpoint("r", 2, 9), checkpoint("r", 1, 9), checkpoint("r", 3, 3), checkpoint("r", 0, 1)] {
            assert_eq!([beside(1, rival.clone()).ok, beside(3, rival).ok], [Some(false); 2]);
        }
        for (seed, harmless) in [(1, checkpoint("r", 1, 1)), (1, checkpoint("other", 3, 9)), (2, checkpoint("r", 3, 9))]
        {
            let finding = beside(seed, harmless);
            assert!(finding.ok == Some(true) && finding.detail.contains("do not count"), "{finding:?}");
        }
    }
}
