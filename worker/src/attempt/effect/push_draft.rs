//! Drafts a push of one commit, which holds a node's changes as git stores them, and the steps that follow it.

use baton_proto::{
    Code, CommitId, Failure, Intent, Unfinished, Version,
    effect::{Commit, Committed, Contract, EarlierPush, Push, StatusWrite, WriteScope, WriteStep, check_branch},
    plan::Effect,
};
use baton_trees::{
    checkout,
    git::{Paths, Trees},
};

use super::{
    pull_request::{self, PullRequestDraft},
    push::{check_uploads, parent_tree, reread},
    update,
};
use crate::{
    attempt::AttemptContext,
    connector::{Connector, git::GitSession},
};

const ALL_STEPS: &[Intent] = &[Intent::PullRequest, Intent::Status];

/// What drafting gives.
pub(super) enum Draft {
    Contract(Box<Contract>),
    /// The branch has this very change, at `tip`.
    UpToDate {
        tip: CommitId,
        url: Option<String>,
    },
}

/// An effect's node, with what drafting its push needs.
pub(super) struct PushDraft<'a> {
    pub context: &'a AttemptContext,
    pub trees: &'a Trees,
    pub connector: &'a Connector,
    pub effect: &'a Effect,
    pub branch: String,
}

impl PushDraft<'_> {
    /// `message` is the commit's.
    pub async fn draft(&self, message: &str) -> Result<Draft, Failure> {
        let Self { context, trees, connector, effect, ref branch } = *self;
        let task = &context.task;
        let repo = effect.repo.as_deref();
        let remote = connector.remote("push", repo)?;
        connector.policy().allows(connector.name(), branch)?;
        check_branch(branch)?;
        let (Some(from), Some(parent)) = (task.node.base.clone(), task.source.commit) else {
            return Err(Failure::new(Code::MissingInput, "a push needs a node's tree, and a source that is a commit"));
        };
        let tree = task.manifest.start.id;
        let session = remote.open_in(trees.empty_repo()?).await?;
        let committed = self.committed(&session).await?;
        let committed_tree = committed.as_ref().map_or(tree, |committed| committed.tree);
        let commit = Commit::new(&task.id.run, committed_tree, parent, remote.author(), message)?.in_repo(repo);
        let before = session.branch(branch).await?;
        session.fetch_parent(parent, parent_tree(task)).await?;
        let mut drops = None;
        if let Some(tip) = before.filter(|tip| effect.action.updates() && *tip != parent) {
            let is_same = session.is_commit_of(tip, committed_tree, parent).await?;
            if is_same && let Some(draft) = self.unless_pull_request_is_missing(tip).await? {
                return Ok(draft);
            }
            drops = Some(update::own_commits_lost(context, &session, branch, tip, parent).await?);
            if is_same {
                return self
                    .contract(WriteStep::earlier_push(EarlierPush { commit: tip, tree }), &session, ALL_STEPS)
                    .await;
            }
        }
        let proof = connector.policy().publish_proof && context.has_second_version();
        let joins = before.is_some() && self.is_on_forge() && effect.action.pull_request().is_none();
        let onto = if joins { pull_request::to_join(&connector.forge("push", repo)?, branch).await? } else { None };
        let push = Push { before, from, tree, committed, parent, commit, drops, proof, onto };
        self.contract(WriteStep::push(branch, push)?, &session, ALL_STEPS).await
    }

    /// Drafts the steps that an earlier run left after its push.
    pub async fn finish(&self, left: &Unfinished) -> Result<Draft, Failure> {
        let Self { context, trees, connector, effect, ref branch } = *self;
        let remote = connector.remote("push", effect.repo.as_deref())?;
        connector.policy().allows(connector.name(), branch)?;
        let earlier = super::load_contract(context, left.contract).await?;
        let tree = context.task.manifest.start.id;
        let is_same_push =
            earlier.target == *branch && earlier.endpoint == remote.endpoint() && earlier.checked_tree() == Some(tree);
        let Some(commit) = earlier.commit().filter(|_| is_same_push) else {
            let message = format!(
                "run {} began this push with another tree, branch or repository; a rerun never repeats an effect",
                earlier.run
            );
            return Err(Failure::new(Code::Refused, message));
        };
        let session = remote.open_in(trees.empty_repo()?).await?;
        let proof = earlier.push().is_some_and(|push| push.proof);
        if let Some(fault) = reread(&session, branch, commit, proof, None).await?.mismatch {
            let message = format!("{fault}, where run {} began to push it; start a new run", earlier.run);
            return Err(Failure::new(Code::WriteUnverified, message));
        }
        self.contract(WriteStep::earlier_push(EarlierPush { commit, tree }), &session, &left.steps).await
    }

    /// A log of version 1 has no place for more than the push.
    fn is_on_forge(&self) -> bool {
        self.connector.is_forge() && self.context.has_second_version()
    }

    /// A pull request that people have closed is not missing: they have seen this change.
    async fn unless_pull_request_is_missing(&self, tip: CommitId) -> Result<Option<Draft>, Failure> {
        if self.effect.action.pull_request().is_none() {
            return Ok(Some(Draft::UpToDate { tip, url: None }));
        }
        let forge = self.connector.forge("pull_request", self.effect.repo.as_deref())?;
        let found = pull_request::of_commit(&forge, &self.branch, tip).await?;
        Ok(found.map(|found| Draft::UpToDate { tip, url: Some(found.url) }))
    }

    /// How git stores the checked tree, unless that is as it is.
    async fn committed(&self, session: &GitSession<'_>) -> Result<Option<Committed>, Failure> {
        let task = &self.context.task;
        // Nobody is asked to approve a tree that cannot be loaded.
        let checked = self.trees.load(&task.source, &task.manifest.start).await?;
        let mut committed = None;
        // A log of version 1 has no place for a second tree.
        if task.version > Version::V1 {
            let staged = Box::pin(checkout::stage(&task.source, &checked)).await?;
            check_uploads(session, &staged).await?;
            committed = staged.committed;
        }
        let tree = committed.as_ref().map_or(task.manifest.start.id, |committed| committed.tree);
        if self.effect.skip_unchanged && tree == parent_tree(task) {
            let changed: Paths = checked.source.differences(&checked.listing).iter().collect();
            let message = format!(
                "there is nothing to commit, as git ignores or undoes the only changes: {changed}; change the rule that \
                 ignores them, or for line ends `.gitattributes`"
            );
            return Err(Failure::new(Code::Refused, message));
        }
        committed.iter().flat_map(|committed| &committed.remarks).for_each(|remark| self.context.log.note(remark));
        Ok(committed)
    }

    /// The push, and on a forge those of `later` that the plan has.
    async fn contract(&self, push: WriteStep, session: &GitSession<'_>, later: &[Intent]) -> Result<Draft, Failure> {
        let Self { context, connector, effect, ref branch, .. } = *self;
        let id = &context.task.id;
        let repo = effect.repo.as_deref();
        let commit = push.commit().ok_or_else(|| Failure::new(Code::WorkerFault, "the step pushes no commit"))?;
        let mut steps = vec![push];
        if effect.action.needs_forge() || self.is_on_forge() {
            let forge = connector.forge("pull_request", repo)?;
            let account = super::account(context).await?;
            match effect.action.pull_request() {
                Some(planned) if later.contains(&Intent::PullRequest) => {
                    let draft = PullRequestDraft { context, forge: &forge, session, planned, branch, commit };
                    steps.push(WriteStep::pull_request(draft.draft(&account, effect.action.updates()).await?));
                }
                Some(_) if pull_request::of_commit(&forge, branch, commit).await?.is_none() => {
                    let message =
                        "an earlier run sent the pull request, and it is not there; Baton does not send it again";
                    return Err(Failure::new(Code::WriteUnverified, message));
                }
                _ => {}
            }
            let status = StatusWrite { state: account.state, caveats: account.caveats };
            steps.extend(later.contains(&Intent::Status).then(|| WriteStep::status(status)));
        }
        let endpoint = connector.remote("push", repo)?.endpoint();
        let scope = WriteScope { repo: effect.repo.clone(), endpoint, ..connector.scope(id, branch.clone()) };
        let contract = Contract::new(scope, connector.policy(), steps, Commit::record(&id.run, repo), Vec::new());
        Ok(Draft::Contract(Box::new(contract)))
    }
}
