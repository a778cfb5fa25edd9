//! The inputs to reading a plan that do not come from its file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use baton_proto::{Blob, family::ChildTerms, plan::PlanFile, text};

/// What the command line adds to a plan's file.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The plan's name, if it has none.
    pub name: String,
    pub params: BTreeMap<String, String>,
    /// Replaces `defaults.image`.
    pub image: Option<String>,
    /// What was sealed for each [`crate::Attachment`]. Read without them, a plan tells which it needs, and must not be
    /// run.
    pub files: Option<BTreeMap<String, PlanFile>>,
    /// The content of each blob that [`crate::ParsedPlan::texts`] named. A plan that wants some, and was read without
    /// them, must not be run.
    pub texts: Option<BTreeMap<Blob, Vec<u8>>>,
    /// For validation only: a required parameter or file that was not given is no error. Such a plan must not be run.
    pub allow_missing_params: bool,
    /// The plan is to be stored as a trigger, so the parameters that its events fill have no value yet. Such a plan
    /// must not be run.
    pub is_trigger: bool,
    /// For a child: the parameters that hold some of an event's texts.
    pub text_params: BTreeSet<String>,
    pub stage: Stage,
}

/// When a plan is read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    /// Its files are being sealed, so `files` may lack some of its paths.
    Sealing,
    #[default]
    Submit,
    /// It starts as a child. Its lists and its own children were checked with its root, and are not read again.
    ChildStart,
}

impl Options {
    /// One reading with these, and a second with the texts that the first asks for, gives the child's plan.
    pub fn for_child(terms: &ChildTerms) -> Self {
        Self {
            name: Self::default_name(Path::new(&terms.path)),
            params: terms.params.clone(),
            text_params: terms.text_params.clone(),
            files: Some(terms.files.clone()),
            stage: Stage::ChildStart,
            ..Self::default()
        }
    }

    /// The file's name, or its folder's name if the file is just called `plan`.
    pub fn default_name(path: &Path) -> String {
        let name = path.file_stem().filter(|stem| *stem != "plan").or_else(|| path.parent()?.file_name());
        let name = name.map_or("plan".into(), |name| name.to_string_lossy());
        text::line(&name).chars().take(32).collect()
    }
}
