//! OTLP's three export requests. Each has one resource and one scope.

use opentelemetry_proto::tonic::{
    collector::{
        logs::v1::ExportLogsServiceRequest, metrics::v1::ExportMetricsServiceRequest,
        trace::v1::ExportTraceServiceRequest,
    },
    common::v1::InstrumentationScope,
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs},
    metrics::v1::{self as wire, ScopeMetrics},
    trace::v1::{ResourceSpans, ScopeSpans, Span},
};
use opentelemetry_sdk::{Resource, logs::LogBatch, metrics::data::ResourceMetrics, trace::SpanData};
use prost::Message as _;

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope { name: "baton".into(), version: env!("CARGO_PKG_VERSION").into(), ..Default::default() })
}

pub(super) fn traces(resource: &Resource, spans: Vec<SpanData>) -> Vec<u8> {
    // Baton's events are logs, and leave only if logs are exported.
    let spans = spans.into_iter().map(|span| Span { events: Vec::new(), ..span.into() }).collect();
    let scope_spans = vec![ScopeSpans { scope: scope(), spans, ..Default::default() }];
    let all = ResourceSpans { resource: Some(resource.into()), scope_spans, ..Default::default() };
    ExportTraceServiceRequest { resource_spans: vec![all] }.encode_to_vec()
}

pub(super) fn logs(resource: &Resource, batch: &LogBatch<'_>) -> Vec<u8> {
    let records = batch.iter().map(|(record, _)| LogRecord::from(record));
    // The appender sets only the observed time, and names an event by its file and line.
    let tidy =
        |it: LogRecord| LogRecord { time_unix_nano: it.observed_time_unix_nano, event_name: String::new(), ..it };
    let scope_logs = vec![ScopeLogs { scope: scope(), log_records: records.map(tidy).collect(), ..Default::default() }];
    let all = ResourceLogs { resource: Some(resource.into()), scope_logs, ..Default::default() };
    ExportLogsServiceRequest { resource_logs: vec![all] }.encode_to_vec()
}

pub(super) fn metrics(resource: &Resource, metrics: &ResourceMetrics) -> Vec<u8> {
    let metrics = metrics.scope_metrics().flat_map(|scope| scope.metrics()).map(Into::into).collect();
    let scope_metrics = vec![ScopeMetrics { scope: scope(), metrics, ..Default::default() }];
    let all = wire::ResourceMetrics { resource: Some(resource.into()), scope_metrics, ..Default::default() };
    ExportMetricsServiceRequest { resource_metrics: vec![all] }.encode_to_vec()
}
