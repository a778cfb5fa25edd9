//! A resolved plan, as a run's log holds it. The crate `baton-plan` reads the files that users write.

mod agent;
mod baseline;
mod bounds;
mod cache;
mod check;
mod child;
mod condition;
mod connector;
mod harness;
mod item_file;
mod model;
mod service;
mod template;
pub mod wiring;
mod writes;

pub use agent::*;
pub(crate) use baseline::names_variable;
pub use bounds::{Bounds, ChangedPaths};
pub use cache::Cache;
pub use check::{CheckInput, ListKey, TestList, Verify};
pub use child::{ChildFile, ChildPlan, MAX_NESTING, given_file_key};
pub use condition::When;
pub use connector::*;
pub use harness::{HARNESS, Harness, ProtectedFiles};
pub use item_file::ITEM_FILE_VARIABLE;
pub use model::*;
pub use service::Service;
pub use template::{BadEntries, Template, Values, param_variable};
pub use writes::{BadGlob, Writes, globs};
