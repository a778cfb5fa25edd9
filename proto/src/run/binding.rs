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
            self.bind_each(name, need, &mut inputs)?;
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
        let Some(Items::Product(Need { from, select })) = self.for_each(node).map(|each| &each.items) else {
            return Ok(None);
        };
        let absent = || missing(format!("`for_each` needs the file {select} of node {from}, which did not leave it"));
        Ok(Some(self.result_of(from)?.product(select).ok_or_else(absent)?.blob))
    }

    pub(super) fn tree_of(&self, name: &NodeId) -> Result<Tree, Failure> {
        self.result_of(name)?.tree().ok_or_else(|| missing(format!("node {name} left no tree")))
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
}
