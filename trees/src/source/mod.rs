//! Sealing a run's source, on the user's machine or on a worker, and reading back what a node left.
//!
//! Packs are local files here, because the command line moves them over HTTP.

mod access;
mod apply;
mod checked_out;
mod error;
mod fetch;
mod folder;
mod history;
mod repository;
mod revision;
mod sealed;
mod settings;
mod status;
mod submodules;
mod view;
mod walk;

#[cfg(test)]
mod tests;

pub use access::ConnectorAccess;
pub use apply::{Applied, Conflict, NodeChange};
pub use error::Error;
pub use fetch::{Revision, seal_fetch, seal_revision};
pub use folder::seal_folder;
pub use history::{HistoryOrigin, add_history, history_files, in_history};
pub use revision::find_commit;
pub(crate) use revision::git_dir_around;
pub use sealed::{Purpose, Sealed, shadowed};
pub use view::{Packs, checkout, diff, differences, hash, list};
