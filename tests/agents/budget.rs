//! The gateway's meter, budgets, and what follows from a provider's refusals.

use super::{
    model::{ANTHROPIC_KEY, Answer, Model, TOKENS},
    on_host, scripted,
};
use crate::harness::{Fleet, Setup, Value, assert_has, json, require, text};

/// A line of shell that asks the model once.
pub(super) fn ask(model: &str) -> String {
    let body = json!({"model": model, "max_tokens": 500, "stream": true});
    format!("curl -qsSN -H \"x-api-key: $ANTHROPIC_API_KEY\" -d '{body}' \"$ANTHROPIC_BASE_URL/v1/messages\"")
}

/// An agent that takes no refusal for an answer.
pub fn looping(model: &str) -> String {
    format!("while true; do {} > /dev/null || true; done", ask(model))
}

pub fn tokens(usage: &Value) -> u64 {
    ["input_tokens", "output_tokens"].iter().map(|kind| usage[kind].as_u64().unwrap_or(0)).sum()
}

#[test]
fn a_loop_is_stopped_at_its_nodes_budget_in_tokens_or_dollars() {
    let model = Model::start(|_| Answer::Say("again"));
    let local = on_host(model.setup().toml("[[gateway.prices]]\nmodel = 'Local-1.5'\ninput = 100\noutput = 100.0"));
    let run = local.run(&scripted(json!({"nodes": {
        "tokens": {"script": looping("unknown"), "budget": {"tokens": 7500}, "retries": 2},
        "dollars": {"script": looping("Local-1.5"), "budget": {"usd": 0.45}},
    }})));
    let nodes = &run.fails()["nodes"];
    assert_eq!([run.code("tokens"), run.code("dollars")], ["budget"; 2]);
    assert_eq!((tokens(&nodes["tokens"]["usage"]), &nodes["tokens"]["usage"]["unpriced_requests"]), (8000, &json!(8)));
    assert_eq!(nodes["dollars"]["usage"]["micro_usd"], 500_000);
    assert_eq!(model.asked().len(), 8 + 5);
    run.baton("status", &[]).says("$0.50");
    run.verify();
}

#[test]
fn ten_loops_on_two_workers_share_one_budget() {
    require!(nats, minio, postgres);
    const BUDGET: u64 = 200 * TOKENS;
    let model = Model::start(|_| Answer::Say("again"));
    let fleet = Fleet::start_with(2, model.setup().set("worker.slots", 5));
    let script = format!("{}; {}", fleet.hold("all"), looping("claude-sonnet-4-5"));
    let names: Vec<_> = (0..10).map(|n| format!("loop-{n}")).collect();
    let nodes: Value = names.iter().map(|name| (name.clone(), json!({"script": script}))).collect();
    let run = fleet.start(&scripted(json!({"budget": {"tokens": BUDGET}, "nodes": nodes})));
    names.iter().for_each(|name| drop(run.wait_for(name, "running")));
    fleet.release("all");
    let view = run.fails();
    let nodes: Vec<_> = names.iter().map(|name| &view["nodes"][name]).collect();
    assert!(nodes.iter().all(|node| node["error"]["code"] == "budget" && tokens(&node["usage"]) > 0), "{view:#}");
    assert_eq!(nodes.iter().filter(|node| node["worker"] == "worker-0").count(), 5);
    let served = model.asked().len() as u64 * TOKENS;
    assert_eq!(nodes.iter().map(|node| tokens(&node["usage"])).sum::<u64>(), served);
    // Each loop has one request in flight.
    assert!((BUDGET..=BUDGET + 10 * TOKENS).contains(&served), "{served}");
    run.verify();
}

#[test]
fn a_budget_in_dollars_refuses_a_model_with_no_price() {
    let model = Model::start(|_| Answer::Say("free?"));
    let local = on_host(model.setup());
    let agents =
        json!({"named": {"kind": "codex", "model": "my-own"}, "any": {"kind": "command", "run": looping("my-own")}});
    let nodes = json!({"early": {"agent": "named", "prompt": "p", "image": "unused"}, "late": {"agent": "any"}});
    let view = local.run(&json!({"budget": {"usd": 1}, "agents": agents, "nodes": nodes}).to_string()).fails();
    for node in ["early", "late"] {
        assert_eq!(view["nodes"][node]["error"]["code"], "budget");
        assert_has(text(&view["nodes"][node]["error"]["message"]), "model my-own has no price");
    }
    assert!(model.asked().is_empty());
}

#[test]
fn a_refused_key_fails_at_once_by_name_and_no_error_echoes_it() {
    let model = Model::start(|asked| Answer::Refuse(if asked.number == 0 { 500 } else { 401 }, "x: y"));
    let local = on_host(model.setup());
    // In upper case, an echoed key would get past the log's mask.
    let script = format!("{} | tr a-z A-Z; {}", ask("m"), looping("m"));
    let run = local.run(&scripted(json!({"nodes": {"work": {"script": script, "retries": 3}}})));
    let node = &run.fails()["nodes"]["work"];
    assert_eq!((text(&node["error"]["code"]), &node["attempts"], model.asked().len()), ("model_auth", &json!(1), 2));
    assert_has(text(&node["error"]["message"]), "ANTHROPIC_API_KEY");
    let log = run.log("work");
    assert!(log.contains("X-API-KEY: ***") && !log.contains(&ANTHROPIC_KEY.to_uppercase()), "{log}");
}

#[test]
fn a_missing_key_is_known_before_anything_starts() {
    let model = Model::start(|_| Answer::Say(""));
    let local = on_host(model.without_keys());
    // Only a sandbox would find out that there is no such image.
    let run = local.run(
        "defaults: {image: unused}\nagents: {claude: {kind: claude-code}, codex: {kind: codex}, sh: {kind: command, run: 'true'}}\n\
         nodes: {a: {agent: claude, prompt: p}, b: {agent: sh, review: {agent: codex}}}",
    );
    let nodes = &run.fails()["nodes"];
    for (node, keys) in [("a", "ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN"), ("b", "OPENAI_API_KEY")] {
        assert_eq!(nodes[node]["error"]["code"], "model_auth");
        assert_has(text(&nodes[node]["error"]["message"]), keys);
    }
}

#[test]
fn usage_and_the_transcript_are_sealed_on_every_path() {
    let model = Model::start(|asked| if asked.body["model"] == "slow" { Answer::Hang } else { Answer::Say("hello") });
    let local = on_host(model.setup());
    let run = local.start(&scripted(json!({"nodes": {
        "fails": {"script": format!("{}; exit 1", ask("m"))},
        "reviewed": {"script": ask("m"), "review": ask("m"), "fix": 0},
        "cancelled": {"script": format!("{}; {}", ask("m"), ask("slow"))},
    }})));
    assert_eq!(tokens(&run.wait_for("fails", "failed")["usage"]), TOKENS);
    assert_eq!(tokens(&run.wait_for("reviewed", "failed")["usage"]), 2 * TOKENS);
    run.wait_for_log("cancelled", ": begun");
    run.baton("cancel", &[]);
    let usage = &run.reaches("cancelled")["nodes"]["cancelled"]["usage"];
    // The cut response is charged all the output that its request allowed.
    assert_eq!((&usage["requests"], &usage["output_tokens"]), (&json!(2), &json!(100 + 500)));
    let mut bundle = run.bundle();
    let transcript = bundle.outcome("cancelled")["agent"]["transcript"].clone();
    assert_has(&String::from_utf8_lossy(bundle.blob(&transcript)), ": begun");
    run.verify();
}

#[test]
fn bad_gateway_settings_are_refused_by_name() {
    for (setup, named) in [
        (Setup::new().set("gateway.openai_url", "https://user:word@127.0.0.1/v1"), "BATON_GATEWAY__OPENAI_URL"),
        (Setup::new().toml("[[gateway.prices]]\nmodel = 'm'\ninput = -1\noutput = 1"), "gateway.prices"),
        (Setup::new().toml("[gateway.openai_headers]\nhost = 'a'"), "gateway.openai_headers"),
        (Setup::new().set("worker.network", "https://a.example"), "BATON_WORKER__NETWORK"),
    ] {
        on_host(setup).baton(&["runs"]).exits(2).says(named);
    }
}

#[test]
fn the_operators_headers_reach_the_provider_and_nothing_else() {
    let model = Model::start(|_| Answer::Refuse(400, "x: y"));
    let setup = model.without_keys().toml("[gateway.anthropic_headers]\nanthropic-workspace-id = 'wrkspc_made_up'");
    let local = on_host(
        setup.env("ANTHROPIC_AUTH_TOKEN", "proxy-made-up").env("ANTHROPIC_CUSTOM_HEADERS", "X-Team: made-up-team"),
    );
    let run = local.run(&scripted(json!({"nodes": {"work": {"script": format!("env; {}", ask("m"))}}})));
    run.succeeds();
    for header in
        ["anthropic-workspace-id: wrkspc_made_up", "authorization: Bearer proxy-made-up", "x-team: made-up-team"]
    {
        assert_has(&model.asked()[0].head, header);
        assert!(!run.log("work").contains(header.rsplit(' ').next().unwrap()), "{}", run.log("work"));
    }
}
