//! Drafts and carries out a push of one commit, which holds exactly a node's tree.

use baton_proto::{
    Code, CommitId, Failure, Task,
    effect::{Commit, Contract, Push, WriteStep, check_branch},
};
use baton_trees::git::{Snapshot, Trees};
use futures::future::BoxFuture;

use crate::connector::{
    Connector,
    git::{GitRemote, GitSession},
    writer::{Reread, SendResult, StepWriter, WriteReply},
};

pub(super) async fn draft(
    task: &Task,
    trees: &Trees,
    connector: &Connector,
    branch: String,
    message: &str,
) -> Result<Contract, Failure> {
    let remote = connector.remote()?;
    let policy = connector.policy();
    policy.allows(connector.name(), &branch)?;
    check_branch(&branch)?;
    let (Some(from), Some(parent)) = (task.node.base.clone(), task.source.commit) else {
        return Err(Failure::new(Code::MissingInput, "a push needs a node's tree, and a source that is a commit"));
    };
    let tree = task.manifest.start.id;
    let commit = Commit::new(&task.id.run, tree, parent, &remote.author, message)?;
    // Nobody is asked to approve a tree that cannot be loaded.
    trees.load(&task.source, &task.manifest.start).await?;
    let session = remote.open()?;
    let before = session.branch(&branch).await?;
    session.fetch_parent(parent, task.source.tree).await?;
    let step = WriteStep::push(&branch, Push { before, from, tree, parent, commit })?;
    Ok(Contract::new(connector.scope(&task.id, branch), policy, vec![step], Commit::trailer(&task.id.run), Vec::new()))
}

fn describe(position: Option<CommitId>) -> String {
    position.map_or("absent".to_owned(), |commit| format!("at {commit}"))
}

pub(super) struct PushWriter<'a> {
    task: &'a Task,
    trees: &'a Trees,
    remote: &'a GitRemote,
    branch: &'a str,
    expected: &'a str,
    push: &'a Push,
    /// A repository that holds the commit, and the loaded tree whose objects it borrows.
    prepared: Option<(GitSession<'a>, Snapshot)>,
}

impl<'a> PushWriter<'a> {
    pub fn new(
        task: &'a Task,
        trees: &'a Trees,
        remote: &'a GitRemote,
        contract: &'a Contract,
        step: &'a WriteStep,
        push: &'a Push,
    ) -> Self {
        Self { task, trees, remote, branch: &contract.target, expected: &step.expected, push, prepared: None }
    }
}

impl StepWriter for PushWriter<'_> {
    fn prepare(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let Self { task, trees, remote, branch, push, .. } = *self;
            let tree = trees.load(&task.source, &task.manifest.start).await?;
            let session = remote.open_in(tree.repo()?)?;
            let now = session.branch(branch).await?;
            if now != push.before {
                let [before, now] = [push.before, now].map(describe);
                let message = format!("branch {branch} was {before} and is now {now}, so nothing was pushed");
                return Err(Failure::new(Code::Drifted, message));
            }
            session.fetch_parent(push.parent, task.source.tree).await?;
            session.store(&push.commit).await?;
            self.prepared = Some((session, tree));
            Ok(())
        })
    }

    fn write(&mut self) -> BoxFuture<'_, Result<WriteReply, Failure>> {
        Box::pin(async move {
            let (session, _tree) =
                self.prepared.take().ok_or_else(|| Failure::new(Code::WorkerFault, "the push was not prepared"))?;
            session.push(self.branch, self.push.before, self.push.commit.id()).await?;
            Ok(WriteReply { created: None })
        })
    }

    fn reread<'r>(&'r mut self, _: &'r SendResult) -> BoxFuture<'r, Result<Reread, Failure>> {
        Box::pin(async move {
            let Self { remote, branch, expected, .. } = *self;
            let now = remote.open()?.branch(branch).await?;
            let observed = now.map(|commit| commit.to_string()).unwrap_or_default();
            let mismatch =
                (observed != expected).then(|| format!("branch {branch} is {}, not at {expected}", describe(now)));
            Ok(Reread { observed: Some(observed), mismatch })
        })
    }
}
