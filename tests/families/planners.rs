//! An agent whose output is the list of another node.

use crate::{
    agents::{on_host, scripted},
    fan_out::assert_both_verify,
    harness::*,
};

#[test]
fn a_planners_bad_list_costs_it_a_fix_round() {
    require!(python);
    let learns = r#"case $BATON_ATTEMPT in
        2) printf '%s\n' '{"id": "a", "task": "one"}' '{"id": "b"}' > "$BATON_OUTPUTS/tasks.jsonl";;
        3) sed -i 's/"b"/"b", "task": "two"/' "$BATON_OUTPUTS/tasks.jsonl";;
    esac"#;
    let local = on_host(Setup::new());
    let run = local.run(&scripted(json!({"version": 2, "nodes": {
        "learns": {"script": learns, "prompt": "Split the work.", "fix": 2},
        "each": {
            "for_each": {"from": "learns.outputs/tasks.jsonl", "key": "id"},
            "env": {"TASK": "{{ item.task }}"}, "run": "echo \"got $TASK\"",
        },
        "repeats": {"script": "printf 'a\\na\\n' > \"$BATON_OUTPUTS/list\"", "prompt": "List.", "fix": 1},
        "never": {"for_each": "repeats.outputs/list", "run": "true"},
        "empty": {"script": ": > \"$BATON_OUTPUTS/list\"", "prompt": "List.", "fix": 0},
        "nor": {"for_each": "empty.outputs/list", "run": "true"},
    }})));
    let nodes = &run.fails()["nodes"];
    assert_eq!(json!([nodes["learns"]["attempts"], nodes["learns"]["gate"]]), json!([3, "closed"]));
    assert_has(&run.log("each[b]"), "got two");
    let mission = run.get("learns", "mission");
    for told in ["Write $BATON_OUTPUTS/tasks.jsonl as JSON Lines", "fields: `id`, `task`", "line 2 has no field `task`"]
    {
        assert_has(&mission, told);
    }
    let first = run.bundle().events("finished").into_iter().find(|event| event["node"] == "learns").unwrap();
    assert_has(text(&first["outcome"]["bad_list"]), "outputs/tasks.jsonl: there is no such file");

    assert_eq!(json!([nodes["repeats"]["attempts"], nodes["repeats"]["gate"]]), json!([2, "bad_list"]));
    assert_eq!(json!([run.code("repeats"), nodes["never"]["status"]]), json!(["bad_items", "skipped"]));
    assert_has(&run.why("repeats"), "line 2 repeats line 1");
    assert_has(&run.why("empty"), "it has 0 items, and needs at least 1");
    assert_both_verify(&local, &run);

    let mut forged = run.bundle();
    forged.edit_outcome("empty", |outcome| outcome["gate"] = json!("closed"));
    forged.forge(&local.signer());
    assert_has(&forged.fails(&local, "rules"), "its gate is not the one");
}
