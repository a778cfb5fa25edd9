//! Lists runs for gc, and removes one.

use baton_proto::{RunId, Time, api::RunSummary, log::Checkpoint};

use super::{
    batch::Epoch,
    database::Store,
    error::{StoreError, bounded, decode, int},
    leadership::commit_under,
};

impl Store {
    pub async fn has(&self, run: &RunId) -> Result<bool, StoreError> {
        let find = sqlx::query_scalar::<_, String>("SELECT id FROM runs WHERE id = $1").bind(run.as_str());
        Ok(bounded(find.fetch_optional(&self.pool)).await?.is_some())
    }

    /// Whether the run still has this checkpoint, and as many events as that covers.
    pub async fn holds(&self, checkpoint: &Checkpoint) -> Result<bool, StoreError> {
        let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM events WHERE run_id = $1");
        Ok(self.checkpoint(&checkpoint.run).await?.is_some_and(|(_, stored)| stored == *checkpoint)
            && bounded(count.bind(checkpoint.run.as_str()).fetch_one(&self.pool)).await? == int(checkpoint.size))
    }

    pub async fn has_unfinished_rerun(&self, earlier: &RunId) -> Result<bool, StoreError> {
        let find = sqlx::query_scalar("SELECT summary FROM runs WHERE status IN ('running', 'waiting')");
        let rows: Vec<String> = bounded(find.fetch_all(&self.pool)).await?;
        let runs: Vec<RunSummary> =
            rows.iter().map(|row| decode(serde_json::from_str(row))).collect::<Result<_, _>>()?;
        Ok(runs.iter().any(|run| run.rerun_of.as_ref() == Some(earlier)))
    }

    /// One page of all runs, by id.
    pub async fn ids(&self, after: Option<&RunId>) -> Result<Vec<RunId>, StoreError> {
        let page = sqlx::query_scalar("SELECT id FROM runs WHERE id > $1 ORDER BY id LIMIT 256");
        let ids: Vec<String> = bounded(page.bind(after.map_or("", RunId::as_str)).fetch_all(&self.pool)).await?;
        ids.iter().map(|id| decode(id.parse())).collect()
    }

    /// One page, by id, of the runs that the listing shows as ended and as submitted by `time`, and whether each is
    /// anchored.
    pub async fn ended_before(&self, time: Time, after: Option<&RunId>) -> Result<Vec<(RunId, bool)>, StoreError> {
        let sql = "SELECT id, anchored FROM runs WHERE id > $1 AND submitted_at <= $2 \
                   AND status IN ('succeeded', 'failed', 'cancelled') ORDER BY id LIMIT 256";
        let page = sqlx::query_as(sql).bind(after.map_or("", RunId::as_str)).bind(int(time.0));
        let rows: Vec<(String, i64)> = bounded(page.fetch_all(&self.pool)).await?;
        rows.iter().map(|(id, anchored)| Ok((decode(id.parse())?, *anchored != 0))).collect()
    }

    pub async fn remove(&self, epoch: Epoch, run: &RunId) -> Result<(), StoreError> {
        bounded(async {
            let mut tx = self.begin().await?;
            for sql in [
                "DELETE FROM events WHERE run_id = $1",
                "DELETE FROM run_labels WHERE run_id = $1",
                "DELETE FROM cached_results WHERE run_id = $1",
                "DELETE FROM runs WHERE id = $1",
            ] {
                sqlx::query(sql).bind(run.as_str()).execute(&mut *tx).await?;
            }
            commit_under(epoch, tx).await
        })
        .await
    }
}
