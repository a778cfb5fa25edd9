//! Follows a run until nothing more can happen without a person, through restarts and changes of holder.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use baton_proto::{
    Code, NodeId, RunId,
    api::{Cause, NodeStatus, NodeView, RunStatus, RunView},
};
use tokio::time::{Instant, MissedTickBehavior};

use crate::{
    client::{Client, LogRead},
    error::{Error, Exit, Kind, Result, Transient},
    output::{self, Output},
    session::{Outage, Session},
    show::{
        children::ChildTable,
        filter::{Colours, Filter},
        progress::ProgressDisplay,
        report,
    },
};

const REDRAW: Duration = Duration::from_millis(100);
/// How long a node sits ready before the coordinator is asked why, and between such requests.
const STALL: Duration = Duration::from_secs(3);
/// How many failed nodes have the end of their log shown, and how much of it.
const TAILS: usize = 5;
const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 4096;
/// How many failed nodes are asked what they blame.
const MERGES: usize = 50;

/// Follows the run, prints how it stands, and gives that as the exit code.
pub async fn to_the_end(session: &mut Session, run: &RunId, out: Output) -> Result<Exit> {
    let view = follow(session, run).await?;
    let mut tails = BTreeMap::new();
    for (name, node) in view.nodes.iter().filter(|(_, node)| node.status == NodeStatus::Failed).take(TAILS) {
        match failed_tail(session.client(), run, name, node).await {
            Ok(tail) => drop(tails.insert(name.clone(), tail)),
            Err(error) if error.kind == Kind::NotFound => drop(tails.insert(name.clone(), String::new())),
            Err(error) => output::warn(format_args!("cannot show the log of {name}: {}", error.message)),
        }
    }
    let attention = report::attention(&view, &tails) + &redo(session.client(), &view).await;
    if out.json {
        output::raw_note(&attention);
    }
    let nodes = || report::nodes(&view) + &ChildTable::of(&view).shortened(&view) + &report::handoffs(&view);
    out.result(&view, || format!("{}{attention}\n{}", nodes(), report::heading(&view)))?;
    crate::links::waiting(session, &view);
    Ok(view.summary.status.into())
}

/// The command that redoes what the run's failed merges blame, if they blame anything.
pub async fn redo(client: &Client, run: &RunView) -> String {
    let mut reports = Vec::new();
    let may_be_merge = |code| {
        use Code::*;
        matches!(code, Conflict | VerifyFailed | Unverified | ReviewFailed | OutsideWrites | NoChange)
    };
    let failed = run.nodes.iter().filter(|(name, node)| node.status == NodeStatus::Failed && name.item().is_none());
    for (name, _) in failed.filter(|(_, node)| node.error.iter().any(|error| may_be_merge(error.code))).take(MERGES) {
        match client.node(&run.summary.id, name).await {
            Ok(detail) => reports.extend(detail.merge),
            Err(error) => output::warn(format_args!("cannot tell what {name} blames: {}", error.message)),
        }
    }
    report::redo(&run.summary.id, &reports)
}

pub async fn follow(session: &mut Session, run: &RunId) -> Result<RunView> {
    session.set_following(run);
    let mut follower = Follower { view: None, progress: ProgressDisplay::start(), stalls: Stalls::default() };
    let mut outage = Outage::default();
    loop {
        let client = session.client().clone();
        let is_local = session.is_local();
        let watch = async {
            if is_local {
                resume(&client, run).await?;
            }
            follower.watch(&client, run, &mut outage).await
        };
        let watched = tokio::select! {
            watched = watch => watched,
            error = session.failed() => Err(error),
        };
        match watched {
            Ok(view) => return Ok(view),
            Err(error) => session.recover(error, &mut outage).await.map_err(|error| match error.kind {
                Kind::Unreachable => error.hint(format!("the run is not lost; to follow it again: baton resume {run}")),
                _ => error,
            })?,
        }
    }
}

/// A local holder carries on only the runs that it is asked to, and the holder may have just changed.
async fn resume(client: &Client, run: &RunId) -> Result<()> {
    match client.resume(run).await {
        Err(error) if error.kind != Kind::Conflict => Err(error),
        _ => Ok(()),
    }
}

struct Follower {
    view: Option<RunView>,
    progress: ProgressDisplay,
    stalls: Stalls,
}

impl Follower {
    async fn watch(&mut self, client: &Client, run: &RunId, outage: &mut Outage) -> Result<RunView> {
        let mut watch = client.watch(run).await?;
        let mut redraw = tokio::time::interval(REDRAW);
        redraw.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let began = Instant::now();
        loop {
            tokio::select! {
                next = watch.next() => {
                    let closed = || Error::transient(Transient::Unavailable, "the coordinator stopped reporting on the run");
                    self.merge(next?.ok_or_else(closed)?);
                    if let Some(view) = self.view.take_if(|view| view.summary.status != RunStatus::Running) {
                        return Ok(view);
                    }
                }
                _ = redraw.tick() => {
                    let Some(view) = &self.view else { continue };
                    // A watch that closes after its first line is no sign of health.
                    if began.elapsed() > Duration::from_secs(1) {
                        outage.end();
                    }
                    self.progress.draw(view);
                    self.stalls.explain_one(client, view).await;
                }
            }
        }
    }

    fn merge(&mut self, update: RunView) {
        let empty = || RunView { summary: update.summary.clone(), nodes: Default::default() };
        let view = self.view.get_or_insert_with(empty);
        view.summary = update.summary;
        for (name, node) in update.nodes {
            let (index, before) = view.nodes.insert_full(name.clone(), node);
            let node = &view.nodes[index];
            self.progress.changed(index, &name, before.as_ref(), node);
            let is_new = before.is_none_or(|before| (before.status, before.attempts) != (node.status, node.attempts));
            if is_new && may_stall(node) {
                self.stalls.due.push_back((Instant::now() + STALL, index, node.attempts));
            }
        }
    }
}

/// A `plan` node is running all the while that a node of its child is ready and cannot start.
fn may_stall(node: &NodeView) -> bool {
    if node.plan { node.status == NodeStatus::Running && node.run.is_some() } else { node.status == NodeStatus::Ready }
}

/// Says why nodes that are ready do not start.
#[derive(Default)]
struct Stalls {
    /// Each entry has the time to ask, the node's index in the plan, and its number of attempts.
    due: VecDeque<(Instant, usize, u32)>,
    /// The cause last given for each node or pool.
    said: HashMap<String, Cause>,
}

impl Stalls {
    async fn explain_one(&mut self, client: &Client, run: &RunView) {
        while let Some((_, index, attempts)) = self.due.pop_front_if(|(when, ..)| *when <= Instant::now()) {
            let Some((name, node)) = run.nodes.get_index(index) else { continue };
            if !may_stall(node) || node.attempts != attempts {
                continue;
            }
            self.due.push_back((Instant::now() + STALL, index, attempts));
            // The watch notices a coordinator that is gone.
            if let Ok(Ok(detail)) = tokio::time::timeout(STALL, client.node(&run.summary.id, name)).await
                && self.is_news(name, &detail.why.cause)
            {
                output::note(&detail.why.message);
                if let Cause::NoWorker { pool } = &detail.why.cause {
                    output::note(format_args!("  a worker takes it if its setting worker.pools has {pool}"));
                }
            }
            return;
        }
    }

    /// What holds a whole pool back is said once, however many nodes wait.
    fn is_news(&mut self, node: &NodeId, cause: &Cause) -> bool {
        let subject = match cause {
            Cause::NoWorker { pool } | Cause::Queued { pool, .. } => format!("pool {pool}"),
            Cause::Lock { lock, .. } => format!("lock {lock}"),
            Cause::Budget | Cause::Dormant => "the run".to_owned(),
            Cause::Backoff { .. } => format!("node {node}"),
            _ => return false,
        };
        self.said.insert(subject, cause.clone()).as_ref() != Some(cause)
    }
}

/// For a `plan` node, the log is that of the first node that failed its child.
async fn failed_tail(client: &Client, run: &RunId, name: &NodeId, node: &NodeView) -> Result<String> {
    let mut failed = (run.clone(), name.clone(), node.clone());
    while let Some(child) = failed.2.run.take() {
        let is_at_fault =
            |node: &NodeView| node.status == NodeStatus::Failed && !node.failure_allowed && node.items.is_none();
        let Some((name, node)) = client.run(&child).await?.nodes.into_iter().find(|(_, node)| is_at_fault(node)) else {
            break;
        };
        failed = (child, name, node);
    }
    let (run, name, node) = failed;
    tail(client, &run, &name, node.attempts).await
}

async fn tail(client: &Client, run: &RunId, node: &NodeId, attempt: u32) -> Result<String> {
    let mut end = Vec::new();
    if attempt > 0 {
        let mut log = client.log(run, node, attempt, LogRead::SoFar).await?;
        while let Some(chunk) = log.chunk().await? {
            end.extend_from_slice(&chunk);
            end.drain(..end.len().saturating_sub(TAIL_BYTES));
        }
    }
    let mut filter = Filter::new(Colours::Drop);
    let text = filter.push(&end) + &filter.finish();
    let lines: Vec<&str> = text.lines().collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_said_once_for_all_the_nodes_it_holds_and_again_when_it_changes() {
        let mut stalls = Stalls::default();
        let pool = baton_proto::Pool::default;
        let [a, b]: [NodeId; 2] = ["a", "b"].map(|name| name.parse().unwrap());
        assert!(stalls.is_news(&a, &Cause::Queued { pool: pool(), slots: 2, excluded: Vec::new(), awaited: None }));
        assert!(!stalls.is_news(&b, &Cause::Queued { pool: pool(), slots: 2, excluded: Vec::new(), awaited: None }));
        assert!(stalls.is_news(&b, &Cause::NoWorker { pool: pool() }));
        assert!(!stalls.is_news(&a, &Cause::Running { worker: "w".into() }));
    }
}
