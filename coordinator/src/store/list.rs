//! Lists runs, from the projection that each commit writes.

use baton_proto::{
    RunId, Time,
    api::{RunStatus, RunSummary},
};
use sqlx::AssertSqlSafe;

use super::{
    database::Store,
    error::{StoreError, bounded, decode},
    family::{HAS_PARENT, IS_ROOT},
};

/// How many runs are looked through one by one for a label.
pub(super) const MAX_WALKED_RUNS: u64 = 2000;
const NEWEST: &str = "ORDER BY submitted_at DESC, id DESC";

#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    pub limit: u32,
    pub id: Option<RunId>,
    /// The children of this run. With neither this nor `id`, only roots are listed.
    pub parent: Option<RunId>,
    /// Only runs older than this one.
    pub before: Option<RunId>,
    pub status: Option<RunStatus>,
    /// Each `KEY=VALUE`; a run must have them all.
    pub labels: Vec<String>,
}

impl Store {
    /// The place in lists of the newest run.
    pub async fn latest_listed(&self) -> Result<Time, StoreError> {
        let latest = sqlx::query_scalar::<_, i64>("SELECT coalesce(max(submitted_at), 0) FROM runs");
        Ok(Time(bounded(latest.fetch_one(&self.pool)).await?.unsigned_abs()))
    }

    /// Newest first.
    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, StoreError> {
        let mut values = Vec::new();
        let mut and = |condition: &str, value: String| {
            values.push(value);
            format!(" AND {}", condition.replace('?', &format!("${}", values.len())))
        };
        let mut runs = "runs WHERE 1 = 1".to_owned();
        runs.extend(filter.id.as_ref().map(|run| and("id = ?", run.to_string())));
        match &filter.parent {
            Some(parent) => runs += &and(HAS_PARENT, format!("{parent}_")),
            None if filter.id.is_none() => runs += &format!(" AND {IS_ROOT}"),
            None => {}
        }
        runs.extend(filter.status.map(|status| and("status = ?", status.to_string())));
        let older = "(submitted_at, id) < (SELECT submitted_at, id FROM runs WHERE id = ?)";
        runs.extend(filter.before.as_ref().map(|run| and(older, run.to_string())));
        let has_label = "EXISTS (SELECT 1 FROM run_labels WHERE run_id = runs.id AND label = ?)";
        let labelled: String = filter.labels.iter().map(|label| and(has_label, label.clone())).collect();
        let page = format!("{NEWEST} LIMIT {}", filter.limit);
        if labelled.is_empty() {
            return self.summaries(format!("SELECT summary, anchor FROM {runs} {page}"), &values).await;
        }
        // Walking back in time fills a page at once if the label is common, but for one that only old runs have it
        // probes every run in between. So the walk is short, and after it all matches are found by a join and sorted.
        let near = format!("(SELECT * FROM {runs} {NEWEST} LIMIT {MAX_WALKED_RUNS}) AS runs WHERE 1 = 1");
        let found = self.summaries(format!("SELECT summary, anchor FROM {near}{labelled} {page}"), &values).await?;
        if found.len() == filter.limit as usize {
            return Ok(found);
        }
        let all = format!(
            "WITH matches AS MATERIALIZED (SELECT id, submitted_at FROM {runs}{labelled}) \
             SELECT summary, anchor FROM runs WHERE id IN (SELECT id FROM matches {page}) {NEWEST}"
        );
        self.summaries(all, &values).await
    }

    async fn summaries(&self, sql: String, values: &[String]) -> Result<Vec<RunSummary>, StoreError> {
        // The best plan depends on the label, and PostgreSQL may settle on one for a statement that it keeps.
        let query = sqlx::query_as(AssertSqlSafe(sql)).persistent(false);
        let query = values.iter().fold(query, |query, value| query.bind(value.as_str()));
        let rows: Vec<(String, Option<String>)> = bounded(query.fetch_all(&self.pool)).await?;
        let read = |(summary, anchor): &(String, Option<String>)| {
            let anchor = anchor.as_deref().map(serde_json::from_str).transpose()?;
            serde_json::from_str(summary).map(|summary| RunSummary { anchor, ..summary })
        };
        rows.iter().map(|row| decode(read(row))).collect()
    }
}
