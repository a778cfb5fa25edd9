//! The files that a plan names with `{file: PATH}`. This crate opens none: the submitter seals them.

use std::collections::{BTreeMap, HashMap};

use baton_proto::{
    NodeId,
    plan::{CheckInput, Node, PlanFile, TestList},
    report::MOST_LIST_BYTES,
    text::quoted,
};
use indexmap::IndexMap;

use crate::{
    diagnostic::{DiagnosticSink, Position},
    limits::{MAX_ATTACHED_BYTES, MAX_ATTACHED_FILES},
};

/// A path that the plan names, and where it first does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    /// As written: relative to the plan.
    pub path: String,
    /// It is a list of tests, so it must be one file.
    pub is_list: bool,
    /// A `hidden` check uses it, so no agent may find it in the source.
    pub is_hidden: bool,
    pub at: Position,
}

impl Attachment {
    /// Why the plan cannot use what was sealed for this path, if it cannot.
    pub fn refusal(&self, sealed: &PlanFile) -> Option<String> {
        let why = match sealed {
            PlanFile::Folder(_) if self.is_list => "is a folder, and a list of tests is one file".to_owned(),
            PlanFile::Folder(files) if files.is_empty() => "is a folder with no file".to_owned(),
            PlanFile::File(file) if self.is_list && file.blob.size > MOST_LIST_BYTES => {
                format!("is larger than the limit of {} MiB for a list of tests", MOST_LIST_BYTES >> 20)
            }
            _ => return None,
        };
        Some(format!("{} {why}", quoted(&self.path)))
    }
}

/// Counts a plan's files against their limits.
#[derive(Debug, Default)]
pub struct AttachmentTally {
    files: usize,
    bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "together, the plan's files pass the limit of {MAX_ATTACHED_FILES} files and {} GiB; put large data in the source \
     or an image",
    MAX_ATTACHED_BYTES >> 30
)]
pub struct TooMuchAttached;

impl AttachmentTally {
    pub fn add(&mut self, size: u64) -> Result<(), TooMuchAttached> {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(size);
        if self.files > MAX_ATTACHED_FILES || self.bytes > MAX_ATTACHED_BYTES { Err(TooMuchAttached) } else { Ok(()) }
    }
}

#[derive(Default)]
pub(crate) struct AttachmentPositions(HashMap<String, Position>);

impl AttachmentPositions {
    pub fn note(&mut self, path: &str, at: Position) {
        self.0.entry(path.to_owned()).or_insert(at);
    }

    /// The paths that the finished nodes use.
    pub fn used_by(&self, nodes: &IndexMap<NodeId, Node>) -> Vec<Attachment> {
        let mut used = BTreeMap::new();
        for node in nodes.values() {
            let given = node.files.values().map(|path| (path, false, false));
            let checked = node.verify.iter().flat_map(|verify| {
                let inputs = verify.needs.values().filter_map(|input| match input {
                    CheckInput::File(path) => Some((path, false, verify.hidden)),
                    _ => None,
                });
                let lists = verify.lists.values().filter_map(|list| match list {
                    TestList::File(path) => Some((path, true, verify.hidden)),
                    _ => None,
                });
                inputs.chain(lists)
            });
            for (path, is_list, is_hidden) in given.chain(checked) {
                let new = || Attachment { path: path.clone(), is_list, is_hidden, at: self.0[path] };
                let attachment = used.entry(path).or_insert_with(new);
                attachment.is_list |= is_list;
                attachment.is_hidden |= is_hidden;
            }
        }
        used.into_values().collect()
    }
}

/// Refuses a submission that does not bring just the files that its plan names. `used` is sorted by path.
pub(crate) fn check_sealed(used: &[Attachment], sealed: &BTreeMap<String, PlanFile>, report: &mut DiagnosticSink) {
    let mut tally = AttachmentTally::default();
    for attachment in used {
        let Some(file) = sealed.get(&attachment.path) else {
            let message = format!("the submission does not bring the file {}", quoted(&attachment.path));
            report.hinted(attachment.at, message, "upload it and name it in `files`, as `baton run` does");
            continue;
        };
        if let Some(why) = attachment.refusal(file) {
            report.error(attachment.at, why);
        }
        if let Err(error) = file.blobs().into_iter().try_for_each(|blob| tally.add(blob.size)) {
            return report.error(attachment.at, error.to_string());
        }
    }
    for path in sealed.keys().filter(|path| used.binary_search_by(|it| it.path.cmp(path)).is_err()) {
        report.error(Position::START, format!("the submission brings the file {}, which no node uses", quoted(path)));
    }
}
