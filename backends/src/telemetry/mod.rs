//! What a process tells its operator: traces, metrics and logs over OTLP, and its health and metrics over HTTP.

mod export;
mod health;
mod http_client;
mod metrics;
mod prometheus;
mod providers;
mod settings;
mod trace;

pub use health::{Health, HealthCheck, HealthCheck as Check, Monitored, Monitored as Subject, routes};
pub use metrics::{Counter, GaugeValue, GaugeValue as Reading, Histogram, gauge};
pub use opentelemetry::KeyValue;
pub use providers::{FlushTimedOut, Telemetry};
pub use settings::BadVariable;
pub use trace::{PastSpan, RunSpan, RunSpan as Part, describe_span, fail_span, join_trace, traceparent};
