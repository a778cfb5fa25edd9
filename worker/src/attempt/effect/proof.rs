//! Turns the coordinator's proof of a push into a git commit.

use baton_backends::unpack_proof;
use baton_proto::{Blob, CommitId, Failure};
use baton_trees::{
    clone::commit_proof,
    git::{self, Repo},
};

use crate::attempt::{AttemptContext, outage};

/// Stores the proof in `repo`, as a commit whose parent is `pushed`.
pub(super) async fn store(
    context: &AttemptContext,
    repo: &Repo,
    pushed: CommitId,
    proof: Blob,
) -> Result<CommitId, Failure> {
    let packed = outage::retry(|| Box::pin(context.blobs.get_bytes(proof))).await.map_err(git::Error::from)?;
    let proof = unpack_proof(&packed).map_err(|error| git::Error::Corrupt(format!("the proof is damaged: {error}")))?;
    Ok(commit_proof(repo, pushed, &proof)?)
}
