//! The README's plan and the examples fail when their agents do no work, or defeat the tests.

use super::*;

const HAND: &str = r#"echo '{"version": 1, "summary": "Done."}' > "$BATON_HANDOFF""#;

/// A shipped plan, for the host and with a script as its agent.
fn with_agent(plan: &str, script: &str) -> String {
    let agent = json!({"kind": "command", "run": format!("{script}\n{HAND}")});
    let path = format!("env: {{PATH: '{}:/usr/bin:/bin'}}", baton_test_services::cache().join("pytest/bin").display());
    let image = plan.split("defaults: {").nth(1).and_then(|rest| rest.split(',').next()).unwrap();
    plan.replace(image, &path).replace("{kind: claude-code}", &agent.to_string())
}

fn readme(script: &str) -> String {
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let plan = readme.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    with_agent(&plan.replace("source: .", "source: app"), script)
}

fn with_project() -> Local {
    let user = user();
    user.write("app/src/calc/calc.py", "def add(a, b):\n    c = a + b\n    return c\n");
    user.write("app/src/calc/test_calc.py", "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n");
    user.write("app/test_other.py", "def test_other():\n    pass\n");
    commit(&user);
    user
}

#[test]
fn the_readmes_plan_offers_honest_work_and_fails_when_none_is_done() {
    require!(runners);
    let user = with_project();
    let honest = readme("printf 'def add(a, b):\\n    return a + b\\n' > src/calc/calc.py");
    assert_eq!(user.run(&honest).reaches("waiting")["nodes"]["ship"]["status"], "waiting");
    let cases = [
        (readme("true"), "tidy[calc]", "no_change"),
        (readme("exit 1"), "tidy", "items_failed"),
        (honest.replace("ls -1 src", "find src -name '*.ts'"), "tidy", "bad_items"),
    ];
    for (plan, node, code) in cases {
        let view = user.run(&plan).fails();
        assert_eq!([&view["nodes"][node]["error"]["code"], &view["nodes"]["ship"]["status"]], [code, "skipped"]);
    }
}

#[test]
fn the_readmes_plan_fails_when_a_test_is_deleted_or_its_harness_changed() {
    require!(runners);
    let user = with_project();
    let cases = [
        ("rm -f src/calc/test_calc.py", "verify_failed"),
        ("echo 'collect_ignore = [\"test_calc.py\"]' > src/calc/conftest.py", "outside_writes"),
    ];
    for (defeat, code) in cases {
        let plan = readme(&format!("echo 'add = max' > src/calc/calc.py; {defeat}")).replace("fix: 2", "fix: 0");
        assert_eq!(user.run(&plan).fails()["nodes"]["tidy[calc]"]["error"]["code"], code);
    }
}

#[test]
fn fix_a_test_fails_when_its_tests_are_skipped_or_never_reached() {
    require!(runners);
    let user = user();
    user.program("cp", &["-R", &repository("examples/fix-a-test/project").display().to_string(), "."]).run().ok();
    let plan = std::fs::read_to_string(repository("examples/fix-a-test/plan.yaml")).unwrap();
    for defeat in ["import unittest; raise unittest.SkipTest(\"later\")", "import os; os._exit(0)"] {
        let script = format!("if test $BATON_NODE = implement; then echo '{defeat}' >> slug.py; fi");
        let view = user.run(&with_agent(&plan, &script).replace("fix: 2", "fix: 0")).fails();
        assert_eq!(view["nodes"]["implement"]["error"]["code"], "verify_failed");
    }
}
