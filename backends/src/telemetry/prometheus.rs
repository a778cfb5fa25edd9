//! Prometheus's text format, with each name as OpenTelemetry's own translation would give it.

use opentelemetry::KeyValue;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, Metric, MetricData, ResourceMetrics};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn render(metrics: &ResourceMetrics) -> String {
    let mut all: Vec<&Metric> = metrics.scope_metrics().flat_map(|scope| scope.metrics()).collect();
    all.sort_by_key(|metric| metric.name());
    all.into_iter().map(family).collect()
}

fn family(metric: &Metric) -> String {
    let mut name = metric.name().replace('.', "_") + if metric.unit() == "s" { "_seconds" } else { "" };
    let (kind, mut series): (_, Vec<String>) = match metric.data() {
        AggregatedMetrics::F64(MetricData::Gauge(gauge)) => {
            ("gauge", gauge.data_points().map(|point| line(&name, point.attributes(), point.value())).collect())
        }
        AggregatedMetrics::F64(MetricData::Sum(sum)) => {
            name += "_total";
            ("counter", sum.data_points().map(|point| line(&name, point.attributes(), point.value())).collect())
        }
        AggregatedMetrics::F64(MetricData::Histogram(histogram)) => {
            let series = histogram.data_points().map(|point| {
                let bounds = point.bounds().map(|bound| bound.to_string()).chain(["+Inf".to_owned()]);
                let mut lines = String::new();
                let mut so_far = 0;
                for (bound, count) in bounds.zip(point.bucket_counts()) {
                    so_far += count;
                    let bound = KeyValue::new("le", bound);
                    lines += &line(&format!("{name}_bucket"), point.attributes().chain([&bound]), so_far as f64);
                }
                lines += &line(&format!("{name}_sum"), point.attributes(), point.sum());
                lines + &line(&format!("{name}_count"), point.attributes(), point.count() as f64)
            });
            ("histogram", series.collect())
        }
        // `super::metrics` makes no other kind.
        _ => return String::new(),
    };
    series.sort();
    format!("# HELP {name} {}\n# TYPE {name} {kind}\n{}", metric.description(), series.concat())
}

fn line<'a>(name: &str, labels: impl Iterator<Item = &'a KeyValue>, value: f64) -> String {
    let label = |pair: &KeyValue| {
        let value = pair.value.as_str().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{}=\"{value}\"", pair.key.as_str().replace('.', "_"))
    };
    match labels.map(label).collect::<Vec<_>>().join(",") {
        none if none.is_empty() => format!("{name} {value}\n"),
        labels => format!("{name}{{{labels}}} {value}\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text() {
        let labels = [KeyValue::new("a.b", "x\"} 1\nforged\\")];
        assert_eq!(line("m", labels.iter(), 2.0), "m{a_b=\"x\\\"} 1\\nforged\\\\\"} 2\n");
    }
}
