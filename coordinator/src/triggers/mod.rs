//! Starts runs with no person at a terminal.
//!
//! The `registry` keeps the triggers. A tick, or a delivery that has passed through the `inbox` and the `matcher`,
//! becomes an occasion, and the `starter` starts one run for each. The leader's duties drive both.

mod filter;
mod forge_client;
mod inbox;
mod matcher;
mod occasions;
mod payload;
mod registry;
mod rounds;
mod starter;
mod values;

pub use forge_client::ForgeClient;
pub use inbox::{DeliveryError, DeliverySecret, Envelope, Inbox, MAX_DELIVERY_BYTES, ShortSecret};
pub use matcher::{Matcher, Progress};
pub use registry::Registry;
pub use starter::{Occasion, Starter, TriggerError};
