//! Issues and their comments. To a forge, a pull request is an issue too.

use baton_proto::{Failure, forge::LabelAdded};
use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    address::Dialect,
    client::ApiError,
    pages::ListRoute,
    repo::{ForgeRepo, User, login_of},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Issue {
    pub url: String,
    pub is_locked: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Comment {
    pub url: String,
    pub author: String,
    /// With line feeds for line ends, and no white space at its end.
    pub body: String,
}

#[derive(Deserialize)]
pub(super) struct IssueReply {
    pub html_url: String,
    pub user: Option<User>,
    pub title: String,
    pub body: Option<String>,
    pub state: String,
    pub labels: Option<Vec<Label>>,
    #[serde(alias = "is_locked")]
    pub locked: bool,
    pub created_at: String,
    pub pull_request: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct Label {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct CommentReply {
    pub html_url: String,
    pub user: Option<User>,
    pub body: Option<String>,
    pub created_at: String,
}

/// A text that was saved in a browser has CRLF, and GitHub may drop the white space at its end.
pub(super) fn plain(body: Option<&str>) -> String {
    body.unwrap_or_default().trim_end().replace("\r\n", "\n")
}

impl ForgeRepo<'_> {
    pub async fn issue(&self, number: u64) -> Result<Issue, Failure> {
        let issue = self.issue_reply(number).await?;
        Ok(Issue { url: issue.html_url, is_locked: issue.locked })
    }

    pub(super) async fn issue_reply(&self, number: u64) -> Result<IssueReply, Failure> {
        self.get(&["issues", &number.to_string()]).await.map_err(|error| self.lacks("issue", number, error))
    }

    pub(super) fn lacks(&self, what: &str, number: u64, error: ApiError) -> Failure {
        match error.is_absent() {
            true => self.client.refusal(format!("{} has no {what} {number}, or the token may not see it", self.name)),
            false => error.failure,
        }
    }

    /// Oldest first.
    pub async fn comments(&self, number: u64) -> Result<Vec<Comment>, Failure> {
        let listed: Vec<CommentReply> = self.all(ListRoute::at(&["issues", &number.to_string(), "comments"])).await?;
        let comment = |reply: CommentReply| Comment {
            url: reply.html_url,
            author: login_of(&reply.user),
            body: plain(reply.body.as_deref()),
        };
        Ok(listed.into_iter().map(comment).collect())
    }

    pub async fn create_comment(&self, number: u64, body: &str) -> Result<(), Failure> {
        self.write(Method::POST, &["issues", &number.to_string(), "comments"], json!({"body": body})).await
    }

    /// Who added the label, unless it has been taken off since.
    pub(super) async fn label_added(&self, number: u64, name: &str) -> Result<Option<LabelAdded>, Failure> {
        #[derive(Deserialize)]
        struct Entry {
            id: u64,
            #[serde(rename = "type")]
            kind: String,
            user: Option<User>,
            label: Option<Label>,
            body: Option<String>,
            created_at: String,
        }
        if self.dialect() == Dialect::GitHub {
            return Err(self.client.refusal("GitHub names the label in its delivery, and is not asked for it"));
        }
        // With no `page`, Gitea gives all of it. Its pages leave out review comments, so an empty one is not the end.
        let timeline: Option<Vec<Entry>> = self.get(&["issues", &number.to_string(), "timeline"]).await?;
        let is_named = |label: &Label| label.name.to_lowercase() == name.to_lowercase();
        let changes = timeline.into_iter().flatten();
        let changes = changes.filter(|entry| entry.kind == "label" && entry.label.as_ref().is_some_and(is_named));
        let added = changes.max_by_key(|entry| entry.id).filter(|entry| entry.body.as_deref() == Some("1"));
        Ok(added.map(|entry| LabelAdded { id: entry.id, actor: login_of(&entry.user), at: entry.created_at }))
    }
}
