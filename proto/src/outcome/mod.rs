//! What an attempt reports.

mod check;
mod parts;
mod stored;
mod typed;

pub use check::*;
pub use parts::*;
pub use stored::{MixedOutcome, StoredOutcome};
pub use typed::*;
