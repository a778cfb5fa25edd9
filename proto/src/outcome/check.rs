//! What the platform's check did.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Isolation, Log};
use crate::{Blob, File, RelPath, TreeId, plan::Command};

/// The check that the platform ran. If it was repeated, this is the last time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub command: Command,
    pub chosen_by: Chooser,
    pub tree: TreeId,
    pub sandbox: Isolation,
    /// Absent if it was stopped: by its timeout, or for its use of memory or disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<i32>,
    /// How often it had failed on this tree before.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub repeats: u32,
    /// What it wrote to `$BATON_OUTPUTS`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<RelPath, File>,
    /// What a hidden check printed. Any other prints into the attempt's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<Log>,
    /// Absent if the plan names no report, or none could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<Tests>,
    /// With `new_tests`: the check on the start tree with only the changes in those paths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests_alone: Option<Trial>,
    /// Present if the plan names a report, except in a baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Judgement>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Chooser {
    Plan,
    Agent,
}

/// The tests of a check's reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tests {
    /// The reports as they were written, in the order of their paths.
    pub reports: Vec<Blob>,
    /// What the reports parse to: a [`crate::report::TestResults`].
    pub results: Blob,
    pub counts: TestCounts,
}

/// How many entries of the reports ended in each way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TestCounts {
    pub passed: u32,
    pub failed: u32,
    /// Tests that could not be run or collected. They fail too.
    pub errors: u32,
    pub skipped: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    pub tree: TreeId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<Tests>,
}

/// The tests against the baseline and the plan's lists, in numbers. The names are in `findings`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Judgement {
    /// A [`crate::report::Findings`].
    pub findings: Blob,
    /// The check passes only if this is empty.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub faults: BTreeMap<Fault, u32>,
    /// Tests that fail, which the plan excuses.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub excused: u32,
    /// Tests that ran in the baseline and are gone or skipped, which `may_drop` allows.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub dropped: u32,
    /// Tests that failed in the baseline, and pass.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub fixed: u32,
    /// Tests that the baseline lacks, and that pass.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub added: u32,
    /// Tests that passed only when their runner ran them again.
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub flaky: u32,
}

/// A way in which the tests keep a check from passing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The report is missing, or cannot be read.
    NoReport,
    /// No test ran.
    NoTests,
    Failed,
    /// A test that ran in the baseline is not in the report.
    Gone,
    /// A test that ran in the baseline is skipped.
    Skipped,
    /// A test of `must_fix` or `must_pass` is absent or skipped.
    NotRun,
    /// No test proves the change, as `new_tests` asks.
    NoNewTest,
    /// The command did not exit with 0, and no excused failure explains that.
    Exit,
}

impl Check {
    /// A check that ran once, and left nothing but its exit status.
    pub fn new(command: Command, chosen_by: Chooser, tree: TreeId, sandbox: Isolation, exit: Option<i32>) -> Self {
        let outputs = BTreeMap::new();
        Self {
            command,
            chosen_by,
            tree,
            sandbox,
            exit,
            repeats: 0,
            outputs,
            log: None,
            tests: None,
            tests_alone: None,
            judgement: None,
        }
    }

    pub fn passed(&self) -> bool {
        self.judgement.as_ref().map_or(self.exit == Some(0), |judgement| judgement.faults.is_empty())
    }

    /// Whether the format of version 1 can hold this check.
    pub(super) fn is_plain(&self) -> bool {
        self.repeats == 0 && self.products().is_empty() && self.tests_alone.is_none() && self.sandbox.is_plain()
    }

    /// Its blobs, each with its name as a product.
    pub(super) fn products(&self) -> Vec<(String, Blob)> {
        let mut named = Vec::from_iter(self.log.map(|log| ("check/log".to_owned(), log.blob)));
        let alone = self.tests_alone.as_ref().and_then(|trial| trial.tests.as_ref());
        for (folder, tests) in [("check", self.tests.as_ref()), ("check/alone", alone)] {
            let Some(Tests { reports, results, .. }) = tests else { continue };
            named.push((format!("{folder}/tests"), *results));
            named.extend(
                reports.iter().zip(1..).map(|(report, number)| (format!("{folder}/reports/{number}"), *report)),
            );
        }
        named.extend(self.judgement.as_ref().map(|judgement| ("check/findings".to_owned(), judgement.findings)));
        named.extend(self.outputs.iter().map(|(path, file)| (format!("check/outputs/{path}"), file.blob)));
        named
    }
}

impl TestCounts {
    pub fn add(&mut self, other: Self) {
        self.passed = self.passed.saturating_add(other.passed);
        self.failed = self.failed.saturating_add(other.failed);
        self.errors = self.errors.saturating_add(other.errors);
        self.skipped = self.skipped.saturating_add(other.skipped);
    }

    pub fn not_passed(self) -> u32 {
        self.failed.saturating_add(self.errors)
    }

    /// Whether some test got as far as a result of its own.
    pub fn some_ran(self) -> bool {
        self.passed > 0 || self.failed > 0
    }
}

impl fmt::Display for TestCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.not_passed() > 0 {
            write!(f, "{} failed, ", self.not_passed())?;
        }
        write!(f, "{} passed", self.passed)?;
        if self.skipped > 0 { write!(f, ", {} skipped", self.skipped) } else { Ok(()) }
    }
}

impl Judgement {
    /// The faults in one clause that names no test.
    pub fn faults_in_words(&self) -> String {
        let words = self.faults.iter().map(|(fault, &count)| {
            let (tests, are) = if count == 1 { ("1 test".to_owned(), "is") } else { (format!("{count} tests"), "are") };
            match fault {
                Fault::NoReport => "it left no report that can be read".to_owned(),
                Fault::NoTests => "no test ran".to_owned(),
                Fault::Failed => format!("{tests} failed"),
                Fault::Gone => format!("{tests} that ran before {are} gone"),
                Fault::Skipped => format!("{tests} that ran before {are} skipped"),
                Fault::NotRun => format!("{tests} that must pass did not run"),
                Fault::NoNewTest => "no new test fails without the change and passes with it".to_owned(),
                Fault::Exit => "its command did not exit with 0".to_owned(),
            }
        });
        words.collect::<Vec<_>>().join("; ")
    }
}
