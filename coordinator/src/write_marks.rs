//! A second record of each write's intent, in the blob store, which outlasts commits that the database loses.
//!
//! A mark is a blob whose text follows from the run, the node and the intent, so it is found by its digest.

use baton_backends::{BlobError, Blobs};
use baton_proto::{
    AttemptId, Digest, Intent, NodeId, RunId,
    plan::{Plan, Work},
};
use futures::{StreamExt as _, TryStreamExt as _, future::ready, stream};

const CONCURRENT_LOOKUPS: usize = 16;

/// Stored marks are found by this text, so it must never change.
fn text(run: &RunId, node: &NodeId, intent: Intent) -> String {
    let what = match intent {
        Intent::Write => "write",
        Intent::Record => "record",
        Intent::PullRequest => "pull request",
        Intent::Status => "status",
    };
    format!("Baton has let the {what} of {run}/{node} begin.\n")
}

/// A failover can lose a rerun whole, together with the end of the run that it repeats. That run then goes on, and must
/// not make the write that its rerun has made. This mark matters only for so long, and gc removes it.
fn rerun_text(earlier: &RunId, node: &NodeId) -> String {
    format!("Baton has let a rerun of {earlier}/{node} begin its write.\n")
}

fn digest(run: &RunId, node: &NodeId, intent: Intent) -> Digest {
    Digest::of(text(run, node, intent).as_bytes())
}

pub fn effects(plan: &Plan) -> impl Iterator<Item = &NodeId> {
    plan.nodes.iter().filter(|(_, node)| matches!(node.work, Work::Effect(_))).map(|(name, _)| name)
}

/// Every mark that a run of this plan can have.
pub fn of_plan(run: &RunId, plan: &Plan) -> impl Iterator<Item = Digest> {
    let effects = plan.nodes.iter().filter_map(|(name, node)| Some((name, node.effect()?)));
    effects.flat_map(move |(node, effect)| effect.action.intents().iter().map(move |&intent| digest(run, node, intent)))
}

/// Whose writes a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    Run,
    RunOrReruns,
}

#[derive(Clone)]
pub struct WriteMarks(Blobs);

impl WriteMarks {
    pub fn new(blobs: &Blobs) -> Self {
        Self(blobs.clone())
    }

    /// `rerun_of` is the run that the attempt's run repeats.
    pub async fn store(&self, attempt: &AttemptId, intent: Intent, rerun_of: Option<&RunId>) -> Result<(), BlobError> {
        if let Some(earlier) = rerun_of {
            self.0.put_bytes(rerun_text(earlier, &attempt.node)).await?;
        }
        self.0.put_bytes(text(&attempt.run, &attempt.node, intent)).await.map(drop)
    }

    /// Those of the intents that have a mark, in the same order.
    pub async fn find(
        &self,
        run: &RunId,
        intents: Vec<(NodeId, Intent)>,
        writers: Writers,
    ) -> Result<Vec<(NodeId, Intent)>, BlobError> {
        let look_up = |(node, intent): (NodeId, Intent)| async move {
            let by_rerun = Digest::of(rerun_text(run, &node).as_bytes());
            let is_marked = self.0.size(digest(run, &node, intent)).await?.is_some()
                || (writers == Writers::RunOrReruns && self.0.size(by_rerun).await?.is_some());
            Ok(is_marked.then_some((node, intent)))
        };
        let found = stream::iter(intents).map(look_up).buffered(CONCURRENT_LOOKUPS);
        found.try_filter_map(|marked| ready(Ok(marked))).try_collect().await
    }
}
