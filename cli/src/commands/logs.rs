//! `baton logs`: prints one attempt's log, or follows a node through all of its attempts.

use std::{num::NonZeroU32, time::Duration};

use baton_proto::{
    NodeId, RunId,
    api::{Cause, NodeDetail, NodeStatus, NodeView, WaitReason},
};
use clap::Args;

use super::{
    Context,
    child_node::Reading,
    from_bundle::BundleKey,
    names::{FoundNode, NodeName},
};
use crate::{
    bundle_file::OpenBundle,
    client::{Client, LogRead},
    error::{Error, Exit, Kind, Result},
    output,
    session::{Outage, Session, StateAccess},
    show::{self, filter::Colours, payload::Payload},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// For how many polls a run may be without a process, as it is while the local state changes hands.
const MAX_DORMANT_POLLS: u32 = 10;

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    node: NodeName,
    /// Keep printing until the node ends or waits for a person, across its retries
    #[arg(long, short)]
    follow: bool,
    /// Print only this attempt, counting from 1 [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<NonZeroU32>,
    #[command(flatten)]
    key: BundleKey,
}

pub(super) async fn logs(cx: &mut Context, args: &Logs) -> Result<Exit> {
    let out = cx.out;
    args.key.open(cx, &args.node.run).await?;
    let found = args.node.find(cx).await?;
    let reading = Reading { is_wanted: has_news, ..Reading::result("logs") };
    let FoundNode { run, node, detail } = reading.node(cx, found).await?;
    let attempt = args.attempt.map_or(detail.node.attempts.max(1), NonZeroU32::get);
    let mut log = LogPrinter { run, node, attempt, shown: 0, payload: Payload::new(out, Colours::Keep) };
    if let Some(bundle) = &cx.bundle {
        log.copy_bundled(bundle, &detail).await?;
        return log.payload.finish().map(|()| Exit::Success);
    }
    let session = cx.session(StateAccess::Read).await?;
    if args.follow {
        log.follow(session, detail, args.attempt).await?;
    } else if attempt > detail.node.attempts {
        log.copy_reused(session, &detail).await?;
    } else {
        session.call(async |client| log.copy(client, LogRead::SoFar).await).await?;
    }
    log.payload.finish()?;
    Ok(Exit::Success)
}

/// Whether this is a node whose log tells why its run has not succeeded.
fn has_news(node: &NodeView) -> bool {
    match node.status {
        NodeStatus::Failed => !node.failure_allowed,
        NodeStatus::Waiting => node.waiting.as_ref().is_some_and(|waiting| waiting.reason != WaitReason::Approval),
        status => status == NodeStatus::Running,
    }
}

struct LogPrinter {
    run: RunId,
    node: NodeId,
    attempt: u32,
    /// How many bytes of this attempt's log have been printed.
    shown: usize,
    payload: Payload,
}

impl LogPrinter {
    /// Prints what has not been printed yet.
    async fn copy(&mut self, client: &Client, read: LogRead) -> Result<()> {
        let mut body = client.log(&self.run, &self.node, self.attempt, read).await?;
        let mut old = self.shown;
        while let Some(chunk) = body.chunk().await? {
            let new = &chunk[old.min(chunk.len())..];
            old = old.saturating_sub(chunk.len());
            self.payload.put(new)?;
            self.shown += new.len();
        }
        Ok(())
    }

    async fn copy_bundled(&mut self, bundle: &OpenBundle, detail: &NodeDetail) -> Result<()> {
        let log = match detail.history.get(self.attempt as usize - 1) {
            Some(attempt) => attempt.log.map(|log| log.blob),
            None => self.require_reused(detail).map(|()| detail.products.get("log").copied())?,
        };
        let unsealed =
            || format!("attempt {} of {} was lost or had not ended, so it sealed no log", self.attempt, self.node);
        let log = log.ok_or_else(|| Error::new(Kind::NotFound, unsealed()))?;
        bundle.copy(log, &mut self.payload).await
    }

    async fn copy_reused(&mut self, session: &mut Session, detail: &NodeDetail) -> Result<()> {
        self.require_reused(detail)?;
        self.attempt = 0;
        session.call(async |client| self.copy(client, LogRead::SoFar).await).await
    }

    /// Handles an attempt that was never made. Only a node that was reused has a log then.
    fn require_reused(&self, detail: &NodeDetail) -> Result<()> {
        if detail.node.items.is_some() {
            let error =
                Error::new(Kind::NotFound, format!("{} has a `for_each`, so each item has its own log", self.node));
            return Err(error.hint(format!("baton logs {} '{}[ITEM]'", self.run, self.node)));
        }
        let Some(run) = detail.node.reused_from.as_ref().filter(|_| self.attempt == 1) else {
            return Err(self.never_ran(detail));
        };
        output::note(format_args!("{} was reused, so this is its log from run {run}", self.node));
        Ok(())
    }

    /// Follows the node through its retries, unless `only` names one attempt.
    async fn follow(&mut self, session: &mut Session, mut detail: NodeDetail, only: Option<NonZeroU32>) -> Result<()> {
        let first = self.attempt;
        let mut outage = Outage::default();
        let mut dormant_for = 0;
        loop {
            let is_idle = detail.node.status.has_ended() || detail.node.status == NodeStatus::Waiting;
            if self.attempt <= detail.node.attempts {
                match self.follow_attempt(session.client(), &mut detail, &mut outage).await {
                    Ok(true) if only.is_some() => return Ok(()),
                    Ok(true) => {
                        (self.attempt, self.shown) = (self.attempt + 1, 0);
                        continue;
                    }
                    Ok(false) => {}
                    Err(error) => session.recover(error, &mut outage).await?,
                }
            } else if is_idle {
                return if self.attempt == first { self.copy_reused(session, &detail).await } else { Ok(()) };
            }
            dormant_for = if detail.why.cause == Cause::Dormant { dormant_for + 1 } else { 0 };
            if dormant_for > MAX_DORMANT_POLLS {
                return Err(Error::new(Kind::Unreachable, &detail.why.message));
            } else if dormant_for > 0 {
                session.reconnect().await?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            detail = self.detail(session).await?;
        }
    }

    /// Follows one attempt, and returns whether it is over and all of its log is printed.
    async fn follow_attempt(&mut self, client: &Client, detail: &mut NodeDetail, outage: &mut Outage) -> Result<bool> {
        let attempt = self.attempt;
        let shown_before = self.shown;
        let copied = self.copy(client, LogRead::Follow).await;
        if self.shown > shown_before {
            outage.end();
        }
        let is_missing = match copied {
            Err(error) if error.kind == Kind::NotFound => true,
            copied => copied.map(|()| false)?,
        };
        *detail = client.node(&self.run, &self.node).await?;
        let Some(ended) = detail.history.get(attempt as usize - 1).filter(|it| it.ended_at.is_some()) else {
            return Ok(false);
        };
        match ended.log {
            None => {}
            // The live stream may have closed early, and the attempt ended since.
            Some(log) if log.cut.is_none() && (self.shown as u64) < log.blob.size => {
                self.copy(client, LogRead::SoFar).await?
            }
            Some(_) if is_missing => self.copy(client, LogRead::SoFar).await?,
            Some(log) if log.cut.is_some() && shown_before > 0 => {
                output::warn("the log was cut while the connection was down; without -f you get it as it was sealed");
            }
            Some(_) => {}
        }
        if let Some(error) = &ended.error {
            output::note(format_args!("--- attempt {attempt} ended ({}): {error}", error.code));
        }
        Ok(true)
    }

    async fn detail(&self, session: &mut Session) -> Result<NodeDetail> {
        session.call(async |client| client.node(&self.run, &self.node).await).await
    }

    fn never_ran(&self, detail: &NodeDetail) -> Error {
        let message = match detail.node.attempts {
            0 => format!("{} has not run, so it has no log", self.node),
            had => format!("{} has had {}, not {}", self.node, show::count(had.into(), "attempt"), self.attempt),
        };
        Error::new(Kind::NotFound, message).hint(&detail.why.message)
    }
}
