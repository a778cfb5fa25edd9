//! Makes a new run from one that has ended, reusing the results that still hold.

use std::sync::Arc;

use baton_backends::{now, random};
use baton_proto::{
    NodeId, RunId, Source,
    api::{Resubmit, RunStatus, Submitted},
    log::{Rerun, Submission},
    plan::{self, Plan, Work},
    run::RunState,
};

use super::submit::{SubmitError, Submitter};
use crate::{
    leader::{CarryOver, CarryOverError, EarlierRun},
    runs::{LookupError, Runs},
};

const LONGEST_MESSAGE: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum RerunError {
    #[error("run {run} is {status}; let it end, or cancel it, before a rerun")]
    NotEnded { run: RunId, status: RunStatus },
    #[error(
        "run {run} is a child, and a rerun takes the whole family: `baton rerun {root}` runs again what failed, and \
         `baton rerun {root} --from '{node}'` all of that node's child"
    )]
    IsChild { run: RunId, root: RunId, node: NodeId },
    #[error("run {run} has no instance {node} to rerun from")]
    NoInstance { run: RunId, node: NodeId },
    #[error(
        "node {old} began a write, and the plan has lost that node and gained {new}, which could repeat the write; \
         keep the name, or start a new run"
    )]
    Renamed { old: NodeId, new: NodeId },
    #[error("params, files and an image are part of the plan, so give the plan with them")]
    OptionsWithoutPlan,
    #[error("the run has a hidden check, whose files a new source could hold, so give the plan with it")]
    SourceWithoutPlan,
    #[error("the run's children may have hidden checks, whose files a new source could hold, so give the plan with it")]
    FamilySourceWithoutPlan,
    #[error(transparent)]
    Message(#[from] BadMessage),
    #[error(transparent)]
    CarryOver(#[from] CarryOverError),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Submit(#[from] SubmitError),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadMessage {
    #[error("a message must have some text, and at most {LONGEST_MESSAGE} bytes")]
    Size,
    #[error("no agent would get the message: it is for the nodes to rerun from, and none of them has an agent")]
    NoAgentNamed,
    #[error("no agent would get the message: none failed or has changed, so name the node to rerun from")]
    NoAgentRuns,
}

pub struct Rerunner {
    runs: Arc<Runs>,
    submitter: Arc<Submitter>,
    carry_over: CarryOver,
}

impl Rerunner {
    pub fn new(runs: &Arc<Runs>, submitter: &Arc<Submitter>, carry_over: CarryOver) -> Self {
        Self { runs: runs.clone(), submitter: submitter.clone(), carry_over }
    }

    /// Starts a rerun of `run` in the name of `by`.
    pub async fn rerun(&self, run: RunId, request: Resubmit, by: String) -> Result<Submitted, RerunError> {
        let Resubmit {
            from,
            plan,
            params,
            image,
            files,
            source,
            message,
            source_now,
            refetch,
            labels,
            idempotency_key,
        } = request;
        self.refuse_child(&run).await?;
        let named = from.clone();
        let earlier = self.runs.inspect(&run, move |state, _| read_ended(state, named)).await??;
        let mut warnings = Vec::new();
        let hides = earlier.plan.nodes.values().flat_map(|node| &node.verify).any(|verify| verify.hidden);
        let mut children = earlier.plan.nodes.values().filter_map(plan::Node::child);
        let gives_files = children.any(|child| !(child.attached.is_empty() && child.files.is_empty()));
        let mut kept_source = earlier.source.clone();
        let plan = match plan {
            Some(text) => {
                let name = earlier.plan.name.clone();
                let options = baton_plan::Options { name, params, image, files: Some(files), ..Default::default() };
                let parsed = self.submitter.read_plan(text, options).await?;
                if parsed.plan.fetch().is_some() {
                    kept_source = Source::EMPTY;
                } else if earlier.plan.fetch().is_some() && parsed.source.is_some() && source.is_none() {
                    return Err(SubmitError::SourceMissing.into());
                }
                super::submit::check_history(&parsed, source.as_ref().unwrap_or(&kept_source))?;
                warnings = self.submitter.preflight(&parsed, idempotency_key.as_ref()).await?;
                parsed.plan
            }
            None if hides && source.is_some() => return Err(RerunError::SourceWithoutPlan),
            None if gives_files && source.is_some() => return Err(RerunError::FamilySourceWithoutPlan),
            None if params.is_empty() && image.is_none() && files.is_empty() => earlier.plan.clone(),
            None => return Err(RerunError::OptionsWithoutPlan),
        };
        let source = source.unwrap_or(kept_source);
        if let Some(message) = &message {
            check_message(&earlier, message, &from, &plan, &source)?;
        }
        let source_now = source_now.filter(|tree| *tree != source.tree);
        let labels = earlier.labels.clone().into_iter().chain(labels).collect();
        let run = RunId::new(now(), random());
        let mut submission = Submission { run, by, labels, source, rerun: None, plan, parent: None, trigger: None };
        let rerun = self.carry_over.rerun(&earlier, &submission).await?;
        check_renamed(&earlier.plan, &submission.plan, &rerun)?;
        submission.rerun = Some(Rerun { message, source_now, refetch, ..rerun });
        Ok(Submitted { warnings, ..self.submitter.start(submission, now(), idempotency_key).await? })
    }

    /// A child that was rerun alone would have no budget, and its family would not know of its writes.
    async fn refuse_child(&self, run: &RunId) -> Result<(), RerunError> {
        let mut below = run.clone();
        while below.depth() > 0
            && let Some(link) = self.runs.inspect(&below, |state, _| state.started_by().cloned()).await?
        {
            if link.run.depth() == 0 {
                return Err(RerunError::IsChild { run: run.clone(), root: link.run, node: link.node });
            }
            below = link.run;
        }
        Ok(())
    }
}

fn read_ended(state: &RunState, from: Vec<NodeId>) -> Result<EarlierRun, RerunError> {
    let run = state.id().clone();
    if !state.status().has_ended() {
        return Err(RerunError::NotEnded { run, status: state.status() });
    }
    if let Some(unknown) = from.iter().find(|node| node.item().is_some() && state.find(node).is_none()) {
        return Err(RerunError::NoInstance { run, node: unknown.clone() });
    }
    Ok(EarlierRun::of(state, from.into_iter().collect()))
}

/// A write is remembered by the name of its node. A plan of version 1 keeps the reruns that it could always have.
fn check_renamed(earlier: &Plan, plan: &Plan, rerun: &Rerun) -> Result<(), RerunError> {
    let may_write = |node: &plan::Node| matches!(node.work, Work::Effect(_) | Work::Plan(_));
    let is_guarded = |node: &plan::Node| plan.version > 1 || node.child().is_some();
    let mut gained = plan
        .nodes
        .iter()
        .filter(|(name, node)| may_write(node) && is_guarded(node) && !earlier.nodes.get(*name).is_some_and(may_write));
    let mut writers = rerun.written.iter().map(NodeId::plan_node);
    let lost = writers.find(|name| earlier.nodes.contains_key(name) && !plan.nodes.contains_key(name));
    lost.zip(gained.next()).map_or(Ok(()), |(old, (new, _))| Err(RerunError::Renamed { old, new: new.clone() }))
}

/// Refuses words that might reach nobody.
fn check_message(
    earlier: &EarlierRun,
    message: &str,
    from: &[NodeId],
    plan: &Plan,
    source: &Source,
) -> Result<(), BadMessage> {
    if message.trim().is_empty() || message.len() > LONGEST_MESSAGE {
        return Err(BadMessage::Size);
    }
    // A `plan` node passes the message on to its child.
    let listens = |node: &plan::Node| node.agent().is_some() || node.child().is_some();
    if !from.is_empty() {
        let is_heard = from.iter().filter_map(|node| plan.nodes.get(&node.plan_node())).any(listens);
        return if is_heard { Ok(()) } else { Err(BadMessage::NoAgentNamed) };
    }
    let is_all_new = !source.gives_the_same(&earlier.source) || plan.params != earlier.plan.params;
    let runs_again = |name: &NodeId, node: &plan::Node| {
        is_all_new
            || earlier.unfinished.contains(name)
            || earlier.plan.nodes.get(name) != Some(node)
            || (node.child().is_some() && plan.files != earlier.plan.files)
    };
    let is_heard = plan.nodes.iter().any(|(name, node)| listens(node) && runs_again(name, node));
    if is_heard { Ok(()) } else { Err(BadMessage::NoAgentRuns) }
}
