//! Adds the nodes that run checks on their start trees. This is the last step, as a baseline copies from its node.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use baton_proto::{Digest, NodeId, plan::Node, to_json};
use indexmap::IndexMap;

use crate::{diagnostic::DiagnosticSink, limits::MAX_NODES, linked::LinkedPlan};

/// Leaves room for `-baseline` and a number in a name of 128 bytes.
const LONGEST_STEM: usize = 112;

impl LinkedPlan {
    /// Nodes with equal baselines share one, which stands just before the first of them.
    pub fn with_baselines(self, report: &mut DiagnosticSink) -> Option<IndexMap<NodeId, Node>> {
        let Self { nodes: written, positions, mut size, .. } = self;
        if !written.values().any(|node| node.verify.as_ref().is_some_and(|verify| verify.wants_baseline())) {
            return Some(written);
        }
        let mut names = BaselineNames { taken: written.keys().cloned().collect(), counts: HashMap::new() };
        let mut shared = HashMap::new();
        let mut nodes = IndexMap::with_capacity(written.len() + 1);
        for ((name, mut node), at) in written.into_iter().zip(positions) {
            if let (Some(baseline), Some(verify)) = (node.baseline(), &mut node.verify) {
                let baseline_name = match shared.entry(Digest::of(to_json(&baseline).as_bytes())) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        let baseline_name = names.next(&name);
                        if names.taken.len() > MAX_NODES {
                            report.error(
                                at,
                                format!("with its baselines, the plan passes the limit of {MAX_NODES} nodes"),
                            );
                            return None;
                        }
                        size.add_node(&baseline_name, Some(&baseline), at, report)?;
                        nodes.insert(baseline_name.clone(), baseline);
                        entry.insert(baseline_name)
                    }
                };
                size.add(&("baseline", &baseline_name), at, report)?;
                verify.baseline = Some(baseline_name.clone());
            }
            nodes.insert(name, node);
        }
        Some(nodes)
    }
}

struct BaselineNames {
    taken: HashSet<NodeId>,
    /// How many names were tried for each stem.
    counts: HashMap<String, usize>,
}

impl BaselineNames {
    fn next(&mut self, node: &NodeId) -> NodeId {
        let stem = &node.as_str()[..node.as_str().floor_char_boundary(LONGEST_STEM)];
        let count = self.counts.entry(stem.to_owned()).or_default();
        loop {
            *count += 1;
            let name = if *count == 1 { format!("{stem}-baseline") } else { format!("{stem}-baseline-{count}") };
            let name: NodeId = name.parse().expect("a short name stays one with this ending");
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
