//! Signs in as a GitHub App, and keeps a token for each of its installations.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use baton_proto::{Code, Failure};
use reqwest::Method;
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::Mutex;
use url::Url;

use super::client::{ForgeClient, Request};
use crate::secret::Secret;

/// A token lasts an hour. Git keeps the one that it is given, so that must outlast a long fetch or push.
const RENEW_WITH_LEFT: Duration = Duration::from_secs(30 * 60);
/// The account whose rate limit the App's own requests count against. No owner has this name.
const APP_ACCOUNT: &str = "";

pub(super) struct App {
    id: String,
    /// By the repositories' owner, as an App is installed once for each.
    tokens: Mutex<HashMap<String, Arc<InstallationToken>>>,
}

#[derive(Deserialize)]
pub(super) struct InstallationToken {
    pub token: Secret,
    expires_at: String,
    /// Such as `contents: write`.
    #[serde(default)]
    pub permissions: BTreeMap<String, String>,
}

impl InstallationToken {
    fn is_fresh(&self) -> bool {
        humantime::parse_rfc3339(&self.expires_at).is_ok_and(|end| SystemTime::now() + RENEW_WITH_LEFT < end)
    }
}

impl App {
    pub fn new(id: String) -> Self {
        Self { id, tokens: Mutex::default() }
    }

    /// The author of what the App writes.
    pub async fn login(&self, client: &ForgeClient<'_>) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Registration {
            slug: String,
        }
        let app: Registration = self.call(client, Method::GET, client.forge.address.route(["app"])).await?;
        Ok(format!("{}[bot]", app.slug))
    }

    pub async fn token(&self, client: &ForgeClient<'_>, repo: &str) -> Result<Arc<InstallationToken>, Failure> {
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
        }
        if let Some(token) = self.tokens.lock().await.get(&owner(repo)).filter(|token| token.is_fresh()) {
            return Ok(token.clone());
        }
        let address = &client.forge.address;
        let route = address.route(["repos"].into_iter().chain(repo.split('/')).chain(["installation"]));
        let installation: Installation =
            self.call(client, Method::GET, route).await.map_err(|failure| match failure.code {
                Code::Refused => client.refusal(format!("App {} is not installed on {repo}; install it", self.id)),
                _ => failure,
            })?;
        let route = address.route(["app", "installations", &installation.id.to_string(), "access_tokens"]);
        let token = Arc::new(self.call::<InstallationToken>(client, Method::POST, route).await?);
        self.tokens.lock().await.insert(owner(repo), Arc::clone(&token));
        Ok(token)
    }

    /// Drops a token that the forge no longer takes.
    pub async fn forget(&self, repo: &str) {
        self.tokens.lock().await.remove(&owner(repo));
    }

    /// Asking for a token twice does no harm, so that too counts as a read.
    async fn call<T: DeserializeOwned>(
        &self,
        client: &ForgeClient<'_>,
        method: Method,
        url: Url,
    ) -> Result<T, Failure> {
        let credentials = &client.forge.credentials;
        let (variable, pem) = credentials.load()?.named.into_iter().next().unwrap_or_default();
        let assertion = assertion(&self.id, &pem, SystemTime::now()).ok_or_else(|| {
            let connector = &client.forge.connector;
            let message = format!(
                "connector {connector} has an `app_id`, so {variable} must hold the App's private key: the whole text \
                 of the .pem file that GitHub gave"
            );
            Failure::new(Code::NotGranted, message)
        })?;
        let secrets = credentials.exchanged_for(&assertion)?;
        let request = Request { method, ..Request::get(url, APP_ACCOUNT) };
        client.parse(&request.url, client.json(&request, &secrets).await?.value)
    }
}

pub(super) fn owner(repo: &str) -> String {
    repo.split('/').next().unwrap_or_default().to_ascii_lowercase()
}

/// A JSON Web Token. GitHub takes ten minutes at most, and asks for a minute's allowance for clocks.
fn assertion(id: &str, pem: &str, now: SystemTime) -> Option<String> {
    let key = private_key(pem)?;
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let issuer = id.parse::<u64>().map_or_else(|_| json!(id), |number| json!(number));
    let claims = json!({"iat": now.saturating_sub(60), "exp": now + 540, "iss": issuer});
    let header = URL_SAFE_NO_PAD.encode(r#"{"alg":"RS256","typ":"JWT"}"#);
    let signed = format!("{header}.{}", URL_SAFE_NO_PAD.encode(claims.to_string()));
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

/// PKCS #1, as GitHub gives it, or PKCS #8. On its way into a variable, a line end often becomes `\n` or a space.
fn private_key(pem: &str) -> Option<RsaKeyPair> {
    let body = pem.split("-----").nth(2)?.replace("\\n", "").replace("\\r", "");
    let der = STANDARD.decode(body.split_whitespace().collect::<String>()).ok()?;
    RsaKeyPair::from_der(&der).or_else(|_| RsaKeyPair::from_pkcs8(&der)).ok()
}
