//! Work that fails is sealed all the same, and a stray file costs only a round.

use super::{agent, assert_endings, check, on_host, plan, with, with_project, write_project};
use crate::{
    agents::model::{Answer, Model},
    harness::{assert_has, json},
};

#[test]
fn a_node_that_fails_times_out_or_spends_its_budget_seals_its_outputs_and_its_tree() {
    let model = Model::start(|_| Answer::Say("again"));
    let local = on_host(model.setup());
    write_project(&local);
    let work = |then: &str| format!("echo paid for > draft; echo so far > \"$BATON_OUTPUTS/notes\"; {then}");
    let body = json!({"model": "any", "max_tokens": 500, "stream": true});
    let spend = format!(
        "while true; do curl -qsSN -H \"x-api-key: $ANTHROPIC_API_KEY\" -d '{body}' \"$ANTHROPIC_BASE_URL/v1/messages\" \
         > /dev/null || true; done"
    );
    let node = |then: &str, more| with(agent(&work(then), json!("true")), &more);
    let run = local.run(&plan(json!({
        "exits": {"run": work("exit 3")},
        "hangs": {"run": work("sleep 999"), "timeout": "10s"},
        "agent-exits": node("exit 3", json!({})),
        "agent-hangs": node("sleep 999", json!({"timeout": "10s"})),
        "agent-spends": node(&spend, json!({"budget": {"tokens": 1500}})),
        "after": {"base": "exits", "run": "true"},
    })));
    let rows = [
        ("exits", "exit", ""),
        ("hangs", "timeout", ""),
        ("agent-exits", "agent_failed", ""),
        ("agent-hangs", "timeout", ""),
        ("agent-spends", "budget", ""),
    ];
    assert_endings(&run, &[&rows[..], &[("after", "skipped", "")]].concat());
    for (name, ..) in rows {
        assert_has(&run.get(name, "patch"), "+paid for");
        assert_eq!(run.get(name, "outputs/notes"), "so far\n", "{name}");
        assert!(run.node(name)["result_ref"].is_null(), "{name}");
    }
    run.verify();
}

#[test]
fn a_stray_file_costs_a_fix_round() {
    let local = with_project();
    let script = "if grep '^| .*scratch.txt' \"$BATON_MISSION\"; then rm scratch.txt; else touch fixed scratch.txt; fi";
    let node = |fix: u32| with(agent(script, check(json!({}))), &json!({"writes": ["fixed"], "fix": fix}));
    let run = local.run(&plan(json!({"mends": node(1), "cannot": node(0)})));
    assert_endings(&run, &[("mends", "done", ""), ("cannot", "outside_writes", "scratch.txt")]);
    assert_eq!(run.node("mends")["attempts"], 2);
    let [mended, failed] = ["mends", "cannot"].map(|name| run.get(name, "patch"));
    assert!(mended.contains("b/fixed") && !mended.contains("scratch") && failed.contains("b/fixed"), "{mended}");
    run.verify();
}
