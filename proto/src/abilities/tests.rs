//! What each kind of node requires, and how a worker that lacks it refuses.

use super::*;
use crate::{Round, Source};

fn required(node: &str, step: Option<&Step>) -> Vec<String> {
    let plan = format!(
        "agents: {{claude: {{kind: claude-code}}, codex: {{kind: codex}}, sh: {{kind: command, run: x}}}}\n\
         nodes: {{first: {{run: x}}, it: {node}}}"
    );
    let options = baton_plan::Options { name: "test".into(), ..Default::default() };
    // The plan crate links another copy of this one, so its node crosses as JSON.
    let parsed = baton_plan::parse(plan.as_bytes(), &options).unwrap().plan;
    let node: Node = serde_json::from_value(serde_json::to_value(&parsed.nodes[1]).unwrap()).unwrap();
    requirements(&node, step).iter().map(|requirement| format!("{requirement:?}")).collect()
}

#[test]
fn a_node_requires_what_its_work_and_its_check_use() {
    for (node, wanted) in [
        ("{run: x}", &["HostCommands"][..]),
        ("{run: x, image: i}", &["Engine"]),
        ("{run: x, verify: {run: y, image: i}}", &["HostCommands", "Engine"]),
        (
            "{run: x, image: i, secrets: [A], network: [a.example], verify: {run: y, network: [b.example]}}",
            &[r#"Host("a.example")"#, r#"Host("b.example")"#, r#"Secret("A")"#, "Engine"],
        ),
        (
            "{run: x, image: i, cpus: 0.5, memory: 16MiB}",
            &["Engine", "Cpus { millicpus: 500 }", "Memory { bytes: 16777216 }"],
        ),
        ("{agent: sh, prompt: p}", &["HostAgents"]),
        (
            "{agent: claude, prompt: p, image: i, review: {agent: codex}}",
            &["Model(OpenAi)", "Model(Anthropic)", "Engine"],
        ),
        ("{merge: [first]}", &[]),
        ("{merge: [first], verify: y}", &["HostCommands"]),
        ("{merge: [first], verify: {run: y, image: i}}", &["Engine"]),
    ] {
        assert_eq!(required(node, None), wanted, "{node}");
    }
}

#[test]
fn a_merge_requires_what_its_fixer_uses_only_once_the_fixer_runs() {
    let node = "{merge: [first], image: i, verify: y, secrets: [A], fix: {agent: claude, rounds: 1}}";
    let round: Round = serde_json::from_value(serde_json::json!({"tree": Source::EMPTY.as_tree()})).unwrap();
    assert_eq!(required(node, None), ["Engine"]);
    assert_eq!(required(node, Some(&Step::Round(round))), [r#"Secret("A")"#, "Model(Anthropic)", "Engine"]);
}

#[test]
fn each_missing_requirement_has_its_code_and_its_fix() {
    let all = Abilities {
        engine: true,
        host_commands: true,
        host_agents: true,
        secrets: ["npm_token".into()].into(),
        hosts: vec!["*.example".parse().unwrap()],
        connectors: ["hub".into()].into(),
        writes: [("hub".into(), vec!["baton/*".into()])].into(),
        repos: [("hub".into(), vec!["acme/*".into()])].into(),
        models: ["openai".into()].into(),
        ..Abilities::none()
    };
    for (requirement, code, fix) in [
        (Requirement::HostCommands, Code::NotGranted, "worker.allow_host = true"),
        (Requirement::HostAgents, Code::NotGranted, "worker.allow_host = true"),
        (Requirement::Host("a.example".into()), Code::NotGranted, "`worker.network`"),
        (Requirement::Secret("NPM_TOKEN".into()), Code::NotGranted, "set NPM_TOKEN in the worker's environment"),
        (Requirement::Model(ModelProvider::OpenAi), Code::ModelAuth, "OPENAI_API_KEY"),
        (Requirement::Connector("hub".into()), Code::NotGranted, "[connectors.hub]"),
        (Requirement::Write { connector: "hub".into(), target: "baton/a".into() }, Code::Refused, "`allow_mutations`"),
        (Requirement::Repo { connector: "hub".into(), repo: Some("acme/a".into()) }, Code::Refused, "set `repos`"),
        (Requirement::Engine, Code::SandboxUnavailable, "DOCKER_HOST"),
    ] {
        assert!(all.meets(&requirement) && !Abilities::none().meets(&requirement), "{requirement}");
        let refusal = Abilities::none().refusal(&requirement);
        assert!(refusal.code == code && refusal.message.contains(fix), "{refusal:?}");
    }
    for entry in ["a.example:22", "example", "a.other", "a b"] {
        assert!(!all.meets(&Requirement::Host(entry.into())), "{entry}");
    }
    assert_eq!(serde_json::from_str::<Abilities>(&crate::to_json(&all)).unwrap(), all);
}

#[test]
fn a_refusal_gives_the_workers_own_reason_on_one_line() {
    let mut abilities = Abilities::none();
    abilities.set_engine_fault(Some("no engine\nanswers".into()));
    assert_eq!(abilities.refusal(&Requirement::Engine).message, "no engine\\nanswers");
    abilities.set_engine_fault(None);
    assert!(abilities.engine && abilities.faults.is_empty());
}

#[test]
fn a_declaration_has_a_bounded_size() {
    let with_secrets =
        |count| Abilities { secrets: (0..count).map(|n| format!("{n:032}")).collect(), ..Abilities::none() };
    assert!(with_secrets(5000).check_size().is_ok());
    assert!(with_secrets(10_000).check_size().is_err());
}

#[test]
fn a_node_above_a_cap_is_refused_by_the_name_of_that_cap() {
    let total = Resources { millicpus: 4000, memory_bytes: 8 << 30 };
    let capacity = Some(Capacity { total, per_node: Resources { millicpus: 1500, ..total } });
    let worker = Abilities { capacity, ..Abilities::none() };
    assert!(worker.meets(&Requirement::Cpus { millicpus: 1500 }));
    assert!(worker.meets(&Requirement::Memory { bytes: 8 << 30 }));
    for (requirement, cap) in [
        (Requirement::Cpus { millicpus: 1501 }, "worker.limits.max_cpus caps a node at 1.5 CPUs"),
        (Requirement::Memory { bytes: (8 << 30) + 1 }, "has 8192 MiB of memory in all"),
    ] {
        let refusal = worker.refusal(&requirement);
        assert!(!worker.meets(&requirement) && refusal.code == Code::NotGranted, "{refusal:?}");
        assert!(refusal.message.contains(cap), "{refusal:?}");
    }
}
