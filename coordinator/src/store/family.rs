//! Finds the runs of a family by their ids. Each condition is written as its index is, or the index is not used.

use baton_proto::RunId;
use sqlx::AssertSqlSafe;

use super::{
    database::Store,
    error::{StoreError, bounded, decode},
};

pub(super) const IS_ROOT: &str = "id NOT LIKE '%!_%' ESCAPE '!'";
/// `?` stands for the parent's id and a `_`.
pub(super) const HAS_PARENT: &str = "id LIKE '%!_%' ESCAPE '!' AND rtrim(id, '0123456789-') = ?";

impl Store {
    /// Holds for the root `$1` and every run below it.
    pub(super) fn is_in_family(&self) -> &'static str {
        match self.postgres {
            Some(_) => "(id = $1 OR (id LIKE '%!_%' ESCAPE '!' AND split_part(id, '_', 1) = $1))",
            None => {
                "id IN (SELECT $1 UNION ALL SELECT id FROM runs \
                 WHERE id LIKE '%!_%' ESCAPE '!' AND substr(id, 1, instr(id, '_') - 1) = $1)"
            }
        }
    }

    /// The root and every run below it, oldest first.
    pub async fn family(&self, root: &RunId) -> Result<Vec<RunId>, StoreError> {
        self.in_family(root, "").await
    }

    /// Those of them that have not ended.
    pub async fn unfinished_in_family(&self, root: &RunId) -> Result<Vec<RunId>, StoreError> {
        self.in_family(root, "AND status IN ('running', 'waiting')").await
    }

    async fn in_family(&self, root: &RunId, more: &str) -> Result<Vec<RunId>, StoreError> {
        let sql = format!("SELECT id FROM runs WHERE {} {more} ORDER BY submitted_at, id", self.is_in_family());
        let select = sqlx::query_scalar(AssertSqlSafe(sql)).bind(root.as_str());
        let ids: Vec<String> = bounded(select.fetch_all(&self.pool)).await?;
        ids.iter().map(|id| decode(id.parse())).collect()
    }
}
