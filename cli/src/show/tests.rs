//! What a person sees of a run.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    Digest, NodeId, Time,
    api::{NodeView, RunView},
};
use serde_json::{Value, json};

use super::*;

fn node(mut fields: Value) -> NodeView {
    for (key, usual) in [("attempts", json!(1)), ("fixture", json!(false))] {
        fields.as_object_mut().unwrap().entry(key).or_insert(usual);
    }
    serde_json::from_value(fields).unwrap()
}

fn run(nodes: impl IntoIterator<Item = (String, NodeView)>) -> RunView {
    let summary = json!({"id": "r", "status": "failed", "name": "\x1b[2J", "labels": {}, "submitted_at": 0,
        "counts": {"done": 1, "ready": 0}, "fixture": true});
    let nodes = nodes.into_iter().map(|(name, node)| (name.parse().unwrap(), node)).collect();
    RunView { summary: serde_json::from_value(summary).unwrap(), nodes }
}

#[test]
fn a_cost_says_when_it_leaves_requests_out() {
    let said = |micro_usd, unpriced_requests| {
        usage(&Usage { input_tokens: 5, cache_read_tokens: 2, micro_usd, unpriced_requests, ..Usage::default() })
    };
    assert_eq!(said(12_300, 0), "7 tokens, $0.0123");
    assert_eq!(said(2_500_000, 1), "7 tokens, $2.50 plus 1 unpriced request");
    assert_eq!(said(0, 3), "7 tokens, unpriced");
    assert_eq!(said(7, 0), "7 tokens, under $0.0001");
}

#[test]
fn the_report_escapes_what_others_wrote_and_gives_the_next_command() {
    let digest = Digest::of(b"patch");
    let view = run([
        ("a", json!({"status": "done", "result_ref": digest, "fixture": true, "gate": "no_handoff"})),
        ("b", json!({"status": "failed", "error": {"code": "exit", "message": "\x1b]0;x\x07"}})),
        ("c", json!({"status": "waiting", "waiting": {"reason": "question", "message": "Which?\nApprove: rm", "since": 0}})),
        ("d", json!({"status": "waiting", "waiting": {"reason": "approval", "digest": digest, "since": 0}})),
    ]
    .map(|(name, fields)| (name.to_owned(), node(fields))));
    let attention = report::attention(&view, &BTreeMap::from([("b".parse().unwrap(), "last words".to_owned())]));
    let said = console::strip_ansi_codes(&(report::nodes(&view) + &attention + &report::heading(&view))).into_owned();
    for part in [
        "a change of unrecorded size, fixture, gate no_handoff",
        "b failed (exit): \\u{1b}]0;x\\u{7}\n  Its log ends:\n  | last words\n  Next: baton logs r b\n",
        "  | Which?\n  | Approve: rm\n  Answer:  baton answer r c -m ANSWER\n",
        &format!("baton approve r d --digest {digest}\n"),
        "Run r (\\u{1b}[2J) failed: 1 done [fixture",
    ] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
}

#[test]
fn only_a_success_with_no_caveat_and_a_node_with_nothing_against_it_are_green() {
    let mut summary = run([]).summary;
    summary.status = RunStatus::Succeeded;
    let caveat = serde_json::from_value(json!({"code": "flaky", "node": null, "message": "\x1b"})).unwrap();
    for (caveats, words) in [
        (Some(vec![]), "succeeded"),
        (None, "succeeded, caveats unknown"),
        (Some(vec![caveat]), "succeeded with caveats"),
    ] {
        summary.caveats = caveats;
        assert_eq!((summary.standing().as_str(), summary.is_weak_success()), (words, words != "succeeded"));
    }
    let heading = report::heading(&RunView { summary, nodes: Default::default() });
    assert!(console::strip_ansi_codes(&heading).starts_with("Caveats\n  flaky: \\u{1b}\n\nRun r"), "{heading}");
    for (fields, has_caveat, is_green) in [
        (json!({"status": "done", "items": {"done": 2}}), false, true),
        (json!({"status": "done"}), true, false),
        (json!({"status": "done", "items": {"done": 2, "failed": 1}}), false, false),
        (json!({"status": "done", "items": {}}), false, false),
        (json!({"status": "done", "left_out": ["each[a]"]}), false, false),
        (json!({"status": "done", "baseline": true}), false, false),
    ] {
        assert_eq!(report::look(&node(fields.clone()), has_caveat) == Style::new().green(), is_green, "{fields}");
    }
}

#[test]
fn ten_thousand_nodes_fit_the_terminal_with_the_running_ones_in_sight() {
    let status = |place| if place == 9000 { "running" } else { "ready" };
    let view = run((0..10_000).map(|place| (format!("n{place}"), node(json!({"status": status(place)})))));
    let order: BTreeSet<_> = (0..10_000).map(|place| (u8::from(place != 9000), place)).collect();
    let frame = progress::frame(&view, &order, Time(0), 12, 18);
    assert!(frame.lines().count() < 12 && frame.lines().all(|line| console::measure_text_width(line) < 18), "{frame}");
    assert!(frame.contains("n9000") && frame.contains("and 9992 more"), "{frame}");
}

#[test]
fn a_pipe_gets_one_line_for_each_change() {
    let name: NodeId = "a".parse().unwrap();
    let running = node(json!({"status": "running", "worker": "w"}));
    let retry = node(json!({"status": "ready", "error": {"code": "exit", "message": "one\ntwo"}}));
    assert_eq!(progress::change(&name, None, &running).unwrap(), "a: running on w");
    assert_eq!(progress::change(&name, Some(&running), &running), None);
    assert_eq!(
        progress::change(&name, Some(&running), &retry).unwrap(),
        "a: attempt 1 ended (exit): one ...; it will be tried again"
    );
}

#[test]
fn a_fan_out_is_folded_and_its_names_can_be_pasted() {
    let failed = json!({"status": "failed", "error": {"code": "exit", "message": "1"}});
    let mut nodes = vec![
        ("each".to_owned(), json!({"status": "done", "items": {"done": 100, "failed": 25}})),
        ("all".to_owned(), json!({"status": "done", "left_out": ["each[it's é]"]})),
        ("each[it's é]".to_owned(), failed.clone()),
    ];
    nodes.extend((0..100).map(|n| (format!("each[ok{n}]"), json!({"status": "done", "reused_from": "q"}))));
    nodes.extend((0..24).map(|n| (format!("each[bad{n}]"), failed.clone())));
    let view = run(nodes.into_iter().map(|(name, fields)| (name, node(fields))));
    let said = report::nodes(&view) + &report::attention(&view, &BTreeMap::new());
    for part in [
        "125 items: 100 done, 25 failed, 100 reused",
        "and 5 more\n",
        "without each[it's é]",
        "Next: baton logs r 'each[it'\\''s é]'\n",
        "5 more items failed",
    ] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
    assert!(!said.contains("each[ok"), "{said}");
}

#[test]
fn many_children_are_summed_up_and_none_with_a_caveat_is_green() {
    let child = |mut fields: Value| {
        fields["plan"] = json!(true);
        node(fields)
    };
    let change = json!({"files": 2, "added": 3, "removed": 1});
    let tests = json!({"passed": 4, "failed": 0, "errors": 0, "skipped": 0});
    let rejected = json!({"code": "rejected", "message": "no"});
    let mut nodes = vec![("each".to_owned(), child(json!({"status": "done", "items": {"done": 1}})))];
    nodes.extend(
        (0..60).map(|n| (format!("each[ok{n}]"), child(json!({"status": "done", "change": change, "tests": tests})))),
    );
    nodes.extend(
        [
            ("each[weak\u{202e}]", json!({"status": "done", "caveat_codes": ["flaky"], "run": "r_1-61"})),
            ("each[no]", json!({"status": "skipped", "error": rejected, "change": change})),
            ("each[bad]", json!({"status": "failed", "change": change})),
        ]
        .map(|(name, fields)| (name.to_owned(), child(fields))),
    );
    let view = run(nodes);
    let said = console::strip_ansi_codes(&children::ChildTable::of(&view).shortened(&view)).into_owned();
    for part in [
        "each[weak\\u{202e}]",
        "failed work: 2 files",
        "and 13 more; `baton status r` lists all",
        "63 children: 61 done (1 with caveats), 1 failed, 1 rejected; 60 changed 120 files +180 −60; tests: 240 passed",
    ] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
    let rows = view.nodes.iter().filter_map(|(name, node)| baton_proto::api::ChildRow::of(name, node));
    assert_eq!(rows.filter(|row| children::look(row) == Style::new().green()).count(), 60);
}
