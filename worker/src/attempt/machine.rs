//! The executor that does real work: what this machine offers every attempt, and the one choice by kind of node.

use baton_backends::Blobs;
use baton_proto::{Code, Failure, Outcome, WorkOutcome, plan::Work};
use baton_trees::git::Trees;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};

use super::{Context, Executor};
use crate::{Config, gateway::Upstreams, sandbox::Sandboxes};

pub(crate) struct Machine {
    pub(super) config: Config,
    pub(super) sandboxes: Sandboxes,
    pub(super) trees: Trees,
    pub(super) upstreams: Upstreams,
}

impl Machine {
    /// Also removes what a worker that crashed left behind.
    pub async fn open(config: Config, blobs: Blobs) -> Result<Self, Failure> {
        let (cache, most_bytes) = (config.state_dir.join("cache"), u64::from(config.settings.cache_mib) << 20);
        let trees = tokio::task::spawn_blocking(move || Trees::open(&cache, blobs, most_bytes)).await;
        let trees = trees.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))??;
        let sandboxes = Sandboxes::new(config.sandboxes());
        match sandboxes.sweep().await {
            Ok(0) => {}
            Ok(removed) => tracing::info!(removed, "swept what an earlier worker left"),
            Err(error) => tracing::warn!(%error, "cannot sweep what an earlier worker left"),
        }
        let upstreams = Upstreams::new(config.settings.gateway.clone());
        Ok(Self { config, sandboxes, trees, upstreams })
    }
}

impl Executor for Machine {
    fn execute<'a>(&'a self, context: &'a Context, outcome: &'a mut Outcome) -> BoxFuture<'a, Result<(), Failure>> {
        let Outcome { work: done, fixture, .. } = outcome;
        let work = match &context.task.node.work {
            Work::Run(command) => super::run::attempt(self, context, command, done.begin_run()).boxed(),
            Work::Agent(work) => super::agent::attempt(self, context, work, done.begin_agent(), None).boxed(),
            Work::Merge(work) => super::merge::attempt(self, context, work, done.begin_merge()).boxed(),
            Work::Read(work) => {
                let read = super::read::perform(self, context, work, fixture);
                read.map_ok(|evidence| *done = WorkOutcome::Read { evidence }).boxed()
            }
            Work::Effect(work) => {
                let effect = super::effect::perform(self, context, work, fixture);
                effect.map_ok(|report| *done = WorkOutcome::Effect(Box::new(report))).boxed()
            }
        };
        work.inspect(|_| self.trees.trim()).boxed()
    }

    fn image_id<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<String, String>> {
        async move { self.sandboxes.image_id(name).await.map_err(|error| error.to_string()) }.boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.sandboxes.close().boxed()
    }
}
