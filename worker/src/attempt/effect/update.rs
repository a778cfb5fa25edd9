//! Decides whether `update` may replace a branch.

use baton_proto::{
    Code, CommitId, Failure,
    message::{Information, Inquiry},
};

use super::misinformed;
use crate::{attempt::AttemptContext, connector::git::GitSession};

/// The most commits that one `update` drops.
const MOST_DROPPED: usize = 100;

/// The commits that the branch loses if it moves from `tip` to a child of `parent`. Fails unless the coordinator has
/// recorded each as Baton's own. Nothing in a commit counts, as anyone can write a trailer.
pub(super) async fn own_commits_lost(
    context: &AttemptContext,
    session: &GitSession<'_>,
    branch: &str,
    tip: CommitId,
    parent: CommitId,
) -> Result<Vec<CommitId>, Failure> {
    let all_own = |commits| async { Ok(first_foreign(context, commits).await?.is_none()) };
    let lost = session.commits_only_in(tip, parent, MOST_DROPPED + 1, all_own).await?;
    let why = match first_foreign(context, lost.clone()).await? {
        Some(commit) => format!("the commit {commit}, which Baton did not push there"),
        None if lost.len() > MOST_DROPPED => format!("more than {MOST_DROPPED} commits"),
        None => return Ok(lost),
    };
    let message =
        format!("`update` would drop {why}; once its work is merged or no longer wanted, delete the branch {branch}");
    Err(Failure::new(Code::Refused, message))
}

async fn first_foreign(context: &AttemptContext, commits: Vec<CommitId>) -> Result<Option<CommitId>, Failure> {
    let Information::OwnCommits(own) = context.inquire(Inquiry::OwnCommits(commits.clone())).await? else {
        return Err(misinformed());
    };
    Ok(commits.into_iter().find(|commit| !own.contains(commit)))
}
