//! Shows one node, and takes what a person tells it.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use baton_backends::Blobs;
use baton_proto::{
    NodeId, RunId,
    api::{Cause, Decision, NodeDetail, RunSummary, Verb},
    log::Ruling,
    run::{NodeIx, Phase, RunState},
    text::some_of,
};

use super::{
    extract::{JsonBody, PathParams},
    fix_prompts,
    problem::{ApiError, ErrorResponses, find_node},
    waits,
};
use crate::{engine::Engine, leader::LeaderHandle, runs::Runs, tokens::Principal};

const LONGEST_MESSAGE: usize = 16 << 10;

/// Whether the token that submitted a run may approve its effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SelfApproval {
    Allowed,
    Forbidden,
}

impl SelfApproval {
    pub(super) fn check(self, by: &str, submitters: &[String], run: &RunId) -> Result<(), ApiError> {
        if self == Self::Forbidden && submitters.iter().any(|name| name == by) {
            return Err(ApiError::forbidden(format!(
                "{by} submitted run {run}, and coordinator.forbid_self_approval is set; someone else must approve it"
            )));
        }
        Ok(())
    }
}

pub(super) fn submitters(state: &RunState) -> Vec<String> {
    state.submitters().map(str::to_owned).collect()
}

pub(super) fn check_message(message: Option<&str>) -> Result<(), ApiError> {
    if message.is_some_and(|text| text.len() > LONGEST_MESSAGE) {
        return Err(ApiError::bad(format!("a message has at most {LONGEST_MESSAGE} bytes")));
    }
    Ok(())
}

/// Shows a node: its products, its attempts, and why it is where it is.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}",
    params(("run" = RunId, Path), ("node" = NodeId, Path)),
    responses((status = OK, description = "The node", body = NodeDetail), ErrorResponses),
)]
pub async fn detail(
    runs: State<Arc<Runs>>,
    blobs: State<Blobs>,
    PathParams((run, node)): PathParams<(RunId, NodeId)>,
) -> Result<Json<NodeDetail>, ApiError> {
    let found = runs.inspect(&run, move |state, engine| {
        let cause = |node| engine.map_or(Cause::Dormant, |engine| held_back(engine, state, node));
        find_node(state, &node).map(|node| state.detail(node, cause(node)))
    });
    let mut detail = found.await??;
    fix_prompts::fill(&blobs, [&mut detail.node]).await;
    Ok(Json(detail))
}

/// A `plan` node whose child is under way is held back by whatever holds a node of that child.
fn held_back(engine: &Engine, state: &RunState, node: NodeIx) -> Cause {
    let Some(run) = state.open_child(node) else { return engine.held_back(state, node) };
    let in_child = engine.run(run).and_then(|child| {
        let may_be_held = |node: &NodeIx| match child.phase(*node) {
            Phase::Ready { .. } => !child.awaits_child(*node),
            phase => *phase == Phase::Delegated,
        };
        child.nodes().find(may_be_held).map(|node| held_back(engine, child, node))
    });
    in_child.unwrap_or_else(|| Cause::Child { run: Some(run.clone()) })
}

/// Each verb is a route of its own, since they differ in scope.
macro_rules! verb {
    ($name:ident, $verb:ident, $path:literal, $summary:literal) => {
        #[utoipa::path(
            post,
            path = $path,
            summary = $summary,
            params(("run" = RunId, Path), ("node" = NodeId, Path)),
            request_body = Decision,
            responses((status = OK, description = "It is logged, with the caller's name", body = RunSummary), ErrorResponses),
        )]
        pub async fn $name(
            runs: State<Arc<Runs>>,
            leader: State<LeaderHandle>,
            State(self_approval): State<SelfApproval>,
            Extension(caller): Extension<Principal>,
            PathParams((run, node)): PathParams<(RunId, NodeId)>,
            JsonBody(Decision { message, digest }): JsonBody<Decision>,
        ) -> Result<Json<RunSummary>, ApiError> {
            let ruling = Ruling { node, verb: Verb::$verb, by: caller.name, proof: Some(caller.proof), message, digest, family: None };
            decide(&runs, &leader, self_approval, run, ruling).await
        }
    };
}

verb!(fix, Fix, "/v1/runs/{run}/nodes/{node}/fix", "Starts another round of a node whose gate did not close.");
verb!(answer, Answer, "/v1/runs/{run}/nodes/{node}/answer", "Answers an agent's question.");
verb!(approve, Approve, "/v1/runs/{run}/nodes/{node}/approve", "Approves the contract that has this digest.");
verb!(reject, Reject, "/v1/runs/{run}/nodes/{node}/reject", "Fails a waiting node.");
verb!(resolve, Resolve, "/v1/runs/{run}/nodes/{node}/resolve", "Has a write of unknown outcome read once more.");

async fn decide(
    runs: &Runs,
    leader: &LeaderHandle,
    self_approval: SelfApproval,
    run: RunId,
    mut ruling: Ruling,
) -> Result<Json<RunSummary>, ApiError> {
    check_message(ruling.message.as_deref())?;
    let name = ruling.node.clone();
    let found = runs.inspect(&run, move |state, _| {
        find_node(state, &name).map(|node| (submitters(state), state.open_child(node).cloned()))
    });
    let (submitters, child) = found.await??;
    if ruling.verb == Verb::Approve {
        self_approval.check(&ruling.by, &submitters, &run)?;
    }
    runs.resume(&run).await?;
    let mut decided = run.clone();
    if let Some(child) = child {
        (decided, ruling.node) = waiting_within(runs, &child, &ruling).await?;
    }
    let id = decided.clone();
    leader.change(&decided, move |term| term.engine.decide(&id, ruling)).await??.map_err(ApiError::conflict)?;
    Ok(Json(runs.summary(&run).await?))
}

/// The one node in or below `child` that a ruling on the child's `plan` node can be meant for.
async fn waiting_within(runs: &Runs, child: &RunId, ruling: &Ruling) -> Result<(RunId, NodeId), ApiError> {
    let Ruling { node, verb, digest, .. } = ruling;
    let waits = waits::within(runs, child).await?;
    let found = match waits.taking(*verb, *digest).as_slice() {
        [only] => return Ok((only.run.clone(), only.node.clone())),
        [] => format!("nothing there waits for `{verb}`"),
        several => {
            let named = some_of(several.iter().map(|wait| format!("node {} of run {}", wait.node, wait.run)));
            format!("several nodes there wait for `{verb}`; name one: {named}")
        }
    };
    Err(ApiError::conflict(format!("node {node} stands for run {child}, and {found}")))
}
