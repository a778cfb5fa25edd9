//! The database, PostgreSQL or SQLite, through one set of statements.

mod anchors;
mod batch;
mod cached;
mod connection;
mod database;
mod deliveries;
mod endorsed;
mod error;
mod family;
mod firings;
mod leadership;
mod list;
mod pages;
mod postgres;
mod pushed;
mod read;
mod refusal;
mod replay;
mod retention;
mod rotation;
mod schema;
mod set_aside;
mod signatures;
mod suitability;
mod tokens;
mod triggers;
mod usage;
mod webhook;
mod write;

pub use batch::{Epoch, RunWrite, WebhookCall};
pub use cached::CachedResults;
pub use database::{Store, check_connection};
pub use deliveries::InboxRow;
pub use error::StoreError;
pub use leadership::LeaderRow;
pub use list::RunFilter;
pub use pushed::PushedCommit;
pub use refusal::RefusedWrite;
pub use rotation::{Countersigned, Rotation, RotationError};
pub use triggers::{StoredTrigger, TriggerRecord};

#[cfg(test)]
pub(crate) mod tests;
