//! Bounds the agent that mends a merge by what the merged nodes may write.

use std::collections::{BTreeMap, HashSet};

use baton_proto::plan::Work;

use crate::{
    diagnostic::DiagnosticSink,
    linked::{LinkedPlan, SearchBudget},
};

impl LinkedPlan {
    /// A merge with `writes` of its own is bounded by those. One with a member that may write anything has no bound.
    pub fn bound_fixers(&mut self, report: &mut DiagnosticSink) -> Option<()> {
        let mut budget = SearchBudget::default();
        'merges: for index in 0..self.nodes.len() {
            let (merge_name, node) = self.nodes.get_index(index)?;
            if !matches!(&node.work, Work::Merge(merge) if merge.fix.is_some()) || node.writes.is_some() {
                continue;
            }
            let mut writes = BTreeMap::new();
            let mut seen = HashSet::new();
            let mut pending = vec![merge_name];
            while let Some(name) = pending.pop() {
                if !seen.insert(name) {
                    continue;
                }
                let member = &self.nodes[name];
                let parents = match (&member.work, &member.writes) {
                    (Work::Merge(merge), _) => merge.nodes.as_slice(),
                    (_, Some(entries)) => {
                        writes.insert(name, entries);
                        member.base.as_slice()
                    }
                    (_, None) => continue 'merges,
                };
                budget.spend(parents.len(), self.positions[index], report)?;
                pending.extend(parents);
            }
            let writes: BTreeMap<_, _> = writes.into_iter().map(|(name, list)| (name.clone(), list.clone())).collect();
            if let Work::Merge(merge) = &mut self.nodes[index].work {
                merge.member_writes = Some(writes.clone());
            }
            self.count_growth(index, &writes, report)?;
        }
        Some(())
    }
}
