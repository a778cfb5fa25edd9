//! `baton fix`, `answer`, `approve`, `reject` and `resolve`: what a person tells a waiting node.

use baton_proto::{
    Digest,
    api::{Decision, Verb},
};
use clap::Args;

use super::{
    Context,
    names::{FoundNode, NodeName},
};
use crate::{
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
    send(cx, found, verb, message, digest).await
}

pub(super) async fn send(
    cx: &mut Context,
    found: FoundNode,
    verb: Verb,
    message: Option<String>,
    digest: Option<Digest>,
) -> Result<Exit> {
    if matches!(verb, Verb::Approve | Verb::Resolve) {
        super::contract::check_connector(cx, &found).await?;
    }
    let out = cx.out;
    let FoundNode { run, node, .. } = found;
    let session = cx.session(StateAccess::Work).await?;
    let decision = Decision { message, digest };
    let mut outage = Outage::default();
    // A decision that may have arrived is never sent again: by then the node may be waiting for another.
    while let Err(error) = session.client().decide(&run, &node, verb, &decision).await {
        match error.kind {
            _ if error.was_not_sent() => session.recover(error, &mut outage).await?,
            Kind::Unreachable => return Err(error.hint(format!("it may have been recorded; see `baton status {run}`"))),
            Kind::Conflict => return Err(error.hint(format!("see `baton why {run} {}`", show::word(&node)))),
            _ => return Err(error),
        }
    }
    output::note(format_args!("{node}: {verb} is recorded"));
    if session.is_local() {
        return follow::to_the_end(session, &run, out).await;
    }
    let view = session.call(async |client| client.run(&run).await).await?;
    out.result(&view, || report::heading(&view))?;
    Ok(Exit::Success)
}
