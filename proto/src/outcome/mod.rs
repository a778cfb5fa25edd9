//! What an attempt reports.

mod parts;
mod stored;
mod typed;

pub use parts::*;
pub use stored::{MixedOutcome, StoredOutcome};
pub use typed::*;
