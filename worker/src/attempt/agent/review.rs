//! A second agent's judgement of the work, in a sandbox that is then thrown away.

use baton_backends::BlobError;
use baton_proto::{
    AgentOutcome, Blob, Failure, Tree,
    plan::{AgentWork, Review},
};

use super::{Attempt, session::Sitting};
use crate::{
    agent::mission::review_mission,
    attempt::{outage, site::Site},
    sandbox::Area,
    workspace::{self, Content},
};

const DIFF: &str = "change.patch";
/// A longer change is not quoted in the mission.
const LONGEST_QUOTED: u64 = 64 << 10;

impl Attempt<'_> {
    /// Gives the reason if the reviewer left no verdict. That is a review that did not pass, and the work is kept.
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
        let result = Content { tree, outputs: &outcome.workspace.outputs, kept: outcome.workspace.kept };
        let site = Site::open(machine, context, task.node.image.as_ref(), result).await?;
        let ended = async {
            let patch = outcome.workspace.patch.unwrap_or(Blob::of(b""));
            let diff = context.stop.unless_raised(self.put_diff(&site, patch)).await??;
            let (prompt, asked) = (review.prompt.fill(task.values()), work.prompt.fill(task.values()));
            let mission = review_mission(&review.agent.program, &prompt, &asked, outcome, diff.as_deref());
            let (mut env, _egress) = self.environment(&site).await?;
            env.push(("BATON_DIFF".into(), format!("{}/{DIFF}", site.sandbox.path(Area::Run))));
            let (sandbox, agent, timeout) = (&site.sandbox, &review.agent, context.timeout());
            let sitting = Sitting { context, gateway, sandbox, agent, is_review: true, mission, env, timeout };
            sitting.run(&mut outcome.review).await
        };
        let ended = ended.await;
        site.close(context).await;
        let ended = ended?;
        if let Err(failure) = &ended.result {
            context.log.note(format_args!("the review gave no verdict: {failure}"));
        }
        Ok(ended.result.err().map(|failure| failure.message).or(ended.bad_handoff))
    }

    /// Gives the change too, if it is short enough to quote.
    async fn put_diff(&self, site: &Site, patch: Blob) -> Result<Option<bytes::Bytes>, Failure> {
        let (blobs, mut put) = (&self.context.blobs, site.sandbox.put(Area::Run)?);
        let is_away = |error: &_| matches!(error, BlobError::Unreachable(_));
        let reader = outage::ride_out(is_away, || Box::pin(blobs.reader(patch))).await;
        let reader = reader.map_err(workspace::Error::from)?.into_async_read();
        put.file(DIFF.as_bytes(), 0o644, patch.size, reader).await.map_err(workspace::Error::from)?;
        put.finish().await?;
        if patch.size > LONGEST_QUOTED {
            return Ok(None);
        }
        self.context.load(patch).await.map(Some)
    }
}
