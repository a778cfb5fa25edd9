//! A node's tests as a person reads them: failures first, each with what has changed since the baseline.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Blob, Fault, Judgement, NodeId, Outcome, TestCounts,
    plan::Work,
    report::{Finding, Findings, Test, TestResults, TestStatus},
    run::{NodeIx, RunState},
};

/// A check's tests beside those of its baseline, in numbers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TestComparison {
    pub counts: TestCounts,
    /// Null if no baseline left a report.
    pub baseline: Option<TestCounts>,
    /// Those counts, and what has changed, in one line.
    pub message: String,
}

/// One page of a node's tests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TestPage {
    /// Null if the check left no report that can be read.
    pub summary: Option<TestComparison>,
    pub baseline_node: Option<NodeId>,
    /// The sealed results, which differ once the node has been checked anew.
    pub results: Option<Blob>,
    /// What fails the check, and is about no one test.
    pub problems: Vec<String>,
    pub total: usize,
    /// How many tests, all at the start of the list, fail or have changed.
    pub notable: usize,
    pub tests: Vec<TestRow>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TestRow {
    /// A test's id, or an entry of the plan's lists that matches no test.
    pub id: String,
    /// Null if it is not in the report.
    pub status: Option<TestStatus>,
    /// Null if it is not in the baseline's.
    pub before: Option<TestStatus>,
    pub remark: Option<TestRemark>,
    /// It keeps the check from passing.
    pub fault: bool,
    /// `before` and `remark` in words. Empty if there is nothing to say.
    pub note: String,
    /// The start of what the runner said.
    pub message: Option<String>,
}

/// In the order in which tests are listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TestRemark {
    Failed,
    StillFails,
    Gone,
    Skipped,
    NotRun,
    Excused,
    Dropped,
    Flaky,
    Fixed,
    New,
}

/// The blobs from which a node's tests are listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TestBlobs {
    pub results: Option<Blob>,
    pub findings: Option<Blob>,
    pub baseline: Option<Blob>,
}

/// All of a node's tests, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TestList {
    pub problems: Vec<String>,
    pub rows: Vec<TestRow>,
}

impl RunState {
    /// Absent unless the node's latest check left a report.
    pub fn test_comparison(&self, node: NodeIx) -> Option<TestComparison> {
        let check = self.sealed(node)?.check()?;
        let counts = check.tests.as_ref()?.counts;
        let baseline = self.baseline_check(node).and_then(|check| Some(check.tests.as_ref()?.counts));
        let mut message = match baseline {
            _ if self.spec(node).work == Work::Baseline => format!("{counts}, before the change"),
            Some(baseline) => format!("{counts} (baseline: {baseline})"),
            None => format!("{counts} (the baseline left no report)"),
        };
        message.extend(check.judgement.iter().flat_map(changes).map(|part| format!("; {part}")));
        Some(TestComparison { counts, baseline, message })
    }

    /// Absent unless the node's latest check was asked for a report.
    pub fn test_blobs(&self, node: NodeIx) -> Option<TestBlobs> {
        let check = self.sealed(node)?.check()?;
        let results = check.tests.as_ref().map(|tests| tests.results);
        let findings = check.judgement.as_ref().map(|judgement| judgement.findings);
        let baseline = self.baseline_check(node).and_then(|check| Some(check.tests.as_ref()?.results));
        results.or(findings).map(|_| TestBlobs { results, findings, baseline })
    }

    fn baseline_check(&self, node: NodeIx) -> Option<&crate::Check> {
        self.sealed(self.baseline_of(node)?).and_then(Outcome::check)
    }
}

fn changes(judgement: &Judgement) -> Vec<String> {
    let counted = [
        (judgement.excused, "excused"),
        (judgement.dropped, "dropped"),
        (judgement.flaky, "flaky"),
        (judgement.fixed, "fixed"),
        (judgement.added, "new"),
    ];
    let counted = counted.into_iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}"));
    (!judgement.faults.is_empty()).then(|| judgement.faults_in_words()).into_iter().chain(counted).collect()
}

impl TestList {
    pub fn new(results: &TestResults, findings: &Findings, baseline: &TestResults) -> Self {
        let mut remarks: HashMap<&str, TestRemark> = HashMap::new();
        let lists = [
            (&findings.excused, TestRemark::Excused),
            (&findings.dropped, TestRemark::Dropped),
            (&findings.flaky, TestRemark::Flaky),
            (&findings.fixed, TestRemark::Fixed),
            (&findings.added, TestRemark::New),
        ];
        let listed = lists.into_iter().flat_map(|(ids, remark)| ids.iter().map(move |id| (id.as_str(), remark)));
        for (id, remark) in findings.faults.iter().filter_map(remark_of).chain(listed) {
            remarks.entry(id).or_insert(remark);
        }
        let absent = remarks.keys().copied().filter(|id| results.get(id).is_none()).map(|id| (id, None));
        let all = results.tests().iter().map(|test| (test.id.as_str(), Some(test))).chain(absent);
        let mut rows: Vec<_> =
            all.map(|(id, test)| TestRow::new(id, test, baseline.get(id), remarks.get(id).copied())).collect();
        rows.sort_unstable_by(|a, b| (a.rank(), &a.id).cmp(&(b.rank(), &b.id)));
        let problems = findings.faults.iter().filter(|finding| remark_of(finding).is_none());
        Self { problems: problems.map(Finding::to_string).collect(), rows }
    }

    /// How many of the first rows fail or have changed.
    pub fn notable(&self) -> usize {
        self.rows.partition_point(|row| row.remark.is_some() || row.status == Some(TestStatus::Failed))
    }
}

fn remark_of(finding: &Finding) -> Option<(&str, TestRemark)> {
    let remark = match finding.fault {
        Fault::Failed if finding.failed_before => TestRemark::StillFails,
        Fault::Failed => TestRemark::Failed,
        Fault::Gone => TestRemark::Gone,
        Fault::Skipped => TestRemark::Skipped,
        Fault::NotRun => TestRemark::NotRun,
        Fault::NoReport | Fault::NoTests | Fault::NoNewTest | Fault::Exit => return None,
    };
    Some((finding.test.as_deref()?, remark))
}

impl TestRow {
    fn new(id: &str, test: Option<&Test>, before: Option<&Test>, remark: Option<TestRemark>) -> Self {
        let before = before.map(Test::status);
        let was = match before {
            Some(TestStatus::Passed) => "passed in the baseline",
            Some(TestStatus::Failed) => "failed in the baseline",
            Some(TestStatus::Skipped) => "skipped in the baseline",
            None => "not in the baseline",
        };
        let note = match remark {
            None => String::new(),
            Some(TestRemark::Failed | TestRemark::Skipped) => was.to_owned(),
            Some(TestRemark::StillFails) => "failed in the baseline too".to_owned(),
            Some(TestRemark::Gone) if test.is_some() => "it has fewer entries than in the baseline".to_owned(),
            Some(TestRemark::Gone) => was.to_owned(),
            Some(TestRemark::NotRun) => "must pass, and did not run".to_owned(),
            Some(TestRemark::Excused) => format!("the plan excuses it; {was}"),
            Some(TestRemark::Dropped) => format!("the plan lets it go; {was}"),
            Some(TestRemark::Flaky) => "passed only when its runner ran it again".to_owned(),
            Some(TestRemark::Fixed) => format!("fixed: {was}"),
            Some(TestRemark::New) => "new".to_owned(),
        };
        Self {
            id: id.to_owned(),
            status: test.map(Test::status),
            before,
            remark,
            fault: remark.is_some_and(|remark| remark < TestRemark::Excused),
            note,
            message: test.and_then(|test| test.message.clone()),
        }
    }

    /// A baseline's tests have no remarks, and its failures come first too.
    fn rank(&self) -> (bool, Option<TestRemark>, Option<TestStatus>) {
        (self.remark.is_none(), self.remark, self.status)
    }
}
