//! An MCP client, over a child process's stdio or over HTTP. It never sends a call twice.

use std::{error::Error, io, process::Stdio, time::Duration};

use baton_proto::effect::Arguments;
use rmcp::{
    RoleClient, ServiceExt as _,
    model::{CallToolRequestParams, CallToolResponse, CallToolResult},
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt as _,
    process::{Child, ChildStderr, Command},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

/// How long the server may take to start, and to give each answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// All that a server may send in one session over stdio, or in one reply over HTTP.
pub(super) const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_TOOL_PAGES: usize = 100;
const STDERR_TAIL_BYTES: usize = 8 * 1024;
const STDERR_TAIL_LINES: usize = 3;

pub(super) struct McpClient {
    service: RunningService<RoleClient, ()>,
    process: Option<ServerProcess>,
}

/// A tool that a server offers.
#[derive(Debug, Clone)]
pub(super) struct OfferedTool {
    pub name: String,
    /// The server, or the connector's `read_tools`, says that the tool only reads.
    pub read_only: bool,
}

/// All the tools that a server offers.
pub(super) struct ToolList(pub Vec<OfferedTool>);

impl ToolList {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|tool| tool.name == name)
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|tool| tool.name.clone()).collect()
    }

    /// The names of the tools that only read.
    pub fn readers(&self) -> Vec<&str> {
        self.0.iter().filter(|tool| tool.read_only).map(|tool| tool.name.as_str()).collect()
    }
}

/// The messages can quote the server, so they must lose the connector's secrets before anyone sees them.
#[derive(Debug, thiserror::Error)]
pub(super) enum McpError {
    #[error("cannot make a temporary folder: {0}")]
    TempDir(io::Error),
    #[error("cannot start {program}: {error}; check `command`")]
    Spawn { program: String, error: io::Error },
    #[error("cannot open pipes to {0}")]
    Pipes(String),
    #[error("{program} did not start as an MCP server: {error}")]
    Handshake { program: String, error: Box<Self> },
    #[error("cannot open an MCP session: {0}; check `url`, and the token in `secrets`")]
    Connect(Box<Self>),
    #[error("cannot list its tools: {0}")]
    ListTools(Box<Self>),
    #[error("the server asked for more input or began a task, and gave no result")]
    NoResult,
    #[error("no answer came within {} seconds", ANSWER_TIMEOUT.as_secs())]
    Timeout,
    /// An error of the MCP or HTTP library, with its causes.
    #[error("{0}")]
    Library(String),
    /// A tool's own report that it failed.
    #[error("{0}")]
    Tool(String),
    #[error("{} (the server ended, or sent more than {} MiB)", .0, MAX_REPLY_BYTES >> 20)]
    Closed(Box<Self>),
    #[error("{error}; its last words were: {stderr}")]
    WithStderr { error: Box<Self>, stderr: String },
}

/// A server's process and all that it starts. Dropping it kills them.
struct ServerProcess {
    child: Child,
    stderr_tail: Option<AbortOnDropHandle<String>>,
    _home: TempDir,
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

impl ServerProcess {
    fn kill(&self) {
        // The child is never waited for, so its id cannot have passed to another process.
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(i32::try_from(id).ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    /// Ends the process, and adds the end of its standard error to `error`.
    async fn with_stderr(&mut self, error: McpError) -> McpError {
        self.kill();
        let Some(tail) = self.stderr_tail.take() else { return error };
        match timeout(Duration::from_secs(2), tail).await {
            Ok(Ok(stderr)) if !stderr.is_empty() => McpError::WithStderr { error: error.into(), stderr },
            _ => error,
        }
    }
}

async fn last_lines(mut stderr: ChildStderr) -> String {
    let mut tail = Vec::new();
    let mut chunk = [0; 4096];
    let mut cut = false;
    while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..count]);
        cut |= tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES)).count() > 0;
    }
    // Half of a secret would not be recognised, so a line that was cut is left out.
    let text = String::from_utf8_lossy(&tail);
    let lines: Vec<_> = text.lines().skip(usize::from(cut)).filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(STDERR_TAIL_LINES)..].join("\n")
}

fn with_causes(error: &dyn Error) -> McpError {
    let causes = std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    let add = |text: String, cause: String| if text.contains(&cause) { text } else { format!("{text}: {cause}") };
    McpError::Library(causes.fold(error.to_string(), add))
}

async fn within_timeout<T, E: Error>(answer: impl Future<Output = Result<T, E>>) -> Result<T, McpError> {
    match timeout(ANSWER_TIMEOUT, answer).await {
        Ok(answer) => answer.map_err(|error| with_causes(&error)),
        Err(_) => Err(McpError::Timeout),
    }
}

impl McpClient {
    /// The server gets the worker's `PATH`, an empty home folder to work in, and `env`.
    pub async fn spawn(program: &str, arguments: &[String], env: Vec<(String, String)>) -> Result<Self, McpError> {
        let home = tempfile::Builder::new().prefix("baton-connector-").tempdir().map_err(McpError::TempDir)?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(home.path()).process_group(0).kill_on_drop(true);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", home.path());
        command.envs(env).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| McpError::Spawn { program: program.to_owned(), error })?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(McpError::Pipes(program.to_owned()));
        };
        let stderr_tail = Some(AbortOnDropHandle::new(tokio::spawn(last_lines(stderr))));
        let mut process = ServerProcess { child, stderr_tail, _home: home };
        // A line over the transport's own limit would be skipped in silence. This way the session ends.
        let transport = AsyncRwTransport::new_client(stdout.take(MAX_REPLY_BYTES as u64), stdin);
        match within_timeout(().serve(transport.with_max_line_length(MAX_REPLY_BYTES + 1))).await {
            Ok(service) => Ok(Self { service, process: Some(process) }),
            Err(error) => {
                Err(process.with_stderr(McpError::Handshake { program: program.to_owned(), error: error.into() }).await)
            }
        }
    }

    pub async fn connect(url: &str, token: Option<&str>) -> Result<Self, McpError> {
        baton_backends::install_tls();
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if url::Url::parse(url).is_ok_and(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))) {
            http = http.no_proxy();
        }
        let http = http.retry(reqwest::retry::never()).pool_max_idle_per_host(0).connect_timeout(ANSWER_TIMEOUT / 8);
        let http = http.build().map_err(|error| with_causes(&error))?;
        // Starting an expired session again would repeat the call that found it expired.
        let mut config = StreamableHttpClientTransportConfig::with_uri(url).reinit_on_expired_session(false);
        config = config.max_json_response_size(MAX_REPLY_BYTES).max_sse_event_size(MAX_REPLY_BYTES);
        config.auth_header = token.map(str::to_owned);
        let service = within_timeout(().serve(StreamableHttpClientTransport::with_client(http, config))).await;
        Ok(Self { service: service.map_err(|error| McpError::Connect(error.into()))?, process: None })
    }

    pub async fn tools(&mut self) -> Result<ToolList, McpError> {
        let tools = match within_timeout(self.service.list_all_tools_with_max_pages(MAX_TOOL_PAGES)).await {
            Ok(tools) => tools.items.into_iter(),
            Err(error) => return Err(self.explain(McpError::ListTools(error.into())).await),
        };
        let tool = |tool: rmcp::model::Tool| OfferedTool {
            read_only: tool.annotations.is_some_and(|hints| hints.read_only_hint == Some(true)),
            name: tool.name.into_owned(),
        };
        Ok(ToolList(tools.map(tool).collect()))
    }

    pub async fn call(&mut self, tool: &str, arguments: Arguments) -> Result<CallToolResult, McpError> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        match within_timeout(self.service.call_tool_once(request)).await {
            Ok(CallToolResponse::Complete(result)) => Ok(result),
            Ok(_) => Err(McpError::NoResult),
            Err(error) => Err(self.explain(error).await),
        }
    }

    /// Adds to `error` what the server's process said, if it has ended.
    async fn explain(&mut self, error: McpError) -> McpError {
        match &mut self.process {
            Some(process) if self.service.is_transport_closed() => {
                process.with_stderr(McpError::Closed(error.into())).await
            }
            _ => error,
        }
    }

    /// Lets a remote server free its session. Dropping the client is as safe.
    pub async fn close(mut self) {
        let _ = self.service.close_with_timeout(Duration::from_secs(2)).await;
    }
}
