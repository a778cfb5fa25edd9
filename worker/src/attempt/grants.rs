//! Checks what a node asks for against what the worker's operator granted.

use baton_proto::{
    Failure,
    abilities::{Requirement, requirements, secret_spellings},
};

use super::{AttemptContext, Machine};
use crate::{Secret, probe::granted_abilities, workspace::Secrets};

pub(super) struct Granted {
    /// The node's secrets by name, in the plan's order.
    secrets: Vec<(String, Secret)>,
    /// The node's secrets and the worker's model keys. Nothing that is sealed may contain them.
    pub hidden: Secrets,
}

impl Granted {
    pub fn secrets(&self) -> impl Iterator<Item = (&str, &str)> {
        self.secrets.iter().map(|(name, value)| (name.as_str(), value.expose()))
    }
}

/// Refuses before anything has started. From here on, the log masks the node's secrets and the model keys.
pub(super) fn admit(machine: &Machine, context: &AttemptContext) -> Result<Granted, Failure> {
    let AttemptContext { task, .. } = context;
    let settings = &machine.config.settings;
    let granted = granted_abilities(&machine.config);
    for requirement in requirements(&task.node, task.manifest.step.as_deref()) {
        match &requirement {
            // The sandbox, the gateway and the connector each check their own, and know more of the cause.
            Requirement::Engine | Requirement::Model(_) | Requirement::Connector(_) => {}
            _ if granted.meets(&requirement) => {}
            _ => return Err(granted.refusal(&requirement)),
        }
    }
    // Only a merge that does not run its fixer can lack one of these here.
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
