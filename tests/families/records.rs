//! Items that are records: what each command gets of them, their reruns and their proof.

use baton_test_services::{agents_image, server_image};

use crate::{
    agents::{
        hand,
        model::{Answer, Model},
        on_host,
    },
    checks::with_project,
    fan_out::{assert_both_verify, rerun, started},
    harness::*,
    sidecars::shell::piped,
};

const SHEET: &str =
    "\u{feff}sep=;\r\n id ;python;note;\r\né 1 ;3.10;\"$(false); {{ item }}\nmore\";\r\n;;;\r\nb;3.9;plain;\r\n";

#[test]
fn a_spreadsheet_gives_each_instance_its_record_and_an_edit_reruns_only_that_one() {
    require!(python);
    let local = Local::new();
    local.write("tasks.csv", SHEET);
    let run = local.run(
        r#"
version: 2
nodes:
  each:
    for_each: {from: {file: tasks.csv}, key: id}
    env: {SAID: "{{ item }}|{{ item.python }}|{{ item.note }}"}
    run: printf %s "$SAID" > "$BATON_OUTPUTS/said"; cp "$BATON_ITEM_FILE" "$BATON_OUTPUTS/record"
  listed:
    for_each: {from: [{id: x, dbs: [b, a]}], key: id}
    locks: ["db-{{ item.dbs }}"]
    run: cat "$BATON_ITEM_FILE"
"#,
    );
    assert_eq!(run.succeeds()["nodes"]["each"]["items"], json!({"done": 2}));
    assert_eq!(run.get("each[é 1]", "outputs/said"), "é 1|3.10|$(false); {{ item }}\nmore");
    assert_eq!(run.get("each[b]", "outputs/record"), "{\"id\":\"b\",\"note\":\"plain\",\"python\":\"3.9\"}\n");
    assert_has(&run.log("listed[x]"), r#"{"dbs":["b","a"],"id":"x"}"#);
    let start = run.bundle().events("started").into_iter().find(|event| event["node"] == "listed[x]").unwrap();
    assert_eq!(start["manifest"]["locks"], json!(["db-a", "db-b"]));

    local.write("tasks.csv", SHEET.replace("plain", "edited"));
    let (again, _) = rerun(&local, &run, &["--plan", "plan.yaml"]);
    again.succeeds();
    assert_eq!(started(&again), ["each[b]"]);
    assert_both_verify(&local, &again);

    for (node, fault) in [("each", "the file that the plan binds"), ("listed", "the plan's list")] {
        let mut forged = run.bundle();
        let line = forged.find("expanded", node);
        forged.lines.truncate(line + 1);
        let other = forged.add_blob("{}\n");
        forged.edit(line, |record| record["event"]["expanded"]["records"][0]["record"] = other);
        forged.blobs.retain(|(digest, _)| forged.lines.iter().any(|line| line.contains(digest)));
        forged.sign(&local.signer());
        assert_has(&forged.fails(&local, "handoff"), fault);
    }
}

#[test]
fn a_bad_record_stops_its_node_before_any_instance_starts() {
    let local = Local::new();
    local.write("tasks.csv", "id,v\na,1\nb,\"2\n");
    local.write("bad.yaml", "version: 2\nnodes: {each: {for_each: {from: {file: tasks.csv}, key: id}, run: 'true'}}");
    local.baton(&["run", "bad.yaml"]).exits(2).says("line 3 opens a quote");

    let run = local.run(
        r#"
version: 2
nodes:
  list:
    run: printf '%s\n' '{"id":"a","v":1}' '{"id":"b"}' > "$BATON_OUTPUTS/tasks.jsonl"
  each:
    for_each: {from: list.outputs/tasks.jsonl, key: id}
    env: {V: "{{ item.v }}"}
    run: "true"
"#,
    );
    run.fails();
    assert_eq!((run.code("each"), started(&run)), ("bad_items".to_owned(), vec!["list".to_owned()]));
    assert_has(&run.why("each"), "line 2 has no field `v`, only `id`");
    run.verify();
}

#[test]
fn a_records_lists_bound_its_agent_and_name_its_tests() {
    require!(python);
    let local = with_project();
    let records = [
        json!({"id": "good", "files": ["fixed", "notes"], "tests": ["t::bug"], "touch": "fixed"}),
        json!({"id": "text", "files": "[\"fixed\"]", "tests": "[\"t::bug\"]", "touch": "fixed"}),
        json!({"id": "idle", "files": ["fixed", "notes"], "tests": ["t::bug"], "touch": "notes"}),
        json!({"id": "none", "files": [], "tests": ["t::bug"], "touch": "fixed"}),
        json!({"id": "make", "files": ["Makefile"], "tests": ["t::bug"], "touch": "Makefile"}),
    ];
    local.write("tasks.json", json!(records).to_string());
    let script = format!("grep -q '\"touch\"' \"$BATON_ITEM_FILE\"; echo x > \"$TOUCH\"; {}", hand(json!({})));
    let check = r#"grep -q "$BATON_ITEM" "$BATON_ITEM_FILE"; sh runner > "$BATON_OUTPUTS/junit.xml""#;
    let plan = json!({"version": 2, "source": "app", "agents": {"bot": {"kind": "command", "run": script}}, "nodes": {
        "each": {
            "for_each": {"from": {"file": "tasks.json"}, "key": "id"}, "max_failures": 3,
            "agent": "bot", "role": "implement", "prompt": "Mend it.", "fix": 0,
            "env": {"TOUCH": "{{ item.touch }}"},
            "writes": ["{{ item.files }}", "!docs"],
            "verify": {"run": check, "report": "outputs/junit.xml", "must_fix": ["{{ item.tests }}"]},
        },
        "table": {"needs": {"results": "each.results"}, "run": "cp \"$BATON_INPUTS/results\" \"$BATON_OUTPUTS\""},
    }});
    let run = local.run(&plan.to_string());
    assert_eq!(run.succeeds()["nodes"]["each-baseline"]["items"], json!({"done": 5}));
    assert_has(&run.get("each[good]", "mission"), "fails the work: fixed, notes, !docs");
    assert_has(&run.get("each[none]", "mission"), "Change no file");

    let table = run.get("table", "outputs/results");
    let rows: Vec<Value> = table.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let endings = rows.iter().map(|row| json!([row["key"], row["status"], row["error"]["code"]]));
    let expected = json!([
        ["good", "done", null],
        ["text", "done", null],
        ["idle", "failed", "verify_failed"],
        ["none", "failed", "outside_writes"],
        ["make", "failed", "outside_writes"],
    ]);
    assert_eq!(endings.collect::<Value>(), expected);
    assert_eq!(
        json!([rows[0]["summary"], rows[0]["tests"]["passed"], rows[2]["tests"]["failed"]]),
        json!(["done", 2, 1])
    );
    assert_both_verify(&local, &run);
}

#[test]
fn only_a_setup_or_a_check_that_names_the_record_gets_it() {
    // Each spells the variable so that it does not stand in the plan.
    let has_none = r#"test -z "$(env | grep ITEM_FIL[E])""#;
    let plan = json!({"version": 2, "nodes": {"each": {
        "for_each": {"from": [{"id": "a"}], "key": "id"},
        "setup": has_none, "run": format!("! {has_none} || exit 1"), "verify": has_none,
    }}});
    on_host(Setup::new()).run(&plan.to_string()).succeeds();
}

#[test]
fn claude_code_finds_only_the_fields_that_its_prompt_names() {
    require!(docker, agents);
    let look = r#"echo "look: $(ls "${BATON_MISSION%/*}" | xargs)."; env; cat "${BATON_MISSION%/*}"/*.json"#;
    let model = Model::start(move |asked| match asked.step() {
        0 => Answer::Call("Bash", json!({"command": look})),
        _ => Answer::Say("Nothing there."),
    });
    let local = Local::with(model.setup());
    let plan = json!({"version": 2, "agents": {"coder": {"kind": "claude-code"}}, "nodes": {"each": {
        "for_each": {"from": [{"id": "a", "task": "count the stars", "answer": "forty-two"}], "key": "id"},
        "image": agents_image(), "agent": "coder", "prompt": "Please {{ item.task }}.",
        "setup": "grep -q answer \"$BATON_ITEM_FILE\"", "verify": "grep -q answer \"$BATON_ITEM_FILE\"",
    }}});
    local.run(&plan.to_string()).succeeds();
    let told = model.asked().iter().map(|asked| asked.body.to_string()).collect::<String>();
    for part in ["Please count the stars.", "mission.md", "BATON_ITEM=a"] {
        assert_has(&told, part);
    }
    for part in ["forty-two", "item.json", "BATON_ITEM_FILE"] {
        assert!(!told.contains(part), "the model was told {part}");
    }
}

#[test]
fn a_shell_on_an_instance_has_its_record() {
    require!(docker);
    let local = Local::new();
    let plan = json!({"version": 2, "nodes": {"each": {
        "for_each": {"from": [{"id": "a", "word": "kept"}], "key": "id"}, "image": server_image(), "run": "true",
    }}});
    let run = local.run(&plan.to_string());
    run.succeeds();
    piped(&local, &[&run.id, "each[a]"], "cat \"$BATON_ITEM_FILE\"").ok().says(r#"{"id":"a","word":"kept"}"#);
}
