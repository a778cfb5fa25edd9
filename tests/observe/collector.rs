//! A collector that keeps what it is sent.

use baton_test_services::Certificates;

use crate::harness::*;

pub const HTTP: &str = "http/protobuf";
pub const GRPC: &str = "grpc";

pub struct Collector {
    pub process: Process,
    pub url: String,
    setup: Setup,
    _site: Local,
}

impl Collector {
    pub fn start(tls: Option<&Certificates>) -> Self {
        Self::speaking(HTTP, tls)
    }

    pub fn speaking(protocol: &str, tls: Option<&Certificates>) -> Self {
        let site = Local::new();
        let port = free_port();
        let mut args = vec![repository("tests/observe/collector.py"), protocol.into(), port.to_string().into()];
        args.extend(tls.into_iter().flat_map(|tls| [tls.certificate(), tls.key()]));
        let args: Vec<_> = args.iter().map(|arg| arg.to_str().unwrap()).collect();
        let mut process = site.program(python(), &args).spawn();
        process.wait_for_log("collecting");
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let mut setup = sending_to(&url);
        if protocol != HTTP {
            setup = setup.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        }
        if let Some(tls) = tls {
            setup = setup.env("OTEL_EXPORTER_OTLP_CERTIFICATE", tls.authority().display());
        }
        Self { process, url, setup, _site: site }
    }

    pub fn setup(&self) -> Setup {
        self.setup.clone()
    }

    /// `spans`, `metrics` or `logs`.
    pub fn received(&self, signal: &str) -> Vec<Value> {
        let printed = self.process.stdout();
        let lines = printed.split_inclusive('\n').filter(|line| line.ends_with("}\n"));
        lines.map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|item| item["signal"] == signal).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, signal: &str, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
        let mut found = None;
        wait_until(what, || {
            assert!(!self.process.stderr().contains("AssertionError"), "{}", self.process.stderr());
            found = self.received(signal).into_iter().find(&is_it);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn span(&self, name: &str) -> Value {
        self.wait_for("spans", name, |span| span["name"] == name)
    }
}

/// With short waits between batches.
pub fn sending_to(endpoint: &str) -> Setup {
    Setup::new()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=the%20collector's%20key")
        .env("OTEL_BSP_SCHEDULE_DELAY", 50)
        .env("OTEL_BLRP_SCHEDULE_DELAY", 50)
        .env("OTEL_METRIC_EXPORT_INTERVAL", 1000)
}
