//! A `for_each` over records, or over a file beside the plan.

use baton_proto::records::{Format, Records};

use super::*;

fn each(keys: &str) -> String {
    format!("version: 2\nagents: {{bot: {{kind: codex}}}}\nnodes:\n  a: {{agent: bot, prompt: p}}\n  b: {{{keys}}}")
}

fn records_of(plan: &Plan, name: &str) -> Records {
    node(plan, name).for_each.as_ref().unwrap().records.clone().unwrap()
}

#[test]
fn a_node_takes_each_field_that_any_of_its_templates_names() {
    let text = r#"version: 2
defaults: {image: i, env: {A: "{{ item.inherited }}"}}
agents: {bot: {kind: codex}}
nodes:
  list: {run: x, env: null}
  work:
    for_each: {from: list.outputs/l.NDJSON, key: id}
    agent: bot
    prompt: {file: p}
    review: {agent: bot, prompt: "{{ item.review }}"}
    writes: ["{{ item.writes }}"]
    locks: ["{{item.a lock}}"]
    services: {db: {image: i, env: {B: "{{ item.service }}"}}}
    verify: {run: t, report: "{{ item.report }}", must_fix: ["{{ item.tests }}"], new_tests: ["{{ item.new }}"]}
  look:
    for_each: {from: list.log, key: id, format: csv}
    read: {connector: c, calls: {x: {tool: t, args: {deep: [{er: "{{ item.arg }}"}]}}}}
  again: {for_each: {from: work.results, key: key}, run: x}
"#;
    let plan = parsed(text, &with_texts(&[("p", "{{ item.prompt }} {{ item }}")])).plan;
    let work = records_of(&plan, "work");
    let fields = ["a lock", "inherited", "new", "prompt", "report", "review", "service", "tests", "writes"];
    assert_eq!(
        (Vec::from_iter(work.fields), work.format, work.whole),
        (fields.map(String::from).into(), Format::Jsonl, false)
    );
    let look = records_of(&plan, "look");
    assert_eq!((look.fields, look.format, look.whole), (["arg".to_owned()].into(), Format::Csv, false));
    let again = records_of(&plan, "again");
    assert_eq!((again.format, again.whole), (Format::Jsonl, true));
}

#[test]
fn records_in_the_plan_keep_their_spelling() {
    let plan = plan(&each(r#"run: x, for_each: {key: id, from: [{id: 007, v: 3.10, ok: true, q: "1", l: [a, 2]}]}"#));
    let text = r#"[{"id":"007","v":3.10,"ok":true,"q":"1","l":["a",2]}]"#;
    assert_eq!(node(&plan, "b").for_each.as_ref().unwrap().items, Items::Text(text.into()));
}

#[test]
fn a_bad_for_each_is_refused_with_its_line() {
    let cases = [
        ("run: x, for_each: {from: a.outputs/l.txt, key: id}", 5, "set `format`"),
        ("run: x, for_each: {from: a.log, format: csv}", 5, "means nothing without `key`"),
        ("run: x, for_each: {from: [{id: a}], key: id, format: csv}", 5, "for a list in the plan"),
        ("run: x, for_each: {file: l.csv, key: id}", 5, "{from: {file: PATH}, key: FIELD}"),
        ("run: x, for_each: [{id: a}]", 5, "records need a `key`"),
        ("run: x, for_each: {from: [a], key: id}", 5, "each item is a mapping"),
        ("run: x, for_each: {from: [], key: id}", 5, "`min_items` is 1"),
        ("run: x, for_each: {key: id, from: [\n   {id: a},\n\n   {id: a}]}", 5, "line 8"),
        ("run: x, env: {A: '{{ item.v }}'}, for_each: {key: id, from: [\n   {id: a}]}", 5, "line 6"),
        ("run: x, writes: ['{{ item.p }}'], for_each: {key: id, from: [{id: a, p: ../x}]}", 5, "for the item `a`"),
        ("run: x, for_each: {key: id, from: [{id: '{{ run.id }}'}]}", 5, "is not filled here"),
        ("run: x, for_each: [a], env: {A: '{{ item.v }}'}", 5, "needs a `for_each` with a `key`"),
        ("run: 'echo {{ item.v }}', for_each: {key: id, from: [{id: a}]}", 5, "through `env`"),
        ("run: x, keep: ['{{ item.v }}'], for_each: {key: id, from: [{id: a}]}", 5, "is not filled here"),
        ("run: x, image: '{{ item.v }}', for_each: {key: id, from: [{id: a}]}", 5, "takes params only"),
        ("run: x, env: {A: '{{ item.v'}, for_each: {key: id, from: [{id: a}]}", 5, "are not closed"),
        ("run: x, for_each: {from: a.results, key: key}", 5, "so it has no results"),
        ("run: x, needs: {r: a.results}", 5, "so it has no results"),
        ("run: x, for_each: [a]}\n  c: {run: x, for_each: b.results", 6, "key: key"),
        ("run: x, for_each: [a]}\ndefaults: {locks: ['{{ item.v }}']", 5, "has no `key` in its `for_each`"),
    ];
    let own_locks = |text: String| text.replace("prompt: p", "prompt: p, locks: null");
    assert_all_refused(cases.map(|(keys, line, words)| (own_locks(each(keys)), line, words)));
}

#[test]
fn another_tools_item_stays_in_a_script_of_a_plan_with_no_records() {
    let plan = plan("nodes: {a: {for_each: [x], run: 'ansible -a \"{{ item.name }}\"'}}");
    assert_eq!(node(&plan, "a").work, Work::Run(Command::Script("ansible -a \"{{ item.name }}\"".into())));
}

#[test]
fn a_file_of_items_is_read_at_submit() {
    let keyed = each("run: x, env: {A: '{{ item.v }}'}, for_each: {from: {file: l.csv}, key: id}");
    let good = parsed(&keyed, &with_texts(&[("l.csv", "id,v\na,1\n")])).plan;
    assert_eq!(node(&good, "b").for_each.as_ref().unwrap().items, Items::File("l.csv".into()));
    assert!(good.files.contains_key("l.csv"));
    for (content, words) in [("id,v\na,1\na,2\n", "line 3"), ("id\na\n", "no field"), ("id,v\n", "lists 0 items")] {
        assert_refused(&keyed, &with_texts(&[("l.csv", content)]), 5, words);
    }
    let plain = each("run: x, for_each: {file: l.csv}");
    assert_refused(&plain, &with_texts(&[("l.csv", "a\nb\na\n")]), 5, "line 3 repeats line 1");
    assert_eq!(mismatch(&parsed(&plain, &with_texts(&[("l.csv", "a\n")])).warnings, 5, "a header too"), None);
}

#[test]
fn under_version_2_an_agent_is_told_what_its_list_must_be() {
    let rules = |text: &str| node(&plan(text), "a").agent().unwrap().lists.clone();
    let text = each("run: x, min_items: 2, for_each: {from: a.outputs/l.json, key: id}");
    let rule = ListRule { path: "l.json".parse().unwrap(), records: Some(records_of(&plan(&text), "b")), min_items: 2 };
    assert_eq!(rules(&text), [rule]);
    assert_eq!(rules(&text.replace("version: 2", "version: 1")), []);
    assert_eq!(rules(&text.replace("min_items: 2", "when: {exists: a.outputs/l.json}")), []);
}

#[test]
fn records_that_a_hidden_check_uses_are_hidden_too() {
    let text = each(
        "agent: bot, prompt: p, for_each: {from: {file: l.csv}, key: id}, \
         verify: {run: t, report: r, hidden: true, must_fix: ['{{ item.tests }}']}",
    );
    let told = parsed(&text, &Options::default());
    assert!(told.attachments[0].is_hidden && told.warnings.is_empty());
    let scripted = text.replace("kind: codex", "kind: command, run: x");
    assert_eq!(mismatch(&warnings(&scripted), 5, "can read all of it"), None);
}
