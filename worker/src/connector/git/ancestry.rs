//! How the commits of a remote descend from each other.

use baton_proto::{CommitId, Failure, TreeId};
use baton_trees::git::Repo;

use super::GitSession;

/// It is enough unless a branch is far behind.
const FIRST_DEPTH: &str = "--depth=100";

impl GitSession<'_> {
    /// The commits of `tip` that `other` lacks, newest first, and at most `most`. All of history is fetched only if a
    /// part of it cannot tell, or `is_enough` says no to that part's list, which may hold too many.
    pub(crate) async fn commits_only_in<F: Future<Output = Result<bool, Failure>>>(
        &self,
        tip: CommitId,
        other: CommitId,
        most: usize,
        is_enough: impl FnOnce(Vec<CommitId>) -> F,
    ) -> Result<Vec<CommitId>, Failure> {
        let (only, has_open_end) = self.list_only_in(Some(FIRST_DEPTH), tip, other, most).await?;
        if !has_open_end && is_enough(only.clone()).await? {
            return Ok(only);
        }
        match self.list_only_in(None, tip, other, most).await? {
            (_, true) => Err(self.failure("the remote lacks a part of its own history")),
            (only, false) => Ok(only),
        }
    }

    /// Also says whether the list reaches a commit whose parents were not fetched, and so may hold too few.
    async fn list_only_in(
        &self,
        depth: Option<&str>,
        tip: CommitId,
        other: CommitId,
        most: usize,
    ) -> Result<(Vec<CommitId>, bool), Failure> {
        // Git does not always deepen what an earlier fetch has left shallow.
        let fresh = self.remote.open_in(Repo::new(self.repo.root(), [])?).await?;
        fresh.fetch(depth, &[&format!("{tip}:refs/one"), &format!("{other}:refs/other")]).await?;
        let options = ["--topo-order", "--parents", &format!("--max-count={most}"), "refs/one", "^refs/other", "--"];
        let listing = fresh.run(fresh.repo.git("rev-list").args(options)).await?;
        let is_shallow = fresh.run(fresh.repo.git("rev-parse").arg("--is-shallow-repository")).await?.trim() != "false";
        let only = listing.lines().map(|line| self.id(line.split(' ').next().unwrap_or_default()));
        Ok((only.collect::<Result<_, _>>()?, is_shallow && listing.lines().any(|line| !line.contains(' '))))
    }

    /// Whether the commit has this tree, and this as its only parent.
    pub(crate) async fn is_commit_of(&self, commit: CommitId, tree: TreeId, parent: CommitId) -> Result<bool, Failure> {
        self.fetch(Some("--depth=1"), &[&format!("+{commit}:refs/one")]).await?;
        let text = self.run(self.repo.git("cat-file").args(["commit", "refs/one"])).await?;
        Ok(text.starts_with(&format!("tree {tree}\nparent {parent}\nauthor ")))
    }

    fn id(&self, text: &str) -> Result<CommitId, Failure> {
        text.parse().map_err(|_| self.failure("git listed something that is not a commit"))
    }
}
