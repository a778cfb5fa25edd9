//! The bounds on a plan. `docs/limits.md` lists those that a user can meet.

/// The size of a plan's file. A caller need not read more than one byte past it.
pub const MAX_FILE_BYTES: usize = 16 << 20;
/// The size of a plan with its aliases expanded, and of its JSON with the defaults copied in.
pub const MAX_PLAN_BYTES: usize = 64 << 20;
pub const MAX_NODES: usize = 100_000;

/// Keys, values and collections, with aliases expanded.
pub(crate) const MAX_VALUES: usize = 3_000_000;
pub(crate) const MAX_DEPTH: usize = 32;
/// The child plans of a family, as text and as JSON, counted once for each `plan` node.
pub(crate) const MAX_CHILD_BYTES: usize = 64 << 20;
/// Lists are checked at submit until this much has been read, as many nodes can name one. A run checks them all.
pub(crate) const MAX_CHECKED_LIST_BYTES: u64 = 1 << 30;
/// A script, an argument or a variable. Linux passes no string above 128 KiB to a program.
pub(crate) const MAX_ARGUMENT_BYTES: usize = 100_000;
/// A prompt, or a string among a call's arguments, once filled.
pub(crate) const MAX_PROMPT_BYTES: usize = 256 << 10;
/// A lock, an entry of `writes`, an image, a branch or a target, once filled.
pub(crate) const MAX_LINE_BYTES: usize = 1024;
pub(crate) const MAX_COMMIT_MESSAGE_BYTES: usize = 16 << 10;
/// One node as JSON, and all its templates once filled. A node travels to its worker in one message.
pub(crate) const MAX_NODE_BYTES: usize = 8 << 20;
/// All parameters together.
pub(crate) const MAX_PARAMS_BYTES: usize = 256 << 10;
/// Entries in any list or mapping but `nodes`, `needs`, `depends_on` and a call's arguments.
pub(crate) const MAX_ENTRIES: usize = 1_000;
pub(crate) const MAX_SERVICES: usize = 8;
/// Each entry of a default `restore` costs a walk of the graph.
pub(crate) const MAX_DEFAULT_RESTORES: usize = 16;
/// The files that `{file: PATH}` names, with those in its folders, and their bytes together.
pub(crate) const MAX_ATTACHED_FILES: usize = 10_000;
pub(crate) const MAX_ATTACHED_BYTES: u64 = 1 << 30;
/// The files of an agent's `home`, which each node that uses the agent names.
pub(crate) const MAX_HOME_FILES: usize = 1_000;
pub(crate) const MAX_MCP_SERVERS: usize = 32;
/// Edges followed from all pushes, from all merges with a fixer, from all conditions, or from all hidden checks.
pub(crate) const MAX_SEARCH_STEPS: usize = 10_000_000;
pub(crate) const MAX_COUNT: u32 = 100;
pub(crate) const MAX_DURATION_MS: u64 = 30 * 24 * 60 * 60 * 1000;
/// Errors, and warnings, in one report.
pub(crate) const MAX_DIAGNOSTICS: usize = 50;
