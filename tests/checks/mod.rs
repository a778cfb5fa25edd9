//! The check: reports, baselines, hidden tests, and what a failed node leaves.
//!
//! The agents are scripts. The tables and the hidden tests run the real pytest and Node in containers; the rest run
//! [`RUNNER`] on the host, which starts faster.

mod across_nodes;
mod baselines;
mod failed_work;
mod hidden;
mod keys;
mod tables;

use crate::{
    agents::{hand, on_host, scripted},
    harness::{Local, Run, Setup, Site, Value, json, text, wait_until},
};

/// Prints a report with a test for each script in `tests`, and exits as runners do.
const RUNNER: &str = r#"status=0
echo '<testsuite>'
for test in tests/*; do
    sh "$test" >&2 && result= || { result='<failure/>'; status=1; }
    echo "<testcase classname='t' name='${test#tests/}'>$result</testcase>"
done
echo '</testsuite>'
exit $status"#;

/// A project in `app`, whose test `t::old` passes, and whose `t::bug` fails until there is a file `fixed`.
fn write_project(site: &Site) {
    site.write("app/runner", RUNNER);
    site.write("app/tests/old", "test ! -e broken");
    site.write("app/tests/bug", "test -e fixed");
}

pub fn with_project() -> Local {
    let local = on_host(Setup::new());
    write_project(&local);
    local
}

/// The object `base`, with the keys of `more` over it.
fn with(mut base: Value, more: &Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    base
}

/// The project's check, with more keys.
fn check(more: Value) -> Value {
    with(json!({"run": "sh runner > \"$BATON_OUTPUTS/junit.xml\"", "report": "outputs/junit.xml"}), &more)
}

/// An agent's node that runs the script, hands off, and gets no further round.
fn agent(script: &str, verify: Value) -> Value {
    json!({"script": format!("{script}\n{}", hand(json!({}))), "role": "implement", "verify": verify, "fix": 0})
}

fn plan(nodes: Value) -> String {
    scripted(json!({"version": 2, "source": "app", "nodes": nodes}))
}

/// Runs a plan that can take longer than one wait allows on a busy machine, for as long as it makes progress.
fn run_long(site: &Site, plan: &str) -> Run {
    site.write("plan.yaml", plan);
    let mut process = site.spawn(&["run", "plan.yaml"]);
    while process.is_running() {
        let printed = process.stderr().len();
        wait_until("a node to start or end", || process.stderr().len() > printed || !process.is_running());
    }
    site.attach(text(&site.runs().first().expect("the plan is valid")["id"]))
}

/// `done` and the node's caveats, or the code of its error. It leaves out the caveat of work on the host.
fn ending(view: &Value, name: &str) -> String {
    let node = &view["nodes"][name];
    if node["status"] != "done" {
        return text(if node["status"] == "failed" { &node["error"]["code"] } else { &node["status"] }).to_owned();
    }
    let caveats = view["caveats"].as_array().unwrap().iter().filter(|caveat| caveat["node"] == name);
    let on_host = |caveat: &&Value| caveat["code"] == "not_isolated";
    let codes = caveats.filter(|caveat| !on_host(caveat)).map(|caveat| text(&caveat["code"]));
    ["done"].into_iter().chain(codes).collect::<Vec<_>>().join(" ")
}

/// Each row has a node, its [`ending`], and a part of its fix prompt or its error. It reports all rows that differ.
#[track_caller]
fn assert_endings(run: &Run, rows: &[(&str, &str, &str)]) {
    let view = run.view();
    let differs = |&(name, expected, told): &(&str, &str, &str)| {
        let node = &view["nodes"][name];
        let said = [&node["fix_prompt"], &node["error"]["message"]].map(|it| it.as_str().unwrap_or_default()).concat();
        let found = ending(&view, name);
        (found != expected || !said.contains(told)).then(|| {
            format!(
                "{name}: expected {expected:?} with {told:?}, found {found:?}\n{said}\n{}",
                run.baton("logs", &[name]).stdout
            )
        })
    };
    let wrong: Vec<_> = rows.iter().filter_map(differs).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}
