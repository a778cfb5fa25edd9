//! Tells a webhook when a run ends or needs a person: at least once, and signed as Standard Webhooks specifies.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use baton_backends::{now, telemetry::Counter};
use baton_proto::{
    NodeId, Time,
    api::{RunSummary, WaitReason},
    run::{NodeIx, Phase, RunState},
    text, to_json,
};
use futures::{FutureExt as _, future::BoxFuture};
use reqwest::Url;
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::Instant};

use super::{
    lifecycle::{Duty, Remaining, SweepResult, Wakeup},
    webhook_error::DeliveryError,
};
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

    /// The call that a commit which changed these nodes must queue, if any. A family ends once, with its root, and each
    /// wait is told by the run whose own node waits.
    pub(crate) fn call_for(&self, state: &RunState, changed: &BTreeSet<NodeIx>) -> Option<WebhookCall> {
        let waiter = |node: &NodeIx| match state.phase(*node) {
            _ if state.child(*node).is_some() => None,
            Phase::Waiting(reason) => Some(WaitingNode { node: state.name(*node).clone(), reason: *reason }),
            _ => None,
        };
        let mut waiters = changed.iter().filter_map(waiter);
        let waiting: Vec<WaitingNode> = waiters.by_ref().take(MAX_NAMED_NODES).collect();
        let kind = match state.status().has_ended() {
            true if state.started_by().is_some() => return None,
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
        let response = request.body(body).send().await.map_err(|error| DeliveryError::Request(error.without_url()))?;
        if response.status().is_success() { Ok(()) } else { Err(DeliveryError::of(response).await) }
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
    let node = run.parent_node.as_ref().map(|node| format!(", for {node}")).unwrap_or_default();
    let mut sentence = text::line(&format!("Baton run {} ({}{node}){fixture} {what}", run.id, run.name));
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
    dropped: Counter,
    /// A `Retry-After` is about the receiver, and so holds back all calls.
    quiet_until: Mutex<Instant>,
    /// When the earliest call is due, by the steady clock and as it is stored.
    next_due: Mutex<Option<(Instant, Time)>>,
}

impl WebhookDuty {
    pub fn new(webhook: &Webhook, store: &Store) -> Self {
        let dropped = Counter::new("baton.webhook.dropped", "Calls of the webhook that were given up");
        dropped.add(0.0, &[]);
        Self {
            webhook: webhook.clone(),
            store: store.clone(),
            dropped,
            quiet_until: Mutex::new(Instant::now()),
            next_due: Mutex::default(),
        }
    }

    async fn deliver_due(&self) -> SweepResult {
        loop {
            let mut calls = self.store.next_calls().await?;
            let started = now();
            let expected = self.next_due.lock().await.filter(|(at, _)| *at <= Instant::now());
            let is_parked = |(call, due): &(WebhookCall, Time)| {
                *due > started.after(MIN_RETRY_DELAY)
                    && (call.made_at > started || expected.is_some_and(|(_, time)| time == *due))
            };
            if calls.iter().any(is_parked) {
                // The clock has been set back.
                self.store.make_calls_due(started).await?;
                calls = self.store.next_calls().await?;
            }
            let quiet_for = self.quiet_until.lock().await.duration_since(Instant::now());
            match calls.first() {
                None => return Ok(Remaining::Nothing),
                Some(_) if !quiet_for.is_zero() => return Ok(Remaining::DueIn(quiet_for)),
                Some((_, due)) if *due > started => {
                    let mut next_due = self.next_due.lock().await;
                    let known = next_due.filter(|(_, time)| time == due);
                    let (at, _) = next_due.insert(known.unwrap_or((Instant::now() + due.since(started), *due)));
                    return Ok(Remaining::DueIn(at.duration_since(Instant::now()).min(due.since(started))));
                }
                Some(_) => {}
            }
            let due = calls.iter().filter(|(_, due)| *due <= started);
            let deliveries: Vec<_> = due.map(|(call, _)| self.deliver(call)).collect();
            futures::future::try_join_all(deliveries).await?;
        }
    }

    async fn deliver(&self, call: &WebhookCall) -> Result<(), StoreError> {
        let Err(error) = self.webhook.send(call).await else { return self.store.remove_call(call).await };
        let age = now().since(call.made_at);
        if error.is_permanent() || age > GIVE_UP_AFTER {
            let why = if error.is_permanent() { "refuses this call for good" } else { "has failed for three days" };
            tracing::error!(id = call.id, %error, "the webhook {why}, so the call is dropped; check webhook.url and its receiver");
            self.dropped.add(1.0, &[]);
            return self.store.remove_call(call).await;
        }
        let asked = error.retry_after().unwrap_or_default();
        let mut quiet_until = self.quiet_until.lock().await;
        *quiet_until = (*quiet_until).max(Instant::now() + asked);
        drop(quiet_until);
        tracing::warn!(id = call.id, %error, "the webhook failed; it will be called again");
        self.store.reschedule_call(call, now().after(age.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY).max(asked))).await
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
