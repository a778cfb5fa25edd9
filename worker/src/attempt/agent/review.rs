//! A second agent's judgement of the work, in a sandbox that is then thrown away.

use baton_proto::{
    AgentOutcome, Blob, Failure, Tree,
    handoff::{Handoff, Verdict},
    merge::MergeReport,
    plan::{AgentWork, Review},
};
use baton_trees::git::{self, Snapshot};
use tokio::io::AsyncRead;

use super::{briefing, configuration, session::AgentSession, state::AgentAttempt};
use crate::{
    agent::{
        Assignment,
        review_prompts::{self, ReviewInputs, ReviewedPatch},
    },
    attempt::{command::Env, outage, staged::StagedSandbox},
    sandbox::{Area, Sandbox},
    workspace::{self, Secrets, StartFiles},
};

/// The variable that names each patch, and its file.
const DIFF: (&str, &str) = ("BATON_DIFF", "change.patch");
const FIXER_DIFF: (&str, &str) = ("BATON_FIXER_DIFF", "fixer.patch");
/// A longer change is not quoted in the mission.
const LONGEST_QUOTED: u64 = 64 << 10;
/// How many of the latest earlier verdicts a reviewer is shown.
const MOST_OBJECTIONS: usize = 10;

impl AgentAttempt<'_> {
    /// Runs the review, and gives what the agent is told if it does not pass. One with no verdict does not, and the
    /// work is kept. `merge` is the report of the merge that the agent mends, if it mends one.
    #[tracing::instrument(name = "review", skip_all)]
    pub(super) async fn review(
        &self,
        (work, review): (&AgentWork, &Review),
        tree: Tree,
        outcome: &mut AgentOutcome,
        merge: Option<&MergeReport>,
    ) -> Result<Option<String>, Failure> {
        let Self { machine, context, gateway, .. } = self;
        let task = &context.task;
        if let Some(round) = context.round().filter(|round| round.rejected.contains(&tree.id)) {
            context.log.note("no review: the reviewer has rejected this very tree before");
            let verdict = match round.objections.iter().rfind(|objection| objection.tree == tree.id) {
                Some(objection) => Some(briefing::read(context, objection.handoff).await?),
                None => None,
            };
            return Ok(Some(review_prompts::rejected_before(verdict.as_ref())));
        }
        context.log.note(format_args!("review by agent {}", review.agent.name));
        let result =
            StartFiles { outputs: &outcome.workspace.outputs, kept: outcome.workspace.kept, ..StartFiles::tree(tree) };
        let staged = StagedSandbox::open(machine, context, task.node.image.as_ref(), result).await?;
        let sandbox = &staged.sandbox;
        let ended = async {
            let (mut env, _egress) = self.environment(&staged).await?;
            let brief = async {
                configuration::put_home(context, sandbox, &review.agent).await?;
                let patch = outcome.workspace.patch.unwrap_or(Blob::of(b""));
                let change = self.put_change(sandbox, patch, &mut env).await?;
                let fixer_change = match outcome.workspace.given.filter(|_| merge.is_some()) {
                    Some(given) => Some(self.put_fixer_change(sandbox, [given.tree, tree], &mut env).await?),
                    None => None,
                };
                Ok::<_, Failure>(review_prompts::mission(&ReviewInputs {
                    program: &review.agent.program,
                    prompt: review.prompt.fill(task.values()),
                    task: work.prompt.fill(task.values()),
                    handoff: outcome.handoff().map(|handoff| &handoff.document),
                    change,
                    fixer_change,
                    merge: merge.map(MergeReport::lines).unwrap_or_default(),
                    objections: self.objections().await?,
                }))
            };
            let mission = context.stop.unless_raised(brief).await??;
            let agent = &review.agent;
            let timeout = context.timeout();
            let assignment = Assignment::Review;
            let secrets = &self.granted.hidden;
            let session = AgentSession { context, gateway, sandbox, secrets, agent, assignment, mission, env, timeout };
            session.run(&mut outcome.review).await
        };
        let ended = ended.await;
        staged.close(context).await;
        let ended = ended?;
        if let Err(failure) = &ended.result {
            context.log.note(format_args!("the review gave no verdict: {failure}"));
        }
        let problem = ended.result.err().map(|failure| failure.message).or(ended.bad_handoff);
        Ok(match outcome.review.as_ref().and_then(|review| review.handoff.as_ref()) {
            Some(verdict) if verdict.document.verdict == Some(Verdict::Pass) => None,
            Some(verdict) => Some(review_prompts::did_not_pass(&verdict.document)),
            None => Some(review_prompts::no_verdict(problem.as_deref())),
        })
    }

    async fn objections(&self) -> Result<Vec<Handoff>, Failure> {
        let all = self.context.round().map_or(&[][..], |round| &round.objections);
        let mut latest = Vec::new();
        for objection in &all[all.len().saturating_sub(MOST_OBJECTIONS)..] {
            latest.push(briefing::read(self.context, objection.handoff).await?);
        }
        Ok(latest)
    }

    async fn put_change(&self, sandbox: &Sandbox, patch: Blob, env: &mut Env) -> Result<ReviewedPatch, Failure> {
        let blobs = &self.context.blobs;
        let reader = outage::retry(|| Box::pin(blobs.reader(patch))).await;
        put_patch(sandbox, DIFF, patch.size, reader.map_err(workspace::Error::from)?.into_async_read(), env).await?;
        let text = if patch.size > LONGEST_QUOTED { None } else { Some(self.context.load(patch).await?) };
        Ok(ReviewedPatch { variable: DIFF.0, text })
    }

    /// A change that a fixer undid is nowhere in the node's own patch, which is taken from the source.
    async fn put_fixer_change(
        &self,
        sandbox: &Sandbox,
        [merged, mended]: [Tree; 2],
        env: &mut Env,
    ) -> Result<ReviewedPatch, Failure> {
        let trees = &self.machine.trees;
        let source = &self.context.task.source;
        let before = outage::retry(|| Box::pin(trees.load(source, &merged))).await?;
        let after = outage::retry(|| Box::pin(trees.load(source, &mended))).await?;
        let repo = Snapshot::joint_repo(&before.scratch, [&before, &after])?;
        workspace::write_patch(&repo, &before.listing, &after.listing, &Secrets::default()).await?;
        let path = repo.file("patch");
        let failed = |cause| git::Error::io("read the fixer's patch")(cause);
        let file = tokio::fs::File::open(&path).await.map_err(failed)?;
        let size = file.metadata().await.map_err(failed)?.len();
        put_patch(sandbox, FIXER_DIFF, size, file, env).await?;
        let text = if size > LONGEST_QUOTED { None } else { Some(tokio::fs::read(path).await.map_err(failed)?.into()) };
        Ok(ReviewedPatch { variable: FIXER_DIFF.0, text })
    }
}

async fn put_patch(
    sandbox: &Sandbox,
    (variable, name): (&str, &str),
    size: u64,
    content: impl AsyncRead + Unpin + Send,
    env: &mut Env,
) -> Result<(), Failure> {
    let mut put = sandbox.put(Area::Run)?;
    put.file(name.as_bytes(), 0o644, size, content).await.map_err(workspace::Error::from)?;
    env.push((variable.to_owned(), format!("{}/{name}", sandbox.path(Area::Run))));
    Ok(put.finish().await?)
}
