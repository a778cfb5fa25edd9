//! Each key of the check, refusing and passing.

use super::*;
use crate::{
    Blob, Fault,
    plan::ListKey::{MayDrop, MayFail, MustFix, MustPass},
};

/// Each row has the baseline's tests, those of the result, and the faults.
#[track_caller]
fn assert_rows(lists: &[(ListKey, &str)], rows: &[(&str, &str, &str)]) {
    for (before, now, expected) in rows {
        let findings = judge(&with_lists(lists), Some(results(before))).judge(ran(&results(now)), None);
        assert_eq!(faults(&findings), *expected, "from {before:?} to {now:?}");
    }
}

#[test]
fn a_report_needs_a_test_that_ran_and_none_that_fails_or_is_lost() {
    assert_rows(
        &[],
        &[
            ("a", "a", ""),
            ("a !b ?c", "a b c d", ""),
            ("a -b", "a", ""),
            ("a", "a -b", ""),
            ("", "", "NoTests"),
            ("-a", "-a", "NoTests"),
            ("", "?a", "NoTests, Failed c::a"),
            ("a b", "a !b", "Failed c::b"),
            ("a b", "a ?b", "Failed c::b"),
            ("a !b", "a !b", "Failed c::b"),
            ("a", "a !b", "Failed c::b"),
            ("a b", "a", "Gone c::b"),
            ("a b", "a -b", "Skipped c::b"),
            ("a b", "a renamed", "Gone c::b"),
        ],
    );
}

#[test]
fn a_test_that_failed_or_errored_in_the_baseline_may_not_be_lost_either() {
    let rows = [("a !b", "a", "Gone c::b"), ("a ?b", "a new", "Gone c::b"), ("a ?b", "a -b", "Skipped c::b")];
    assert_rows(&[], &rows);
    assert_rows(&[(MayFail, "c::b")], &rows);
    assert_rows(&[(MayDrop, "c::b")], &rows.map(|(before, now, _)| (before, now, "")));
}

#[test]
fn a_repeated_id_passes_only_if_each_entry_does() {
    assert_rows(
        &[],
        &[
            ("a a", "a a", ""),
            ("a a", "a !a", "Failed c::a"),
            ("a a", "a -a", "Skipped c::a"),
            ("a !a", "a", "Gone c::a"),
        ],
    );
}

#[test]
fn may_fail_and_may_drop_excuse_only_their_own_fault_of_their_own_tests() {
    assert_rows(&[(MayFail, "*::b*")], &[("a b", "a !b ?b2", ""), ("a b", "!a !b", "Failed c::a")]);
    assert_rows(&[(MayDrop, "*::b*")], &[("a b b2", "a -b", ""), ("a b", "!b", "Failed c::b, Gone c::a")]);
    assert_rows(&[(MayDrop, "*")], &[("a", "-a", "NoTests")]);
}

#[test]
fn every_entry_of_must_fix_matches_and_every_match_passes() {
    let excuses = [(MayFail, "*"), (MayDrop, "*"), (MustFix, "*::b*")];
    assert_rows(
        &excuses,
        &[
            ("a !b", "a b", ""),
            ("a", "a b", ""),
            ("a !b", "a !b", "Failed c::b"),
            ("a !b !b2", "a b -b2", "NotRun c::b2"),
            ("a !b", "a", "NotRun *::b*"),
        ],
    );
    assert_rows(&[(MustFix, "c::b c::typo")], &[("!b", "b", "NotRun c::typo")]);
}

#[test]
fn must_fix_tells_of_tests_that_pass_already_and_of_an_empty_list() {
    let judge_of = |entries| judge(&with_lists(&[(MustFix, entries)]), Some(results("a !b -c d !d")));
    assert_eq!(judge_of("*").already_fixed(), ["c::a"]);
    assert!(judge_of("c::b c::new").already_fixed().is_empty());
    assert!(judge_of("").has_nothing_to_fix() && !judge_of("c::b").has_nothing_to_fix());
}

#[test]
fn must_pass_excuses_the_failures_of_other_tests_and_not_their_loss() {
    assert_rows(
        &[(MustPass, "c::a")],
        &[
            ("a b", "a !b", ""),
            ("a b", "!a b", "Failed c::a"),
            ("b", "-a b", "NotRun c::a"),
            ("b", "b", "NotRun c::a"),
            ("a b", "a", "Gone c::b"),
        ],
    );
    assert_rows(&[(MustPass, "c::a"), (MustFix, "c::b")], &[("a !b", "a !b", "Failed c::b")]);
}

#[test]
fn only_an_excused_failure_excuses_the_exit_status() {
    let judge = judge(&with_lists(&[(MayFail, "c::b")]), Some(results("a")));
    for (tests, exit, expected) in
        [("a !b", Some(1), ""), ("a b", Some(1), "Exit"), ("a !b", None, "Exit"), ("!a", Some(0), "Failed c::a")]
    {
        assert_eq!(faults(&judge.judge(TestRun { exit, results: Some(&results(tests)) }, None)), expected, "{tests}");
    }
    assert_eq!(faults(&judge.judge(TestRun { exit: Some(0), results: None }, None)), "NoReport");
}

#[test]
fn a_new_test_fails_without_the_rest_of_the_change_and_passes_with_it() {
    let verify = Verify { new_tests: vec!["tests".into()], ..with_lists(&[(MayFail, "*")]) };
    let has_proof = |before, alone: Option<TestRun<'_>>, now| {
        let findings = judge(&verify, Some(results(before))).judge(ran(&results(now)), alone);
        !findings.faults.iter().any(|finding| finding.fault == Fault::NoNewTest)
    };
    for (before, alone, now, expected) in [
        ("a", "a !new", "a new", true),
        ("a", "!a", "a", true),
        ("a", "a ?unbuilt", "a new", true),
        ("a", "a new", "a new", false),
        ("a", "a !new", "a !new", false),
        ("a", "a !new", "a -new", false),
        ("a", "a -new", "a new", false),
        ("a", "a", "a elsewhere", false),
        ("a !b", "a !b", "a b", false),
        ("a !b", "a !b", "a b elsewhere", false),
    ] {
        assert_eq!(has_proof(before, Some(ran(&results(alone))), now), expected, "{before}, {alone}, {now}");
    }
    let no_report = |exit| Some(TestRun { exit, results: None });
    assert!(has_proof("a", no_report(Some(101)), "a new"));
    assert!(!has_proof("a", no_report(Some(101)), "a"));
    assert!(!has_proof("a", no_report(Some(0)), "a new") && !has_proof("a", no_report(None), "a new"));
    assert!(!has_proof("a", None, "a new"));
}

#[test]
fn findings_name_the_tests_and_the_judgement_counts_them() {
    let verify = with_lists(&[(MayFail, "c::excused"), (MayDrop, "c::dropped")]);
    let before = results("!fixed excused dropped gone !still");
    let findings = judge(&verify, Some(before)).judge(ran(&results("fixed !excused added !still !new")), None);
    let named = [&findings.fixed, &findings.excused, &findings.dropped, &findings.added].map(|ids| ids.join(" "));
    assert_eq!(named, ["c::fixed", "c::excused", "c::dropped", "c::added"]);
    assert_eq!(findings.lines(2), ["failed: c::new", "failed, as in the baseline: c::still", "and 1 more"]);
    let judgement = findings.judgement(Blob::of(b""));
    assert_eq!(judgement.faults_in_words(), "2 tests failed; 1 test that ran before is gone");
}

#[test]
fn a_finding_is_one_line_whatever_the_test_is_called() {
    let now = read(&["<testsuite><testcase name='a&#10;b'><failure message='&#27;[2J'/></testcase></testsuite>"]);
    assert_eq!(judge(&Verify::default(), None).judge(ran(&now), None).lines(9), [r"failed: ::a\nb: \u{1b}[2J"]);
}
