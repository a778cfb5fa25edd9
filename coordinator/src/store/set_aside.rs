//! Marks a run whose log cannot be used. Its events stay as they are, for whoever looks into it.

use baton_proto::{
    Digest, RunId,
    api::{RunStatus, RunSummary, SetAside},
    to_json,
};
use serde::Deserialize;

use super::{
    batch::Epoch,
    database::Store,
    error::{StoreError, bounded, decode},
    leadership::commit_under,
};

const DIGEST_PREFIX: &str = "sha256:";
const DIGEST_LENGTH: usize = DIGEST_PREFIX.len() + 64;

/// Whatever looks like a digest, in text that may be damaged.
pub(super) fn digests_in(text: &str) -> impl Iterator<Item = Digest> {
    text.match_indices(DIGEST_PREFIX).filter_map(|(at, _)| text.get(at..at + DIGEST_LENGTH)?.parse().ok())
}

/// Fails if the stored summary says that the run was set aside.
pub(super) fn refuse_set_aside(run: &RunId, summary: &str) -> Result<(), StoreError> {
    #[derive(Deserialize)]
    struct Marked {
        set_aside: SetAside,
    }
    serde_json::from_str(summary)
        .map_or(Ok(()), |Marked { set_aside }| Err(StoreError::SetAside { run: run.clone(), why: set_aside }))
}

impl Store {
    /// The run keeps its idempotency key, so that a script that repeats its submission does not repeat its writes. It
    /// leaves the queue of anchors.
    pub async fn set_aside(&self, epoch: Epoch, run: &RunId, why: SetAside) -> Result<(), StoreError> {
        bounded(async {
            let mut tx = self.begin().await?;
            let read = sqlx::query_scalar("SELECT summary FROM runs WHERE id = $1").bind(run.as_str());
            let stored: String = read.fetch_one(&mut *tx).await?;
            let summary: RunSummary = decode(serde_json::from_str(&stored))?;
            let ended_at = summary.ended_at.or(Some(why.at));
            let summary = RunSummary { status: RunStatus::Failed, ended_at, set_aside: Some(why), ..summary };
            let update = sqlx::query("UPDATE runs SET status = 'failed', summary = $1, anchored = 1 WHERE id = $2");
            update.bind(to_json(&summary)).bind(run.as_str()).execute(&mut *tx).await?;
            let firing = sqlx::query("UPDATE firings SET status = 'failed' WHERE run_id = $1").bind(run.as_str());
            firing.execute(&mut *tx).await?;
            commit_under(epoch, tx).await
        })
        .await
    }

    /// Gives `found` whatever looks like a digest in what is left of a log.
    pub(super) async fn scan_remains(&self, run: &RunId, mut found: impl FnMut(Digest)) -> Result<(), StoreError> {
        let mut after = i64::MIN;
        loop {
            let sql = "SELECT seq, line FROM events WHERE run_id = $1 AND seq > $2 ORDER BY seq LIMIT 64";
            let page = sqlx::query_as(sql).bind(run.as_str()).bind(after);
            let rows: Vec<(i64, String)> = bounded(page.fetch_all(&self.pool)).await?;
            let Some(&(last, _)) = rows.last() else { return Ok(()) };
            after = last;
            rows.iter().flat_map(|(_, line)| digests_in(line)).for_each(&mut found);
        }
    }
}
