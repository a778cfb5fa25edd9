//! Binds a node to the very products that its plan names.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use super::{
    limits::RunLimits,
    nodes::{NodeIx, Phase},
    shared_lists::BoundLists,
    state::RunState,
};
use crate::{
    Blob, CheckBindings, Code, Failure, File, ManifestLists, NodeId, Outcome, RelPath, Tree, items,
    merge::Lineage,
    plan::{Items, Need, PlanFile, Product},
};

/// The part of a manifest that other nodes' products fill in, and so the part that can fail.
pub(super) struct Bindings {
    pub start: Tree,
    pub lists: Arc<BoundLists>,
    pub merge: Option<Box<Lineage>>,
    /// Its inputs are in `lists`.
    pub check: Option<Box<CheckBindings>>,
}

pub(super) fn missing(message: String) -> Failure {
    Failure::new(Code::MissingInput, message)
}

impl RunState {
    pub(super) fn bindings(&self, node: NodeIx) -> Result<Bindings, Failure> {
        let start = self.bound_start(node)?;
        let lists = self.manifest_lists(node)?;
        let merge = self.lineage(node)?;
        let check = self.check_bindings(node, merge.as_deref())?;
        Ok(Bindings { start, lists, merge, check })
    }

    /// The tree that the node starts from.
    pub fn bound_start(&self, node: NodeIx) -> Result<Tree, Failure> {
        self.spec(node).base.as_ref().map_or_else(|| Ok(self.source().as_tree()), |base| self.tree_of(base))
    }

    /// The lists of the node's manifest. An instance has those of its parent.
    pub fn manifest_lists(&self, node: NodeIx) -> Result<Arc<BoundLists>, Failure> {
        let planned = self.planned(node);
        match self.shared_lists.get(planned) {
            Some(shared) => Ok(shared),
            None => Ok(Arc::new(BoundLists::new(self.bind_lists(planned)?))),
        }
    }

    fn bind_lists(&self, node: NodeIx) -> Result<ManifestLists, Failure> {
        let RunLimits { input_files, input_name_mib, .. } = RunLimits::of(self.version());
        let spec = self.spec(node);
        let too_many = || missing(format!("the node needs more than {input_files} files; pass them as an archive"));
        let mut inputs = BTreeMap::new();
        for (name, need) in &spec.needs {
            self.bind_each(node, name, need, &mut inputs)?;
            if inputs.len() > input_files {
                return Err(too_many());
            }
        }
        spec.files.iter().try_for_each(|(name, path)| self.bind_file(name, path, &mut inputs))?;
        let check_inputs = self.check_inputs(node)?;
        let names = inputs.keys().chain(check_inputs.keys());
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
        Ok(ManifestLists { inputs, restore, left_out: self.left_out(node), check_inputs })
    }

    /// The blob that holds a ready node's items, unless the plan lists them.
    pub fn item_file(&self, node: NodeIx) -> Result<Option<Blob>, Failure> {
        match self.for_each(node).map(|each| &each.items) {
            None | Some(Items::List(_) | Items::Text(_)) => Ok(None),
            Some(Items::File(path)) => match self.plan().files.get(path) {
                Some(PlanFile::File(file)) => Ok(Some(file.blob)),
                _ => Err(missing(format!("`for_each` needs one file, and {path:?} was not sealed as one"))),
            },
            Some(Items::Product(Need { from, select })) => {
                let absent =
                    || missing(format!("`for_each` needs the file {select} of node {from}, which did not leave it"));
                Ok(Some(self.product_file(from, select)?.ok_or_else(absent)?.blob))
            }
        }
    }

    /// The product, if it is one file.
    pub(super) fn product_file(&self, from: &NodeId, select: &Product) -> Result<Option<File>, Failure> {
        if *select != Product::Results {
            return Ok(self.products_of(from)?.product(select));
        }
        Ok(self.find(from).and_then(|node| self.fan_outs.results(node)).map(|blob| File { blob, executable: false }))
    }

    /// What the node sealed. Only a node that may run after a failure gets here if it failed.
    fn products_of(&self, name: &NodeId) -> Result<&Outcome, Failure> {
        let ended = self.find(name).filter(|&node| matches!(self.phase(node), Phase::Done | Phase::Failed));
        self.sealed_by(name, ended)
    }

    /// `ended` is the node, if it has ended in a way that counts.
    fn sealed_by(&self, name: &NodeId, ended: Option<NodeIx>) -> Result<&Outcome, Failure> {
        ended.and_then(|node| self.sealed(node)).ok_or_else(|| {
            let why = match ended.map(|node| self.child(node)) {
                None => "is not done",
                Some(None) => "sealed nothing",
                Some(Some(child)) if child.plan.has_result => {
                    "has no products, as its child's `result` node is not done"
                }
                Some(Some(_)) => "has no products; name a `result` node in its child's plan",
            };
            missing(format!("node {name} {why}"))
        })
    }

    pub(super) fn tree_of(&self, name: &NodeId) -> Result<Tree, Failure> {
        self.result_of(name)?.tree().ok_or_else(|| missing(format!("node {name} left no tree")))
    }

    pub(super) fn result_of(&self, name: &NodeId) -> Result<&Outcome, Failure> {
        let done = self.find(name).filter(|&node| *self.phase(node) == Phase::Done);
        self.sealed_by(name, done)
    }

    /// The product of a node with a `for_each` is a folder, with an entry for each instance that is done. A `node`
    /// that runs after its failure also gets the product of each failed instance that has it.
    pub(super) fn bind_each(
        &self,
        node: NodeIx,
        name: &RelPath,
        need: &Need,
        inputs: &mut BTreeMap<RelPath, File>,
    ) -> Result<(), Failure> {
        let fans_out = |&from: &NodeIx| self.for_each(from).is_some() && need.select != Product::Results;
        let Some(parent) = self.find(&need.from).filter(fans_out) else {
            return self.bind(name, need, inputs);
        };
        let all: HashSet<&str> = self.instances_of(parent).filter_map(|node| self.name(node).item()).collect();
        let mut taken = HashSet::new();
        let wants_failed = self.outlasts(node, parent);
        for instance in self.instances_of(parent) {
            let is_done = *self.phase(instance) == Phase::Done && !self.ended_past_result(instance);
            if !(is_done || wants_failed && *self.phase(instance) == Phase::Failed) {
                continue;
            }
            let from = self.name(instance);
            let item = items::input_name(from.item().unwrap_or_default(), &all);
            let fits = item.split('/').all(|part| part.len() <= 255) && taken.insert(item.clone());
            let path = format!("{name}/{item}").parse().ok().filter(|_| fits);
            let path = path.ok_or_else(|| {
                missing(format!("the item of {from} gives no file name of its own below inputs/{name}"))
            })?;
            let bound = self.bind(&path, &Need { from: from.clone(), select: need.select.clone() }, inputs);
            if is_done {
                bound?;
            }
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
        if let Some(file) = self.product_file(&need.from, &need.select)? {
            inputs.insert(name.clone(), file);
            return Ok(());
        }
        let outcome = self.products_of(&need.from)?;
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
            let ended = if self.result_of(from).is_ok() { "is done but" } else { "failed and" };
            return Err(missing(format!("input {name} needs {select} of node {from}, which {ended} did not leave it")));
        }
        Ok(())
    }
}
