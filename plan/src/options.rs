//! The inputs to reading a plan that do not come from its file.

use std::collections::BTreeMap;

use baton_proto::{Blob, plan::PlanFile};

/// What the command line adds to a plan's file.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The plan's name, if it has none.
    pub name: String,
    pub params: BTreeMap<String, String>,
    /// Replaces `defaults.image`.
    pub image: Option<String>,
    /// What was sealed for each `{file: PATH}`. Read without them, a plan tells which it needs, and must not be run.
    pub files: Option<BTreeMap<String, PlanFile>>,
    /// The content of each blob that [`crate::ParsedPlan::texts`] named. A plan that wants some, and was read without
    /// them, must not be run.
    pub texts: Option<BTreeMap<Blob, Vec<u8>>>,
    /// For validation only: a required parameter that was not given is no error. Such a plan must not be run.
    pub allow_missing_params: bool,
}
