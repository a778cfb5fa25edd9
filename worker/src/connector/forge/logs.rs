//! Reads the end of a failed job's log, from GitHub Actions or Gitea Actions.

use baton_proto::{CommitId, Failure};
use reqwest::{Response, StatusCode, header::LOCATION};
use serde::Deserialize;

use super::{
    address::Dialect,
    checks::{Check, CheckOrigin},
    client::{Request, describe},
    pages::ListRoute,
    repo::ForgeRepo,
};

/// How much of a log, or of a check's description, is kept.
pub(super) const LOG_END_BYTES: usize = 8 << 10;
/// Much more is held until the secrets are removed, so that no cut falls inside one.
const HELD_BYTES: usize = 64 << 10;
const MAX_LOG_BYTES: usize = 256 << 20;

#[derive(Deserialize)]
struct WorkflowRun {
    id: u64,
    html_url: String,
}

#[derive(Deserialize)]
struct Job {
    id: u64,
    html_url: String,
}

impl ForgeRepo<'_> {
    /// Gives `None` for a check whose log is not on the forge.
    pub(super) async fn log_end(&self, commit: CommitId, check: &Check) -> Result<Option<String>, Failure> {
        let job = match (check.origin, &check.url) {
            (CheckOrigin::Job(id), _) => Some(id),
            (_, Some(url)) if self.dialect() == Dialect::Gitea => self.gitea_job(commit, url).await?,
            _ => None,
        };
        let Some(job) = job else { return Ok(None) };
        let secrets = self.secrets().await?;
        let account = self.account();
        let request = Request::get(self.route(&["actions", "jobs", &job.to_string(), "logs"]), &account);
        let mut response = self.client.open(&request, &secrets).await?;
        if response.status().is_redirection() {
            response = self.download(&response).await?;
        }
        let mut held = Vec::new();
        let mut read = 0;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.client.failure(describe(error)))? {
            read += chunk.len();
            if read > MAX_LOG_BYTES {
                return Err(self.client.failure(format!("the log has more than {} MiB", MAX_LOG_BYTES >> 20)));
            }
            held.extend_from_slice(&chunk);
            held.drain(..held.len().saturating_sub(HELD_BYTES));
        }
        Ok(Some(end_of(&secrets.scrub(&String::from_utf8_lossy(&held)))))
    }

    /// GitHub keeps logs on another server, and answers with a signed link. The token does not go there.
    async fn download(&self, redirect: &Response) -> Result<Response, Failure> {
        let link = redirect.headers().get(LOCATION).and_then(|link| redirect.url().join(link.to_str().ok()?).ok());
        let link = link.filter(|link| {
            self.client.forge.address.is_own(link) || (self.dialect() == Dialect::GitHub && link.scheme() == "https")
        });
        let link = link.ok_or_else(|| self.client.failure("the link to the log leads where Baton does not follow"))?;
        let response = self.client.http.get(link).send().await.map_err(|error| self.client.failure(describe(error)))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(self.client.failure(format!("the link to the log gave {status}"))),
        }
    }

    /// A status of Gitea Actions links to its job's page, whose numbers are not the ids that the API takes.
    async fn gitea_job(&self, commit: CommitId, page: &str) -> Result<Option<u64>, Failure> {
        let Some(place) = place_in_actions(page) else { return Ok(None) };
        let query = [("head_sha", &*commit.to_string())];
        let route = ListRoute { path: &["actions", "runs"], query: &query, field: Some("workflow_runs") };
        let runs = self.list::<WorkflowRun>(route).await.map_err(|error| match error.status {
            Some(StatusCode::FORBIDDEN) => self.client.failure("Gitea lists its jobs only to the repository's owners"),
            _ => error.failure,
        })?;
        let runs = self.whole(runs)?;
        let run_number = place.split('/').next();
        let Some(run) = runs.iter().find(|run| place_in_actions(&run.html_url) == run_number) else { return Ok(None) };
        let path = ["actions", "runs", &run.id.to_string(), "jobs"];
        let jobs: Vec<Job> = self.all(ListRoute { field: Some("jobs"), ..ListRoute::at(&path) }).await?;
        Ok(jobs.iter().find(|job| place_in_actions(&job.html_url) == Some(place)).map(|job| job.id))
    }
}

/// `RUN` or `RUN/jobs/JOB`.
fn place_in_actions(page: &str) -> Option<&str> {
    Some(page.rsplit_once("/actions/runs/")?.1)
}

/// The end of a text, with a line that says so if that is not all of it.
pub(super) fn end_of(text: &str) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(LOG_END_BYTES)) {
        0 => text.to_owned(),
        start => format!("[only the last {} KiB]\n{}", LOG_END_BYTES >> 10, &text[start..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_its_end_and_says_so() {
        assert_eq!(end_of("short"), "short");
        let end = end_of(&format!("{}!", "é".repeat(LOG_END_BYTES)));
        assert!(end.starts_with("[only the last 8 KiB]\né") && end.ends_with('!') && end.len() < LOG_END_BYTES + 30);
    }
}
