//! Refuses a submodule that a node has added. A tree holds only its files, and not the commit that they are of.

use super::Error;
use crate::git::{self, Listing, Paths, Repo, Snapshot};

pub(super) async fn refuse_new_submodules(repo: &Repo, result: &Snapshot) -> Result<(), Error> {
    let list = |listing: &Listing| listing.get(b".gitmodules").map(|file| file.id);
    let Some(id) = list(&result.listing).filter(|id| Some(*id) != list(&result.source)) else { return Ok(()) };
    let git = repo.git("config").args(["-z", "--no-includes", &format!("--blob={id}")]);
    let entries = match git.args(["--get-regexp", r"^submodule\..*\.path$"]).matches().await {
        // A file that git cannot read names no submodule.
        Err(git::Error::Git { refused: true, .. }) => Vec::new(),
        entries => entries?,
    };
    let paths = entries.split(|&byte| byte == 0).filter_map(|entry| entry.splitn(2, |&byte| byte == b'\n').nth(1));
    let is_new = |at: &&[u8]| result.source.below(at).is_empty() && !result.listing.below(at).is_empty();
    let added: Paths = paths.filter(is_new).collect();
    if added.is_empty() { Ok(()) } else { Err(Error::NewSubmodule(added)) }
}
