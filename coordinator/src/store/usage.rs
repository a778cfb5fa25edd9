//! Finds the events that tell of the use of models. The database picks them out, so no log is replayed.

use baton_proto::{RunId, api::RunSummary, log::Record};
use futures::TryStreamExt as _;
use sqlx::AssertSqlSafe;

use super::{
    database::Store,
    error::{StoreError, bounded, decode},
};

const RUNS_PER_PAGE: usize = 1000;
/// A reuse holds its result's line as a string, where each quotation mark is escaped, so it matches neither.
const IS_CHARGE: &str = r#"(line LIKE '%"event":{"finished":%"usage":{%' OR line LIKE '%"event":{"lost":%')"#;

impl Store {
    /// The next runs by id. A summary that cannot be read is absent.
    pub async fn runs_after(&self, after: Option<&RunId>) -> Result<Vec<(RunId, Option<RunSummary>)>, StoreError> {
        let sql = format!("SELECT id, summary FROM runs WHERE id > $1 ORDER BY id LIMIT {RUNS_PER_PAGE}");
        let select = sqlx::query_as(AssertSqlSafe(sql)).bind(after.map_or("", RunId::as_str));
        let rows: Vec<(String, String)> = bounded(select.fetch_all(&self.pool)).await?;
        rows.iter().map(|(id, summary)| Ok((decode(id.parse())?, serde_json::from_str(summary).ok()))).collect()
    }

    /// Gives `found` each attempt of these runs that was metered or lost, with the index of its run. A line that cannot
    /// be read is absent.
    pub async fn charges(
        &self,
        runs: &[&RunId],
        mut found: impl FnMut(usize, Option<Record>) + Send,
    ) -> Result<(), StoreError> {
        let places = (1..=runs.len()).map(|place| format!("${place}")).collect::<Vec<_>>().join(", ");
        let sql = format!("SELECT run_id, line FROM events WHERE run_id IN ({places}) AND seq > 0 AND {IS_CHARGE}");
        let select = sqlx::query_as::<_, (String, String)>(AssertSqlSafe(sql)).persistent(false);
        let select = runs.iter().fold(select, |select, run| select.bind(run.as_str()));
        bounded(select.fetch(&self.pool).try_for_each(|(id, line)| {
            if let Some(index) = runs.iter().position(|run| run.as_str() == id) {
                found(index, Record::parse(line.as_bytes()).ok());
            }
            std::future::ready(Ok(()))
        }))
        .await
    }
}
