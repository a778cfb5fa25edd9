//! Where model requests go, and the keys that the worker adds to them.

use std::{str::FromStr, sync::OnceLock, time::Duration};

use baton_proto::{
    Code, Failure,
    abilities::{ANTHROPIC_KEY, ModelProvider, OAUTH_TOKEN, OPENAI_KEY},
};
use hyper::{
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
    http::request::Parts,
};
use serde::Deserialize;
use url::{Host, Url};

use super::{
    price::{self, Price, Rates},
    request::ModelRequest,
};
use crate::Secret;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A response that is not streamed is silent for as long as the model works.
const READ_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const OAUTH_BETA: &str = "oauth-2025-04-20";
/// A shorter key is a stand-in for a server that needs none. Masking `none` would mangle ordinary text.
const SHORTEST_SECRET: usize = 8;

/// A proxy upstream may take orders from headers, so only those known to be harmless pass.
const PASSED_HEADERS: [&str; 9] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
    "originator",
    "session-id",
    "session_id",
    "user-agent",
    "x-app",
];
const PASSED_HEADER_FAMILIES: [&str; 4] = ["x-claude-code-", "x-codex-", "x-openai-", "x-stainless-"];

/// The `[gateway]` section of the settings.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewaySettings {
    pub anthropic_url: Option<BaseUrl>,
    pub openai_url: Option<BaseUrl>,
    pub prices: Vec<Price>,
    #[serde(skip)]
    keys: Vec<(&'static str, Secret)>,
    /// What is wrong with a base URL in the environment. It matters only to work that needs that provider.
    #[serde(skip)]
    faults: Vec<(ModelProvider, String)>,
}

/// Where a provider, or a server that speaks its protocol, answers.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(Url);

#[derive(Debug, thiserror::Error)]
#[error("a model server's address must be an http or https URL with no user, password or fragment")]
pub struct BadBaseUrl;

impl TryFrom<String> for BaseUrl {
    type Error = BadBaseUrl;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl FromStr for BaseUrl {
    type Err = BadBaseUrl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
        url.map(Self).ok_or(BadBaseUrl)
    }
}

impl GatewaySettings {
    /// Takes the keys from the worker's environment, and the providers' own base URL variables where no URL is set.
    pub fn read_environment(&mut self, variable: impl Fn(&str) -> Option<String>) {
        let read = |name| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let key = |name| Some((name, read(name)?.into()));
        self.keys = [ANTHROPIC_KEY, OAUTH_TOKEN, OPENAI_KEY].into_iter().filter_map(key).collect();
        for (provider, name, url) in [
            (ModelProvider::Anthropic, "ANTHROPIC_BASE_URL", &mut self.anthropic_url),
            (ModelProvider::OpenAi, "OPENAI_BASE_URL", &mut self.openai_url),
        ] {
            match read(name).filter(|_| url.is_none()).map(BaseUrl::try_from) {
                Some(Ok(given)) => *url = Some(given),
                Some(Err(rule)) => self.faults.push((provider, format!("the worker's {name} is unusable: {rule}"))),
                None => {}
            }
        }
    }
}

/// A worker's connections to the providers.
pub(crate) struct Upstreams {
    settings: GatewaySettings,
    /// Each provider's client is made at first use, because loading the system's certificates is slow and most nodes
    /// need no model.
    clients: [OnceLock<reqwest::Result<reqwest::Client>>; 2],
}

/// A provider's key, the variable that it came from, and the header value that carries it.
pub(crate) struct ProviderKey<'a> {
    key_name: &'static str,
    key: &'a str,
    header: HeaderValue,
}

/// One provider, ready for use.
pub(crate) struct Upstream<'a> {
    base: Url,
    client: &'a reqwest::Client,
    /// The variable that the key came from.
    pub key_name: &'static str,
    key: &'a str,
    credential: HeaderValue,
}

impl Upstreams {
    pub(crate) fn new(settings: GatewaySettings) -> Self {
        Self { settings, clients: Default::default() }
    }

    /// The keys to mask in logs and to look for in products, by name.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (&str, &str)> {
        let keys = self.settings.keys.iter().map(|(name, key)| (*name, key.expose()));
        keys.filter(|(_, key)| key.len() >= SHORTEST_SECRET)
    }

    pub(super) fn rates(&self, model: &str) -> Option<Rates> {
        price::find(&self.settings.prices, model)
    }

    /// The variable that the provider's key is in.
    pub(crate) fn key_name(&self, provider: ModelProvider) -> Option<&'static str> {
        self.key(provider).map(|(name, _)| *name)
    }

    fn key(&self, provider: ModelProvider) -> Option<&(&'static str, Secret)> {
        self.settings.keys.iter().find(|(name, _)| provider.key_variables().contains(name))
    }

    /// Fails with `model_auth` unless the worker has a usable key and URL for the provider. It does no IO.
    pub(crate) fn credential(&self, provider: ModelProvider) -> Result<ProviderKey<'_>, Failure> {
        if let Some((_, fault)) = self.settings.faults.iter().find(|(faulty, _)| *faulty == provider) {
            return Err(unusable(fault.clone()));
        }
        let (key_name, key) = self.key(provider).ok_or_else(|| {
            let names = provider.key_variables().join(" or ");
            unusable(format!("the worker has no key for this model: set {names} in its environment"))
        })?;
        let key = key.expose();
        let header = if *key_name == ANTHROPIC_KEY { key.to_owned() } else { format!("Bearer {key}") };
        let mut header = HeaderValue::try_from(header)
            .map_err(|_| unusable(format!("{key_name} holds a control character; set it again")))?;
        header.set_sensitive(true);
        Ok(ProviderKey { key_name, key, header })
    }

    pub(crate) fn get(&self, provider: ModelProvider) -> Result<Upstream<'_>, Failure> {
        let ProviderKey { key_name, key, header: credential } = self.credential(provider)?;
        let (url, default) = match provider {
            ModelProvider::Anthropic => (&self.settings.anthropic_url, "https://api.anthropic.com"),
            ModelProvider::OpenAi => (&self.settings.openai_url, "https://api.openai.com/v1"),
        };
        let base = url.as_ref().map_or_else(|| Url::parse(default).expect("the default is a URL"), |url| url.0.clone());
        let client = self.clients[provider as usize].get_or_init(|| client(&base)).as_ref().map_err(|error| {
            let cause = root_cause(error);
            unusable(format!("the worker cannot make a TLS client: {cause}; install the system's CA certificates"))
        })?;
        Ok(Upstream { base, client, key_name, key, credential })
    }
}

fn unusable(message: String) -> Failure {
    Failure::new(Code::ModelAuth, message)
}

fn client(base: &Url) -> reqwest::Result<reqwest::Client> {
    baton_backends::install_tls();
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT);
    let is_loopback = match base.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    if is_loopback {
        builder = builder.no_proxy();
    }
    if is_loopback && base.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

impl Upstream<'_> {
    pub(super) fn host(&self) -> &str {
        self.base.host_str().unwrap_or_default()
    }

    /// The key, if it is one that must not be seen.
    pub(super) fn secret(&self) -> Option<&str> {
        Some(self.key).filter(|key| key.len() >= SHORTEST_SECRET)
    }

    /// Nothing of the agent's URL or credentials goes upstream but Anthropic's `beta` switch.
    pub(super) fn request(&self, call: &ModelRequest, head: &Parts) -> reqwest::RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{}", self.base.path().trim_end_matches('/'), call.route.below_base()));
        if head.uri.query() == Some("beta=true") {
            url.query_pairs_mut().append_pair("beta", "true");
        }
        let passes = |name: &str| {
            PASSED_HEADERS.contains(&name) || PASSED_HEADER_FAMILIES.iter().any(|family| name.starts_with(family))
        };
        let passed = head.headers.iter().filter(|(name, _)| passes(name.as_str()));
        let mut headers: HeaderMap = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        headers.insert("accept-encoding", HeaderValue::from_static("identity"));
        match self.key_name {
            ANTHROPIC_KEY => headers.insert("x-api-key", self.credential.clone()),
            _ => headers.insert(AUTHORIZATION, self.credential.clone()),
        };
        let names_oauth = |value: &HeaderValue| value.to_str().is_ok_and(|betas| betas.contains(OAUTH_BETA));
        if self.key_name == OAUTH_TOKEN && !headers.get_all("anthropic-beta").iter().any(names_oauth) {
            headers.append("anthropic-beta", HeaderValue::from_static(OAUTH_BETA));
        }
        self.client.post(url).headers(headers).body(call.body.clone())
    }
}

/// The deepest cause of an HTTP client's error, which is the useful one.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
