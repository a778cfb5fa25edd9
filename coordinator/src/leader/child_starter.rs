//! Prepares the children that the engine asks for, away from its task, and hands them to it in the order asked.
//!
//! A store that is down is waited for. The work ends with the term, and the next term asks again.

use std::{collections::BTreeMap, sync::Arc};

use baton_backends::Blobs;
use baton_plan::{MAX_FILE_BYTES, Options, ParsedPlan};
use baton_proto::{Blob, Code, Failure, RunId, family::ChildTerms, log::Submission, plan::Plan};
use bytes::Bytes;
use futures::{StreamExt as _, stream};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::{
    blob_reader::get_patiently,
    handle::LeaderHandle,
    predecessor::{Ancestry, Predecessors},
    refusals::Refusals,
};
use crate::{
    engine::{ChildRequest, Engine, Reusable},
    once_cache::OnceCache,
};

const PREPARED_AT_ONCE: usize = 32;
/// The children of a node mostly read the same few texts.
const KEPT_TEXTS: usize = 128;
const LARGEST_KEPT_TEXT: u64 = 256 << 10;

pub struct ChildStarter {
    blobs: Blobs,
    leader: LeaderHandle,
    predecessors: Predecessors,
    texts: OnceCache<Blob, Bytes>,
}

impl ChildStarter {
    pub fn new(blobs: &Blobs, leader: &LeaderHandle, predecessors: Predecessors) -> Arc<Self> {
        Arc::new(Self { blobs: blobs.clone(), leader: leader.clone(), predecessors, texts: OnceCache::new(KEPT_TEXTS) })
    }

    /// The task that starts the children. Those that are ready together share a commit.
    pub(super) fn start(
        self: Arc<Self>,
        requests: Vec<ChildRequest>,
        engine: &Engine,
        refusals: &Refusals,
    ) -> impl Future<Output = ()> + use<> {
        let job = |request: ChildRequest| {
            let ancestry = match refusals.of_start(&request.terms.run) {
                Some(cause) => Err(failed(format!("the database refuses to store its run: {cause}"))),
                None => Ok(Ancestry::of(&request.terms, engine)),
            };
            (ancestry, request)
        };
        let jobs: Vec<_> = requests.into_iter().map(job).collect();
        let leader = self.leader.clone();
        // Each has a task of its own, so that it goes on while the leader commits the ones before it.
        let prepare = move |(ancestry, ChildRequest { node, terms }): (Result<Ancestry, Failure>, ChildRequest)| {
            let starter = self.clone();
            let parent = terms.parent.run.clone();
            let task = AbortOnDropHandle::new(tokio::spawn(async move { starter.prepare(&terms, &ancestry?).await }));
            async move { (parent, node, task.await.unwrap_or_else(|panic| Err(failed(panic)))) }
        };
        let mut prepared =
            stream::iter(jobs).map(prepare).buffered(PREPARED_AT_ONCE).ready_chunks(PREPARED_AT_ONCE).boxed();
        async move {
            while let Some(children) = prepared.next().await {
                let start = leader.call(move |term| {
                    children.into_iter().for_each(|(run, node, child)| term.engine.start_child(&run, node, child));
                });
                if start.await.is_err() {
                    return;
                }
            }
        }
    }

    async fn prepare(&self, terms: &ChildTerms, ancestry: &Ancestry) -> Result<(Submission, Reusable), Failure> {
        let first_run = terms.submission(self.resolve(terms).await?);
        self.predecessors.follow(first_run, terms, ancestry).await
    }

    async fn resolve(&self, terms: &ChildTerms) -> Result<Plan, Failure> {
        let path = &terms.path;
        if terms.text.size > MAX_FILE_BYTES as u64 {
            return Err(failed(format!("the plan {path} has more than {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let text = self.read(&terms.run, terms.text).await?;
        let (parsed, mut options) = parse(path, text.clone(), Options::for_child(terms)).await?;
        let Some(wanted) = parsed.texts(&terms.files) else { return Ok(parsed.plan) };
        drop(parsed);
        let mut texts = BTreeMap::new();
        for blob in wanted {
            texts.insert(blob, self.read(&terms.run, blob).await?.to_vec());
        }
        options.texts = Some(texts);
        Ok(parse(path, text, options).await?.0.plan)
    }

    async fn read(&self, run: &RunId, blob: Blob) -> Result<Bytes, Failure> {
        let read = get_patiently(&self.blobs, run, "a child's plan", blob);
        let text = if blob.size > LARGEST_KEPT_TEXT { read.await } else { self.texts.get_or(blob, read).await };
        text.map_err(|error| failed(format!("its plan cannot be read: {error}")))
    }
}

async fn parse(path: &str, text: Bytes, options: Options) -> Result<(ParsedPlan, Options), Failure> {
    let parsed = spawn_blocking(move || baton_plan::parse(&text, &options).map(|parsed| (parsed, options)));
    parsed.await.map_err(failed)?.map_err(|faults| {
        let faults: Vec<_> = faults.0.iter().map(|fault| format!("{path}:{fault}")).collect();
        failed(format!("its plan does not resolve: {}", faults.join("; ")))
    })
}

fn failed(why: impl ToString) -> Failure {
    Failure::new(Code::ChildFailed, why.to_string())
}
