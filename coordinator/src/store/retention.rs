//! Walks every run for what it references, and removes one.

use baton_proto::{
    Digest, RunId, Time,
    api::RunSummary,
    log::{Event, Merkle, Record},
};

use super::{Epoch, Store, StoreError, bounded, int, read::decode, write::beat};

impl Store {
    pub async fn has(&self, run: &RunId) -> Result<bool, StoreError> {
        let find = sqlx::query_scalar::<_, String>("SELECT id FROM runs WHERE id = $1").bind(run.as_str());
        Ok(bounded(find.fetch_optional(&self.pool)).await?.is_some())
    }

    pub async fn has_unfinished_rerun(&self, first: &RunId) -> Result<bool, StoreError> {
        let find = sqlx::query_scalar("SELECT summary FROM runs WHERE status IN ('running', 'waiting')");
        let rows: Vec<String> = bounded(find.fetch_all(&self.pool)).await?;
        let runs: Vec<RunSummary> =
            rows.iter().map(|row| decode(serde_json::from_str(row))).collect::<Result<_, _>>()?;
        Ok(runs.iter().any(|run| run.rerun_of.as_ref() == Some(first)))
    }

    /// One page of all runs, by id.
    pub async fn ids(&self, after: Option<&RunId>) -> Result<Vec<RunId>, StoreError> {
        let page = sqlx::query_scalar("SELECT id FROM runs WHERE id > $1 ORDER BY id LIMIT 256");
        let ids: Vec<String> = bounded(page.bind(after.map_or("", RunId::as_str)).fetch_all(&self.pool)).await?;
        ids.iter().map(|id| decode(id.parse())).collect()
    }

    /// One page, by id, of the runs that by the listing's word may have ended before `time`, and if each is anchored.
    pub async fn ended_before(&self, time: Time, after: Option<&RunId>) -> Result<Vec<(RunId, bool)>, StoreError> {
        let sql = "SELECT id, anchored FROM runs WHERE id > $1 AND submitted_at <= $2 \
                   AND status IN ('succeeded', 'failed', 'cancelled') ORDER BY id LIMIT 256";
        let page = sqlx::query_as(sql).bind(after.map_or("", RunId::as_str)).bind(int(time.0));
        let rows: Vec<(String, i64)> = bounded(page.fetch_all(&self.pool)).await?;
        rows.iter().map(|(id, anchored)| Ok((decode(id.parse())?, *anchored != 0))).collect()
    }

    /// Gives `found` every blob that the log references, and returns when the run ended, if it has. It holds one page of
    /// the log at a time, and fails unless the whole is the one that was signed.
    pub async fn scan(&self, run: &RunId, mut found: impl FnMut(Digest) + Send) -> Result<Option<Time>, StoreError> {
        let Some((_, checkpoint)) = self.checkpoint(run).await? else { return Ok(None) };
        let damaged = |fault| StoreError::Damaged { run: run.clone(), fault };
        let (mut pages, mut tree, mut ended) = (self.lines(&checkpoint), Merkle::default(), None);
        while let Some(lines) = pages.next().await? {
            for line in lines {
                tree.push(line.as_bytes());
                let record = Record::parse(line.as_bytes());
                let Record { at, event, .. } =
                    record.map_err(|error| damaged(format!("line {}: {error}", tree.size())))?;
                event.blobs().into_iter().for_each(|(_, blob)| found(blob.digest));
                ended = matches!(event, Event::Ended { .. }).then_some(at);
            }
        }
        if tree.root() != checkpoint.root {
            return Err(damaged("its events do not hash to its signed checkpoint".to_owned()));
        }
        Ok(ended)
    }

    pub async fn remove(&self, epoch: Epoch, run: &RunId) -> Result<(), StoreError> {
        bounded(async {
            let mut tx = self.pool.begin().await?;
            for sql in [
                "DELETE FROM events WHERE run_id = $1",
                "DELETE FROM run_labels WHERE run_id = $1",
                "DELETE FROM runs WHERE id = $1",
            ] {
                sqlx::query(sql).bind(run.as_str()).execute(&mut *tx).await?;
            }
            // Last, as it locks the row that every commit needs.
            beat(&mut tx, epoch).await?;
            Ok::<_, StoreError>(tx.commit().await?)
        })
        .await
    }
}
