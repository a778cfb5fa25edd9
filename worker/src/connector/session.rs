//! One session with a connector's tool server. It removes secrets from every reply, and finds the errors in them.

use std::{fmt::Display, path::PathBuf};

use baton_proto::{Failure, effect::Arguments, text};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

use super::{
    failure::connector_failed,
    fixture::{Fixture, FixtureError},
    mcp::{McpClient, McpError, ToolList},
    secrets::{ConnectorSecrets, Credentials},
};

/// A server that offers tools, and all that it takes to open a session with it.
#[derive(Clone)]
pub(super) struct ToolServer {
    pub connector: String,
    pub transport: ToolTransport,
    pub credentials: Credentials,
    /// Tools that only read, though the server does not say so.
    pub read_tools: Vec<String>,
    pub list_entries: ListEntries,
}

#[derive(Clone)]
pub(super) enum ToolTransport {
    /// A child process. Its secrets override `env`, and `required_env` overrides both.
    Stdio {
        program: String,
        arguments: Vec<String>,
        env: Vec<(String, String)>,
        required_env: Vec<(String, String)>,
    },
    Http {
        url: String,
    },
    Fixture {
        data: PathBuf,
        written: PathBuf,
    },
}

/// What it means when an entry of a list in a reply holds an `error`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListEntries {
    /// The call failed for that entry.
    MayFail,
    /// Nothing: the call may well have asked for a list of errors.
    AreData,
}

pub(super) struct ToolSession<'a> {
    server: &'a ToolServer,
    client: ToolClient,
    secrets: ConnectorSecrets,
}

enum ToolClient {
    Mcp(Box<McpClient>),
    Fixture(Fixture),
}

#[derive(Debug, thiserror::Error)]
enum ToolError {
    #[error(transparent)]
    Mcp(#[from] McpError),
    #[error(transparent)]
    Fixture(#[from] FixtureError),
}

pub(super) struct ToolReply {
    pub value: Value,
    /// A secret was removed from `value`.
    pub scrubbed: bool,
}

impl ToolServer {
    pub fn is_fixture(&self) -> bool {
        matches!(self.transport, ToolTransport::Fixture { .. })
    }

    /// The session shares nothing with any other: it has a new process, or a new connection.
    #[tracing::instrument(skip_all, fields(connector = %self.connector))]
    pub async fn open(&self) -> Result<ToolSession<'_>, Failure> {
        let secrets = self.credentials.load()?;
        match self.connect(&secrets).await {
            Ok(client) => Ok(ToolSession { server: self, client, secrets }),
            Err(error) => Err(self.failure(&secrets, error)),
        }
    }

    async fn connect(&self, secrets: &ConnectorSecrets) -> Result<ToolClient, ToolError> {
        Ok(match &self.transport {
            ToolTransport::Stdio { program, arguments, env, required_env } => {
                let env = [&env[..], &secrets.named[..], &required_env[..]].concat();
                ToolClient::Mcp(Box::new(McpClient::spawn(program, arguments, env).await?))
            }
            ToolTransport::Http { url } => {
                let token = secrets.named.first().map(|(_, token)| token.as_str());
                ToolClient::Mcp(Box::new(McpClient::connect(url, token).await?))
            }
            ToolTransport::Fixture { data, written } => ToolClient::Fixture(Fixture::open(data, written)?),
        })
    }

    fn failure(&self, secrets: &ConnectorSecrets, error: impl Display) -> Failure {
        connector_failed(&self.connector, text::block(&secrets.scrub(&error.to_string())))
    }
}

impl ToolSession<'_> {
    pub async fn tools(&mut self) -> Result<ToolList, Failure> {
        let tools = match &mut self.client {
            ToolClient::Mcp(client) => client.tools().await,
            ToolClient::Fixture(_) => Ok(Fixture::tools()),
        };
        let mut tools = tools.map_err(|error| self.failure(error))?;
        for tool in &mut tools.0 {
            tool.read_only |= self.server.read_tools.contains(&tool.name);
            tool.name = self.secrets.scrub(&tool.name);
        }
        Ok(tools)
    }

    /// Sends the call once.
    #[tracing::instrument(skip_all, fields(connector = %self.server.connector, tool))]
    pub async fn call(&mut self, tool: &str, arguments: Arguments) -> Result<ToolReply, Failure> {
        let value = match &mut self.client {
            ToolClient::Mcp(client) => client.call(tool, arguments).await.and_then(content).map_err(ToolError::from),
            ToolClient::Fixture(fixture) => fixture.call(tool, &arguments).map_err(ToolError::from),
        };
        let mut value = value.map_err(|error| self.failure(format!("{tool} failed: {error}")))?;
        let scrubbed = self.secrets.scrub_value(&mut value);
        match hidden_error(&value, self.server.list_entries) {
            Some(error) => Err(self.failure(format!("{tool} reported success, and its reply is an error: {error}"))),
            None => Ok(ToolReply { value, scrubbed }),
        }
    }

    pub fn holds_secret(&self, text: &str) -> bool {
        self.secrets.are_in(text)
    }

    /// A failure of the connector, with its secrets removed from the message.
    pub fn failure(&self, error: impl Display) -> Failure {
        self.server.failure(&self.secrets, error)
    }

    pub async fn close(self) {
        if let ToolClient::Mcp(client) = self.client {
            client.close().await;
        }
    }
}

/// The reply as one value. Servers send structured content and the same again as text; what differs is kept.
pub(super) fn content(result: CallToolResult) -> Result<Value, McpError> {
    let block = |block: ContentBlock| match block {
        ContentBlock::Text(text) => {
            let parsed = serde_json::from_str::<Value>(&text.text).ok();
            parsed.filter(|value| value.is_object() || value.is_array()).unwrap_or(Value::String(text.text))
        }
        other => json!(other),
    };
    let mut blocks: Vec<Value> = result.content.into_iter().map(block).collect();
    let unstructured = match &mut blocks[..] {
        [one] => one.take(),
        _ => Value::Array(blocks),
    };
    let value = match result.structured_content {
        // Some servers wrap a result that is not an object.
        Some(whole) if whole == json!({"result": unstructured}) => unstructured,
        Some(whole) if whole == unstructured || unstructured == json!([]) => whole,
        Some(whole) => json!({"structuredContent": whole, "content": unstructured}),
        None => unstructured,
    };
    match (result.is_error, value) {
        (Some(true), Value::String(words)) => Err(McpError::Tool(words)),
        (Some(true), value) => Err(McpError::Tool(value.to_string())),
        (_, value) => Ok(value),
    }
}

/// The part of a successful reply that says it failed.
pub(super) fn hidden_error(value: &Value, list_entries: ListEntries) -> Option<&Value> {
    let blank = [Value::Null, json!(false), json!(""), json!(0), json!([]), json!({})];
    let fails = |value: &&Value| value["success"] == false || !blank.contains(&value["error"]);
    match value {
        Value::Array(entries) if list_entries == ListEntries::MayFail => entries.iter().find(fails),
        _ => [value, &value["structuredContent"]].into_iter().find(fails),
    }
}
