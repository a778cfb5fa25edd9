//! Holds a bundle that verifies against itself: what each event says, against the blobs that it names.

mod changes;
mod documents;
mod merges;
mod problem;
mod reports;
mod summary;

use std::sync::Arc;

use baton_backends::{Blobs, cores};
use baton_proto::{
    Blob, Caveat, CaveatCode, RunStatus,
    plan::Node,
    run::RunState,
    verify::{Report, SealedAttempt, SignatureFault, Withhold},
};
use baton_trees::git::{Snapshot, Trees};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::task::AbortOnDropHandle;

use self::problem::{Checked, Fault, ProblemCode};
pub use self::{
    problem::Problem,
    summary::{AgentUse, CheckRun, NodeChange, Summary, Write},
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

/// What the audits of all attempts share.
struct Auditor {
    state: RunState,
    blobs: Blobs,
    trees: Trees,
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
    let Some(OpenBundle { run, blobs, .. }) = bundle else {
        let only_lacks_a_key = report.checks.only_lack_a_key();
        return Ok(Audit { ok: false, problems, caveats: Vec::new(), summary: None, only_lacks_a_key });
    };
    problems.extend(of_ending(report, run.state.status()));
    let folder = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
    let trees = Trees::open(folder.path(), blobs.clone(), CACHE_BYTES).map_err(baton_trees::source::Error::Git)?;
    let source = run.state.source();
    let source = match trees.load(source, &source.as_tree()).await.map_err(ProblemCode::Pack.reading("the source")) {
        Ok(source) => Some(source),
        Err(Fault::Broken(error)) => return Err(error),
        Err(Fault::Found(..)) if report.withheld.contains(&Withhold::Source) => None,
        Err(Fault::Found(code, why)) => {
            problems.push(Problem::of_bundle(code, format!("{why}; so no tree, patch or merge is checked")));
            None
        }
    };
    let auditor = Arc::new(Auditor { state: run.state, blobs, trees, source });
    let mut summary = Summary::new(&auditor.state, report, run.signer.as_ref(), allowed);
    let start = |attempt| AbortOnDropHandle::new(tokio::spawn(auditor.clone().attempt(attempt)));
    let mut audits = stream::iter(run.attempts).map(start).buffered((2 * cores()).min(MOST_AT_ONCE));
    while let Some(audited) = audits.next().await {
        let (attempt, faults, change) = audited.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        for fault in faults {
            let (code, message) = match fault {
                Fault::Found(code, message) => (code, message),
                Fault::Broken(error) => return Err(error),
            };
            let node = Some(auditor.state.name(attempt.node).clone());
            problems.push(Problem { code, node, attempt: Some(attempt.number), line: Some(attempt.line), message });
        }
        summary.add(&auditor.state, &attempt, change);
    }
    let caveats = auditor.state.all_caveats();
    let ok = problems.is_empty() && caveats.iter().all(|caveat| allowed.contains(&caveat.code));
    Ok(Audit { ok, problems, caveats, summary: Some(summary), only_lacks_a_key: false })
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
    failed.chain(withheld).collect()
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
    async fn attempt(
        self: Arc<Self>,
        attempt: SealedAttempt,
    ) -> (SealedAttempt, Vec<Fault>, Option<changes::Measured>) {
        let audit = AttemptAudit { run: &self, attempt: &attempt, spec: self.state.spec(attempt.node) };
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
