//! A second agent's judgement of the work, in a sandbox that is then thrown away.

use baton_proto::{
    AgentOutcome, Blob, Failure, Tree,
    plan::{AgentWork, Review},
};

use super::{session::AgentSession, state::AgentAttempt};
use crate::{
    agent::{Assignment, mission::review_mission},
    attempt::{outage, staged::StagedSandbox},
    sandbox::Area,
    workspace::{self, StartFiles},
};

const DIFF: &str = "change.patch";
/// A longer change is not quoted in the mission.
const LONGEST_QUOTED: u64 = 64 << 10;

impl AgentAttempt<'_> {
    /// Runs the review, and returns the reason if the reviewer left no verdict. Such a review does not pass, and the
    /// work is kept.
    #[tracing::instrument(name = "review", skip_all)]
    pub(super) async fn review(
        &self,
        (work, review): (&AgentWork, &Review),
        tree: Tree,
        outcome: &mut AgentOutcome,
    ) -> Result<Option<String>, Failure> {
        let Self { machine, context, gateway, .. } = self;
        let task = &context.task;
        context.log.note(format_args!("review by agent {}", review.agent.name));
        let result = StartFiles { tree, outputs: &outcome.workspace.outputs, kept: outcome.workspace.kept };
        let staged = StagedSandbox::open(machine, context, task.node.image.as_ref(), result).await?;
        let ended = async {
            let patch = outcome.workspace.patch.unwrap_or(Blob::of(b""));
            let diff = context.stop.unless_raised(self.put_diff(&staged, patch)).await??;
            let prompt = review.prompt.fill(task.values());
            let asked = work.prompt.fill(task.values());
            let mission = review_mission(&review.agent.program, &prompt, &asked, outcome, diff.as_deref());
            let (mut env, _egress) = self.environment(&staged).await?;
            env.push(("BATON_DIFF".into(), format!("{}/{DIFF}", staged.sandbox.path(Area::Run))));
            let sandbox = &staged.sandbox;
            let agent = &review.agent;
            let timeout = context.timeout();
            let session = AgentSession {
                context,
                gateway,
                sandbox,
                agent,
                assignment: Assignment::Review,
                mission,
                env,
                timeout,
            };
            session.run(&mut outcome.review).await
        };
        let ended = ended.await;
        staged.close(context).await;
        let ended = ended?;
        if let Err(failure) = &ended.result {
            context.log.note(format_args!("the review gave no verdict: {failure}"));
        }
        Ok(ended.result.err().map(|failure| failure.message).or(ended.bad_handoff))
    }

    /// Puts the patch into the sandbox, and returns it if it is short enough to quote.
    async fn put_diff(&self, staged: &StagedSandbox, patch: Blob) -> Result<Option<bytes::Bytes>, Failure> {
        let blobs = &self.context.blobs;
        let mut put = staged.sandbox.put(Area::Run)?;
        let reader = outage::retry(|| Box::pin(blobs.reader(patch))).await;
        let reader = reader.map_err(workspace::Error::from)?.into_async_read();
        put.file(DIFF.as_bytes(), 0o644, patch.size, reader).await.map_err(workspace::Error::from)?;
        put.finish().await?;
        if patch.size > LONGEST_QUOTED {
            return Ok(None);
        }
        self.context.load(patch).await.map(Some)
    }
}
