//! What a process tells its operator: traces, metrics and logs over OTLP, and its health and metrics over HTTP.

mod export;
mod health;
mod http_client;
mod metrics;
mod prometheus;
mod providers;
mod settings;
mod trace;

pub use health::{CheckFailure, Health, HealthCheck, Monitored, routes};
pub use metrics::{Counter, GaugeValue, Histogram, gauge};
pub use opentelemetry::KeyValue;
pub use providers::{FlushTimedOut, Telemetry};
pub use settings::BadVariable;
pub use trace::{PastSpan, RunSpan, describe_span, fail_span, join_trace, traceparent};
