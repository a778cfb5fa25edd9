//! A run's state, as the fold of its log. The coordinator, recovery and the verifier all go through these rules.
//!
//! Each part of the state has its own module and private fields, and knows nothing of the whole. `state` holds the
//! parts. `rules` says whether an event is legal, and changes nothing. `advance` then applies it, and cannot fail.

// The parts.
mod attempts;
mod budget;
mod caveats;
mod checks;
mod children;
mod contracts;
mod definition;
mod fan_out;
mod grants;
mod graph;
mod limits;
mod nodes;
mod retry;
mod rounds;
mod shared_lists;
mod tree_uses;
mod violation;

// The whole.
mod advance;
mod allowance;
mod attempt_events;
mod binding;
mod cache;
mod check_binding;
mod child_caveats;
mod child_events;
mod child_rules;
mod conditions;
mod effects;
mod ending;
mod funds;
mod instances;
mod item_results;
mod lineage;
mod manifests;
mod replay;
mod rerun;
mod results;
mod rules;
mod skipped_work;
mod state;
mod transitions;
mod weaknesses;

pub use attempts::AttemptView;
pub use children::Child;
pub use funds::Funds;
pub use item_results::ItemResult;
pub use nodes::{Live, NodeIx, Phase};
pub use replay::{ReplayError, StoredLine};
pub use shared_lists::BoundLists;
pub use state::RunState;
pub use violation::Violation;

#[cfg(test)]
pub(crate) mod tests;
