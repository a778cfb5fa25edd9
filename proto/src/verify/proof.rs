//! The proof of one commit, which is a part of a bundle, and its verification.

use std::collections::{BTreeMap, HashSet};

use super::{
    Line, Report, Trust, Unsupported, Verifier,
    proved_work::{ProvedWork, Unproved},
    report::Tally,
};
use crate::{
    Blob, CommitId, Digest, RunId, Time,
    log::{LogKey, Record},
};

/// A proof is held in memory, and goes into a git repository.
pub const LARGEST_PROOF: u64 = 64 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Proof {
    /// Of the run that pushed the commit.
    pub own: SignedLog,
    /// Of the runs below it whose results are in the commit.
    pub children: BTreeMap<RunId, SignedLog>,
    pub blobs: BTreeMap<Digest, Vec<u8>>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct SignedLog {
    pub checkpoint: Vec<u8>,
    /// Each ends in a newline.
    pub lines: Vec<u8>,
}

pub struct VerifiedProof {
    /// The trusted key that signed the checkpoint.
    pub signer: Option<LogKey>,
    /// The run that pushed is first, and each child follows its parent.
    pub runs: Vec<ProvedWork>,
}

impl SignedLog {
    fn feed(&self, verifier: &mut Verifier) {
        for line in self.lines.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\n") {
                Some(line) => verifier.line(Line::read(line.to_vec())),
                None => verifier.log_fault("the last line of the log does not end in a newline"),
            }
        }
    }
}

impl Proof {
    /// The time of the last event.
    pub fn time(&self) -> Option<Time> {
        let last = self.own.lines.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
        Some(Record::parse(last).ok()?.at)
    }

    /// Gives the work if one of `keys` signed a log which let `commit` be pushed, and the proof has all that this log
    /// calls for.
    pub fn verify(&self, commit: CommitId, keys: Vec<LogKey>) -> Result<(Report, Option<VerifiedProof>), Unsupported> {
        let mut verifier = Verifier::trusting(Trust::Keys(keys)).partial();
        verifier.checkpoint(&self.own.checkpoint);
        self.own.feed(&mut verifier);
        let runs = match self.work(commit) {
            Ok(runs) => runs,
            Err(unproved) => return refusal(verifier, &unproved).map(|report| (report, None)),
        };
        let children: Vec<_> = runs.iter().skip(1).map(|work| work.state.id()).collect();
        for (run, log) in children.iter().filter_map(|&run| self.children.get_key_value(run)) {
            verifier.child(run.clone(), &log.checkpoint);
            log.feed(&mut verifier);
        }
        if self.children.len() != children.len() {
            verifier.artifact_fault("the proof holds the log of a run that had no part in the commit");
        }
        let needed = runs.iter().flat_map(|work| work.seals.iter().chain(&work.blobs));
        verifier.need_only(needed.map(|blob| blob.digest).collect());
        for (&name, bytes) in &self.blobs {
            let actual = Blob::of(bytes);
            let kept = verifier.needs_bytes(actual).then(|| bytes.clone());
            if let Some(check) = verifier.blob(name, actual, kept) {
                verifier.seal(check.run());
            }
        }
        let (report, run) = verifier.finish_with_run()?;
        Ok((report, run.map(|run| VerifiedProof { signer: run.signer, runs })))
    }

    /// Depth first, as the verifier takes them.
    fn work(&self, commit: CommitId) -> Result<Vec<ProvedWork>, Unproved> {
        let own = ProvedWork::of_push(&self.own.lines, commit)?;
        let mut due = own.children.clone();
        let mut runs = vec![own];
        while let Some(run) = due.pop() {
            let work = self.children.get(&run).map(|log| ProvedWork::of_child(&log.lines)).transpose()?;
            // A log under another run's name could lead round in a circle.
            let work = work.filter(|work| *work.state.id() == run).ok_or(Unproved::NoChild(run))?;
            due.extend(work.children.iter().cloned());
            runs.push(work);
        }
        Ok(runs)
    }
}

/// The report on a proof whose blobs were not read. A fault in its log or its signature comes before `unproved`.
fn refusal(mut verifier: Verifier, unproved: &Unproved) -> Result<Report, Unsupported> {
    verifier.need_only(HashSet::new());
    verifier.seals = Default::default();
    let mut report = verifier.finish()?;
    if report.intact {
        let mut tally = Tally::default();
        tally.fault(unproved);
        let check = match unproved {
            Unproved::Replay(_) | Unproved::NoChild(_) => &mut report.checks.children,
            Unproved::NoContract { .. } | Unproved::NoCommit(_) | Unproved::NotWritten { .. } => {
                &mut report.checks.commit
            }
        };
        *check = Some(tally.finding("", ""));
        report.intact = false;
    }
    Ok(report)
}
