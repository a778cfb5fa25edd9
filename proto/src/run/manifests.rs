//! The manifest that a node starts with, in its two forms, and the task that holds it.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    binding::Bindings,
    nodes::NodeIx,
    shared_lists::BoundLists,
    state::RunState,
    violation::{Violation, broken, require},
};
use crate::{
    Failure, File, Level, Manifest, Round, Step, Task, Version,
    plan::{Node, Work},
};

/// Up to this many entries stay in the log, where a person can read them. The rules take either form at any length.
const MOST_FULL_ENTRIES: usize = 16;
/// A task or a seal with longer lists in it might not fit one message.
const LONGEST_FULL_LISTS: u64 = 16 << 20;

impl RunState {
    /// The manifest with which the node may start now, with its lists in full.
    pub fn manifest(&self, node: NodeIx) -> Result<Manifest, Failure> {
        self.manifest_with(node, |_| true)
    }

    /// The same for a worker of this level. Long lists give way to their digest, if the run and the worker know how.
    pub fn manifest_for(&self, node: NodeIx, level: Level) -> Result<Manifest, Failure> {
        self.manifest_with(node, |bound| match self.task_version(level) {
            Version::V1 => true,
            Version::V2 => bound.lists.entries() <= MOST_FULL_ENTRIES,
        })
    }

    /// The same, in the form that `other` has.
    pub(crate) fn manifest_like(&self, node: NodeIx, other: &Manifest) -> Result<Manifest, Failure> {
        self.manifest_with(node, |_| other.lists.is_none())
    }

    fn manifest_with(&self, node: NodeIx, in_full: impl FnOnce(&BoundLists) -> bool) -> Result<Manifest, Failure> {
        let Bindings { start, lists, merge, check } = self.bindings(node)?;
        let step = self.rounds.next(node).cloned().map(Step::Round).or_else(|| self.contracts.next_step(node));
        let step = step.or_else(|| self.to_finish(node).cloned().map(Step::Finish));
        let mut manifest = Manifest {
            definition: self.definition(node).digest(self.version()),
            secrets: self.spec(node).secrets.clone(),
            locks: self.locks(node),
            merge,
            step: step.map(Box::new),
            check,
            feedback: self.feedback(node).map(Box::new),
            cache: self.cache_key(node).map(Box::new),
            item: self.item(node).cloned().map(Box::new),
            ..Manifest::new(self.plan_digest(), start)
        };
        if in_full(&lists) {
            manifest.fill(Arc::try_unwrap(lists).map_or_else(|shared| shared.lists.clone(), |own| own.lists));
        } else {
            manifest.lists = Some(lists.blob());
        }
        Ok(manifest)
    }

    /// A manifest that the node has been given, with its lists in full.
    pub(crate) fn filled(&self, node: NodeIx, mut manifest: Manifest) -> Manifest {
        if let Some(Ok(bound)) = manifest.lists.map(|_| self.manifest_lists(node)) {
            manifest.fill(bound.lists.clone());
        }
        manifest
    }

    fn task_version(&self, level: Level) -> Version {
        if level >= Level::reading(self.version()) { self.version() } else { Version::V1 }
    }

    /// The locks that the node's next attempt takes.
    pub fn locks(&self, node: NodeIx) -> Vec<String> {
        let values = self.values(node);
        // Where no single list can be told, the template itself is the lock, so that its instances take turns.
        let each = self.spec(node).locks.iter().map(|lock| (lock, lock.fill_each(values, str::to_owned)));
        let mut locks: BTreeSet<String> =
            each.flat_map(|(lock, filled)| filled.unwrap_or_else(|_| vec![lock.0.clone()])).collect();
        let approved = self.offer(node).filter(|_| self.mandate(node).is_some());
        locks.extend(approved.map(|offer| format!("target {}", offer.target)));
        locks.into_iter().collect()
    }

    /// The lowest level of worker that can run the node's live or next attempt.
    pub fn least_level(&self, node: NodeIx) -> Level {
        let round = self.rounds.next(node).map(Round::least_version);
        let feedback = self.feedback(node).map(|_| Version::V2);
        let is_too_long = self.manifest_lists(node).is_ok_and(|bound| bound.blob().size > LONGEST_FULL_LISTS);
        let digest = is_too_long.then_some(self.version());
        let history = self.source().history.map(|_| Version::V2);
        let record = self.item(node).map(|_| Version::V2);
        let converts = self.spec(node).pushes().is_some()
            && (self.source().commit_tree != Some(self.source().tree)
                || self.offer(node).is_some_and(|offer| !offer.is_for_any_worker())
                || self.to_finish(node).is_some());
        let needed = round
            .into_iter()
            .chain(feedback)
            .chain(digest)
            .chain(history)
            .chain(record)
            .chain(converts.then_some(Version::V2));
        Level::reading(needed.fold(self.spec(node).least_version(), Version::max))
    }

    /// What a worker of this level needs for the node's live attempt. The level must be [`Self::least_level`] or more.
    pub fn task(&self, node: NodeIx, level: Level) -> Option<Task> {
        Some(self.task_with(node, self.task_version(level), self.live(node)?.start.manifest.clone()))
    }

    /// The task that the node would get now, whatever its phase. It is for looking at, and binds no attempt.
    pub fn task_to_inspect(&self, node: NodeIx) -> Result<Task, Failure> {
        Ok(self.task_with(node, self.version(), self.manifest(node)?))
    }

    fn task_with(&self, node: NodeIx, version: Version, manifest: Manifest) -> Task {
        let mut source = self.source().clone();
        let reads_checkout = matches!(self.spec(node).work, Work::Effect(_) | Work::Merge(_));
        if !reads_checkout || version == Version::V1 {
            source.checkout = None;
        }
        Task {
            version,
            manifest,
            id: self.attempt_id(node),
            node: Node { for_each: None, when: None, allow_failure: false, ..self.spec(node).clone() },
            // A parameter that the key does not cover must not reach the work.
            params: match self.spec(node).cache {
                Some(_) => self.definition(node).named_params(),
                None => self.plan().params.clone(),
            },
            source,
        }
    }

    /// Holds a start's manifest against the one that the state gives.
    pub(super) fn check_manifest(&self, node: NodeIx, given: &Manifest) -> Result<(), Violation> {
        let name = self.name(node);
        require!(given.lists.is_none() || self.version() > Version::V1, "a log of version 1 has no key `lists`");
        let bound = self.manifest_like(node, given).map_err(|failure| Violation::Rule(failure.message))?;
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
            lists,
            cache,
            item,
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
        if *lists != bound.lists {
            return unbound("the digest of its inputs and other lists is not that of what the plan binds".into());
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
        if *item != bound.item {
            return unbound("its record is not the one that its list gives".into());
        }
        if *cache != bound.cache {
            return unbound("its cache key is not the one that the log gives it".into());
        }
        Ok(())
    }
}
