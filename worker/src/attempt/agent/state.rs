//! What an agent's work and its review share within one attempt.

use baton_proto::Failure;

use crate::{
    attempt::{AttemptContext, Machine, command::Env, grants::Granted, network::Egress, staged::StagedSandbox},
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
        self.granted.environment(self.machine, self.context, &staged.sandbox).await
    }
}
