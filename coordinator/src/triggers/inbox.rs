//! Takes a forge's delivery: checks its signature, reads it and stores it for the leader. A standby does that too.

use std::{str::FromStr, sync::Arc};

use baton_backends::now;
use baton_proto::{
    Digest,
    api::{DeliveryReceipt, PassReason},
    to_json,
};
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{
    payload::{ForgeEvent, Malformed, short},
    starter::Pass,
};
use crate::store::{InboxRow, Store, StoreError};

pub const MAX_DELIVERY_BYTES: usize = 2 << 20;
const MIN_SECRET_BYTES: usize = 20;
const MAX_PENDING: u64 = 10_000;

#[derive(Debug, thiserror::Error)]
#[error(
    "coordinator.delivery_secret must have at least {MIN_SECRET_BYTES} bytes; make one with `openssl rand -hex 32`"
)]
pub struct ShortSecret;

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("this coordinator takes no deliveries; set coordinator.delivery_secret, and give the webhook the same")]
    NoSecret,
    #[error("X-Hub-Signature-256 is missing or wrong; the webhook's secret must be coordinator.delivery_secret")]
    BadSignature,
    #[error("the header X-GitHub-Event or X-Gitea-Event is missing")]
    NoEvent,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("{MAX_PENDING} deliveries are waiting for a leader or a worker; send this one again later")]
    Full,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What forges sign their deliveries with.
#[derive(Clone)]
pub struct DeliverySecret(hmac::Key);

impl FromStr for DeliverySecret {
    type Err = ShortSecret;

    fn from_str(text: &str) -> Result<Self, ShortSecret> {
        let is_long = text.len() >= MIN_SECRET_BYTES;
        is_long.then(|| Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()))).ok_or(ShortSecret)
    }
}

impl DeliverySecret {
    /// Compares in constant time.
    fn has_signed(&self, bytes: &[u8], hex: &str) -> bool {
        Digest::from_hex(hex).is_ok_and(|tag| hmac::verify(&self.0, bytes, &tag.0).is_ok())
    }

    fn sign(&self, bytes: &[u8]) -> String {
        hmac::sign(&self.0, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// What a request says besides its body. None of it is signed.
pub struct Envelope<'a> {
    pub connector: &'a str,
    pub event: Option<&'a str>,
    pub id: Option<&'a str>,
    pub signature: Option<&'a str>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Delivery {
    pub id: Option<String>,
    pub event: ForgeEvent,
}

pub struct Inbox {
    store: Store,
    secret: Option<DeliverySecret>,
    arrived: Notify,
}

impl Inbox {
    pub fn new(store: &Store, secret: Option<DeliverySecret>) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), secret, arrived: Notify::new() })
    }

    pub fn is_open(&self) -> bool {
        self.secret.is_some()
    }

    /// Completes when this coordinator has stored a delivery since the last call.
    pub async fn arrival(&self) {
        self.arrived.notified().await;
    }

    /// Nothing is read or stored before the signature holds.
    pub async fn receive(&self, envelope: Envelope<'_>, body: &[u8]) -> Result<DeliveryReceipt, DeliveryError> {
        let Envelope { connector, event, id, signature } = envelope;
        let secret = self.secret.as_ref().ok_or(DeliveryError::NoSecret)?;
        if !signature.and_then(|text| text.strip_prefix("sha256=")).is_some_and(|hex| secret.has_signed(body, hex)) {
            return Err(DeliveryError::BadSignature);
        }
        let name = event.ok_or(DeliveryError::NoEvent)?;
        let id = id.map(short);
        let digest = Digest::of(body).to_string();
        let pass_over = async |pass: Pass, what: String| {
            let why = Some(pass.why.clone());
            self.store.note_passed_over(&pass.note(None, id.as_deref(), &what), &digest).await?;
            Ok(DeliveryReceipt { accepted: false, why })
        };
        let unread = format!("event {} at {connector}", short(name));
        let event = match ForgeEvent::read(name, body) {
            Ok(Some(event)) => event,
            Ok(None) => {
                return pass_over(Pass::new(PassReason::NoTrigger, "it is of no kind that starts a run"), unread).await;
            }
            Err(why) => return pass_over(Pass::new(PassReason::Malformed, &why), unread).await.and(Err(why.into())),
        };
        if self.store.count_pending_deliveries().await? >= MAX_PENDING {
            return Err(DeliveryError::Full);
        }
        let what = event.describe();
        let pending = to_json(&Delivery { id: id.clone(), event });
        let mut row = InboxRow {
            connector: connector.to_owned(),
            digest: digest.clone(),
            received_at: now(),
            pending,
            mac: String::new(),
        };
        row.mac = secret.sign(statement(&row).as_bytes());
        if !self.store.add_delivery(&row).await? {
            return pass_over(Pass::new(PassReason::Repeated, "this very body has come before"), what).await;
        }
        self.arrived.notify_one();
        Ok(DeliveryReceipt { accepted: true, why: None })
    }

    /// What a stored row says, unless no holder of the secret wrote it.
    pub(super) fn open(&self, row: &InboxRow) -> Option<Delivery> {
        let is_signed = self.secret.as_ref()?.has_signed(statement(row).as_bytes(), &row.mac);
        serde_json::from_str(&row.pending).ok().filter(|_| is_signed)
    }
}

/// It is no JSON object, so its signature is not that of any body that could be read.
fn statement(InboxRow { connector, digest, received_at, pending, mac: _ }: &InboxRow) -> String {
    to_json(&(connector, digest, received_at, pending))
}
