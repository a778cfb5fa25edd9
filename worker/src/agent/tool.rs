//! `handoff_submit`, the MCP tool with which an agent closes its work.

use std::{convert::Infallible, sync::Arc};

use axum::body::Body;
use baton_proto::handoff::Handoff;
use hyper::{Request, Response, StatusCode, body::Incoming, server::conn::http1};
use hyper_util::rt::TokioIo;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
};

const NAME: &str = "handoff_submit";
const DESCRIPTION: &str = "Closes your work. Call it last, when the files are as you want them. Only `version` (always \
    1) and `summary` are required. If it is refused, mend what it names and call it again: the last call counts.";

/// What an agent must mend in its handoff.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidHandoff {
    #[error("$BATON_HANDOFF cannot be read: {0}")]
    Unreadable(String),
    #[error("`handoff_submit` and $BATON_HANDOFF gave different handoffs; use one of the two")]
    Ambiguous,
    #[error("the handoff is malformed, and holds a secret")]
    MalformedWithSecret,
    #[error("{}", .0.join("; "))]
    Problems(Vec<String>),
}

/// A call of the tool. The answer is what to mend, if anything.
pub(crate) struct HandoffSubmission {
    pub document: Vec<u8>,
    pub answer: oneshot::Sender<Result<(), InvalidHandoff>>,
}

pub(crate) struct HandoffTool {
    /// The tool's URL path. It is unguessable because a host node's loopback is shared with the machine.
    path: String,
    service: StreamableHttpService<HandoffServer, NeverSessionManager>,
}

impl HandoffTool {
    pub(crate) fn new() -> (Self, mpsc::Receiver<HandoffSubmission>) {
        let (submit, submissions) = mpsc::channel(1);
        let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
        let service = StreamableHttpService::new(move || Ok(HandoffServer(submit.clone())), Arc::default(), config);
        (Self { path: format!("/{}/mcp", baton_proto::Nonce(baton_backends::random())), service }, submissions)
    }

    pub(crate) fn url(&self, port: u16) -> String {
        format!("http://127.0.0.1:{port}{}", self.path)
    }

    pub(crate) async fn serve(&self, connection: impl AsyncRead + AsyncWrite + Unpin) {
        let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        if let Err(error) = http1::Builder::new().serve_connection(TokioIo::new(connection), service).await {
            tracing::debug!(%error, "a connection to the handoff tool ended");
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        if request.uri().path() == self.path {
            return self.service.handle(request).await.map(Body::new);
        }
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::NOT_FOUND;
        response
    }
}

struct HandoffServer(mpsc::Sender<HandoffSubmission>);

impl ServerHandler for HandoffServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("baton", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![Tool::new(NAME, DESCRIPTION, schema())]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != NAME {
            return Err(ErrorData::invalid_params(format!("the only tool is {NAME}"), None));
        }
        let document = baton_proto::to_json(&request.arguments.unwrap_or_default()).into_bytes();
        let (answer, answered) = oneshot::channel();
        let ended = || ErrorData::internal_error("the attempt has ended", None);
        self.0.send(HandoffSubmission { document, answer }).await.map_err(|_| ended())?;
        let said = |content: String| vec![ContentBlock::text(content)];
        let result = match answered.await.map_err(|_| ended())? {
            Ok(()) => CallToolResult::success(said("The handoff is accepted. End your turn now.".into())),
            Err(why) => CallToolResult::error(said(format!("The handoff is refused. Mend this and call again: {why}"))),
        };
        Ok(result.into())
    }
}

/// The handoff's schema, with no references, which some models do not follow.
fn schema() -> JsonObject {
    let settings = schemars::generate::SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Handoff>().as_object().cloned().unwrap_or_default()
}
