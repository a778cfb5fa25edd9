//! Streams a run's bundle through the same verifier that `baton verify` uses. No verdict is ever kept: each request
//! reads the stores again.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use axum::{Json, extract::State, response::Response};
use baton_backends::{Blobs, cores, now, read_bundle};
use baton_proto::{
    RunId, Time, to_json,
    verify::{Report, Trust, Verifier},
};
use futures::StreamExt as _;
use serde::Serialize;
use tokio::{
    io::AsyncWriteExt as _,
    sync::{Semaphore, watch::Sender},
};
use tokio_util::io::SyncIoBridge;

use super::{
    bundle::Bundle,
    extract::PathParams,
    problem::{ApiError, ErrorResponses, no_run},
    stream,
};
use crate::store::Store;

const PIPE_BYTES: usize = 256 << 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Verifying takes half of the cores, and must leave the engine some. Further requests wait, and say so.
static VERIFIERS: Semaphore = Semaphore::const_new(2);

/// How far a proof has come.
#[derive(Serialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
enum ProofProgress {
    /// Other proofs must end first.
    Waiting,
    Gathering,
    /// Both numbers count bytes of the bundle.
    Checking {
        read: u64,
        size: u64,
    },
    Done {
        report: Box<Report>,
        at: Time,
    },
    /// The status and the text are those that the plain route would give.
    Failed {
        status: u16,
        error: String,
        at: Time,
    },
}

/// Verifies the run's bundle with the coordinator's own keys. It reads no anchor, since an anchor guards against the
/// coordinator: only `baton verify --anchor` gives the tier `tamper-evident`.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/proof",
    params(("run" = RunId, Path)),
    responses((status = OK, description = "What the verifier found", body = Report), ErrorResponses),
)]
pub async fn proof(
    store: State<Store>,
    blobs: State<Blobs>,
    PathParams(run): PathParams<RunId>,
) -> Result<Json<Report>, ApiError> {
    Ok(Json(verify(&store, &blobs, &run, &Sender::new(ProofProgress::Waiting)).await?))
}

/// Verifies the run's bundle in the same way, and says how far it has come.
///
/// Each line has a `stage`: `waiting`, `gathering`, or `checking` with the bytes `read` of the bundle's `size`. The last
/// is `done` with the `report`, or `failed` with a `status` and an `error`, and has the time `at`.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/proof/watch",
    operation_id = "watch_proof",
    params(("run" = RunId, Path)),
    responses((status = OK, description = "Lines of JSON", content_type = "application/x-ndjson", body = String), ErrorResponses),
)]
pub async fn watch(
    store: State<Store>,
    blobs: State<Blobs>,
    PathParams(run): PathParams<RunId>,
) -> Result<Response, ApiError> {
    if !store.has(&run).await? {
        return Err(no_run(&run));
    }
    Ok(stream::respond("application/x-ndjson", |mut sink| async move {
        let progress = Sender::new(ProofProgress::Waiting);
        let reporting = async {
            loop {
                let line = to_json(&*progress.borrow()) + "\n";
                sink.send(line).await;
                tokio::time::sleep(PROGRESS_INTERVAL).await;
            }
        };
        let last = tokio::select! {
            biased;
            verified = verify(&store, &blobs, &run, &progress) => match verified {
                Ok(report) => ProofProgress::Done { report: Box::new(report), at: now() },
                Err(error) => ProofProgress::Failed { status: error.status().as_u16(), error: error.to_string(), at: now() },
            },
            never = reporting => never,
        };
        sink.send(to_json(&last) + "\n").await;
        Ok(())
    }))
}

async fn verify(
    store: &Store,
    blobs: &Blobs,
    run: &RunId,
    progress: &Sender<ProofProgress>,
) -> Result<Report, ApiError> {
    let _permit = VERIFIERS.acquire().await.map_err(ApiError::unavailable)?;
    progress.send_replace(ProofProgress::Gathering);
    let bundle = Bundle::gather(store, run, BTreeSet::new()).await?;
    bundle.check_blobs(store, blobs, 0).await?;
    let size = bundle.size();
    let mut read = 0;
    let (sink, receiver) = stream::channel();
    let mut chunks = pin!(receiver.driving(bundle.write(store, blobs, sink, 0)));
    let (mut writer, reader) = tokio::io::duplex(PIPE_BYTES);
    let reader = SyncIoBridge::new(reader);
    let verifier = Verifier::trusting(Trust::Keys(store.keys().current().public_keys()));
    // If the client goes, the writer is dropped and the verifier meets the end of its input.
    let verifying = tokio::task::spawn_blocking(move || {
        read_bundle(reader, verifier, cores() / 2).map_err(ApiError::conflict)?.finish().map_err(ApiError::conflict)
    });
    let mut write_error = None;
    while let Some(chunk) = chunks.next().await {
        progress.send_replace(ProofProgress::Checking { read, size });
        match chunk {
            Ok(chunk) if writer.write_all(&chunk).await.is_ok() => {
                read += chunk.len() as u64;
                continue;
            }
            // The verifier has stopped reading, and its report says why.
            Ok(_) => {}
            Err(error) => write_error = Some(error),
        }
        break;
    }
    drop(writer);
    let verified = verifying.await.map_err(ApiError::unavailable)?;
    write_error.map_or(verified, Err)
}
