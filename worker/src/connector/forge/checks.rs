//! The checks of a commit: its statuses, and on GitHub its check runs.

use std::collections::HashSet;

use baton_proto::{CommitId, Failure};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    address::Dialect,
    client::ApiError,
    pages::{ListRoute, Listing},
    repo::ForgeRepo,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Status {
    pub context: String,
    /// `success`, `pending`, `failure` or `error`. Gitea also has `warning` and `skipped`.
    pub state: String,
    pub description: String,
}

/// A status or a check run.
#[derive(Serialize)]
pub(super) struct Check {
    pub name: String,
    /// A status's state, a check run's conclusion, or `pending`.
    pub state: String,
    pub description: String,
    pub url: Option<String>,
    #[serde(skip)]
    pub origin: CheckOrigin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CheckOrigin {
    Status,
    CheckRun,
    /// A job of GitHub Actions, which has the id of its check run.
    Job(u64),
}

impl Check {
    pub fn has_ended(&self) -> bool {
        self.state != "pending"
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state.as_str(), "failure" | "error" | "timed_out" | "startup_failure")
    }
}

#[derive(Deserialize)]
struct StatusReply {
    id: u64,
    context: String,
    #[serde(alias = "status")]
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

#[derive(Deserialize)]
struct CheckRunReply {
    id: u64,
    name: String,
    conclusion: Option<String>,
    status: String,
    html_url: Option<String>,
    output: Option<Output>,
    app: Option<Slug>,
}

#[derive(Deserialize, Default)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Deserialize)]
struct Slug {
    slug: Option<String>,
}

impl From<CheckRunReply> for Check {
    fn from(run: CheckRunReply) -> Self {
        let Output { title, summary, text } = run.output.unwrap_or_default();
        let said: Vec<_> = [title, summary, text].into_iter().flatten().filter(|part| !part.is_empty()).collect();
        let is_job = run.app.is_some_and(|app| app.slug.as_deref() == Some("github-actions"));
        Self {
            name: run.name,
            state: run.conclusion.filter(|_| run.status == "completed").unwrap_or_else(|| "pending".to_owned()),
            description: said.join("\n"),
            url: run.html_url,
            origin: if is_job { CheckOrigin::Job(run.id) } else { CheckOrigin::CheckRun },
        }
    }
}

impl ForgeRepo<'_> {
    /// The latest for each context.
    pub async fn statuses(&self, commit: CommitId) -> Result<Vec<Status>, Failure> {
        let latest = self.whole(self.status_checks(commit).await?)?;
        let status = |check: Check| Status { context: check.name, state: check.state, description: check.description };
        Ok(latest.into_iter().map(status).collect())
    }

    pub async fn create_status(&self, commit: CommitId, status: &Status) -> Result<(), Failure> {
        let Status { context, state, description } = status;
        let fields = json!({"context": context, "state": state, "description": description});
        self.write(Method::POST, &["statuses", &commit.to_string()], fields).await
    }

    pub(super) async fn status_checks(&self, commit: CommitId) -> Result<Listing<Check>, ApiError> {
        // Gitea's own order is by the second, and so not the same from page to page.
        let query: &[_] = if self.dialect() == Dialect::Gitea { &[("sort", "leastindex")] } else { &[] };
        let path = ["commits", &commit.to_string(), "statuses"];
        let Listing::<StatusReply> { mut items, gap } = self.list(ListRoute { query, ..ListRoute::at(&path) }).await?;
        items.sort_by_key(|status| std::cmp::Reverse(status.id));
        let mut seen = HashSet::new();
        items.retain(|status| seen.insert(status.context.clone()));
        let check = |status: StatusReply| Check {
            name: status.context,
            state: status.state,
            description: status.description.unwrap_or_default(),
            url: status.target_url.filter(|url| !url.is_empty()),
            origin: CheckOrigin::Status,
        };
        Ok(Listing { items: items.into_iter().rev().map(check).collect(), gap })
    }

    /// The latest run of each check. Gitea has none.
    pub(super) async fn check_runs(&self, commit: CommitId) -> Result<Listing<Check>, ApiError> {
        if self.dialect() == Dialect::Gitea {
            return Ok(Listing { items: Vec::new(), gap: None });
        }
        let path = ["commits", &commit.to_string(), "check-runs"];
        let route = ListRoute { path: &path, query: &[("filter", "latest")], field: Some("check_runs") };
        let Listing::<CheckRunReply> { items, gap } = self.list(route).await?;
        Ok(Listing { items: items.into_iter().map(Check::from).collect(), gap })
    }

    /// Whether a workflow is between two jobs, when the later has no check run yet. GitHub also makes a suite for
    /// each App that might run a check, and those stay empty and queued.
    pub(super) async fn has_running_suite(&self, commit: CommitId) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Suite {
            status: Option<String>,
            latest_check_runs_count: u64,
        }
        if self.dialect() == Dialect::Gitea {
            return Ok(false);
        }
        let path = ["commits", &commit.to_string(), "check-suites"];
        let suites: Vec<Suite> = self.all(ListRoute { field: Some("check_suites"), ..ListRoute::at(&path) }).await?;
        Ok(suites.iter().any(|suite| suite.latest_check_runs_count > 0 && suite.status.as_deref() != Some("completed")))
    }
}
