//! Gives a sandbox the hosts that its node lists, and no others.

use baton_proto::{Failure, Isolation};
use tokio_util::task::AbortOnDropHandle;

use super::{AttemptContext, Machine, command::Env};
use crate::{
    proxy::{Access, Proxy, ProxyClient, Upstream},
    sandbox::Sandbox,
};

/// Every JVM reads this variable, and none reads `https_proxy`.
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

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
    let settings = &machine.config.settings;
    let upstream = settings.proxy.clone().map(|url| Upstream { url, bypassed: settings.no_proxy.clone() });
    let proxy = Proxy::new(Access::new(hosts, &settings.network)?, upstream, context.log.clone());
    let listener = sandbox.listen().await?;
    let client = if context.task.node.agent().is_some() { ProxyClient::Agent } else { ProxyClient::Command };
    env.extend(proxy.environment(listener.port(), client));
    let java = [own_java_options(machine, sandbox, env).await?, Some(proxy.java_options(listener.port(), client))];
    env.push((JAVA_OPTIONS.into(), java.into_iter().flatten().collect::<Vec<_>>().join(" ")));
    let serve = async move {
        // The command that runs in the sandbox reports its loss.
        let error = listener.serve(|connection| proxy.serve(connection)).await;
        tracing::debug!(%error, "the proxy's sandbox ended");
    };
    Ok(Egress { _proxy: Some(AbortOnDropHandle::new(tokio::spawn(serve))) })
}

/// What the node, or else its image, sets the variable to.
async fn own_java_options(machine: &Machine, sandbox: &Sandbox, env: &Env) -> Result<Option<String>, Failure> {
    Ok(match (env.iter().rfind(|(name, _)| name == JAVA_OPTIONS), sandbox.isolation()) {
        (Some((_, options)), _) => Some(options.clone()),
        (None, Isolation::Container { image_id, .. }) => {
            machine.sandboxes.image(image_id).await?.variable(JAVA_OPTIONS).map(str::to_owned)
        }
        (None, Isolation::None) => None,
    })
}
