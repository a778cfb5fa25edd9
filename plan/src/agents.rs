//! Resolves the entries of `agents`.

use baton_proto::plan::{Agent, McpServer, Program, wiring::HANDOFF_SERVER};
use indexmap::IndexMap;

use crate::{
    agent_args,
    agent_file::{AgentFile, McpServerFile},
    agent_home,
    attachments::AttachmentPositions,
    decode::Positioned,
    diagnostic::DiagnosticSink,
    file::PlanDocument,
    keys::Keys,
    params::Params,
    reading::Reading,
    scalar::AgentKind,
    settings::command,
};

/// An entry that is wrong is `None`.
pub(crate) fn agents(
    file: &PlanDocument,
    reading: &Reading<'_>,
    params: &Params,
    attachments: &mut AttachmentPositions,
    report: &mut DiagnosticSink,
) -> IndexMap<String, Positioned<Option<Agent>>> {
    let entries = file.agents.iter().flat_map(|agents| &agents.0).map(|(name, file)| {
        let value = agent(&name.0, file, reading, params, attachments, report);
        (name.0.clone(), Positioned { at: file.at, value })
    });
    entries.collect()
}

fn agent(
    name: &str,
    file: &Positioned<AgentFile>,
    reading: &Reading<'_>,
    params: &Params,
    attachments: &mut AttachmentPositions,
    report: &mut DiagnosticSink,
) -> Option<Agent> {
    let mut agent = Agent::new(name, program(name, file, report)?);
    agent.model = file.model.as_ref().and_then(|model| params.value("model", model, report)).map(|model| model.0);
    agent.max_turns = file.max_turns.as_ref().map(|turns| turns.0);
    if let Some(home) = &file.home {
        attachments.note(&home.file.0, home.at);
        agent.home = Some(agent_home::resolve(&agent.program, &home.file.0, home.at, reading, report));
    }
    for (name, server) in file.mcp.iter().flat_map(|servers| &servers.0) {
        if name.0 == HANDOFF_SERVER {
            report.hinted(
                server.at,
                format!("the MCP server `{HANDOFF_SERVER}` takes the handoff"),
                "use another name",
            );
        }
        agent.mcp.extend(mcp_server(server, report).map(|server| (name.0.clone(), server)));
    }
    if let Some(args) = &file.args {
        agent_args::check(&agent, &args.0, report);
        agent.args = args.0.iter().map(|arg| arg.0.clone()).collect();
    }
    Some(agent)
}

fn program(name: &str, file: &Positioned<AgentFile>, report: &mut DiagnosticSink) -> Option<Program> {
    match (&file.kind.value, &file.run) {
        (AgentKind::ClaudeCode, None) => return Some(Program::ClaudeCode),
        (AgentKind::Codex, None) => return Some(Program::Codex),
        (AgentKind::Command, Some(run)) => {
            for (key, at) in file.given().filter(|(key, _)| ["args", "mcp"].contains(key)) {
                report.hinted(at, format!("Baton cannot pass `{key}` to a `command`"), "make it a part of `run`");
            }
            return Some(Program::Command { run: command(run, run.at, report) });
        }
        (AgentKind::Command, None) => {
            report.error(file.at, format!("the agent `{name}` is a `command`, so it needs `run`"));
        }
        (_, Some(run)) => report.error(run.at, "`run` means nothing on an agent whose kind is not `command`"),
    }
    None
}

fn mcp_server(file: &Positioned<McpServerFile>, report: &mut DiagnosticSink) -> Option<McpServer> {
    let (form, stray, server) = match (&file.command, &file.url) {
        (Some(run), None) => {
            let variables = file.env.iter().flat_map(|env| &env.0);
            for (name, value) in variables.clone().filter(|(_, value)| value.0.contains("${")) {
                let hint = "the server has the node's `env` and `secrets`; to rename one, give `command` as a script";
                report.hinted(value.at, format!("`${{...}}` is not filled in the value of `{}`", name.0), hint);
            }
            let env = variables.map(|(name, value)| (name.0.clone(), value.0.clone())).collect();
            ("command", "token", McpServer::Local { command: command(run, run.at, report), env })
        }
        (None, Some(url)) => {
            let token = file.token.as_ref().map(|name| name.0.clone());
            ("url", "env", McpServer::Remote { url: url.0.clone(), token })
        }
        _ => {
            report.error(file.at, "an MCP server needs exactly one of `command` and `url`");
            return None;
        }
    };
    if let Some((_, at)) = file.given().find(|(key, _)| *key == stray) {
        report.error(at, format!("`{stray}` means nothing with `{form}`"));
    }
    Some(server)
}
