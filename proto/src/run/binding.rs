//! Binds a node to the very products that its plan names.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Bound,
};

use super::{
    limits::RunLimits,
    nodes::{NodeIx, Phase},
    state::RunState,
    violation::{Violation, broken},
};
use crate::{
    Blob, CheckBindings, Code, Failure, File, Level, Manifest, NodeId, Outcome, RelPath, Round, Step, Task, Tree,
    Version, items,
    merge::Lineage,
    plan::{Items, Need, Node, PlanFile, Product},
};

/// The part of a manifest that other nodes' products fill in, and so the part that can fail.
pub(super) struct Bindings {
    start: Tree,
    inputs: BTreeMap<RelPath, File>,
    restore: Vec<Blob>,
    merge: Option<Box<Lineage>>,
    check: Option<Box<CheckBindings>>,
}

pub(super) fn missing(message: String) -> Failure {
    Failure::new(Code::MissingInput, message)
}

impl RunState {
    /// The one manifest with which the node may start now.
    pub fn manifest(&self, node: NodeIx) -> Result<Manifest, Failure> {
        let Bindings { start, inputs, restore, merge, check } = self.bindings(node)?;
        let step = self.rounds.next(node).cloned().map(Step::Round).or_else(|| self.contracts.next_step(node));
        Ok(Manifest {
            plan: self.plan_digest(),
            definition: self.definition(node).digest(self.version()),
            start,
            inputs,
            restore,
            secrets: self.spec(node).secrets.clone(),
            locks: self.locks(node),
            merge,
            left_out: self.left_out(self.planned(node)),
            step: step.map(Box::new),
            check,
            feedback: self.feedback(node).map(Box::new),
        })
    }

    pub(super) fn bindings(&self, node: NodeIx) -> Result<Bindings, Failure> {
        let RunLimits { input_files, input_name_mib, .. } = RunLimits::of(self.version());
        let spec = self.spec(node);
        let start = match &spec.base {
            Some(base) => self.tree_of(base)?,
            None => self.source().as_tree(),
        };
        let too_many = || missing(format!("the node needs more than {input_files} files; pass them as an archive"));
        let mut inputs = BTreeMap::new();
        for (name, need) in &spec.needs {
            self.bind_each(name, need, &mut inputs)?;
            if inputs.len() > input_files {
                return Err(too_many());
            }
        }
        spec.files.iter().try_for_each(|(name, path)| self.bind_file(name, path, &mut inputs))?;
        let merge = self.lineage(node)?;
        let check = self.check_bindings(node, merge.as_deref())?;
        let names = inputs.keys().chain(check.iter().flat_map(|check| check.inputs.keys()));
        if names.clone().count() > input_files {
            return Err(too_many());
        }
        if names.map(|name| name.as_str().len()).sum::<usize>() > input_name_mib << 20 {
            return Err(missing(format!(
                "the names of the node's inputs exceed {input_name_mib} MiB; pass them as an archive"
            )));
        }
        let kept = |from| self.result_of(from)?.kept().ok_or_else(|| missing(format!("node {from} kept nothing")));
        let restore = spec.restore.iter().map(kept).collect::<Result<_, _>>()?;
        Ok(Bindings { start, inputs, restore, merge, check })
    }

    /// The blob that holds a ready node's items, unless the plan lists them.
    pub fn item_file(&self, node: NodeIx) -> Result<Option<Blob>, Failure> {
        let Some(Items::Product(Need { from, select })) = self.for_each(node).map(|each| &each.items) else {
            return Ok(None);
        };
        let absent = || missing(format!("`for_each` needs the file {select} of node {from}, which did not leave it"));
        Ok(Some(self.result_of(from)?.product(select).ok_or_else(absent)?.blob))
    }

    pub(super) fn tree_of(&self, name: &NodeId) -> Result<Tree, Failure> {
        self.result_of(name)?.tree().ok_or_else(|| missing(format!("node {name} left no tree")))
    }

    /// The locks that the node's next attempt takes.
    pub fn locks(&self, node: NodeIx) -> Vec<String> {
        let values = self.values(node);
        let mut locks: BTreeSet<String> = self.spec(node).locks.iter().map(|lock| lock.fill(values)).collect();
        let approved = self.offer(node).filter(|_| self.mandate(node).is_some());
        locks.extend(approved.map(|offer| format!("target {}", offer.target)));
        locks.into_iter().collect()
    }

    /// The lowest level of worker that can run the node's live or next attempt.
    pub fn least_level(&self, node: NodeIx) -> Level {
        let round = self.rounds.next(node).map(Round::least_version);
        let feedback = self.feedback(node).map(|_| Version::V2);
        Level::reading(round.into_iter().chain(feedback).fold(self.spec(node).least_version(), Version::max))
    }

    /// What a worker of this level needs for the node's live attempt. The level must be [`Self::least_level`] or more.
    pub fn task(&self, node: NodeIx, level: Level) -> Option<Task> {
        Some(Task {
            version: if level >= Level::reading(self.version()) { self.version() } else { Version::V1 },
            manifest: self.live(node)?.start.manifest.clone(),
            id: self.attempt_id(node),
            node: Node { for_each: None, ..self.spec(node).clone() },
            params: self.plan().params.clone(),
            source: self.source().clone(),
        })
    }

    pub(super) fn result_of(&self, name: &NodeId) -> Result<&Outcome, Failure> {
        let done = self.find(name).filter(|&node| *self.phase(node) == Phase::Done);
        done.and_then(|node| self.sealed(node)).ok_or_else(|| missing(format!("node {name} is not done")))
    }

    /// The product of a node with a `for_each` is a folder, with an entry for each instance that is done.
    pub(super) fn bind_each(
        &self,
        name: &RelPath,
        need: &Need,
        inputs: &mut BTreeMap<RelPath, File>,
    ) -> Result<(), Failure> {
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

    pub(super) fn bind_file(
        &self,
        name: &RelPath,
        path: &str,
        inputs: &mut BTreeMap<RelPath, File>,
    ) -> Result<(), Failure> {
        match self.plan().files.get(path).ok_or_else(|| missing(format!("the file {path:?} was not sealed")))? {
            PlanFile::File(file) => drop(inputs.insert(name.clone(), *file)),
            PlanFile::Folder(files) => {
                for (rest, file) in files {
                    inputs.insert(name.join(rest).map_err(|error| missing(error.to_string()))?, *file);
                }
            }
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
        if let (Product::Output { path: folder }, Some(workspace)) = (&need.select, outcome.workspace()) {
            let after = workspace.outputs.range((Bound::Excluded(folder), Bound::Unbounded));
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
        let Manifest {
            plan,
            definition,
            start,
            inputs,
            restore,
            secrets,
            locks,
            merge,
            left_out,
            step,
            check,
            feedback,
        } = given;
        let is_defined = *definition == bound.definition || self.definition(node).has(self.version(), *definition);
        let is_told = (step, feedback) == (&bound.step, &bound.feedback);
        if !is_defined || !is_told || (plan, secrets, locks) != (&bound.plan, &bound.secrets, &bound.locks) {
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
        if *check != bound.check {
            return unbound("its check's inputs, lists or baseline are not those that the plan binds".into());
        }
        if *restore != bound.restore {
            return unbound("what it restores is not what the nodes in its `restore` kept".into());
        }
        Ok(())
    }
}
