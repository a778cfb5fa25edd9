//! Traces, metrics, logs and health, as a collector and a real Prometheus see them.

pub mod collector;
mod dashboards;
mod export;
mod health;
mod trace;
mod triggers;

use crate::{
    agents::model::{Answer, Model},
    harness::*,
};

/// Each answer is of 10 input tokens, 200 read from the cache, 30 written to it, and 4 of output.
fn model() -> Model {
    let usage = json!({
        "input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30, "output_tokens": 4,
    });
    Model::start(move |asked| {
        Answer::Whole(json!({"type": "message", "model": asked.body["model"], "content": [], "usage": usage}))
    })
}

const PRICED: &str = "claude-sonnet-4-5";

/// An agent that asks each model once, and gives the verdict `pass`.
fn agent(models: &[&str]) -> Value {
    let ask = |model: &&str| {
        let body = json!({"model": model, "max_tokens": 9});
        format!("curl -qfsS -H \"x-api-key: $ANTHROPIC_API_KEY\" -d '{body}' \"$ANTHROPIC_BASE_URL/v1/messages\"\n")
    };
    let handoff = json!({"version": 1, "summary": "done", "verdict": "pass"});
    let run = format!("{}printf %s '{handoff}' > \"$BATON_HANDOFF\"", models.iter().map(ask).collect::<String>());
    json!({"kind": "command", "model": models[0], "run": run})
}

/// Settings for a worker that serves its health, and where it will.
fn listening() -> (Setup, String) {
    let address = format!("127.0.0.1:{}", free_port());
    (Setup::new().set("worker.listen", &address), format!("http://{address}"))
}

/// The value of one series of `/metrics`, which is named as the page names it.
fn sample(site: &Site, url: &str, series: &str) -> Option<f64> {
    let page = site.http("GET", &format!("{url}/metrics"), None, None).1;
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
fn wait_for_sample(site: &Site, url: &str, series: &str, value: f64) {
    wait_until(&format!("{series} to be {value}"), || sample(site, url, series) == Some(value));
}
