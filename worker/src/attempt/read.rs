//! A `read` node: calls to a connector's read tools, sealed as evidence.

use std::time::Duration;

use baton_proto::{Blob, Code, Failure, abilities::Requirement, effect::EvidenceItem, plan::Read, text};

use super::{AttemptContext, Machine};
use crate::connector::Connector;

pub(super) async fn perform(
    machine: &Machine,
    context: &AttemptContext,
    read: &Read,
    fixture: &mut bool,
) -> Result<Blob, Failure> {
    let connector = connector(machine, context, &read.connector, fixture)?;
    let log_item = |id: &str, item: &EvidenceItem| {
        context.log.note(format_args!("read {} with {}", text::line(id), text::line(&item.tool)));
        for gap in &item.gaps {
            context.log.note(format_args!("warning: {} is not whole: {gap}", text::line(id)));
        }
    };
    let evidence = in_time(context, connector.read(read, context.task.values(), log_item)).await?;
    context.store(evidence.to_bytes()).await
}

/// Finds the node's connector, and labels the attempt if the connector is a fixture.
pub(super) fn connector<'a>(
    machine: &'a Machine,
    context: &AttemptContext,
    name: &str,
    fixture: &mut bool,
) -> Result<&'a Connector, Failure> {
    let refusal = || Failure::new(Code::NotGranted, Requirement::Connector(name.to_owned()).advice());
    let connector = machine.config.connectors.get(name).ok_or_else(refusal)?;
    *fixture = connector.is_fixture();
    if *fixture {
        context.log.note(format_args!("FIXTURE: connector {name} only pretends, and reaches no real system"));
    }
    Ok(connector)
}

/// Drops `work` at the node's timeout, or when the attempt is told to stop.
pub(super) async fn in_time<T>(
    context: &AttemptContext,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let limit = Duration::from_millis(context.task.node.timeout_ms);
    context.stop.unless_raised(tokio::time::timeout(limit, work)).await?.unwrap_or_else(|_| {
        let limit = humantime::format_duration(limit);
        let what = if context.task.manifest.merge.is_some() { "the merge" } else { "the connector's work" };
        Err(Failure::new(Code::Timeout, format!("{what} did not end within the node's `timeout` of {limit}")))
    })
}
