//! What a person reads on a terminal: the approval's summary, caveats, and a node's tests.

use crate::harness::*;

/// Each file in `tests` is a script, and a test of that name.
const CHECK: &str = r#"
exec > "$BATON_OUTPUTS/junit.xml"
echo '<testsuite>'
for file in tests/*; do
  sh "$file" && inside= || inside='<failure message="it broke"/>'
  echo "<testcase classname=\"tests\" name=\"${file#tests/}\">$inside</testcase>"
done
echo '</testsuite>'
"#;
const VERIFY: &str = "{run: sh check.sh, report: outputs/junit.xml}";
const SHIP: &str = "ship: {effect: {connector: origin, push: edit, branch: out, message: Mend it}}";

/// A user with the repository `app`, in which the test `fixed` fails until there is a file of that name.
fn project() -> Local {
    let origin = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../project/remote.git\"\n\
                  allow_mutations = true\ntargets = [\"out\"]";
    let user = Local::with(Setup::new().toml(origin).set("worker.allow_host", true));
    for (name, content) in [
        ("check.sh", CHECK),
        ("Makefile", "test:\n\tsh check.sh\n"),
        ("tests/fixed", "test -e fixed\n"),
        ("tests/kept", "test -e Makefile\n"),
        ("tests/legacy", "test -e check.sh\n"),
    ] {
        user.write(&format!("app/{name}"), content);
    }
    user.sh("cd app; git init -q -b main; git add .; git commit -qm one; git clone -q --bare . ../remote.git");
    user
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        assert_has(rest, part);
        rest = &rest[rest.find(part).unwrap() + part.len()..];
    }
}

/// Columns are padded to the widest cell, which no test should depend on.
fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn the_summary_has_caveats_then_every_file_then_checks_then_each_files_diff() {
    let user = project();
    let run = user.run(&format!(
        r#"
version: 2
source: app
nodes:
  first: {{run: touch fixed}}
  edit:
    base: first
    run: |
      seq 60000 > poetry.lock; rm tests/legacy; chmod +x check.sh; head -c 99 /dev/zero > logo.png
      printf '# \0\n' >> Makefile; echo '* -diff' > .gitattributes
      printf 'odd name\0\r\n' > "$(printf 'z [*]\033[2J\n\377')"
    verify: {{run: sh check.sh, report: outputs/junit.xml, may_drop: ["*::legacy"]}}
  {SHIP}
"#
    ));
    let asked = run.baton("approve", &["ship", "--json"]).exits(2);
    assert_in_order(
        &squeezed(&asked.stderr),
        &[
            "Caveats\n",
            "tests_excused (edit)",
            "Change from the source: 8 files +60003 −1\n+1 −0 new .gitattributes\n+1 −0 harness Makefile\n",
            "+0 −0 mode 100644 to 100755 check.sh\n+0 −0 new fixed\n+0 −0 new, binary logo.png\n",
            "+60000 −0 new poetry.lock\n+0 −1 deleted tests/legacy\n+1 −0 new z [*]\\u{1b}[2J\\n\\xff\n",
            "Checks\npassed: check of edit\nOn this very tree. The plan chose the command, which ran on the worker's host",
            "| sh check.sh\nTests: 2 passed (baseline: 3 passed); 1 dropped\nno check: check of first\n",
            "Diff\n",
            "| +* -diff\n",
            "| +# \\u{0}\n",
            "File logo.png\nBINARY",
            &format!(
                "| +499\nCUT: this is only the start of +60000 −0. See all with: baton get {} ship change",
                run.id
            ),
            "| -test -e check.sh\n",
            "| +odd name\\u{0}\\r\n",
            "1 file deleted; 1 harness file changed; 2 files not shown in full.",
        ],
    );
    assert!(!asked.stderr.contains(['\x1b', '\0']));
    let summary = user.json(&["approve", &run.id, "ship", "--show"]);
    assert_eq!(asked.json()["approval"], summary);
    assert_eq!(summary["contract"], run.node("ship")["waiting"]["digest"]);

    // The patch that the approver is sent to gives the very tree.
    user.write("whole.patch", run.baton("get", &["ship", "change"]).ok().bytes);
    let tree = user.sh("cd app; git apply --cached --whitespace=nowarn ../whole.patch; git write-tree");
    assert_eq!(tree.trim(), text(&summary["push"]["tree"]));
    run.verify();
}

#[test]
fn the_summary_names_an_agents_own_check_a_missing_verdict_and_a_failed_test_node() {
    let user = project();
    let run = user.run(&format!(
        r#"
source: app
agents:
  coder:
    kind: command
    run: |
      touch fixed
      echo '{{"version": 1, "summary": "Done", "verify": {{"command": "false || true", "exit_code": 0}}}}' > "$BATON_HANDOFF"
  judge:
    kind: command
    run: |
      echo '{{"version": 1, "summary": "Do not ship it."}}' > "$BATON_HANDOFF"
nodes:
  edit: {{agent: coder, role: implement, prompt: p, verify: {{from: agent}}}}
  qa: {{base: edit, agent: judge, role: verify, prompt: p}}
  test: {{base: edit, run: exit 1}}
  {SHIP}
"#
    ));
    let shown = squeezed(&run.baton("approve", &["ship", "--show"]).ok().stdout);
    assert_in_order(
        &shown,
        &[
            "failed: exit: node test\nWorks on this very tree. It has failed",
            "THE AGENT chose the command",
            "| false || true\n",
            "no verdict: verdict of qa\n",
            "| Do not ship it.\n",
            "1 failure under Checks",
        ],
    );
    assert_eq!(run.node("ship")["status"], "waiting");
}

#[test]
fn status_shows_sizes_tests_and_caveats_and_a_clean_run_has_none() {
    let user = project();
    user.write(
        "plan.yaml",
        format!(
            "version: 2\nsource: app\nnodes:\n  mend: {{run: echo yes > fixed, verify: {VERIFY}}}\n  \
         each: {{for_each: [a, b], max_failures: 1, run: 'touch new; test $BATON_ITEM = a'}}\n  \
         edit: {{run: 'true', verify: 'true'}}\n  {SHIP}"
        ),
    );
    let ended = user.baton(&["run"]).ok();
    let run = user.attach(text(&user.runs()[0]["id"]));
    assert_has(&ended.stderr, "mend: done, 1 file +1 −0, tests: 3 passed");
    for shown in [ended.stdout, run.baton("status", &[]).ok().stdout, run.baton("watch", &[]).ok().stdout] {
        for part in [
            "baseline, before the change: 1 failed, 2 passed\n",
            " 1 file +1 −0, tests: 3 passed\n",
            " exit, failed work: 1 file +0 −0\n",
            "ship skipped there was no change to push\n",
            "\nleft_out (each): 1 of its 2 items failed: each[b]\n",
            ") succeeded with caveats after ",
        ] {
            assert_has(&squeezed(&shown), part);
        }
        assert!(!shown.contains("sha256:"), "{shown}");
    }
    assert!(run.node("mend")["result_ref"].is_string());

    let clean = user.run("nodes: {a: {run: 'true'}}");
    clean.baton("status", &[]).ok().says(") succeeded after ");
    let listed = squeezed(&user.baton(&["runs"]).ok().stdout);
    let row = |run: &Run| listed.lines().find(|row| row.starts_with(&run.id)).unwrap().to_owned();
    assert_in_order(&row(&run), &["succeeded with caveats", "caveats: no_change left_out"]);
    assert!(!row(&clean).contains("caveat"), "{listed}");
}

#[test]
fn tests_are_listed_failures_first_and_their_names_stay_text() {
    let user = project();
    let run = user.run(&format!(
        "version: 2\nsource: app\nnodes:\n  plain: {{run: 'true'}}\n  edit:\n    verify: {VERIFY}\n    run: |\n      \
         rm tests/legacy Makefile; touch fixed; echo true > 'tests/a\u{202e}b'"
    ));
    run.baton("status", &[]).ok().says(&format!("Tests: baton tests {} edit", run.id));
    assert_eq!(
        squeezed(&run.baton("tests", &["edit"]).ok().stdout),
        "failed tests::kept (passed in the baseline)\n| it broke\n\
         gone tests::legacy (passed in the baseline)\n\
         passed tests::fixed (fixed: failed in the baseline)\n\
         passed tests::a\\u{202e}b (new)\n\
         1 failed, 2 passed (baseline: 1 failed, 2 passed); 1 test failed; 1 test that ran before is gone; 1 fixed; 1 new\n"
    );
    run.baton("tests", &["plain"]).exits(2).says("no check with a `report`");
}

#[test]
fn a_hundred_thousand_tests_are_paged_and_the_one_that_fails_is_first() {
    let user = Local::new();
    let run = user.run(
        r#"
version: 2
nodes:
  edit:
    run: touch changed
    verify:
      report: outputs/junit.xml
      run: |
        exec > "$BATON_OUTPUTS/junit.xml"
        echo '<testsuite>'; seq 99999 | sed 's|.*|<testcase classname="t" name="&"/>|'
        echo '<testcase classname="t" name="z">'; test ! -e changed || echo '<failure/>'; echo '</testcase></testsuite>'
"#,
    );
    run.fails();
    run.baton("tests", &["edit"]).ok().says("t::z").says("99999 more tests with no failure or change");
    let all = user.json(&["tests", &run.id, "edit", "--all"]);
    let tests = all["tests"].as_array().unwrap();
    assert_eq!((tests.len(), &tests[0]["id"], &tests[99_999]["id"]), (100_000, &json!("t::z"), &json!("t::99999")));
}
