//! The budget that a parent grants its child.

use super::{
    children::{child_plan, parent, parent_with},
    *,
};
use crate::family::{Charges, Ending};

fn tokens(count: u64) -> Amount {
    Amount { tokens: Some(count), micro_usd: None }
}

fn charges(count: u64) -> Charges {
    let usage = Usage { input_tokens: count, ..Usage::default() };
    Charges { spent: usage.spend(), usage: (count > 0).then_some(usage) }
}

fn coder() -> plan::Plan {
    child_plan("  a: {agent: bot, prompt: p}", None)
}

/// A run with 100 tokens, of which the child of `p` may have 60. `q` has a child too.
fn family() -> (Script, Script) {
    let mut run = parent_with("  p: {run: child}\n  q: {run: child}", |it| {
        it.plan.budget = tokens(100);
        it.plan.nodes[0].budget = tokens(60);
    });
    run.delegate("q", coder());
    let child = run.delegate("p", coder());
    (run, child)
}

impl Script {
    fn grant(&mut self, name: &str, grant: Amount, spent: u64) -> Result<(), String> {
        self.apply(Event::Granted { node: name.parse().unwrap(), grant, charges: charges(spent) })
    }

    fn start_allowed(&mut self, allowance: Amount) -> Result<(), String> {
        self.apply(Event::Started(Box::new(Start { allowance, ..self.start_event("a") })))
    }
}

#[test]
fn a_grant_fits_the_nodes_budget_and_what_others_leave_of_the_runs() {
    let (mut run, _) = family();
    for grant in [tokens(61), Amount::default(), Amount { micro_usd: Some(1), ..tokens(1) }] {
        refused(run.grant("p", grant, 0), "the budget does not hold");
    }
    run.grant("p", tokens(60), 0).unwrap();
    refused(run.grant("q", tokens(41), 0), "the budget does not hold");
    run.grant("p", tokens(10), 10).unwrap();
    refused(run.grant("p", tokens(10), 9), "charged less");
    refused(run.grant("q", tokens(91), 0), "the budget does not hold");
    run.grant("q", tokens(90), 0).unwrap();
    assert_eq!((run.state.committed().tokens, run.state.usage()), (100, charges(10).usage));
}

#[test]
fn a_request_that_overshoots_is_charged_and_leaves_nothing_to_grant() {
    let (mut run, _) = family();
    run.grant("q", tokens(40), 0).unwrap();
    run.grant("p", tokens(60), 0).unwrap();
    refused(run.grant("p", tokens(136), 75), "the budget does not hold");
    run.grant("p", tokens(75), 75).unwrap();
    refused(run.grant("q", tokens(41), 0), "the budget does not hold");
    run.grant("q", tokens(30), 30).unwrap();
    assert_eq!(run.state.charges(), charges(105));
}

#[test]
fn a_child_hands_out_only_its_grant_and_ends_with_the_grants_that_it_was_given() {
    let (mut run, mut child) = family();
    let fund = |child: &mut Script, grant| child.apply(Event::Funded { grant });
    let exhausted = || Event::Exhausted { node: "a".parse().unwrap() };
    for allowance in [tokens(1), Amount::default()] {
        refused(child.start_allowed(allowance), "its budget does not hold");
    }
    refused(fund(&mut child, Amount::default()), "does not cover");
    fund(&mut child, tokens(20)).unwrap();
    refused(child.apply(exhausted()), "not out of budget");
    refused(child.start_allowed(tokens(21)), "its budget does not hold");
    child.start_allowed(tokens(20)).unwrap();
    refused(fund(&mut child, tokens(19)), "does not cover");
    child.lose("a");
    child.apply(exhausted()).unwrap();
    let ending = child.close();
    refused(run.report("p", ending.clone()), "other grants than it was given");
    run.grant("p", tokens(20), 0).unwrap();
    run.report("p", ending).unwrap();
    assert_eq!((run.state.committed().tokens, run.state.usage()), (20, None));
}

#[test]
fn a_child_cannot_end_with_less_than_it_was_charged() {
    let mut run = parent("  p: {run: child}");
    let mut child = run.delegate("p", coder());
    refused(child.apply(Event::Funded { grant: tokens(1) }), "no budget above it");
    run.grant("p", Amount::default(), 5).unwrap();
    child.cancel();
    let ending = child.close();
    refused(run.report("p", ending.clone()), "charged less");
    run.report("p", Ending { charges: charges(7), ..ending }).unwrap();
    assert_eq!(run.state.charges(), charges(7));
}

#[test]
fn a_lost_child_is_charged_all_that_it_held() {
    let (mut run, _) = family();
    run.grant("p", tokens(50), 10).unwrap();
    run.apply(Event::ChildLost { node: "p".parse().unwrap(), reason: "its log is damaged".into() }).unwrap();
    assert_eq!((run.state.charges().spent.tokens, run.state.committed().tokens), (50, 50));
    refused(run.grant("p", tokens(50), 50), "no child under way");
}
