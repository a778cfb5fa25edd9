//! The invariants. They are kept from the committed lines and from what workers did, and not by asking the rules.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    api::{NodeStatus, Verb},
    log::{Event, Record},
    plan::{Plan, When, Work},
    run::RunState,
    *,
};

use super::plans;
use crate::engine::batch::LogLine;

#[derive(Default)]
pub struct Checks {
    runs: BTreeMap<RunId, RunRecord>,
    /// A rerun has its first run's targets, so that repeating an effect shows as a second write.
    written: BTreeSet<(String, NodeId)>,
    /// The kind of each committed event, and the version of each log.
    pub kinds: Vec<String>,
    /// What was committed and then lost. Workers may have acted on it.
    lost: LostEvents,
}

#[derive(Default)]
struct LostEvents {
    started: BTreeSet<AttemptId>,
    finished: BTreeSet<AttemptId>,
    approved: BTreeSet<(RunId, NodeId)>,
}

struct RunRecord {
    plan: Plan,
    /// The first root of which the run's own is a rerun, and the nodes on the way down from that.
    first: String,
    live: BTreeMap<NodeId, u32>,
    started: BTreeSet<(NodeId, u32)>,
    finished: BTreeSet<(NodeId, u32)>,
    /// Nodes with a result that counts.
    done: BTreeSet<NodeId>,
    /// Those of them whose patch is not empty.
    changed: BTreeSet<NodeId>,
    /// `plan` nodes whose child is under way.
    delegated: BTreeSet<NodeId>,
    rejected: BTreeSet<NodeId>,
    expanded: BTreeSet<NodeId>,
    approved: BTreeSet<NodeId>,
    ended: bool,
}

/// An invariant that does not hold.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

impl Broken {
    pub fn of(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

pub fn must(holds: bool, fault: impl FnOnce() -> String) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(Broken(fault())) }
}

impl Checks {
    pub fn committed(&mut self, id: &RunId, line: &LogLine) -> Result<(), Broken> {
        let event = Record::parse(line.text.as_bytes()).map_err(Broken::of)?.event;
        let kind = line.text.split_once(r#""event":{""#).and_then(|(_, rest)| rest.split('"').next());
        self.kinds.extend(kind.map(String::from));
        if let Event::Submitted(submission) = event {
            let first = match (submission.parent, submission.rerun) {
                (Some(parent), _) => format!("{}/{}", self.runs[&parent.run].first, parent.node),
                (None, Some(rerun)) => self.runs[&rerun.of].first.clone(),
                (None, None) => id.to_string(),
            };
            let (live, started, finished, done, changed, delegated, rejected, expanded, approved) = Default::default();
            self.runs.insert(
                id.clone(),
                RunRecord {
                    plan: submission.plan,
                    first,
                    live,
                    started,
                    finished,
                    done,
                    changed,
                    delegated,
                    rejected,
                    expanded,
                    approved,
                    ended: false,
                },
            );
            return Ok(());
        }
        let run = self.runs.get_mut(id).ok_or_else(|| Broken::of("an event of no run"))?;
        match event {
            Event::Started(start) => {
                let node = start.node;
                must(!run.done.contains(&node), || format!("{id}/{node} starts after its result"))?;
                must(run.live.insert(node.clone(), start.attempt).is_none(), || {
                    format!("{id}/{node} runs twice at once")
                })?;
                let width = run.plan.nodes[&node.plan_node()].for_each.as_ref().and_then(|each| each.max_parallel);
                let running = run.live.keys().filter(|other| other.plan_node() == node.plan_node()).count();
                must(width.is_none_or(|width| running <= width as usize), || {
                    format!("{id}/{node} is past max_parallel")
                })?;
                run.started.insert((node, start.attempt));
            }
            Event::Lost { node, .. } => drop(run.live.remove(&node)),
            Event::Finished { node, attempt, outcome, .. } => {
                must(run.live.remove(&node) == Some(attempt), || {
                    format!("{id}/{node} has a result of a fenced attempt")
                })?;
                run.finished.insert((node.clone(), attempt));
                let asks = outcome.handoff().is_some_and(|handoff| handoff.document.question.is_some());
                match outcome.effect() {
                    Some(EffectReport::Proposed(offer)) if !offer.requires_approval => drop(run.approved.insert(node)),
                    None | Some(EffectReport::Verified { .. }) if outcome.error.is_none() && !asks => {
                        run.on_done(id, node, Some(&outcome))?;
                    }
                    _ => {}
                }
            }
            Event::Reused(reuse) => {
                run.on_done(id, reuse.node.clone(), reuse.origin().map(|origin| origin.outcome).as_deref())?;
            }
            Event::ChildStarted { node, .. } => {
                run.check_dependencies(id, &node)?;
                run.delegated.insert(node);
            }
            Event::ChildEnded { node, ending } => {
                run.delegated.remove(&node);
                match ending.error {
                    None => run.on_done(id, node, ending.result.as_deref())?,
                    Some(error) => run.rejected.extend((error.code == Code::Rejected).then_some(node)),
                }
            }
            Event::ChildRefused { node, error } => run.rejected.extend((error.code == Code::Rejected).then_some(node)),
            Event::Expanded { node, items, .. } => {
                must(items == plans::items() && run.expanded.insert(node.clone()), || {
                    format!("{id}/{node} lost or doubled an item")
                })?;
            }
            Event::Decided(ruling) if ruling.verb == Verb::Approve => drop(run.approved.insert(ruling.node)),
            Event::Ended { .. } => run.ended = true,
            _ => {}
        }
        Ok(())
    }

    /// Goes back to the logs that a failover has left. The targets stay as they were written.
    pub fn rewind(&mut self, logs: &BTreeMap<RunId, Vec<LogLine>>) -> Result<(), Broken> {
        let kinds = self.kinds.len();
        let mut before = std::mem::take(&mut self.runs);
        // A run's id is the time of its submission, so a rerun comes after the run that it repeats.
        for (id, lines) in logs {
            lines.iter().try_for_each(|line| self.committed(id, line))?;
        }
        self.kinds.truncate(kinds);
        for (id, old) in &mut before {
            let attempt =
                |(node, number): &(NodeId, u32)| AttemptId { run: id.clone(), node: node.clone(), number: *number };
            let kept = self.runs.get(id);
            let lost_starts = old.started.iter().filter(|start| kept.is_none_or(|run| !run.started.contains(start)));
            self.lost.started.extend(lost_starts.map(attempt));
            self.lost.finished.extend(old.finished.iter().map(attempt));
            self.lost.approved.extend(old.approved.iter().map(|node| (id.clone(), node.clone())));
            old.ended = true;
        }
        before.append(&mut self.runs);
        self.runs = before;
        Ok(())
    }

    /// A worker begins the task.
    pub fn starts(&self, task: &Task) -> Result<(), Broken> {
        if self.lost.started.contains(&task.id) {
            return Ok(());
        }
        let (id, run) = (&task.id, self.runs.get(&task.id.run));
        let run = run.filter(|run| run.started.contains(&(id.node.clone(), id.number)));
        let run = run.ok_or_else(|| Broken(format!("{id} was granted, and is not committed")))?;
        run.check_dependencies(&id.run, &id.node)
    }

    /// A worker is told that its result counts.
    pub fn accepted(&self, id: &AttemptId) -> Result<(), Broken> {
        let is_committed = self.runs[&id.run].finished.contains(&(id.node.clone(), id.number));
        must(is_committed || self.lost.finished.contains(id), || {
            format!("the result of {id} was accepted, and is not committed")
        })
    }

    pub fn write_lands(&mut self, id: &AttemptId) -> Result<(), Broken> {
        let run = &self.runs[&id.run];
        let was_approved = self.lost.approved.contains(&(id.run.clone(), id.node.clone()));
        must(run.approved.contains(&id.node) || was_approved, || format!("{id} wrote with no approval"))?;
        must(self.written.insert((run.first.clone(), id.node.clone())), || {
            format!("the target of {id} is written twice")
        })
    }

    pub fn is_written(&self, id: &AttemptId) -> bool {
        self.written.contains(&(self.runs[&id.run].first.clone(), id.node.clone()))
    }

    /// No false green: a node is done only with a result, and an effect only with its write.
    pub fn ended(&self, state: &RunState) -> Result<(), Broken> {
        let run = &self.runs[state.id()];
        for node in state.nodes().filter(|&node| state.for_each(node).is_none()) {
            let (id, done) = (state.attempt_id(node), state.phase(node).status() == NodeStatus::Done);
            must(done == run.done.contains(&id.node), || {
                format!("{id} ended with a status that its results do not bear out")
            })?;
            let wrote =
                !matches!(state.spec(node).work, Work::Effect(_)) || state.attempts(node) == 0 || self.is_written(&id);
            must(!done || wrote, || format!("{id} is done, and nothing was written"))?;
        }
        for (name, spec) in run.plan.nodes.iter().filter(|_| state.status() == RunStatus::Succeeded) {
            must(run.is_done(name) || spec.allow_failure || run.may_be_needless(name), || {
                format!("{} has succeeded without {name}", state.id())
            })?;
        }
        Ok(())
    }

    pub fn has_ended(&self, id: &RunId) -> bool {
        self.runs[id].ended
    }

    pub fn all_ended(&self) -> bool {
        self.runs.values().all(|run| run.ended)
    }
}

impl RunRecord {
    fn on_done(&mut self, id: &RunId, node: NodeId, outcome: Option<&Outcome>) -> Result<(), Broken> {
        if outcome.and_then(Outcome::patch).is_some_and(|patch| patch.size > 0) {
            self.changed.insert(node.clone());
        }
        must(self.done.insert(node.clone()), || format!("{id}/{node} has two results"))
    }

    fn is_done(&self, name: &NodeId) -> bool {
        let Some(each) = &self.plan.nodes[name].for_each else { return self.done.contains(name) };
        let fine = self.done.iter().chain(&self.rejected).filter(|node| node.plan_node() == *name).count();
        self.expanded.contains(name) && fine + each.max_failures as usize >= plans::items().len()
    }

    /// Whether a condition or an allowed failure stands before the node.
    fn may_be_needless(&self, name: &NodeId) -> bool {
        let spec = &self.plan.nodes[name];
        spec.when.is_some()
            || spec.references().any(|other| {
                let lacks_files = spec.tree_parents().contains(other) && self.plan.nodes[other].allow_failure;
                lacks_files || self.may_be_needless(other)
            })
    }

    fn check_dependencies(&self, id: &RunId, node: &NodeId) -> Result<(), Broken> {
        let spec = &self.plan.nodes[&node.plan_node()];
        let fetch = self.plan.fetch().and(self.plan.nodes.keys().next()).filter(|fetch| *fetch != node);
        for other in spec.references().chain(fetch) {
            let is_awaited = matches!(&spec.when, Some(When::Failed(it) | When::Ended(it)) if it == other);
            let may_fail = (is_awaited || self.plan.nodes[other].allow_failure) && !spec.tree_parents().contains(other);
            let is_under_way = self.live.keys().chain(&self.delegated).any(|it| it.plan_node() == *other);
            must((self.is_done(other) || may_fail) && !is_under_way, || {
                format!("{id}/{node} starts before {other} is done")
            })?;
        }
        let holds = match &spec.when {
            None | Some(When::Ended(_)) => true,
            Some(When::Changed(other)) => self.changed.iter().any(|it| it.plan_node() == *other),
            Some(When::Failed(other)) => {
                let done = self.done.iter().filter(|it| it.plan_node() == *other).count();
                done < if self.plan.nodes[other].for_each.is_some() { plans::items().len() } else { 1 }
            }
            // No simulated node leaves outputs.
            Some(When::Exists { .. }) => false,
        };
        must(holds, || format!("{id}/{node} starts, and its condition does not hold"))
    }
}
