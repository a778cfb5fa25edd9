//! The database, PostgreSQL or SQLite, through one set of statements.

mod anchors;
mod batch;
mod cached;
mod connection;
mod database;
mod error;
mod family;
mod leadership;
mod list;
mod pages;
mod postgres;
mod read;
mod refusal;
mod retention;
mod rotation;
mod schema;
mod set_aside;
mod signatures;
mod suitability;
mod tokens;
mod usage;
mod webhook;
mod write;

pub use batch::{Epoch, RunWrite, WebhookCall};
pub use cached::CachedResults;
pub use database::{Store, check_connection};
pub use error::StoreError;
pub use leadership::LeaderRow;
pub use list::RunFilter;
pub use refusal::RefusedWrite;
pub use rotation::{Countersigned, Rotation, RotationError};

#[cfg(test)]
pub(crate) mod tests;
