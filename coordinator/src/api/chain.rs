//! What a node was asked to do, and the chain of nodes and products from it back to the source.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use axum::{Json, extract::State};
use baton_proto::{
    Digest, Gate, Isolation, NodeId, RunId, Source, TreeId,
    api::{NodeStatus, RunSummary},
    plan::{Action, CheckInput, Command, Items, Need, Node, Role, TestList, Values, Work},
    run::{NodeIx, Phase, RunState},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    extract::{PathParams, Query},
    outline::NodeKind,
    paging::Paging,
    problem::{ApiError, ErrorResponses, find_node},
};
use crate::runs::Runs;

/// The origins that one link lists. The nodes of the rest still get links of their own.
const MOST_ORIGINS: usize = 50;

#[derive(Serialize, ToSchema)]
pub struct Brief {
    run: RunSummary,
    /// Its script, its prompt, or for an effect the proposer's prompt or the commit's message.
    task: Option<String>,
    role: Option<Role>,
    connector: Option<String>,
    target: Option<String>,
    link: ChainLink,
}

#[derive(Serialize, ToSchema)]
pub struct Chain {
    source: Source,
    total: usize,
    links: Vec<ChainLink>,
}

#[derive(Serialize, ToSchema)]
pub struct ChainLink {
    node: NodeId,
    kind: NodeKind,
    for_each: bool,
    status: NodeStatus,
    gate: Option<Gate>,
    /// Its latest sealed attempt ran a check.
    checked: bool,
    worker: Option<String>,
    sandbox: Option<Isolation>,
    /// What its latest sealed attempt left.
    tree: Option<TreeId>,
    fixture: bool,
    /// It works on the source's tree, and not on another node's.
    from_source: bool,
    origins: Vec<ChainOrigin>,
    more_origins: usize,
    /// The files beside the plan that it or its check was given, by the paths that the plan writes.
    plan_files: BTreeSet<String>,
}

/// Something that a node takes from another.
#[derive(Serialize, ToSchema)]
pub struct ChainOrigin {
    node: NodeId,
    /// `tree`, `kept`, `instance`, `baseline`, or a product by the name that `baton get` takes.
    product: String,
    /// Absent for a tree, a folder, and a node that is not done.
    digest: Option<Digest>,
    tree: Option<TreeId>,
    /// Only the node's check gets it.
    for_check: bool,
}

/// Says what the plan asks of a node, and what it takes from others.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/brief",
    params(("run" = RunId, Path), ("node" = NodeId, Path)),
    responses((status = OK, description = "The node's brief", body = Brief), ErrorResponses),
)]
pub async fn brief(
    runs: State<Arc<Runs>>,
    PathParams((run, node)): PathParams<(RunId, NodeId)>,
) -> Result<Json<Brief>, ApiError> {
    let found = runs.inspect(&run, move |state, _| find_node(state, &node).map(|node| brief_of(state, node)));
    Ok(Json(found.await??))
}

fn brief_of(state: &RunState, node: NodeIx) -> Brief {
    let spec = state.spec(node);
    let item = state.name(node).item().or(state.for_each(node).map(|_| "{{ item }}"));
    let values = Values { item, ..state.values(node) };
    let (task, connector, target) = match &spec.work {
        Work::Run(Command::Script(script)) => (Some(script.clone()), None, None),
        Work::Run(Command::Argv(words)) => (Some(baton_proto::to_json(words)), None, None),
        Work::Agent(work) => (Some(work.prompt.fill(values)), None, None),
        Work::Merge(_) | Work::Baseline => (None, None, None),
        Work::Plan(child) => (Some(child.path.clone()), None, None),
        Work::Fetch(fetch) => (fetch.rev.clone(), Some(fetch.connector.clone()), fetch.repo.clone()),
        Work::Read(read) => (None, Some(read.connector.clone()), None),
        Work::Effect(effect) => {
            let task = match &effect.action {
                Action::Append { task, .. } | Action::Push { message: task, .. } => Some(task.fill(values)),
                Action::Comment { .. } => None,
            };
            (task, Some(effect.connector.clone()), Some(effect.action.target().fill(values)))
        }
    };
    let role = spec.agent().and_then(|work| work.role);
    Brief { run: state.summary(), task, role, connector, target, link: link(state, node) }
}

/// Lists a node and every node whose products or tree went into it, nearest first.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/chain",
    params(("run" = RunId, Path), ("node" = NodeId, Path), Paging),
    responses((status = OK, description = "One page", body = Chain), ErrorResponses),
)]
pub async fn chain(
    runs: State<Arc<Runs>>,
    PathParams((run, node)): PathParams<(RunId, NodeId)>,
    Query(paging): Query<Paging>,
) -> Result<Json<Chain>, ApiError> {
    let found = runs.inspect(&run, move |state, _| find_node(state, &node).map(|node| walk(state, node, paging)));
    Ok(Json(found.await??))
}

fn walk(state: &RunState, first: NodeIx, paging: Paging) -> Chain {
    let mut order = vec![first];
    let mut seen = HashSet::from([first]);
    let mut next = 0;
    while let Some(&node) = order.get(next) {
        order.extend(origins(state, node).into_iter().map(|(from, _)| from).filter(|&from| seen.insert(from)));
        next += 1;
    }
    let total = order.len();
    Chain { source: state.source().clone(), total, links: paging.of(order).map(|node| link(state, node)).collect() }
}

enum InputKind<'a> {
    Tree,
    Kept,
    Instance,
    Product(&'a Need),
    CheckProduct(&'a Need),
    Baseline,
}

/// Order without data, as `depends_on` gives, is no part of a chain.
fn origins(state: &RunState, node: NodeIx) -> Vec<(NodeIx, InputKind<'_>)> {
    if state.for_each(node).is_some() {
        let done = state.instances_of(node).filter(|&instance| *state.phase(instance) == Phase::Done);
        return done.map(|instance| (instance, InputKind::Instance)).collect();
    }
    let spec = state.spec(node);
    let merged: &[NodeId] = if let Work::Merge(merge) = &spec.work { &merge.nodes } else { &[] };
    let items = spec.for_each.as_deref().and_then(|each| match &each.items {
        Items::Product(need) => Some(need),
        Items::List(_) | Items::File(_) | Items::Text(_) => None,
    });
    let trees = spec.base.iter().chain(merged).map(|from| (from, InputKind::Tree));
    let products = spec.needs.values().chain(items).map(|need| (&need.from, InputKind::Product(need)));
    let all = trees.chain(products).chain(spec.restore.iter().map(|from| (from, InputKind::Kept)));
    let all = all.chain(check_inputs(spec).0.into_iter().map(|need| (&need.from, InputKind::CheckProduct(need))));
    let baseline = state.baseline_of(node).map(|baseline| (baseline, InputKind::Baseline));
    all.filter_map(|(from, kind)| Some((state.find(from)?, kind))).chain(baseline).collect()
}

/// The products of other nodes and the plan's files that only the check gets, its lists of tests among them.
fn check_inputs(spec: &Node) -> (Vec<&Need>, Vec<&String>) {
    let (mut products, mut files) = (Vec::new(), Vec::new());
    for input in spec.verify.iter().flat_map(|verify| verify.needs.values()) {
        match input {
            CheckInput::Product(need) => products.push(need),
            CheckInput::File(path) => files.push(path),
            CheckInput::OwnOutput(_) | CheckInput::OwnKept => {}
        }
    }
    for list in spec.verify.iter().flat_map(|verify| verify.lists.values()) {
        match list {
            TestList::Product(need) => products.push(need),
            TestList::File(path) => files.push(path),
            TestList::Patterns(_) => {}
        }
    }
    (products, files)
}

fn link(state: &RunState, node: NodeIx) -> ChainLink {
    let spec = state.spec(node);
    let sealed = state.sealed(node);
    let origins = origins(state, node);
    let for_each = state.for_each(node).is_some();
    ChainLink {
        node: state.name(node).clone(),
        kind: NodeKind::of(&spec.work),
        for_each,
        status: state.phase(node).status(),
        gate: sealed.and_then(|outcome| outcome.gate()),
        checked: sealed.is_some_and(|outcome| outcome.check().is_some()),
        worker: state.history(node).iter().rfind(|attempt| attempt.log.is_some()).map(|last| last.worker.clone()),
        sandbox: sealed.and_then(|outcome| outcome.workspace()?.sandbox.clone()),
        tree: sealed.and_then(|outcome| outcome.tree()).map(|tree| tree.id),
        fixture: sealed.is_some_and(|outcome| outcome.fixture),
        from_source: !for_each
            && spec.base.is_none()
            && matches!(spec.work, Work::Run(_) | Work::Agent(_) | Work::Baseline),
        plan_files: spec.files.values().chain(check_inputs(spec).1).cloned().collect(),
        more_origins: origins.len().saturating_sub(MOST_ORIGINS),
        origins: origins.iter().take(MOST_ORIGINS).map(|(from, kind)| origin(state, *from, kind)).collect(),
    }
}

fn origin(state: &RunState, from: NodeIx, kind: &InputKind<'_>) -> ChainOrigin {
    let result = state.sealed(from).filter(|_| *state.phase(from) == Phase::Done);
    let tree = result.and_then(|outcome| outcome.tree()).map(|tree| tree.id);
    let (product, blob, tree) = match kind {
        InputKind::Tree => ("tree".to_owned(), None, tree),
        InputKind::Instance => ("instance".to_owned(), None, tree),
        InputKind::Kept => ("kept".to_owned(), result.and_then(|outcome| outcome.kept()), None),
        InputKind::Baseline => {
            ("baseline".to_owned(), result.and_then(|outcome| Some(outcome.check()?.tests.as_ref()?.results)), None)
        }
        InputKind::Product(Need { select, .. }) | InputKind::CheckProduct(Need { select, .. }) => {
            (select.to_string(), result.and_then(|outcome| outcome.product(select)).map(|file| file.blob), None)
        }
    };
    let for_check = matches!(kind, InputKind::CheckProduct(_) | InputKind::Baseline);
    ChainOrigin { node: state.name(from).clone(), product, digest: blob.map(|blob| blob.digest), tree, for_check }
}
