//! What an attempt reports.

mod change;
mod check;
mod isolation;
mod parts;
mod stored;
mod typed;

pub use change::{Change, ChangeCounter};
pub use check::*;
pub use isolation::{ContainerLimit, Isolation, ServiceImage};
pub use parts::*;
pub use stored::{MixedOutcome, StoredOutcome};
pub use typed::*;
