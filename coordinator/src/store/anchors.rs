//! Which runs are anchored. The ended roots without an anchor are the queue, so it survives any restart.

use baton_proto::{RunId, api::Anchor, to_json};
use sqlx::AssertSqlSafe;

use super::{
    database::Store,
    error::{StoreError, bounded, decode},
    family::IS_ROOT,
};

impl Store {
    /// One page of the queue, by id.
    pub async fn unanchored(&self, after: Option<&RunId>) -> Result<Vec<RunId>, StoreError> {
        let sql = format!(
            "SELECT id FROM runs WHERE anchored = 0 AND status IN ('succeeded', 'failed', 'cancelled') AND {IS_ROOT} \
             AND id > $1 ORDER BY id LIMIT 64"
        );
        let page = sqlx::query_scalar(AssertSqlSafe(sql)).bind(after.map_or("", RunId::as_str));
        let ids: Vec<String> = bounded(page.fetch_all(&self.pool)).await?;
        ids.iter().map(|id| decode(id.parse())).collect()
    }

    /// The outcome of the latest try to anchor the run, if there was one.
    pub async fn anchor(&self, run: &RunId) -> Result<Option<Anchor>, StoreError> {
        let find = sqlx::query_scalar("SELECT anchor FROM runs WHERE id = $1").bind(run.as_str());
        let found: Option<Option<String>> = bounded(find.fetch_optional(&self.pool)).await?;
        found.flatten().map(|anchor| decode(serde_json::from_str(&anchor))).transpose()
    }

    /// This write needs no epoch: it records what the bucket did, which a change of leader does not undo.
    pub async fn set_anchor(&self, run: &RunId, anchor: &Anchor) -> Result<(), StoreError> {
        let done = i64::from(matches!(anchor, Anchor::Anchored { .. }));
        let update = sqlx::query("UPDATE runs SET anchored = $1, anchor = $2 WHERE id = $3 AND anchored = 0");
        bounded(update.bind(done).bind(to_json(anchor)).bind(run.as_str()).execute(&self.pool)).await.map(drop)
    }
}
