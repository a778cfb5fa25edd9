//! Turns the operator's S3 settings into a client that calls only where it was told to.

use std::{path::PathBuf, time::Duration};

use aws_config::{
    BehaviorVersion, Region,
    ecs::EcsCredentialsProvider,
    environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
    imds::credentials::ImdsCredentialsProvider,
    meta::{credentials::CredentialsProviderChain, region::RegionProviderChain},
    profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
    provider_config::ProviderConfig,
    retry::RetryConfig,
    timeout::TimeoutConfig,
    web_identity_token::WebIdentityTokenCredentialsProvider,
};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_smithy_http_client::tls::{self, TlsContext, TrustStore, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::SharedHttpClient;

use super::{
    error::BlobError,
    s3_api::{Bucket, TransportConfig},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// With 15% of all tries failing, one request in 13,000 then does.
const TRIES: u32 = 5;
/// A request's tries together may last this many times `timeout`.
const TIMEOUTS_OF_A_REQUEST: u32 = 4;

/// Where the bucket is. Start from `S3Settings::default()`.
#[derive(Clone)]
pub struct S3Settings {
    pub bucket: String,
    /// Defaults to `AWS_ENDPOINT_URL_S3`, then `AWS_ENDPOINT_URL`. An endpoint is required, for AWS too.
    pub endpoint: Option<String>,
    /// Defaults to `AWS_REGION`, then the profile's region, then `us-east-1`.
    pub region: Option<String>,
    /// A folder inside the bucket.
    pub prefix: Option<String>,
    /// An access key id and its secret, used instead of those in `AWS_*` or the profile.
    pub credentials: Option<(String, String)>,
    /// Lets credentials come from the machine's or container's metadata service.
    pub instance_metadata: bool,
    /// PEM certificates to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// Where large blobs wait for their digest. The default is the system's temporary folder.
    pub spool: Option<PathBuf>,
    /// The longest that one try of a request, or a silence in a download, may last.
    pub timeout: Duration,
}

impl Default for S3Settings {
    fn default() -> Self {
        Self {
            bucket: String::new(),
            endpoint: None,
            region: None,
            prefix: None,
            credentials: None,
            instance_metadata: false,
            ca_file: None,
            spool: None,
            timeout: Duration::from_secs(60),
        }
    }
}

impl S3Settings {
    pub(super) fn checked_endpoint(&self) -> Result<String, BlobError> {
        let unusable = |text: &str| Err(BlobError::Unusable(text.into()));
        let from_env = || ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].iter().find_map(|name| std::env::var(name).ok());
        let Some(endpoint) = self.endpoint.clone().or_else(from_env) else {
            return unusable("set s3.endpoint; for AWS it is https://s3.REGION.amazonaws.com");
        };
        match url::Url::parse(&endpoint) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
                unusable("s3.endpoint must hold no credentials; use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url.as_str().trim_end_matches('/').into()),
            _ => unusable("s3.endpoint must be a URL that starts with http:// or https://"),
        }
    }

    pub(super) async fn client(&self, endpoint: &str) -> Result<Bucket, BlobError> {
        crate::install_tls();
        let region = RegionProviderChain::first_try(self.region.clone().map(Region::new))
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new())
            .region()
            .await
            .unwrap_or(Region::from_static("us-east-1"));
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_attempt_timeout(self.timeout)
            .operation_timeout(self.timeout.saturating_mul(TIMEOUTS_OF_A_REQUEST))
            .build();
        let http = self.http_client()?;
        let credentials = match &self.credentials {
            Some((id, secret)) => SharedCredentialsProvider::new(Credentials::new(id, secret, None, None, "settings")),
            None => SharedCredentialsProvider::new(self.credential_chain(region.clone())),
        };
        let retries = RetryConfig::standard().with_max_attempts(TRIES).with_initial_backoff(Duration::from_millis(100));
        let config = TransportConfig { endpoint: endpoint.to_owned(), region, credentials, http, retries, timeouts };
        Ok(Bucket::new(&self.bucket, &config))
    }

    fn http_client(&self) -> Result<SharedHttpClient, BlobError> {
        let Some(path) = &self.ca_file else { return Ok(https(TlsContext::default())) };
        let pem = crate::tls::read_ca_file(path).map_err(|error| BlobError::Unusable(error.to_string()))?;
        let context = TlsContext::builder().with_trust_store(TrustStore::empty().with_pem_certificate(pem)).build();
        Ok(https(context.map_err(|error| BlobError::Unusable(crate::with_causes(&error)))?))
    }

    fn credential_chain(&self, region: Region) -> CredentialsProviderChain {
        let config = ProviderConfig::without_region()
            .with_region(Some(region))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_http_client(https(TlsContext::default()));
        let mut profile = ProfileFileCredentialsProvider::builder().configure(&config);
        if !self.instance_metadata {
            // A profile can name a metadata service as its source, which needs the same consent.
            for source in ["Ec2InstanceMetadata", "EcsContainer"] {
                profile = profile.with_custom_provider(source, EnvironmentVariableCredentialsProvider::new());
            }
        }
        let chain = CredentialsProviderChain::first_try("Environment", EnvironmentVariableCredentialsProvider::new())
            .or_else("Profile", profile.build())
            .or_else("WebIdentityToken", WebIdentityTokenCredentialsProvider::builder().configure(&config).build());
        if !self.instance_metadata {
            return chain;
        }
        chain
            .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(&config).build())
            .or_else("Ec2InstanceMetadata", ImdsCredentialsProvider::builder().configure(&config).build())
    }
}

fn https(context: TlsContext) -> SharedHttpClient {
    aws_smithy_http_client::Builder::new()
        .tls_provider(tls::Provider::Rustls(CryptoMode::Ring))
        .tls_context(context)
        .build_https()
}
