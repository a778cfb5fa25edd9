//! Drafts and carries out a push of one commit, which holds a node's changes as git stores them.

use baton_proto::{
    Blob, Code, CommitId, Failure, Task, TreeId, Version,
    effect::{Commit, Contract, Push, WriteScope, WriteStep, check_branch},
    message::{Information, Inquiry},
    plan::Work,
};
use baton_trees::{
    checkout::{self, Staged},
    git::{Paths, Snapshot, Trees},
};
use futures::future::BoxFuture;

use super::{misinformed, proof};
use crate::{
    attempt::AttemptContext,
    connector::{
        Connector,
        git::{GitRemote, GitSession},
        writer::{Reread, SendResult, StepWriter, WriteReply},
    },
};

pub(super) async fn draft(
    context: &AttemptContext,
    trees: &Trees,
    connector: &Connector,
    repo: Option<&str>,
    branch: String,
    message: &str,
) -> Result<Contract, Failure> {
    let task = &context.task;
    let remote = connector.remote("push", repo)?;
    let policy = connector.policy();
    policy.allows(connector.name(), &branch)?;
    check_branch(&branch)?;
    let (Some(from), Some(parent)) = (task.node.base.clone(), task.source.commit) else {
        return Err(Failure::new(Code::MissingInput, "a push needs a node's tree, and a source that is a commit"));
    };
    let tree = task.manifest.start.id;
    // Nobody is asked to approve a tree that cannot be loaded.
    let checked = trees.load(&task.source, &task.manifest.start).await?;
    let session = remote.open_in(trees.empty_repo()?).await?;
    let mut committed = None;
    // A log of version 1 has no place for a second tree.
    if task.version > Version::V1 {
        let staged = Box::pin(checkout::stage(&task.source, &checked)).await?;
        check_uploads(&session, &staged).await?;
        committed = staged.committed;
    }
    let committed_tree = committed.as_ref().map_or(tree, |committed| committed.tree);
    let needs_change = matches!(&task.node.work, Work::Effect(effect) if effect.skip_unchanged);
    if needs_change && committed_tree == parent_tree(task) {
        let changed: Paths = checked.source.differences(&checked.listing).iter().collect();
        let message = format!(
            "there is nothing to commit, as git ignores or undoes the only changes: {changed}; change the rule that \
             ignores them, or for line ends `.gitattributes`"
        );
        return Err(Failure::new(Code::Refused, message));
    }
    committed.iter().flat_map(|committed| &committed.remarks).for_each(|remark| context.log.note(remark));
    let commit = Commit::new(&task.id.run, committed_tree, parent, remote.author(), message)?.in_repo(repo);
    let before = session.branch(&branch).await?;
    session.fetch_parent(parent, parent_tree(task)).await?;
    let step = WriteStep::push(
        &branch,
        Push {
            before,
            from,
            tree,
            committed,
            parent,
            commit,
            drops: None,
            proof: policy.publish_proof && context.has_second_version(),
        },
    )?;
    let scope =
        WriteScope { repo: repo.map(str::to_owned), endpoint: remote.endpoint(), ..connector.scope(&task.id, branch) };
    Ok(Contract::new(scope, policy, vec![step], Commit::record(&task.id.run, repo), Vec::new()))
}

fn parent_tree(task: &Task) -> TreeId {
    task.source.commit_tree.unwrap_or(task.source.tree)
}

async fn check_uploads(session: &GitSession<'_>, staged: &Staged) -> Result<(), Failure> {
    let files: Paths = staged.uploads.iter().map(|(file, _)| &file.path).collect();
    if files.is_empty() { Ok(()) } else { session.check_lfs(&files, &staged.lfs_urls).await }
}

fn describe(position: Option<CommitId>) -> String {
    position.map_or("absent".to_owned(), |commit| format!("at {commit}"))
}

pub(super) struct PushWriter<'a> {
    context: &'a AttemptContext,
    trees: &'a Trees,
    remote: GitRemote<'a>,
    branch: &'a str,
    expected: &'a str,
    push: &'a Push,
    /// A repository that holds the commit, and the loaded tree whose objects it borrows.
    prepared: Option<(GitSession<'a>, Snapshot)>,
    /// The contents that go to Git LFS first.
    uploads: Vec<Blob>,
    proof: Option<CommitId>,
}

impl<'a> PushWriter<'a> {
    pub fn new(
        context: &'a AttemptContext,
        trees: &'a Trees,
        remote: GitRemote<'a>,
        contract: &'a Contract,
        step: &'a WriteStep,
        push: &'a Push,
    ) -> Self {
        Self {
            context,
            trees,
            remote,
            branch: &contract.target,
            expected: &step.expected,
            push,
            prepared: None,
            uploads: Vec::new(),
            proof: None,
        }
    }
}

impl StepWriter for PushWriter<'_> {
    fn prepare(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let Self { context, trees, ref remote, branch, push, .. } = *self;
            let task = &context.task;
            let tree = trees.load(&task.source, &task.manifest.start).await?;
            let repo = match push.committed {
                None => tree.repo()?,
                Some(_) => {
                    let staged = Box::pin(checkout::stage(&task.source, &tree)).await?;
                    if staged.committed != push.committed {
                        let message = "this worker's git stores the files otherwise than the contract says, so nothing \
                                       was pushed; give the connector's workers one version of git";
                        return Err(Failure::new(Code::Refused, message));
                    }
                    check_uploads(&remote.open_in(trees.empty_repo()?).await?, &staged).await?;
                    staged.export_uploads().await?;
                    self.uploads = staged.uploads.iter().map(|(_, content)| *content).collect();
                    staged.repo
                }
            };
            let session = remote.open_in(repo).await?;
            let now = session.branch(branch).await?;
            if now != push.before {
                let [before, now] = [push.before, now].map(describe);
                let message = format!("branch {branch} was {before} and is now {now}, so nothing was pushed");
                return Err(Failure::new(Code::Drifted, message));
            }
            session.fetch_parent(push.parent, parent_tree(task)).await?;
            session.store(&push.commit).await?;
            if push.proof {
                let Information::Proof(proof) = context.inquire(Inquiry::Proof).await? else {
                    return Err(misinformed());
                };
                self.proof = Some(proof::store(context, session.repo(), push.commit.id(), proof).await?);
            }
            self.prepared = Some((session, tree));
            Ok(())
        })
    }

    fn write(&mut self) -> BoxFuture<'_, Result<WriteReply, Failure>> {
        Box::pin(async move {
            let (session, _tree) =
                self.prepared.take().ok_or_else(|| Failure::new(Code::WorkerFault, "the push was not prepared"))?;
            session.upload(&self.uploads).await?;
            session.push(self.branch, self.push.before, self.push.commit.id(), self.proof).await?;
            Ok(WriteReply { created: None })
        })
    }

    fn is_refusal(&self, failure: &Failure) -> bool {
        failure.code == Code::Refused
    }

    fn reread<'r>(&'r mut self, _: &'r SendResult) -> BoxFuture<'r, Result<Reread, Failure>> {
        Box::pin(async move {
            let Self { trees, ref remote, branch, expected, push, .. } = *self;
            let session = remote.open_in(trees.empty_repo()?).await?;
            let now = session.branch(branch).await?;
            let observed = now.map(|commit| commit.to_string()).unwrap_or_default();
            let mismatch =
                (observed != expected).then(|| format!("branch {branch} is {}, not at {expected}", describe(now)));
            let mismatch = match mismatch {
                None if push.proof => session.why_no_proof(push.commit.id(), self.proof).await?,
                mismatch => mismatch,
            };
            Ok(Reread { observed: Some(observed), mismatch })
        })
    }
}
