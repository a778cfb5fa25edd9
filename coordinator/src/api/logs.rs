//! An attempt's log: from its worker while it runs, and from the blob store once it is sealed.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, response::Response};
use baton_backends::Blobs;
use baton_proto::{
    AttemptId, Log, NodeId, RunId, WorkerKey,
    message::{Ask, LogChunk},
};
use serde::Deserialize;

use super::{
    extract::{PathParams, Query},
    problem::{ApiError, ErrorResponses, find_node},
    stream::{self, BodySender},
};
use crate::{mode::PROCESS_ENDED, runs::Runs, worker_client::WorkerClient};

const WORKER_TIMEOUT: Duration = Duration::from_secs(5);
/// The wait before looking again at an attempt that its worker does not have: not yet, or not any more.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A worker's answer is this long unless it has caught up.
const FULL_CHUNK: usize = 256 << 10;
/// Ends a read that does not follow, of a log that grows faster than it is read.
const MOST_CHUNKS: usize = 64;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// Counts from 1. The latest by default.
    attempt: Option<u32>,
    /// Goes on until the attempt ends.
    #[serde(default)]
    follow: bool,
}

/// How much of a live log to send.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    SoFar,
    UntilEnd,
}

enum LogLocation {
    Live(WorkerKey),
    Sealed(Log),
    Lost(String),
}

/// Gives an attempt's log.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/nodes/{node}/log",
    params(("run" = RunId, Path), ("node" = NodeId, Path), LogQuery),
    responses((status = OK, description = "The log's bytes", content_type = "application/octet-stream"), ErrorResponses),
)]
pub async fn log(
    runs: State<Arc<Runs>>,
    workers: State<WorkerClient>,
    blobs: State<Blobs>,
    PathParams((run, node)): PathParams<(RunId, NodeId)>,
    Query(query): Query<LogQuery>,
) -> Result<Response, ApiError> {
    let (number, location) = locate(&runs, &run, node.clone(), query.attempt).await?;
    let extent = if query.follow { Extent::UntilEnd } else { Extent::SoFar };
    let attempt = AttemptId { run, node, number };
    Ok(stream::respond("application/octet-stream", move |sink| async move {
        send(&runs, &workers, &blobs, attempt, location, extent, sink).await
    }))
}

async fn locate(runs: &Runs, run: &RunId, name: NodeId, number: Option<u32>) -> Result<(u32, LogLocation), ApiError> {
    let found = runs.inspect(run, move |state, engine| {
        let node = find_node(state, &name)?;
        let made = state.attempts(node);
        let status = state.phase(node).status();
        let number = number.unwrap_or(made);
        if let (0, Some(reused)) = (number, state.sealed(node).filter(|_| made == 0)) {
            return Ok((0, LogLocation::Sealed(reused.log)));
        }
        let Some(attempt) = (number as usize).checked_sub(1).and_then(|index| state.history(node).get(index)) else {
            return Err(ApiError::missing(match made {
                0 if let Some(child) = state.child(node) => {
                    format!("node {name} stands for run {}; ask for a node of that run", child.run)
                }
                0 if state.for_each(node).is_some() => {
                    format!("node {name} has no log of its own; ask for {name}[ITEM]")
                }
                0 => format!("node {name} has no log: it is {status}, and has not started"),
                _ => format!("node {name} has no attempt {number}; its attempts are 1 to {made}"),
            }));
        };
        let live = state.live(node).filter(|_| number == made && engine.is_some());
        let location = match (attempt.log, live, &attempt.error) {
            (Some(log), ..) => LogLocation::Sealed(log),
            (None, Some(live), _) => LogLocation::Live(live.start.key),
            (None, None, Some(error)) => LogLocation::Lost(error.message.clone()),
            (None, None, None) => LogLocation::Lost(PROCESS_ENDED.to_owned()),
        };
        Ok((number, location))
    });
    found.await?
}

async fn send(
    runs: &Runs,
    workers: &WorkerClient,
    blobs: &Blobs,
    attempt: AttemptId,
    mut location: LogLocation,
    extent: Extent,
    mut sink: BodySender,
) -> Result<(), ApiError> {
    let mut sent = 0;
    let mut chunks = 0;
    let deadline = tokio::time::Instant::now() + WORKER_TIMEOUT;
    loop {
        let worker = match location {
            LogLocation::Live(worker) => worker,
            LogLocation::Sealed(log) => return send_sealed(blobs, log, sent, sink).await,
            LogLocation::Lost(why) => {
                sink.send(format!("[baton] attempt {} left no sealed log: {why}\n", attempt.number)).await;
                return Ok(());
            }
        };
        let ask = Ask::Log { attempt: attempt.clone(), offset: sent };
        match workers.ask(worker, &ask, WORKER_TIMEOUT).await.ok() {
            Some(LogChunk::Bytes { offset, bytes }) => {
                if offset > sent {
                    sink.send(format!("\n[baton] {} bytes are cut here\n", offset - sent)).await;
                }
                let size = bytes.len();
                sent = offset.saturating_add(size as u64);
                chunks += 1;
                sink.send(bytes).await;
                if extent == Extent::SoFar && (size < FULL_CHUNK || chunks >= MOST_CHUNKS) {
                    return Ok(());
                }
                if size > 0 {
                    continue;
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            _ if extent == Extent::SoFar && tokio::time::Instant::now() > deadline => {
                sink.send("[baton] the attempt's worker does not answer, so its log cannot be read now\n").await;
                return Ok(());
            }
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
        location = locate(runs, &attempt.run, attempt.node.clone(), Some(attempt.number)).await?.1;
    }
}

/// Sends what follows the first `sent` bytes of the log as it was before any cut.
async fn send_sealed(blobs: &Blobs, log: Log, sent: u64, mut sink: BodySender) -> Result<(), ApiError> {
    let mut skip = stored_offset(log, sent);
    let mut reader = blobs.reader(log.blob).await?;
    while let Some(chunk) = reader.chunk().await? {
        let skipped = skip.min(chunk.len() as u64);
        skip -= skipped;
        sink.send(chunk.slice(skipped as usize..)).await;
    }
    Ok(())
}

fn stored_offset(log: Log, sent: u64) -> u64 {
    match log.cut {
        Some(cut) if sent >= cut.head.saturating_add(cut.dropped) => {
            log.blob.size.saturating_sub(cut.tail).saturating_add(sent - cut.head - cut.dropped)
        }
        Some(cut) => sent.min(cut.head),
        None => sent,
    }
}

#[cfg(test)]
mod tests {
    use baton_proto::{Blob, Cut};

    use super::*;

    #[test]
    fn a_follower_goes_on_in_a_cut_log_where_it_left_off() {
        let stored = b"head[cut]tail";
        let log = Log { blob: Blob::of(stored), cut: Some(Cut { head: 4, dropped: 100, tail: 4 }) };
        let rest = |sent| &stored[stored_offset(log, sent) as usize..];
        assert_eq!([rest(2), rest(50), rest(105), rest(108)], [&b"ad[cut]tail"[..], b"[cut]tail", b"ail", b""]);
    }
}
