//! Answers what the coordinator asks of this worker.

use std::time::Duration;

use baton_backends::{Incoming, Requests};
use baton_proto::{
    AttemptId, Code, Failure, Nonce,
    message::{Ask, CacheAnswer, HeldImages, LogChunk, RecoveryAnswer},
};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

use super::{held::HeldAttempts, link::CoordinatorLink};
use crate::{attempt::Executor, connector::Connectors};

const LOG_WAIT: Duration = Duration::from_secs(2);
/// Past this, a request for a log is dropped and its caller times out. A call to renew is always heard.
const MOST_LOG_READERS: usize = 1024;
/// Each recovery may start a server.
const MOST_RECOVERIES: usize = 4;
/// Each lookup may pull an image.
const MOST_LOOKUPS: usize = 64;
/// A forge limits the requests that are open at once.
const MOST_FORGE_READS: usize = 16;

/// An ask that is known to come from the coordinator.
struct VerifiedAsk<'a> {
    link: &'a CoordinatorLink,
    nonce: Nonce,
    incoming: Incoming,
}

impl VerifiedAsk<'_> {
    async fn answer(self, answer: &impl serde::Serialize) {
        if let Err(error) = self.incoming.reply(self.link.signer.answer(self.nonce, answer)).await {
            tracing::debug!(%error, "cannot answer the coordinator");
        }
    }
}

pub(super) async fn answer(
    mut asks: Requests,
    link: &CoordinatorLink,
    held: &HeldAttempts,
    connectors: &Connectors,
    executor: &dyn Executor,
) {
    let mut lookups = FuturesUnordered::new();
    let mut readers = FuturesUnordered::new();
    let mut recoveries = FuturesUnordered::new();
    let mut forge_reads = FuturesUnordered::new();
    loop {
        let incoming = tokio::select! {
            Some(incoming) = asks.next() => incoming,
            Some(()) = readers.next() => continue,
            Some(()) = recoveries.next() => continue,
            Some(()) = lookups.next() => continue,
            Some(()) = forge_reads.next() => continue,
            else => return,
        };
        let (ask, asked) = match link.open_ask(&incoming.bytes) {
            Ok((nonce, ask)) => (ask, VerifiedAsk { link, nonce, incoming }),
            Err(error) => {
                tracing::warn!(%error, "dropping a request");
                continue;
            }
        };
        match ask {
            Ask::Renew => held.renew_now(),
            Ask::Image { .. } | Ask::ImageContent { .. } if lookups.len() >= MOST_LOOKUPS => {
                asked.answer(&Err::<String, _>("it is busy with other images; try again")).await;
            }
            Ask::Image { name } => lookups
                .push(async move { asked.answer(&executor.image(&name).await.map(|image| image.id)).await }.boxed()),
            Ask::ImageContent { name } => lookups.push(
                async move { asked.answer(&executor.image(&name).await.map(|image| image.content)).await }.boxed(),
            ),
            Ask::HeldImages { .. } if lookups.len() >= MOST_LOOKUPS => asked.answer(&HeldImages::new()).await,
            Ask::HeldImages { names } => {
                lookups.push(async move { asked.answer(&executor.held_images(names).await).await }.boxed())
            }
            Ask::Cache(_) if lookups.len() >= MOST_LOOKUPS => {
                asked.answer(&CacheAnswer::Err(Failure::new(Code::WorkerFault, "it is busy with other lookups"))).await;
            }
            Ask::Cache(question) => {
                lookups.push(async move { asked.answer(&executor.cache_facts(*question).await).await }.boxed())
            }
            Ask::Log { .. } if readers.len() >= MOST_LOG_READERS => {
                tracing::warn!("dropping a request for a log: {MOST_LOG_READERS} are open already");
            }
            Ask::Log { attempt, offset } => readers.push(async move {
                asked.answer(&read_log(held, &attempt, offset).await.unwrap_or(LogChunk::Gone)).await;
            }),
            Ask::Connectors => {
                asked.answer(&connectors.iter().map(|connector| connector.name()).collect::<Vec<_>>()).await
            }
            Ask::Checks(_) | Ask::PullRequest(_) | Ask::Label(_) if forge_reads.len() >= MOST_FORGE_READS => {
                let busy = Failure::new(Code::WorkerFault, "the worker is busy with other questions to a forge");
                asked.answer(&Err::<(), _>(busy)).await;
            }
            Ask::Checks(question) => {
                forge_reads.push(async move { asked.answer(&connectors.checks(&question).await).await }.boxed())
            }
            Ask::PullRequest(question) => forge_reads
                .push(async move { asked.answer(&connectors.pull_request_head(&question).await).await }.boxed()),
            Ask::Label(question) => {
                forge_reads.push(async move { asked.answer(&connectors.label_added(&question).await).await }.boxed())
            }
            Ask::Recover(_) if recoveries.len() >= MOST_RECOVERIES => {
                let busy = Failure::new(Code::WorkerFault, "the worker is busy with other recoveries; try again");
                asked.answer(&RecoveryAnswer::Err(busy)).await;
            }
            Ask::Recover(request) => {
                recoveries.push(async move { asked.answer(&connectors.recover(&request).await).await })
            }
        }
    }
}

async fn read_log(held: &HeldAttempts, attempt: &AttemptId, offset: u64) -> Option<LogChunk> {
    let handle = held.find(attempt)?;
    let grown = tokio::time::timeout(LOG_WAIT, handle.log.grown_past(offset));
    let _ = handle.released.run_until_cancelled(grown).await?;
    let (offset, bytes) = handle.log.read(offset);
    Some(LogChunk::Bytes { offset, bytes })
}
