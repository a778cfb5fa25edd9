//! Finds, opens and edits pull requests, and hides how each forge marks a draft.

use baton_proto::{CommitId, Failure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{
    address::Dialect,
    issues::plain,
    pages::ListRoute,
    repo::{ForgeRepo, User, login_of},
};

/// Gitea takes a pull request for a draft if its title begins with one of these, in any case.
const DRAFT_PREFIXES: [&str; 2] = ["WIP:", "[WIP]"];
/// An invisible character, put before a title that would otherwise make a draft.
const WORD_JOINER: char = '\u{2060}';
/// Gitea cuts a longer title without a word.
const MAX_GITEA_TITLE_BYTES: usize = 255;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PullRequest {
    pub number: u64,
    pub url: String,
    pub author: String,
    pub title: String,
    /// With line feeds for line ends, and no white space at its end.
    pub body: String,
    pub draft: bool,
    pub is_open: bool,
    pub base: String,
}

/// A pull request as a forge gives it.
#[derive(Deserialize)]
pub(super) struct PullReply {
    number: u64,
    html_url: String,
    user: Option<User>,
    title: String,
    body: Option<String>,
    draft: Option<bool>,
    state: String,
    pub merged_at: Option<String>,
    head: Side,
    base: Side,
}

#[derive(Deserialize)]
struct Side {
    #[serde(rename = "ref")]
    branch: String,
    label: Option<String>,
    /// Gitea may leave it empty once the branch is gone.
    sha: String,
    repo: Option<RepoId>,
}

#[derive(Deserialize, PartialEq)]
struct RepoId {
    id: u64,
}

impl PullReply {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    /// Gitea names no branch for one that was deleted, nor for a change that a reader pushed to `refs/for`.
    fn has_branch(&self) -> bool {
        !self.head.branch.starts_with("refs/pull/")
    }

    /// Whether its commits may come from someone who cannot push to the repository.
    pub fn is_fork(&self) -> bool {
        self.head.repo.is_none() || self.head.repo != self.base.repo || (self.is_open() && !self.has_branch())
    }

    pub fn branch(&self) -> &str {
        self.head.label.as_deref().filter(|_| !self.has_branch()).unwrap_or(&self.head.branch)
    }

    pub fn commit(&self) -> Option<CommitId> {
        self.head.sha.parse().ok()
    }

    pub fn summary(&self, dialect: Dialect) -> PullRequest {
        let (title, draft) = match dialect {
            Dialect::GitHub => (self.title.as_str(), self.draft.unwrap_or(false)),
            Dialect::Gitea => from_gitea_title(&self.title, self.draft),
        };
        PullRequest {
            number: self.number,
            url: self.html_url.clone(),
            author: login_of(&self.user),
            title: title.to_owned(),
            body: plain(self.body.as_deref()),
            draft,
            is_open: self.is_open(),
            base: self.base.branch.clone(),
        }
    }
}

impl ForgeRepo<'_> {
    /// The pull requests from a branch of this very repository, open ones first. Gitea cannot select by branch, so
    /// there the closed ones are only this connector's own.
    pub async fn pull_requests(&self, head_branch: &str) -> Result<Vec<PullRequest>, Failure> {
        if self.dialect() == Dialect::GitHub {
            let mut found = self.pulls_from(head_branch, &[("state", "all")]).await?;
            found.sort_by_key(|pull| !pull.is_open);
            return Ok(found);
        }
        let mut found = self.pulls_from(head_branch, &[("state", "open")]).await?;
        let login = self.login().await?;
        let closed = self.pulls_from(head_branch, &[("state", "closed"), ("poster", &login)]).await?;
        found.retain(|open| closed.iter().all(|closed| closed.number != open.number));
        found.extend(closed);
        Ok(found)
    }

    async fn pulls_from(&self, branch: &str, query: &[(&str, &str)]) -> Result<Vec<PullRequest>, Failure> {
        let head = format!("{}:{branch}", self.name.split('/').next().unwrap_or_default());
        let mut query = query.to_vec();
        query.extend((self.dialect() == Dialect::GitHub).then_some(("head", head.as_str())));
        let listed: Vec<PullReply> = self.all(ListRoute { query: &query, ..ListRoute::at(&["pulls"]) }).await?;
        let own = listed.iter().filter(|pull| !pull.is_fork() && pull.branch() == branch);
        Ok(own.map(|pull| pull.summary(self.dialect())).collect())
    }

    pub(super) async fn pull(&self, number: u64) -> Result<PullReply, Failure> {
        self.get(&["pulls", &number.to_string()]).await.map_err(|error| self.lacks("pull request", number, error))
    }

    pub(super) fn head_commit(&self, pull: &PullReply) -> Result<CommitId, Failure> {
        let lost = || self.client.refusal(format!("pull request {} of {} names no commit", pull.number, self.name));
        pull.commit().ok_or_else(lost)
    }

    pub async fn create_pull_request(
        &self,
        head: &str,
        base: &str,
        title: &str,
        body: &str,
        draft: bool,
    ) -> Result<(), Failure> {
        let mut fields = json!({"head": head, "base": base, "title": self.title(title, draft)?, "body": body});
        if self.dialect() == Dialect::GitHub {
            fields["draft"] = draft.into();
        }
        self.write(Method::POST, &["pulls"], fields).await
    }

    /// A draft stays a draft.
    pub async fn edit_pull_request(&self, number: u64, title: &str, body: &str) -> Result<(), Failure> {
        let draft = self.dialect() == Dialect::Gitea && self.pull(number).await?.summary(Dialect::Gitea).draft;
        let fields = json!({"title": self.title(title, draft)?, "body": body});
        self.write(Method::PATCH, &["pulls", &number.to_string()], fields).await
    }

    fn title(&self, title: &str, draft: bool) -> Result<String, Failure> {
        if self.dialect() == Dialect::GitHub {
            return Ok(title.to_owned());
        }
        Some(to_gitea_title(title, draft)).filter(|title| title.len() <= MAX_GITEA_TITLE_BYTES).ok_or_else(|| {
            self.client.refusal(format!("Gitea would cut a title of over {MAX_GITEA_TITLE_BYTES} bytes; shorten it"))
        })
    }
}

fn after_draft_prefix(title: &str) -> Option<&str> {
    DRAFT_PREFIXES.iter().find_map(|prefix| {
        let (start, rest) = title.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then(|| rest.trim_start())
    })
}

fn to_gitea_title(title: &str, draft: bool) -> String {
    let mut written = if draft { "WIP: ".to_owned() } else { String::new() };
    if after_draft_prefix(title).is_some() || title.starts_with(WORD_JOINER) {
        written.push(WORD_JOINER);
    }
    written + title
}

/// A server may have other prefixes, so its own `draft` decides where it gives one.
fn from_gitea_title(title: &str, draft: Option<bool>) -> (&str, bool) {
    let rest = after_draft_prefix(title);
    let draft = draft.unwrap_or(rest.is_some());
    let title = rest.filter(|_| draft).unwrap_or(title);
    (title.strip_prefix(WORD_JOINER).unwrap_or(title), draft)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_title_reads_back_as_it_was_written_and_makes_no_draft_by_itself() {
        for title in ["Mend it", "WIP: half", "wip:half", "[Wip] half", "\u{2060}WIP: half", "Wipe", "éééé"] {
            for draft in [false, true] {
                assert_eq!(from_gitea_title(&to_gitea_title(title, draft), None), (title, draft));
            }
        }
        assert_eq!(from_gitea_title("WIP: half", Some(false)), ("WIP: half", false));
    }

    #[test]
    fn only_a_branch_of_the_repository_itself_is_no_fork() {
        let is_fork = |state: &str, branch: &str, repo: serde_json::Value| {
            let head = json!({"ref": branch, "label": "fix", "sha": "", "repo": repo});
            let base = json!({"ref": "main", "sha": "", "repo": {"id": 1}});
            let pull = json!({"number": 1, "html_url": "", "title": "", "state": state, "head": head, "base": base});
            serde_json::from_value::<PullReply>(pull).unwrap().is_fork()
        };
        assert!(!is_fork("open", "fix", json!({"id": 1})) && !is_fork("closed", "refs/pull/1/head", json!({"id": 1})));
        assert!(is_fork("open", "fix", json!({"id": 2})) && is_fork("open", "fix", json!(null)));
        assert!(is_fork("open", "refs/pull/1/head", json!({"id": 1})));
    }
}
