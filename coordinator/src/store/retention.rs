//! Lists runs for gc, and removes a family.

use baton_proto::{RunId, Time, api::RunSummary, log::Checkpoint};
use sqlx::AssertSqlSafe;

use super::{
    batch::Epoch,
    database::Store,
    error::{StoreError, bounded, decode, int},
    family::IS_ROOT,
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

    /// The runs that unfinished runs are reruns of.
    pub async fn being_rerun(&self) -> Result<Vec<RunId>, StoreError> {
        let find = sqlx::query_scalar("SELECT summary FROM runs WHERE status IN ('running', 'waiting')");
        let rows: Vec<String> = bounded(find.fetch_all(&self.pool)).await?;
        rows.iter().filter_map(|summary| rerun_in(summary).transpose()).collect()
    }

    /// The run that this one is a rerun of, if it is stored and is a rerun.
    pub async fn rerun_of(&self, run: &RunId) -> Result<Option<RunId>, StoreError> {
        let find = sqlx::query_scalar("SELECT summary FROM runs WHERE id = $1").bind(run.as_str());
        let row: Option<String> = bounded(find.fetch_optional(&self.pool)).await?;
        row.map_or(Ok(None), |summary| rerun_in(&summary))
    }

    /// A root that is a rerun of this one.
    pub async fn later_rerun(&self, run: &RunId) -> Result<Option<RunId>, StoreError> {
        let sql = format!(
            "SELECT summary FROM runs WHERE {IS_ROOT} AND summary LIKE $2 \
             AND submitted_at >= (SELECT submitted_at FROM runs WHERE id = $1)"
        );
        let find = sqlx::query_scalar(AssertSqlSafe(sql)).bind(run.as_str()).bind(format!(r#"%"rerun_of":"{run}"%"#));
        let rows: Vec<String> = bounded(find.fetch_all(&self.pool)).await?;
        let runs: Vec<RunSummary> =
            rows.iter().map(|row| decode(serde_json::from_str(row))).collect::<Result<_, _>>()?;
        Ok(runs.into_iter().find(|later| later.rerun_of.as_ref() == Some(run)).map(|later| later.id))
    }

    /// One page of all runs, by id.
    pub async fn ids(&self, after: Option<&RunId>) -> Result<Vec<RunId>, StoreError> {
        let page = sqlx::query_scalar("SELECT id FROM runs WHERE id > $1 ORDER BY id LIMIT 256");
        let ids: Vec<String> = bounded(page.bind(after.map_or("", RunId::as_str)).fetch_all(&self.pool)).await?;
        ids.iter().map(|id| decode(id.parse())).collect()
    }

    /// One page, by id, of the roots that the listing shows as ended and as submitted by `time`, and whether each is
    /// anchored.
    pub async fn ended_before(&self, time: Time, after: Option<&RunId>) -> Result<Vec<(RunId, bool)>, StoreError> {
        let sql = format!(
            "SELECT id, anchored FROM runs WHERE id > $1 AND submitted_at <= $2 AND {IS_ROOT} \
             AND status IN ('succeeded', 'failed', 'cancelled') ORDER BY id LIMIT 256"
        );
        let page = sqlx::query_as(AssertSqlSafe(sql)).bind(after.map_or("", RunId::as_str)).bind(int(time.0));
        let rows: Vec<(String, i64)> = bounded(page.fetch_all(&self.pool)).await?;
        rows.iter().map(|(id, anchored)| Ok((decode(id.parse())?, *anchored != 0))).collect()
    }

    /// Removes the root and every run below it, all or none.
    pub async fn remove(&self, epoch: Epoch, root: &RunId) -> Result<(), StoreError> {
        let family = format!("runs WHERE {}", self.is_in_family());
        let rows_of = |table| format!("DELETE FROM {table} WHERE run_id IN (SELECT id FROM {family})");
        let statements = ["events", "run_labels", "cached_results"].map(rows_of);
        bounded(async {
            let mut tx = self.begin().await?;
            for sql in statements.into_iter().chain([format!("DELETE FROM {family}")]) {
                // The best plan depends on the family's size, so none is kept.
                sqlx::query(AssertSqlSafe(sql)).persistent(false).bind(root.as_str()).execute(&mut *tx).await?;
            }
            commit_under(epoch, tx).await
        })
        .await
    }
}

fn rerun_in(summary: &str) -> Result<Option<RunId>, StoreError> {
    decode(serde_json::from_str(summary)).map(|run: RunSummary| run.rerun_of)
}
