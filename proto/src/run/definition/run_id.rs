//! Whether a node's work depends on the id of its run, so that no other run can reuse the result.

use serde_json::Value;

use crate::plan::{
    Agent, AgentWork, Command, McpServer, Node, Program, Template, TestList, Verify, Work, names_variable,
};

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
        services,
        // None of these is filled or run.
        for_each: _,
        when: _,
        allow_failure: _,
        needs: _,
        files: _,
        harness: _,
        depends_on: _,
        base: _,
        keep: _,
        restore: _,
        retries: _,
        timeout_ms: _,
        image: _,
        user: _,
        workdir: _,
        cache: _,
        no_links: _,
        image_home: _,
        setup_lives: _,
        refuse_image_copy: _,
        overlay: _,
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
        Work::Plan(child) => child.params.values().any(in_template),
        Work::Effect(_) | Work::Baseline | Work::Fetch(_) => false,
    };
    in_work
        || setup.iter().any(in_command)
        || verify.as_ref().is_some_and(in_check)
        || services.values().flat_map(|service| service.env.values()).any(in_template)
        || env.values().chain(writes.iter().flatten()).chain(locks).any(in_template)
}

fn in_check(Verify { run, report, lists, new_tests, .. }: &Verify) -> bool {
    let in_list = |list: &TestList| matches!(list, TestList::Patterns(patterns) if patterns.iter().any(in_template));
    run.iter().any(in_command) || report.iter().chain(new_tests).any(in_template) || lists.values().any(in_list)
}

fn in_agent_work(AgentWork { agent, prompt, review, .. }: &AgentWork) -> bool {
    in_agent(agent) || in_template(prompt) || review.iter().any(|it| in_agent(&it.agent) || in_template(&it.prompt))
}

fn in_agent(Agent { program, args, mcp, .. }: &Agent) -> bool {
    matches!(program, Program::Command { run } if in_command(run))
        || args.iter().any(|arg| names_variable(arg, VARIABLE))
        || mcp.values().any(|server| matches!(server, McpServer::Local { command, .. } if in_command(command)))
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
    template.variables().any(|name| name == "run.id") || names_variable(&template.0, VARIABLE)
}

fn in_command(command: &Command) -> bool {
    command.names(VARIABLE)
}
