//! Checks what a node asks for against what the worker's operator granted.

use baton_proto::{
    Failure,
    abilities::{Requirement, requirements, secret_spellings},
};

use super::{
    AttemptContext, Machine,
    command::{self, Env},
    network::{self, Egress},
};
use crate::{Secret, sandbox::Sandbox, workspace::Secrets};

pub(super) struct Granted {
    /// The node's secrets by name, in the plan's order.
    secrets: Vec<(String, Secret)>,
    /// The node's secrets and the worker's model keys. Nothing that is sealed may contain them.
    pub hidden: Secrets,
}

impl Granted {
    /// The variables and the proxy that the work, its `setup` and its reviewer are given.
    pub async fn environment(
        &self,
        machine: &Machine,
        context: &AttemptContext,
        sandbox: &Sandbox,
    ) -> Result<(Env, Egress), Failure> {
        let mut env = command::environment(&context.task, sandbox);
        env.extend(self.secrets.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())));
        let egress = network::open(machine, context, sandbox, &context.task.node.network, &mut env).await?;
        Ok((env, egress))
    }
}

/// Refuses before anything has started. From here on, the log masks the node's secrets and the model keys.
pub(super) fn admit(machine: &Machine, context: &AttemptContext) -> Result<Granted, Failure> {
    let AttemptContext { task, .. } = context;
    let settings = &machine.config.settings;
    let granted = &machine.granted;
    for requirement in requirements(&task.node, task.manifest.step.as_deref()) {
        match &requirement {
            // The sandbox, the gateway and the connector each check their own, and know more of the cause.
            Requirement::Engine | Requirement::Model(_) | Requirement::Connector(_) => {}
            _ if granted.meets(&requirement) => {}
            _ => return Err(granted.refusal(&requirement)),
        }
    }
    // Only a merge that does not run its fixer, and a baseline with no `setup`, can lack one of these here.
    let grant = |name: &String| {
        let value = secret_spellings(name).iter().find_map(|spelling| settings.secrets.get(spelling))?;
        Some((name.clone(), value.clone()))
    };
    let secrets: Vec<_> = task.manifest.secrets.iter().filter_map(grant).collect();
    let own = secrets.iter().map(|(name, value)| (name.as_str(), value.expose()));
    let hidden: Vec<_> = own.chain(machine.upstreams.secrets()).collect();
    context.log.hide(hidden.iter().map(|(_, value)| *value))?;
    Ok(Granted { hidden: Secrets::new(hidden)?, secrets })
}
