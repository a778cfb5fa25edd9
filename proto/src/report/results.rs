//! The tests of one run of a check, in the form that is sealed. It holds no time, so equal runs give equal bytes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::TestCounts;

/// Sorted by id, with each id once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TestResults(pub(super) Vec<Test>);

/// All entries of the reports that have one id.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// `CLASSNAME::NAME`.
    pub id: String,
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub passed: u32,
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub failed: u32,
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub errors: u32,
    #[serde(default, skip_serializing_if = "crate::is_zero")]
    pub skipped: u32,
    /// An entry passed only when the runner ran it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    /// The start of what the runner said of a failure or a skip.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// In the order in which tests are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TestStatus {
    Failed,
    Skipped,
    Passed,
}

impl Test {
    /// How many of its entries were not skipped.
    pub(super) fn ran(&self) -> u32 {
        self.passed.saturating_add(self.failed).saturating_add(self.errors)
    }

    /// A repeated id passes only if each entry does.
    pub fn status(&self) -> TestStatus {
        match (self.failed > 0 || self.errors > 0, self.skipped > 0) {
            (true, _) => TestStatus::Failed,
            (false, true) => TestStatus::Skipped,
            (false, false) => TestStatus::Passed,
        }
    }
}

impl TestResults {
    pub(super) fn of(mut entries: Vec<Test>) -> Self {
        entries.sort_by(|a, b| (&a.id, a.status()).cmp(&(&b.id, b.status())));
        entries.dedup_by(|next, first| {
            if next.id == first.id {
                first.passed += next.passed;
                first.failed += next.failed;
                first.errors += next.errors;
                first.skipped += next.skipped;
                first.flaky |= next.flaky;
            }
            next.id == first.id
        });
        Self(entries)
    }

    pub fn tests(&self) -> &[Test] {
        &self.0
    }

    pub fn get(&self, id: &str) -> Option<&Test> {
        self.0.binary_search_by(|test| test.id.as_str().cmp(id)).ok().map(|index| &self.0[index])
    }

    /// The tests of one module, class or package, and of the classes in it.
    pub(super) fn within(&self, scope: &str) -> impl Iterator<Item = &Test> {
        ["::", ".", "$"].into_iter().flat_map(move |separator| {
            let start = format!("{scope}{separator}");
            let first = self.0.partition_point(|test| test.id < start);
            self.0[first..].iter().take_while(move |test| test.id.starts_with(&start))
        })
    }

    pub fn counts(&self) -> TestCounts {
        let mut sum = TestCounts::default();
        for &Test { passed, failed, errors, skipped, .. } in &self.0 {
            sum.add(TestCounts { passed, failed, errors, skipped });
        }
        sum
    }
}
