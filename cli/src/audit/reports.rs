//! Audits a check's tests by reading its reports and judging them again.

use std::collections::BTreeMap;

use baton_proto::{
    Tests,
    plan::Verify,
    report::{Findings, Judge, MOST_LIST_BYTES, MOST_REPORT_BYTES, ReportReader, TestResults, TestRun},
};

use super::{
    AttemptAudit,
    problem::{Checked, ProblemCode},
};

const CODE: ProblemCode = ProblemCode::Tests;

impl AttemptAudit<'_> {
    pub(super) async fn tests(&self) -> Checked {
        let (Some(check), Some(verify)) = (self.attempt.outcome.check(), &self.spec.verify) else { return Ok(()) };
        let is_result = self.attempt.is_result(&self.run.state);
        self.failed_before()?;
        let results = self.results("check", check.tests.as_ref()).await?;
        let trial = check.tests_alone.as_ref();
        let alone = self.results("check/alone", trial.and_then(|trial| trial.tests.as_ref())).await?;
        let Some(sealed) = &check.judgement else { return Ok(()) };
        let judge = self.judge(verify).await?;
        let proves_nothing = judge.has_nothing_to_fix() || !judge.already_fixed().is_empty();
        CODE.unless(!(is_result && proves_nothing), || "`must_fix` is empty, or passes in the baseline".into())?;
        let run = TestRun { exit: check.exit, results: results.as_ref() };
        let findings = judge.judge(run, trial.map(|trial| TestRun { exit: trial.exit, results: alone.as_ref() }));
        let judgement = findings.judgement(sealed.findings);
        CODE.unless(judgement == *sealed, || match judgement.faults == sealed.faults {
            true => "the log's judgement counts other tests than its reports give".into(),
            false if judgement.faults.is_empty() => "the log's judgement has faults, and its reports give none".into(),
            false => format!("its reports give another judgement than the log has: {}", judgement.faults_in_words()),
        })?;
        let stored: Findings = self.json(CODE, "check/findings", sealed.findings).await?;
        CODE.unless(stored == findings, || "check/findings is not what its reports give".into())
    }

    pub(super) fn failed_before(&self) -> Checked {
        let must_fix = self.spec.verify.as_ref().is_some_and(|verify| verify.must_fix_command);
        let baseline = self.attempt.manifest.check.as_ref().and_then(|bound| bound.baseline);
        let had_passed = must_fix && baseline.is_some_and(|baseline| baseline.exit == Some(0));
        let holds = !(had_passed && self.attempt.is_result(&self.run.state));
        CODE.unless(holds, || "it must fix its check, which passes in the baseline".into())
    }

    /// Holds the tests and the findings against the log's numbers, for a proof that lacks the lists to judge them by.
    pub(super) async fn tests_unjudged(&self) -> Checked {
        let Some(check) = self.attempt.outcome.check() else { return Ok(()) };
        self.failed_before()?;
        self.results("check", check.tests.as_ref()).await?;
        let Some(sealed) = &check.judgement else { return Ok(()) };
        let stored: Findings = self.json(CODE, "check/findings", sealed.findings).await?;
        CODE.unless(stored.judgement(sealed.findings) == *sealed, || "check/findings is not what the log counts".into())
    }

    /// What the reports parse to, once that is found to be what was sealed. `folder` begins their names as products.
    async fn results(&self, folder: &str, tests: Option<&Tests>) -> Checked<Option<TestResults>> {
        let Some(Tests { reports, results, counts }) = tests else { return Ok(None) };
        let product = format!("{folder}/tests");
        if self.run.trees.is_none() {
            let stored: TestResults = self.json(CODE, &product, *results).await?;
            let found = stored.counts();
            CODE.unless(found == *counts, || format!("the log says {counts}, and {product} has {found}"))?;
            return Ok(Some(stored));
        }
        let bytes = reports.iter().map(|report| report.size).fold(0, u64::saturating_add);
        CODE.unless(bytes <= MOST_REPORT_BYTES, || format!("{folder}/reports are larger than a check may leave"))?;
        let mut reader = ReportReader::default();
        for (index, report) in reports.iter().enumerate() {
            let product = format!("{folder}/reports/{}", index + 1);
            let report = self.bytes(CODE, &product, *report).await?;
            reader.read(&report).map_err(|error| CODE.fault(format!("{product}: {error}")))?;
        }
        let parsed = reader.finish();
        let found = parsed.counts();
        CODE.unless(found == *counts, || format!("the log says {counts}, and {folder}/reports have {found}"))?;
        let stored: TestResults = self.json(CODE, &product, *results).await?;
        CODE.unless(stored == parsed, || format!("{product} is not what its reports give"))?;
        Ok(Some(parsed))
    }

    /// The baseline is a node, whose own audit holds its tests against its reports.
    async fn judge(&self, verify: &Verify) -> Checked<Judge> {
        let bound = self.attempt.manifest.check.as_deref();
        let mut lists = BTreeMap::new();
        for (&key, &list) in bound.map(|bound| &bound.lists).into_iter().flatten() {
            let product = format!("the list of `{key}`");
            CODE.unless(list.size <= MOST_LIST_BYTES, || format!("{product} is larger than a check may read"))?;
            lists.insert(key, self.bytes(CODE, &product, list).await?);
        }
        let baseline = match bound.and_then(|bound| bound.baseline?.results) {
            Some(results) => Some(self.json(CODE, "its baseline's check/tests", results).await?),
            None => None,
        };
        let judge = Judge::new(verify, self.run.state.values(self.attempt.node), &lists, baseline);
        let mut judge = judge.map_err(|(key, error)| CODE.fault(format!("the list of `{key}`: {error}")))?;
        for &findings in bound.filter(|_| self.attempt.manifest.step.is_some()).map_or(&[][..], |bound| &bound.members)
        {
            judge.await_tests_of(self.json(CODE, "a member's check/findings", findings).await?);
        }
        Ok(judge)
    }
}
