//! How the commits of a remote descend from each other.

use baton_proto::{CommitId, Failure, TreeId};

use super::GitSession;

/// The first fetch is enough unless a branch is far behind. The second is git's number for all of history.
const DEPTHS: [&str; 2] = ["--depth=100", "--depth=2147483647"];

impl GitSession<'_> {
    /// The commits of `tip` that `other` lacks, newest first, and at most `most`. A list from a part of history can
    /// only hold too many, so all of history is fetched only if `is_enough` says no to it.
    pub(crate) async fn commits_only_in<F: Future<Output = Result<bool, Failure>>>(
        &self,
        tip: CommitId,
        other: CommitId,
        most: usize,
        is_enough: impl Fn(Vec<CommitId>) -> F,
    ) -> Result<Vec<CommitId>, Failure> {
        let mut only = Vec::new();
        for depth in DEPTHS {
            self.fetch(Some(depth), &[&format!("+{tip}:refs/one"), &format!("+{other}:refs/other")]).await?;
            let limit = format!("--max-count={most}");
            let listing = self.run(self.repo.git("rev-list").args(["--topo-order", &limit, "refs/one", "^refs/other", "--"]));
            only = listing.await?.lines().map(|line| self.id(line)).collect::<Result<_, _>>()?;
            if is_enough(only.clone()).await? {
                break;
            }
        }
        Ok(only)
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
