//! File trees as git objects: storing, listing, packing and comparing them with the git program.
//!
//! Git only ever works in a bare scratch repository made here, and file content only ever passes through pipes. So
//! no configuration, attribute or hook that a sandbox or a source wrote can change a byte or start a program.

mod cache;
mod command;
mod content;
mod error;
mod ignore;
pub mod index;
mod listing;
pub mod merge;
pub mod object;
mod patch;
pub mod path;
mod repo;
mod snapshot;
mod unpacked;

#[cfg(any(test, feature = "fixture"))]
pub mod fixture;
#[cfg(test)]
mod tests;

pub use cache::Trees;
pub use command::Git;
pub use content::{Contents, Importer};
pub use error::{Error, Paths};
pub use listing::{Entry, Listing, MOST_FILES, Mode, ls_tree};
pub use object::ObjectId;
pub use repo::{Repo, Stored};
pub use snapshot::Pack;
pub use snapshot::Snapshot;
