//! A reviewer's clone: its commits, and the proofs that are kept beside them.
//!
//! Only finding revisions and fetching happen in the clone itself. All else is done in a scratch repository that borrows
//! its objects, so none of its settings, attributes, grafts or replacements can change an answer. No work here grows
//! with the size of a tree, only with that of the folders that a change touches.

mod differences;
mod error;
mod excerpt;
mod matching;
mod objects;
mod patch_paths;
mod proof_commit;
mod repository;

pub use error::Error;
pub use excerpt::Excerpt;
pub use matching::{MOST_CHAINED, ProofIndex};
pub use objects::{Commit, Objects};
pub use patch_paths::patch_paths;
pub use proof_commit::{NotAProof, commit_proof};
pub use repository::{ProofRefs, Repository};
