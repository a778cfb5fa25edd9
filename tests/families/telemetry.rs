//! What a webhook, a trace and the metrics tell of a family.

use std::collections::BTreeSet;

use super::children::{campaign, child, write_child};
use crate::{
    agents::{
        model::{Answer, Model},
        on_host,
    },
    harness::*,
    observe::collector::Collector,
};

#[test]
fn the_webhook_tells_each_wait_once_from_its_child_and_the_end_once_from_the_root() {
    // It keeps every body that is posted to it.
    let receiver = Model::start(|_| Answer::Whole(json!({})));
    let url = format!("http://127.0.0.1:{}/hook", receiver.port());
    let local = on_host(Setup::new().set("webhook.url", url).set("webhook.secret", "a-secret-of-enough-bytes"));
    write_child(&local, json!({"work": {"script": "true", "prompt": "Work.", "verify": "false", "fix": "ask"}}));
    let run = local.run(&campaign(&["a"], json!({})).to_string());
    let waiting = child(&local, &run, "each[a]");
    waiting.baton("reject", &["work"]).exits(1);

    let calls = receiver.asked().into_iter().map(|call| call.body);
    let mut calls: Vec<_> = calls.map(|body| json!([body["type"], body["run"]["id"], body["run"]["parent"]])).collect();
    // A call may come twice.
    calls.dedup();
    assert_eq!(calls, [json!(["run.waiting", waiting.id, run.id]), json!(["run.ended", run.id, null])]);
}

#[test]
fn a_family_is_one_trace_and_counts_as_one_run() {
    require!(python);
    let collector = Collector::start(None);
    let local = Local::with(collector.setup());
    let _serve = local.serve();
    write_child(&local, json!({"work": {"run": "true"}}));
    local.run(&campaign(&["a"], json!({})).to_string()).succeeds();

    let line =
        ["run campaign", "plan each", "run child", "attempt work", "execute work"].map(|name| collector.span(name));
    assert_eq!(line[0]["parent_span_id"], "");
    for pair in line.windows(2) {
        assert_eq!(pair[1]["parent_span_id"], pair[0]["span_id"], "{}", pair[1]);
    }
    assert_eq!(line.iter().map(|span| text(&span["trace_id"])).collect::<BTreeSet<_>>().len(), 1);
    let metrics = local.http("GET", &format!("{}/metrics", text(&local.holder().unwrap()["url"])), None, None).1;
    for series in [
        "baton_runs_submitted_total",
        r#"baton_runs_ended_total{status="succeeded"}"#,
        r#"baton_children_ended_total{status="succeeded"}"#,
        r#"baton_attempts_total{result="ok"}"#,
    ] {
        assert_has(&metrics, &format!("\n{series} 1\n"));
    }
}
