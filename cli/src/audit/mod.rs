//! Holds a bundle that verifies against itself: what each event says, against the blobs that it names.

mod changes;
mod commits;
mod documents;
mod family;
mod merges;
mod problem;
mod proof;
mod reports;
mod summary;

use std::sync::Arc;

use baton_backends::{Blobs, cores};
use baton_proto::{
    Blob, Caveat, CaveatCode, RunStatus,
    plan::Node,
    run::RunState,
    verify::{LostChild, Report, SealedAttempt, SignatureFault, Withhold},
};
use baton_trees::git::{Snapshot, Trees};
use bytes::Bytes;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::task::AbortOnDropHandle;

use self::problem::{Checked, Fault};
pub use self::{
    commits::{CommitAccount, CommitsAudit, CommitsSummary, Match, audit_commits},
    family::{ChildAccount, FamilySummary},
    problem::{ChildName, Problem, ProblemCode},
    proof::{ProofSummary, TestsAccount},
    summary::{AgentUse, CheckRun, NodeChange, RunAccount, Summary, Write},
};
use crate::{
    bundle_file::OpenBundle,
    error::{Error, Result},
};

/// Each attempt under audit may hold a check's reports and a few lists of files, so this bounds the memory.
const MOST_AT_ONCE: usize = 8;
/// For the packs on disk that no attempt is using.
const CACHE_BYTES: u64 = 128 << 20;

#[derive(Serialize)]
pub struct Audit {
    pub ok: bool,
    pub problems: Vec<Problem>,
    /// All of them, whether or not they are allowed.
    pub caveats: Vec<Caveat>,
    /// Null if the bundle is not intact, since a changed log can say anything.
    pub summary: Option<Summary>,
    /// Nothing is wrong with the bundle, as far as can be told without its key.
    #[serde(skip)]
    pub only_lacks_a_key: bool,
}

/// What the audits of all runs in a bundle share.
struct BundleAudit {
    blobs: Blobs,
    trees: Trees,
    withholds_source: bool,
}

/// What the audits of all attempts in a run share.
struct Auditor {
    state: RunState,
    blobs: Blobs,
    /// Absent for a commit's proof, which holds no pack and no report.
    trees: Option<Trees>,
    /// Absent if the bundle lacks the source, so that no tree can be read.
    source: Option<Snapshot>,
}

/// The audit of one attempt. Each other module adds the checks of one kind of product.
struct AttemptAudit<'a> {
    run: &'a Auditor,
    attempt: &'a SealedAttempt,
    spec: &'a Node,
}

/// `bundle` is absent if `report` says that it was changed.
pub async fn audit(report: &Report, bundle: Option<OpenBundle>, allowed: &[CaveatCode]) -> Result<Audit> {
    let mut problems = of_report(report);
    let Some(bundle) = bundle else {
        let only_lacks_a_key = report.checks.only_lack_a_key();
        return Ok(Audit { ok: false, problems, caveats: Vec::new(), summary: None, only_lacks_a_key });
    };
    problems.extend(of_ending(report, bundle.run.state.status()));
    let folder = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
    let blobs = bundle.blobs.clone();
    let trees = Trees::open(folder.path(), blobs.clone(), CACHE_BYTES).map_err(baton_trees::source::Error::Git)?;
    let shared = BundleAudit { blobs, trees, withholds_source: report.withheld.contains(&Withhold::Source) };
    let at_once = (2 * cores()).min(MOST_AT_ONCE);
    let (children, in_children) = shared.descendants(&bundle, at_once).await?;

    let run = bundle.run;
    let caveats = run.state.all_caveats();
    let submitted_by = run.state.submitted_by().to_owned();
    let submitted_at = run.state.submitted_at();
    let trigger = run.state.submission().trigger.clone();
    let (own, found) = shared.run(run.state, run.attempts, at_once).await?;
    problems.extend(found.into_iter().chain(in_children));
    let summary = Summary {
        own,
        tier: report.tier,
        key: run.signer.map(|key| key.to_string()),
        submitted_by,
        submitted_at,
        trigger,
        commit: report.checks.commit.as_ref().filter(|it| it.ok == Some(true)).map(|it| it.detail.clone()),
        allowed: allowed.iter().copied().collect(),
        family: report.children.as_ref().map(|found| FamilySummary::new(children, found.lost.len())),
    };
    let ok = problems.is_empty() && caveats.iter().all(|caveat| allowed.contains(&caveat.code));
    Ok(Audit { ok, problems, caveats, summary: Some(summary), only_lacks_a_key: false })
}

impl BundleAudit {
    /// Only the states of the runs under audit are in memory.
    async fn descendants(&self, bundle: &OpenBundle, at_once: usize) -> Result<(Vec<ChildAccount>, Vec<Problem>)> {
        let runs_at_once = bundle.run.descendants().len().clamp(1, at_once);
        let audit = |run| async move {
            let (state, attempts) = bundle.descendant(run).await?;
            let error = state.ending().and_then(|ending| ending.error);
            let caveats = state.all_caveats();
            let (account, problems) = self.run(state, attempts, at_once / runs_at_once).await?;
            Ok::<_, Error>((ChildAccount { account, error, caveats }, problems))
        };
        let mut audits = stream::iter(bundle.run.descendants()).map(audit).buffered(runs_at_once);
        let mut children = Vec::new();
        let mut problems = Vec::new();
        while let Some((child, found)) = audits.try_next().await? {
            problems.extend(found.into_iter().map(|problem| Problem { child: child.name(), ..problem }));
            children.push(child);
        }
        Ok((children, problems))
    }

    async fn run(
        &self,
        state: RunState,
        attempts: Vec<SealedAttempt>,
        at_once: usize,
    ) -> Result<(RunAccount, Vec<Problem>)> {
        let mut problems = Vec::new();
        let loaded = Box::pin(self.trees.load(state.source(), &state.source().as_tree())).await;
        let source = match loaded.map_err(ProblemCode::Pack.reading("the source")) {
            Ok(source) => Some(source),
            Err(Fault::Broken(error)) => return Err(error),
            Err(Fault::Found(..)) if self.withholds_source => None,
            Err(Fault::Found(code, why)) => {
                problems.push(Problem::of_bundle(code, format!("{why}; so no tree, patch or merge is checked")));
                None
            }
        };
        let auditor = Arc::new(Auditor { state, blobs: self.blobs.clone(), trees: Some(self.trees.clone()), source });
        let mut account = RunAccount::new(&auditor.state);
        let start = |attempt| AbortOnDropHandle::new(tokio::spawn(auditor.clone().attempt(attempt)));
        let mut audits = stream::iter(attempts).map(start).buffered(at_once);
        while let Some(audited) = audits.next().await {
            let (attempt, faults, change) =
                audited.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            for fault in faults {
                problems.push(auditor.problem(&attempt, fault)?);
            }
            account.add(&auditor.state, &attempt, change);
        }
        Ok((account, problems))
    }
}

fn of_report(report: &Report) -> Vec<Problem> {
    let failed = report.checks.named().into_iter().filter(|(_, finding)| finding.ok == Some(false));
    let failed = failed.map(|(name, finding)| match name {
        "commit" => Problem::of_bundle(ProblemCode::Commit, &finding.detail),
        _ => {
            let code = match finding.code {
                Some(SignatureFault::UnknownKey) => ProblemCode::UnknownKey,
                Some(SignatureFault::BadSignature) => ProblemCode::BadSignature,
                None => ProblemCode::NotIntact,
            };
            Problem::of_bundle(code, format!("the check `{name}` fails: {}", finding.detail))
        }
    });
    let withheld = report.withheld.iter().map(|kind| {
        let unchecked = match kind {
            Withhold::Source => "so no tree, patch or merge is checked",
            Withhold::Logs | Withhold::Kept => "so they are not checked against their digests",
        };
        let message = format!("the bundle leaves out the {}, {unchecked}; ask for a whole bundle", kind.noun());
        Problem::of_bundle(ProblemCode::Withheld, message)
    });
    let lost = report.children.iter().flat_map(|children| &children.lost).map(|LostChild { run, node, reason }| {
        let message = format!("its log could not be used, so nobody can tell what it did or wrote: {reason}");
        let child = Some(ChildName { run: run.clone(), node: node.clone() });
        Problem { child, ..Problem::of_bundle(ProblemCode::ChildLost, message) }
    });
    failed.chain(withheld).chain(lost).collect()
}

/// A commit is proved only if its node is done, and so all the work that it depends on.
fn of_ending(report: &Report, status: RunStatus) -> Option<Problem> {
    let proves_commit = report.checks.commit.as_ref().is_some_and(|commit| commit.ok == Some(true));
    if !status.has_ended() {
        let message = format!("the log stops at line {}, while the run is {status}", report.size);
        return Some(Problem::of_bundle(ProblemCode::Incomplete, message));
    }
    let is_excused = status == RunStatus::Succeeded || proves_commit;
    (!is_excused).then(|| Problem::of_bundle(ProblemCode::NotSucceeded, format!("the run's status is {status}")))
}

impl Auditor {
    fn packs(&self) -> Checked<&Trees> {
        self.trees.as_ref().ok_or_else(|| ProblemCode::Pack.fault("a proof holds no pack"))
    }

    fn audit_of<'a>(&'a self, attempt: &'a SealedAttempt) -> AttemptAudit<'a> {
        AttemptAudit { run: self, attempt, spec: self.state.spec(attempt.node) }
    }

    fn problem(&self, attempt: &SealedAttempt, fault: Fault) -> Result<Problem> {
        let node = Some(self.state.name(attempt.node).clone());
        Ok(Problem { node, attempt: Some(attempt.number), line: Some(attempt.line), ..fault.into_problem()? })
    }

    async fn attempt(
        self: Arc<Self>,
        attempt: SealedAttempt,
    ) -> (SealedAttempt, Vec<Fault>, Option<changes::Measured>) {
        let audit = self.audit_of(&attempt);
        let mut faults = Vec::new();
        let change = Box::pin(audit.change(&mut faults)).await;
        faults.extend(audit.exit().err());
        faults.extend(Box::pin(audit.handoffs()).await.err());
        faults.extend(Box::pin(audit.evidence()).await.err());
        faults.extend(Box::pin(audit.effect()).await.err());
        faults.extend(Box::pin(audit.tests()).await.err());
        (attempt, faults, change)
    }
}

impl AttemptAudit<'_> {
    async fn bytes(&self, code: ProblemCode, product: &str, blob: Blob) -> Checked<Bytes> {
        Box::pin(self.run.blobs.get_bytes(blob)).await.map_err(code.reading(product))
    }

    async fn json<T: DeserializeOwned>(&self, code: ProblemCode, product: &str, blob: Blob) -> Checked<T> {
        let bytes = self.bytes(code, product, blob).await?;
        serde_json::from_slice(&bytes).map_err(|error| code.fault(format!("{product} cannot be read: {error}")))
    }
}
