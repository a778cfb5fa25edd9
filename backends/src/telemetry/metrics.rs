//! The process's instruments. Both `/metrics` and OTLP read these, so the two cannot differ.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use opentelemetry::{
    KeyValue,
    metrics::{self, Meter, MeterProvider as _},
};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    metrics::{
        InstrumentKind, ManualReader, MeterProviderBuilder, Pipeline, SdkMeterProvider, Temporality,
        data::ResourceMetrics, exporter::PushMetricExporter, reader::MetricReader,
    },
};

use super::export::scope;

/// Bucket bounds in seconds, wide enough for both a commit and a day-long attempt.
const BUCKETS: [f64; 19] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 14400.0,
    86400.0,
];

static METERS: OnceLock<(SdkMeterProvider, ScrapeReader)> = OnceLock::new();

fn build(builder: MeterProviderBuilder) -> (SdkMeterProvider, ScrapeReader) {
    let scrapes = ScrapeReader(ManualReader::builder().build().into());
    (builder.with_reader(scrapes.clone()).build(), scrapes)
}

fn meters() -> &'static (SdkMeterProvider, ScrapeReader) {
    METERS.get_or_init(|| build(SdkMeterProvider::builder()))
}

fn meter() -> Meter {
    meters().0.meter_with_scope(scope())
}

/// Call this before the first instrument is made.
pub(super) fn export_to(exporter: impl PushMetricExporter, resource: Resource) -> SdkMeterProvider {
    let exporting = || build(SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter));
    METERS.get_or_init(exporting).0.clone()
}

pub(super) fn collect() -> Result<ResourceMetrics, OTelSdkError> {
    let mut metrics = ResourceMetrics::default();
    meters().1.collect(&mut metrics).map(|()| metrics)
}

pub struct Counter(metrics::Counter<f64>);

impl Counter {
    pub fn new(name: &'static str, description: &'static str) -> Self {
        Self(meter().f64_counter(name).with_description(description).build())
    }

    /// Add 0 at the start for each series that an alert watches: a rate misses a series' first value.
    pub fn add(&self, amount: f64, labels: &[KeyValue]) {
        self.0.add(amount, labels);
    }
}

/// A histogram of durations.
pub struct Histogram(metrics::Histogram<f64>);

impl Histogram {
    pub fn new(name: &'static str, description: &'static str) -> Self {
        Self(
            meter()
                .f64_histogram(name)
                .with_description(description)
                .with_unit("s")
                .with_boundaries(BUCKETS.into())
                .build(),
        )
    }

    pub fn record(&self, took: Duration, labels: &[KeyValue]) {
        self.0.record(took.as_secs_f64(), labels);
    }
}

/// One series of a gauge, and its value now.
pub type GaugeValue = (Vec<KeyValue>, u64);

/// Reads `source` at each scrape or export for as long as it lives. A series that `read` leaves out is absent, not stale.
pub fn gauge<T: Send + Sync + 'static>(
    name: &'static str,
    description: &'static str,
    source: &Arc<T>,
    read: impl Fn(&T) -> Vec<GaugeValue> + Send + Sync + 'static,
) {
    let source = Arc::downgrade(source);
    let observe = move |gauge: &dyn metrics::AsyncInstrument<f64>| {
        for (labels, value) in source.upgrade().map(|source| read(&source)).unwrap_or_default() {
            gauge.observe(value as f64, &labels);
        }
    };
    meter().f64_observable_gauge(name).with_description(description).with_callback(observe).build();
}

/// Shares one reader between the provider, which must own it, and `/metrics`.
#[derive(Debug, Clone)]
struct ScrapeReader(Arc<ManualReader>);

impl MetricReader for ScrapeReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, metrics: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(metrics)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
