//! The files that a plan names with `{file: PATH}`. This crate opens none: the submitter seals them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use baton_proto::{
    Blob, NodeId,
    plan::{CheckInput, Node, PlanFile, TestList, wiring::LONGEST_SETTINGS},
    report::MOST_LIST_BYTES,
    text::quoted,
};
use indexmap::IndexMap;

use crate::{
    agent_home::{SETTINGS_FILES, refuse_exposed},
    diagnostic::{DiagnosticSink, Position},
    limits::{MAX_ATTACHED_BYTES, MAX_ATTACHED_FILES, MAX_HOME_FILES, MAX_PLAN_BYTES, MAX_PROMPT_BYTES},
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
    /// It is an agent's `home`, so it must be a folder.
    pub is_home: bool,
    /// Its text is a prompt, so it must be one file.
    pub is_prompt: bool,
    /// A node is given its bytes. Otherwise the resolved plan holds only its text.
    pub is_bound: bool,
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
            PlanFile::Folder(_) if self.is_prompt => "is a folder, and a prompt is one file".to_owned(),
            // In UTF-16 and with CRLF, a prompt can be this much longer than its text.
            PlanFile::File(file) if self.is_prompt && file.blob.size > 4 * MAX_PROMPT_BYTES as u64 => {
                format!("is larger than the limit of {} KiB for a prompt", MAX_PROMPT_BYTES >> 10)
            }
            PlanFile::File(_) if self.is_home => "is a file, and `home` is a folder".to_owned(),
            PlanFile::Folder(files) if self.is_home && files.len() > MAX_HOME_FILES => {
                format!("has more than the limit of {MAX_HOME_FILES} files for a `home`")
            }
            _ => return None,
        };
        Some(format!("{} {why}", quoted(&self.path)))
    }

    /// The files whose content the plan's reader needs.
    pub(crate) fn texts(&self, sealed: &PlanFile) -> Vec<Blob> {
        match sealed {
            PlanFile::File(file) if self.is_prompt => vec![file.blob],
            PlanFile::Folder(files) if self.is_home => {
                let settings = files.iter().filter(|(name, _)| SETTINGS_FILES.contains(&name.as_str()));
                settings.map(|(_, file)| file.blob).filter(|blob| blob.size <= LONGEST_SETTINGS).collect()
            }
            _ => Vec::new(),
        }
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
pub(crate) struct AttachmentPositions {
    positions: HashMap<String, Position>,
    prompts: BTreeSet<String>,
}

impl AttachmentPositions {
    pub fn note(&mut self, path: &str, at: Position) {
        self.positions.entry(path.to_owned()).or_insert(at);
    }

    pub fn note_prompt(&mut self, path: &str, at: Position) {
        self.note(path, at);
        self.prompts.insert(path.to_owned());
    }

    /// The paths that the finished nodes use.
    pub fn used_by(&self, nodes: &IndexMap<NodeId, Node>) -> Vec<Attachment> {
        let new = |path: &String| Attachment {
            path: path.clone(),
            is_list: false,
            is_hidden: false,
            is_home: false,
            is_prompt: self.prompts.contains(path),
            is_bound: false,
            at: self.positions[path],
        };
        let mut used: BTreeMap<_, _> = self.prompts.iter().map(|path| (path, new(path))).collect();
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
                let attachment = used.entry(path).or_insert_with(|| new(path));
                attachment.is_bound = true;
                attachment.is_list |= is_list;
                attachment.is_hidden |= is_hidden;
            }
            for home in node.agent().into_iter().flat_map(|work| work.agents()).filter_map(|it| it.home.as_ref()) {
                let attachment = used.entry(&home.path).or_insert_with(|| new(&home.path));
                attachment.is_bound = true;
                attachment.is_home = true;
            }
        }
        used.into_values().collect()
    }
}

/// Refuses a submission that does not bring just the files that its plan names. `used` is sorted by path.
pub(crate) fn check_sealed(used: &[Attachment], sealed: &BTreeMap<String, PlanFile>, report: &mut DiagnosticSink) {
    let mut tally = AttachmentTally::default();
    let mut text_bytes = 0u64;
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
        text_bytes += attachment.texts(file).iter().map(|blob| blob.size).sum::<u64>();
        if text_bytes > MAX_PLAN_BYTES as u64 {
            let message = format!("with its prompts, the plan passes the limit of {} MiB", MAX_PLAN_BYTES >> 20);
            return report.error(attachment.at, message);
        }
    }
    refuse_exposed(used, sealed, report);
    for path in sealed.keys().filter(|path| used.binary_search_by(|it| it.path.cmp(path)).is_err()) {
        report.error(Position::START, format!("the submission brings the file {}, which no node uses", quoted(path)));
    }
}
