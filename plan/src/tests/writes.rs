//! Which paths `writes` allows.

use super::*;

fn compile(entries: &[&str], value: &str) -> Result<Writes, BadGlob> {
    let entries: Vec<_> = entries.iter().copied().map(Template::from).collect();
    Writes::new(
        &entries,
        Values {
            version: baton_proto::Version::CURRENT,
            item: None,
            fields: None,
            run: &"r1".parse().unwrap(),
            params: &with_params(&[("v", value)]).params,
        },
    )
}

#[track_caller]
fn assert_divides(entries: &[&str], value: &str, allowed: &[&str], refused: &[&str]) {
    let writes = compile(entries, value).unwrap();
    let passed: Vec<_> = allowed.iter().chain(refused).copied().filter(|path| writes.allows(path.as_bytes())).collect();
    assert_eq!(passed, allowed, "{entries:?}");
}

#[test]
fn entries_are_folders_or_globs_from_the_root() {
    for folder in ["src", "src/", "./src", "src/**"] {
        assert_divides(&[folder], "", &["src/a", "src/b/.c", "src/a\nb"], &["src2/a", "lib/src/a", "SRC/a"]);
    }
    assert_divides(&["src/*"], "", &["src/a"], &["src/a/b"]);
    assert_divides(&["*.md"], "", &["é.md"], &["docs/a.md", "a.md/b"]);
    assert_divides(&["**/*.md", "{a,b}", "p/*/"], "", &["x.md", "d/e/x.md", "a", "b/c", "p/q/r/s"], &["c", "p/q"]);
    assert_divides(&["."], "", &["a", "b/c"], &[]);
    assert_divides(&[], "", &[], &["a"]);
    assert!(compile(&["src"], "").unwrap().allows(b"src/\xff"));
    assert!(!compile(&["!tests"], "").unwrap().allows(b"tests/\xff\n/x"));
}

#[test]
fn an_exclusion_wins_wherever_it_stands() {
    for entries in [["src", "!src/tests"], ["!src/tests", "src"]] {
        assert_divides(&entries, "", &["src/a"], &["src/tests/a", "lib"]);
    }
    assert_divides(&["!tests"], "", &["src/a"], &["tests", "tests/a"]);
}

#[test]
fn a_value_is_only_ever_a_name() {
    for value in ["*", "**", "!x", "[xy]", "{x,y}", "?", "x\\y", "x,y"] {
        for entry in ["{{ params.v }}", "{z,{{ params.v }}}"] {
            assert_divides(&[entry], value, &[value, &format!("{value}/a")], &["x", "y", "x/y"]);
        }
    }
    assert_divides(&["{{ params.v }}"], "src/", &["src/a"], &["a"]);
    assert_divides(&["a{{ params.v }}", "{{ run.id }}"], "", &["a", "r1/x"], &["b"]);
    assert!(compile(&["{{ params.v }}!x"], "").unwrap().allows(b"!x"));
}

#[test]
fn an_entry_that_could_not_mean_what_it_says_is_refused() {
    for entry in ["", "!", "/a", "a/../b", "a[", "! a", "!tests\\unit"] {
        assert!(compile(&[entry], "").is_err(), "{entry}");
    }
    for value in ["", "/", "..", "a\nb"] {
        assert!(compile(&["src/{{ params.v }}"], value).is_err(), "{value}");
    }
}
