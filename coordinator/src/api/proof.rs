//! Streams a run's bundle through the same verifier that `baton verify` uses. No verdict is ever kept: each request
//! reads the stores again.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use axum::{Json, response::Response};
use baton_backends::{cores, now, read_bundle};
use baton_proto::{
    RunId, Time, to_json,
    verify::{Report, Verifier},
};
use futures::StreamExt as _;
use serde::Serialize;
use tokio::{
    io::AsyncWriteExt as _,
    sync::{Semaphore, watch::Sender},
};
use tokio_util::io::SyncIoBridge;

use super::{
    Shared,
    access::no_run,
    bundle::Bundle,
    extract::Path,
    problem::{ApiError, Problems},
    stream,
};
use crate::Services;

const PIPE: usize = 256 << 10;
const BETWEEN_LINES: Duration = Duration::from_millis(200);
/// Verifying takes half of the cores, and must leave the engine some.
static TURNS: Semaphore = Semaphore::const_new(2);

/// How far a proof has come.
#[derive(Serialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
enum Progress {
    /// For other proofs to end.
    Waiting,
    Gathering,
    /// In bytes of the bundle.
    Checking {
        read: u64,
        size: u64,
    },
    Done {
        report: Box<Report>,
        at: Time,
    },
    /// With the status and the text that the plain route would give.
    Failed {
        status: u16,
        error: String,
        at: Time,
    },
}

/// Verifies the run's bundle with the coordinator's own key. It reads no anchor, since an anchor guards against the
/// coordinator: only `baton verify --anchor` gives the tier `tamper-evident`.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/proof",
    params(("run" = RunId, Path)),
    responses((status = OK, description = "What the verifier found", body = Report), Problems),
)]
pub async fn proof(services: Shared, Path(run): Path<RunId>) -> Result<Json<Report>, ApiError> {
    Ok(Json(verify(&services, &run, &Sender::new(Progress::Waiting)).await?))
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
    responses((status = OK, description = "Lines of JSON", content_type = "application/x-ndjson", body = String), Problems),
)]
pub async fn watch(services: Shared, Path(run): Path<RunId>) -> Result<Response, ApiError> {
    if !services.store.has(&run).await? {
        return Err(no_run(&run));
    }
    Ok(stream::respond("application/x-ndjson", |mut sink| async move {
        let progress = Sender::new(Progress::Waiting);
        let telling = async {
            loop {
                let line = to_json(&*progress.borrow()) + "\n";
                sink.send(line).await;
                tokio::time::sleep(BETWEEN_LINES).await;
            }
        };
        let last = tokio::select! {
            biased;
            verified = verify(&services, &run, &progress) => match verified {
                Ok(report) => Progress::Done { report: Box::new(report), at: now() },
                Err(error) => Progress::Failed { status: error.status().as_u16(), error: error.to_string(), at: now() },
            },
            never = telling => never,
        };
        sink.send(to_json(&last) + "\n").await;
        Ok(())
    }))
}

async fn verify(services: &Services, run: &RunId, progress: &Sender<Progress>) -> Result<Report, ApiError> {
    let _turn = TURNS.acquire().await.map_err(ApiError::unavailable)?;
    progress.send_replace(Progress::Gathering);
    let bundle = Bundle::gather(services, run, BTreeSet::new()).await?;
    let (mut read, size, (sink, sent)) = (0, bundle.size(), stream::channel());
    let mut chunks = pin!(sent.along(bundle.write(services, sink)));
    let (mut writer, reader) = tokio::io::duplex(PIPE);
    let (reader, verifier) = (SyncIoBridge::new(reader), Verifier::new(services.signer.key().clone()));
    // If the client goes, the writer is dropped and the verifier meets the end of its input.
    let verifying = tokio::task::spawn_blocking(move || {
        read_bundle(reader, verifier, cores() / 2).map_err(ApiError::conflict)?.finish().map_err(ApiError::conflict)
    });
    let mut fault = None;
    while let Some(chunk) = chunks.next().await {
        progress.send_replace(Progress::Checking { read, size });
        match chunk {
            Ok(chunk) if writer.write_all(&chunk).await.is_ok() => {
                read += chunk.len() as u64;
                continue;
            }
            // The verifier has stopped reading, and its report says why.
            Ok(_) => {}
            Err(error) => fault = Some(error),
        }
        break;
    }
    drop(writer);
    let verified = verifying.await.map_err(ApiError::unavailable)?;
    fault.map_or(verified, Err)
}
