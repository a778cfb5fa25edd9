//! Judges a check's tests against the baseline and the plan's lists.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    BadList, Test, TestResults, TestSet, TestStatus,
    runners::{is_own_result, stands_for},
};
use crate::{
    Blob, Fault, Judgement,
    plan::{ListKey, TestList, Values, Verify},
    text,
};

const MERGED_IN: &str = "one of the merged changes added it";
const NOT_LOADED: &str = "it did not load then, and no test has taken its place";

/// One run of a check.
#[derive(Debug, Clone, Copy)]
pub struct TestRun<'a> {
    pub exit: Option<i32>,
    /// Absent if no report could be read.
    pub results: Option<&'a TestResults>,
}

/// What the plan asks of a check's tests.
#[derive(Debug)]
pub struct Judge {
    lists: BTreeMap<ListKey, TestSet>,
    wants_new_test: bool,
    /// Empty if the baseline left no report.
    baseline: TestResults,
    /// Tests that the baseline lacks, and that the members of a merge added.
    awaited: BTreeSet<String>,
}

/// The names behind a [`Judgement`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Findings {
    /// In the order of their kinds, and then of their ids.
    pub faults: Vec<Finding>,
    pub excused: Vec<String>,
    pub dropped: Vec<String>,
    pub fixed: Vec<String>,
    pub added: Vec<String>,
    pub flaky: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = TestFinding)]
pub struct Finding {
    pub fault: Fault,
    /// A test's id, or the entry of a list that matches no test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// The test failed in the baseline too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed_before: bool,
    /// What the runner said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Judge {
    /// `files` has the content of each list that is not inline.
    pub fn new(
        verify: &Verify,
        values: Values<'_>,
        files: &BTreeMap<ListKey, impl AsRef<[u8]>>,
        baseline: Option<TestResults>,
    ) -> Result<Self, (ListKey, BadList)> {
        let mut lists = BTreeMap::new();
        for (&key, list) in &verify.lists {
            let set = match list {
                TestList::Patterns(patterns) => TestSet::of_patterns(patterns, values),
                TestList::Product(_) | TestList::File(_) => {
                    TestSet::of_file(files.get(&key).map_or(&[], AsRef::as_ref))
                }
            };
            lists.insert(key, set.map_err(|error| (key, error))?);
        }
        Ok(Self {
            lists,
            wants_new_test: !verify.new_tests.is_empty(),
            baseline: baseline.unwrap_or_default(),
            awaited: BTreeSet::new(),
        })
    }

    /// The tests that a member of a merge added must run, as those of the baseline must.
    pub fn await_tests_of(&mut self, member: Findings) {
        self.awaited.extend(member.added.into_iter().filter(|id| self.baseline.get(id).is_none()));
    }

    fn lists(&self, key: ListKey, test: &Test) -> bool {
        self.lists.get(&key).is_some_and(|list| list.has(&test.id))
    }

    /// Whether the plan has `must_fix`, and it names no test.
    pub fn has_nothing_to_fix(&self) -> bool {
        self.lists.get(&ListKey::MustFix).is_some_and(TestSet::is_empty)
    }

    /// The tests of `must_fix` that pass in the baseline, and so can prove nothing.
    pub fn already_fixed(&self) -> Vec<&str> {
        let passing = self.baseline.tests().iter().filter(|test| test.status() == TestStatus::Passed);
        passing.filter(|test| self.lists(ListKey::MustFix, test)).map(|test| test.id.as_str()).collect()
    }

    /// Keeps the faults that a change brought about, and drops those that it only failed to mend.
    pub fn keep_regressions(&self, findings: &mut Findings) {
        let was_broken = self.lists.contains_key(&ListKey::MustFix) && !self.baseline.counts().some_ran();
        let is_new = |finding: &Finding| match finding.fault {
            Fault::NotRun | Fault::NoNewTest => false,
            Fault::Failed => !finding.failed_before,
            Fault::NoReport | Fault::NoTests | Fault::Gone | Fault::Skipped | Fault::Exit => true,
        };
        findings.faults.retain(|finding| !was_broken && is_new(finding));
    }

    /// `alone` is the check on the start tree with only the changes in `new_tests`, if there are any.
    pub fn judge(&self, run: TestRun<'_>, alone: Option<TestRun<'_>>) -> Findings {
        let mut findings = Findings::default();
        let Some(now) = run.results else {
            findings.faults.push(Finding::new(Fault::NoReport, None));
            return findings;
        };
        let counts = now.counts();
        if !counts.some_ran() {
            findings.faults.push(Finding::new(Fault::NoTests, None));
        }
        now.tests().iter().for_each(|test| self.judge_test(test, &mut findings));
        self.find_lost(now, &mut findings);
        self.find_awaited(now, &mut findings);
        for list in [ListKey::MustFix, ListKey::MustPass].iter().filter_map(|key| self.lists.get(key)) {
            let absent = list.entries().iter().filter(|entry| !entry.is_in(now));
            findings.faults.extend(absent.map(|entry| Finding::new(Fault::NotRun, Some(&entry.written))));
        }
        if self.wants_new_test && !alone.is_some_and(|alone| self.has_new_test(now, alone)) {
            findings.faults.push(Finding::new(Fault::NoNewTest, None));
        }
        if run.exit.is_none_or(|exit| exit != 0 && counts.not_passed() == 0) {
            findings.faults.push(Finding::new(Fault::Exit, None));
        }
        findings.faults.sort_by(|a, b| (a.fault, &a.test).cmp(&(b.fault, &b.test)));
        findings
    }

    fn judge_test(&self, test: &Test, findings: &mut Findings) {
        let before = self.baseline.get(&test.id).map(Test::status);
        let must_fix = self.lists(ListKey::MustFix, test);
        let must_pass = self.lists(ListKey::MustPass, test);
        let is_unlisted = self.lists.contains_key(&ListKey::MustPass) && !must_pass;
        let finding = |fault| Finding {
            failed_before: before == Some(TestStatus::Failed),
            message: test.message.clone(),
            ..Finding::new(fault, Some(&test.id))
        };
        match (test.status(), before) {
            (TestStatus::Failed, _) if !must_fix && (is_unlisted || self.lists(ListKey::MayFail, test)) => {
                findings.excused.push(test.id.clone());
            }
            (TestStatus::Failed, _) => findings.faults.push(finding(Fault::Failed)),
            (TestStatus::Skipped, _) if must_fix || must_pass => findings.faults.push(finding(Fault::NotRun)),
            (TestStatus::Passed, Some(TestStatus::Failed)) => findings.fixed.push(test.id.clone()),
            (TestStatus::Passed, None) => findings.added.push(test.id.clone()),
            (TestStatus::Passed | TestStatus::Skipped, _) => {}
        }
        findings.flaky.extend(test.flaky.then(|| test.id.clone()));
    }

    /// A test that ran in the baseline must run now. One that failed there counts too, as deleting it is the shortest
    /// way to a pass. Entries are counted, since some runners give tests of different files one id.
    fn find_lost(&self, now: &TestResults, findings: &mut Findings) {
        let is_added = |test: &Test| test.ran() > self.baseline.get(&test.id).map_or(0, Test::ran);
        let has_added = now.tests().iter().any(|test| is_own_result(test) && is_added(test));
        for before in self.baseline.tests() {
            let test = now.get(&before.id);
            let scope = stands_for(before);
            let passes = test.map_or(0, |test| test.passed) >= before.ran();
            let is_there = match scope {
                _ if test.is_some_and(|test| test.status() == TestStatus::Failed) => true,
                // The entry of something that did not load gives way to its tests.
                Some("") => has_added && test.is_none(),
                // Some runners give real tests no class, or their name as their class.
                Some(scope) => passes || now.within(scope).any(is_own_result),
                None => passes,
            };
            if is_there {
                continue;
            }
            let fault =
                if test.is_some_and(|test| test.skipped > before.skipped) { Fault::Skipped } else { Fault::Gone };
            if self.lists(ListKey::MayDrop, before) {
                findings.dropped.push(before.id.clone());
            } else {
                let failed_before = before.status() == TestStatus::Failed;
                let unloaded = (scope.is_some() && before.errors > 0).then(|| NOT_LOADED.to_owned());
                let message = unloaded.or_else(|| test?.message.clone());
                findings.faults.push(Finding { failed_before, message, ..Finding::new(fault, Some(&before.id)) });
            }
        }
    }

    fn find_awaited(&self, now: &TestResults, findings: &mut Findings) {
        for id in &self.awaited {
            let fault = match now.get(id) {
                Some(test) if test.ran() > 0 => continue,
                Some(_) => Fault::Skipped,
                None => Fault::Gone,
            };
            if self.lists.get(&ListKey::MayDrop).is_some_and(|list| list.has(id)) {
                findings.dropped.push(id.clone());
            } else {
                findings.faults.push(Finding { message: Some(MERGED_IN.into()), ..Finding::new(fault, Some(id)) });
            }
        }
    }

    fn has_new_test(&self, now: &TestResults, alone: TestRun<'_>) -> bool {
        let status = |results: &TestResults, id: &str| results.get(id).map(Test::status);
        // Tests of something that does not exist yet may not build, and then have no entry of their own.
        let failed_to_build = |test: &Test| {
            test.status() == TestStatus::Failed && now.get(&test.id).is_none() && self.baseline.get(&test.id).is_none()
        };
        let did_not_build = alone.exit.is_some_and(|exit| exit != 0)
            && alone
                .results
                .is_none_or(|results| !results.counts().some_ran() || results.tests().iter().any(failed_to_build));
        now.tests().iter().filter(|test| test.status() == TestStatus::Passed).any(|Test { id, .. }| {
            match (status(&self.baseline, id), alone.results.and_then(|results| status(results, id))) {
                (None | Some(TestStatus::Passed), Some(TestStatus::Failed)) => true,
                (None, None) => did_not_build,
                _ => false,
            }
        })
    }
}

impl Finding {
    fn new(fault: Fault, test: Option<&String>) -> Self {
        Self { fault, test: test.cloned(), failed_before: false, message: None }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.fault, self.failed_before) {
            (Fault::NoReport, _) => "there is no report that can be read",
            (Fault::NoTests, _) => "no test ran",
            (Fault::Failed, false) => "failed",
            (Fault::Failed, true) => "failed, as in the baseline",
            (Fault::Gone, _) if self.message.as_deref() == Some(MERGED_IN) => "is gone",
            (Fault::Skipped, _) if self.message.as_deref() == Some(MERGED_IN) => "is skipped",
            (Fault::Gone, _) => "ran in the baseline, and is gone",
            (Fault::Skipped, _) => "ran in the baseline, and is skipped",
            (Fault::NotRun, _) => "must pass, and did not run",
            (Fault::NoNewTest, _) => "no new or changed test fails without the rest of the change, and passes with it",
            (Fault::Exit, _) => "the command did not exit with 0, and no failure in the report explains that",
        })?;
        self.test.iter().chain(&self.message).try_for_each(|part| write!(f, ": {}", text::line(part)))
    }
}

impl Findings {
    /// The counts that the log holds, given that these findings are stored as `blob`.
    pub fn judgement(&self, blob: Blob) -> Judgement {
        let mut faults = BTreeMap::new();
        self.faults.iter().for_each(|finding| *faults.entry(finding.fault).or_default() += 1);
        let [excused, dropped, fixed, added, flaky] =
            [&self.excused, &self.dropped, &self.fixed, &self.added, &self.flaky]
                .map(|ids| u32::try_from(ids.len()).unwrap_or(u32::MAX));
        Judgement { findings: blob, faults, excused, dropped, fixed, added, flaky }
    }

    /// The first faults, one on each line, and how many more there are.
    pub fn lines(&self, most: usize) -> Vec<String> {
        let more = (self.faults.len() > most).then(|| format!("and {} more", self.faults.len() - most));
        self.faults.iter().take(most).map(Finding::to_string).chain(more).collect()
    }
}
