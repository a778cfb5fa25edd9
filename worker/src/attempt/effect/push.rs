//! Carries out a push, and re-reads it.

use baton_proto::{
    Blob, Code, CommitId, Failure, Task, TreeId,
    effect::{Contract, Push},
    message::{Information, Inquiry},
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
        git::{GitRemote, GitSession},
        writer::{Reread, SendResult, StepWriter, WriteReply},
    },
};

pub(super) fn parent_tree(task: &Task) -> TreeId {
    task.source.commit_tree.unwrap_or(task.source.tree)
}

pub(super) async fn check_uploads(session: &GitSession<'_>, staged: &Staged) -> Result<(), Failure> {
    let files: Paths = staged.uploads.iter().map(|(file, _)| &file.path).collect();
    if files.is_empty() { Ok(()) } else { session.check_lfs(&files, &staged.lfs_urls).await }
}

fn describe(position: Option<CommitId>) -> String {
    position.map_or("absent".to_owned(), |commit| format!("at {commit}"))
}

/// `sent` is the proof that this very attempt pushed.
pub(super) async fn reread(
    session: &GitSession<'_>,
    branch: &str,
    commit: CommitId,
    has_proof: bool,
    sent: Option<CommitId>,
) -> Result<Reread, Failure> {
    let now = session.branch(branch).await?;
    let mismatch = match now == Some(commit) {
        false => Some(format!("branch {branch} is {}, not at {commit}", describe(now))),
        true if has_proof => session.why_no_proof(commit, sent).await?,
        true => None,
    };
    Ok(Reread { observed: Some(now.map(|commit| commit.to_string()).unwrap_or_default()), mismatch })
}

pub(super) struct PushWriter<'a> {
    context: &'a AttemptContext,
    trees: &'a Trees,
    remote: GitRemote<'a>,
    branch: &'a str,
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
        push: &'a Push,
    ) -> Self {
        Self {
            context,
            trees,
            remote,
            branch: &contract.target,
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
            let session = self.remote.open_in(self.trees.empty_repo()?).await?;
            reread(&session, self.branch, self.push.commit.id(), self.push.proof, self.proof).await
        })
    }
}
