//! The keys of a submission's `files`: a path as the plan writes it, `files:NAME` for a file that the plan is given,
//! and `PLAN//PATH` for a path that the child plan `PLAN` writes.

use baton_proto::plan::given_file_key;

const BELOW: &str = "//";

/// Whether a plan may write this path. It must not look like one of the other keys.
pub(crate) fn is_plain(path: &str) -> bool {
    !path.contains(BELOW) && given_name(path).is_none()
}

/// The `NAME` of `files.NAME`, if the key stands for that.
pub(crate) fn given_name(key: &str) -> Option<&str> {
    key.strip_prefix(&given_file_key(""))
}

/// What the keys of a child plan's files start with.
pub(crate) fn prefix_of(plan: &str) -> String {
    format!("{plan}{BELOW}")
}

/// The key of the child plan that writes the path, if a child does.
pub(crate) fn plan_of(key: &str) -> Option<&str> {
    key.rsplit_once(BELOW).map(|(plan, _)| plan)
}

/// `path` is relative to the folder of the file `plan`.
pub(crate) fn beside(plan: &str, path: &str) -> String {
    format!("{}{path}", plan.rfind('/').map_or("", |slash| &plan[..=slash]))
}

/// The file's path from the folder of the plan that is submitted.
pub(crate) fn local_path(key: &str) -> String {
    key.split(BELOW).fold(String::new(), |plan, path| beside(&plan, path))
}

/// The key as a plan's author knows it.
pub(crate) fn shown(key: &str) -> String {
    given_name(key).map_or_else(|| local_path(key), |name| format!("files.{name}"))
}
