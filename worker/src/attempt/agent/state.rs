//! What an agent's work and its review share within one attempt.

use baton_proto::Failure;

use crate::{
    attempt::{
        AttemptContext, Machine,
        command::{self, Env},
        grants::Granted,
        network::{self, Egress},
        staged::StagedSandbox,
    },
    gateway::Gateway,
};

pub(super) struct AgentAttempt<'a> {
    pub machine: &'a Machine,
    pub context: &'a AttemptContext,
    pub granted: Granted,
    pub gateway: Gateway<'a>,
}

impl AgentAttempt<'_> {
    /// The variables and the proxy that the agent, its `setup` and its reviewer are given.
    pub async fn environment(&self, staged: &StagedSandbox) -> Result<(Env, Egress), Failure> {
        let Self { machine, context, granted, .. } = self;
        let mut env = command::environment(&context.task, &staged.sandbox);
        env.extend(granted.secrets().map(|(name, value)| (name.to_owned(), value.to_owned())));
        let egress = network::open(machine, context, &staged.sandbox, &context.task.node.network, &mut env).await?;
        Ok((env, egress))
    }
}
