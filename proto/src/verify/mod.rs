//! The verifier's checks. It is fed a bundle's parts in order, and reads nothing itself.

mod anchor;
mod attempts;
mod children;
mod commit;
mod commit_prefix;
mod effects;
mod expansions;
mod family;
mod item_results;
mod line;
mod proof;
mod proved_work;
mod report;
mod run_log;
mod seals;
mod signers;
mod withheld;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anchor::AnchorCheck;
pub use anchor::{AnchorHistory, AnchorVersion};
pub use attempts::{SealedAttempt, VerifiedRun};
use commit::CommitCheck;
pub use commit_prefix::{BadCommitPrefix, CommitPrefix};
use effects::Effects;
use expansions::Expansions;
use family::Family;
use item_results::StoredResults;
pub use line::Line;
use line::ParsedRecord;
pub use proof::{LARGEST_PROOF, Proof, SignedLog, VerifiedProof};
pub use proved_work::{ProvedWork, Unproved};
use report::Tally;
pub use report::{Checks, ChildrenReport, Finding, LostChild, ParentNode, Report, SignatureFault, Tier};
use run_log::Tallies;
use seals::Seals;
pub use seals::{SealCheck, SealVerdict};
pub use signers::Trust;
pub use withheld::{BadWithhold, Uses, Withhold, declaration};

use crate::{
    Blob, Digest, RunId,
    log::{Checkpoint, CheckpointError, Event, LogKey, RecordError},
    records,
    run::RunState,
};

/// The largest blob whose bytes the verifier asks for, unless it is a list of items or of results.
const LARGEST_SEAL: u64 = 64 << 20;

/// The key's holder signed a log in a newer format. That is no sign of tampering.
#[derive(Debug, thiserror::Error)]
#[error("{}", RecordError::Unsupported(*.0))]
pub struct Unsupported(pub u32);

/// Call `checkpoint` and `line` for each line, then `child` and `line` likewise for each child, then `blob` for each
/// blob, `seal` for each check that `blob` returns, and `finish`.
pub struct Verifier {
    trust: Trust,
    signer: Option<LogKey>,
    /// The last checkpoint of an earlier run whose signature held. Most reused results bring the same one.
    earlier: Option<String>,
    family: Family,
    newer: Option<u32>,
    /// The blobs that the log names and that have not come yet.
    wanted: BTreeMap<Digest, (u64, String)>,
    seals: Seals,
    /// Present only if the reader names an anchor.
    anchor: Option<AnchorCheck>,
    uses: Uses,
    withheld: BTreeSet<Withhold>,
    allows_withheld: bool,
    effects: Effects,
    /// Those of the bundle's own run. Present only if the reader wants them.
    attempts: Option<Vec<SealedAttempt>>,
    expansions: Expansions,
    results: StoredResults,
    tallies: Tallies,
}

impl Verifier {
    pub fn new(key: LogKey) -> Self {
        Self::trusting(Trust::Keys(vec![key]))
    }

    pub fn trusting(trust: Trust) -> Self {
        Self {
            trust,
            signer: None,
            earlier: None,
            family: Family::default(),
            newer: None,
            wanted: BTreeMap::new(),
            seals: Seals::default(),
            anchor: None,
            uses: Uses::default(),
            withheld: BTreeSet::new(),
            allows_withheld: false,
            effects: Effects::default(),
            attempts: None,
            expansions: Expansions::default(),
            results: StoredResults::default(),
            tallies: Tallies::default(),
        }
    }

    /// Adds the `commit` check: that this very commit is one that the run or a child was allowed to push, and did.
    pub fn requiring(mut self, commit: Option<CommitPrefix>) -> Self {
        self.family.commit = commit.map(CommitCheck::new);
        self
    }

    /// Has [`Self::finish_with_run`] give every sealed attempt.
    pub fn keeping_attempts(self) -> Self {
        Self { attempts: Some(Vec::new()), ..self }
    }

    /// Accepts that the kinds which the bundle declares are left out.
    pub fn allowing_withheld(self, allows_withheld: bool) -> Self {
        Self { allows_withheld, ..self }
    }

    /// Adds the `anchor` check. Call [`Self::anchor`] before `finish`.
    pub fn expecting_anchor(self, expects: bool) -> Self {
        Self { anchor: expects.then(AnchorCheck::default), ..self }
    }

    /// For the proof of a commit, which is only a part of a bundle. The caller answers for which children it must hold.
    fn partial(mut self) -> Self {
        self.family.is_partial = true;
        self
    }

    /// Call it after the last line of a proof.
    fn need_only(&mut self, blobs: HashSet<Digest>) {
        self.wanted.retain(|digest, _| blobs.contains(digest));
    }

    /// The run, if the trusted key signed the checkpoint.
    pub fn signed_run(&self) -> Option<&RunId> {
        self.family.own.checkpoint.as_ref().filter(|_| self.signer.is_some()).map(|checkpoint| &checkpoint.run)
    }

    /// What the reader's bucket holds of that run.
    pub fn anchor(&mut self, history: AnchorHistory) {
        self.anchor.get_or_insert_default().history = Some(history);
    }

    /// The content of the bundle's `withheld` entry.
    pub fn declare_withheld(&mut self, bytes: &[u8]) {
        match withheld::read_declaration(bytes) {
            Ok(kinds) => self.withheld = kinds,
            Err(error) => self.tallies.artifacts.fault(format!("the entry `withheld` is malformed: {error}")),
        }
    }

    pub fn checkpoint(&mut self, note: &[u8]) {
        self.family.own.checkpoint = Checkpoint::read_unverified(note).ok();
        let signer = self.trust.signer(note);
        self.tallies.signature.checked += u64::from(!matches!(signer, Ok(None)));
        match signer {
            Ok(signer) => self.signer = signer.cloned(),
            Err(error) => self.tallies.signature.checkpoint_fault("", &error),
        }
        // A bundle that counts as signed may reuse only what is signed too.
        if let (Trust::Anyone(keys), Some(_)) = (&self.trust, &self.signer) {
            self.trust = Trust::Keys(keys.clone());
        }
    }

    /// Begins the log of the child that the bundle calls `run`.
    pub fn child(&mut self, run: RunId, note: &[u8]) {
        self.family.begin_child(run.clone(), &mut self.tallies);
        let log = self.family.current();
        log.checkpoint = Checkpoint::read_unverified(note).ok();
        if let Some(other) = log.checkpoint.as_ref().filter(|checkpoint| checkpoint.run != run) {
            self.tallies.children.fault(format!("run {run} comes with the checkpoint of run {}", other.run));
        }
        match self.trust.signer(note) {
            Ok(_) => self.tallies.signature.checked += u64::from(self.signer.is_some()),
            Err(error) => self.tallies.signature.checkpoint_fault(&log.about, &error),
        }
    }

    pub fn line(&mut self, Line { text, leaf, parsed }: Line) {
        let is_own = !self.family.is_in_child();
        let log = self.family.current();
        let prev = log.tree.last_leaf();
        log.tree.push_leaf(leaf);
        let number = log.tree.size();
        if let Some(anchor) = self.anchor.as_mut().filter(|_| is_own) {
            anchor.roots.push(log.tree.root());
        }
        self.tallies.log.checked += 1;
        let ParsedRecord { record, blobs, claim } = match parsed {
            _ if self.newer.is_some() => return,
            Ok(parsed) => parsed,
            Err(RecordError::Unsupported(version)) if number == 1 => return self.newer = Some(version),
            Err(error) => {
                self.tallies.log.fault(format!("{}line {number} of the log: {error}", log.about));
                return log.stop(number, "it is not an event", &mut self.tallies);
            }
        };
        log.check_chain(&record, prev, &mut self.tallies.log);
        claim.into_iter().for_each(|claim| self.seals.claim(claim));
        self.expansions.record(&record);
        if let Event::Reused(reuse) = &record.event {
            self.tallies.handoff.checked += 1;
            if let Err(error) = self.open_earlier(&reuse.checkpoint) {
                let about = &self.family.current().about;
                let about = format!("{about}line {number}: the run that node {} is reused from: ", reuse.node);
                self.tallies.handoff.checkpoint_fault(&about, &error);
            }
        }
        self.uses.event(&record.event, &blobs);
        let log = self.family.current();
        for (name, blob) in blobs {
            let (size, first) =
                self.wanted.entry(blob.digest).or_insert_with(|| (blob.size, log.about.clone() + &name));
            if *size != blob.size {
                self.tallies.artifacts.fault(format!("{}line {number} gives {first} another size", log.about));
            }
        }
        log.replay(record, &text, leaf, &mut self.tallies, |state, event, handoff| {
            self.effects.event(state, event);
            self.results.event(state, event, handoff);
            if let Some(attempts) = self.attempts.as_mut().filter(|_| is_own) {
                attempts.extend(SealedAttempt::of(state, event, number));
            }
        });
    }

    fn open_earlier(&mut self, note: &str) -> Result<(), CheckpointError> {
        if self.earlier.as_deref() != Some(note) {
            self.trust.signer(note.as_bytes())?;
            self.earlier = Some(note.to_owned());
        }
        Ok(())
    }

    /// Whether [`Self::blob`] needs the bytes of this blob, and not only their hash.
    pub fn needs_bytes(&self, Blob { digest, size }: Blob) -> bool {
        let is_list = self.expansions.expects(digest) || self.results.expects(digest);
        let is_document = self.seals.expects(digest) || self.effects.expects(digest);
        (is_list && size <= records::LARGEST_FILE) || (is_document && size <= LARGEST_SEAL)
    }

    /// A blob that the bundle calls `name`, and that hashed to `actual`. If it is a seal, its check is left to do.
    #[must_use]
    pub fn blob(&mut self, name: Digest, actual: Blob, bytes: Option<Vec<u8>>) -> Option<SealCheck> {
        let Some((size, what)) = self.wanted.remove(&name) else {
            self.tallies.artifacts.fault(format!("blob {name} is in the bundle twice, or the log does not name it"));
            return None;
        };
        self.tallies.artifacts.checked += 1;
        if actual != (Blob { digest: name, size }) {
            self.tallies.artifacts.fault(format!("{what} was changed: blob {name} does not have its digest and size"));
            return None;
        }
        let bytes = bytes?;
        self.effects.blob(name, &bytes, &mut self.tallies.rules);
        self.expansions.blob(name, &bytes, &mut self.tallies.handoff);
        self.results.blob(name, &bytes, &mut self.tallies.handoff);
        self.seals.blob(name, bytes)
    }

    pub fn seal(&mut self, verdict: SealVerdict) {
        self.seals.verdict(verdict);
    }

    /// The archive around the log is not as the format has it.
    pub fn log_fault(&mut self, detail: impl ToString) {
        self.tallies.log.fault(self.family.current().about.clone() + &detail.to_string());
    }

    /// The archive around the blobs is not as the format has it.
    pub fn artifact_fault(&mut self, detail: impl ToString) {
        self.tallies.artifacts.fault(detail);
    }

    pub fn finish(self) -> Result<Report, Unsupported> {
        self.finish_with_run().map(|(report, _)| report)
    }

    /// Also gives the run, if no check but `commit` failed.
    pub fn finish_with_run(mut self) -> Result<(Report, Option<VerifiedRun>), Unsupported> {
        self.family.end(&mut self.tallies);
        match self.newer {
            Some(version) if self.tallies.log.is_clean() && self.tallies.signature.is_clean() => {
                return Err(Unsupported(version));
            }
            Some(version) => self.family.own.stop(1, RecordError::Unsupported(version), &mut self.tallies),
            None => {}
        }
        let mut left_out = 0;
        for (digest, (_, what)) in &self.wanted {
            match self.uses.only_as(*digest, &self.withheld) {
                true if self.allows_withheld => left_out += 1,
                true => self.tallies.artifacts.fault(format!("{what} is withheld; --allow-withheld accepts that")),
                false => self.tallies.artifacts.fault(format!("{what} is missing: the bundle has no blob {digest}")),
            }
        }
        let unseen = if left_out > 0 { format!(", but for {left_out} withheld") } else { String::new() };
        let Family { own, descendants, report: children, commit, is_partial, .. } = self.family;
        let signed = own.checkpoint.as_ref().filter(|_| self.signer.is_some() && self.tallies.log.is_clean());
        let has_ended = own.state().is_some_and(|state| state.status().has_ended());
        let anchor = self.anchor.map(|anchor| anchor.finding(signed, self.trust.keys(), has_ended));
        // A proof has no lists, and no contract but that of its commit, whose absence is a fault in `artifacts`.
        if !is_partial {
            self.effects.finish(&mut self.tallies.rules);
            self.expansions.finish(&mut self.tallies.handoff);
            self.results.finish(&mut self.tallies.handoff);
        }
        let mut signer = self.signer.as_ref().map(LogKey::to_string).unwrap_or_default();
        signer.extend((children.count > 0).then_some(", and each child's by a trusted key"));
        let lost = match children.lost.len() {
            0 => String::new(),
            count => format!(", but for {count} LOST"),
        };
        let bound = format!("each child begins and ends as its parent's log says{lost}");
        let mut checks = Checks {
            log: self.tallies.log.finding("the events hash to the checkpoint's root", ""),
            signature: self
                .tallies
                .signature
                .finding(&format!("the checkpoint is signed by {signer}"), "no key was trusted"),
            seals: self
                .seals
                .finish()
                .finding("each is by its attempt's worker, and agrees with the log", "no attempt has finished"),
            artifacts: self.tallies.artifacts.finding(
                &format!("every blob that the log names has its digest{unseen}"),
                &format!("the log names no blob{unseen}"),
            ),
            handoff: self.tallies.handoff.finding(
                "each input and start tree is the product that the plan binds",
                "no node took another's product",
            ),
            rules: self.tallies.rules.finding("the log replays", "the log is empty"),
            children: Some(self.tallies.children).filter(|it| !it.is_unused()).map(|it| it.finding(&bound, "")),
            anchor: anchor.unwrap_or_else(|| Tally::default().finding("", "no anchor was read")),
            commit: None,
        };
        let passed = |checks: &Checks| checks.named().iter().all(|(_, finding)| finding.ok != Some(false));
        let id = own.checkpoint.as_ref().map(|checkpoint| checkpoint.run.clone());
        let size = own.tree.size();
        let run = own.into_state().filter(|_| passed(&checks)).map(|state| VerifiedRun {
            state,
            signer: self.signer,
            attempts: self.attempts.unwrap_or_default(),
            descendants,
        });
        let state = run.as_ref().map(|run| &run.state);
        checks.commit = commit.map(|commit| commit.finding(state.is_some()));
        let intact = passed(&checks);
        let state = state.filter(|_| intact);
        let report = Report {
            intact,
            tier: if intact && checks.anchor.ok == Some(true) { Tier::TamperEvident } else { Tier::TamperDetecting },
            run: id,
            status: state.map(RunState::status),
            complete: state.is_some_and(|state| state.status().has_ended()),
            size,
            fixture: state.is_some_and(RunState::has_fixture),
            caveats: state.map(RunState::all_caveats).unwrap_or_default(),
            approvals: state.map(RunState::approvals).unwrap_or_default(),
            withheld: self.withheld.into_iter().collect(),
            parent: state.and_then(ParentNode::of),
            children: (intact && checks.children.is_some()).then_some(children),
            checks,
        };
        Ok((report, run))
    }
}

#[cfg(test)]
mod tests;
