//! Carries out a contract's steps on a forge, and finds each again by its author and its marker.

use std::time::Duration;

use baton_proto::{
    Code, CommitId, Failure,
    effect::{Contract, PullRequestWrite, StatusWrite},
    forge::{self, STATUS_CONTEXT},
};
use baton_trees::git::Trees;
use futures::future::BoxFuture;

use super::{pull_request, push};
use crate::connector::{
    Connector,
    forge::{ForgeRepo, Status},
    writer::{Reread, SendResult, StepWriter, WriteReply},
};

/// A forge may still be at a write whose reply was lost, and its lists can lag.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_millis(800), Duration::from_secs(2)];

#[derive(Clone, Copy)]
pub(super) enum ForgeStep<'a> {
    /// With `pull_request`, an earlier run has opened that too.
    EarlierPush {
        commit: CommitId,
        pull_request: bool,
    },
    PullRequest(&'a PullRequestWrite),
    Status(&'a StatusWrite, CommitId),
    Comment {
        issue: u64,
        text: &'a str,
    },
}

pub(super) struct ForgeWriter<'a> {
    connector: &'a Connector,
    trees: &'a Trees,
    contract: &'a Contract,
    step: ForgeStep<'a>,
    url: Option<String>,
}

impl<'a> ForgeWriter<'a> {
    pub fn new(connector: &'a Connector, trees: &'a Trees, contract: &'a Contract, step: ForgeStep<'a>) -> Self {
        Self { connector, trees, contract, step, url: None }
    }

    /// Each has connections of its own.
    fn forge(&self) -> Result<ForgeRepo<'a>, Failure> {
        self.connector.forge("effect", self.contract.repo.as_deref())
    }

    fn marker(&self) -> String {
        forge::marker(&self.contract.run, &self.contract.node)
    }

    fn status(&self, write: &StatusWrite) -> Status {
        Status {
            context: STATUS_CONTEXT.to_owned(),
            state: write.state.name().to_owned(),
            description: write.description(&self.contract.run),
        }
    }

    /// How the forge differs from what the contract was made on.
    async fn drift(&self) -> Result<Option<String>, Failure> {
        let branch = &self.contract.target;
        Ok(match self.step {
            ForgeStep::EarlierPush { commit, .. } => self.read_push(commit).await?.mismatch,
            ForgeStep::PullRequest(write) => {
                let open = pull_request::open_ones(&self.forge()?, branch).await?;
                match (&write.replaces, open.as_slice()) {
                    (None, []) => None,
                    (Some(was), [now])
                        if (was.number, &was.title, &was.body) == (now.number, &now.title, &now.body) =>
                    {
                        (now.base != write.base).then(|| format!("pull request {} has another base now", now.number))
                    }
                    (Some(was), _) => Some(format!("pull request {} has been closed or edited", was.number)),
                    (None, [now, ..]) => {
                        Some(format!("pull request {} has been opened from branch {branch}", now.number))
                    }
                }
            }
            ForgeStep::Comment { issue, .. } => {
                self.forge()?.issue(issue).await?.is_locked.then(|| format!("issue {issue} has been locked"))
            }
            ForgeStep::Status(..) => None,
        })
    }

    async fn read_push(&self, commit: CommitId) -> Result<Reread, Failure> {
        let remote = self.connector.remote("push", self.contract.repo.as_deref())?;
        push::reread(&remote.open_in(self.trees.empty_repo()?).await?, &self.contract.target, commit, false, None).await
    }

    async fn read(&mut self) -> Result<Reread, Failure> {
        let forge = self.forge()?;
        let branch = &self.contract.target;
        let marker = self.marker();
        match self.step {
            ForgeStep::EarlierPush { commit, pull_request } => {
                let mut read = self.read_push(commit).await?;
                if pull_request && read.mismatch.is_none() {
                    self.url = pull_request::of_commit(&forge, branch, commit).await?.map(|found| found.url);
                    read.mismatch = self.url.is_none().then(|| format!("commit {commit} has no pull request"));
                }
                Ok(read)
            }
            ForgeStep::PullRequest(write) => {
                let mismatch = match pull_request::own_with(&forge, branch, &marker).await?.as_slice() {
                    // Other programs add to a pull request's text as soon as it opens.
                    [found]
                        if (&found.title, &found.base) == (&write.title, &write.base)
                            && found.body.contains(&write.body) =>
                    {
                        self.url = Some(found.url.clone());
                        let is_ready_too_soon = write.draft && !found.draft && write.replaces.is_none();
                        is_ready_too_soon.then(|| format!("pull request {} is not a draft", found.number))
                    }
                    [found] => Some(format!("pull request {} has another title, text or base", found.number)),
                    found => Some(format!("branch {branch} has {} pull requests with this node's marker", found.len())),
                };
                Ok(Reread { observed: None, mismatch })
            }
            ForgeStep::Status(write, commit) => {
                let is_set = forge.statuses(commit).await?.contains(&self.status(write));
                let mismatch = (!is_set).then(|| format!("commit {commit} does not have this run's status"));
                Ok(Reread { observed: None, mismatch })
            }
            ForgeStep::Comment { issue, text } => {
                let login = forge.login().await?;
                let mut own = forge.comments(issue).await?;
                own.retain(|comment| comment.author == login && comment.body.lines().any(|line| line == marker));
                self.url = own.first().map(|comment| comment.url.clone());
                let mismatch = match own.as_slice() {
                    [found] => (found.body != text).then(|| "the comment has another text".to_owned()),
                    found => Some(format!("issue {issue} has {} comments with this node's marker", found.len())),
                };
                Ok(Reread { observed: Some(own.pop().map(|comment| comment.body).unwrap_or_default()), mismatch })
            }
        }
    }
}

impl StepWriter for ForgeWriter<'_> {
    fn prepare(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let drifted = |drift| Failure::new(Code::Drifted, format!("{drift} since the contract was made"));
            self.drift().await?.map(drifted).map_or(Ok(()), Err)
        })
    }

    fn recheck(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        self.prepare()
    }

    fn write(&mut self) -> BoxFuture<'_, Result<WriteReply, Failure>> {
        Box::pin(async move {
            let forge = self.forge()?;
            match self.step {
                ForgeStep::EarlierPush { .. } => {}
                ForgeStep::PullRequest(PullRequestWrite { base, title, body, draft, replaces }) => match replaces {
                    Some(standing) => forge.edit_pull_request(standing.number, title, body).await?,
                    None => forge.create_pull_request(&self.contract.target, base, title, body, *draft).await?,
                },
                ForgeStep::Status(write, commit) => forge.create_status(commit, &self.status(write)).await?,
                ForgeStep::Comment { issue, text } => forge.create_comment(issue, text).await?,
            }
            Ok(WriteReply { created: None })
        })
    }

    fn is_refusal(&self, failure: &Failure) -> bool {
        failure.code == Code::Refused
    }

    fn url(&self) -> Option<String> {
        self.url.clone()
    }

    fn reread<'r>(&'r mut self, sent: &'r SendResult) -> BoxFuture<'r, Result<Reread, Failure>> {
        Box::pin(async move {
            let was_refused = matches!(sent, SendResult::Failed(failure) if self.is_refusal(failure));
            let mut read = self.read().await?;
            for pause in PAUSES {
                if read.mismatch.is_none() || was_refused {
                    break;
                }
                tokio::time::sleep(pause).await;
                read = self.read().await?;
            }
            Ok(read)
        })
    }
}
