//! Sends the SDK's batches to a collector, as protobuf over HTTP.

mod encode;

use std::{
    fmt,
    future::ready,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::Bytes;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::{LogBatch, LogExporter},
    metrics::{Temporality, data::ResourceMetrics, exporter::PushMetricExporter},
    trace::{SpanData, SpanExporter},
};
use reqwest::{Client, header::CONTENT_TYPE, redirect::Policy};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::settings::{BadVariable, Signal, Target};

/// Before each further try at a batch.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// The SDK calls it on the thread that it keeps for the signal, so it may block.
pub(super) struct Exporter {
    signal: Signal,
    url: Url,
    client: Client,
    runtime: Runtime,
    resource: Resource,
    closing: CancellationToken,
    failing: AtomicBool,
}

struct Miss {
    cause: String,
    may_pass: bool,
}

impl Exporter {
    pub fn new(target: &Target, resource: &Resource, closing: CancellationToken) -> Result<Self, BadVariable> {
        let unusable = |cause: &dyn std::error::Error| BadVariable {
            name: "OTEL_EXPORTER_OTLP_ENDPOINT".to_owned(),
            fault: format!("cannot be used: {}", crate::with_causes(cause)),
        };
        // A redirect would take the headers elsewhere. Nothing would watch a connection between two batches.
        let mut client = Client::builder().redirect(Policy::none()).pool_max_idle_per_host(0);
        // Plain HTTP must work on a machine that has no certificates.
        if let Some(authorities) = target.authorities.clone().or((target.url.scheme() == "http").then(Vec::new)) {
            client = client.tls_certs_only(authorities);
        }
        let client = client.default_headers(target.headers.clone()).timeout(target.timeout).build();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build();
        Ok(Self {
            signal: target.signal,
            url: target.url.clone(),
            client: client.map_err(|error| unusable(&error))?,
            runtime: runtime.map_err(|error| unusable(&error))?,
            resource: resource.clone(),
            closing,
            failing: AtomicBool::new(false),
        })
    }

    /// Warns once for each outage, where the SDK would log an error for each batch.
    fn send(&self, body: Vec<u8>) -> impl Future<Output = OTelSdkResult> + Send + use<> {
        let sent = self.runtime.block_on(self.insist(body.into()));
        match (self.failing.swap(sent.is_err(), Ordering::Relaxed), sent) {
            (false, Err(Miss { cause, .. })) => {
                tracing::warn!(signal = %self.signal, cause, "dropping telemetry until the collector takes it");
            }
            (true, Ok(())) => tracing::info!(signal = %self.signal, "the collector takes telemetry again"),
            _ => {}
        }
        ready(Ok(()))
    }

    async fn insist(&self, body: Bytes) -> Result<(), Miss> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let Err(miss) = self.post(body.clone()).await else { return Ok(()) };
            let Some(pause) = pauses.next().filter(|_| miss.may_pass) else { return Err(miss) };
            if self.closing.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return Err(miss);
            }
        }
    }

    async fn post(&self, body: Bytes) -> Result<(), Miss> {
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/x-protobuf").body(body);
        // The URL may hold a credential, and the answer's body may quote one.
        let response = request
            .send()
            .await
            .map_err(|error| Miss { may_pass: error.is_connect(), cause: crate::with_causes(&error.without_url()) })?;
        match response.status().as_u16() {
            200..300 => Ok(()),
            code => Err(Miss { cause: format!("it answers {code}"), may_pass: matches!(code, 429 | 502..=504) }),
        }
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the exporter of {}", self.signal)
    }
}

impl SpanExporter for Exporter {
    fn export(&self, batch: Vec<SpanData>) -> impl Future<Output = OTelSdkResult> + Send {
        self.send(encode::traces(&self.resource, batch))
    }
}

impl LogExporter for Exporter {
    fn export(&self, batch: LogBatch<'_>) -> impl Future<Output = OTelSdkResult> + Send {
        self.send(encode::logs(&self.resource, &batch))
    }
}

impl PushMetricExporter for Exporter {
    fn export(&self, metrics: &ResourceMetrics) -> impl Future<Output = OTelSdkResult> + Send {
        self.send(encode::metrics(&self.resource, metrics))
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}
