//! Which tests an entry of a list stands for, and list files as people save them.

use super::{reading::saved, *};
use crate::report::{BadList, TestSet};

fn inline(pattern: &str, item: Option<&str>) -> TestSet {
    with_values(item, |values| TestSet::of_patterns(&[pattern.into()], values).unwrap())
}

#[test]
fn only_a_star_is_special_in_the_plan() {
    for (pattern, id, expected) in [
        ("a::t", "a::t", true),
        ("a::t", "a::t2", false),
        ("t", "a::t", false),
        ("*::t", "a/b.c::t", true),
        ("*::t", "a::t[1]", false),
        ("a*b*c", "a::b::c", true),
        ("ab*ba", "aba", false),
        ("a::t[ab]", "a::ta", false),
        ("a::t[ab]", "a::t[ab]", true),
        ("a::t?", "a::t1", false),
        ("A::t", "a::t", false),
    ] {
        assert_eq!(inline(pattern, None).has(id), expected, "{pattern} and {id}");
    }
}

#[test]
fn a_star_in_an_item_or_a_file_matches_only_itself() {
    for set in [inline("a::{{ item }}", Some("*")), TestSet::of_file(b"a::*").unwrap()] {
        assert!(set.has("a::*") && !set.has("a::t"));
    }
}

#[test]
fn pytests_own_ids_match_those_of_its_report() {
    let report = recorded("pytest");
    let matched = |set: TestSet| Vec::from_iter(report.tests().iter().map(|it| &*it.id).filter(|id| set.has(id)));
    for (own, id) in [
        ("tests/test_words.py::test_same", "tests.test_words::test_same"),
        ("./tests/test_words.py::Words::test_subtests", "tests.test_words.Words::test_subtests"),
        (
            "tests/unit/test_calc.py::TestOuter::TestInner::test_same",
            "tests.unit.test_calc.TestOuter.TestInner::test_same",
        ),
        ("tests/unit/test_calc.py::test_each[a/b.py::c]", "tests.unit.test_calc::test_each[a/b.py::c]"),
        (r"tests/unit/test_calc.py::test_each[\xe9]", r"tests.unit.test_calc::test_each[\xe9]"),
        ("tests/unit/test_calc.py::test_each[*]", "tests.unit.test_calc::test_each[*]"),
    ] {
        assert_eq!(matched(TestSet::of_file(own.as_bytes()).unwrap()), [id]);
    }
    assert_eq!(matched(inline("tests/test_words.py::*", None)).len(), 2);
    assert_eq!(matched(inline("tests/test_words.py", None)).len(), 2);
    assert_eq!(matched(inline("*::TestInner::test_same", None)).len(), 1);
}

#[test]
fn a_list_file_gives_the_same_ids_however_it_was_saved() {
    let lines = ["a::é b\nc::t[1]\n", "a::é b\nc::t[1]", "\n  a::é b \t\n\n\nc::t[1]\n\n", "a::é b\rc::t[1]\r"];
    let arrays = [r#"["a::é b","c::t[1]"]"#, "\n[\n  \"a::\\u00e9 b\",\n  \"c::t[1]\"\n]\n"];
    for bytes in lines.into_iter().chain(arrays).flat_map(saved) {
        let set = TestSet::of_file(&bytes).unwrap();
        assert_eq!(Vec::from_iter(set.entries().iter().map(|entry| &*entry.written)), ["a::é b", "c::t[1]"]);
        assert!(set.has("a::é b") && set.has("c::t[1]"));
    }
    assert!(["", "\n \n", "[]"].iter().all(|empty| TestSet::of_file(empty.as_bytes()).unwrap().is_empty()));
}

#[test]
fn a_list_file_that_cannot_be_read_is_refused_under_its_key() {
    for text in ["['a::t']", r#"["a::t",]"#, r#"["a::t""#, "[1]"] {
        assert!(matches!(TestSet::of_file(text.as_bytes()), Err(BadList::NotJson(_))), "{text}");
    }
    let verify = Verify { lists: [(ListKey::MayFail, TestList::File("list".into()))].into(), ..Verify::default() };
    let files = [(ListKey::MayFail, b"a::t\na::caf\xe9")].into();
    let (key, error) = with_values(None, |values| Judge::new(&verify, values, &files, None)).unwrap_err();
    assert_eq!(format!("{key}: {error}"), "may_fail: line 2 is not valid UTF-8; save the file as UTF-8");
}
