//! Binds a node's check to its own inputs, its lists of tests and its baseline.

use std::collections::BTreeMap;

use super::{
    binding::missing,
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Baseline, Blob, CheckBindings, Failure, File, RelPath,
    merge::Lineage,
    plan::{CheckInput, Need, PlanFile, TestList, Verify},
};

impl RunState {
    /// The node, or the instance, that runs this node's check on its start tree.
    pub fn baseline_of(&self, node: NodeIx) -> Option<NodeIx> {
        let name = self.spec(node).verify.as_ref()?.baseline.as_ref()?;
        let baseline = self.find(name)?;
        match self.for_each(baseline) {
            Some(_) => self.find(&name.instance(self.name(node).item()?)),
            None => Some(baseline),
        }
    }

    pub(super) fn check_inputs(&self, node: NodeIx) -> Result<BTreeMap<RelPath, File>, Failure> {
        let mut inputs = BTreeMap::new();
        for (name, input) in self.spec(node).verify.iter().flat_map(|verify| &verify.needs) {
            match input {
                CheckInput::Product(need) => self.bind_each(node, name, need, &mut inputs)?,
                CheckInput::File(path) => self.bind_file(name, path, &mut inputs)?,
                CheckInput::OwnOutput(_) | CheckInput::OwnKept => {}
            }
        }
        Ok(inputs)
    }

    /// All that the check gets but [`Self::check_inputs`].
    pub(super) fn check_bindings(
        &self,
        node: NodeIx,
        lineage: Option<&Lineage>,
    ) -> Result<Option<Box<CheckBindings>>, Failure> {
        let Some(verify) = &self.spec(node).verify else { return Ok(None) };
        let mut bound = CheckBindings::default();
        for (&key, list) in &verify.lists {
            let blob = match list {
                TestList::Patterns(_) => continue,
                TestList::Product(Need { from, select }) => {
                    let absent =
                        || missing(format!("`{key}` needs the file {select} of node {from}, which did not leave it"));
                    self.product_file(from, select)?.ok_or_else(absent)?.blob
                }
                TestList::File(path) => match self.plan().files.get(path) {
                    Some(PlanFile::File(file)) => file.blob,
                    _ => return Err(missing(format!("`{key}` needs one file, and {path:?} was not sealed as one"))),
                },
            };
            bound.lists.insert(key, blob);
        }
        // A node with a `for_each` runs nothing itself, and each of its items may have its own baseline.
        if verify.baseline.is_some() && self.for_each(node).is_none() {
            let done = self.baseline_of(node).filter(|&baseline| *self.phase(baseline) == Phase::Done);
            let Some(check) = done.and_then(|baseline| self.sealed(baseline)?.check()) else {
                let why = self.baseline_of(node).and_then(|baseline| self.error(baseline));
                return Err(missing(format!(
                    "its baseline failed{}",
                    why.map(|why| format!(": {why}")).unwrap_or_default()
                )));
            };
            bound.baseline =
                Some(Baseline { exit: check.exit, results: check.tests.as_ref().map(|tests| tests.results) });
        }
        if let Some(lineage) = lineage.filter(|_| !verify.report.is_empty() && self.spec(node).agent().is_some()) {
            bound.members =
                lineage.trees.iter().filter_map(|tree| self.added_tests(self.find(&tree.node)?, verify)).collect();
        }
        Ok((bound != CheckBindings::default()).then(|| Box::new(bound)))
    }

    /// The member's findings, if it added tests that the merge's check would run too.
    fn added_tests(&self, member: NodeIx, merged: &Verify) -> Option<Blob> {
        let check = self.sealed(member)?.check()?;
        let is_the_same = match &self.spec(member).verify {
            Some(own) => (&own.run, &own.needs) == (&merged.run, &merged.needs),
            None => self.child(member).is_some() && merged.run.as_ref() == Some(&check.command),
        };
        let judgement = check.judgement.as_ref()?;
        (is_the_same && judgement.added > 0).then_some(judgement.findings)
    }
}
