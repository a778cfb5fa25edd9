//! Which tests a check in a proof ran, and against which baseline.

use baton_proto::{Digest, NodeId, RunId, SomePaths, TestCounts, TreeId, plan::Work, report::Findings};
use serde::Serialize;

use crate::audit::{
    AttemptAudit,
    problem::{Checked, ProblemCode},
};

#[derive(Serialize)]
pub struct TestsAccount {
    pub run: RunId,
    #[serde(flatten)]
    pub own: TestsRun,
    pub baseline: Option<TestsRun>,
    /// The tests that failed in the baseline and pass now, and the new ones that pass. Null for none, or if hidden.
    pub fixed: Option<SomePaths>,
    pub added: Option<SomePaths>,
}

#[derive(Serialize)]
pub struct TestsRun {
    pub node: NodeId,
    pub tree: TreeId,
    /// Null if no report could be read.
    pub counts: Option<TestCounts>,
    /// The proof's blob that lists each test with its result. Null if they are hidden.
    pub results: Option<Digest>,
}

impl TestsAccount {
    /// Absent for a baseline, and for a check with neither tests nor a baseline.
    pub(super) async fn of(audit: &AttemptAudit<'_>, is_hidden: bool) -> Checked<Option<Self>> {
        let state = &audit.run.state;
        let run_of = |node| {
            let check = state.sealed(node)?.check()?;
            let tests = check.tests.as_ref();
            let results = tests.filter(|_| !is_hidden).map(|tests| tests.results.digest);
            Some(TestsRun {
                node: state.name(node).clone(),
                tree: check.tree,
                counts: tests.map(|it| it.counts),
                results,
            })
        };
        let baseline = state.baseline_of(audit.attempt.node).and_then(run_of);
        let own = run_of(audit.attempt.node).filter(|own| own.counts.is_some() || baseline.is_some());
        let Some(own) = own.filter(|_| audit.spec.work != Work::Baseline) else { return Ok(None) };
        let findings = match audit.attempt.outcome.check().and_then(|check| check.judgement.as_ref()) {
            Some(judgement) if !is_hidden => {
                audit.json(ProblemCode::Tests, "check/findings", judgement.findings).await?
            }
            _ => Findings::default(),
        };
        let [fixed, added] = [findings.fixed, findings.added].map(SomePaths::of);
        Ok(Some(Self { run: state.id().clone(), own, baseline, fixed, added }))
    }
}
