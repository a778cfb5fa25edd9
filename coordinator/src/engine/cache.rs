//! Has the cache searched for a ready node, before the node goes to a worker.

use baton_proto::{
    Level, NodeId, RunId, Time, Version, WorkerKey,
    cache::{CacheKey, CacheQuestion, image_names},
    log::{Event, Reuse},
    plan::Node,
    run::NodeIx,
};

use super::{Engine, node_key::NodeKey, routing::Demand, schedule::Placement};

/// How far the search has come. It is not in the log, so a new leader searches again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LookupStage {
    Underway,
    /// No worker could be asked. The node is queued as any other, so that its pool shows a backlog.
    AwaitsWorker,
    WorkerCame,
    Missed,
}

/// The engine's caller searches, and calls [`Engine::on_cache_searched`].
#[derive(Debug)]
pub struct CacheLookup {
    pub run: RunId,
    pub node: NodeIx,
    pub name: NodeId,
    pub spec: Node,
    pub key: CacheKey,
    pub question: CacheQuestion,
    /// Those that could run the node. There is at least one.
    pub workers: Vec<WorkerKey>,
    /// The node's result in the run that this one repeats, with its seal.
    pub earlier: Option<(Reuse, String)>,
    /// By the run's clock.
    pub now: Time,
}

impl Engine {
    pub(super) fn search_cache(&mut self, key: &NodeKey) {
        let stage = self.runs.lookup_stage(key);
        if stage == Some(LookupStage::Underway) {
            return;
        }
        match self.lookup_for(key) {
            Some(lookup) => {
                self.runs.set_lookup_stage(key, LookupStage::Underway);
                self.batch.cache_lookups.push(CacheLookup { earlier: self.runs.take_reusable(key), ..lookup });
            }
            None => {
                let next = if stage.is_none() { LookupStage::AwaitsWorker } else { LookupStage::Missed };
                self.runs.set_lookup_stage(key, next);
                self.place(key);
            }
        }
    }

    fn lookup_for(&self, &(ref id, node): &NodeKey) -> Option<CacheLookup> {
        let state = self.run(id)?;
        let spec = state.spec(node);
        let demand = Demand::of(state, node);
        let able = self.workers.in_pool(&spec.pool).filter(|(_, worker)| {
            // A local worker gets every node, whatever it last said of its engine.
            let may_run = self.workers.are_local() || demand.is_met_by(worker.abilities.as_ref());
            may_run && !worker.draining && worker.level() >= Level::reading(Version::V2)
        });
        Some(CacheLookup {
            workers: Some(Vec::from_iter(able.map(|(key, _)| key))).filter(|workers| !workers.is_empty())?,
            key: state.cache_key(node)?,
            question: CacheQuestion {
                source: state.source().clone(),
                start: state.bound_start(node).ok()?,
                paths: spec.cache.as_ref()?.paths.clone(),
                images: image_names(spec),
            },
            run: id.clone(),
            node,
            name: state.name(node).clone(),
            spec: Node { for_each: None, ..spec.clone() },
            earlier: None,
            now: self.runs.clock(id).to_other(self.now),
        })
    }

    /// A worker has claimed a node whose search had nobody to ask.
    pub(super) fn resume_cache_search(&mut self, key: &NodeKey) {
        self.runs.set_lookup_stage(key, LookupStage::WorkerCame);
        self.place(key);
    }

    /// Takes the result that was found, with its seal. Does nothing if the node was cancelled meanwhile.
    pub fn on_cache_searched(&mut self, id: &RunId, node: NodeIx, found: Option<(Reuse, String)>) {
        let key = (id.clone(), node);
        if !matches!(self.schedule.placement(&key), Some(Placement::Shortcut)) {
            return;
        }
        if let Some((reuse, seal)) = found {
            match self.append(id, Event::Reused(Box::new(reuse)), Some(seal)) {
                Ok(()) => return,
                Err(why) => tracing::info!(run = %id, %why, "cache miss"),
            }
        }
        self.runs.set_lookup_stage(&key, LookupStage::Missed);
        self.place(&key);
    }

    pub fn is_enrolled(&self, worker: WorkerKey) -> bool {
        self.workers.get(worker).is_some()
    }
}
