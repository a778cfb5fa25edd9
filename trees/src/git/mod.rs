//! File trees as git objects: storing, listing, packing and comparing them with the git program.
//!
//! Git only ever works in a bare scratch repository made here, and file content only ever passes through pipes. So
//! no configuration, attribute or hook that a sandbox or a source wrote can change a byte or start a program.
//! Where attributes must count, [`crate::checkout`] gives git a work tree in which it can still start no program.

mod cache;
mod cache_folder;
mod cached_pack;
mod command;
mod content;
mod error;
pub mod history;
mod ignore;
pub mod index;
pub(crate) mod line_ends;
mod listing;
mod long;
mod lru;
mod ls_tree;
pub mod merge;
mod mode;
mod narrow;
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

pub use cache::{Repairs, Trees};
pub use command::Git;
pub(crate) use command::GitProcess;
pub(crate) use content::entries;
pub use content::{ContentReader, Importer};
pub use error::{Error, Paths};
pub(crate) use listing::too_many;
pub use listing::{Listing, MOST_FILES, TreeEntry};
pub use lru::LruCache;
pub(crate) use ls_tree::ls_tree;
pub use mode::FileMode;
pub use object::ObjectId;
pub use repo::{Repo, Stored, attribute_line};
pub use snapshot::{Pack, Snapshot};
pub use unpacked::UnpackedReader;
