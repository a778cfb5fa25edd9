//! Child runs on local state: what they get and give, their budget, cancelling and gc.

use crate::{
    agents::{
        budget::{looping, tokens},
        model::{Answer, Model, TOKENS},
        on_host, scripted,
    },
    fan_out::rerun,
    harness::*,
};

/// The run that the node has started, once it has.
#[track_caller]
pub fn child(site: &Site, parent: &Run, node: &str) -> Run {
    let view = parent.wait_until(&format!("{node} to start its child"), |view| view["nodes"][node]["run"].is_string());
    site.attach(text(&view["nodes"][node]["run"]))
}

/// A plan whose node `each` runs `child.yaml` for these items, and gives each as the parameter `item`.
pub fn campaign(items: &[&str], more: Value) -> Value {
    let mut each = json!({"for_each": items, "plan": "child.yaml", "params": {"item": "{{ item }}"}});
    each.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"version": 2, "name": "campaign", "nodes": {"each": each}})
}

/// Writes `child.yaml`, whose nodes find their item in `$ITEM`.
pub fn write_child(site: &Site, nodes: Value) {
    let defaults = json!({"env": {"ITEM": "{{ params.item }}"}});
    let plan = json!({"version": 2, "name": "child", "params": {"item": null}, "defaults": defaults, "nodes": nodes});
    site.write("child.yaml", scripted(plan));
}

#[test]
fn the_manuals_family_runs_is_listed_by_its_root_and_is_removed_as_one() {
    let local = Local::new();
    let manual = std::fs::read_to_string(repository("docs/families.md")).unwrap();
    for block in manual.split("```yaml\n# ").skip(1) {
        let (name, rest) = block.split_once('\n').unwrap();
        local.write(name, rest.split_once("```").unwrap().0);
    }
    let commands = commands_in("docs/families.md", "Child runs");
    let printed = local.sh(&format!("baton() {{ {} \"$@\"; }}\n{commands}", binary()));
    assert_has(&printed, "built api\nbuilt web\n");
    let [root] = &local.runs()[..] else { panic!("more than the root is listed") };
    let root = local.attach(text(&root["id"]));
    let children = local.json(&["runs", "--parent", "last"]);
    let rows = children.as_array().unwrap().iter().map(|run| json!([run["id"], run["parent"], run["status"]]));
    let row = |item| json!([format!("{}_1-{item}", root.id), root.id, "succeeded"]);
    assert_eq!(rows.collect::<Vec<_>>(), [row(2), row(1)]);
    let web = child(&local, &root, "each[web]");
    local.baton(&["status", "last_1-3"]).exits(2).says("there is no run");
    local.baton(&["runs", "--parent", "last_9"]).exits(2).says("there is no run");

    let (again, _) = rerun(&local, &root, &[]);
    assert_eq!(local.json(&["gc", "--older-than", "1d"])["runs"], json!([]));
    assert_eq!(web.get("build", "outputs/note"), "built web\n");
    let removed = local.json(&["gc", "--older-than", "0s"]);
    assert_eq!(removed["runs"].as_array().unwrap().len(), 2, "{removed} should name {} and {}", root.id, again.id);
    web.baton("status", &[]).exits(2).says("there is no run");
}

#[test]
fn files_pass_down_three_levels_and_the_result_comes_back_up() {
    let local = Local::new();
    for level in 1..3 {
        let next = level + 1;
        let node = format!("{{plan: level{next}.yaml, files: {{word: files.word}}}}");
        local.write(&format!("level{level}.yaml"), format!("version: 2\nresult: down\nnodes: {{down: {node}}}"));
    }
    local.write(
        "level3.yaml",
        r#"
version: 2
result: shout
nodes:
  shout: {needs: {word: files.word}, pool: deep, run: 'tr a-z A-Z < "$BATON_INPUTS/word" > "$BATON_OUTPUTS/word"'}
"#,
    );
    let run = local.run(
        r#"
version: 2
nodes:
  make: {run: 'echo hello > "$BATON_OUTPUTS/word"'}
  down: {plan: level1.yaml, files: {word: make.outputs/word}}
  show: {needs: {word: down.outputs/word}, run: 'cat "$BATON_INPUTS/word"'}
"#,
    );
    run.succeeds();
    assert_eq!(run.log("show"), "HELLO\n");
    let deepest = local.attach(&format!("{}_2_1_1", run.id));
    deepest.baton("rerun", &[]).exits(2).says(&format!("baton rerun {} --from 'down'", run.id));

    let (again, _) = rerun(&local, &run, &[]);
    again.succeeds();
    assert_eq!(local.attach(&format!("{}_2_1_1", again.id)).node("shout")["reused_from"], deepest.id);
}

#[test]
fn a_child_that_does_not_resolve_for_one_item_fails_that_item_with_the_readers_words() {
    let local = Local::new();
    write_child(&local, json!({"work": {"run": "true", "writes": ["{{ params.item }}"]}}));
    let run = local.run(&campaign(&["fine", "../out"], json!({"max_failures": 1})).to_string());
    assert_eq!((&run.node("each[fine]")["status"], run.code("each[../out]")), (&json!("done"), "child_failed".into()));
    assert_has(text(&run.node("each[../out]")["error"]["message"]), "does not resolve: child.yaml:");
}

#[test]
fn children_share_the_roots_budget_and_usage_counts_each_request_once() {
    const BUDGET: u64 = 30 * TOKENS;
    let model = Model::start(|_| Answer::Say("again"));
    let local = on_host(model.setup());
    write_child(&local, json!({"loop": {"script": looping("claude-sonnet-4-5")}}));
    let mut plan = campaign(&["a", "b", "c"], json!({"max_failures": 2}));
    plan["budget"] = json!({"tokens": BUDGET});
    let run = local.run_with(&plan.to_string(), &["--label", "team=x"]);
    let view = run.fails();
    let served = model.asked().len() as u64 * TOKENS;
    // Each loop has one request in flight.
    assert!((BUDGET..=BUDGET + 3 * TOKENS).contains(&served), "{served}");
    assert_eq!(tokens(&view["usage"]), served);
    assert_eq!(child(&local, &run, "each[a]").code("loop"), "budget");
    for (by, key) in [("plan", "child"), ("label:team", "x"), ("model", "claude-sonnet-4-5")] {
        let report = local.json(&["usage", "--by", by]);
        let groups: Vec<_> =
            report["groups"].as_array().unwrap().iter().map(|it| json!([it["key"], it["tokens"]])).collect();
        assert_eq!((groups, &report["unreadable_runs"]), (vec![json!([key, served])], &json!([])));
    }
}

#[test]
fn cancelling_a_child_fails_its_node_and_cancelling_the_root_ends_them_all() {
    let local = Local::new();
    write_child(&local, json!({"work": {"run": local.hold("never")}}));
    let mut run = local.start(&campaign(&["a", "b", "c"], json!({"max_failures": 2})).to_string());
    let [a, b, c] = ["each[a]", "each[b]", "each[c]"].map(|node| child(&local, &run, node));
    [&a, &b, &c].iter().for_each(|child| child.wait_until_held("work"));

    a.baton("cancel", &[]).ok();
    assert_eq!(run.wait_for("each[a]", "failed")["error"]["code"], "cancelled");
    assert_eq!(b.view()["status"], "running");
    run.baton("cancel", &[]).ok();
    run.process().wait();
    assert_eq!([&run, &b, &c].map(|run| run.view()["status"].clone()), ["cancelled"; 3]);
}
