//! The executor that does real work, which chooses how by the kind of node.

use std::collections::BTreeSet;

use baton_proto::{
    Code, Failure, Outcome, WorkOutcome,
    cache::CacheQuestion,
    message::{CacheAnswer, HeldImages, NoImageId},
    plan::Work,
};
use futures::{FutureExt, TryFutureExt, future::BoxFuture};

use super::{AttemptContext, Executor, Machine};
use crate::sandbox::Image;

impl Executor for Machine {
    fn execute<'a>(
        &'a self,
        context: &'a AttemptContext,
        outcome: &'a mut Outcome,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let Outcome { work: done, fixture, .. } = outcome;
        let work = match &context.task.node.work {
            Work::Run(command) if let Some(cache) = &context.task.node.cache => {
                super::cached::attempt(self, context, command, cache, done.begin_run()).boxed()
            }
            Work::Run(command) => super::run::attempt(self, context, command, done.begin_run()).boxed(),
            Work::Agent(work) => super::agent::attempt(self, context, work, done.begin_agent(), None).boxed(),
            Work::Merge(work) => super::merge::attempt(self, context, work, done.begin_merge()).boxed(),
            Work::Baseline => super::baseline::attempt(self, context, done.begin_run()).boxed(),
            Work::Plan(_) => return async { Err(Failure::new(Code::Refused, "no worker runs a `plan` node")) }.boxed(),
            Work::Fetch(work) => {
                let fetch = super::fetch::perform(self, context, work, fixture);
                fetch.map_ok(|source| *done = WorkOutcome::Fetch(Box::new(source))).boxed()
            }
            Work::Read(work) => {
                let read = super::read::perform(self, context, work, fixture);
                read.map_ok(|evidence| *done = WorkOutcome::Read { evidence }).boxed()
            }
            Work::Effect(work) => {
                let effect = super::effect::perform(self, context, work, fixture);
                effect.map_ok(|report| *done = WorkOutcome::Effect(Box::new(report))).boxed()
            }
        };
        let with_room = async {
            Box::pin(super::exposed::refuse(self, context)).await?;
            let _reservation = super::room::reserve(self, context).await?;
            let before = self.trees.repairs();
            match work.await {
                // Git cannot tell a pack that was never whole from one that this machine lost under it.
                Err(failure) if failure.code == Code::CorruptArtifact && self.trees.has_lost_files(before).await => {
                    Err(Failure::new(Code::WorkerFault, format!("the cache lost files meanwhile: {}", failure.message)))
                }
                ended => ended,
            }
        };
        let trim = |_: &_| {
            self.trees.trim();
            self.layers.trim();
        };
        with_room.inspect(trim).boxed()
    }

    fn image<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Image, NoImageId>> {
        async move { self.sandboxes.image(name).await.map_err(|error| NoImageId(error.to_string())) }.boxed()
    }

    fn held_images(&self, names: BTreeSet<String>) -> BoxFuture<'_, HeldImages> {
        super::cached::held_images(self, names).boxed()
    }

    fn cache_facts(&self, question: CacheQuestion) -> BoxFuture<'_, CacheAnswer> {
        super::cached::facts(self, question).boxed()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.sandboxes.close().boxed()
    }
}
