//! One trace for each family of runs. Its ids follow from the runs', so any coordinator can add to it with nothing stored.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, UNIX_EPOCH},
};

use baton_proto::{AttemptId, Digest, NodeId, RunId, Time};
use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId,
    propagation::TextMapPropagator as _,
    trace::{SpanContext, SpanKind, Status, TraceContextExt as _},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{
        BatchSpanProcessor, Config, Sampler, SamplingDecision, SdkTracerProvider, ShouldSample, Span, SpanData,
        SpanExporter, SpanProcessor,
    },
};
use tracing_opentelemetry::OpenTelemetrySpanExt as _;

use super::export::scope;

const TRACEPARENT: &str = "traceparent";

static TRACE_EXPORT: OnceLock<TraceExport> = OnceLock::new();

struct TraceExport {
    processor: SharedProcessor,
    /// Chooses which runs are traced.
    sampler: Box<dyn ShouldSample>,
}

pub(super) fn export_to(exporter: impl SpanExporter + 'static, resource: Resource) -> SdkTracerProvider {
    let tracing = TRACE_EXPORT.get_or_init(|| {
        let mut processor = BatchSpanProcessor::builder(exporter).build();
        processor.set_resource(&resource);
        TraceExport { processor: SharedProcessor(processor.into()), sampler: Config::default().sampler }
    });
    // A span outside a run would be a trace of its own, which nobody could find.
    let within_runs = Sampler::ParentBased(Box::new(Sampler::AlwaysOff));
    SdkTracerProvider::builder().with_sampler(within_runs).with_span_processor(tracing.processor.clone()).build()
}

/// A span that the coordinator makes.
#[derive(Debug, Clone, Copy)]
pub enum RunSpan<'a> {
    Run,
    Queued(&'a NodeId, u32),
    Attempt(&'a NodeId, u32),
    /// A wait for a person, after this many attempts.
    Waiting(&'a NodeId, u32),
    /// The `plan` node that started this child.
    PlanNode(&'a RunId),
}

impl RunSpan<'_> {
    fn id(self, run: &RunId) -> SpanId {
        SpanId::from_bytes(hash(&match self {
            Self::Run => format!("run {run}"),
            Self::Queued(node, attempt) => format!("queued {run} {attempt} {node}"),
            Self::Attempt(node, attempt) => format!("attempt {run} {attempt} {node}"),
            Self::Waiting(node, attempts) => format!("waiting {run} {attempts} {node}"),
            Self::PlanNode(child) => format!("plan {child}"),
        }))
    }

    fn parent_id(self, run: &RunId) -> SpanId {
        match self {
            Self::Run => run.parent().map_or(SpanId::INVALID, |parent| RunSpan::PlanNode(run).id(&parent)),
            _ => RunSpan::Run.id(run),
        }
    }
}

fn hash<const N: usize>(text: &str) -> [u8; N] {
    let digest = Digest::of(text.as_bytes());
    std::array::from_fn(|index| digest.0[index])
}

impl TraceExport {
    fn context(&self, run: &RunId, span: RunSpan<'_>) -> SpanContext {
        let trace = TraceId::from_bytes(hash(run.root().as_str()));
        let decision = self.sampler.should_sample(None, trace, "run", &SpanKind::Internal, &[], &[]).decision;
        let flags = TraceFlags::default().with_sampled(decision == SamplingDecision::RecordAndSample);
        SpanContext::new(trace, span.id(run), flags, false, Default::default())
    }
}

/// A span that is made once it is over, from the times in the run's log.
pub struct PastSpan {
    pub name: String,
    pub start: Time,
    pub end: Time,
    pub attributes: Vec<KeyValue>,
    /// An error code, never a message, which might quote anything.
    pub error: Option<String>,
}

impl PastSpan {
    /// Calls `describe` only if this run is traced.
    pub fn emit(run: &RunId, span: RunSpan<'_>, describe: impl FnOnce() -> Self) {
        let Some(tracing) = TRACE_EXPORT.get() else { return };
        let span_context = tracing.context(run, span);
        if !span_context.is_sampled() {
            return;
        }
        let Self { name, start, end, mut attributes, error } = describe();
        attributes.push(KeyValue::new("baton.run.id", run.to_string()));
        attributes.extend(error.clone().map(|code| KeyValue::new("error.type", code)));
        let [start_time, end_time] = [start, end].map(|time| UNIX_EPOCH + Duration::from_millis(time.0));
        tracing.processor.on_end(SpanData {
            span_context,
            parent_span_id: span.parent_id(run),
            parent_span_is_remote: false,
            span_kind: if matches!(span, RunSpan::Attempt(..)) { SpanKind::Producer } else { SpanKind::Internal },
            name: name.into(),
            start_time,
            end_time,
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, Status::error),
            instrumentation_scope: scope(),
        });
    }
}

/// The W3C context of the coordinator's span for an attempt, if this process traces.
pub fn traceparent(attempt: &AttemptId) -> Option<String> {
    let span = TRACE_EXPORT.get()?.context(&attempt.run, RunSpan::Attempt(&attempt.node, attempt.number));
    let mut fields = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&Context::new().with_remote_span_context(span), &mut fields);
    fields.remove(TRACEPARENT)
}

/// Puts a worker's span, which has not been entered yet, in the run's trace. A coordinator that does not trace gives no
/// context, and the worker then chooses for itself.
pub fn join_trace(span: &tracing::Span, attempt: &AttemptId, given: Option<String>) {
    if let Some(parent) = given.or_else(|| traceparent(attempt)) {
        let parent = TraceContextPropagator::new().extract(&HashMap::from([(TRACEPARENT.to_owned(), parent)]));
        // Setting the parent fails only if this process does not trace.
        let _ = span.set_parent(parent);
    }
}

/// Names the span and adds to it in the trace alone, which keeps the lines on stderr short.
pub fn describe_span(span: &tracing::Span, name: String, attributes: impl IntoIterator<Item = KeyValue>) {
    let context = span.context();
    context.span().update_name(name);
    context.span().set_attributes(attributes);
}

pub fn fail_span(span: &tracing::Span, code: baton_proto::Code) {
    span.set_attribute("error.type", code.to_string());
    span.set_status(Status::error(code.to_string()));
}

/// The SDK's tracer chooses its own ids, so past spans go straight to the processor that it feeds.
#[derive(Debug, Clone)]
struct SharedProcessor(Arc<BatchSpanProcessor>);

impl SpanProcessor for SharedProcessor {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }
}
