//! What a coordinator is started with.

use std::time::Duration;

use baton_backends::{Blobs, Bus, ServerTls};

use crate::{
    duties::{Anchoring, Webhook},
    keys::Keys,
    mode::Mode,
    triggers::DeliverySecret,
};

pub struct Config {
    /// `postgres://...`, or `sqlite://` and a path, which is created if it is missing.
    pub database_url: String,
    pub bus: Bus,
    pub blobs: Blobs,
    pub keys: Keys,
    /// The administrator's token. It also enrols workers.
    pub token: String,
    pub lease: Duration,
    pub mode: Mode,
    pub security: Security,
    pub webhook: Option<Webhook>,
}

#[derive(Clone, Default)]
pub struct Security {
    /// Refuses an approval from the token that submitted the run.
    pub forbid_self_approval: bool,
    /// TLS for the listener that the coordinator is started with.
    pub tls: Option<ServerTls>,
    pub anchors: Option<Anchoring>,
    /// Without it, the coordinator takes no deliveries from forges.
    pub delivery_secret: Option<DeliverySecret>,
}
