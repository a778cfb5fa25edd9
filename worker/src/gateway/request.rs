//! Reads an agent's request, and refuses what the gateway could not meter or confine.

use std::collections::BTreeMap;

use baton_proto::abilities::ModelProvider;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Messages,
    CountTokens,
    Responses,
    Chat,
}

impl Route {
    pub(super) fn of(path: &str) -> Option<Self> {
        match path {
            "/v1/messages" => Some(Self::Messages),
            "/v1/messages/count_tokens" => Some(Self::CountTokens),
            "/v1/responses" => Some(Self::Responses),
            "/v1/chat/completions" => Some(Self::Chat),
            _ => None,
        }
    }

    pub(super) fn provider(self) -> ModelProvider {
        match self {
            Self::Messages | Self::CountTokens => ModelProvider::Anthropic,
            Self::Responses | Self::Chat => ModelProvider::OpenAi,
        }
    }

    /// By each provider's custom, OpenAI's base URL ends in `/v1` and Anthropic's does not.
    pub(super) fn below_base(self) -> &'static str {
        match self {
            Self::Messages => "v1/messages",
            Self::CountTokens => "v1/messages/count_tokens",
            Self::Responses => "responses",
            Self::Chat => "chat/completions",
        }
    }
}

/// A request that may be forwarded.
#[derive(Debug)]
pub(super) struct ModelRequest {
    pub route: Route,
    pub model: String,
    /// An option, such as a faster tier, under which the model's usual price does not hold.
    pub surcharge: Option<&'static str>,
    pub most_output: Option<u64>,
    pub streams: bool,
    pub body: Bytes,
}

/// Why a request is not forwarded. The message goes to the agent and to its log.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadModelRequest {
    #[error("the request is not JSON that the gateway can read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the tool {0:.80} would run at the provider, outside the node's network and budget; switch it off")]
    HostedTool(String),
    #[error("the gateway cannot meter a request with `{0}`; leave it out")]
    Unmetered(&'static str),
}

/// A derived reader refuses a repeated key, so the provider cannot read another value than the gateway did.
#[derive(Deserialize)]
struct RequestFields {
    model: String,
    stream: Option<bool>,
    background: Option<bool>,
    tools: Option<Vec<RequestedTool>>,
    mcp_servers: Option<Value>,
    container: Option<Value>,
    web_search_options: Option<Value>,
    prompt: Option<Value>,
    audio: Option<Value>,
    service_tier: Option<String>,
    speed: Option<String>,
    inference_geo: Option<String>,
    fallbacks: Option<Value>,
    max_tokens: Option<u64>,
    max_output_tokens: Option<u64>,
    max_completion_tokens: Option<u64>,
    n: Option<u64>,
}

#[derive(Deserialize)]
struct RequestedTool {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    tools: Vec<RequestedTool>,
}

impl RequestedTool {
    /// The first kind that the provider would run itself: for a fee, and with a network of its own.
    fn hosted(&self) -> Option<&str> {
        const LOCAL: [&str; 6] = ["function", "custom", "namespace", "local_shell", "apply_patch", "tool_search"];
        const LOCAL_DATED: [&str; 5] = ["bash_", "text_editor_", "computer_", "memory_", "tool_search_tool_"];
        let is_local = |kind: &str| LOCAL.contains(&kind) || LOCAL_DATED.iter().any(|start| kind.starts_with(start));
        self.kind
            .as_deref()
            .filter(|kind| !is_local(kind))
            .or_else(|| self.tools.iter().find_map(RequestedTool::hosted))
    }
}

fn is_given(value: &Option<Value>) -> bool {
    value.as_ref().is_some_and(|value| !value.as_array().is_some_and(Vec::is_empty))
}

impl ModelRequest {
    pub(super) fn parse(route: Route, body: Bytes) -> Result<Self, BadModelRequest> {
        let fields: RequestFields = serde_json::from_slice(&body)?;
        if let Some(kind) = fields.tools.iter().flatten().find_map(RequestedTool::hosted) {
            return Err(BadModelRequest::HostedTool(kind.to_owned()));
        }
        let unmetered = [
            ("background", fields.background == Some(true)),
            ("mcp_servers", is_given(&fields.mcp_servers)),
            ("container", is_given(&fields.container)),
            ("web_search_options", is_given(&fields.web_search_options)),
            ("prompt", is_given(&fields.prompt)),
            ("audio", is_given(&fields.audio)),
        ];
        if let Some((option, _)) = unmetered.iter().find(|(_, given)| *given) {
            return Err(BadModelRequest::Unmetered(option));
        }
        let beyond = |value: &Option<String>, usual: &[&str]| value.as_deref().is_some_and(|it| !usual.contains(&it));
        let surcharges = [
            ("service_tier", beyond(&fields.service_tier, &["auto", "default", "flex", "standard_only"])),
            ("speed", beyond(&fields.speed, &["standard"])),
            ("inference_geo", beyond(&fields.inference_geo, &["global"])),
            ("fallbacks", is_given(&fields.fallbacks)),
        ];
        let most_output = fields.max_tokens.max(fields.max_output_tokens).max(fields.max_completion_tokens);
        let streams = fields.stream == Some(true);
        Ok(Self {
            route,
            model: fields.model,
            surcharge: surcharges.into_iter().find_map(|(option, given)| given.then_some(option)),
            most_output: most_output.map(|most| most.saturating_mul(fields.n.unwrap_or(1).max(1))),
            streams,
            body: if streams && route == Route::Chat { with_usage(&body)? } else { body },
        })
    }
}

/// A chat stream reports its usage only when asked to.
fn with_usage(body: &[u8]) -> Result<Bytes, serde_json::Error> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(body)?;
    let given = fields.get("stream_options").map_or("null", |options| options.get());
    let mut options = serde_json::from_str::<Option<serde_json::Map<String, Value>>>(given)?.unwrap_or_default();
    options.insert("include_usage".into(), true.into());
    let options = serde_json::value::to_raw_value(&options)?;
    fields.insert("stream_options".into(), &options);
    serde_json::to_vec(&fields).map(Bytes::from)
}
