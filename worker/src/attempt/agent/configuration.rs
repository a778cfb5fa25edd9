//! Puts an agent's `home` into its sandbox, and tells the log what is amiss with its MCP servers.

use baton_proto::{
    Failure, RelPath,
    plan::{
        Agent,
        wiring::{LONGEST_SETTINGS, PROJECT_MCP_FILES},
    },
    text,
};

use crate::{
    agent::{mcp_servers, settings_folder},
    attempt::{AttemptContext, outage},
    sandbox::{self, Area, Sandbox},
    workspace,
};

/// How much of the end of a server's standard error the log gets.
const SHOWN_ERROR_BYTES: usize = 4000;

/// Lays the agent's `home` over `HOME`. Each round does so again, so that it starts with the sealed files.
pub(super) async fn put_home(context: &AttemptContext, sandbox: &Sandbox, agent: &Agent) -> Result<(), Failure> {
    match agent.home {
        Some(_) => put_home_in(context, sandbox, agent, Area::Home, "").await,
        None => Ok(()),
    }
}

/// `prefix` is empty, or a folder with a `/` at its end. The folder of the program's settings is made in any case.
pub(super) async fn put_home_in(
    context: &AttemptContext,
    sandbox: &Sandbox,
    agent: &Agent,
    area: Area,
    prefix: &str,
) -> Result<(), Failure> {
    if let Some(folder) = settings_folder(&agent.program) {
        let mut put = sandbox.put(area)?;
        put.folder(format!("{prefix}{folder}").as_bytes()).await?;
        put.finish().await?;
    }
    let files = agent.home.iter().flat_map(|home| &home.files);
    let files = files.map(|(path, file)| format!("{prefix}{path}").parse::<RelPath>().map(|path| (path, *file)));
    let files = files.collect::<Result<_, _>>().map_err(|bad| {
        Failure::new(
            baton_proto::Code::MissingInput,
            format!("a file of the agent's `home` has too long a path: {bad}"),
        )
    })?;
    Ok(outage::retry(|| Box::pin(workspace::put_files(&context.blobs, sandbox, area, &files, None))).await?)
}

pub(super) async fn warn_of_unused_mcp(context: &AttemptContext, sandbox: &Sandbox, agent: &Agent) {
    for file in PROJECT_MCP_FILES.into_iter().filter(|_| settings_folder(&agent.program).is_some()) {
        if !matches!(sandbox.stat(Area::Workspace, file.as_bytes()).await, Ok(Some(_))) {
            continue;
        }
        let content = sandbox.read_small(Area::Workspace, file.as_bytes(), LONGEST_SETTINGS).await.ok().flatten();
        if let Some(warning) = agent.unused_mcp(file, content.as_deref()) {
            context.log.note(format_args!("warning: {warning}; name those that it needs in its `mcp`"));
        }
    }
}

pub(super) async fn show_server_errors(context: &AttemptContext, sandbox: &Sandbox, agent: &Agent) {
    for name in agent.mcp.keys() {
        let file = mcp_servers::error_file(name);
        match sandbox.read_small(Area::Run, file.as_bytes(), LONGEST_SETTINGS).await {
            Ok(Some(printed)) => {
                let printed = context.log.mask(&String::from_utf8_lossy(&printed));
                let end = &printed[printed.floor_char_boundary(printed.len().saturating_sub(SHOWN_ERROR_BYTES))..];
                for line in end.lines() {
                    context.log.note(format_args!("MCP server {name}: {}", text::line(line)));
                }
            }
            Err(sandbox::Error::Refused(why)) => context.log.note(format_args!("MCP server {name}: {why}")),
            Ok(None) | Err(_) => {}
        }
    }
}
