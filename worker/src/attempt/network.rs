//! Gives a sandbox the hosts that its node lists, and no others.

use baton_proto::{Failure, Isolation};
use tokio_util::task::AbortOnDropHandle;

use super::{AttemptContext, Machine, command::Env};
use crate::{
    proxy::{Access, Proxy, ProxyClient},
    sandbox::Sandbox,
};

/// A sandbox's running proxy, if it has one. Dropping this closes the proxy, and every connection through it.
pub(super) struct Egress {
    _proxy: Option<AbortOnDropHandle<()>>,
}

/// Adds the proxy's variables to `env`. With no hosts, there is no proxy.
pub(super) async fn open(
    machine: &Machine,
    context: &AttemptContext,
    sandbox: &Sandbox,
    hosts: &[String],
    env: &mut Env,
) -> Result<Egress, Failure> {
    if hosts.is_empty() {
        return Ok(Egress { _proxy: None });
    }
    if *sandbox.isolation() == Isolation::None {
        context.log.note("network: with no image, only programs that choose to use the proxy are held to `network`");
    }
    let proxy = Proxy::new(Access::new(hosts, &machine.config.settings.network)?, context.log.clone());
    let listener = sandbox.listen().await?;
    let client = if context.task.node.agent().is_some() { ProxyClient::Agent } else { ProxyClient::Command };
    env.extend(proxy.environment(listener.port(), client));
    let serve = async move {
        // The command that runs in the sandbox reports its loss.
        let error = listener.serve(|connection| proxy.serve(connection)).await;
        tracing::debug!(%error, "the proxy's sandbox ended");
    };
    Ok(Egress { _proxy: Some(AbortOnDropHandle::new(tokio::spawn(serve))) })
}
