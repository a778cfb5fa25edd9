//! Answers what the coordinator must know of a forge before a trigger fires.

use std::time::Duration;

use baton_proto::{
    Code, CommitId, Failure,
    forge::{
        ChecksAnswer, ChecksQuestion, ChecksReport, FailedCheck, LabelAnswer, LabelQuestion, PullRequestAnswer,
        PullRequestHead, PullRequestQuestion, is_own_status,
    },
    text,
};
use futures::future::join_all;
use tokio::time::timeout;

use super::{
    checks::{Check, CheckOrigin},
    logs::end_of,
    repo::ForgeRepo,
    server::SHORT_RATE_LIMIT_WAIT,
};
use crate::connector::{Connectors, failure::connector_failed};

/// How long a trigger's question to a forge may take. The coordinator waits a little longer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(50);
const LOG_TIMEOUT: Duration = Duration::from_secs(20);
/// So that the answer fits into one message. One more entry names the other failed checks.
const MAX_FAILED_CHECKS: usize = 10;
const MAX_URL_BYTES: usize = 2048;

impl Connectors {
    pub(crate) async fn checks(&self, question: &ChecksQuestion) -> ChecksAnswer {
        let repo = self.forge_repo(&question.connector, &question.repo)?;
        in_time(&question.connector, repo.report(&question.branch, question.commit)).await
    }

    pub(crate) async fn pull_request_head(&self, question: &PullRequestQuestion) -> PullRequestAnswer {
        let repo = self.forge_repo(&question.connector, &question.repo)?;
        let pull = in_time(&question.connector, repo.pull(question.number)).await?;
        Ok(PullRequestHead {
            is_fork: pull.is_fork(),
            is_open: pull.is_open(),
            branch: pull.branch().to_owned(),
            commit: repo.head_commit(&pull)?,
        })
    }

    pub(crate) async fn label_added(&self, question: &LabelQuestion) -> LabelAnswer {
        let repo = self.forge_repo(&question.connector, &question.repo)?;
        in_time(&question.connector, repo.label_added(question.number, &question.name)).await
    }

    fn forge_repo(&self, connector: &str, repo: &str) -> Result<ForgeRepo<'_>, Failure> {
        let forge = self.get(connector).and_then(|connector| connector.capabilities.forge.as_ref());
        let lacking = || Failure::new(Code::NotGranted, format!("the worker has no forge {connector:?}"));
        forge.ok_or_else(lacking)?.repo_waiting(Some(repo), SHORT_RATE_LIMIT_WAIT)
    }
}

async fn in_time<T>(connector: &str, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = format!("no answer came within {} seconds", ANSWER_TIMEOUT.as_secs());
    timeout(ANSWER_TIMEOUT, work).await.unwrap_or_else(|_| Err(connector_failed(connector, late)))
}

impl ForgeRepo<'_> {
    async fn report(&self, branch: &str, commit: CommitId) -> ChecksAnswer {
        let mut checks = self.whole(self.status_checks(commit).await?)?;
        checks.extend(self.whole(self.check_runs(commit).await?)?);
        checks.retain(|check| check.origin != CheckOrigin::Status || !is_own_status(&check.name));
        let have_ended =
            !checks.is_empty() && checks.iter().all(Check::has_ended) && !self.has_running_suite(commit).await?;
        checks.retain(Check::has_failed);
        let others = checks.split_off(checks.len().min(MAX_FAILED_CHECKS));
        let mut failed = join_all(checks.iter().map(|check| self.failed_check(commit, check))).await;
        if !others.is_empty() {
            let names = others.iter().map(|check| short_name(&check.name));
            let name = format!("{} more, whose logs are left out", others.len());
            failed.push(FailedCheck { name, url: None, log: text::some_of(names) });
        }
        let pulls = self.pull_requests(branch).await?;
        let number = pulls.iter().find(|pull| pull.is_open).map(|pull| pull.number);
        let is_closed = number.is_none() && !pulls.is_empty();
        // Last, so that a push while the logs were read is seen.
        Ok(ChecksReport { tip: self.tip(branch).await?, have_ended, failed, number, is_closed })
    }

    async fn failed_check(&self, commit: CommitId, check: &Check) -> FailedCheck {
        let log = match timeout(LOG_TIMEOUT, self.log_end(commit, check)).await {
            Ok(Ok(log)) => log.unwrap_or_default(),
            Ok(Err(failure)) => format!("[its log could not be read: {}]", failure.message),
            Err(_) => format!("[its log could not be read within {} seconds]", LOG_TIMEOUT.as_secs()),
        };
        FailedCheck {
            name: short_name(&check.name),
            url: check.url.clone().filter(|url| url.len() <= MAX_URL_BYTES),
            log: text::block(format!("{}\n{log}", end_of(&check.description)).trim()),
        }
    }
}

fn short_name(name: &str) -> String {
    match name.char_indices().nth(255) {
        Some((cut, _)) => text::line(&name[..cut]) + "…",
        None => text::line(name),
    }
}
