//! Audits one proof with the checks of a bundle's audit, as far as its blobs and the clone allow.

mod patches;
mod tests_account;

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use baton_backends::{Blobs, proof_blobs};
use baton_proto::{
    Blob, Caveat, CaveatCode, CommitId, NodeStatus, Time,
    log::{LogKey, Submission},
    run::{NodeIx, RunState},
    trigger::Triggered,
    verify::{Proof, ProvedWork, SealedAttempt},
};
use baton_trees::{clone::Objects, git::ObjectId};
use serde::Serialize;

use self::patches::Replay;
pub use self::tests_account::TestsAccount;
use super::{
    AttemptAudit, Auditor, ChildName, Problem, RunAccount, of_report,
    problem::{Checked, ProblemCode},
};
use crate::error::{Error, Result};

/// What no proof can show.
const NEVER_CHECKED: &str = "the checks' own reports, logs, outputs and kept paths, work that is not in the commit, and \
                             all after the push; the run's bundle has those";

pub(super) struct AuditedProof {
    pub problems: Vec<Problem>,
    pub caveats: Vec<Caveat>,
    /// Absent unless the proof is intact.
    pub summary: Option<Arc<ProofSummary>>,
}

#[derive(Serialize)]
pub struct ProofSummary {
    /// The commit that the run pushed.
    pub commit: CommitId,
    /// As it stood when the push began. `changes`, `checks` and `writes` have only those of this commit.
    #[serde(flatten)]
    pub own: RunAccount,
    pub key: Option<String>,
    pub submitted_by: String,
    pub submitted_at: Time,
    pub trigger: Option<Triggered>,
    pub tests: Vec<TestsAccount>,
    /// The runs below it whose results are in the commit.
    pub children: Vec<RunAccount>,
    /// What a bundle's audit would check, and this one could not.
    pub unchecked: Vec<String>,
}

/// What the audits of all runs in a proof share.
struct ProofAudit<'a> {
    blobs: Blobs,
    /// Only what the log calls for, all of which the proof has.
    held: HashSet<Blob>,
    replay: Replay<'a>,
    problems: Vec<Problem>,
    tests: Vec<TestsAccount>,
    unchecked: BTreeSet<String>,
}

/// `target` is what the ref of `commit` points at.
pub(super) async fn audit(
    objects: &Objects,
    keys: &[LogKey],
    commit: CommitId,
    target: ObjectId,
) -> Result<AuditedProof> {
    let refused = |problems| AuditedProof { problems, caveats: Vec::new(), summary: None };
    let unusable = |why: String| refused(vec![Problem::of_bundle(ProblemCode::NotIntact, why)]);
    let proof = match objects.proof(commit, target).await? {
        Ok(proof) => proof,
        Err(why) => return Ok(unusable(why.to_string())),
    };
    let keys = keys.to_vec();
    let verify = tokio::task::spawn_blocking(move || (proof.verify(commit, keys), proof));
    let (verified, proof) = verify.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
    let (report, verified) = match verified {
        Ok((report, Some(verified))) => (report, verified),
        Ok((report, None)) => return Ok(refused(of_report(&report))),
        Err(newer) => return Ok(unusable(newer.to_string())),
    };
    let mut runs = verified.runs.into_iter();
    let Some(own) = runs.next() else { return Ok(refused(of_report(&report))) };
    let below: Vec<_> = runs.collect();

    let mut audit = ProofAudit::begin(objects, &proof, commit, &own, &below).await?;
    audit.problems.extend(of_report(&report));
    // A parent builds on the trees of its children.
    let mut children = Vec::new();
    for work in below.into_iter().rev() {
        children.insert(0, audit.run(work).await?);
    }
    let mut caveats = report.caveats;
    caveats.extend(own.push.into_iter().flat_map(|push| unfinished_checks(&own.state, push)));
    let Submission { by, trigger, .. } = own.state.submission().clone();
    let submitted_at = own.state.submitted_at();
    let own = audit.run(own).await?;
    let ProofAudit { replay, problems, tests, unchecked, .. } = audit;
    let summary = ProofSummary {
        commit,
        own,
        key: verified.signer.map(|key| key.to_string()),
        submitted_by: by,
        submitted_at,
        trigger,
        tests,
        children,
        unchecked: replay.unchecked.into_iter().chain(unchecked).chain([NEVER_CHECKED.to_owned()]).collect(),
    };
    Ok(AuditedProof { problems, caveats, summary: Some(Arc::new(summary)) })
}

/// Such a node's failure would be the caveat `check_failed`, which comes too late for the proof.
fn unfinished_checks(state: &RunState, push: NodeIx) -> impl Iterator<Item = Caveat> {
    let pushed = state.spec(push).pushes();
    let is_unfinished = move |&node: &NodeIx| {
        let status = state.phase(node).status();
        let has_ended =
            matches!(status, NodeStatus::Done | NodeStatus::Failed | NodeStatus::Skipped | NodeStatus::Cancelled);
        !has_ended && state.parent(node).is_none() && state.spec(node).tested().any(|name| Some(name) == pushed)
    };
    state.nodes().filter(is_unfinished).map(|node| Caveat {
        code: CaveatCode::CheckFailed,
        node: Some(state.name(node).clone()),
        message: "it works on the pushed tree and had not ended, so the proof cannot tell whether it failed".into(),
    })
}

impl<'a> ProofAudit<'a> {
    async fn begin(
        objects: &'a Objects,
        proof: &'a Proof,
        commit: CommitId,
        own: &ProvedWork,
        below: &[ProvedWork],
    ) -> Result<Self> {
        Ok(Self {
            blobs: proof_blobs(proof).map_err(Error::io("write a temporary file"))?,
            held: below.iter().chain([own]).flat_map(|work| &work.blobs).copied().collect(),
            replay: Replay::begin(objects, proof, commit, own, below).await?,
            problems: Vec::new(),
            tests: Vec::new(),
            unchecked: BTreeSet::new(),
        })
    }

    async fn run(&mut self, work: ProvedWork) -> Result<RunAccount> {
        let proposal = work.proposal().map(|attempt| attempt.line);
        let ProvedWork { state, attempts, push, patched, checked, .. } = work;
        let auditor = Auditor { state, blobs: self.blobs.clone(), trees: None, source: None };
        let state = &auditor.state;
        let child = state.started_by().filter(|_| push.is_none());
        let child = child.map(|parent| ChildName { run: state.id().clone(), node: parent.node.clone() });
        let mut account = RunAccount::new(state);
        for attempt in &attempts {
            let audit = auditor.audit_of(attempt);
            let mut faults = Vec::from_iter(audit.exit().err());
            let mut change = None;
            if patched.contains(&attempt.line) {
                change = Box::pin(self.replay.change(&audit, &mut faults)).await;
                faults.extend(Box::pin(audit.handoffs()).await.err());
            }
            if checked.contains(&attempt.line) {
                faults.extend(Box::pin(self.tests(&audit)).await.err());
            }
            if proposal == Some(attempt.line) {
                faults.extend(Box::pin(audit.effect()).await.err());
                faults.extend(Box::pin(self.replay.pushed(&audit)).await.err());
            }
            for fault in faults {
                self.problems.push(Problem { child: child.clone(), ..auditor.problem(attempt, fault)? });
            }
            account.add(state, attempt, change);
        }
        let is_checked = |attempt: &&SealedAttempt| checked.contains(&attempt.line);
        let checkers: HashSet<_> = attempts.iter().filter(is_checked).map(|attempt| state.name(attempt.node)).collect();
        account.checks.retain(|check| checkers.contains(&check.node));
        account.writes.retain(|write| push.is_some_and(|push| *state.name(push) == write.node));
        Ok(account)
    }

    async fn tests(&mut self, audit: &AttemptAudit<'_>) -> Checked {
        let node = audit.run.state.name(audit.attempt.node);
        let is_hidden = audit.spec.verify.as_ref().is_some_and(|verify| verify.hidden);
        self.tests.extend(TestsAccount::of(audit, is_hidden).await?);
        if is_hidden {
            self.unchecked.insert(format!("the tests of {node}, which are hidden"));
            return audit.failed_before();
        }
        let bound = audit.attempt.manifest.check.as_deref().cloned().unwrap_or_default();
        let baseline = bound.baseline.and_then(|baseline| baseline.results);
        let members = bound.members.iter().filter(|_| audit.attempt.manifest.step.is_some());
        if bound.lists.values().chain(&baseline).chain(members).all(|blob| self.held.contains(blob)) {
            return audit.tests().await;
        }
        self.unchecked.insert(format!("the judging of the tests of {node}, as a proof holds no file that lists tests"));
        audit.tests_unjudged().await
    }
}
