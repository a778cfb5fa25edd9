//! Baton's formats and rules. Nothing here does IO or reads a clock, so execution, recovery and audit share it.
//!
//! The crate is internal to Baton. The formats are stable, and its Rust interface is not.

pub mod abilities;
pub mod api;
mod approver;
pub mod cache;
mod caveat;
mod checkout;
mod diagnostic;
pub mod effect;
mod failure;
pub mod family;
pub mod forge;
pub mod gate;
pub mod gc;
pub mod handoff;
mod history;
mod id;
pub mod items;
pub mod leases;
pub mod log;
mod manifest_lists;
pub mod merge;
pub mod message;
mod outcome;
pub mod plan;
pub mod records;
pub mod report;
pub mod run;
pub mod seal;
mod status;
mod task;
pub mod text;
pub mod token;
mod tree;
pub mod trigger;
mod usage;
pub mod verify;
mod version;
pub mod wire;

pub use approver::{Approver, NameProof};
pub use caveat::{Caveat, CaveatCode, UnknownCaveat};
pub use checkout::{AutoCrlf, Checkout};
pub use diagnostic::Diagnostic;
pub use failure::{Code, Failure};
pub use history::{History, HistoryDepth};
pub use id::*;
pub use manifest_lists::{ListsError, ManifestLists};
pub use outcome::*;
pub use status::{NodeStatus, RunStatus, Verb, WaitReason};
pub use task::*;
pub use tree::{Source, Tree};
pub use usage::{Amount, Spend, Usage};
pub use version::{Level, UnsupportedVersion, Version};

/// JSON on one line, for Baton's own types.
pub fn to_json<T: serde::Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).expect("Baton's types have text keys and no serialiser that can fail")
}

/// Checks the UTF-8 once, which costs far less than checking each key and each string by itself.
pub(crate) fn parse_json<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(bytes).map_err(<serde_json::Error as serde::de::Error>::custom)?)
}

/// For counts that are stored only if they are not zero.
pub(crate) fn is_zero(count: &u32) -> bool {
    *count == 0
}
