//! The commits that Baton has pushed. A row is written with the intent to push, and outlives its run.

use baton_proto::{
    CommitId, NodeId, RunId, Time,
    log::{Keyring, RowKind},
    to_json,
    trigger::Triggered,
};
use serde::{Deserialize, Serialize};

use super::{
    batch::RunWrite,
    database::Store,
    endorsed::SignedRow,
    error::{StoreError, bounded, int},
};

/// How far back the pushes to one branch are read.
const MOST_PUSHES: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushedCommit {
    pub commit: CommitId,
    pub connector: String,
    pub repo: Option<String>,
    pub branch: String,
    pub run: RunId,
    pub node: NodeId,
    pub at: Time,
    pub trigger: Option<Triggered>,
}

/// A row to insert.
pub(super) struct PushedRow {
    pub commit: String,
    pub connector: String,
    pub repo: String,
    pub branch: String,
    pub at: i64,
    pub about: String,
    pub signature: String,
}

pub(super) fn pushed_rows(writes: &[RunWrite], keys: &Keyring) -> Vec<PushedRow> {
    let pushes = writes.iter().flat_map(|run| run.pushed.iter().map(move |pushed| (&run.summary, pushed)));
    let rows = pushes.map(|(run, (node, pushed))| {
        let record = PushedCommit {
            commit: pushed.commit,
            connector: pushed.connector.clone(),
            repo: pushed.repo.clone(),
            branch: pushed.branch.clone(),
            run: run.id.clone(),
            node: node.clone(),
            at: baton_backends::now(),
            trigger: run.trigger.clone(),
        };
        let about = to_json(&record);
        PushedRow {
            commit: record.commit.to_string(),
            connector: record.connector,
            repo: repo_column(record.repo.as_deref()),
            branch: record.branch,
            at: int(record.at.0),
            signature: keys.endorse_row(RowKind::PushedCommit, &about),
            about,
        }
    });
    rows.collect()
}

/// A forge ignores the case of a repository's name, and may deliver another than the plan has.
fn repo_column(repo: Option<&str>) -> String {
    repo.unwrap_or_default().to_ascii_lowercase()
}

impl PushedCommit {
    fn is_in(&self, connector: &str, repo: Option<&str>) -> bool {
        self.connector == connector && repo_column(self.repo.as_deref()) == repo_column(repo)
    }
}

impl Store {
    /// Those of `commits` that Baton pushed to this branch, in the order given.
    pub async fn pushed_among(
        &self,
        connector: &str,
        repo: Option<&str>,
        branch: &str,
        commits: &[CommitId],
    ) -> Result<Vec<CommitId>, StoreError> {
        let mut own = Vec::new();
        for &commit in commits {
            if self.pushes_of(connector, repo, commit).await?.iter().any(|push| push.branch == branch) {
                own.push(commit);
            }
        }
        Ok(own)
    }

    /// One for each branch that Baton pushed the commit to.
    pub async fn pushes_of(
        &self,
        connector: &str,
        repo: Option<&str>,
        commit: CommitId,
    ) -> Result<Vec<PushedCommit>, StoreError> {
        let sql = "SELECT about, signature FROM pushed_commits WHERE connector = $1 AND repo = $2 AND commit_id = $3 \
                   ORDER BY pushed_at DESC LIMIT $4";
        let pushes = self.endorsed_pushes(sql, connector, repo, &commit.to_string()).await?;
        Ok(pushes.into_iter().filter(|push| push.commit == commit).collect())
    }

    /// The pushes to a branch since a person last acted on it, newest first.
    pub async fn pushes_since_reset(
        &self,
        connector: &str,
        repo: &str,
        branch: &str,
    ) -> Result<Vec<PushedCommit>, StoreError> {
        let sql = "SELECT about, signature FROM pushed_commits WHERE connector = $1 AND repo = $2 AND branch = $3 \
                   AND pushed_at > coalesce( \
                       (SELECT reset_at FROM branch_resets WHERE connector = $1 AND repo = $2 AND branch = $3), 0) \
                   ORDER BY pushed_at DESC LIMIT $4";
        let pushes = self.endorsed_pushes(sql, connector, Some(repo), branch).await?;
        Ok(pushes.into_iter().filter(|push| push.branch == branch).collect())
    }

    /// Notes that a person has pushed or commanded, unless Baton has never pushed to the branch.
    pub async fn reset_branch(&self, connector: &str, repo: &str, branch: &str, at: Time) -> Result<(), StoreError> {
        let sql = "INSERT INTO branch_resets (connector, repo, branch, reset_at) SELECT $1, $2, $3, $4 \
                   WHERE EXISTS (SELECT 1 FROM pushed_commits WHERE connector = $1 AND repo = $2 AND branch = $3) \
                   ON CONFLICT (connector, repo, branch) DO UPDATE SET reset_at = excluded.reset_at \
                   WHERE excluded.reset_at > branch_resets.reset_at";
        let upsert = sqlx::query(sql).bind(connector).bind(repo_column(Some(repo))).bind(branch).bind(int(at.0));
        bounded(upsert.execute(&self.pool)).await.map(drop)
    }

    /// The columns only find a row. What counts is the JSON that was signed.
    async fn endorsed_pushes(
        &self,
        sql: &'static str,
        connector: &str,
        repo: Option<&str>,
        key: &str,
    ) -> Result<Vec<PushedCommit>, StoreError> {
        let keys = self.keys().current();
        let find = sqlx::query_as(sql).bind(connector).bind(repo_column(repo)).bind(key).bind(MOST_PUSHES as i64);
        let rows: Vec<(String, String)> = bounded(find.fetch_all(&self.pool)).await?;
        let mut pushes = Vec::new();
        for (about, signature) in rows {
            let row = SignedRow { kind: RowKind::PushedCommit, about, signature, keys: keys.clone() };
            if self.is_endorsed(&row).await? {
                pushes.extend(serde_json::from_str::<PushedCommit>(&row.about).ok());
            }
        }
        pushes.retain(|push| push.is_in(connector, repo));
        Ok(pushes)
    }
}
