//! The coordinator's part of a run's trace. Times come from the log, so a span is whole across a restart.

use baton_backends::telemetry::{KeyValue, PastSpan, RunSpan};
use baton_proto::{
    Time,
    api::RunStatus,
    family::Parent,
    run::{NodeIx, RunState},
};

use super::attempts::find_attempt;
use crate::engine::Fact;

pub(super) fn emit(state: &RunState, fact: &Fact) {
    let run = state.id();
    match *fact {
        Fact::Submitted | Fact::CommitsLost => {}
        Fact::Started { node, attempt, ready_at } => {
            let Some(started) = find_attempt(state, node, attempt).map(|attempt| attempt.started_at) else { return };
            let describe = || of_node("queued", state, node, attempt, (ready_at, started));
            PastSpan::emit(run, RunSpan::Queued(state.name(node), attempt), describe);
        }
        Fact::Closed { node, attempt, error, gate, .. } => {
            let Some(view) = find_attempt(state, node, attempt) else { return };
            PastSpan::emit(run, RunSpan::Attempt(state.name(node), attempt), || {
                let times = (view.started_at, view.ended_at.unwrap_or(view.started_at));
                let mut span = of_node("attempt", state, node, attempt, times);
                span.attributes.push(KeyValue::new("baton.worker", view.worker.clone()));
                span.attributes.extend(gate.map(|gate| KeyValue::new("baton.gate", gate.to_string())));
                PastSpan { error: error.map(|code| code.to_string()), ..span }
            });
        }
        Fact::Waited { node, attempts, reason, from, to } => {
            PastSpan::emit(run, RunSpan::Waiting(state.name(node), attempts), || {
                let mut span = of_node("waiting", state, node, attempts, (from, to));
                span.attributes.push(KeyValue::new("baton.waiting.reason", reason.to_string()));
                span
            });
        }
        Fact::Ended(status) => {
            let whole = |name, attributes| PastSpan {
                name,
                start: state.submitted_at(),
                end: state.ended_at().unwrap_or(state.submitted_at()),
                attributes,
                error: (status == RunStatus::Failed).then(|| status.to_string()),
            };
            PastSpan::emit(run, RunSpan::Run, || {
                whole(format!("run {}", state.plan().name), vec![KeyValue::new("baton.run.status", status.to_string())])
            });
            let Some(Parent { run: parent, node, .. }) = state.started_by() else { return };
            PastSpan::emit(parent, RunSpan::PlanNode(run), || {
                let attributes =
                    vec![KeyValue::new("baton.node.id", node.to_string()), KeyValue::new("baton.node.kind", "plan")];
                whole(format!("plan {}", node.plan_node()), attributes)
            });
        }
    }
}

/// The name leaves a `for_each`'s item out, so that a trace store can group by it.
fn of_node(verb: &str, state: &RunState, node: NodeIx, attempt: u32, (start, end): (Time, Time)) -> PastSpan {
    let name = state.name(node);
    let spec = state.spec(node);
    let attributes = vec![
        KeyValue::new("baton.node.id", name.to_string()),
        KeyValue::new("baton.node.kind", spec.work.kind()),
        KeyValue::new("baton.pool", spec.pool.to_string()),
        KeyValue::new("baton.attempt", i64::from(attempt)),
    ];
    PastSpan { name: format!("{verb} {}", name.plan_node()), start, end, attributes, error: None }
}
