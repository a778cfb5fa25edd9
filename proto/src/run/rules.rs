//! Which event may come next.

use super::{
    cache::check_cacheable,
    child_rules::check_plan_node,
    limits::RunLimits,
    nodes::{Live, NodeIx, Phase},
    state::RunState,
    violation::{Violation, broken, require},
};
use crate::{
    Blob, Code, Failure, Intent, NodeId, Source, Spend, Step, Time, Verb, Version, WaitReason, items,
    log::{Event, Record, Rerun, Ruling, Start, Submission},
    plan::{Action, ForEach, Items, Node, Plan, PlanFile, Product, Work},
    records::Item,
};

pub(super) fn check_submission(submission: &Submission, version: Version) -> Result<(), Violation> {
    require!(
        version > Version::V1 || is_of_first_version(submission),
        "it has keys that a log of version 1 cannot hold"
    );
    let Submission { run, source, parent, plan, .. } = submission;
    require!(
        version == Version::V1 || run.parent().as_ref() == parent.as_ref().map(|parent| &parent.run),
        "its id is not that of a child of its parent"
    );
    let works_once = |node: &Node| node.for_each.is_none() && !matches!(node.work, Work::Fetch(_) | Work::Baseline);
    require!(
        plan.result.iter().all(|name| plan.nodes.get(name).is_some_and(works_once)),
        "its `result` is not a node of its author's that runs once"
    );
    match plan.fetch() {
        Some(_) => require!(*source == Source::EMPTY, "it has a source, and fetches another"),
        None => check_source(source, plan)?,
    }
    for (index, (name, node)) in plan.nodes.iter().enumerate() {
        let is_unconditional = node.for_each.is_none() && !node.allow_failure && node.references().next().is_none();
        require!(
            !matches!(node.work, Work::Fetch(_)) || (index == 0 && is_unconditional),
            "node {name} fetches the source, and does not come before all else"
        );
        check_cacheable(name, node)?;
        check_lists(name, node, plan)?;
        check_plan_node(name, node)?;
        let named = node.verify.as_ref().and_then(|verify| verify.baseline.as_ref());
        let baseline = named.and_then(|baseline| submission.plan.nodes.get(baseline));
        require!(
            baseline == node.baseline().as_ref(),
            "the baseline of node {name} is not its own check on its start tree"
        );
        for home in node.agent().into_iter().flat_map(|work| work.agents()).filter_map(|agent| agent.home.as_ref()) {
            require!(
                matches!(submission.plan.files.get(&home.path), Some(PlanFile::Folder(files)) if *files == home.files),
                "an agent of node {name} has a home that is not among the plan's files"
            );
        }
    }
    Ok(())
}

/// The results of a node with no items would be an empty file, and a first node with no list would never end.
fn check_lists(name: &NodeId, node: &Node, plan: &Plan) -> Result<(), Violation> {
    for need in node.needed_products().filter(|need| need.select == Product::Results) {
        let has_items = plan.nodes.get(&need.from).is_some_and(|from| from.for_each.is_some());
        require!(has_items, "node {name} needs the results of {}, which has no `for_each`", need.from);
    }
    if let Some(Items::File(path)) = node.for_each.as_deref().map(|each| &each.items) {
        let is_sealed = matches!(plan.files.get(path), Some(PlanFile::File(_)));
        require!(is_sealed, "the `for_each` of node {name} needs one file, and {path:?} was not sealed as one");
    }
    Ok(())
}

pub(super) fn check_source(source: &Source, plan: &Plan) -> Result<(), Violation> {
    require!(source.pack.is_some() || source.tree == crate::TreeId::EMPTY, "the source has a tree and no pack");
    require!(source.history.is_none() || source.commit.is_some(), "the source has a history and no commit");
    for (name, node) in &plan.nodes {
        if matches!(&node.work, Work::Effect(effect) if matches!(effect.action, Action::Push { .. })) {
            require!(source.commit.is_some(), "node {name} pushes, so the plan's source must be a git commit");
            require!(!source.dirty, "node {name} pushes, and the source has uncommitted changes; commit them first");
            require!(
                source.commit_tree.is_some_and(|tree| tree == source.tree || source.checkout.is_some()),
                "node {name} pushes, so the source must be exactly a commit's tree, or say how it was checked out; \
                 seal it anew for this plan, as `baton run` and `baton rerun --new-source` do"
            );
        }
    }
    Ok(())
}

fn is_of_first_version(Submission { plan, rerun, source, parent, trigger, .. }: &Submission) -> bool {
    let is_old = |node: &Node| {
        node.least_version() == Version::V1
            && node.when.is_none()
            && !node.allow_failure
            && node.needed_products().all(|need| need.select != Product::Results)
            && node.for_each.as_deref().is_none_or(|each| {
                let is_plain = each.records.is_none() && matches!(each.items, Items::List(_) | Items::Product(_));
                is_plain && each.min_items == 0 && !each.require_done
            })
    };
    let is_silent = |it: &Rerun| {
        it.message.is_none()
            && it.image_contents.is_empty()
            && it.blamed.is_empty()
            && it.rejected.is_empty()
            && it.failed.is_empty()
            && it.source_now.is_none()
            && it.children.is_empty()
            && it.unfinished.is_empty()
            && !it.refetch
    };
    source.checkout.is_none()
        && source.history.is_none()
        && plan.files.is_empty()
        && plan.result.is_none()
        && parent.is_none()
        && trigger.is_none()
        && plan.nodes.values().all(is_old)
        && rerun.iter().all(is_silent)
}

impl RunState {
    pub(crate) fn check(&self, record: &Record) -> Result<(), Violation> {
        let Record { version, seq, prev, at, event } = record;
        require!(version.is_none(), "only the first event has a version");
        require!((*seq, *prev) == (self.size(), self.last_leaf()), "it does not follow the event before it");
        require!(*at >= self.now(), "its time is before that of the event before it");
        require!(self.ended_at().is_none(), "the run has ended");
        match event {
            Event::Submitted(_) => return broken!("the run is submitted twice"),
            Event::Expanded { node, from, items, records } => {
                self.check_expansion(self.known(node)?, *from, items, records)?
            }
            Event::Tallied { node, .. } => {
                require!(self.awaits_tally(self.known(node)?), "no node waits for the results of node {node}");
            }
            Event::Unexpanded { node, .. } => drop(self.check_expandable(self.known(node)?)?),
            Event::Reused(reuse) => self.check_reuse(self.known(&reuse.node)?, reuse, *at)?,
            Event::Barred { node } => {
                let index = self.known(node)?;
                let ready = matches!(self.phase(index), Phase::Ready { .. });
                require!(ready && self.was_written(index), "node {node} is not an effect that an earlier run began");
            }
            Event::Unrunnable { node, error } => self.check_unrunnable(self.known(node)?, error)?,
            Event::Started(start) => self.check_start(start, *at)?,
            Event::Extended { node, attempt, used, allowance } => {
                let (index, _) = self.live_attempt(node, *attempt)?;
                let fits = self.allowance_fits(index, *allowance) && !allowance.is_used_up(*used);
                require!(fits, "node {node} is given an allowance that its budget does not hold");
            }
            Event::Intended { node, attempt, intent } => self.check_intent(node, *attempt, *intent, *at)?,
            Event::IntentLost { node, intent } => self.check_lost_intent(self.known(node)?, *intent)?,
            Event::Finished { node, attempt, outcome, .. } => {
                let (index, live) = self.live_attempt(node, *attempt)?;
                self.check_outcome(index, live, outcome)?;
            }
            Event::Lost { node, attempt, .. } => drop(self.live_attempt(node, *attempt)?),
            Event::Exhausted { node } => {
                let index = self.known(node)?;
                let ready = matches!(self.phase(index), Phase::Ready { .. });
                require!(
                    ready && self.for_each(index).is_none() && self.may_be_exhausted(index),
                    "node {node} is not out of budget"
                );
            }
            Event::Expired { node } => {
                let index = self.known(node)?;
                let due = self.expires_at(index).is_some_and(|end| end <= *at);
                require!(due && self.live(index).is_none(), "node {node} has no contract that ran out");
            }
            Event::Superseded { node, .. } => {
                require!(
                    self.may_be_superseded(self.known(node)?),
                    "node {node} has no `update` that waits for approval"
                );
            }
            Event::Decided(ruling) => self.check_ruling(ruling, *at)?,
            Event::ChildStarted { node, child } => self.check_child_start(self.known(node)?, child)?,
            Event::ChildRefused { node, error } => self.check_child_refusal(self.known(node)?, error)?,
            Event::Granted { node, grant, charges } => self.check_grant(self.known(node)?, *grant, *charges)?,
            Event::Funded { grant } => self.check_funding(*grant)?,
            Event::ChildWaits { node, .. } | Event::ChildLost { node, .. } => {
                self.check_open_child(self.known(node)?)?;
            }
            Event::ChildResumed { node } => {
                let index = self.known(node)?;
                self.check_open_child(index)?;
                require!(matches!(self.phase(index), Phase::Waiting(_)), "the child of node {node} does not wait");
            }
            Event::ChildEnded { node, ending } => self.check_child_end(self.known(node)?, ending)?,
            Event::Cancelled { .. } => require!(!self.is_cancelled(), "the run is cancelled already"),
            Event::Ended { status } => {
                require!(self.due_end() == Some(*status), "the run ends as {status}, which its nodes do not bear out");
            }
        }
        Ok(())
    }

    fn known(&self, node: &NodeId) -> Result<NodeIx, Violation> {
        self.find(node).map_or_else(|| broken!("the plan has no node {node}"), Ok)
    }

    fn live_attempt(&self, node: &NodeId, attempt: u32) -> Result<(NodeIx, &Live), Violation> {
        let index = self.known(node)?;
        match self.live(index) {
            Some(live) if live.start.attempt == attempt => Ok((index, live)),
            _ => broken!("attempt {attempt} of node {node} is not running"),
        }
    }

    fn check_expandable(&self, node: NodeIx) -> Result<&ForEach, Violation> {
        match (self.for_each(node), self.phase(node)) {
            (Some(each), Phase::Ready { .. }) => Ok(each),
            _ => broken!("node {} has no `for_each` that is ready to be expanded", self.name(node)),
        }
    }

    /// The verifier, which has the file, checks that the items are those in it.
    fn check_expansion(
        &self,
        node: NodeIx,
        from: Option<Blob>,
        given: &[String],
        records: &[Item],
    ) -> Result<(), Violation> {
        let each = self.check_expandable(node)?;
        let fit = match &each.records {
            Some(wanted) => records.len() == given.len() && records.iter().all(|item| item.fits(wanted)),
            None => records.is_empty(),
        };
        require!(fit, "the items of node {} do not each have just the fields that it takes", self.name(node));
        items::check(given, |index| format!("item {}", index + 1)).map_err(|error| Violation::Rule(error.0))?;
        let most = RunLimits::of(self.version()).nodes;
        require!(self.nodes.len() + given.len() <= most, "with these items the run would have over {most} nodes");
        let listed = !matches!(&each.items, Items::List(list) if list != given);
        if !listed || self.item_file(node) != Ok(from) {
            let name = self.name(node);
            return Err(Violation::Binding(format!(
                "node {name}: its items are not from the list or product that the plan binds"
            )));
        }
        Ok(())
    }

    /// Which workers there were is not in the log, so the rules hold only the node and the code.
    fn check_unrunnable(&self, node: NodeIx, error: &Failure) -> Result<(), Violation> {
        let name = self.name(node);
        require!(self.version() >= Version::V2, "a log of version 1 has no event `unrunnable`");
        let ready = matches!(self.phase(node), Phase::Ready { .. });
        require!(
            ready && self.for_each(node).is_none() && !self.was_written(node) && !self.awaits_child(node),
            "node {name} is not ready for a worker"
        );
        require!(
            !self.contracts.has_begun_write(node),
            "node {name} has begun its write, and only a re-read can end it"
        );
        let is_lack = matches!(
            error.code,
            Code::NotGranted | Code::SandboxUnavailable | Code::ModelAuth | Code::Refused | Code::ImageMissing
        );
        require!(is_lack, "`{}` is not something that a worker can lack for node {name}", error.code);
        Ok(())
    }

    fn check_start(&self, start: &Start, at: Time) -> Result<(), Violation> {
        let Start { node, attempt, allowance, manifest, .. } = start;
        let index = self.known(node)?;
        match self.phase(index) {
            Phase::Ready { not_before } => require!(at >= *not_before, "node {node} starts before its backoff ends"),
            Phase::Pending => return broken!("node {node} starts before its dependencies are done"),
            Phase::Waiting(reason) => return broken!("node {node} starts while it waits for a person ({reason})"),
            other => return broken!("node {node} starts while it is {}", other.status()),
        }
        require!(self.for_each(index).is_none(), "node {node} starts, and only its instances may");
        require!(!self.awaits_child(index), "node {node} starts on a worker, and only its child may run");
        require!(!self.was_written(index), "node {node} repeats an effect that an earlier run began");
        require!(*attempt == self.attempts(index) + 1, "node {node} starts attempt {attempt} out of turn");
        let fits = self.allowance_fits(index, *allowance) && !allowance.is_used_up(Spend::default());
        require!(fits, "node {node} is given an allowance that its budget does not hold");
        self.check_manifest(index, manifest)
    }

    fn check_intent(&self, node: &NodeId, attempt: u32, intent: Intent, at: Time) -> Result<(), Violation> {
        let (index, live) = self.live_attempt(node, attempt)?;
        let approved = matches!(live.start.manifest.step.as_deref(), Some(Step::Write(_) | Step::Settle(_)));
        require!(approved, "node {node} writes without an approved contract");
        require!(self.intent_spent_by(index, intent).is_none(), "node {node} has spent that intent already");
        match intent {
            Intent::Write => {
                require!(!self.is_cancelled(), "node {node} may not write: the run is cancelled");
                require!(self.expires_at(index) > Some(at), "node {node} may not write: its contract has expired");
            }
            Intent::Record => {
                let written = self.intent_spent_by(index, Intent::Write).is_some();
                require!(written, "node {node} records a write that it has not begun");
            }
            Intent::PullRequest | Intent::Status => {
                let is_next =
                    self.contracts.has_begun_write(index) && self.contracts.steps_left(index).first() == Some(&intent);
                require!(is_next, "that is not the next step of the contract of node {node}");
            }
        }
        Ok(())
    }

    fn check_lost_intent(&self, node: NodeIx, intent: Intent) -> Result<(), Violation> {
        let name = self.name(node);
        require!(self.version() >= Version::V2, "a log of version 1 has no event `intent_lost`");
        require!(self.unspent_intents(node).any(|it| it == intent), "node {name} has no such intent left");
        let would_fail = self.mandate(node).is_none();
        require!(!would_fail || self.live(node).is_none(), "node {name} would fail while an attempt of it runs");
        let is_in_order = intent == Intent::Write || self.contracts.has_begun_write(node);
        require!(is_in_order, "node {name} records a write that it has not begun");
        Ok(())
    }

    fn check_ruling(&self, ruling: &Ruling, at: Time) -> Result<(), Violation> {
        let Ruling { node, verb, proof, message, digest, family, .. } = ruling;
        require!(proof.is_none() || self.version() > Version::V1, "a log of version 1 has no key `proof`");
        let is_of_family = *verb == Verb::Approve && self.version() > Version::V1;
        require!(family.is_none() || is_of_family, "only an approval in a log of version 2 has the key `family`");
        let index = self.known(node)?;
        if let Some(child) = self.child(index) {
            return broken!("node {node} stands for run {}; decide on a node of that run", child.run);
        }
        let &Phase::Waiting(reason) = self.phase(index) else {
            return broken!("node {node} is {}, not waiting for a person", self.phase(index).status());
        };
        let wanted = match reason {
            WaitReason::Approval => Verb::Approve,
            WaitReason::Fix => Verb::Fix,
            WaitReason::Question => Verb::Answer,
            WaitReason::Unknown => Verb::Resolve,
        };
        let rejects = *verb == Verb::Reject && reason != WaitReason::Unknown;
        require!(*verb == wanted || rejects, "node {node} is waiting for `{wanted}`, not `{verb}`");
        let contract = self.offer(index).map(|offer| offer.contract.digest);
        require!(digest.is_none() || *digest == contract, "that is not the digest of the contract of node {node}");
        match verb {
            Verb::Approve => {
                require!(digest.is_some(), "an approval names the digest of the contract");
                require!(self.expires_at(index) > Some(at), "the contract of node {node} has expired");
            }
            Verb::Answer => {
                require!(message.as_ref().is_some_and(|text| !text.trim().is_empty()), "the answer is empty")
            }
            Verb::Fix | Verb::Reject | Verb::Resolve => {}
        }
        Ok(())
    }
}
