//! A proof as a git commit: its files are the commit's tree, and its one parent is the commit that it proves.

use baton_backends::{StrayFile, add_proof_file, proof_files};
use baton_proto::{
    CommitId, TreeId,
    verify::{LARGEST_PROOF, Proof},
};

use super::{Commit, Error, Objects, objects::folder_entries};
use crate::git::{self, FileMode, Listing, ObjectId, Repo, TreeEntry, object};

/// Each file and folder counts as at least this many bytes when a proof is read, which bounds their number.
const SMALLEST_ENTRY: u64 = 256;

/// Why a ref's object is no proof. Anyone who can push can make such a ref.
#[derive(Debug, thiserror::Error)]
pub enum NotAProof {
    #[error("its ref does not point at a commit whose one parent is the commit in the ref's name")]
    Parent,
    #[error(transparent)]
    Stray(#[from] StrayFile),
    #[error("{0:?} is neither a plain file nor a folder of a proof")]
    Kind(String),
    #[error("it is larger than any proof that Baton writes")]
    Size,
}

/// Stores the proof of `commit` in `repo`. The same proof always gives the same id.
pub fn commit_proof(repo: &Repo, commit: CommitId, proof: &Proof) -> Result<CommitId, git::Error> {
    let mut files = Vec::new();
    for (path, content) in proof_files(proof) {
        let id = repo.store("blob", content)?;
        files.push(TreeEntry { path: path.into_bytes().into(), mode: FileMode::File, id, size: content.len() as u64 });
    }
    let tree = repo.store_trees(&Listing::new(files)?, &Listing::empty())?;
    let seconds = proof.time().map_or(0, |time| time.0 / 1000);
    let body = object::commit(tree, Some(ObjectId(commit.0)), seconds, &format!("Proof of {commit}"));
    Ok(CommitId(repo.store("commit", &body)?.0))
}

impl Objects {
    /// Reads what the ref of `commit` points at. Nothing in it is verified.
    pub async fn proof(&self, commit: CommitId, target: ObjectId) -> Result<Result<Proof, NotAProof>, Error> {
        let object = self.read(target, 1 << 20).await?;
        let body = object.content.filter(|_| object.kind == "commit");
        match body.and_then(|body| Commit::parse(CommitId(target.0), &body)) {
            Some(found) if found.parents == [commit] => self.proof_in(found.tree).await,
            _ => Ok(Err(NotAProof::Parent)),
        }
    }

    async fn proof_in(&self, tree: TreeId) -> Result<Result<Proof, NotAProof>, Error> {
        let mut proof = Proof::default();
        // The writer's limit leaves out the folders, and what small files count as here.
        let mut room = 2 * LARGEST_PROOF;
        let mut open = vec![(String::new(), ObjectId(tree.0))];
        while let Some((path, id)) = open.pop() {
            let object = self.read(id, room.max(1)).await?;
            let (Some(content), Some(left)) = (object.content, room.checked_sub(object.size.max(SMALLEST_ENTRY)))
            else {
                return Ok(Err(NotAProof::Size));
            };
            room = left;
            if object.kind == "blob" {
                match add_proof_file(&mut proof, &path, content) {
                    Ok(()) => continue,
                    Err(stray) => return Ok(Err(stray.into())),
                }
            }
            for entry in folder_entries(&content) {
                let inner = String::from_utf8_lossy(&git::path::join(path.as_bytes(), entry.name)).into_owned();
                let is_folder = entry.is_folder() && inner.matches('/').count() < 2;
                if !is_folder && FileMode::parse(entry.mode) != Some(FileMode::File) {
                    return Ok(Err(NotAProof::Kind(inner)));
                }
                open.push((inner, entry.id));
            }
        }
        Ok(Ok(proof))
    }
}
