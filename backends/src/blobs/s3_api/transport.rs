//! Sends any S3 request through AWS's runtime, which caches credentials, signs, corrects a wrong clock and retries.

use aws_config::{BehaviorVersion, Region, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_runtime::{
    auth::{SigV4OperationSigningConfig, SigningOptions, sigv4},
    retries::classifiers::{AwsErrorCodeClassifier, TRANSIENT_ERRORS},
    service_clock_skew::{ServiceClockSkewClassifier, ServiceClockSkewInterceptor},
    static_stability::{StaticStabilityCache, invalidation::CredentialAuthFailureInterceptor},
};
use aws_smithy_runtime::client::{
    orchestrator::operation::Operation,
    retries::classifiers::{HttpStatusCodeClassifier, TransientErrorClassifier},
};
use aws_smithy_runtime_api::{
    client::{
        auth::{AuthSchemeOptionResolverParams, static_resolver::StaticAuthSchemeOptionResolver},
        http::SharedHttpClient,
        interceptors::context::{Error, Output, OutputOrError},
        orchestrator::{HttpRequest, HttpResponse, OrchestratorError, SensitiveOutput},
        runtime_components::RuntimeComponentsBuilder,
        runtime_plugin::{SharedRuntimePlugin, StaticRuntimePlugin},
        ser_de::DeserializeResponse,
        stalled_stream_protection::StalledStreamProtectionConfig,
    },
    http::Headers,
};
use aws_smithy_types::{
    body::SdkBody,
    config_bag::{ConfigBag, Layer},
    error::ErrorMetadata,
};
use aws_types::SigningName;
use futures::{FutureExt as _, future::BoxFuture};

use super::{error::S3Error, xml};

/// After these, the next try gets new credentials.
const EXPIRED_CREDENTIALS: &[&str] = &["ExpiredToken", "ExpiredTokenException"];

pub(in crate::blobs) struct TransportConfig {
    pub endpoint: String,
    pub region: Region,
    pub credentials: SharedCredentialsProvider,
    pub http: SharedHttpClient,
    pub retries: RetryConfig,
    pub timeouts: TimeoutConfig,
}

/// A successful answer.
#[derive(Debug)]
pub(super) struct Reply {
    pub headers: Headers,
    pub body: SdkBody,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Exchange {
    /// A try includes reading the body.
    Whole,
    /// As `Whole`, with no second try.
    Once,
    /// A try ends with the headers, and the caller reads the body.
    Streamed,
}

type Sender = Operation<HttpRequest, Reply, ErrorMetadata>;

pub(super) struct Transport {
    whole: Sender,
    once: Sender,
    streamed: Sender,
}

impl Transport {
    pub fn new(config: &TransportConfig) -> Self {
        let signing = signing(config);
        let sender = |retries: &RetryConfig, reader| {
            let codes = AwsErrorCodeClassifier::<ErrorMetadata>::builder()
                .transient_errors([TRANSIENT_ERRORS, &["InternalError"]].concat())
                .invalid_credential_errors(EXPIRED_CREDENTIALS)
                .build();
            Operation::builder()
                .service_name(format!("s3-{}", config.region))
                .operation_name("request")
                .behavior_version(BehaviorVersion::latest())
                .http_client(config.http.clone())
                .endpoint_url(&config.endpoint)
                .runtime_plugin(signing.clone())
                .with_connection_poisoning()
                .standard_retry(retries)
                .retry_classifier(HttpStatusCodeClassifier::default())
                .retry_classifier(TransientErrorClassifier::<ErrorMetadata>::new())
                .retry_classifier(ServiceClockSkewClassifier::<ErrorMetadata>::new())
                .retry_classifier(codes)
                .timeout_config(config.timeouts.clone())
                // `s3.timeout` bounds silences instead, so that there is one rule.
                .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
                .serializer(Ok::<HttpRequest, _>)
                .deserializer_impl::<Reply, ErrorMetadata>(reader)
                .build()
        };
        Self {
            whole: sender(&config.retries, ReplyReader { streams: false }),
            once: sender(&RetryConfig::disabled(), ReplyReader { streams: false }),
            streamed: sender(&config.retries, ReplyReader { streams: true }),
        }
    }

    /// The future is boxed, so that the runtime's large one is compiled once and not into each caller.
    pub fn send(&self, exchange: Exchange, request: HttpRequest) -> BoxFuture<'_, Result<Reply, S3Error>> {
        let sender = match exchange {
            Exchange::Whole => &self.whole,
            Exchange::Once => &self.once,
            Exchange::Streamed => &self.streamed,
        };
        async move { Ok(sender.invoke(request).await?) }.boxed()
    }
}

/// All senders share this, and with it the cached credentials and what is known of the server's clock.
fn signing(config: &TransportConfig) -> SharedRuntimePlugin {
    let mut signing_options = SigningOptions::default();
    signing_options.double_uri_encode = false;
    signing_options.normalize_uri_path = false;
    signing_options.content_sha256_header = true;
    let mut layer = Layer::new("s3");
    layer.store_put(SigV4OperationSigningConfig {
        region: Some(config.region.clone().into()),
        region_set: None,
        name: Some(SigningName::from_static("s3")),
        signing_options,
    });
    layer.store_put(AuthSchemeOptionResolverParams::new(()));
    layer.store_put(SensitiveOutput);
    let components = RuntimeComponentsBuilder::new("s3")
        .with_auth_scheme_option_resolver(Some(StaticAuthSchemeOptionResolver::new(vec![sigv4::SCHEME_ID])))
        .with_auth_scheme(sigv4::SigV4AuthScheme::new())
        .with_identity_resolver(sigv4::SCHEME_ID, config.credentials.clone())
        .with_identity_cache(Some(StaticStabilityCache::builder().build()))
        .with_interceptor(CredentialAuthFailureInterceptor::<ErrorMetadata>::new())
        .with_interceptor(ServiceClockSkewInterceptor::new());
    SharedRuntimePlugin::new(StaticRuntimePlugin::new().with_config(layer.freeze()).with_runtime_components(components))
}

#[derive(Debug)]
struct ReplyReader {
    streams: bool,
}

impl DeserializeResponse for ReplyReader {
    fn deserialize_streaming_with_config(&self, response: &mut HttpResponse, _: &ConfigBag) -> Option<OutputOrError> {
        (self.streams && response.status().is_success())
            .then(|| Ok(Output::erase(Reply { headers: response.headers().clone(), body: response.take_body() })))
    }

    fn deserialize_nonstreaming_with_config(&self, response: &HttpResponse, _: &ConfigBag) -> OutputOrError {
        let body = response.body().bytes().unwrap_or_default();
        // A request that takes long can fail after its 200 has been sent.
        if response.status().is_success() && !xml::is_error(body) {
            return Ok(Output::erase(Reply { headers: response.headers().clone(), body: body.into() }));
        }
        Err(OrchestratorError::operation(Error::erase(xml::error(body))))
    }
}
