//! Reads back what a run left in a target, from the target alone.

use std::time::Duration;

use baton_proto::{
    Code, Failure, RunId,
    effect::{Recovery, RecoveryRequest, check_branch},
};
use futures::future::BoxFuture;

use super::{
    failure::connector_failed,
    registry::{Connector, Connectors},
};

/// A little less than a coordinator waits for the answer.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(170);

impl Connectors {
    /// Gives `None` if the target holds nothing of the run.
    pub fn recover<'a>(&'a self, request: &'a RecoveryRequest) -> BoxFuture<'a, Result<Option<Recovery>, Failure>> {
        // Boxed, or the caller's crate would compile all that this awaits once more.
        Box::pin(async move {
            let RecoveryRequest { run, connector: name, repo, target } = request;
            let connector = self.get(name).ok_or_else(|| {
                let known: Vec<_> = self.iter().map(Connector::name).collect();
                Failure::new(Code::NotGranted, format!("the settings have no connector {name:?}, only {known:?}"))
            })?;
            let found = tokio::time::timeout(RECOVERY_TIMEOUT, connector.recover(run, repo.as_deref(), target)).await;
            found.unwrap_or_else(|_| {
                Err(connector_failed(name, format!("no answer came within {} seconds", RECOVERY_TIMEOUT.as_secs())))
            })
        })
    }
}

impl Connector {
    #[tracing::instrument(skip_all, fields(connector = %self.name(), %run))]
    pub(super) async fn recover(
        &self,
        run: &RunId,
        repo: Option<&str>,
        target: &str,
    ) -> Result<Option<Recovery>, Failure> {
        self.check_repo(repo)?;
        let mut found = Recovery {
            run: run.clone(),
            connector: self.name().to_owned(),
            repo: repo.map(str::to_owned),
            target: target.to_owned(),
            fixture: self.is_fixture(),
            records: Vec::new(),
            commits: Vec::new(),
        };
        if let Some(catalogue) = &self.capabilities.catalogue {
            found.records = catalogue.records(run, target).await?;
        } else if let Some(host) = &self.capabilities.git {
            check_branch(target)?;
            found.commits = host.remote(repo)?.open().await?.commits_of(target, run).await?;
        } else {
            let message = format!("connector {} only reads, so no run has left a record through it", self.name());
            return Err(Failure::new(Code::Refused, message));
        }
        Ok(Some(found).filter(|found| !found.records.is_empty() || !found.commits.is_empty()))
    }
}
