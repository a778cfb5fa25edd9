//! An agent's span, as OpenTelemetry's GenAI conventions describe it. No prompt or output goes in it.

use std::sync::Arc;

use baton_backends::telemetry::{self, KeyValue};
use baton_proto::{
    Code, Usage,
    plan::{Agent, Program},
};
use tracing::Span;

use crate::gateway::SpendAccount;

/// Describes the span when it is dropped, so that an agent that is cut short has its tokens too.
pub(super) struct Invocation<'a> {
    span: Span,
    agent: &'a Agent,
    account: Arc<SpendAccount>,
    /// An agent and its reviewer share the account.
    before: Usage,
}

impl<'a> Invocation<'a> {
    pub fn begin(agent: &'a Agent, account: Arc<SpendAccount>) -> Self {
        Self { span: Span::current(), agent, before: account.usage(), account }
    }

    pub fn fail(&self, code: Code) {
        telemetry::fail_span(&self.span, code);
    }
}

impl Drop for Invocation<'_> {
    fn drop(&mut self) {
        let agent = self.agent;
        let after = self.account.usage();
        let used = |name: &'static str, count: fn(&Usage) -> u64| {
            KeyValue::new(name, i64::try_from(count(&after).saturating_sub(count(&self.before))).unwrap_or(i64::MAX))
        };
        let provider = match agent.program {
            Program::ClaudeCode => Some("anthropic"),
            Program::Codex => Some("openai"),
            Program::Command { .. } => None,
        };
        let mut attributes = vec![
            KeyValue::new("gen_ai.operation.name", "invoke_agent"),
            // The conventions count cached tokens as input, and Baton's own counts do not overlap.
            used("gen_ai.usage.input_tokens", |usage| usage.tokens() - usage.output_tokens),
            used("gen_ai.usage.output_tokens", |usage| usage.output_tokens),
            used("gen_ai.usage.cache_read.input_tokens", |usage| usage.cache_read_tokens),
            used("gen_ai.usage.cache_creation.input_tokens", |usage| usage.cache_write_tokens),
            used("baton.usage.micro_usd", |usage| usage.micro_usd),
        ];
        attributes.extend(provider.map(|provider| KeyValue::new("gen_ai.provider.name", provider)));
        attributes.extend(agent.model.clone().map(|model| KeyValue::new("gen_ai.request.model", model)));
        telemetry::describe_span(&self.span, format!("invoke_agent {}", agent.name), attributes);
    }
}
