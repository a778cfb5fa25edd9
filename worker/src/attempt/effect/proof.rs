//! Turns the coordinator's proof of a push into a git commit.

use baton_proto::{Blob, Code, CommitId, Failure};
use baton_trees::git::Repo;

use crate::attempt::AttemptContext;

/// Stores the proof in `repo`, as a commit whose parent is `pushed`.
pub(super) async fn store(
    _context: &AttemptContext,
    _repo: &Repo,
    _pushed: CommitId,
    _proof: Blob,
) -> Result<CommitId, Failure> {
    Err(Failure::new(Code::Refused, "this worker stores no proofs"))
}
