//! What the HTTP API sends and takes. Nothing else in this crate depends on it.

mod bodies;
mod view;

pub use bodies::*;

pub use crate::{NodeStatus, RunStatus, Verb, WaitReason, run::AttemptView};
