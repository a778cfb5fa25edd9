//! What pytest, Node's runner, nextest, gotestsum and Surefire wrote. `recorded/record` has the projects.

use super::*;
use crate::{Fault, report::Test};

const NODES: [&str; 3] = ["node20", "node24", "node26"];

/// Each line of `table` has a letter for each entry (passed, failed, error, skipped; `~` for flaky), and the id.
#[track_caller]
fn assert_tests(results: &TestResults, table: &str) {
    let line = |test: &Test| {
        let counts = [("p", test.passed), ("f", test.failed), ("e", test.errors), ("s", test.skipped)];
        let letters = counts.map(|(letter, count)| letter.repeat(count as usize)).concat();
        format!("{letters}{} {}", if test.flaky { "~" } else { "" }, test.id)
    };
    let found = Vec::from_iter(results.tests().iter().map(line));
    assert_eq!(found, Vec::from_iter(table.trim().lines().map(str::trim)));
}

/// The tests that ran `before`, and that the judge misses `now`.
fn lost(before: &TestResults, now: &TestResults) -> Vec<String> {
    let findings = judge(&Verify::default(), Some(before.clone())).judge(ran(now), None);
    let lost = findings.faults.into_iter().filter(|finding| matches!(finding.fault, Fault::Gone | Fault::Skipped));
    lost.filter_map(|finding| finding.test).collect()
}

fn without(results: &TestResults, part: &str) -> TestResults {
    TestResults(results.tests().iter().filter(|test| !test.id.contains(part)).cloned().collect())
}

#[test]
fn pytest() {
    let table = r"
        s ::tests.test_optional
        f tests.test_words.Words::test_subtests
        p tests.test_words::test_same
        p tests.unit.test_calc.TestOuter.TestInner::test_same
        p tests.unit.test_calc.TestOuter::test_same
        f tests.unit.test_calc::test_each[*]
        p tests.unit.test_calc::test_each[<&>]
        p tests.unit.test_calc::test_each[\xe9]
        p tests.unit.test_calc::test_each[a b]
        p tests.unit.test_calc::test_each[a/b.py::c]
        e tests.unit.test_calc::test_errors
        f tests.unit.test_calc::test_fails
        f tests.unit.test_calc::test_fails_then_errors
        f tests.unit.test_calc::test_fails_twice
        p~ tests.unit.test_calc::test_flaky
        p tests.unit.test_calc::test_größe_日本
        p tests.unit.test_calc::test_passes
        e tests.unit.test_calc::test_passes_then_errors
        p tests.unit.test_calc::test_same
        s tests.unit.test_calc::test_skipped
        s tests.unit.test_calc::test_xfail
        p tests.unit.test_calc::test_xpass";
    let results = recorded("pytest");
    assert_tests(&results, table);
    let message = results.get("tests.unit.test_calc::test_fails").unwrap().message.as_ref().unwrap();
    assert!(message.starts_with("AssertionError: one <&> \"two\"\n"), "{message}");
    assert_tests(&recorded("pytest-broken"), "s ::tests.test_optional \n e ::tests.test_words");
}

#[test]
fn node_20_and_24() {
    // They escape a quotation mark twice, and leave out the failure of a test whose children pass.
    let table = "
        f test::cancelled
        p test::child passes
        p test::deep
        f test::each *
        p test::each <&>&quot;
        p test::each a b
        f test::errors
        f test::fails
        p test::größe 日本
        f test::loads index.js
        p test::passes
        ppp test::same
        s test::skipped
        s test::skipped suite
        p test::test/empty.test.js
        s test::todo fails
        s test::todo passes";
    assert_tests(&recorded("node20"), table);
    assert_tests(&recorded("node24"), table);
}

#[test]
fn node_26_gives_a_test_its_suites_as_its_class() {
    let results = recorded("node26");
    assert_eq!(results.counts(), recorded("node24").counts());
    let passed = ["outer.inner::deep", "outer::same", "test::same", "test::each <&>\""];
    assert_eq!(passed.map(|id| results.get(id).unwrap().passed), [1, 1, 2, 1]);
}

#[test]
fn nextest() {
    // It leaves out a test that is ignored.
    let table = "
        f calc::aborts
        f calc::fails
        p~ calc::flaky
        p calc::größe_日本
        p calc::outer::inner::same
        p calc::panics
        p calc::passes
        p calc::same
        p calc::words::same";
    assert_tests(&recorded("nextest"), table);
}

#[test]
fn gotestsum() {
    // Its report does not tell a repeat after a failure from one that `-count` asked for.
    let table = "
        f example.com/app/calc::TestEach
        f example.com/app/calc::TestEach/*
        p example.com/app/calc::TestEach/a_b
        p example.com/app/calc::TestEach/twice
        p example.com/app/calc::TestEach/twice#01
        f example.com/app/calc::TestFails
        f example.com/app/calc::TestFlaky
        p example.com/app/calc::TestGröße日本
        p example.com/app/calc::TestPasses
        p example.com/app/calc::TestSame
        s example.com/app/calc::TestSkipped
        p example.com/app/words::TestSame";
    assert_tests(&recorded("gotestsum"), table);
    assert_tests(&without(&recorded("gotestsum-broken"), "/calc::"), "e ::TestMain");
}

#[test]
fn surefire() {
    let table = "
        s example.CalcTest::assumes
        e example.CalcTest::errors
        f example.CalcTest::fails
        p~ example.CalcTest::flaky
        p example.CalcTest::größe日本
        p example.CalcTest::passes
        p example.CalcTest::same
        s example.CalcTest::skipped
        f example.EachTest::each[*]
        p example.EachTest::each[a b]
        f example.NoAssertTest::example.NoAssertTest
        e example.NoSetupTest::example.NoSetupTest
        p example.OuterTest$Inner::same";
    assert_tests(&recorded("surefire"), table);
}

#[test]
fn node_20s_ids_do_not_depend_on_where_the_workspace_is() {
    let moved = recorded_files("node20-broken")[0].replace("/baton/workspace", "/var/lib/workspace/7/workspace");
    assert_eq!(lost(&recorded("node20-broken"), &read(&[moved])), [""; 0]);
}

#[test]
fn a_test_that_needs_fewer_tries_than_in_the_baseline_is_not_gone() {
    for folder in ["pytest", "gotestsum"] {
        let before = recorded(folder);
        let once = |test: &Test| Test { id: test.id.clone(), passed: 1, ..Test::default() };
        assert_eq!(lost(&before, &TestResults(before.tests().iter().map(once).collect())), [""; 0], "{folder}");
    }
    let report = recorded_files("pytest").remove(0);
    assert_eq!(lost(&read(&[&report, &report]), &read(&[&report])).len(), 12, "two reports are two runs");
}

#[test]
fn a_test_that_its_runner_ran_again_is_found_flaky() {
    for folder in ["pytest", "nextest", "surefire"] {
        let flaky = judge(&Verify::default(), None).judge(ran(&recorded(folder)), None).flaky;
        assert!(matches!(&flaky[..], [id] if id.ends_with("flaky")), "{folder}: {flaky:?}");
    }
}

#[test]
fn a_file_that_did_not_load_must_give_way_to_its_tests() {
    let (broken, whole) = (recorded("pytest-broken"), recorded("pytest"));
    assert_eq!(lost(&broken, &whole), [""; 0]);
    assert_eq!(lost(&broken, &without(&whole, "test_words")), ["::tests.test_words"]);

    let before = recorded("surefire");
    let mended = "<testsuite><testcase classname='example.NoAssertTest' name='cancelled'/></testsuite>";
    let now = TestResults::of([without(&before, "example.No").0, read(&[mended]).0].concat());
    assert_eq!(lost(&before, &now), ["example.NoSetupTest::example.NoSetupTest"]);

    let broken = recorded("gotestsum-broken");
    assert_eq!(lost(&broken, &recorded("gotestsum")), [""; 0]);
    assert_eq!(lost(&broken, &without(&broken, "TestMain")), ["::TestMain"]);
}

#[test]
fn a_file_that_node_could_not_load_may_neither_go_nor_pass_with_no_test() {
    const FILE: &str = "test::test/words.test.js";
    for node in NODES {
        let broken = recorded(&format!("{node}-broken"));
        assert_eq!(broken.get(FILE).unwrap().errors, 1, "{node}");
        // The file's one test has the name of another, so only their number grows.
        assert_eq!(lost(&broken, &recorded(node)), [""; 0], "{node}");
        assert_eq!(lost(&broken, &without(&broken, FILE)), [FILE], "{node}");
        let emptied = Test { id: FILE.into(), passed: 1, ..Test::default() };
        assert_eq!(lost(&broken, &TestResults::of([without(&broken, FILE).0, vec![emptied]].concat())), [FILE]);
        assert_eq!(lost(&broken, &without(&recorded(node), "index.js")), ["test::loads index.js"], "{node}");
    }
}

#[test]
fn a_test_with_no_class_or_with_its_name_as_its_class_can_be_fixed() {
    for class in ["", "adds"] {
        let report = |child| {
            read(&[format!("<testsuite><testcase classname='{class}' name='adds'>{child}</testcase></testsuite>")])
        };
        assert_eq!(lost(&report("<error/>"), &report("")), [""; 0]);
        assert_eq!(lost(&report("<failure/>"), &results("other")), [format!("{class}::adds")]);
    }
}
