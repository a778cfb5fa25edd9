//! Finds out what this worker can do, for its enrolment.

use baton_proto::abilities::{Abilities, ModelProvider, Requirement};

use crate::{Error, WorkerConfig, gateway::Upstreams, probe::granted_abilities, sandbox::Sandboxes};

pub(super) async fn discover(config: &WorkerConfig, sandboxes: &Sandboxes) -> Result<Abilities, Error> {
    let mut abilities = granted_abilities(config);
    for connector in config.connectors.iter() {
        let name = connector.name().to_owned();
        connector.declare_bounds(&mut abilities);
        match connector.check_secrets() {
            Ok(()) => drop(abilities.connectors.insert(name)),
            Err(fault) => drop(abilities.faults.insert(Requirement::Connector(name).to_string(), fault.message)),
        }
    }
    let upstreams = Upstreams::new(config.settings.gateway.clone());
    for provider in [ModelProvider::Anthropic, ModelProvider::OpenAi] {
        let requirement = Requirement::Model(provider);
        match upstreams.get(provider) {
            Ok(_) => drop(abilities.models.insert(provider.name().to_owned())),
            // That there is no key goes without saying.
            Err(fault) if fault == abilities.refusal(&requirement) => {}
            Err(fault) => drop(abilities.faults.insert(requirement.to_string(), fault.message)),
        }
    }
    let engine = sandboxes.check_engine().await;
    abilities.capacity = engine.as_ref().ok().map(|size| config.capacity(*size));
    abilities.set_engine_fault(engine.err().map(|error| error.to_string()));
    for limit in &config.settings.limits.unenforced {
        tracing::warn!(%limit, "containers run without this limit, as worker.limits.unenforced says");
    }
    // In local mode the node that needs one of these gives the cause, and most runs need none.
    for (missing, cause) in abilities.faults.iter().filter(|_| !config.allow_host_run) {
        tracing::warn!(missing, cause, "this worker takes no node that needs what is missing");
    }
    abilities.check_size().map_err(|error| Error::Setting(error.to_string()))?;
    Ok(abilities)
}
