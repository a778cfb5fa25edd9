//! All that bounds an agent's change: `writes`, the harness files and, for a merge's fixer, its members' `writes`.

use std::collections::BTreeSet;

use super::{BadGlob, HARNESS, Harness, Node, ProtectedFiles, Values, Work, Writes};
use crate::{
    SomePaths,
    merge::{Ancestor, Lineage},
};

/// The paths in which an agent's result differs from two earlier trees. Each list is sorted.
#[derive(Debug, Clone, Copy)]
pub struct ChangedPaths<'a> {
    /// From the start tree.
    pub all: &'a [Vec<u8>],
    /// From the tree that the agent was given.
    pub own: &'a [Vec<u8>],
    /// In which those two trees differ: what `setup` or the merged members changed.
    pub given: &'a [Vec<u8>],
}

#[derive(Debug, Clone)]
pub struct Bounds {
    writes: Option<Writes>,
    harness: Harness,
    protected: ProtectedFiles,
    is_fixer: bool,
    members: Option<Vec<Writes>>,
}

impl Bounds {
    pub fn new(node: &Node, values: Values<'_>, lineage: Option<&Lineage>) -> Result<Self, BadGlob> {
        let member_writes = if let Work::Merge(merge) = &node.work { merge.member_writes.as_ref() } else { None };
        let members = member_writes.map(|writes| {
            let trees = lineage.iter().flat_map(|lineage| &lineage.trees);
            let entries = trees.filter_map(|tree| Some((writes.get(&tree.node.plan_node())?, tree)));
            let compile = |(entries, tree): (&Vec<_>, &Ancestor)| {
                Writes::new(entries, Values { item: tree.node.item(), fields: Some(&tree.fields), ..values })
            };
            entries.map(compile).collect::<Result<_, _>>()
        });
        let entries = node.writes.iter().chain(member_writes.into_iter().flat_map(|writes| writes.values())).flatten();
        Ok(Self {
            writes: node.writes.as_deref().map(|entries| Writes::new(entries, values)).transpose()?,
            harness: if node.harness.is_empty() { Harness::new(&HARNESS)? } else { Harness::new(&node.harness)? },
            protected: ProtectedFiles::new(&node.harness, entries, values)?,
            is_fixer: lineage.is_some(),
            members: members.transpose()?,
        })
    }

    /// The harness files that the agent changed, whether or not it may.
    pub fn harness(&self, changed: ChangedPaths<'_>) -> Option<SomePaths> {
        SomePaths::of(changed.own.iter().filter(|path| self.harness.has(path)))
    }

    /// The paths that the agent may not change, and did.
    pub fn strays<'a>(&self, changed: ChangedPaths<'a>) -> BTreeSet<&'a Vec<u8>> {
        let outside_writes = |path: &&Vec<u8>| self.writes.as_ref().is_some_and(|writes| !writes.allows(path));
        // A conflict lies in a path that the merge changed, so the fixer must be free to change those.
        let is_merged = |path: &Vec<u8>| self.is_fixer && changed.given.binary_search(path).is_ok();
        let outside_members = |path: &[u8]| {
            self.members.as_ref().is_some_and(|members| !members.iter().any(|writes| writes.allows(path)))
        };
        let own =
            changed.own.iter().filter(|path| !is_merged(path) && (self.protected.has(path) || outside_members(path)));
        changed.all.iter().filter(outside_writes).chain(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Source, Version, plan::Merge};

    #[test]
    fn a_fixer_may_change_what_a_member_may_and_what_the_merge_changed() {
        let member_writes = Some([("each".parse().unwrap(), vec!["src/{{ item }}".into()])].into());
        let mut node = Node::new(Work::Merge(Box::new(Merge { member_writes, ..Merge::default() })));
        node.harness = HARNESS.map(String::from).into();
        let member = Ancestor {
            node: "each[a]".parse().unwrap(),
            tree: Source::EMPTY.as_tree(),
            parents: Vec::new(),
            fields: [].into(),
        };
        let lineage = Lineage { trees: vec![member], heads: vec![0] };
        let (run, params) = ("r".parse().unwrap(), Default::default());
        let values = Values { version: Version::CURRENT, run: &run, params: &params, item: None, fields: None };
        let bounds = Bounds::new(&node, values, Some(&lineage)).unwrap();

        let own = ["Makefile", "src/a/conftest.py", "src/a/x.py", "src/b/x.py"].map(Vec::from);
        let changed = ChangedPaths { all: &own, own: &own, given: &own[..1] };
        assert_eq!(bounds.strays(changed), [&own[1], &own[3]].into());
        assert_eq!(bounds.harness(changed).unwrap().to_string(), "Makefile, src/a/conftest.py");
    }
}
