//! Agents, their gate, the gateway and the proxy. Only the model is scripted.

pub mod budget;
mod configured;
mod gate;
mod handoffs;
mod init;
mod judges;
pub mod model;
mod network;
mod overload;
mod programs;
mod rounds;
mod usage;

use crate::harness::{Local, Setup, Value, json};

/// A user whose agents may run on the host, where they start fastest.
pub fn on_host(setup: Setup) -> Local {
    Local::with(setup.set("worker.allow_host", true))
}

/// A plan in which a node's `script` is its own `command` agent, and its `review` is its reviewer's script.
pub fn scripted(mut plan: Value) -> String {
    let mut agents = json!({});
    for (name, node) in plan["nodes"].as_object_mut().unwrap() {
        if let Some(script) = node.as_object_mut().unwrap().remove("script") {
            agents[name] = json!({"kind": "command", "run": script});
            node["agent"] = json!(name);
        }
        if let Some(script) = node.get("review").cloned() {
            agents[format!("{name}-reviewer")] = json!({"kind": "command", "run": script});
            node["review"] = json!({"agent": format!("{name}-reviewer"), "prompt": "Be strict."});
        }
    }
    plan["agents"] = agents;
    format!("{plan:#}")
}

/// A line of shell that writes a handoff with these fields beside the required ones.
pub fn hand(mut fields: Value) -> String {
    let document = fields.as_object_mut().unwrap();
    document.entry("version").or_insert(json!(1));
    document.entry("summary").or_insert(json!("done"));
    format!("printf %s '{fields}' > \"$BATON_HANDOFF\"")
}
