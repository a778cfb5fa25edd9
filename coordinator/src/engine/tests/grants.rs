//! One budget over a family.

use super::{
    family::{Plans, each, id},
    *,
};

const AGENT: &str = "agents: {bot: {kind: codex}}\nnodes: {a: {agent: bot, prompt: p}}";
const TWO_AGENTS: &str =
    "agents: {bot: {kind: codex}}\nnodes: {a: {agent: bot, prompt: p}, b: {agent: bot, prompt: p}}";

fn tokens(count: u64) -> Amount {
    Amount { tokens: Some(count), micro_usd: None }
}

impl Rig {
    fn allowance(&self, task: &Task) -> Spend {
        let state = self.state(task.id.run.as_str());
        state.live(state.find(&task.id.node).unwrap()).unwrap().allowance.whole()
    }

    fn extend(&mut self, task: &Task, used: Spend) -> Reply {
        self.ask(1, Request::Extend { attempt: task.id.clone(), used })
    }

    /// The agent uses all that it gets. Gives the reply that ends that.
    fn use_up(&mut self, task: &Task) -> Reply {
        let mut replies = (0..1000).map(|_| self.extend(task, self.allowance(task)));
        replies.find(|reply| !matches!(reply, Reply::Allowance(_))).unwrap()
    }

    fn give_up(&mut self, task: &Task, Spend { tokens, micro_usd }: Spend) {
        let mut outcome = Outcome::from(Failure::new(Code::Budget, "spent"));
        outcome.work.begin_agent().usage = Some(Usage { input_tokens: tokens, micro_usd, ..Usage::default() });
        self.deliver(task, outcome);
    }
}

#[test]
fn the_tightest_budget_above_an_agent_bounds_it_wherever_that_is() {
    const MIDDLE: &str = "nodes: {p: {run: child}}";
    for tightest in 0..8 {
        for others in [Amount::default(), tokens(1000)] {
            let mut plans = Plans::new(&[MIDDLE, MIDDLE, MIDDLE, AGENT]);
            let budgets = plans.0.iter_mut().flat_map(|plan| [&mut plan.budget, &mut plan.nodes[0].budget]);
            budgets
                .enumerate()
                .for_each(|(index, budget)| *budget = if index == tightest { tokens(20) } else { others });
            let mut rig = plans.start();
            let task = rig.claim(1, "r_1_1_1/a", 1).unwrap();
            assert!(matches!(rig.use_up(&task), Reply::Refused { .. }), "{tightest}");
            assert_eq!(rig.allowance(&task).tokens, 20, "{tightest}");
            // Its last request took it past every budget.
            rig.give_up(&task, Spend { tokens: 2000, micro_usd: 0 });
            assert_eq!((rig.status("r"), rig.state("r").committed().tokens), (RunStatus::Failed, 2000));
        }
    }
}

#[test]
fn a_child_waits_for_what_a_sibling_may_give_back_and_fails_once_all_is_spent() {
    let mut plans = Plans::new(&[&each(3, "max_failures: 3"), AGENT]);
    plans.0[0].budget = tokens(20);
    let mut rig = plans.start();
    let first = rig.claim(1, "r_1-1/a", 1).unwrap();
    rig.use_up(&first);
    assert_eq!((rig.claim(1, "r_1-2/a", 1), rig.why("r_1-2", "a")), (None, Cause::Budget));
    rig.give_up(&first, Spend { tokens: 15, micro_usd: 0 });
    assert!(rig.notices().contains(&"r_1-2/a".to_owned()));
    let second = rig.claim(1, "r_1-2/a", 2).unwrap();
    rig.use_up(&second);
    assert_eq!(rig.allowance(&second).tokens, 5);
    rig.engine.fence(&second.id, "its worker is gone");
    assert_eq!([rig.claim(1, "r_1-2/a", 3), rig.claim(1, "r_1-3/a", 1)], [None, None]);
    assert_eq!([rig.status("r_1-2"), rig.status("r_1-3")], [RunStatus::Failed; 2]);
    assert_eq!(rig.state("r").committed().tokens, 20);
}

#[test]
fn an_agent_waits_only_for_those_that_hold_the_budget_that_it_lacks() {
    for is_on_node in [true, false] {
        let mut plans = Plans::new(&[&each(2, ""), TWO_AGENTS]);
        plans.0[0].budget = tokens(1000);
        *if is_on_node { &mut plans.0[0].nodes[0].budget } else { &mut plans.0[1].budget } = tokens(20);
        let mut rig = plans.start();
        let [a, b, _cousin] = ["r_1-1/a", "r_1-1/b", "r_1-2/a"].map(|node| rig.claim(1, node, 1).unwrap());
        assert_eq!(rig.use_up(&a), Reply::Later);
        assert!(matches!(rig.use_up(&b), Reply::Refused { .. }));
    }
}

#[test]
fn an_agent_that_was_starved_and_then_got_more_is_waited_for_again() {
    let mut plans = Plans::new(&[&each(3, "max_failures: 3"), AGENT]);
    plans.0[0].budget = tokens(100);
    let mut rig = plans.start();
    let [a, b, c] = ["r_1-1/a", "r_1-2/a", "r_1-3/a"].map(|node| rig.claim(1, node, 1).unwrap());
    assert_eq!(rig.use_up(&a), Reply::Later);
    rig.give_up(&c, Spend::default());
    assert!(matches!(rig.extend(&a, rig.allowance(&a)), Reply::Allowance(_)));
    assert_eq!(rig.use_up(&b), Reply::Later);
}

#[test]
fn an_allowance_may_grow_in_tokens_and_shrink_in_dollars() {
    let mut plans = Plans::new(&[&each(2, "max_failures: 2"), AGENT]);
    plans.0[0].budget = Amount { tokens: Some(1000), micro_usd: Some(4000) };
    let mut rig = plans.start();
    let [first, second] = ["r_1-1/a", "r_1-2/a"].map(|node| rig.claim(1, node, 1).unwrap());
    let before = rig.allowance(&first);
    rig.give_up(&second, Spend { tokens: 0, micro_usd: 3000 });
    assert!(matches!(rig.extend(&first, Spend { micro_usd: 0, ..before }), Reply::Allowance(_)));
    let after = rig.allowance(&first);
    assert!(after.tokens > before.tokens && after.micro_usd < before.micro_usd, "{before:?} {after:?}");
    assert_eq!(rig.state("r").committed().micro_usd, 3000 + after.micro_usd);
    rig.give_up(&first, after);
    assert!(rig.engine.retire(&id("r")).is_some());
}
