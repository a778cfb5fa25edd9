//! The plan that `baton init` writes in a project.

use baton_test_services::runners_image;

use super::hand;
use crate::harness::{Local, Setup, assert_has, json, python, require};

#[test]
fn the_plan_for_a_node_project_installs_once_and_checks_the_agents_work() {
    require!(docker, runners);
    let local = Local::with(Setup::new());
    local.write("package.json", json!({"name": "calc", "scripts": {"test": "node --test"}}).to_string());
    local.write("calc.js", "exports.add = (a, b) => a - b;\n");
    let test = "require('node:test')('adds', () => require('node:assert').equal(require('./calc').add(1, 2), 3));";
    local.write("calc.test.js", test);
    local.baton(&["init", "--language", "go"]).exits(2).says("has no go.mod");
    local.baton(&["init"]).ok().says("for a Node project. Fill in:").says("BATON_WORKER__NETWORK=");
    assert_eq!(local.json(&["init", "--plain", "plain.yaml"]), json!({"path": "plain.yaml"}));

    // A script stands in for the agent, and the project has nothing to download.
    let script = format!("test -d node_modules; sed -i 's/a - b/a + b/' calc.js; {}", hand(json!({})));
    let plan = local.read("plan.yaml").replace("kind: claude-code", &format!("kind: command, run: {}", json!(script)));
    let plan: Vec<_> = plan.lines().filter(|line| !line.starts_with("    network:")).collect();
    local.write("plan.yaml", plan.join("\n"));
    for (task, is_cached) in [("task=Mend it", false), ("task=Mend it again", true)] {
        let run = local.run_file("plan.yaml", &["--image", &runners_image(), "--param", task]);
        let nodes = &run.succeeds()["nodes"];
        assert_eq!(
            (nodes["deps"]["reused_from"].is_string(), &nodes["change"]["tests"]["passed"]),
            (is_cached, &json!(1))
        );
        assert_has(&run.get("change", "patch"), "+exports.add");
    }
}

#[test]
fn the_plan_for_a_python_project_tests_its_code_and_never_installs_a_release_of_it() {
    require!(python);
    let local = Local::new();
    let extras =
        "test = ['pytest']\ndev = ['My.Calc[fast, test]']\nfast = ['numpy>=2', 'my_calc[dev]']\ndocs = ['sphinx']";
    local.write("pyproject.toml", format!("[project]\nname = 'my-calc'\n[project.optional-dependencies]\n{extras}"));
    local.write("lib/calc/__init__.py", "");
    local.write("tests/unit/__init__.py", "");
    local.baton(&["init"]).ok();
    let plan = local.read("plan.yaml");
    assert_has(&plan, "/baton/workspace:/baton/workspace/lib\"");
    let lines = plan.lines().skip_while(|line| !line.contains("import re")).take_while(|line| line.trim() != "END");
    let lines: Vec<_> = lines.collect();
    let indent = lines[0].len() - lines[0].trim_start().len();
    let script: String = lines.iter().map(|line| format!("{}\n", &line[indent..])).collect();
    assert_eq!(local.program(python(), &["-c", &script]).run().ok().stdout, "pytest\nnumpy>=2\n");
}
