//! Totals the use of models over a period.
//!
//! Each attempt counts in the run that made it, at the time when it ended. A reused result is another kind of event,
//! so it never counts again. Nor does a child's use count in its parent.

use std::collections::BTreeMap;

use baton_proto::{
    NodeId, RunId, Spend, Time, Usage,
    api::{RunStatus, RunSummary, UsageDay, UsageGroup, UsageKey, UsageReport, UsageTotal},
    log::{Event, Record},
    plan::{AgentWork, Plan},
};

use crate::store::{Store, StoreError};

const RUNS_AT_ONCE: usize = 100;
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// What one attempt used of one model.
struct Charge {
    at: Time,
    node: NodeId,
    /// Absent if the event does not say.
    model: Option<String>,
    /// Absent if the attempt was lost.
    usage: Option<Usage>,
}

impl Charge {
    fn all_in(Record { at, event, .. }: Record) -> Vec<Self> {
        match event {
            Event::Lost { node, .. } => vec![Self { at, node, model: None, usage: None }],
            Event::Finished { node, outcome, .. } => {
                let charge = |model, usage| Self { at, node: node.clone(), model, usage: Some(usage) };
                match outcome.round().map(|round| &round.models).filter(|models| !models.is_empty()) {
                    Some(models) => models.iter().map(|(model, usage)| charge(Some(model.clone()), *usage)).collect(),
                    None => Vec::from_iter(outcome.usage().map(|usage| charge(None, usage))),
                }
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Default)]
struct Tally {
    total: UsageTotal,
    days: BTreeMap<Time, Spend>,
    /// The charges of one run come together.
    last_run: Option<RunId>,
}

impl Tally {
    fn add(&mut self, run: &RunId, charge: &Charge) {
        if self.last_run.as_ref() != Some(run) {
            self.last_run = Some(run.clone());
            self.total.runs += 1;
        }
        let Some(usage) = &charge.usage else {
            self.total.lost_attempts += 1;
            return;
        };
        self.total.usage.add(usage);
        let day = self.days.entry(Time(charge.at.0 - charge.at.0 % DAY_MS)).or_default();
        *day = day.plus(usage.spend());
    }

    fn into_group(self, key: Option<String>) -> UsageGroup {
        let Self { mut total, days, .. } = self;
        total.tokens = total.usage.tokens();
        total.cost_known = total.usage.unpriced_requests == 0 && total.lost_attempts == 0;
        let days = days.into_iter().map(|(day, Spend { tokens, micro_usd })| UsageDay { day, tokens, micro_usd });
        UsageGroup { key, total, days: days.collect() }
    }
}

#[derive(Default)]
struct Totals {
    all: Tally,
    groups: BTreeMap<Option<String>, Tally>,
}

impl Totals {
    /// `plan` serves for the charges that name no model.
    fn add(&mut self, by: &UsageKey, run: &RunSummary, plan: Option<&Plan>, charges: &[Charge]) {
        for charge in charges {
            let work = plan.and_then(|plan| plan.nodes.get(&charge.node.plan_node())?.agent());
            if charge.usage.is_none() && work.is_none() {
                continue;
            }
            let key = match by {
                UsageKey::Model => {
                    charge.model.as_ref().or_else(|| work.and_then(only_model)).filter(|model| !model.is_empty())
                }
                UsageKey::Plan => Some(&run.name),
                UsageKey::Label(key) => run.labels.get(key),
            };
            self.all.add(&run.id, charge);
            self.groups.entry(key.cloned()).or_default().add(&run.id, charge);
        }
    }
}

/// The model that the plan names, unless the reviewer may have used another.
fn only_model(work: &AgentWork) -> Option<&String> {
    let is_shared = work.review.as_ref().is_none_or(|review| review.agent.model == work.agent.model);
    work.agent.model.as_ref().filter(|_| is_shared)
}

async fn plan_of(store: &Store, run: &RunId) -> Result<Option<Plan>, StoreError> {
    let lines = match store.lines(run, 0..1).await {
        Err(error) if error.is_unreadable_run() => return Ok(None),
        lines => lines?,
    };
    Ok(lines.first().and_then(|line| match Record::parse(line.as_bytes()).ok()?.event {
        Event::Submitted(submission) => Some(submission.plan),
        _ => None,
    }))
}

pub async fn report(store: &Store, since: Time, until: Time, by: &UsageKey) -> Result<UsageReport, StoreError> {
    let mut totals = Totals::default();
    let mut unreadable_runs = Vec::new();
    let mut running_runs = 0;
    // For each run, the requests in its summary that neither its own events nor its children's summaries have shown.
    let mut unseen = BTreeMap::<RunId, i128>::new();
    let mut after = None;
    loop {
        let page = store.runs_after(after.as_ref()).await?;
        let Some((last, _)) = page.last() else { break };
        after = Some(last.clone());
        let mut runs = Vec::new();
        for (id, summary) in page {
            if let Some((parent, usage)) = id.parent().zip(summary.as_ref().and_then(|run| run.usage)) {
                *unseen.entry(parent).or_default() -= i128::from(usage.requests);
            }
            match summary {
                Some(run) if run.ended_at.is_some_and(|end| end < since) => {}
                Some(run) => runs.push(run),
                None => unreadable_runs.push(id),
            }
        }
        running_runs +=
            runs.iter().filter(|run| run.status == RunStatus::Running && run.parent.is_none()).count() as u64;
        for runs in runs.chunks(RUNS_AT_ONCE) {
            let ids: Vec<_> = runs.iter().map(|run| &run.id).collect();
            let mut charges: Vec<Vec<Charge>> = runs.iter().map(|_| Vec::new()).collect();
            let mut is_whole: Vec<_> = runs.iter().map(|run| run.set_aside.is_none()).collect();
            let found = |index: usize, record: Option<Record>| match record {
                Some(record) => charges[index].extend(Charge::all_in(record)),
                None => is_whole[index] = false,
            };
            store.charges(&ids, found).await?;
            for ((run, mut charges), mut is_whole) in runs.iter().zip(charges).zip(is_whole) {
                // The summary was read first, so the events can only have more.
                let metered: Usage = charges.iter().flat_map(|charge| &charge.usage).sum();
                let short = run.usage.unwrap_or_default().requests.saturating_sub(metered.requests);
                if short > 0 {
                    *unseen.entry(run.id.clone()).or_default() += i128::from(short);
                }
                charges.retain(|charge| charge.at >= since);
                let mut plan = None;
                if charges.iter().any(|charge| charge.model.is_none()) {
                    plan = plan_of(store, &run.id).await?;
                    is_whole &= plan.is_some();
                }
                totals.add(by, run, plan.as_ref(), &charges);
                unreadable_runs.extend((!is_whole).then(|| run.id.clone()));
            }
        }
    }
    unreadable_runs.extend(unseen.into_iter().filter(|(_, requests)| *requests > 0).map(|(run, _)| run));
    unreadable_runs.sort();
    unreadable_runs.dedup();
    let mut groups: Vec<_> = totals.groups.into_iter().map(|(key, tally)| tally.into_group(key)).collect();
    groups.sort_by_key(|group| std::cmp::Reverse((group.total.usage.micro_usd, group.total.tokens)));
    let mut total = totals.all.into_group(None).total;
    total.cost_known &= unreadable_runs.is_empty();
    Ok(UsageReport { since, until, by: by.to_string(), total, groups, running_runs, unreadable_runs })
}

#[cfg(test)]
mod tests {
    use baton_proto::{Source, log::Submission, run::RunState};

    use super::*;

    #[test]
    fn what_names_no_model_takes_the_plans_and_only_a_lost_agent_makes_a_cost_unknown() {
        let text = "agents: {a: {kind: codex, model: m}, b: {kind: codex}}\nnodes:\n  sh: {run: ls}\n  \
                    one: {agent: a, prompt: p, for_each: [x]}\n  two: {agent: a, prompt: p, review: {agent: b}}";
        let plan = baton_plan::parse(text.as_bytes(), &Default::default()).unwrap().plan;
        let submission = Submission {
            run: "r".parse().unwrap(),
            by: "anyone".into(),
            labels: BTreeMap::new(),
            source: Source::EMPTY,
            rerun: None,
            plan: plan.clone(),
            parent: None,
            trigger: None,
        };
        let run = RunState::submit(submission, Time(0)).unwrap().0.summary();
        let used = Some(Usage { requests: 1, input_tokens: 5, ..Usage::default() });
        let charges =
            [("one[x]", 1, used), ("one[x]", DAY_MS, used), ("sh", 2, None), ("two", 3, used), ("two", 4, None)]
                .map(|(node, at, usage)| Charge { at: Time(at), node: node.parse().unwrap(), model: None, usage });
        let mut totals = Totals::default();
        totals.add(&UsageKey::Model, &run, Some(&plan), &charges);

        let groups: Vec<_> = totals.groups.into_iter().map(|(key, tally)| tally.into_group(key)).collect();
        let rows = groups.iter().map(|UsageGroup { key, total, days }| {
            (key.as_deref(), total.runs, total.tokens, total.lost_attempts, total.cost_known, days.len())
        });
        assert_eq!(rows.collect::<Vec<_>>(), [(None, 1, 5, 1, false, 1), (Some("m"), 1, 10, 0, true, 2)]);
    }
}
