//! The files that a plan and its children name. This crate opens none: the submitter seals them.

use std::collections::{BTreeMap, HashMap};

use baton_proto::{
    Blob, NodeId,
    plan::{CheckInput, Node, PlanFile, TestList, Verify, wiring::LONGEST_SETTINGS},
    records,
    report::MOST_LIST_BYTES,
    text::quoted,
};
use indexmap::IndexMap;

use crate::{
    agent_home::{SETTINGS_FILES, refuse_exposed},
    diagnostic::{Diagnostic, DiagnosticSink, Position},
    entry,
    limits::{
        MAX_ATTACHED_BYTES, MAX_ATTACHED_FILES, MAX_FILE_BYTES, MAX_HOME_FILES, MAX_PLAN_BYTES, MAX_PROMPT_BYTES,
    },
    options::Stage,
    reading::Reading,
};

/// A file that a plan names, and where it first does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    /// Its key in the submission's `files`.
    pub path: String,
    /// It is a list of tests, so it must be one file.
    pub is_list: bool,
    /// A `hidden` check uses it or stands in it, so no agent may find it in the source.
    pub is_hidden: bool,
    /// It is an agent's `home`, so it must be a folder.
    pub is_home: bool,
    /// Its text is a prompt, so it must be one file.
    pub is_prompt: bool,
    /// It is a child plan.
    pub is_plan: bool,
    /// It holds the items of a `for_each`.
    pub is_items: bool,
    /// An agent that has a `hidden` check can read it, or what was made from it.
    pub is_shown: bool,
    /// A node is given its bytes. Otherwise the resolved plan holds only its text.
    pub is_bound: bool,
    /// In the plan that names it, which may be a child.
    pub at: Position,
}

impl Attachment {
    fn new(path: &str, at: Position) -> Self {
        Self {
            path: path.to_owned(),
            is_list: false,
            is_hidden: false,
            is_home: false,
            is_prompt: false,
            is_plan: false,
            is_items: false,
            is_shown: false,
            is_bound: false,
            at,
        }
    }

    /// The `NAME` of `files.NAME`, if the plan names it so.
    pub fn given_name(&self) -> Option<&str> {
        entry::given_name(&self.path)
    }

    /// Its path from the folder of the plan that is submitted, unless it is a given file.
    pub fn local_path(&self) -> String {
        entry::local_path(&self.path)
    }

    /// The child plan that names it, if a child does, as a path from that same folder.
    pub(crate) fn plan(&self) -> Option<String> {
        entry::plan_of(&self.path).map(entry::local_path)
    }

    /// A finding at the place that names it.
    pub fn diagnostic(&self, message: &str) -> Diagnostic {
        Diagnostic { file: self.plan(), ..self.at.diagnostic(message, None) }
    }

    /// Adds the uses that a child makes of the same file.
    pub(crate) fn add_uses(&mut self, other: &Self) {
        let Self { path: _, is_list, is_hidden, is_home, is_prompt, is_plan, is_items, is_shown, is_bound, at: _ } =
            other;
        self.is_list |= is_list;
        self.is_hidden |= is_hidden;
        self.is_home |= is_home;
        self.is_prompt |= is_prompt;
        self.is_plan |= is_plan;
        self.is_items |= is_items;
        self.is_shown |= is_shown;
        self.is_bound |= is_bound;
    }

    /// Why the plan cannot use what was sealed for this path, if it cannot.
    pub fn refusal(&self, sealed: &PlanFile) -> Option<String> {
        let why = match sealed {
            PlanFile::Folder(_) if self.is_list => "is a folder, and a list of tests is one file".to_owned(),
            PlanFile::Folder(_) if self.is_plan => "is a folder, and a plan is one file".to_owned(),
            PlanFile::Folder(_) if self.is_items => "is a folder, and a `for_each` takes one file".to_owned(),
            PlanFile::File(file) if self.is_plan && file.blob.size > MAX_FILE_BYTES as u64 => {
                format!("is larger than the limit of {} MiB for a plan", MAX_FILE_BYTES >> 20)
            }
            PlanFile::File(file) if self.is_items && file.blob.size > records::LARGEST_FILE => {
                format!("is larger than the limit of {} MiB for a file of items", records::LARGEST_FILE >> 20)
            }
            PlanFile::Folder(files) if files.is_empty() && self.given_name().is_none() => {
                "is a folder with no file".to_owned()
            }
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
        Some(format!("{} {why}", quoted(&entry::shown(&self.path))))
    }

    /// The files whose content the plan's reader needs.
    pub(crate) fn texts(&self, sealed: &PlanFile, stage: Stage) -> Vec<Blob> {
        let is_start = stage == Stage::ChildStart;
        match sealed {
            PlanFile::File(file) if self.is_prompt || !is_start && (self.is_plan || self.is_items) => vec![file.blob],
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
    /// Those with a use that the finished nodes do not show.
    marked: BTreeMap<String, Attachment>,
}

impl AttachmentPositions {
    /// For a path that counts only if a finished node uses it.
    pub fn note(&mut self, path: &str, at: Position) {
        self.positions.entry(path.to_owned()).or_insert(at);
    }

    /// For a path that is used. The caller says how.
    pub fn mark(&mut self, path: &str, at: Position) -> &mut Attachment {
        let at = *self.positions.entry(path.to_owned()).or_insert(at);
        self.marked.entry(path.to_owned()).or_insert_with(|| Attachment::new(path, at))
    }

    /// The paths that the finished nodes use, sorted.
    pub fn used_by(self, nodes: &IndexMap<NodeId, Node>) -> Vec<Attachment> {
        let Self { positions, marked: mut used } = self;
        let new = |path: &String| Attachment::new(path, positions[path]);
        for node in nodes.values() {
            let given = node.files.values().map(|path| (path, false, false));
            let checked = node
                .verify
                .iter()
                .flat_map(|verify| check_files(verify).map(|(path, is_list)| (path, is_list, verify.hidden)));
            for (path, is_list, is_hidden) in given.chain(checked) {
                let attachment = used.entry(path.clone()).or_insert_with(|| new(path));
                attachment.is_bound = true;
                attachment.is_list |= is_list;
                attachment.is_hidden |= is_hidden;
            }
            for home in node.agent().into_iter().flat_map(|work| work.agents()).filter_map(|it| it.home.as_ref()) {
                let attachment = used.entry(home.path.clone()).or_insert_with(|| new(&home.path));
                attachment.is_bound = true;
                attachment.is_home = true;
            }
        }
        used.into_values().collect()
    }
}

/// The files that a check gets, each with whether it is a list of tests.
pub(crate) fn check_files(verify: &Verify) -> impl Iterator<Item = (&String, bool)> {
    let inputs = verify.needs.values().filter_map(|input| match input {
        CheckInput::File(path) => Some((path, false)),
        _ => None,
    });
    let lists = verify.lists.values().filter_map(|list| match list {
        TestList::File(path) => Some((path, true)),
        _ => None,
    });
    inputs.chain(lists)
}

/// Refuses a submission that does not bring just the files that its plan names. `used` is sorted by path.
pub(crate) fn check_sealed(used: &[Attachment], reading: &Reading<'_>, report: &mut DiagnosticSink) {
    let Some(sealed) = &reading.options.files else { return };
    let mut tally = AttachmentTally::default();
    let mut text_bytes = 0u64;
    let mut item_bytes = 0u64;
    for attachment in used {
        // A child reports on its own files, and they count toward the limits here.
        let is_own = attachment.plan().is_none();
        let at = if is_own { attachment.at } else { Position::START };
        let Some(file) = sealed.get(&attachment.path) else {
            if is_own {
                refuse_missing(attachment, reading, report);
            }
            continue;
        };
        if let Some(why) = attachment.refusal(file).filter(|_| is_own) {
            report.error(at, why);
            continue;
        }
        if let Err(error) = file.blobs().into_iter().try_for_each(|blob| tally.add(blob.size)) {
            return report.error(at, error.to_string());
        }
        let total = if attachment.is_items { &mut item_bytes } else { &mut text_bytes };
        *total += attachment.texts(file, reading.options.stage).iter().map(|blob| blob.size).sum::<u64>();
        if text_bytes > MAX_PLAN_BYTES as u64 {
            let limit = MAX_PLAN_BYTES >> 20;
            return report
                .error(at, format!("with its prompts and children, the plan passes the limit of {limit} MiB"));
        }
        if item_bytes > records::LARGEST_FILE {
            let limit = records::LARGEST_FILE >> 20;
            return report.error(at, format!("together, the files of items pass the limit of {limit} MiB"));
        }
    }
    refuse_exposed(used, sealed, report);
    if reading.is_child() {
        return;
    }
    for path in sealed.keys().filter(|path| used.binary_search_by(|it| it.path.cmp(path)).is_err()) {
        let message = match entry::given_name(path) {
            Some(name) => format!("--file {} is given, and no node uses `files.{name}`", quoted(name)),
            None => format!("the submission brings the file {}, which no node uses", quoted(path)),
        };
        report.error(Position::START, message);
    }
}

fn refuse_missing(attachment: &Attachment, reading: &Reading<'_>, report: &mut DiagnosticSink) {
    let (message, hint) = match (attachment.given_name(), &reading.parent) {
        (Some(name), _) if reading.is_given(name) || reading.options.allow_missing_params => return,
        (Some(name), Some(parent)) => (
            format!("`files.{name}` is required, and `{}` does not give it", parent.name),
            "add it to that node's `files`".to_owned(),
        ),
        (Some(name), None) => (format!("`files.{name}` is required"), format!("pass --file {name}=PATH")),
        (None, _) if reading.options.stage == Stage::Sealing => return,
        (None, _) => (
            format!(
                "the submission does not bring the file {}",
                quoted(&[reading.prefix(), &attachment.path].concat())
            ),
            "upload it and name it in `files`, as `baton run` does".to_owned(),
        ),
    };
    report.hinted(attachment.at, message, hint);
}
