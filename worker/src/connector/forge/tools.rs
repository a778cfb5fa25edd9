//! A forge's read tools. Their replies have the same fields on Gitea and on GitHub.

use baton_proto::{
    Code, CommitId, Failure,
    effect::{Arguments, EvidenceItem},
    forge::issue_number,
    text,
};
use reqwest::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    address::Dialect,
    checks::Check,
    issues::{CommentReply, plain},
    pages::{ListRoute, Listing},
    repo::{ForgeRepo, User, login_of},
    server::Forge,
};

pub(in crate::connector) const TOOLS: [&str; 4] = ["issue", "pull_request", "comments", "checks"];

/// How many failed checks of one call get the end of their log.
const MAX_LOGS: usize = 10;
/// Gitea needs a request for the comments of each review.
const MAX_REVIEWS_WITH_COMMENTS: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolArguments {
    repo: String,
    /// A template gives text.
    number: Option<Value>,
    commit: Option<CommitId>,
}

enum Call {
    Issue(u64),
    PullRequest(u64),
    Comments(u64),
    ChecksOfPullRequest(u64),
    ChecksOfCommit(CommitId),
}

#[derive(Deserialize)]
struct Review {
    id: u64,
    html_url: String,
    user: Option<User>,
    state: String,
    body: Option<String>,
    submitted_at: Option<String>,
    /// Only Gitea gives it.
    #[serde(default)]
    comments_count: u64,
}

#[derive(Deserialize)]
struct ReviewComment {
    #[serde(flatten)]
    comment: CommentReply,
    path: String,
    diff_hunk: Option<String>,
}

impl Forge {
    /// Refuses a call that is not to a read tool, or not within `repos`.
    pub fn check_call(&self, tool: &str, args: &Arguments) -> Result<(), Failure> {
        self.parse_call(tool, args).map(drop)
    }

    pub async fn call(&self, tool: &str, args: Arguments) -> Result<EvidenceItem, Failure> {
        let (repo, call) = self.parse_call(tool, &args)?;
        let mut reading = Reading { repo: self.repo(Some(&repo))?, gaps: Vec::new() };
        let reply = match call {
            Call::Issue(number) => reading.issue(number).await?,
            Call::PullRequest(number) => reading.pull_request(number).await?,
            Call::Comments(number) => reading.comments(number).await?,
            Call::ChecksOfCommit(commit) => reading.checks(commit).await?,
            Call::ChecksOfPullRequest(number) => {
                let commit = reading.repo.head_commit(&reading.repo.pull(number).await?)?;
                reading.checks(commit).await?
            }
        };
        let Reading { repo, mut gaps } = reading;
        gaps.extend(repo.client.has_scrubbed().then(|| "a secret was removed from the reply".to_owned()));
        Ok(EvidenceItem { tool: tool.to_owned(), args, gaps, subjects: Vec::new(), reply, pages: Vec::new() })
    }

    fn parse_call(&self, tool: &str, args: &Arguments) -> Result<(String, Call), Failure> {
        let refused = |message: String| Failure::new(Code::Refused, text::line(&message));
        if !TOOLS.contains(&tool) {
            let connector = &self.connector;
            return Err(refused(format!("connector {connector} has no tool {tool:?}; its read tools are {TOOLS:?}")));
        }
        let which = if tool == "checks" { "one of `number` and `commit`" } else { "`number`" };
        let usage = format!("{tool} takes `repo` and {which}");
        let ToolArguments { repo, number, commit } =
            serde_json::from_value(json!(args)).map_err(|error| refused(format!("{usage}: {error}")))?;
        self.check_repo(Some(&repo))?;
        let number = number.map(|number| number.as_str().map_or_else(|| number.to_string(), text::line));
        let call = match (tool, number.as_deref().map(issue_number).transpose()?, commit) {
            ("issue", Some(number), None) => Call::Issue(number),
            ("pull_request", Some(number), None) => Call::PullRequest(number),
            ("comments", Some(number), None) => Call::Comments(number),
            ("checks", Some(number), None) => Call::ChecksOfPullRequest(number),
            ("checks", None, Some(commit)) => Call::ChecksOfCommit(commit),
            _ => return Err(refused(usage)),
        };
        Ok((repo, call))
    }
}

/// One call, with the ways in which its reply is less than whole.
struct Reading<'a> {
    repo: ForgeRepo<'a>,
    gaps: Vec<String>,
}

impl Reading<'_> {
    fn keep<T>(&mut self, listing: Listing<T>) -> Vec<T> {
        self.gaps.extend(listing.gap);
        listing.items
    }

    async fn list<T: DeserializeOwned>(&mut self, path: &[&str]) -> Result<Vec<T>, Failure> {
        let listing = self.repo.list(ListRoute::at(path)).await?;
        Ok(self.keep(listing))
    }

    async fn issue(&self, number: u64) -> Result<Value, Failure> {
        let issue = self.repo.issue_reply(number).await?;
        Ok(json!({
            "number": number,
            "url": issue.html_url,
            "author": login_of(&issue.user),
            "created_at": issue.created_at,
            "title": issue.title,
            "body": plain(issue.body.as_deref()),
            "state": issue.state,
            "labels": issue.labels.into_iter().flatten().map(|label| label.name).collect::<Vec<_>>(),
            "locked": issue.locked,
            "is_pull_request": issue.pull_request.is_some(),
        }))
    }

    async fn pull_request(&self, number: u64) -> Result<Value, Failure> {
        let pull = self.repo.pull(number).await?;
        let summary = pull.summary(self.repo.dialect());
        let ended = if pull.merged_at.is_some() { "merged" } else { "closed" };
        Ok(json!({
            "number": number,
            "url": summary.url,
            "author": summary.author,
            "title": summary.title,
            "body": summary.body,
            "state": if summary.is_open { "open" } else { ended },
            "draft": summary.draft,
            "base": summary.base,
            "branch": pull.branch(),
            "commit": pull.commit(),
            "is_fork": pull.is_fork(),
        }))
    }

    async fn comments(&mut self, number: u64) -> Result<Value, Failure> {
        let is_pull_request = self.repo.issue_reply(number).await?.pull_request.is_some();
        let number = number.to_string();
        let comments: Vec<CommentReply> = self.list(&["issues", &number, "comments"]).await?;
        let mut reviews: Vec<Review> = Vec::new();
        let mut on_lines: Vec<ReviewComment> = Vec::new();
        if is_pull_request {
            reviews = self.list(&["pulls", &number, "reviews"]).await?;
            // Gitea lists a request for a review as one.
            reviews.retain(|review| !matches!(review.state.as_str(), "PENDING" | "REQUEST_REVIEW"));
            on_lines = self.review_comments(&number, &reviews).await?;
        }
        let review = |review: &Review| {
            let state = match review.state.as_str() {
                "COMMENT" => "commented".to_owned(),
                "REQUEST_CHANGES" => "changes_requested".to_owned(),
                other => other.to_ascii_lowercase(),
            };
            json!({
                "url": review.html_url,
                "author": login_of(&review.user),
                "created_at": review.submitted_at,
                "state": state,
                "body": plain(review.body.as_deref()),
            })
        };
        let on_line = |found: &ReviewComment| {
            let mut fields = comment(&found.comment);
            fields["path"] = json!(found.path);
            fields["diff_hunk"] = json!(found.diff_hunk);
            fields
        };
        Ok(json!({
            "comments": comments.iter().map(comment).collect::<Value>(),
            "reviews": reviews.iter().map(review).collect::<Value>(),
            "review_comments": on_lines.iter().map(on_line).collect::<Value>(),
        }))
    }

    async fn review_comments(&mut self, number: &str, reviews: &[Review]) -> Result<Vec<ReviewComment>, Failure> {
        if self.repo.dialect() == Dialect::GitHub {
            return self.list(&["pulls", number, "comments"]).await;
        }
        let mut ids: Vec<_> = reviews.iter().filter(|it| it.comments_count > 0).map(|it| it.id.to_string()).collect();
        if ids.len() > MAX_REVIEWS_WITH_COMMENTS {
            self.gaps.push(format!("only the first {MAX_REVIEWS_WITH_COMMENTS} reviews have their comments"));
            ids.truncate(MAX_REVIEWS_WITH_COMMENTS);
        }
        let mut comments = Vec::new();
        for id in &ids {
            comments.extend(self.list::<ReviewComment>(&["pulls", number, "reviews", id, "comments"]).await?);
        }
        Ok(comments)
    }

    async fn checks(&mut self, commit: CommitId) -> Result<Value, Failure> {
        let statuses = self.repo.status_checks(commit).await?;
        let mut checks = self.keep(statuses);
        match self.repo.check_runs(commit).await {
            Ok(runs) => checks.extend(self.keep(runs)),
            Err(error) if error.status == Some(StatusCode::FORBIDDEN) => {
                self.gaps.push(format!("the check runs are left out: {}", error.failure.message));
            }
            Err(error) => return Err(error.into()),
        }
        let mut logs_left = MAX_LOGS;
        let mut listed = Vec::new();
        for check in &checks {
            let mut fields = json!(check);
            if check.has_failed() && logs_left > 0 {
                logs_left -= 1;
                fields["log"] = json!(self.log(commit, check).await);
            }
            listed.push(fields);
        }
        if checks.iter().filter(|check| check.has_failed()).count() > MAX_LOGS {
            self.gaps.push(format!("only the first {MAX_LOGS} failed checks have their logs"));
        }
        Ok(json!({"commit": commit, "checks": listed}))
    }

    async fn log(&mut self, commit: CommitId, check: &Check) -> Option<String> {
        let name = text::quoted(&text::line(&check.name));
        let log = self.repo.log_end(commit, check).await.unwrap_or_else(|failure| {
            self.gaps.push(format!("the log of {name} is left out: {}", failure.message));
            None
        })?;
        if log.len() > super::logs::LOG_END_BYTES {
            self.gaps.push(format!("the log of {name} has only its end"));
        }
        Some(log)
    }
}

fn comment(reply: &CommentReply) -> Value {
    json!({
        "url": reply.html_url,
        "author": login_of(&reply.user),
        "created_at": reply.created_at,
        "body": plain(reply.body.as_deref()),
    })
}
