//! Random plans, and what their nodes leave.

use std::{ops::Range, sync::Arc};

use baton_proto::{
    handoff::Handoff,
    merge::MergeReport,
    plan::{
        Action, Agent, AgentWork, Command, Effect, Fix, ForEach, Items, Merge, Need, Node, Plan, Product, Program,
        Retries, Role, Work,
    },
    *,
};

use super::{Dice, abilities::SECRETS};
use crate::engine::tests::success;

pub fn plan(dice: &mut Dice, size: Range<u64>) -> Plan {
    let mut plan = Plan {
        files: Default::default(),
        version: 1,
        result: None,
        name: "p".into(),
        params: Default::default(),
        budget: Amount::default(),
        nodes: Default::default(),
    };
    plan.budget.tokens = dice.one_in(2).then(|| 50 + dice.below(300));
    for number in 0..size.start + dice.below(size.end - size.start) {
        let earlier: Vec<NodeId> = plan.nodes.keys().filter(|_| dice.one_in(3)).cloned().collect();
        let mut with_trees =
            earlier.iter().filter(|name| !matches!(plan.nodes[*name].work, Work::Effect(_))).cloned().peekable();
        let script = Work::Run(Command::Script("x".into()));
        let mut node = Node::new(match dice.below(8) {
            0 | 1 => effect(),
            2 => Work::Agent(Box::new(agent(dice))),
            3 if with_trees.peek().is_some() => {
                Work::Merge(Box::new(Merge { nodes: with_trees.by_ref().collect(), ..Merge::default() }))
            }
            _ => script,
        });
        if matches!(node.work, Work::Run(_) | Work::Agent(_)) && dice.one_in(3) {
            let file = with_trees.find(|name| plan.nodes[name].for_each.is_none());
            let items =
                file.map_or_else(|| Items::List(items()), |from| Items::Product(Need { from, select: Product::Patch }));
            let (max_parallel, max_failures) = (dice.one_in(2).then_some(2), dice.below(2) as u32);
            node.for_each = Some(Arc::new(ForEach {
                items,
                records: None,
                max_parallel,
                max_failures,
                min_items: 0,
                require_done: false,
            }));
        }
        if matches!(node.work, Work::Run(_) | Work::Agent(_)) {
            node.image = dice.one_in(4).then(|| "image".into());
            node.secrets.extend(dice.one_in(4).then(|| SECRETS[usize::from(dice.one_in(8))].to_owned()));
        }
        node.depends_on = earlier;
        node.locks = ["a", "b"].into_iter().filter(|_| dice.one_in(3)).map(Into::into).collect();
        node.retries = dice.one_in(2).then_some(Retries { count: 2, backoff_ms: 3000, max_backoff_ms: 9000 });
        node.pool = if dice.one_in(4) { "other".parse().unwrap() } else { Pool::default() };
        plan.nodes.insert(format!("n{number}").parse().unwrap(), node);
    }
    plan
}

/// What every `for_each` has, from its list or from its file.
pub fn items() -> Vec<String> {
    ["x", "y", "z"].map(String::from).into()
}

pub fn effect() -> Work {
    Work::Effect(Box::new(Effect::new("c".into(), Action::Append { target: "t".into(), task: "".into() })))
}

pub fn agent(dice: &mut Dice) -> AgentWork {
    AgentWork {
        require_change: false,
        require_verdict: false,
        fix_strays: false,
        lists: Vec::new(),
        agent: Agent::new("bot", Program::Codex),
        role: Some(Role::Explore),
        prompt: "p".into(),
        consumes: Vec::new(),
        review: None,
        fix: if dice.one_in(2) { Fix::Ask } else { Fix::Rounds(1) },
    }
}

pub fn failure(failure: Failure) -> Outcome {
    Outcome { error: Some(failure), ..Outcome::default() }
}

/// For any attempt but one that writes or settles.
pub fn outcome(task: &Task, dice: &mut Dice) -> Outcome {
    if dice.one_in(8) {
        return failure(Failure::new(if dice.one_in(3) { Code::WorkerFault } else { Code::Exit }, "chance"));
    }
    let empty = Blob::of(b"");
    let patch = if dice.one_in(2) { empty } else { Blob::of(b"a change") };
    let workspace = WorkspaceOutcome { patch: Some(patch), ..success().workspace().unwrap().clone() };
    let mut round = AgentOutcome { workspace, ..Default::default() };
    Outcome::from(match &task.node.work {
        Work::Effect(_) => {
            let contract = Blob::of(task.id.to_string().as_bytes());
            let offer = Offer {
                change: None,
                contract,
                target: "t".into(),
                requires_approval: !dice.one_in(4),
                valid_for_ms: 90_000,
                commit: None,
                committed_tree: None,
                uncommitted: None,
                steps: Vec::new(),
                proof: false,
            };
            WorkOutcome::Effect(Box::new(EffectReport::Proposed(offer)))
        }
        Work::Fetch(_) => WorkOutcome::Fetch(Box::new(Source { commit: Some(CommitId([1; 20])), ..Source::EMPTY })),
        Work::Merge(_) => WorkOutcome::Merge(Box::new(MergeOutcome { report: MergeReport::default(), round })),
        Work::Agent(_) => {
            let question = if dice.one_in(3) { r#","question":"?""# } else { "" };
            let document = Handoff::parse(format!(r#"{{"version":1,"summary":"s"{question}}}"#).as_bytes()).unwrap();
            round.session = Some(Box::new(Session {
                mission: empty,
                transcript: empty,
                handoff: Some(SealedHandoff { blob: empty, document }),
            }));
            round.workspace.gate = gate::of_round(&task.node, &round, None);
            WorkOutcome::Agent(Box::new(round))
        }
        _ => WorkOutcome::Run(Box::new(round.workspace)),
    })
}
