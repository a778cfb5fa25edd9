//! Random plans with children, conditions, tallies and fetched sources.

use std::{collections::BTreeMap, sync::Arc};

use baton_proto::{
    plan::{ChildPlan, Command, Fetch, ForEach, Items, MAX_NESTING, Need, Node, Plan, PlanFile, Product, When, Work},
    *,
};

use super::{Dice, plans};

/// A root's plan, of which at least one node starts a child. The plans below it go into `texts`.
pub fn family(dice: &mut Dice, texts: &mut BTreeMap<Blob, Plan>) -> Plan {
    plan(dice, texts, 0)
}

fn plan(dice: &mut Dice, texts: &mut BTreeMap<Blob, Plan>, depth: usize) -> Plan {
    let mut plan = plans::plan(dice, if depth == 0 { 1..4 } else { 1..3 });
    plan.budget = budget(dice, if depth == 0 { 2 } else { 4 });
    if depth == 0 || (depth < MAX_NESTING && dice.one_in(3)) {
        let child = self::plan(dice, texts, depth + 1);
        let node = plan_node(dice, &mut plan, &child, depth);
        texts.insert(Blob::of(to_json(&child).as_bytes()), child);
        let place = dice.below(plan.nodes.len() as u64 + 1) as usize;
        plan.nodes.shift_insert(place, "child".parse().unwrap(), node);
    }
    // Children are to wait for people and to write often, and the items of a `plan` node to be tallied.
    if dice.one_in(2) {
        let mut last = Node::new(if depth == 0 { Work::Run(Command::Script("x".into())) } else { plans::effect() });
        if depth == 0 && plan.nodes.values().any(|node| node.child().is_some() && node.for_each.is_some()) {
            let from: NodeId = "child".parse().unwrap();
            last.when = Some(When::Ended(from.clone()));
            last.needs.insert("children".parse().unwrap(), Need { from, select: Product::Results });
        }
        plan.nodes.insert("last".parse().unwrap(), last);
    }
    for index in 0..plan.nodes.len() {
        let earlier = (index > 0).then(|| dice.below(index as u64) as usize);
        let earlier = earlier.map(|other| (plan.nodes.keys()[other].clone(), plan.nodes[other].for_each.is_some()));
        vary(dice, &mut plan.nodes[index], earlier);
    }
    let result = plan.nodes.iter().rfind(|(_, node)| node.for_each.is_none());
    plan.result = result.map(|(name, _)| name.clone()).filter(|_| !dice.one_in(4));
    if dice.one_in(4) {
        let fetch = Fetch { connector: "c".into(), repo: None, rev: None, folder: None, history: None };
        plan.nodes.shift_insert(0, "source".parse().unwrap(), Node::new(Work::Fetch(Box::new(fetch))));
    }
    plan
}

/// Also gives `parent` the files that the node needs.
fn plan_node(dice: &mut Dice, parent: &mut Plan, child: &Plan, depth: usize) -> Node {
    let path = format!("{depth}.yaml");
    let text = File { blob: Blob::of(to_json(child).as_bytes()), executable: false };
    parent.files = child.files.clone();
    parent.files.insert(path.clone(), PlanFile::File(text));
    let attached = child.files.keys().map(|path| (path.clone(), path.clone())).collect();
    let mut node = Node::new(Work::Plan(Box::new(ChildPlan { path, attached, ..ChildPlan::default() })));
    if dice.below(4) < if depth == 0 { 3 } else { 1 } {
        node.for_each = Some(Arc::new(ForEach {
            items: Items::List(plans::items()),
            records: None,
            max_parallel: (!dice.one_in(3)).then(|| 1 + dice.below(2) as u32),
            max_failures: dice.below(4) as u32,
            min_items: 0,
            require_done: dice.one_in(2),
        }));
    }
    node
}

/// `earlier` is a node before this one, and whether it has items.
fn vary(dice: &mut Dice, node: &mut Node, earlier: Option<(NodeId, bool)>) {
    if matches!(node.work, Work::Run(_)) && dice.one_in(2) {
        node.work = Work::Agent(Box::new(plans::agent(dice)));
    }
    if node.agent().is_some() || node.child().is_some() {
        node.budget = budget(dice, 5);
    }
    // No simulated worker passes for a container, and a family of nodes that mostly fail would test little.
    node.image = None;
    node.allow_failure = dice.one_in(5);
    let Some((other, has_items)) = earlier else { return };
    if has_items && node.child().is_none() && dice.one_in(2) {
        node.needs.insert("results".parse().unwrap(), Need { from: other.clone(), select: Product::Results });
    }
    match dice.below(8) {
        0 => node.when = Some(When::Changed(other)),
        1 => node.when = Some(When::Failed(other)),
        2 => node.when = Some(When::Ended(other)),
        3 if node.child().is_none() => node.when = Some(When::Exists { node: other, path: "none".parse().unwrap() }),
        4 => node.depends_on.push(other),
        _ => {}
    }
}

/// Each measure is bounded at these odds.
fn budget(dice: &mut Dice, odds: u64) -> Amount {
    Amount {
        tokens: dice.one_in(odds).then(|| 20 + dice.below(400)),
        micro_usd: dice.one_in(odds).then(|| 2 + dice.below(200)),
    }
}
