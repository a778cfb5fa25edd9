//! The invariants that span the logs of a family. They hold after each commit, and are kept from its lines alone.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    family::Ending,
    log::{Event, Record, Submission},
    run::RunState,
    *,
};

use super::{
    checks::{Broken, must},
    worker::REQUEST,
};
use crate::engine::batch::{LogLine, RunChange};

#[derive(Default)]
pub struct FamilyChecks {
    runs: BTreeMap<RunId, Member>,
    /// The most attempts that have held an allowance at once. Each may have had a request in flight.
    most_in_flight: u64,
    /// Roots of families that have lost commits, and with them the record of allowances that agents went on to use.
    incomplete: BTreeSet<RunId>,
}

struct Member {
    submission: Submission,
    size: u64,
    is_cancelled: bool,
    status: Option<RunStatus>,
    children: BTreeMap<NodeId, Submission>,
    endings: BTreeMap<NodeId, Ending>,
    /// By the run's own attempts.
    spent: BTreeMap<NodeId, Spend>,
    /// The allowance of each live attempt.
    live: BTreeMap<NodeId, Amount>,
}

/// An attempt's allowance has grown by this much.
struct Raise {
    run: RunId,
    node: NodeId,
    by: Spend,
}

/// What counts against a budget.
#[derive(Clone, Copy, PartialEq)]
enum Count {
    Spent,
    SpentAndHeld,
}

impl FamilyChecks {
    pub fn commit(&mut self, changes: &BTreeMap<RunId, RunChange>) -> Result<(), Broken> {
        let mut raises = Vec::new();
        for (id, change) in changes {
            for line in &change.lines {
                raises.extend(self.read(id, line)?);
            }
        }
        let in_flight = self.runs.values().flat_map(|run| run.live.values()).filter(|held| !held.is_unlimited());
        self.most_in_flight = self.most_in_flight.max(in_flight.count() as u64);
        raises.iter().try_for_each(|raise| self.check_raise(raise))?;
        for id in changes.keys() {
            self.check_children(id)?;
            self.check_parents(id)?;
        }
        Ok(())
    }

    /// Goes back to the logs that a failover has left.
    pub fn rewind(&mut self, logs: &BTreeMap<RunId, Vec<LogLine>>) -> Result<(), Broken> {
        for (id, run) in std::mem::take(&mut self.runs) {
            if logs.get(&id).is_none_or(|log| (log.len() as u64) < run.size) {
                self.incomplete.insert(id.root());
            }
        }
        logs.iter().try_for_each(|(id, log)| log.iter().try_for_each(|line| self.read(id, line).map(drop)))
    }

    fn read(&mut self, id: &RunId, line: &LogLine) -> Result<Option<Raise>, Broken> {
        let event = Record::parse(line.text.as_bytes()).map_err(Broken::of)?.event;
        if let Event::Submitted(submission) = event {
            let (children, endings, spent, live) = Default::default();
            let run = Member {
                submission: *submission,
                size: 1,
                is_cancelled: false,
                status: None,
                children,
                endings,
                spent,
                live,
            };
            return must(self.runs.insert(id.clone(), run).is_none(), || format!("{id} is started twice"))
                .map(|()| None);
        }
        let run = self.runs.get_mut(id).ok_or_else(|| Broken::of("an event of no run"))?;
        run.size += 1;
        let mut hold = |node: NodeId, allowance: Amount| {
            let before = run.live.insert(node.clone(), allowance).unwrap_or_default();
            Ok(Some(Raise { run: id.clone(), node, by: allowance.whole().minus(before.whole()) }))
        };
        let (node, usage) = match event {
            Event::Started(start) => return hold(start.node, start.allowance),
            Event::Extended { node, allowance, .. } => return hold(node, allowance),
            Event::Finished { node, outcome, .. } => (node, Some(outcome.usage().unwrap_or_default())),
            Event::Lost { node, .. } => (node, None),
            other => return run.read_other(id, other).map(|()| None),
        };
        let held = run.live.remove(&node).unwrap_or_default();
        let spent = run.spent.entry(node).or_default();
        *spent = spent.plus(usage.map_or(held.whole(), |usage| usage.spend()));
        Ok(None)
    }

    fn check_children(&self, id: &RunId) -> Result<(), Broken> {
        let run = &self.runs[id];
        for (node, submission) in &run.children {
            let name = &submission.run;
            let child =
                self.runs.get(name).ok_or_else(|| Broken(format!("{name}, the child of {id}/{node}, is lost")))?;
            must(child.submission == *submission, || format!("{name} is not the run that {id}/{node} started"))?;
            let ending = run.endings.get(node);
            let own = child.status.map(|status| (status, child.size, self.total(name, None, Count::Spent)));
            must(ending.map(|it| (it.status, it.size, it.charges.spent)) == own, || {
                format!("{id}/{node} has {ending:?}, and its child {own:?}")
            })?;
            must(ending.is_some() || run.status.is_none(), || format!("{id} has ended before {name}"))?;
            must(ending.is_some() || child.is_cancelled || !run.is_cancelled, || {
                format!("{id} is cancelled, and {name} is not")
            })?;
        }
        Ok(())
    }

    /// A change in a run must be borne out by its parent's log, and keep to every `max_parallel` above it.
    fn check_parents(&self, id: &RunId) -> Result<(), Broken> {
        let Some(link) = &self.runs[id].submission.parent else { return Ok(()) };
        self.check_children(&link.run)?;
        let parent = &self.runs[&link.run];
        let planned = link.node.plan_node();
        let is_at_work = |child: &RunId| self.runs.iter().any(|(id, run)| id.is_within(child) && !run.live.is_empty());
        let siblings = parent.children.iter().filter(|(node, _)| node.plan_node() == planned);
        let at_work = siblings.filter(|(_, child)| is_at_work(&child.run)).count();
        let width = parent.submission.plan.nodes[&planned].for_each.as_ref().and_then(|each| each.max_parallel);
        must(width.is_none_or(|width| at_work <= width as usize), || format!("{id} is past max_parallel"))?;
        self.check_parents(&link.run)
    }

    /// Nothing is handed out that some budget above the attempt does not hold.
    fn check_raise(&self, Raise { run, node, by }: &Raise) -> Result<(), Broken> {
        let allowance = self.runs[run].live.get(node);
        let mut above = Some((run, node));
        while let Some((id, node)) = above {
            let Submission { plan, parent, .. } = &self.runs[id].submission;
            for (budget, scope) in [(plan.nodes[&node.plan_node()].budget, Some(node)), (plan.budget, None)] {
                let raised = Amount {
                    tokens: budget.tokens.filter(|_| by.tokens > 0),
                    micro_usd: budget.micro_usd.filter(|_| by.micro_usd > 0),
                };
                let total = self.total(id, scope, Count::SpentAndHeld);
                must(raised.covers(total), || format!("{id} {scope:?} hands out {total:?} of {budget:?}"))?;
                let is_bounded =
                    |held: &Amount| held.min(budget).set_to(Spend::default()) == held.set_to(Spend::default());
                must(*by == Spend::default() || allowance.is_none_or(is_bounded), || {
                    format!("an attempt below {id} is not bounded by {budget:?}")
                })?;
            }
            above = parent.as_ref().map(|parent| (&parent.run, &parent.node));
        }
        Ok(())
    }

    /// `state` is the replay of a log that has ended.
    pub fn ended(&self, state: &RunState) -> Result<(), Broken> {
        let id = state.id();
        if let Some(link) = state.started_by() {
            let told = self.runs[&link.run].endings.get(&link.node);
            must(told == state.ending().as_ref(), || format!("{id} did not end as its parent says, {told:?}"))?;
        }
        if self.incomplete.contains(&id.root()) {
            return Ok(());
        }
        let in_flight =
            Spend { tokens: REQUEST.tokens * self.most_in_flight, micro_usd: REQUEST.micro_usd * self.most_in_flight };
        let of_nodes = state.nodes().map(|node| (state.spec(node).budget, Some(state.name(node))));
        of_nodes.chain([(state.plan().budget, None)]).try_for_each(|(budget, scope)| {
            let spent = self.total(id, scope, Count::Spent);
            must(budget.covers(spent.minus(in_flight)), || {
                format!("{id} {scope:?} has spent {spent:?}, which is past its budget, {budget:?}")
            })
        })
    }

    /// Of the run or of one of its nodes, with all the runs below.
    fn total(&self, id: &RunId, only: Option<&NodeId>, count: Count) -> Spend {
        let Some(run) = self.runs.get(id) else { return Spend::default() };
        let spent = run.spent.iter().map(|(node, spent)| (node, *spent));
        let held = run.live.iter().filter(|_| count == Count::SpentAndHeld).map(|(node, held)| (node, held.whole()));
        let below = run.children.iter().map(|(node, child)| (node, self.total(&child.run, None, count)));
        let parts = spent.chain(held).chain(below).filter(|(node, _)| only.is_none_or(|only| only == *node));
        parts.fold(Spend::default(), |sum, (_, part)| sum.plus(part))
    }
}

impl Member {
    fn read_other(&mut self, id: &RunId, event: Event) -> Result<(), Broken> {
        match event {
            Event::ChildStarted { node, child } => {
                let name = child.run.clone();
                must(self.children.insert(node, *child).is_none(), || format!("{name} is started twice"))?;
            }
            Event::ChildEnded { node, ending } => {
                must(self.endings.insert(node.clone(), *ending).is_none(), || format!("{id}/{node} ends twice"))?;
            }
            Event::Cancelled { .. } => self.is_cancelled = true,
            Event::Ended { status } => self.status = Some(status),
            _ => {}
        }
        Ok(())
    }
}
