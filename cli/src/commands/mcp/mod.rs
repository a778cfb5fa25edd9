//! `baton mcp`: an MCP server on stdio, through which a parent agent starts and follows runs.

mod actions;
mod tools;

use std::time::Duration;

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt as _,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use self::{actions::ToolRunner, tools::ToolRequest};
use super::Context;
use crate::error::{Error, Exit, Result};

/// Clients commonly give a call one minute.
const MAX_WAIT_SECONDS: u32 = 50;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

type PendingCall = (ToolRequest, oneshot::Sender<Result<Value>>);

pub(super) async fn serve(cx: &mut Context) -> Result<Exit> {
    if cx.out.json {
        return Err(Error::input("`baton mcp` speaks MCP on stdout, so it takes no --json"));
    }
    cx.settings()?;
    let (sender, mut calls) = mpsc::channel::<PendingCall>(16);
    let server = McpHandler(sender).serve(rmcp::transport::stdio()).await;
    let server = server.map_err(|error| Error::input(format!("no MCP client spoke on stdin: {error}")))?;
    // The session belongs to this task, so calls take turns here.
    let mut runner = ToolRunner::new(cx);
    let work = async {
        while let Some((request, answer)) = calls.recv().await {
            let _ = answer.send(runner.execute(request).await);
        }
    };
    tokio::select! {
        _ = server.waiting() => {}
        () = work => {}
    }
    Ok(Exit::Success)
}

struct McpHandler(mpsc::Sender<PendingCall>);

impl McpHandler {
    async fn execute(&self, request: ToolRequest) -> Result<Value> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((request, answer)).await;
        answered.await.map_err(|_| Error::input("the server is stopping"))?
    }

    /// Waits here and not in the runner, so that other calls go on meanwhile.
    async fn answer(&self, request: ToolRequest) -> Result<Value> {
        let ToolRequest::GetRun(run) = request else { return self.execute(request).await };
        if run.wait_seconds > MAX_WAIT_SECONDS {
            return Err(Error::input(format!("wait_seconds is at most {MAX_WAIT_SECONDS}; call again to wait longer")));
        }
        let until = Instant::now() + Duration::from_secs(run.wait_seconds.into());
        loop {
            let seen = self.execute(ToolRequest::GetRun(run.clone())).await?;
            if seen["status"] != "running" || Instant::now() >= until {
                return Ok(seen);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl ServerHandler for McpHandler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("baton", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let request =
            serde_json::from_value(json!({"name": call.name, "arguments": call.arguments.unwrap_or_default()}));
        let answer = match request {
            Ok(request) => self.answer(request).await,
            Err(error) => Err(Error::input(error)),
        };
        Ok(answer
            .map_or_else(|error| CallToolResult::structured_error(json!({"error": error})), CallToolResult::structured)
            .into())
    }
}
