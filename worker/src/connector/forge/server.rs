//! One forge, and what all requests to it share: its login, its App's tokens and its rate limits.

use std::time::Duration;

use baton_proto::{Code, Failure, effect::check_repo, text};

use super::{address::ForgeAddress, app::App, client::ForgeClient, pacing::Pacing, repo::ForgeRepo};
use crate::connector::secrets::{ConnectorSecrets, Credentials};

/// How long one request of a node may wait for rate limits, in all.
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(300);
/// The same, where a person or the coordinator waits for the answer.
pub(super) const SHORT_RATE_LIMIT_WAIT: Duration = Duration::from_secs(10);

pub(in crate::connector) struct Forge {
    pub(super) connector: String,
    pub(super) address: ForgeAddress,
    /// The one secret is a token, or the App's private key.
    pub(super) credentials: Credentials,
    pub(super) app: Option<App>,
    pub(super) pacing: Pacing,
    pub(super) repos: Vec<String>,
}

impl Forge {
    pub fn new(
        connector: &str,
        address: ForgeAddress,
        credentials: Credentials,
        app_id: Option<String>,
        repos: Vec<String>,
    ) -> Self {
        let app = app_id.map(App::new);
        Self { connector: connector.to_owned(), address, credentials, app, pacing: Pacing::default(), repos }
    }

    /// Refuses what `repos` lacks. A pattern alone would also let in a longer path, which is another route of the API.
    pub fn check_repo<'a>(&self, repo: Option<&'a str>) -> Result<&'a str, Failure> {
        let connector = &self.connector;
        let repo = repo.ok_or_else(|| {
            Failure::new(Code::Refused, format!("connector {connector} is a forge; name a repository with `repo`"))
        })?;
        if repo.split('/').count() != 2 {
            let repo = text::quoted(&text::line(repo));
            let message = format!("{repo} is not a repository of connector {connector}: write it as OWNER/NAME");
            return Err(Failure::new(Code::Refused, message));
        }
        check_repo(connector, Some(&self.repos), Some(repo))?;
        Ok(repo)
    }

    /// It shares no connection with any other.
    pub fn repo(&self, repo: Option<&str>) -> Result<ForgeRepo<'_>, Failure> {
        self.repo_waiting(repo, RATE_LIMIT_WAIT)
    }

    pub(super) fn repo_waiting(&self, repo: Option<&str>, patience: Duration) -> Result<ForgeRepo<'_>, Failure> {
        let name = self.check_repo(repo)?.to_owned();
        Ok(ForgeRepo { client: ForgeClient::new(self, patience)?, name })
    }

    /// The token that reaches this repository, as the one named secret.
    pub async fn secrets(&self, repo: Option<&str>) -> Result<ConnectorSecrets, Failure> {
        match self.app {
            Some(_) => self.repo(repo)?.secrets().await,
            None => self.credentials.load(),
        }
    }
}
