//! Makes a child the rerun of the child that its node had before.

use std::collections::BTreeSet;

use backon::Retryable as _;
use baton_proto::{
    Code, Failure, NodeId, RunId,
    family::ChildTerms,
    log::{Rerun, Submission},
    plan::Work,
    run::RunState,
    text::some_of,
};
use tokio::sync::Semaphore;

use super::{
    blob_reader::BACKOFF,
    earlier_run::{CarryOver, CarryOverError, EarlierRun},
};
use crate::{
    engine::{Engine, Reusable},
    store::{Store, StoreError},
    write_marks,
};

/// Half of the store's connections.
const LOADED_AT_ONCE: usize = 4;

/// What the runs above a child say of it, beyond its terms.
pub(super) struct Ancestry {
    /// The root's node that the child is below.
    top_node: NodeId,
    /// The id that the child would have had in the run that its parent reruns.
    earlier_id: Option<RunId>,
}

impl Ancestry {
    pub fn of(terms: &ChildTerms, engine: &Engine) -> Self {
        let links = std::iter::successors(Some(&terms.parent), |link| engine.run(&link.run)?.started_by());
        let earlier_parent = engine.run(&terms.parent.run).and_then(RunState::rerun).map(|rerun| &rerun.of);
        let suffix = terms.run.as_str().strip_prefix(terms.parent.run.as_str());
        Self {
            top_node: links.last().unwrap_or(&terms.parent).node.clone(),
            earlier_id: earlier_parent
                .zip(suffix)
                .and_then(|(parent, suffix)| format!("{parent}{suffix}").parse().ok())
                .or_else(|| engine.earlier_id(&terms.run)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "its earlier run {earlier} began a write, or may have, and {fate}, so a rerun could repeat the write; look at \
         the target, and run the child's plan alone if the work is still needed"
    )]
    MayRepeatWrite { earlier: RunId, fate: String },
    #[error("{why}, in run {earlier}; `{again}` makes the change again and offers it")]
    Rejected { earlier: RunId, why: String, again: String },
    #[error(
        "a stored product of {} in its earlier run is missing or corrupt; restore the blob, or use `{again}`",
        some_of(.nodes.iter().map(NodeId::to_string))
    )]
    DamagedProducts { nodes: BTreeSet<NodeId>, again: String },
    #[error("{0}; restore it, or give it up with `baton set-aside`")]
    Unreadable(StoreError),
    #[error(transparent)]
    CarryOver(#[from] CarryOverError),
    #[error(transparent)]
    Store(StoreError),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        if error.is_unreadable_run() { Self::Unreadable(error) } else { Self::Store(error) }
    }
}

impl Refusal {
    fn is_outage(&self) -> bool {
        matches!(self, Self::Store(_) | Self::CarryOver(CarryOverError::Blobs(_)))
    }
}

pub struct Predecessors {
    store: Store,
    carry_over: CarryOver,
    loads: Semaphore,
}

impl Predecessors {
    pub fn new(store: &Store, carry_over: &CarryOver) -> Self {
        Self { store: store.clone(), carry_over: carry_over.clone(), loads: Semaphore::new(LOADED_AT_ONCE) }
    }

    /// `child` is the submission as a first run, which it stays if the node had no child before.
    pub(super) async fn follow(
        &self,
        child: Submission,
        terms: &ChildTerms,
        ancestry: &Ancestry,
    ) -> Result<(Submission, Reusable), Failure> {
        let found = (|| self.find(&child, terms, ancestry))
            .retry(BACKOFF)
            .when(Refusal::is_outage)
            .notify(|error, _| tracing::warn!(run = %terms.run, %error, "cannot read a child's earlier run; trying on"))
            .await;
        match found {
            Ok((rerun, reusable)) => {
                let rerun =
                    rerun.map(|rerun| Rerun { message: terms.message.clone(), refetch: terms.refetch, ..rerun });
                Ok((Submission { rerun, ..child }, reusable))
            }
            Err(refusal @ Refusal::Rejected { .. }) => Err(Failure::new(Code::Rejected, refusal.to_string())),
            Err(refusal) => Err(Failure::new(Code::ChildFailed, refusal.to_string())),
        }
    }

    async fn find(
        &self,
        child: &Submission,
        terms: &ChildTerms,
        ancestry: &Ancestry,
    ) -> Result<(Option<Rerun>, Reusable), Refusal> {
        let Some(id) = &terms.predecessor else {
            // The database may have lost the whole of an earlier child, and its parent's word of it.
            if let Some(id) = &ancestry.earlier_id
                && self.has_marks(id, child).await?
                && !self.store.has(id).await?
            {
                return Err(Refusal::MayRepeatWrite { earlier: id.clone(), fate: "the database has lost it".into() });
            }
            return Ok((None, Reusable::new()));
        };
        let nodes = child.plan.nodes.iter().filter(|(_, node)| terms.is_forced && !matches!(node.work, Work::Fetch(_)));
        let from: BTreeSet<NodeId> = nodes.map(|(name, _)| name.clone()).collect();
        let (state, reusable) = match self.load(id).await? {
            Ok(loaded) => loaded,
            Err(fate) if terms.wrote_before || self.has_marks(id, child).await? => {
                return Err(Refusal::MayRepeatWrite { earlier: id.clone(), fate });
            }
            Err(_) => return Ok((Some(Rerun { from, ..Rerun::of(id.clone()) }), Reusable::new())),
        };
        let again = || format!("baton rerun {} --from '{}'", terms.run.root(), ancestry.top_node);
        let error = state.ending().and_then(|ending| ending.error);
        let has_failed = error.as_ref().is_some_and(|error| error.code != Code::Rejected);
        let may_move = terms.is_forced || (has_failed && state.written().next().is_none());
        let refetches = terms.refetch && may_move && child.plan.fetch().is_some();
        let earlier = EarlierRun::of(&state, if refetches { child.plan.nodes.keys().cloned().collect() } else { from });
        let rejection = error.filter(|error| error.code == Code::Rejected);
        let is_the_same = earlier.plan == child.plan && earlier.source.gives_the_same(&child.source);
        if let Some(rejection) = rejection.filter(|_| is_the_same && !terms.is_forced) {
            return Err(Refusal::Rejected { earlier: id.clone(), why: rejection.message, again: again() });
        }
        drop(state);
        match self.carry_over.rerun(&earlier, child).await {
            Ok(rerun) => Ok((Some(rerun), reusable)),
            Err(CarryOverError::DamagedProducts(nodes)) => Err(Refusal::DamagedProducts { nodes, again: again() }),
            Err(error) => Err(error.into()),
        }
    }

    /// The inner error says what became of a run that no rerun can follow.
    async fn load(&self, id: &RunId) -> Result<Result<(RunState, Reusable), String>, StoreError> {
        let _turn = self.loads.acquire().await;
        Ok(match self.store.load(id).await {
            Ok(Some(state)) if state.status().has_ended() => Ok((state, self.store.results_of(id).await?)),
            Ok(Some(_)) => Err("it has not ended".to_owned()),
            Ok(None) => Err("it has been removed".to_owned()),
            Err(StoreError::SetAside { why, .. }) => Err(format!("{} has set it aside", why.by)),
            Err(error) => return Err(error),
        })
    }

    async fn has_marks(&self, earlier: &RunId, child: &Submission) -> Result<bool, CarryOverError> {
        let effects = write_marks::effects(&child.plan).cloned().collect();
        Ok(!self.carry_over.marked_writes(earlier, effects).await?.is_empty())
    }
}
