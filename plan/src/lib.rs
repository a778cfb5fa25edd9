//! Reads the plans that users write, and resolves them into the form that a run keeps.
//!
//! This crate is internal to Baton, and has no stable interface.
//!
//! Bytes become a tree (`yaml`), the tree becomes the file's types (`decode`, `keys`, `file`, `scalar`), and those
//! become a [`baton_proto::plan::Plan`] (`resolve`, `node`, `kind`, `each`, `settings`, `work`, `graph`). Each stage
//! reports all that it finds, and runs only if the stage before found nothing, so that one mistake gives one error.

mod decode;
mod diagnostic;
mod each;
mod file;
mod graph;
mod keys;
mod kind;
mod limits;
mod node;
mod options;
pub mod pangolin;
mod params;
mod resolve;
mod resolver;
mod scalar;
mod scalar_error;
mod settings;
#[cfg(test)]
mod tests;
mod variables;
mod work;
mod yaml;

pub use diagnostic::{Diagnostic, Diagnostics};
pub use file::schema;
pub use limits::{MAX_FILE_BYTES, MAX_NODES, MAX_PLAN_BYTES};
pub use options::Options;
pub use resolve::{ParsedPlan, PlanSource, SourceSpec, parse};
