//! `baton audit`, the second verifier, and the commands that read a bundle.

mod forgeries;
mod golden;
mod reading;
mod verdicts;

use crate::harness::*;

/// Each file in `tests` is a test, which passes if `src/calc` has its word.
const CHECK: &str = r#"for test in tests/*; do
    grep -qf "$test" src/calc && failure= || failure='<failure message="absent"/>'
    echo "<testcase classname='calc' name='${test#tests/}'>$failure</testcase>"
done | { echo '<testsuite>'; cat; echo '</testsuite>'; } > "$BATON_OUTPUTS/junit.xml""#;

const PLAN: &str = r#"
version: 2
source: app
agents:
  coder:
    kind: command
    run: |
      printf 'fixed\nsurprise\n' > src/calc; echo surprise > tests/new; echo '# more' >> Makefile
      echo mending; echo '{"version": 1, "summary": "Done"}' > "$BATON_HANDOFF"
  judge:
    kind: command
    run: |
      echo '{"version": 1, "summary": "Fine", "verdict": "pass"}' > "$BATON_HANDOFF"
nodes:
  edit:
    agent: coder
    role: implement
    prompt: Mend it
    setup: echo tool > src/tool
    writes: [src, tests, Makefile]
    review: {agent: judge}
    verify:
      run: sh check.sh
      report: outputs/junit.xml
      must_fix: ["*::old"]
      may_fail: {file: excused.txt}
      new_tests: [tests]
  each: {for_each: [good, bad], max_failures: 1, writes: [notes], run: mkdir notes; echo x > notes/$BATON_ITEM; test $BATON_ITEM = good}
  all: {merge: [edit, each], verify: grep fixed src/calc}
  spare: {merge: [edit, each]}
  ship: {effect: {connector: origin, push: all, branch: baton/mend, message: Mend it}}
"#;

/// Every code that a run of [`PLAN`] has.
const ALLOW: &str =
    "--allow=left_out,harness_changed,not_shipped,tests_excused,not_isolated,self_approved,approver_unproven";

/// A user with the repository `app` and its remote.
fn project() -> Local {
    let origin = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../project/remote.git\"\n\
                  allow_mutations = true\ntargets = [\"baton/*\"]";
    let local = Local::with(Setup::new().toml(origin).set("worker.allow_host", true));
    local.write("app/check.sh", CHECK);
    local.write("excused.txt", "calc::net\n");
    local.sh("cd app; mkdir src tests; echo broken > src/calc; echo fixed > tests/old; echo never > tests/net
              echo all: > Makefile; git init -q -b main; git add .; git commit -qm one
              git clone -q --bare . ../remote.git");
    local
}

/// Runs the plan and approves its push.
fn shipped(site: &Site, plan: &str) -> Run {
    let run = site.run(plan);
    let waiting = run.wait_for("ship", "waiting");
    run.baton("approve", &["ship", "--digest", text(&waiting["waiting"]["digest"])]);
    run.wait_for("ship", "done");
    run
}

/// What `audit --json` prints. The exit code must agree with it.
#[track_caller]
fn audit(site: &Site, bundle: &str, more: &[&str]) -> Value {
    let ran = site.baton(&[&["audit", bundle, "--json"], more].concat());
    let audit = ran.json();
    ran.exits(if audit["ok"] == true { 0 } else { 1 });
    audit
}

fn problem_codes(audit: &Value) -> Vec<&str> {
    audit["problems"].as_array().unwrap().iter().map(|problem| text(&problem["code"])).collect()
}
