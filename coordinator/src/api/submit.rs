//! Starts a run.

use axum::{Extension, Json};
use baton_backends::{now, random};
use baton_proto::{
    Digest, RunId, Source, Time,
    api::{Submit, Submitted},
    log::{LONGEST_LINE, Submission},
    run::RunState,
    to_json,
};

use super::{
    Shared,
    auth::Caller,
    extract::Body,
    problem::{ApiError, Problems},
};
use crate::{Services, engine::Idempotency};

const MOST_LABELS: usize = 32;
const LONGEST_TEXT: usize = 256;

/// Submits a plan, and starts its run.
#[utoipa::path(post, path = "/v1/runs", request_body = Submit, responses((status = OK, description = "The run is stored", body = Submitted), Problems))]
pub async fn submit(
    services: Shared,
    Extension(Caller { name: by, .. }): Extension<Caller>,
    Body(request): Body<Submit>,
) -> Result<Json<Submitted>, ApiError> {
    let Submit { plan, name, params, image, source, labels, idempotency_key } = request;
    let options =
        baton_plan::Options { name: name.unwrap_or_else(|| "plan".to_owned()), params, image, ..Default::default() };
    let parsed = tokio::task::spawn_blocking(move || baton_plan::parse(plan.as_bytes(), &options)).await;
    let parsed = parsed.map_err(ApiError::damaged)?.map_err(ApiError::bad)?;
    let source = match (parsed.source, source) {
        (Some(_), Some(source)) => source,
        (None, None) => Source::EMPTY,
        (None, Some(source)) if source == Source::EMPTY => source,
        (Some(_), None) => {
            return Err(ApiError::bad("the plan has a `source`, so the submission must bring it, sealed"));
        }
        (None, Some(_)) => return Err(ApiError::bad("the submission brings a source, and the plan has none")),
    };
    let at = now();
    let submission = Submission { run: RunId::new(at, random()), by, labels, source, rerun: None, plan: parsed.plan };
    start(&services, submission, at, idempotency_key).await
}

pub async fn start(
    services: &Services,
    submission: Submission,
    at: Time,
    key: Option<String>,
) -> Result<Json<Submitted>, ApiError> {
    check_texts(&submission, key.as_ref())?;
    if let Some(pack) = submission.source.pack
        && services.blobs.keep(pack.digest).await? != Some(pack.size)
    {
        return Err(ApiError::bad(format!(
            "the source's pack {} is not stored with that size; upload it first",
            pack.digest
        )));
    }
    let prepared = tokio::task::spawn_blocking(move || prepare(submission, at, key)).await;
    let (state, line, idempotency) = prepared.map_err(ApiError::damaged)??;
    let mut turn = None;
    if let Some(Idempotency { key, fingerprint }) = &idempotency {
        turn = Some(services.turns.take(key).await);
        match services.store.by_key(key).await? {
            Some((id, first)) if first == *fingerprint => return Ok(Json(Submitted { id, created: false })),
            Some((id, _)) => {
                let message = format!("run {id} has that idempotency key, and another plan, source, params or labels");
                return Err(ApiError::conflict(message));
            }
            None => {}
        }
    }
    let pin = match state.rerun() {
        Some(rerun) => Some(services.pin(&rerun.of).await?),
        None => None,
    };
    let (id, reusable) = (state.id().clone(), services.store.reusable(&state, services.signer.key()).await?);
    tracing::info!(run = %id, nodes = state.plan().nodes.len(), "run submitted");
    let submit = services.leader.call(move |desk| {
        desk.engine.submit(state, line, idempotency, reusable);
        (turn, pin)
    });
    submit.await?;
    Ok(Json(Submitted { id, created: true }))
}

fn check_texts(request: &Submission, key: Option<&String>) -> Result<(), ApiError> {
    let plain = |text: &str| text.len() <= LONGEST_TEXT && !text.chars().any(char::is_control);
    let bad_label =
        request.labels.iter().any(|(key, value)| key.is_empty() || key.contains('=') || !plain(key) || !plain(value));
    if bad_label || request.labels.len() > MOST_LABELS {
        return Err(ApiError::bad(format!(
            "a run has at most {MOST_LABELS} labels, each a key with no `=` and a value, of at most {LONGEST_TEXT} bytes \
             and with no control character"
        )));
    }
    if key.into_iter().chain([&request.plan.name]).any(|text| text.is_empty() || !plain(text)) {
        let rule = format!("an idempotency key or a name has 1 to {LONGEST_TEXT} bytes, and no control character");
        return Err(ApiError::bad(rule));
    }
    Ok(())
}

fn prepare(
    submission: Submission,
    at: Time,
    key: Option<String>,
) -> Result<(RunState, String, Option<Idempotency>), ApiError> {
    let Submission { plan, source, labels, rerun, .. } = &submission;
    let rerun = rerun.as_ref().map(|rerun| (&rerun.of, &rerun.from));
    let fingerprint = || Digest::of(to_json(&(plan, source.tree, source.commit, labels, rerun)).as_bytes());
    let idempotency = key.map(|key| Idempotency { key, fingerprint: fingerprint() });
    let (state, line) = RunState::submit(submission, at).map_err(ApiError::bad)?;
    if line.len() > LONGEST_LINE {
        return Err(ApiError::bad("with its defaults filled in, the plan is too large for the log; split it"));
    }
    Ok((state, line, idempotency))
}
