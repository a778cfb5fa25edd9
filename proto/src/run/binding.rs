//! Binds a node to the very products that its plan names.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Bound,
};

use super::{NodeIx, Phase, RunState, Violation, rules::broken};
use crate::{
    Code, Failure, File, Mandate, Manifest, NodeId, Outcome, RelPath, Step, Task, Tree, items,
    plan::{Need, Node, Product, Values},
};

/// Together these keep a task, and its seal, within one message.
const MOST_INPUT_FILES: usize = 50_000;
const MOST_INPUT_NAME_BYTES: usize = 4 << 20;

fn missing(message: String) -> Failure {
    Failure::new(Code::MissingInput, message)
}

impl RunState {
    /// The one manifest with which the node may start now.
    pub fn manifest(&self, node: NodeIx) -> Result<Manifest, Failure> {
        Ok(Manifest { definition: self.definition(node), ..self.bindings(node)? })
    }

    /// The manifest but for its `definition`, which is costly and cannot fail.
    pub(super) fn bindings(&self, node: NodeIx) -> Result<Manifest, Failure> {
        let spec = self.spec(node);
        let start = match &spec.base {
            Some(base) => self.tree_of(base)?,
            None => self.source().as_tree(),
        };
        let mut inputs = BTreeMap::new();
        for (name, need) in &spec.needs {
            self.bind_each(name, need, &mut inputs)?;
            if inputs.len() > MOST_INPUT_FILES {
                return Err(missing(format!(
                    "the node needs more than {MOST_INPUT_FILES} files; pass them as an archive"
                )));
            }
        }
        if inputs.keys().map(|name| name.as_str().len()).sum::<usize>() > MOST_INPUT_NAME_BYTES {
            return Err(missing("the names of the node's inputs exceed 4 MiB; pass them as an archive".into()));
        }
        let kept = |from| self.result_of(from)?.kept.ok_or_else(|| missing(format!("node {from} kept nothing")));
        let restore = spec.restore.iter().map(kept).collect::<Result<_, _>>()?;
        let (secrets, locks, step) = (spec.secrets.clone(), self.locks(node), self.step(node).map(Box::new));
        let (plan, merge) = (self.plan_digest, self.lineage(node)?);
        let left_out = self.left_out(self.parent(node).unwrap_or(node));
        Ok(Manifest { plan, definition: plan, start, inputs, restore, secrets, locks, merge, left_out, step })
    }

    pub(super) fn left_out(&self, node: NodeIx) -> Vec<NodeId> {
        self.nodes[node.0].left_out.iter().flat_map(|items| items.iter().cloned()).collect()
    }

    pub(super) fn tree_of(&self, name: &NodeId) -> Result<Tree, Failure> {
        self.result_of(name)?.tree.ok_or_else(|| missing(format!("node {name} left no tree")))
    }

    /// The locks that the node's next attempt takes.
    pub fn locks(&self, node: NodeIx) -> Vec<String> {
        let values = Values { run: self.id(), params: &self.plan().params, item: self.name(node).item() };
        let mut locks: BTreeSet<String> = self.spec(node).locks.iter().map(|lock| lock.fill(values)).collect();
        let approved = self.nodes[node.0].contract.as_ref().filter(|contract| contract.mandate.is_some());
        locks.extend(approved.map(|contract| format!("target {}", contract.offer.target)));
        locks.into_iter().collect()
    }

    /// What the worker of the node's live attempt needs.
    pub fn task(&self, node: NodeIx) -> Option<Task> {
        Some(Task {
            manifest: self.live(node)?.start.manifest.clone(),
            id: self.attempt_id(node),
            node: Node { for_each: None, ..self.spec(node).clone() },
            params: self.plan().params.clone(),
            source: self.source().clone(),
        })
    }

    fn step(&self, node: NodeIx) -> Option<Step> {
        let state = &self.nodes[node.0];
        if let Some(rounds) = &state.rounds {
            return Some(Step::Round(rounds.next.clone()));
        }
        let contract = state.contract.as_ref()?;
        let mandate = Mandate { record_intended: contract.record.is_some(), ..contract.mandate.clone()? };
        Some(if contract.write.is_some() { Step::Settle(mandate) } else { Step::Write(mandate) })
    }

    pub(super) fn result_of(&self, name: &NodeId) -> Result<&Outcome, Failure> {
        let done = self.find(name).map(|node| &self.nodes[node.0]).filter(|state| state.phase == Phase::Done);
        done.and_then(|state| state.sealed.as_deref()).ok_or_else(|| missing(format!("node {name} is not done")))
    }

    /// The product of a node with a `for_each` is a folder, with an entry for each instance that is done.
    fn bind_each(&self, name: &RelPath, need: &Need, inputs: &mut BTreeMap<RelPath, File>) -> Result<(), Failure> {
        let Some(parent) = self.find(&need.from).filter(|&node| self.for_each(node).is_some()) else {
            return self.bind(name, need, inputs);
        };
        let all: HashSet<&str> = self.instances_of(parent).filter_map(|node| self.name(node).item()).collect();
        let mut taken = HashSet::new();
        for from in self.members(parent).into_iter().map(|node| self.name(node)) {
            let item = items::input_name(from.item().unwrap_or_default(), &all);
            let fits = item.split('/').all(|part| part.len() <= 255) && taken.insert(item.clone());
            let path = format!("{name}/{item}").parse().ok().filter(|_| fits);
            let path = path.ok_or_else(|| {
                missing(format!("the item of {from} gives no file name of its own below inputs/{name}"))
            })?;
            self.bind(&path, &Need { from: from.clone(), select: need.select.clone() }, inputs)?;
        }
        Ok(())
    }

    fn bind(&self, name: &RelPath, need: &Need, inputs: &mut BTreeMap<RelPath, File>) -> Result<(), Failure> {
        let outcome = self.result_of(&need.from)?;
        if let Some(file) = outcome.product(&need.select) {
            inputs.insert(name.clone(), file);
            return Ok(());
        }
        let before = inputs.len();
        if let Product::Output { path: folder } = &need.select {
            let after = outcome.outputs.range((Bound::Excluded(folder), Bound::Unbounded));
            for (path, file) in after.take_while(|(path, _)| path.as_str().starts_with(folder.as_str())) {
                if let Some(rest) = path.below(folder) {
                    inputs.insert(name.join(&rest).map_err(|error| missing(error.to_string()))?, *file);
                }
            }
        }
        if inputs.len() == before {
            let Need { from, select } = need;
            return Err(missing(format!(
                "input {name} needs {select} of node {from}, which is done but did not leave it"
            )));
        }
        Ok(())
    }

    /// Holds a start's manifest against the one that the state gives.
    pub(super) fn check_manifest(&self, node: NodeIx, given: &Manifest) -> Result<(), Violation> {
        let name = self.name(node);
        let bound = self.manifest(node).map_err(|failure| Violation::Rule(failure.message))?;
        let Manifest { plan, definition, start, inputs, restore, secrets, locks, merge, left_out, step } = given;
        if (plan, definition, secrets, locks, step)
            != (&bound.plan, &bound.definition, &bound.secrets, &bound.locks, &bound.step)
        {
            return broken!("node {name} starts with another plan, step, secrets or locks than the log gives it");
        }
        let unbound = |what: String| Err(Violation::Binding(format!("node {name}: {what}")));
        if *start != bound.start {
            return unbound(format!(
                "its start tree {} is not the one that the plan binds, {}",
                start.id, bound.start.id
            ));
        }
        if let Some(input) =
            inputs.keys().chain(bound.inputs.keys()).find(|key| inputs.get(key) != bound.inputs.get(key))
        {
            let show = |file: Option<&File>| file.map_or("nothing".to_owned(), |file| file.blob.digest.to_string());
            let (has, binds) = (show(inputs.get(input)), show(bound.inputs.get(input)));
            return unbound(format!("input {input} is {has}, not the product that the plan binds, {binds}"));
        }
        if (merge, left_out) != (&bound.merge, &bound.left_out) {
            return unbound(
                "the trees that it merges, or the items left out, are not those that the plan binds".into(),
            );
        }
        if *restore != bound.restore {
            return unbound("what it restores is not what the nodes in its `restore` kept".into());
        }
        Ok(())
    }
}
