//! Reads the plans that users write, and resolves them into the form that a run keeps.
//!
//! This crate is internal to Baton, and has no stable interface.
//!
//! Bytes become a tree (`yaml`), the tree becomes the file's types (`decode`, `keys`, `file`, `scalar`), and those
//! become nodes (`node`, `kind`, `each`, `settings`, `work`, `check`, `inputs`). `graph` links them, and the steps that
//! look along the edges finish the [`baton_proto::plan::Plan`] (`pushes`, `member_writes`, `baselines`). Each stage
//! reports all that it finds, and runs only if the stage before found nothing, so that one mistake gives one error.
//!
//! A `plan` node's child goes through the same stages (`child`), with what its parent fixes (`reading`).

mod agent_args;
mod agent_file;
mod agent_home;
mod agents;
mod attachments;
mod baselines;
mod check;
mod check_file;
mod child;
mod conditions;
mod decode;
mod default_links;
mod diagnostic;
mod each;
mod effect;
mod entry;
mod event_texts;
mod exposure;
mod file;
mod graph;
mod inputs;
mod keys;
mod kind;
mod limits;
mod linked;
mod lists;
mod member_writes;
mod missed_change;
mod node;
mod on;
mod on_file;
mod options;
pub mod pangolin;
mod params;
mod preflight;
mod prompts;
mod pushes;
mod reading;
mod records;
mod reference;
mod resolve;
mod resolver;
mod sandbox;
mod sandbox_file;
mod scalar;
mod scalar_error;
mod schedule;
mod settings;
mod size;
mod source;
#[cfg(test)]
mod tests;
mod variables;
mod version;
mod work;
mod yaml;

pub use attachments::{Attachment, AttachmentTally, TooMuchAttached};
pub use diagnostic::{Diagnostic, Diagnostics, Position};
pub use file::schema;
pub use limits::{MAX_FILE_BYTES, MAX_NODES, MAX_PLAN_BYTES};
pub use options::{Options, Stage};
pub use resolve::{ParsedPlan, parse};
pub use schedule::{Schedule, ScheduleError};
pub use source::{PlanSource, SourceSpec};
