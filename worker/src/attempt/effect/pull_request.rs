//! Drafts a pull request, and finds Baton's own among those of a branch.

use baton_proto::{
    Code, CommitId, Failure,
    effect::{Account, PullRequestWrite, StandingPullRequest, check_branch},
    forge::is_own_text,
    plan,
};

use super::forge_text;
use crate::{
    attempt::AttemptContext,
    connector::{
        forge::{ForgeRepo, PullRequest},
        git::GitSession,
    },
};

pub(super) struct PullRequestDraft<'a> {
    pub context: &'a AttemptContext,
    pub forge: &'a ForgeRepo<'a>,
    pub session: &'a GitSession<'a>,
    pub planned: &'a plan::PullRequest,
    pub branch: &'a str,
    pub commit: CommitId,
}

fn refused(message: String) -> Failure {
    Failure::new(Code::Refused, message)
}

impl PullRequestDraft<'_> {
    pub async fn draft(&self, account: &Account, may_replace: bool) -> Result<PullRequestWrite, Failure> {
        let Self { context, forge, planned, branch, commit, .. } = *self;
        let named_base = planned.base.as_ref().map(|base| base.fill(context.task.values()));
        let standing = match open_ones(forge, branch).await?.as_slice() {
            [] => None,
            [only] => Some(self.check_standing(only, named_base.as_deref(), may_replace).await?.clone()),
            several => {
                let count = several.len();
                return Err(refused(format!("branch {branch} has {count} open pull requests; close all but one")));
            }
        };
        let base = match &standing {
            Some(standing) => standing.base.clone(),
            None => self.base(named_base).await?,
        };
        let account = Account { text: format!("{}\n\n{}", account.text, commit_line(commit)), ..account.clone() };
        let title = forge_text::title(context, &planned.title);
        if title.is_empty() {
            return Err(refused("the pull request's title is empty".to_owned()));
        }
        Ok(PullRequestWrite {
            base,
            title,
            body: forge_text::body(context, &planned.text, &account).await?,
            draft: standing.as_ref().map_or(planned.draft, |standing| standing.draft),
            replaces: standing.map(|PullRequest { number, title, body, .. }| StandingPullRequest {
                number,
                title,
                body,
            }),
        })
    }

    async fn check_standing<'p>(
        &self,
        open: &'p PullRequest,
        base: Option<&str>,
        may_replace: bool,
    ) -> Result<&'p PullRequest, Failure> {
        let fault = if open.author != self.forge.login().await? {
            "Baton did not open it; close it, or remove `pull_request` to push onto it"
        } else if !may_replace {
            "`update` is not set; set it to replace that text, or remove `pull_request` to push onto it"
        } else if base.is_some_and(|base| base != open.base) {
            "it has another `base`; close it first"
        } else {
            return Ok(open);
        };
        Err(refused(format!("branch {} has the open pull request {}, and {fault}", self.branch, open.number)))
    }

    /// A base that lacks the source's commit would bring commits into the pull request that the approver never saw.
    async fn base(&self, named: Option<String>) -> Result<String, Failure> {
        let Self { context, forge, session, branch, .. } = *self;
        let parent = context.task.source.commit.ok_or_else(|| refused("the source is not a commit".to_owned()))?;
        let is_named = named.is_some();
        let base = match named {
            Some(named) => check_branch(&named).map(|()| named)?,
            None => forge.default_branch().await?,
        };
        if base == branch {
            return Err(refused(format!("a pull request cannot merge {branch} into itself; push another branch")));
        }
        let tip = session.branch(&base).await?;
        let tip = tip.ok_or_else(|| refused(format!("there is no branch {base} to merge into; check `base`")))?;
        let is_within = |only: Vec<CommitId>| std::future::ready(Ok(only.is_empty()));
        if tip == parent || session.commits_only_in(parent, tip, 1, is_within).await?.is_empty() {
            return Ok(base);
        }
        let refs = session.refs().await?;
        let tips = refs.iter().filter(|(id, _)| *id == parent).filter_map(|(_, name)| name.strip_prefix("refs/heads/"));
        match tips.filter(|name| *name != branch).collect::<Vec<_>>()[..] {
            [only] if !is_named => Ok(only.to_owned()),
            _ => Err(refused(format!(
                "branch {base} lacks the source's commit {parent}, so a pull request would hold more than this change; \
                 set `base` to the branch that the source is on"
            ))),
        }
    }
}

fn commit_line(commit: CommitId) -> String {
    format!("This account is of commit `{commit}`, and of no later one.")
}

pub(super) async fn open_ones(forge: &ForgeRepo<'_>, branch: &str) -> Result<Vec<PullRequest>, Failure> {
    Ok(forge.pull_requests(branch).await?.into_iter().filter(|found| found.is_open).collect())
}

/// The open pull request that a push to the branch would join. A commit on one that Baton opened, and that people have
/// merged or closed, would reach nobody.
pub(super) async fn to_join(forge: &ForgeRepo<'_>, branch: &str) -> Result<Option<u64>, Failure> {
    let all = forge.pull_requests(branch).await?;
    if let Some(open) = all.iter().find(|found| found.is_open) {
        return Ok(Some(open.number));
    }
    let login = forge.login().await?;
    match all.iter().find(|found| found.author == login && is_own_text(&found.body)) {
        None => Ok(None),
        Some(closed) => Err(refused(format!(
            "pull request {} of branch {branch} is merged or closed, so nobody would see this commit; reopen it, or \
             give the effect a `pull_request` of its own",
            closed.number
        ))),
    }
}

/// The branch's pull requests that Baton wrote, open or not, whose text has this line.
pub(super) async fn own_with(forge: &ForgeRepo<'_>, branch: &str, line: &str) -> Result<Vec<PullRequest>, Failure> {
    let login = forge.login().await?;
    let is_it = |found: &PullRequest| found.author == login && found.body.lines().any(|it| it == line);
    Ok(forge.pull_requests(branch).await?.into_iter().filter(is_it).collect())
}

/// The pull request in which Baton has given its account of this commit.
pub(super) async fn of_commit(
    forge: &ForgeRepo<'_>,
    branch: &str,
    commit: CommitId,
) -> Result<Option<PullRequest>, Failure> {
    Ok(own_with(forge, branch, &commit_line(commit)).await?.pop())
}
