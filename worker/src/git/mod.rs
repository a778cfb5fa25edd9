//! File trees as git objects: storing, listing, packing and comparing them with the git program.
//!
//! Git only ever works in a bare scratch repository made here, and file content only ever passes through pipes. So
//! no configuration, attribute or hook that a sandbox or a source wrote can change a byte or start a program.

mod cache;
mod command;
mod content;
mod error;
mod ignore;
pub(crate) mod index;
mod listing;
pub(crate) mod merge;
pub(crate) mod object;
mod patch;
pub(crate) mod path;
mod repo;
mod snapshot;
mod unpacked;

#[cfg(test)]
pub(crate) mod fixture;
#[cfg(test)]
mod tests;

pub use cache::Trees;
pub(crate) use command::Git;
pub(crate) use content::{Contents, Importer};
pub use error::{Error, Paths};
pub(crate) use listing::{Entry, Listing, MOST_FILES, Mode, ls_tree};
pub(crate) use object::ObjectId;
pub(crate) use repo::{Repo, Stored};
pub(crate) use snapshot::Pack;
pub use snapshot::Snapshot;
