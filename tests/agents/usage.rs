//! `baton usage`, on runs whose every request the test counts.

use super::{
    budget::ask,
    model::{Answer, Model, TOKENS},
    on_host, scripted,
};
use crate::harness::{Fleet, Value, json, require};

const PRICES: &str = "[[gateway.prices]]\nmodel = 'dear'\ninput = 100\noutput = 100\n\
                      [[gateway.prices]]\nmodel = 'cheap'\ninput = 1\noutput = 1";

/// Each group's key, runs, tokens, cost and whether that is known.
fn rows(report: &Value) -> Value {
    let row = |it: &Value| json!([it["key"], it["runs"], it["tokens"], it["usage"]["micro_usd"], it["cost_known"]]);
    report["groups"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn every_request_counts_once_under_its_model_its_plan_and_its_label() {
    let model = Model::start(|_| Answer::Say("hello"));
    let local = on_host(model.setup().toml(PRICES));
    local.baton(&["usage"]).ok().says("No model was used");
    let both = format!("{}; {}", ask("dear"), ask("cheap"));
    let nodes = json!({"both": {"script": both}, "fails": {"script": format!("{}; exit 1", ask("cheap"))}});
    let first = local.run_with(&scripted(json!({"name": "one", "nodes": nodes})), &["--label", "team=a"]);
    first.fails();
    // It reuses `both`.
    first.baton("rerun", &[]).exits(1);
    local.run(&scripted(json!({"name": "two", "nodes": {"free": {"script": ask("unpriced")}}}))).succeeds();
    assert_eq!(model.asked().len(), 5);

    let by = |key: &str| local.json(&["usage", "--since", "7d", "--by", key]);
    let models =
        json!([["dear", 1, 1000, 100_000, true], ["cheap", 2, 3000, 3000, true], ["unpriced", 1, 1000, 0, false]]);
    assert_eq!(rows(&by("model")), models);
    assert_eq!(rows(&by("plan")), json!([["one", 2, 4000, 103_000, true], ["two", 1, 1000, 0, false]]));
    assert_eq!(rows(&by("label:team")), json!([["a", 2, 4000, 103_000, true], [null, 1, 1000, 0, false]]));
    let total = &by("model")["total"];
    assert_eq!(json!([total["runs"], total["tokens"], total["cost_known"]]), json!([3, 5 * TOKENS, false]));
    local.baton(&["usage"]).ok().says("$0.1030 + unknown").says("1 request: no price");
    assert_eq!(rows(&local.json(&["usage", "--since", "1ms"])), json!([]));
    local.baton(&["usage", "--since", "7"]).exits(2).says("such as 7d");
    local.baton(&["usage", "--by", "team"]).exits(2).says("label:KEY");
    assert_eq!(first.bundle().outcome("both")["models"]["dear"]["micro_usd"], 100_000);
    first.verify();
}

#[test]
fn a_fleet_says_that_it_does_not_know_what_a_lost_attempt_used() {
    require!(nats, minio, postgres);
    let model = Model::start(|_| Answer::Say("hello"));
    let mut fleet = Fleet::start_with(1, model.setup().toml(PRICES));
    let script = format!("{}; {}", ask("cheap"), fleet.hold("gate"));
    let run = fleet.start(&scripted(json!({"name": "one", "nodes": {"work": {"script": script}}})));
    run.wait_until_held("work");
    assert_eq!(fleet.json(&["usage"])["running_runs"], 1);
    fleet.workers[0].restart();
    fleet.release("gate");
    run.succeeds();
    let report = fleet.json(&["usage", "--by", "plan"]);
    assert_eq!((rows(&report), &report["total"]["lost_attempts"]), (json!([["one", 1, 1000, 1000, false]]), &json!(1)));
}
