//! The ancestry of the trees that a merge joins.

use std::collections::{HashMap, HashSet};

use super::{
    limits::RunLimits,
    nodes::{NodeIx, Phase},
    state::RunState,
};
use crate::{
    Code, Failure, NodeId, Outcome,
    merge::{Ancestor, Lineage},
    plan::{Template, Work},
    records::{Fields, Item},
};

impl RunState {
    /// Only a merge has a lineage.
    pub(super) fn lineage(&self, node: NodeIx) -> Result<Option<Box<Lineage>>, Failure> {
        let Work::Merge(merge) = &self.spec(node).work else { return Ok(None) };
        let bounds_fixer = merge.member_writes.is_some();
        let most = RunLimits::of(self.version()).merge_trees;
        let heads = self.tree_parents(node);
        let mut trees = Vec::new();
        let mut placed = HashMap::new();
        // Depth first without recursion, since a chain of `base` can be as long as the plan.
        let mut stack: Vec<(NodeIx, bool)> = heads.iter().rev().map(|&head| (head, false)).collect();
        while let Some((next, parents_placed)) = stack.pop() {
            if placed.contains_key(&next) {
                continue;
            }
            let parents = self.tree_parents(next);
            if !parents_placed {
                stack.push((next, true));
                stack.extend(parents.into_iter().rev().map(|parent| (parent, false)));
                continue;
            }
            if trees.len() == most {
                return Err(Failure::new(
                    Code::MissingInput,
                    format!("a merge takes at most {most} trees, with those that they descend from"),
                ));
            }
            let name = self.name(next);
            placed.insert(next, trees.len());
            trees.push(Ancestor {
                node: name.clone(),
                tree: self.tree_of(name)?,
                parents: parents.iter().map(|parent| placed[parent]).collect(),
                fields: self
                    .item(next)
                    .filter(|_| bounds_fixer)
                    .map(|item| self.written_fields(next, item))
                    .unwrap_or_default(),
            });
        }
        Ok(Some(Box::new(Lineage { heads: heads.iter().map(|head| placed[head]).collect(), trees })))
    }

    /// The fields that the node's `writes` name.
    fn written_fields(&self, node: NodeIx, item: &Item) -> Fields {
        let named = self.spec(node).writes.iter().flatten().flat_map(Template::fields);
        let fields = named.filter_map(|name| item.fields.get_key_value(name));
        fields.map(|(name, field)| (name.clone(), field.clone())).collect()
    }

    /// The nodes whose trees this one starts from or joins. A merge that is done lacks those that it left out.
    pub fn tree_parents(&self, node: NodeIx) -> Vec<NodeIx> {
        let names = self.spec(node).tree_parents();
        let report = self.sealed(node).filter(|_| *self.phase(node) == Phase::Done).and_then(Outcome::merge);
        let left_out: HashSet<&NodeId> = report.iter().flat_map(|report| &report.left_out).collect();
        let members = names.iter().filter_map(|name| self.find(name)).flat_map(|parent| self.members(parent));
        members.filter(|&member| !left_out.contains(self.name(member))).collect()
    }
}
