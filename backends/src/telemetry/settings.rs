//! Reads the standard `OTEL_*` variables, and refuses any value that Baton would otherwise have to ignore.

use std::{fmt, ops::RangeInclusive, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::{
    causes::with_causes,
    tls::{CaFileProblem, read_ca_file},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MILLISECONDS: RangeInclusive<u64> = 1..=86_400_000;
/// A queue's memory is set aside at the start.
const ITEMS: RangeInclusive<u64> = 1..=1 << 20;
const SAMPLERS: [&str; 6] = [
    "parentbased_always_on",
    "parentbased_always_off",
    "parentbased_traceidratio",
    "always_on",
    "always_off",
    "traceidratio",
];

/// An `OTEL_*` variable that cannot be used. The message never quotes the value, which may hold a credential.
#[derive(Debug, thiserror::Error)]
#[error("{name} {problem}")]
pub struct BadVariable {
    name: String,
    problem: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Traces,
    Metrics,
    Logs,
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
            Self::Logs => "logs",
        })
    }
}

pub(super) struct TelemetrySettings {
    pub service: Option<String>,
    pub destinations: Vec<Destination>,
}

/// Where one signal goes.
pub(super) struct Destination {
    pub signal: Signal,
    pub protocol: OtlpProtocol,
    /// The name of the variable that gave the URL.
    variable: String,
    /// Holds no login: that becomes a header.
    pub url: Url,
    pub headers: HeaderMap,
    pub timeout: Duration,
    /// PEM certificates to trust in place of the system's.
    pub authorities: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OtlpProtocol {
    Http,
    Grpc,
}

impl Destination {
    pub fn unusable(&self, cause: &dyn std::error::Error) -> BadVariable {
        BadVariable { name: self.variable.clone(), problem: format!("cannot be used: {}", with_causes(cause)) }
    }
}

#[derive(Clone, Copy)]
struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

/// A variable that is set.
struct Variable {
    name: String,
    value: String,
}

impl TelemetrySettings {
    pub fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, BadVariable> {
        let from = Environment(variable);
        let mut destinations = Vec::new();
        if !from.get("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.is("true")) {
            for signal in [Signal::Traces, Signal::Metrics, Signal::Logs] {
                destinations.extend(from.destination(signal)?);
            }
        }
        Ok(Self { service: from.get("OTEL_SERVICE_NAME").map(|name| name.value), destinations })
    }
}

impl Environment<'_> {
    fn get(self, name: &str) -> Option<Variable> {
        let value = self.0(name)?.trim().to_owned();
        (!value.is_empty()).then(|| Variable { name: name.to_owned(), value })
    }

    fn destination(self, signal: Signal) -> Result<Option<Destination>, BadVariable> {
        let upper = signal.to_string().to_uppercase();
        let own = |key: &str| self.get(&format!("OTEL_EXPORTER_OTLP_{upper}_{key}"));
        let option = |key: &str| own(key).or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{key}")));
        let exporter = self.get(&format!("OTEL_{upper}_EXPORTER"));
        let Some(endpoint) = option("ENDPOINT").filter(|_| !exporter.as_ref().is_some_and(|it| it.is("none"))) else {
            return Ok(None);
        };
        let mut url = endpoint.url()?;
        one_of(exporter, &["otlp", "none"])?;
        one_of(option("PROTOCOL"), &["http/protobuf", "grpc"])?;
        let protocol = match option("PROTOCOL") {
            Some(protocol) if protocol.is("grpc") => OtlpProtocol::Grpc,
            _ => OtlpProtocol::Http,
        };
        match protocol {
            OtlpProtocol::Grpc if url.path() != "/" || url.query().is_some() => {
                return Err(endpoint.bad("has a path or a query, which gRPC cannot send; give only the host and port"));
            }
            OtlpProtocol::Http if own("ENDPOINT").is_none() => {
                url.set_path(&format!("{}/v1/{signal}", url.path().trim_end_matches('/')));
            }
            _ => {}
        }
        one_of(option("COMPRESSION"), &["none"])?;
        if let Some(identity) = option("CLIENT_CERTIFICATE").or_else(|| option("CLIENT_KEY")) {
            return Err(identity.bad("is not supported; send to a collector beside Baton that holds the certificate"));
        }
        self.check_tuning(signal)?;
        let timeout = option("TIMEOUT").map(|timeout| timeout.number(MILLISECONDS)).transpose()?;
        let mut headers = option("HEADERS").map(|headers| headers.headers()).transpose()?.unwrap_or_default();
        headers.extend(take_login(&mut url).map(|login| (AUTHORIZATION, login)));
        Ok(Some(Destination {
            signal,
            protocol,
            variable: endpoint.name,
            url,
            headers,
            timeout: timeout.map_or(TIMEOUT, Duration::from_millis),
            authorities: option("CERTIFICATE").map(|file| file.authorities()).transpose()?,
        }))
    }

    /// Checks the variables that the SDK reads itself, because it would ignore a bad value.
    fn check_tuning(self, signal: Signal) -> Result<(), BadVariable> {
        let number = |name: &str, range| self.get(name).map(|it| it.number(range)).transpose().map(drop);
        let batches = |prefix: &str| {
            number(&format!("{prefix}_SCHEDULE_DELAY"), MILLISECONDS)?;
            number(&format!("{prefix}_MAX_QUEUE_SIZE"), ITEMS)?;
            number(&format!("{prefix}_MAX_EXPORT_BATCH_SIZE"), ITEMS)
        };
        match signal {
            Signal::Traces => {
                one_of(self.get("OTEL_TRACES_SAMPLER"), &SAMPLERS)?;
                if let Some(sampler) = self.get("OTEL_TRACES_SAMPLER").filter(|it| it.value.ends_with("ratio")) {
                    let ratio = self.get("OTEL_TRACES_SAMPLER_ARG").and_then(|ratio| ratio.value.parse::<f64>().ok());
                    if !ratio.is_some_and(|ratio| (0.0..=1.0).contains(&ratio)) {
                        return Err(sampler.bad("needs a number from 0 to 1 in OTEL_TRACES_SAMPLER_ARG"));
                    }
                }
                batches("OTEL_BSP")
            }
            Signal::Metrics => {
                one_of(self.get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"), &["cumulative", "Cumulative"])?;
                let aggregation = self.get("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION");
                one_of(aggregation, &["explicit_bucket_histogram"])?;
                number("OTEL_METRIC_EXPORT_INTERVAL", MILLISECONDS)
            }
            Signal::Logs => batches("OTEL_BLRP"),
        }
    }
}

/// Removes the URL's login, and returns it as HTTP Basic credentials. The exporters would ignore it.
fn take_login(url: &mut Url) -> Option<HeaderValue> {
    let login = Some(format!("{}:{}", url.username(), url.password().unwrap_or_default())).filter(|it| it != ":")?;
    url.set_username("").and(url.set_password(None)).ok()?;
    let encoded = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn one_of(variable: Option<Variable>, supported: &[&str]) -> Result<(), BadVariable> {
    match variable.filter(|variable| !supported.contains(&variable.value.as_str())) {
        Some(other) => Err(other.bad(format!("has a value that is not supported; use {}", supported.join(" or ")))),
        None => Ok(()),
    }
}

impl Variable {
    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn bad(&self, problem: impl Into<String>) -> BadVariable {
        BadVariable { name: self.name.clone(), problem: problem.into() }
    }

    fn url(&self) -> Result<Url, BadVariable> {
        let url = Url::parse(&self.value).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        // The exporters parse the URL again, more strictly, and their error would quote it.
        let url = url.filter(|url| url.as_str().parse::<axum::http::Uri>().is_ok());
        url.ok_or_else(|| self.bad("must be an http:// or https:// URL; the usual port is 4318, or 4317 for gRPC"))
    }

    fn number(&self, range: RangeInclusive<u64>) -> Result<u64, BadVariable> {
        let number = self.value.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| self.bad(format!("must be a whole number from {} to {}", range.start(), range.end())))
    }

    fn headers(&self) -> Result<HeaderMap, BadVariable> {
        let header = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let mut value = HeaderValue::from_bytes(&percent_decode_str(value.trim()).collect::<Vec<_>>()).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::from_bytes(name.trim().as_bytes()).ok()?, value))
        };
        let headers: Option<HeaderMap> = self.value.split_terminator(',').map(header).collect();
        headers.ok_or_else(|| self.bad("must be NAME=VALUE pairs, with commas between them"))
    }

    fn authorities(&self) -> Result<Vec<u8>, BadVariable> {
        read_ca_file(self.value.as_ref()).map_err(|error| match error.cause {
            CaFileProblem::Unreadable(cause) => self.bad(format!("names no readable file: {cause}")),
            _ => self.bad("names a file that holds no PEM certificate, or a damaged one"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318/base/");

    fn read(variables: &[(&str, &str)]) -> Result<Vec<Destination>, BadVariable> {
        let find = |name: &str| variables.iter().rfind(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        TelemetrySettings::read(&find).map(|settings| settings.destinations)
    }

    #[test]
    fn nothing_is_sent_without_an_endpoint_or_when_switched_off() {
        assert!(read(&[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), (ENDPOINT.0, "")]).unwrap().is_empty());
        assert!(read(&[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")]).unwrap().is_empty());
    }

    #[test]
    fn a_signals_own_variable_wins_and_its_url_is_used_as_it_is() {
        let destinations = read(&[
            ENDPOINT,
            ("OTEL_EXPORTER_OTLP_HEADERS", "a=1"),
            ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "http://127.0.0.1:1/in"),
            ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "b = x%20y=, c=2,"),
            ("OTEL_METRICS_EXPORTER", "none"),
        ]);
        let [traces, logs] = &destinations.unwrap()[..] else { panic!("two signals are on") };
        assert_eq!(traces.url.as_str(), "http://127.0.0.1:4318/base/v1/traces");
        assert_eq!(logs.url.as_str(), "http://127.0.0.1:1/in");
        assert_eq!((traces.headers.len(), logs.headers.len()), (1, 2));
        assert_eq!(logs.headers["b"], "x y=");
    }

    #[test]
    fn each_signal_has_its_own_protocol_and_grpc_takes_no_path() {
        let grpc = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        let logs_over_http = ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/protobuf");
        let destinations = read(&[(ENDPOINT.0, "http://127.0.0.1:1"), grpc, logs_over_http]).unwrap();
        let [traces, _, logs] = &destinations[..] else { panic!("three signals are on") };
        assert_eq!((traces.protocol, traces.url.as_str()), (OtlpProtocol::Grpc, "http://127.0.0.1:1/"));
        assert_eq!((logs.protocol, logs.url.as_str()), (OtlpProtocol::Http, "http://127.0.0.1:1/v1/logs"));
        let error = read(&[ENDPOINT, grpc]).err().unwrap().to_string();
        assert!(error.starts_with("OTEL_EXPORTER_OTLP_ENDPOINT has a path"), "{error}");
    }

    #[test]
    fn a_login_in_the_url_becomes_a_header() {
        let traces = &read(&[(ENDPOINT.0, "http://me:a%20b@127.0.0.1:1")]).unwrap()[0];
        assert_eq!(traces.url.as_str(), "http://127.0.0.1:1/v1/traces");
        assert_eq!(traces.headers[AUTHORIZATION], "Basic bWU6YSBi");
    }

    #[test]
    fn what_is_not_supported_is_refused_by_name_and_not_quoted() {
        for (name, value) in [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4317"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift"),
            ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hunter2"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/dev/null"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
            ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta"),
            ("OTEL_TRACES_EXPORTER", "zipkin"),
            ("OTEL_TRACES_SAMPLER", "xray"),
            ("OTEL_TRACES_SAMPLER", "traceidratio"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "99999999999"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "-1"),
        ] {
            let error = read(&[ENDPOINT, (name, value)]).err().expect(name).to_string();
            assert!(error.starts_with(name) && !error.contains(value), "{error}");
        }
    }
}
