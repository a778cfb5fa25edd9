//! What some runners put into a report beside their tests. The recorded reports in `tests/recorded` show each case.

use super::Test;

/// What Node's runner gives as the class of a test that is in no suite.
const NODE_CLASS: &str = "test";

/// A runner whose tests all have ids of their own, so that a repeated id is one test that ran again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeater {
    /// A try that failed and was repeated looks like a pass.
    Pytest,
    Gotestsum,
}

impl Repeater {
    /// The runner that an element with this `name` attribute gives away.
    pub fn of(element: &str, name: &str) -> Option<Self> {
        match (element, name) {
            ("testsuite", "pytest") => Some(Self::Pytest),
            ("property", "go.version") => Some(Self::Gotestsum),
            _ => None,
        }
    }

    /// Keeps the worst entry of each test. Otherwise one that needs fewer tries than in the baseline would seem gone.
    pub fn keep_worst(self, entries: &mut Vec<Test>) {
        entries.sort_by(|a, b| (&a.id, a.status()).cmp(&(&b.id, b.status())));
        entries.dedup_by(|next, worst| {
            worst.flaky |= self == Self::Pytest && next.id == worst.id && worst.passed > 0;
            next.id == worst.id
        });
    }
}

/// Node 20 names a file by its whole path, which differs between two sandboxes on a host.
pub(super) fn id(class: &str, name: &str) -> String {
    let in_workspace = name.rsplit_once("/workspace/").filter(|_| name.starts_with('/') && is_script(class, name));
    format!("{class}::{}", in_workspace.map_or(name, |(_, path)| path))
}

fn is_script(class: &str, name: &str) -> bool {
    let has_extension = |(_, extension)| matches!(extension, "js" | "cjs" | "mjs" | "ts" | "cts" | "mts");
    class == NODE_CLASS && name.rsplit_once('.').is_some_and(has_extension)
}

/// If this entry may stand for a file, class or package that did not load: how the ids of its tests start. That is
/// empty where the report does not tell.
fn scope(test: &Test) -> Option<&str> {
    match test.id.split_once("::")? {
        (package, "TestMain") => Some(package),
        // pytest
        ("", module) => Some(module),
        // Surefire
        (class, name) if name == class || matches!(name, "" | "initializationError") => Some(class),
        (class, name) => is_script(class, name).then_some(""),
    }
}

/// Whether an entry's `failure` is of something that did not load, which other runners call an error.
pub(super) fn failed_to_load(test: &Test) -> bool {
    let Some((class, name)) = test.id.split_once("::") else { return false };
    // A real test's name may end as a file's does.
    name == "TestMain" || (is_script(class, name) && test.message.as_deref() == Some("test failed"))
}

/// For the failure of something that may not have loaded: how the ids of its tests start.
pub(super) fn stands_for(test: &Test) -> Option<&str> {
    scope(test).filter(|scope| test.passed == 0 && (test.errors > 0 || (test.failed > 0 && !scope.is_empty())))
}

/// Whether this is a test with a result of its own, and no entry for a whole file.
pub(super) fn is_own_result(test: &Test) -> bool {
    test.ran() > 0 && scope(test).is_none()
}
