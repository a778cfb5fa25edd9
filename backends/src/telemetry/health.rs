//! `/healthz`, `/readyz` and `/metrics`. They need no token, so they say which check fails and only the log says why.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::future::{BoxFuture, join_all};
use opentelemetry::KeyValue;
use serde::Serialize;
use tokio::time::Instant;

use super::{metrics, prometheus};

const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long results are reused, so that many requests do not load the services.
const CACHE_FOR: Duration = Duration::from_secs(1);
/// Checks run only on request. An export leaves older results out.
const EXPORT_FOR: Duration = Duration::from_secs(60);

/// A check's name, and a future that gives the cause of its failure, for the log.
pub type HealthCheck<'a> = (&'static str, BoxFuture<'a, Result<(), CheckFailure>>);

pub type CheckFailure = Box<dyn std::error::Error + Send + Sync>;

/// A coordinator or a worker.
pub trait Monitored: Send + Sync + 'static {
    fn checks(&self) -> Vec<HealthCheck<'_>>;

    /// Whether a coordinator leads. A worker gives `None`.
    fn leads(&self) -> Option<bool> {
        None
    }
}

type CheckResults = BTreeMap<&'static str, bool>;

pub struct Health {
    process: Arc<dyn Monitored>,
    latest: Mutex<Option<(Instant, CheckResults)>>,
    /// Held while the checks run.
    checking: tokio::sync::Mutex<()>,
}

impl Health {
    pub fn new(process: Arc<dyn Monitored>) -> Arc<Self> {
        let health = Arc::new(Self { process, latest: Mutex::default(), checking: Default::default() });
        metrics::gauge("baton.ready", "Whether each check of /readyz passes", &health, |health| {
            let results = health.results_within(EXPORT_FOR).into_iter().flatten();
            results.map(|(name, ok)| (vec![KeyValue::new("check", name)], ok.into())).collect()
        });
        health
    }

    fn results_within(&self, age: Duration) -> Option<CheckResults> {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.as_ref().filter(|(at, _)| at.elapsed() < age).map(|(_, results)| results.clone())
    }

    async fn check(&self) -> CheckResults {
        let _checking = self.checking.lock().await;
        if let Some(results) = self.results_within(CACHE_FOR) {
            return results;
        }
        let before = self.results_within(Duration::MAX).unwrap_or_default();
        let mut results = CheckResults::new();
        let (names, checks): (Vec<_>, Vec<_>) = self.process.checks().into_iter().unzip();
        let answers = join_all(checks.into_iter().map(|check| tokio::time::timeout(CHECK_TIMEOUT, check))).await;
        for (check, answer) in names.into_iter().zip(answers) {
            let answer = answer.unwrap_or_else(|_| Err(format!("no answer within {CHECK_TIMEOUT:?}").into()));
            match (before.get(check), &answer) {
                (None | Some(true), Err(cause)) => tracing::warn!(check, cause = cause.to_string(), "not ready"),
                (Some(false), Ok(())) => tracing::info!(check, "the check passes again"),
                _ => {}
            }
            results.insert(check, answer.is_ok());
        }
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), results.clone()));
        results
    }
}

pub fn routes<S>(health: Arc<Health>) -> Router<S> {
    // A restart would not mend a service that is down, so `/healthz` looks at none.
    let router = Router::new().route("/healthz", get(async || "ok\n"));
    router.route("/readyz", get(readiness)).route("/metrics", get(scrape)).with_state(health)
}

async fn readiness(State(health): State<Arc<Health>>) -> Response {
    #[derive(Serialize)]
    struct Readiness {
        ready: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        leader: Option<bool>,
        checks: CheckResults,
    }
    let checks = health.check().await;
    let ready = checks.values().all(|ok| *ok);
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(Readiness { ready, leader: health.process.leads(), checks })).into_response()
}

async fn scrape(State(health): State<Arc<Health>>) -> Response {
    health.check().await;
    match metrics::collect() {
        Ok(metrics) => ([(CONTENT_TYPE, prometheus::CONTENT_TYPE)], prometheus::render(&metrics)).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
    }
}
