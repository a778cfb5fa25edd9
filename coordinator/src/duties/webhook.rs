//! Tells a webhook when a run ends or needs a person: at least once, and signed as Standard Webhooks specifies.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use baton_backends::now;
use baton_proto::{
    NodeId, Time,
    api::{RunSummary, WaitReason},
    run::{NodeIx, Phase, RunState},
    text, to_json,
};
use futures::{FutureExt as _, future::BoxFuture};
use reqwest::{StatusCode, Url};
use ring::hmac;
use serde::{Deserialize, Serialize};

use super::lifecycle::{Duty, Remaining, SweepResult, Wakeup};
use crate::store::{Store, StoreError, WebhookCall};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
const MAX_NAMED_NODES: usize = 50;
const MAX_SLACK_CAVEATS: usize = 10;
const MIN_SECRET_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WebhookFormat {
    Json,
    Slack,
}

/// Each message names a setting, and never quotes its value.
#[derive(Debug, thiserror::Error)]
pub enum WebhookSettingError {
    #[error("webhook.url must be an http:// or https:// URL")]
    BadUrl,
    #[error("webhook.console_url must be an http:// or https:// URL")]
    BadConsoleUrl,
    #[error("after whsec_, webhook.secret must be base64")]
    SecretNotBase64,
    #[error("webhook.secret must have at least {MIN_SECRET_BYTES} bytes")]
    SecretTooShort,
    #[error("webhook.url is https://, and this machine has no CA certificates")]
    NoCertificates,
}

#[derive(Debug, thiserror::Error)]
enum DeliveryError {
    #[error(transparent)]
    Payload(#[from] serde_json::Error),
    /// The URL must be taken out of this error, since it may be a secret.
    #[error(transparent)]
    Request(reqwest::Error),
    #[error("it answered {0}")]
    Refused(StatusCode),
}

/// This type has no `Debug`, because a Slack URL is itself a secret.
#[derive(Clone)]
pub struct Webhook {
    url: Url,
    key: hmac::Key,
    format: WebhookFormat,
    console: Option<Url>,
    http: reqwest::Client,
}

#[derive(Debug, Serialize, Deserialize)]
struct WebhookPayload {
    #[serde(rename = "type")]
    kind: PayloadKind,
    run: RunSummary,
    /// The first of the nodes that have just begun to wait.
    waiting: Vec<WaitingNode>,
    /// How many more of them there are.
    more_waiting: usize,
    link: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
enum PayloadKind {
    #[serde(rename = "run.ended")]
    Ended,
    #[serde(rename = "run.waiting")]
    Waiting,
}

#[derive(Debug, Serialize, Deserialize)]
struct WaitingNode {
    node: NodeId,
    reason: WaitReason,
}

impl Webhook {
    pub fn new(
        url: &str,
        secret: &str,
        format: WebhookFormat,
        console: Option<&str>,
    ) -> Result<Self, WebhookSettingError> {
        let web = |url: &str| Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = web(url).ok_or(WebhookSettingError::BadUrl)?;
        let console = console.map(|url| web(url).ok_or(WebhookSettingError::BadConsoleUrl)).transpose()?;
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| WebhookSettingError::SecretNotBase64)?,
            None => secret.as_bytes().to_vec(),
        };
        if key.len() < MIN_SECRET_BYTES {
            return Err(WebhookSettingError::SecretTooShort);
        }
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
        if url.scheme() == "http" {
            // Loading the system's authorities fails where there are none.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|_| WebhookSettingError::NoCertificates)?;
        Ok(Self { url, key: hmac::Key::new(hmac::HMAC_SHA256, &key), format, console, http })
    }

    /// The call that a commit which changed these nodes must queue, if any.
    pub(crate) fn call_for(&self, state: &RunState, changed: &BTreeSet<NodeIx>) -> Option<WebhookCall> {
        let waiter = |node: &NodeIx| match state.phase(*node) {
            Phase::Waiting(reason) => Some(WaitingNode { node: state.name(*node).clone(), reason: *reason }),
            _ => None,
        };
        let mut waiters = changed.iter().filter_map(waiter);
        let waiting: Vec<WaitingNode> = waiters.by_ref().take(MAX_NAMED_NODES).collect();
        let kind = match state.status().has_ended() {
            true => PayloadKind::Ended,
            false if waiting.is_empty() => return None,
            false => PayloadKind::Waiting,
        };
        let link = self
            .console
            .as_ref()
            .map(|url| format!("{}/console/runs/{}", url.as_str().trim_end_matches('/'), state.id()));
        let payload = WebhookPayload { kind, run: state.summary(), waiting, more_waiting: waiters.count(), link };
        Some(WebhookCall { id: format!("{}-{}", state.id(), state.size()), payload: to_json(&payload), made_at: now() })
    }

    async fn send(&self, call: &WebhookCall) -> Result<(), DeliveryError> {
        let body = match self.format {
            WebhookFormat::Slack => slack_body(&serde_json::from_str(&call.payload)?),
            WebhookFormat::Json => call.payload.clone(),
        };
        let seconds = (now().0 / 1000).to_string();
        let signature = hmac::sign(&self.key, format!("{}.{seconds}.{body}", call.id).as_bytes());
        let request = self.http.post(self.url.clone()).header("content-type", "application/json");
        let request = request.header("webhook-id", &call.id).header("webhook-timestamp", seconds);
        let request = request.header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
        let status =
            request.body(body).send().await.map_err(|error| DeliveryError::Request(error.without_url()))?.status();
        if status.is_success() { Ok(()) } else { Err(DeliveryError::Refused(status)) }
    }

    /// Gives the time of the next try, if there is to be one.
    async fn try_once(&self, call: &WebhookCall) -> Option<Time> {
        let error = self.send(call).await.err()?.to_string();
        let age = now().since(call.made_at);
        if age > GIVE_UP_AFTER {
            tracing::error!(id = call.id, error, "the webhook has failed for three days; this call is given up");
            return None;
        }
        tracing::warn!(id = call.id, error, "the webhook failed; it will be called again");
        Some(now().after(age.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY)))
    }
}

/// Names are escaped, so that none can become a link or a mention.
fn slack_body(WebhookPayload { run, waiting, more_waiting, link, .. }: &WebhookPayload) -> String {
    let mut nodes: Vec<String> = waiting.iter().map(|waiter| format!("{} ({})", waiter.node, waiter.reason)).collect();
    nodes.extend((*more_waiting > 0).then(|| format!("and {more_waiting} more")));
    let what = if nodes.is_empty() {
        format!("ended as {}", run.standing())
    } else {
        format!("needs a person: {}", nodes.join(", "))
    };
    let fixture = if run.fixture { " [fixture]" } else { "" };
    let mut sentence = text::line(&format!("Baton run {} ({}){fixture} {what}", run.id, run.name));
    let caveats = run.caveats.as_deref().unwrap_or_default();
    let (named, more) = caveats.split_at(caveats.len().min(MAX_SLACK_CAVEATS));
    sentence.extend(named.iter().map(|caveat| text::line(&format!("Caveat {caveat}"))).map(|line| format!("\n{line}")));
    sentence.extend((!more.is_empty()).then(|| format!("\nand {} more caveats", more.len())));
    let sentence = sentence.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let link = link.as_ref().map(|link| format!("\n{link}")).unwrap_or_default();
    to_json(&serde_json::json!({"text": sentence + &link, "mrkdwn": false}))
}

pub struct WebhookDuty {
    webhook: Webhook,
    store: Store,
}

impl WebhookDuty {
    pub fn new(webhook: &Webhook, store: &Store) -> Self {
        Self { webhook: webhook.clone(), store: store.clone() }
    }

    async fn deliver_due(&self) -> SweepResult {
        loop {
            let calls = self.store.next_calls().await?;
            let started = now();
            match calls.first() {
                None => return Ok(Remaining::Nothing),
                Some((_, due)) if *due > started => return Ok(Remaining::DueIn(due.since(started))),
                Some(_) => {}
            }
            let due = calls.iter().filter(|(_, due)| *due <= started);
            let deliveries: Vec<_> = due.map(|(call, _)| self.deliver(call)).collect();
            futures::future::try_join_all(deliveries).await?;
        }
    }

    async fn deliver(&self, call: &WebhookCall) -> Result<(), StoreError> {
        match self.webhook.try_once(call).await {
            Some(due_at) => self.store.reschedule_call(call, due_at).await,
            None => self.store.remove_call(call).await,
        }
    }
}

impl Duty for WebhookDuty {
    fn wakes_on(&self) -> Wakeup {
        Wakeup::WebhookQueued
    }

    fn sweep(&self) -> BoxFuture<'_, SweepResult> {
        self.deliver_due().boxed()
    }

    fn failure_message(&self) -> &'static str {
        "cannot read the webhook's calls"
    }

    fn exit_warning(&self) -> &'static str {
        "the webhook has not taken every call; the next run or `baton serve` tries again"
    }
}
