//! The one commit that a push sends, as the exact text that git hashes.

use serde::{Deserialize, Serialize};
use sha1::{Digest as _, Sha1};
use utoipa::ToSchema;

use super::{gate::plain_text, record::MARKER};
use crate::{CommitId, Failure, RunId, TreeId};

/// The body of a git commit object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Commit(String);

impl Commit {
    /// `author` is `NAME <EMAIL>`. The date is the run's, so the same run always makes the same commit.
    pub fn new(run: &RunId, tree: TreeId, parent: CommitId, author: &str, message: &str) -> Result<Self, Failure> {
        let message = plain_text("the commit message", message)?;
        let stamp = format!("{author} {} +0000", submitted_at(run).unwrap_or(0));
        let trailer = Self::trailer(run);
        Ok(Self(format!("tree {tree}\nparent {parent}\nauthor {stamp}\ncommitter {stamp}\n\n{message}\n\n{trailer}\n")))
    }

    /// Names the repository in the commit's record, for a connector that has several.
    pub fn in_repo(mut self, repo: Option<&str>) -> Self {
        let last_line = self.0.trim_end().rfind('\n').map_or(0, |end| end + 1);
        self.0.insert_str(last_line, &repo_line(repo));
        self
    }

    /// The commit's last line.
    pub fn trailer(run: &RunId) -> String {
        format!("{MARKER}{run}")
    }

    /// The continuity record, which is the commit's last paragraph.
    pub fn record(run: &RunId, repo: Option<&str>) -> String {
        repo_line(repo) + &Self::trailer(run)
    }

    pub fn id(&self) -> CommitId {
        CommitId(Sha1::new().chain_update(format!("commit {}\0", self.0.len())).chain_update(&self.0).finalize().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the commit holds exactly `tree`, has `parent` as its only parent, and ends with its [`Self::record`].
    pub fn is_of(&self, run: &RunId, repo: Option<&str>, tree: TreeId, parent: CommitId) -> bool {
        self.0.starts_with(&format!("tree {tree}\nparent {parent}\nauthor "))
            && self.0.ends_with(&format!("\n\n{}\n", Self::record(run, repo)))
    }
}

fn repo_line(repo: Option<&str>) -> String {
    repo.map(|repo| format!("Baton-Repo: {repo}\n")).unwrap_or_default()
}

/// When the run was submitted, in Unix seconds, if its id says.
fn submitted_at(run: &RunId) -> Option<u64> {
    let part = |from, to| run.as_str().get(from..to);
    let day = [part(0, 4)?, part(4, 6)?, part(6, 8)?];
    let time = [part(9, 11)?, part(11, 13)?, part(13, 15)?];
    let time = humantime::parse_rfc3339(&format!("{}T{}Z", day.join("-"), time.join(":"))).ok()?;
    Some(time.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs())
}
