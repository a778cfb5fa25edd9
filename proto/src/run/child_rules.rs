//! What a `plan` node gives its child, and which events about the child are legal.

use std::collections::BTreeMap;

use super::{
    binding::missing,
    children::Child,
    nodes::{NodeIx, Phase},
    rules::check_submission,
    state::RunState,
    violation::{Violation, broken, require},
};
use crate::{
    Amount, Code, Failure, File, NodeId, RelPath, RunId, RunStatus, Spend, Version,
    family::{Charges, ChildTerms, Ending, Parent},
    log::Submission,
    plan::{ChildFile, MAX_NESTING, Need, Node, PlanFile, given_file_key},
};

/// A child starts from the source and runs its own checks, so the log would claim what never happened.
pub(super) fn check_plan_node(name: &NodeId, node: &Node) -> Result<(), Violation> {
    let Node { base, verify, restore, locks, retries, .. } = node;
    let is_bare = base.is_none() && verify.is_none() && restore.is_empty() && locks.is_empty() && retries.is_none();
    require!(
        node.child().is_none() || is_bare,
        "node {name} has a `plan`, and so takes no `base`, `verify`, `restore`, `locks` or `retries`"
    );
    Ok(())
}

impl RunState {
    /// The run that the node has started.
    pub fn child(&self, node: NodeIx) -> Option<&Child> {
        self.children.get(node)
    }

    pub fn children(&self) -> impl Iterator<Item = (NodeIx, &Child)> {
        self.children.all()
    }

    /// The same, until this log holds its end.
    pub fn open_child(&self, node: NodeIx) -> Option<&RunId> {
        self.child(node).filter(|child| child.is_open).map(|child| &child.run)
    }

    /// Whether the node is ready to start its child.
    pub fn awaits_child(&self, node: NodeIx) -> bool {
        self.spec(node).child().is_some()
            && self.for_each(node).is_none()
            && matches!(self.phase(node), Phase::Ready { .. })
    }

    /// The node's child, if it must be cancelled: with this run, or as too many other items failed while it was idle.
    pub fn child_to_cancel(&self, node: NodeIx) -> Option<&RunId> {
        let child = self.child(node).filter(|child| child.is_open)?;
        (self.is_cancelled() || child.is_given_up).then_some(&child.run)
    }

    /// Whether the node's child succeeded though its `result` node was skipped, or failed as it was allowed to.
    pub(super) fn ended_past_result(&self, node: NodeIx) -> bool {
        let has_result = self.child(node).is_some_and(|child| child.plan.has_result);
        has_result && *self.phase(node) == Phase::Done && self.sealed(node).is_none()
    }

    pub(super) fn is_stopped_instance(&self, node: NodeIx) -> bool {
        self.parent(node).is_some_and(|parent| self.fan_outs.is_stopped(parent))
    }

    /// The latest child of each `plan` node, in this run or one that it reruns.
    pub fn latest_children(&self) -> BTreeMap<NodeId, RunId> {
        let mut all = self.rerun().map(|rerun| rerun.children.clone()).unwrap_or_default();
        all.extend(self.children().map(|(node, child)| (self.name(node).clone(), child.run.clone())));
        all
    }

    pub fn child_terms(&self, node: NodeIx) -> Result<ChildTerms, Failure> {
        let name = self.name(node);
        let refuse = |why: String| Failure::new(Code::ChildFailed, why);
        let work = self.spec(node).child().ok_or_else(|| refuse(format!("node {name} has no `plan`")))?;
        if self.id().depth() >= MAX_NESTING {
            return Err(refuse(format!("`plan` nodes nest at most {MAX_NESTING} deep")));
        }
        let place = self.parent(node).and_then(|parent| self.fan_outs.place(parent, node));
        let run = self.id().child(self.planned(node).0, place).map_err(|error| refuse(error.to_string()))?;
        let sealed = |path: &String| {
            self.plan().files.get(path).cloned().ok_or_else(|| missing(format!("the file {path:?} was not sealed")))
        };
        let PlanFile::File(text) = sealed(&work.path)? else {
            return Err(missing(format!("{:?} is a folder, and a plan is one file", work.path)));
        };
        let mut files = BTreeMap::new();
        for (path, own) in &work.attached {
            files.insert(path.clone(), sealed(own)?);
        }
        for (given, file) in &work.files {
            let file = match file {
                ChildFile::File(path) => sealed(path)?,
                ChildFile::Product(need) => self.product_for_child(node, given, need)?,
                ChildFile::Field(field) => {
                    let blob = self.item(node).and_then(|item| item.files.get(field).copied());
                    let blob = blob.ok_or_else(|| missing(format!("its item has no field {field:?}")))?;
                    PlanFile::File(File { blob, executable: false })
                }
            };
            files.insert(given_file_key(given), file);
        }
        let grant = self.plan().budget.min(self.grant()).min(self.spec(node).budget).set_to(Spend::default());
        let rerun = self.rerun();
        let predecessor = rerun.and_then(|rerun| rerun.children.get(name).cloned());
        let message = self.message_for(node).filter(|_| predecessor.is_none());
        Ok(ChildTerms {
            trigger: self.submission().trigger.clone(),
            run,
            parent: Parent { run: self.id().clone(), node: name.clone(), grant, message },
            by: self.submitted_by().to_owned(),
            labels: self.labels().clone(),
            path: work.path.clone(),
            text: text.blob,
            params: work.params.iter().map(|(name, value)| (name.clone(), value.fill(self.values(node)))).collect(),
            text_params: work.text_params.clone(),
            files,
            source: self.source().clone(),
            predecessor,
            wrote_before: rerun.is_some_and(|rerun| rerun.written.contains(name)),
            is_forced: rerun.is_some_and(|rerun| self.is_forced(node, rerun)),
            refetch: rerun.is_some_and(|rerun| rerun.refetch),
            message: self.message_for(node),
        })
    }

    fn product_for_child(&self, node: NodeIx, given: &str, need: &Need) -> Result<PlanFile, Failure> {
        let name: RelPath = given.parse().map_err(|error: crate::BadId| missing(error.to_string()))?;
        let mut bound = BTreeMap::new();
        self.bind_each(node, &name, need, &mut bound)?;
        Ok(match bound.remove(&name) {
            Some(file) => PlanFile::File(file),
            None => {
                PlanFile::Folder(bound.iter().filter_map(|(path, file)| Some((path.below(&name)?, *file))).collect())
            }
        })
    }

    pub(super) fn check_awaits_child(&self, node: NodeIx) -> Result<(), Violation> {
        require!(self.awaits_child(node), "node {} is not a `plan` node that is ready", self.name(node));
        Ok(())
    }

    /// The verifier, which has the child's log, checks that it begins with this very submission.
    pub(super) fn check_child_start(&self, node: NodeIx, child: &Submission) -> Result<(), Violation> {
        self.check_awaits_child(node)?;
        let name = self.name(node);
        let terms = self.child_terms(node).map_err(|why| Violation::Rule(format!("node {name}: {why}")))?;
        check_submission(child, Version::V2)?;
        let Submission { run, by, labels, source, rerun, parent, trigger, plan } = child;
        require!(*trigger == terms.trigger, "the child of node {name} has another trigger than its parent");
        require!(
            (run, by, labels, parent.as_ref()) == (&terms.run, &terms.by, &terms.labels, Some(&terms.parent)),
            "the child of node {name} has another id, submitter, labels or parent than the log gives it"
        );
        require!(
            plan.result.is_some() || !self.tree_uses().inspected[self.planned(node).0],
            "a `when` asks what node {name} changed or left, so its child's plan must name a `result` node"
        );
        let follows = rerun.as_ref().map_or(!terms.wrote_before, |it| Some(&it.of) == terms.predecessor.as_ref());
        require!(follows, "the child of node {name} is not a rerun of that node's earlier child");
        let is_bound = terms.params.iter().all(|(param, value)| plan.params.get(param) == Some(value))
            && plan.files.iter().all(|(path, file)| terms.files.get(path) == Some(file))
            && (plan.fetch().is_some() || *source == terms.source);
        if !is_bound {
            let fault = format!("node {name}: its child's params, files or source are not those that the plan binds");
            return Err(Violation::Binding(fault));
        }
        Ok(())
    }

    pub(super) fn check_child_refusal(&self, node: NodeIx, error: &Failure) -> Result<(), Violation> {
        self.check_awaits_child(node)?;
        let has_predecessor = self.rerun().is_some_and(|rerun| rerun.children.contains_key(self.name(node)));
        require!(
            error.code != Code::Rejected || has_predecessor,
            "node {} is rejected, and no earlier run had its child",
            self.name(node)
        );
        Ok(())
    }

    pub(super) fn check_open_child(&self, node: NodeIx) -> Result<&Child, Violation> {
        let child = self.child(node).filter(|child| child.is_open);
        child.map_or_else(|| broken!("node {} has no child under way", self.name(node)), Ok)
    }

    fn check_charges(&self, node: NodeIx, charges: Charges) -> Result<(), Violation> {
        let known = self.ledger.of_node(node);
        let grows = known.spent.minus(charges.spent) == Spend::default()
            && charges.usage.unwrap_or_default().since(&known.usage.unwrap_or_default()).is_some();
        require!(grows, "the child of node {} is charged less than it was before", self.name(node));
        Ok(())
    }

    /// Requests in flight can take a child past its grant, so only what it holds beyond its charges must fit.
    pub(super) fn check_grant(&self, node: NodeIx, grant: Amount, charges: Charges) -> Result<(), Violation> {
        let before = self.check_open_child(node)?.grants.latest();
        self.check_charges(node, charges)?;
        let room = self.room_for_child(node).less(charges.spent.minus(self.ledger.of_node(node).spent));
        let growth = grant.less(charges.spent).whole().minus(self.held(node).whole());
        require!(
            before.set_to(grant.whole()) == grant && room.covers(growth),
            "the child of node {} is given a grant that the budget does not hold",
            self.name(node)
        );
        Ok(())
    }

    pub(super) fn check_funding(&self, grant: Amount) -> Result<(), Violation> {
        require!(!self.grant().is_unlimited(), "the run gets a grant, and no budget above it bounds it");
        require!(
            self.grant().set_to(grant.whole()) == grant && grant.covers(self.committed()),
            "the run's grant does not cover what it has spent and what its attempts hold"
        );
        Ok(())
    }

    pub(super) fn check_child_end(&self, node: NodeIx, ending: &Ending) -> Result<(), Violation> {
        let name = self.name(node);
        let child = self.check_open_child(node)?;
        require!(
            ending.status.has_ended() && ending.error.is_none() == (ending.status == RunStatus::Succeeded),
            "the child of node {name} has not ended, or its status and its error disagree"
        );
        require!(ending.grants == child.grants.chain(), "the child of node {name} had other grants than it was given");
        self.check_charges(node, ending.charges)
    }
}
