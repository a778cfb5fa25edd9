//! What a rerun takes from the run before it. A root and a child take the same.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use baton_backends::{BlobError, Blobs};
use baton_proto::{
    Blob, Code, Intent, NodeId, Outcome, Pool, RunId, Source, TreeId, Unfinished,
    log::{Rejection, Rerun, Submission},
    plan::{self, Plan},
    run::{Phase, RunState},
    text::some_of,
};
use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::images::{ImageError, ImageLookup};
use crate::write_marks::{self, WriteMarks, Writers};

const CONCURRENT_CHECKS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum CarryOverError {
    #[error(
        "a stored product of {} is missing or corrupt, so that result cannot be reused; restore the blob, or name each \
         such node with --from",
        some_of(.0.iter().map(NodeId::to_string))
    )]
    DamagedProducts(BTreeSet<NodeId>),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Blobs(#[from] BlobError),
}

pub struct EarlierRun {
    id: RunId,
    pub plan: Plan,
    /// As it was submitted. A source that the run fetched is the result of a node, and is reused as one.
    pub source: Source,
    pub labels: BTreeMap<String, String>,
    /// The plan's nodes that are not done, or have an instance that is not. A rejected child does not count.
    pub unfinished: BTreeSet<NodeId>,
    from: BTreeSet<NodeId>,
    written: BTreeSet<NodeId>,
    left_to_finish: BTreeMap<NodeId, Unfinished>,
    /// The images that some result was made with.
    images: BTreeSet<String>,
    blamed: BTreeMap<NodeId, Blob>,
    rejected: Vec<Rejection>,
    children: BTreeMap<NodeId, RunId>,
    failed: BTreeMap<NodeId, BTreeSet<TreeId>>,
    /// Those of the nodes that are done, and that the rerun does not start from.
    products: BTreeMap<Blob, Vec<NodeId>>,
}

impl EarlierRun {
    /// `from` holds the nodes that the rerun starts from.
    pub fn of(state: &RunState, from: BTreeSet<NodeId>) -> Self {
        let succeeded = state.nodes().filter(|&node| state.sealed(node).is_some_and(|outcome| outcome.error.is_none()));
        let stays_rejected = |node| {
            state.spec(node).child().is_some() && state.error(node).is_some_and(|error| error.code == Code::Rejected)
        };
        let unfinished = state.nodes().filter(|&node| *state.phase(node) != Phase::Done && !stays_rejected(node));
        let mut products = BTreeMap::<_, Vec<_>>::new();
        // A node with `cache` simply runs again if a product is damaged.
        for node in state.nodes().filter(|&node| *state.phase(node) == Phase::Done && state.spec(node).cache.is_none())
        {
            let name = state.name(node);
            let is_named = from.contains(name) || from.contains(&name.plan_node());
            for (_, blob) in state.sealed(node).filter(|_| !is_named).map(Outcome::products).unwrap_or_default() {
                products.entry(blob).or_default().push(name.clone());
            }
        }
        Self {
            id: state.id().clone(),
            from,
            products,
            unfinished: unfinished.map(|node| state.name(node).plan_node()).collect(),
            blamed: blamed(state),
            rejected: state.rejections(),
            children: state.latest_children(),
            failed: state.failed_checks(),
            images: succeeded.flat_map(|node| images_of(state.spec(node))).cloned().collect(),
            plan: state.plan().clone(),
            source: state.submission().source.clone(),
            labels: state.labels().clone(),
            left_to_finish: state.unfinished(),
            written: state.written().cloned().collect(),
        }
    }
}

/// Works out what a new run must know of the one that it reruns.
#[derive(Clone)]
pub struct CarryOver {
    blobs: Blobs,
    images: Arc<ImageLookup>,
}

impl CarryOver {
    pub fn new(blobs: &Blobs, images: ImageLookup) -> Self {
        Self { blobs: blobs.clone(), images: Arc::new(images) }
    }

    /// The `rerun` of `new`, less the message and the source's present tree.
    pub async fn rerun(&self, earlier: &EarlierRun, new: &Submission) -> Result<Rerun, CarryOverError> {
        let plan = &new.plan;
        if new.source.gives_the_same(&earlier.source) {
            self.check_products(earlier, plan).await?;
        }
        // The log may have lost an intent, and ended without learning of that.
        let unlogged = write_marks::effects(&earlier.plan).filter(|node| !earlier.written.contains(*node));
        let marked = self.marked_writes(&earlier.id, unlogged.cloned().collect()).await?;
        let mut unfinished = earlier.left_to_finish.clone();
        unfinished.retain(|node, _| !marked.contains(node));
        let mut rerun = Rerun {
            unfinished,
            from: earlier.from.clone(),
            written: earlier.written.iter().cloned().chain(marked).collect(),
            failed: earlier.failed.clone(),
            blamed: earlier.blamed.clone(),
            rejected: earlier.rejected.clone(),
            children: earlier.children.clone(),
            ..Rerun::of(earlier.id.clone())
        };
        rerun.failed.retain(|node, _| check_of(plan, node) == check_of(&earlier.plan, node));
        rerun.blamed.retain(|node, _| plan.nodes.get(&node.plan_node()).is_some_and(|node| node.agent().is_some()));
        let uses = plan.nodes.values().flat_map(|node| images_of(node).map(|image| (image, &node.pool)));
        let uses: BTreeMap<&String, &Pool> = uses.filter(|(image, _)| earlier.images.contains(*image)).collect();
        for (image, pool) in uses {
            let current = self.images.current(&new.run, image, pool).await?;
            rerun.images.insert(image.clone(), current.id);
            rerun.image_contents.extend(current.content.map(|content| (image.clone(), content)));
        }
        Ok(rerun)
    }

    /// Those of the effects whose write the blob store shows that the run began.
    pub(super) async fn marked_writes(&self, run: &RunId, effects: Vec<NodeId>) -> Result<Vec<NodeId>, BlobError> {
        let intents = effects.into_iter().map(|node| (node, Intent::Write)).collect();
        let marked = WriteMarks::new(&self.blobs).find(run, intents, Writers::Run).await?;
        Ok(marked.into_iter().map(|(node, _)| node).collect())
    }

    /// A rerun that reused a result without its products would succeed, and have no bundle.
    async fn check_products(&self, earlier: &EarlierRun, plan: &Plan) -> Result<(), CarryOverError> {
        let is_unchanged =
            |node: &NodeId| plan.nodes.get(&node.plan_node()) == earlier.plan.nodes.get(&node.plan_node());
        let mut products = earlier.products.clone();
        products.retain(|_, nodes| {
            nodes.retain(is_unchanged);
            !nodes.is_empty()
        });
        let check = |(blob, nodes): (Blob, Vec<NodeId>)| async move {
            Ok::<_, BlobError>(if self.blobs.is_sound(blob).await? { Vec::new() } else { nodes })
        };
        let damaged = stream::iter(products).map(check).buffer_unordered(CONCURRENT_CHECKS).try_concat().await?;
        if damaged.is_empty() { Ok(()) } else { Err(CarryOverError::DamagedProducts(damaged.into_iter().collect())) }
    }
}

/// What the run's merges blame each node for. An older blame stands until the node has a new result.
fn blamed(state: &RunState) -> BTreeMap<NodeId, Blob> {
    let is_redone = |name: &NodeId| {
        state.find(name).is_some_and(|node| *state.phase(node) == Phase::Done && state.reused_from(node).is_none())
    };
    let older = state.rerun().into_iter().flat_map(|rerun| &rerun.blamed).filter(|(node, _)| !is_redone(node));
    let mut blamed: BTreeMap<_, _> = older.map(|(node, findings)| (node.clone(), *findings)).collect();
    for blame in state.nodes().filter_map(|node| state.sealed(node).and_then(Outcome::merge)?.blame.as_ref()) {
        blamed.extend(blame.accused().filter_map(|(node, findings)| Some((node.clone(), findings?))));
    }
    blamed
}

/// What the plan says of how a node's tree is checked.
fn check_of<'a>(plan: &'a Plan, node: &NodeId) -> Option<impl PartialEq + use<'a>> {
    let plan::Node { verify, setup, env, needs, restore, services, .. } = plan.nodes.get(&node.plan_node())?;
    Some((verify, setup, env, needs, restore, services, &plan.params, &plan.files))
}

fn images_of(node: &plan::Node) -> impl Iterator<Item = &String> {
    let of_check = node.verify.as_ref().and_then(|verify| verify.image.as_ref());
    node.image.iter().chain(of_check).chain(node.services.values().map(|service| &service.image))
}
