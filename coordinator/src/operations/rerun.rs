//! Makes a new run from one that has ended, reusing the results that still hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use baton_backends::{Blobs, now, random};
use baton_proto::{
    Blob, Digest, Intent, NodeId, Outcome, Pool, RunId, Source, TreeId,
    api::{Resubmit, RunStatus, Submitted},
    log::{Rejection, Rerun, Submission},
    message::{Ask, ImageAnswer, ImageContentAnswer, NoImageId},
    plan::{self, Plan},
    run::{Phase, RunState},
    text::some_of,
};
use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::submit::{SubmitError, Submitter};
use crate::{
    leader::{LeaderHandle, Unavailable},
    mode::Mode,
    runs::{LookupError, Runs},
    worker_client::{AskError, WorkerClient},
    write_marks::{self, WriteMarks, Writers},
};

/// A worker may have to pull the image earlier.
const IMAGE_TIMEOUT: Duration = Duration::from_secs(300);
const CONCURRENT_CHECKS: usize = 16;
const LONGEST_MESSAGE: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum RerunError {
    #[error("run {run} is {status}; let it end, or cancel it, before a rerun")]
    NotEnded { run: RunId, status: RunStatus },
    #[error("run {run} has no instance {node} to rerun from")]
    NoInstance { run: RunId, node: NodeId },
    #[error(
        "a stored product of {} is missing or corrupt, so that result cannot be reused; restore the blob, or name each \
         such node with --from",
        some_of(.0.iter().map(NodeId::to_string))
    )]
    DamagedProducts(BTreeSet<NodeId>),
    #[error("params, files and an image are part of the plan, so give the plan with them")]
    OptionsWithoutPlan,
    #[error("the run has a hidden check, whose files a new source could hold, so give the plan with it")]
    SourceWithoutPlan,
    #[error(transparent)]
    Message(#[from] BadMessage),
    #[error("cannot tell whether the image {image} has changed: pool {pool} has no worker")]
    NoWorker { image: String, pool: Pool },
    #[error("cannot tell whether the image {image} has changed: worker {worker} says: {reason}")]
    UnknownImage { image: String, worker: String, reason: NoImageId },
    #[error("worker {worker}: {source}")]
    NoAnswer { worker: String, source: AskError },
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Submit(#[from] SubmitError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadMessage {
    #[error("a message must have some text, and at most {LONGEST_MESSAGE} bytes")]
    Size,
    #[error("no agent would get the message: it is for the nodes to rerun from, and none of them has an agent")]
    NoAgentNamed,
    #[error("no agent would get the message: none failed or has changed, so name the node to rerun from")]
    NoAgentRuns,
}

/// What each image's name stands for now.
#[derive(Default)]
struct CurrentImages {
    ids: BTreeMap<String, String>,
    contents: BTreeMap<String, Digest>,
}

pub struct Rerunner {
    mode: Mode,
    runs: Arc<Runs>,
    submitter: Arc<Submitter>,
    workers: WorkerClient,
    blobs: Blobs,
    leader: LeaderHandle,
}

impl Rerunner {
    pub fn new(
        mode: Mode,
        runs: &Arc<Runs>,
        submitter: &Arc<Submitter>,
        workers: &WorkerClient,
        blobs: &Blobs,
        leader: &LeaderHandle,
    ) -> Self {
        Self {
            mode,
            runs: runs.clone(),
            submitter: submitter.clone(),
            workers: workers.clone(),
            blobs: blobs.clone(),
            leader: leader.clone(),
        }
    }

    /// Starts a rerun of `run` in the name of `by`.
    pub async fn rerun(&self, run: RunId, request: Resubmit, by: String) -> Result<Submitted, RerunError> {
        let Resubmit { from, plan, params, image, files, source, message, source_now, labels, idempotency_key } =
            request;
        let named = from.clone();
        let earlier = self.runs.inspect(&run, move |state, _| EarlierRun::of(state, &named)).await??;
        let mut warnings = Vec::new();
        let hides = earlier.plan.nodes.values().flat_map(|node| &node.verify).any(|verify| verify.hidden);
        let plan = match plan {
            Some(text) => {
                let name = earlier.plan.name.clone();
                let options = baton_plan::Options { name, params, image, files: Some(files), ..Default::default() };
                let parsed = self.submitter.read_plan(text, options).await?;
                super::submit::check_history(&parsed, source.as_ref().unwrap_or(&earlier.source))?;
                warnings = self.submitter.preflight(&parsed, idempotency_key.as_ref()).await?;
                parsed.plan
            }
            None if hides && source.is_some() => return Err(RerunError::SourceWithoutPlan),
            None if params.is_empty() && image.is_none() && files.is_empty() => earlier.plan.clone(),
            None => return Err(RerunError::OptionsWithoutPlan),
        };
        let source = source.unwrap_or_else(|| earlier.source.clone());
        if let Some(message) = &message {
            earlier.check_message(message, &from, &plan, &source)?;
        }
        if source.gives_the_same(&earlier.source) {
            let is_unchanged =
                |node: &NodeId| plan.nodes.get(&node.plan_node()) == earlier.plan.nodes.get(&node.plan_node());
            let mut products = earlier.products;
            products.retain(|_, (_, nodes)| {
                nodes.retain(is_unchanged);
                !nodes.is_empty()
            });
            self.check_products(products).await?;
        }
        // The log may have lost an intent, and ended without learning of that.
        let mut written = earlier.written;
        let unlogged = write_marks::effects(&earlier.plan).filter(|node| !written.contains(*node));
        let marks = WriteMarks::new(&self.blobs);
        let marked = marks.find(&run, unlogged.map(|node| (node.clone(), Intent::Write)).collect(), Writers::Run);
        written.extend(marked.await.map_err(SubmitError::Blobs)?.into_iter().map(|(node, _)| node));
        let mut failed = earlier.failed;
        failed.retain(|node, _| check_of(&plan, node) == check_of(&earlier.plan, node));
        let CurrentImages { ids, contents } = self.current_images(&plan, &earlier.images).await?;
        let rerun = Rerun {
            failed,
            of: run,
            from: from.into_iter().collect(),
            images: ids,
            image_contents: contents,
            written,
            message,
            blamed: earlier.blamed.into_iter().filter(|(node, _)| has_agent(&plan, node)).collect(),
            rejected: earlier.rejected,
            children: earlier.children,
            source_now: source_now.filter(|tree| *tree != source.tree),
        };
        let labels = earlier.labels.into_iter().chain(labels).collect();
        let at = now();
        let submission =
            Submission { run: RunId::new(at, random()), by, labels, source, rerun: Some(rerun), plan, parent: None };
        Ok(Submitted { warnings, ..self.submitter.start(submission, at, idempotency_key).await? })
    }

    /// A rerun that reused a result without its products would succeed, and have no bundle.
    async fn check_products(&self, products: Products) -> Result<(), RerunError> {
        let check = |(digest, (size, nodes)): (Digest, (u64, Vec<NodeId>))| async move {
            let is_sound = self.blobs.is_sound(Blob { digest, size }).await.map_err(SubmitError::Blobs)?;
            Ok::<_, RerunError>(if is_sound { Vec::new() } else { nodes })
        };
        let damaged = stream::iter(products).map(check).buffer_unordered(CONCURRENT_CHECKS).try_concat().await?;
        if damaged.is_empty() { Ok(()) } else { Err(RerunError::DamagedProducts(damaged.into_iter().collect())) }
    }

    /// A tag can move, and only a worker can tell where it points now.
    async fn current_images(&self, plan: &Plan, used: &BTreeSet<String>) -> Result<CurrentImages, RerunError> {
        let uses = plan.nodes.values().flat_map(|node| images_of(node).map(|image| (image, &node.pool)));
        let uses: BTreeMap<&String, &Pool> = uses.filter(|(image, _)| used.contains(*image)).collect();
        let workers: Vec<_> = self.leader.call(|term| term.engine.workers().collect()).await?;
        let mut images = CurrentImages::default();
        for (image, pool) in uses {
            let (key, worker) = workers
                .iter()
                // Local workers share one container engine, and a pool gets a worker only when a node is ready for it.
                .filter(|(_, worker)| worker.pools.contains(pool) || self.mode != Mode::Fleet)
                .max_by_key(|(_, worker)| (worker.abilities.as_ref().is_none_or(|it| it.engine), worker.last_contact))
                .ok_or_else(|| RerunError::NoWorker { image: image.clone(), pool: pool.clone() })?;
            let name = || worker.name.to_string();
            let no_answer = |source| RerunError::NoAnswer { worker: name(), source };
            let unknown = |reason| RerunError::UnknownImage { image: image.clone(), worker: name(), reason };
            let id = self.workers.ask::<ImageAnswer>(*key, &Ask::Image { name: image.clone() }, IMAGE_TIMEOUT).await;
            images.ids.insert(image.clone(), id.map_err(no_answer)?.map_err(unknown)?);
            if worker.abilities.is_some() {
                let ask = Ask::ImageContent { name: image.clone() };
                let content = self.workers.ask::<ImageContentAnswer>(*key, &ask, IMAGE_TIMEOUT).await;
                let content = content.map_err(no_answer)?.map_err(unknown)?;
                images.contents.extend(content.map(|content| (image.clone(), content)));
            }
        }
        Ok(images)
    }
}

/// What a rerun takes from the run before it.
struct EarlierRun {
    plan: Plan,
    source: Source,
    labels: BTreeMap<String, String>,
    written: BTreeSet<NodeId>,
    /// The images that some result was made with.
    images: BTreeSet<String>,
    /// The plan's nodes that are not done, or have an instance that is not.
    unfinished: BTreeSet<NodeId>,
    blamed: BTreeMap<NodeId, Blob>,
    rejected: Vec<Rejection>,
    children: BTreeMap<NodeId, RunId>,
    failed: BTreeMap<NodeId, BTreeSet<TreeId>>,
    /// Those of the nodes that are done, and that the rerun does not start from.
    products: Products,
}

/// The size of each blob, and the nodes that sealed it.
type Products = BTreeMap<Digest, (u64, Vec<NodeId>)>;

impl EarlierRun {
    fn of(state: &RunState, from: &[NodeId]) -> Result<Self, RerunError> {
        let summary = state.summary();
        if !summary.status.has_ended() {
            return Err(RerunError::NotEnded { run: summary.id, status: summary.status });
        }
        if let Some(unknown) = from.iter().find(|node| node.item().is_some() && state.find(node).is_none()) {
            return Err(RerunError::NoInstance { run: summary.id, node: unknown.clone() });
        }
        let succeeded = state.nodes().filter(|&node| state.sealed(node).is_some_and(|outcome| outcome.error.is_none()));
        let unfinished = state.nodes().filter(|&node| *state.phase(node) != Phase::Done);
        let mut products = Products::new();
        // A node with `cache` simply runs again if a product is damaged.
        for node in state.nodes().filter(|&node| *state.phase(node) == Phase::Done && state.spec(node).cache.is_none())
        {
            let name = state.name(node);
            let is_named = from.contains(name) || from.contains(&name.plan_node());
            for (_, blob) in state.sealed(node).filter(|_| !is_named).map(Outcome::products).unwrap_or_default() {
                products.entry(blob.digest).or_insert((blob.size, Vec::new())).1.push(name.clone());
            }
        }
        Ok(Self {
            products,
            unfinished: unfinished.map(|node| state.name(node).plan_node()).collect(),
            blamed: blamed(state),
            rejected: state.rejections(),
            children: state.latest_children(),
            failed: state.failed_checks(),
            images: succeeded.flat_map(|node| images_of(state.spec(node))).cloned().collect(),
            plan: state.plan().clone(),
            source: state.source().clone(),
            labels: summary.labels,
            written: state.written().cloned().collect(),
        })
    }

    /// Refuses words that might reach nobody.
    fn check_message(&self, message: &str, from: &[NodeId], plan: &Plan, source: &Source) -> Result<(), BadMessage> {
        if message.trim().is_empty() || message.len() > LONGEST_MESSAGE {
            return Err(BadMessage::Size);
        }
        if !from.is_empty() {
            return if from.iter().any(|node| has_agent(plan, node)) { Ok(()) } else { Err(BadMessage::NoAgentNamed) };
        }
        let is_all_new = !source.gives_the_same(&self.source) || plan.params != self.plan.params;
        let runs_again = |name: &NodeId, node: &plan::Node| {
            is_all_new || self.unfinished.contains(name) || self.plan.nodes.get(name) != Some(node)
        };
        let is_heard = plan.nodes.iter().any(|(name, node)| node.agent().is_some() && runs_again(name, node));
        if is_heard { Ok(()) } else { Err(BadMessage::NoAgentRuns) }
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

fn has_agent(plan: &Plan, node: &NodeId) -> bool {
    plan.nodes.get(&node.plan_node()).is_some_and(|node| node.agent().is_some())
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
