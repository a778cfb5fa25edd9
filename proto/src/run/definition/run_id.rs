//! Whether a node's work depends on the id of its run, so that no other run can reuse the result.

use serde_json::Value;

use crate::plan::{Agent, AgentWork, Command, Node, Program, Template, Work};

const VARIABLE: &str = "BATON_RUN_ID";

/// A template has the variable `{{ run.id }}`, or a command or a template names the environment variable.
pub(super) fn is_used_by(node: &Node) -> bool {
    let Node {
        work,
        setup,
        verify,
        writes,
        locks,
        env,
        // None of these is filled or run.
        for_each: _,
        needs: _,
        depends_on: _,
        base: _,
        keep: _,
        restore: _,
        retries: _,
        timeout_ms: _,
        image: _,
        user: _,
        pool: _,
        millicpus: _,
        memory_bytes: _,
        secrets: _,
        network: _,
        budget: _,
    } = node;
    let in_work = match work {
        Work::Run(command) => in_command(command),
        Work::Agent(work) => in_agent_work(work),
        Work::Merge(merge) => merge.fix.as_ref().is_some_and(in_agent_work),
        Work::Read(read) => read.calls.values().flat_map(|call| call.args.values()).any(in_argument),
        Work::Effect(_) => false,
    };
    let check = verify.as_ref().and_then(|verify| verify.run.as_ref());
    in_work
        || setup.iter().chain(check).any(in_command)
        || env.values().chain(writes.iter().flatten()).chain(locks).any(in_template)
}

fn in_agent_work(AgentWork { agent, prompt, review, role: _, consumes: _, fix: _ }: &AgentWork) -> bool {
    let in_agent = |agent: &Agent| matches!(&agent.program, Program::Command { run } if in_command(run));
    in_agent(agent) || in_template(prompt) || review.iter().any(|it| in_agent(&it.agent) || in_template(&it.prompt))
}

fn in_argument(value: &Value) -> bool {
    match value {
        Value::String(text) => in_template(&text.as_str().into()),
        Value::Array(values) => values.iter().any(in_argument),
        Value::Object(values) => values.values().any(in_argument),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

fn in_template(template: &Template) -> bool {
    template.variables().any(|name| name == "run.id") || names_variable(&template.0)
}

fn in_command(command: &Command) -> bool {
    match command {
        Command::Script(script) => names_variable(script),
        Command::Argv(words) => words.iter().any(|word| names_variable(word)),
    }
}

fn names_variable(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == VARIABLE)
}
