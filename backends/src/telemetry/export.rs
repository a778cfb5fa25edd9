//! Builds `opentelemetry-otlp`'s exporters, runs them for the SDK, and warns once for each outage of the collector.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry::{InstrumentationScope, logs::LogRecord as _};
use opentelemetry_otlp::{
    self as otlp, RetryPolicy, WithExportConfig, WithHttpConfig, WithTonicConfig,
    tonic_types::{
        metadata::MetadataMap,
        transport::{Certificate, ClientTlsConfig},
    },
};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    logs::{LogBatch, LogExporter, SdkLogRecord},
    metrics::{Temporality, data::ResourceMetrics, exporter::PushMetricExporter},
    trace::{SpanData, SpanExporter},
};
use tokio::runtime::Runtime;

use super::{
    http_client::{CollectorClient, NetworkFailure},
    settings::{BadVariable, Destination, OtlpProtocol, Signal},
};

const RETRIES: usize = 2;

/// The instrumentation scope of all that Baton exports.
pub(super) fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("baton").with_version(env!("CARGO_PKG_VERSION")).build()
}

/// One signal's exporter. The SDK calls it on a thread that serves only this signal, so it may block.
pub(super) struct Exporter<E> {
    otlp: E,
    signal: Signal,
    timeout: Duration,
    network_failure: NetworkFailure,
    failing: AtomicBool,
    /// The SDK's threads have no runtime, and a connection needs one between batches too.
    runtime: Arc<Runtime>,
}

/// The crate has a builder for each signal, and no trait that they share.
macro_rules! constructor {
    ($name:ident, $otlp:ty) => {
        pub(super) fn $name(to: &Destination, runtime: &Arc<Runtime>) -> Result<Exporter<$otlp>, BadVariable> {
            let _entered = runtime.enter();
            let network_failure = NetworkFailure::default();
            let otlp = match to.protocol {
                OtlpProtocol::Grpc => over_grpc(<$otlp>::builder().with_tonic(), to).build(),
                OtlpProtocol::Http => over_http(<$otlp>::builder().with_http(), to, &network_failure)?.build(),
            };
            Ok(Exporter {
                otlp: otlp.map_err(|error| to.unusable(&error))?,
                signal: to.signal,
                timeout: to.timeout,
                network_failure,
                failing: AtomicBool::new(false),
                runtime: runtime.clone(),
            })
        }
    };
}

constructor!(traces, otlp::SpanExporter);
constructor!(metrics, otlp::MetricExporter);
constructor!(logs, otlp::LogExporter);

fn over_grpc<B: WithExportConfig + WithTonicConfig>(builder: B, to: &Destination) -> B {
    let builder = builder
        .with_endpoint(to.url.as_str())
        .with_timeout(to.timeout)
        .with_metadata(MetadataMap::from_headers(to.headers.clone()))
        .with_retry_policy(RetryPolicy::recommended().with_max_retries(RETRIES));
    let tls = ClientTlsConfig::new().timeout(to.timeout);
    match &to.authorities {
        _ if to.url.scheme() == "http" => builder,
        Some(pem) => builder.with_tls_config(tls.ca_certificate(Certificate::from_pem(pem))),
        None => builder.with_tls_config(tls.with_native_roots()),
    }
}

fn over_http<B: WithExportConfig + WithHttpConfig>(
    builder: B,
    to: &Destination,
    network_failure: &NetworkFailure,
) -> Result<B, BadVariable> {
    let client = CollectorClient::new(to, network_failure.clone()).map_err(|error| to.unusable(&error))?;
    Ok(builder
        .with_protocol(otlp::Protocol::HttpBinary)
        .with_endpoint(to.url.as_str())
        .with_timeout(to.timeout)
        .with_http_client(client)
        .with_retry_policy(RetryPolicy::recommended().with_max_retries(RETRIES)))
}

impl<E> Exporter<E> {
    /// Reports a failure itself and returns `Ok`, because the SDK would log an error for every batch.
    fn send(&self, export: impl Future<Output = OTelSdkResult>) -> OTelSdkResult {
        // The crate's own timeout leaves out the time to connect.
        let sent = self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = tokio::time::sleep(self.timeout) => None,
                sent = export => Some(sent),
            }
        });
        let network_failure = self.network_failure.take();
        let failure = match sent {
            Some(Ok(())) => None,
            Some(Err(OTelSdkError::InternalFailure(cause))) => Some(network_failure.unwrap_or(cause)),
            Some(Err(error)) => Some(error.to_string()),
            None => Some(format!("no answer within {:?}", self.timeout)),
        };
        match (self.failing.swap(failure.is_some(), Ordering::Relaxed), failure) {
            (false, Some(cause)) => {
                tracing::warn!(signal = %self.signal, cause, "dropping telemetry until the collector takes it");
            }
            (true, None) => tracing::info!(signal = %self.signal, "the collector takes telemetry again"),
            _ => {}
        }
        Ok(())
    }
}

/// Leaves out the crate's exporter, which prints its endpoint and headers.
impl<E> fmt::Debug for Exporter<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the exporter of {}", self.signal)
    }
}

impl SpanExporter for Exporter<otlp::SpanExporter> {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        // Baton's events are logs, and leave only if logs are exported.
        batch.iter_mut().for_each(|span| span.events = Default::default());
        self.send(self.otlp.export(batch))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

impl LogExporter for Exporter<otlp::LogExporter> {
    async fn export(&self, batch: LogBatch<'_>) -> OTelSdkResult {
        let scope = scope();
        let records: Vec<_> = batch.iter().map(|(record, _)| normalized(record.clone())).collect();
        let scoped: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
        self.send(self.otlp.export(LogBatch::new(&scoped)))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// The appender sets only the observed time, names an event by its file and line, and makes its module the scope.
fn normalized(mut record: SdkLogRecord) -> SdkLogRecord {
    if let Some(observed) = record.observed_timestamp() {
        record.set_timestamp(observed);
    }
    record.set_event_name("");
    record.set_target("baton");
    record
}

impl PushMetricExporter for Exporter<otlp::MetricExporter> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.send(self.otlp.export(metrics))
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.otlp.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.otlp.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}
