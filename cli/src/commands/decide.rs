//! `baton fix`, `answer`, `approve`, `reject` and `resolve`: what a person tells a waiting node.

use baton_proto::{
    Digest, RunId,
    api::{Decision, RunSummary, Verb},
};
use clap::Args;

use super::{
    Context, child_node,
    names::{FoundNode, NodeName},
};
use crate::{
    client::Client,
    error::{Exit, Kind, Result},
    follow, output,
    session::{Outage, StateAccess},
    show::{self, report},
};

#[derive(Args)]
pub struct Comment {
    #[command(flatten)]
    pub node: NodeName,
    /// A comment, which is logged. With `fix`, the agent reads it too
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    pub message: Option<String>,
}

#[derive(Args)]
pub struct AnswerArgs {
    #[command(flatten)]
    pub node: NodeName,
    /// The answer
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    pub message: String,
}

#[derive(Args)]
pub struct Reject {
    #[command(flatten)]
    pub said: Comment,
    /// Reject only if this is the contract that waits
    #[arg(long)]
    pub digest: Option<Digest>,
}

pub(super) async fn decide(
    cx: &mut Context,
    node: &NodeName,
    verb: Verb,
    message: Option<String>,
    digest: Option<Digest>,
) -> Result<Exit> {
    let found = node.find(cx).await?;
    let named = found.run.clone();
    let found = child_node::waiting(cx, found, verb, digest).await?;
    send(cx, &named, found, verb, Decision { message, digest }).await
}

/// `named` is the run that the person named, which is the node's own or one above it.
pub(super) async fn send(
    cx: &mut Context,
    named: &RunId,
    found: FoundNode,
    verb: Verb,
    decision: Decision,
) -> Result<Exit> {
    if matches!(verb, Verb::Approve | Verb::Resolve) {
        super::contract::check_connector(cx, &found).await?;
    }
    let FoundNode { run, node, .. } = &found;
    let sent = send_once(cx, run, async |client| client.decide(run, node, verb, &decision).await).await;
    sent.map_err(|error| match error.kind {
        Kind::Conflict => error.hint(format!("see `baton why {run} {}`", show::word(node))),
        _ => error,
    })?;
    output::note(format_args!("{node}: {verb} is recorded"));
    carry_on(cx, named).await
}

/// A decision that may have arrived is never sent again: by then the node may be waiting for another.
pub(super) async fn send_once(
    cx: &mut Context,
    run: &RunId,
    mut request: impl AsyncFnMut(&Client) -> Result<RunSummary>,
) -> Result<()> {
    let session = cx.session(StateAccess::Work).await?;
    let mut outage = Outage::default();
    while let Err(error) = request(session.client()).await {
        match error.kind {
            _ if error.was_not_sent() => session.recover(error, &mut outage).await?,
            Kind::Unreachable => return Err(error.hint(format!("it may have been recorded; see `baton status {run}`"))),
            _ => return Err(error),
        }
    }
    Ok(())
}

/// Prints how the run stands after a decision. A local run is followed first, as no other process may carry it on.
pub(super) async fn carry_on(cx: &mut Context, run: &RunId) -> Result<Exit> {
    let out = cx.out;
    let session = cx.session(StateAccess::Work).await?;
    if session.is_local() {
        return follow::to_the_end(session, run, out).await;
    }
    let view = session.call(async |client| client.run(run).await).await?;
    out.result(&view, || report::heading(&view))?;
    Ok(Exit::Success)
}
