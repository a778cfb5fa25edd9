//! Asks a forge who the connector is and what it may do there, without writing.

use baton_proto::Failure;
use reqwest::StatusCode;

use super::{
    client::{ForgeClient, describe},
    repo::{ForgeRepo, Repository},
    server::{Forge, SHORT_RATE_LIMIT_WAIT},
};

/// What an App must be allowed to write, for a push with its pull request and status.
const TO_PUSH: [&str; 3] = ["contents", "pull_requests", "statuses"];
const TO_COMMENT: [&str; 2] = ["issues", "pull_requests"];

pub(in crate::connector) struct ForgeAccess {
    pub login: String,
    /// Why a push would fail, for each repository where it would.
    pub cannot_push: Vec<String>,
    pub cannot_comment: Vec<String>,
}

impl Forge {
    /// Tries each of the `repos` that is a whole name.
    pub async fn access(&self) -> Result<ForgeAccess, Failure> {
        let login = ForgeClient::new(self, SHORT_RATE_LIMIT_WAIT)?.login().await?;
        let mut access = ForgeAccess { login, cannot_push: Vec::new(), cannot_comment: Vec::new() };
        for name in self.repos.iter().filter(|name| !name.contains('*')) {
            self.repo_waiting(Some(name), SHORT_RATE_LIMIT_WAIT)?.add_obstacles(&mut access).await?;
        }
        Ok(access)
    }
}

impl ForgeRepo<'_> {
    async fn add_obstacles(&self, access: &mut ForgeAccess) -> Result<(), Failure> {
        let name = &self.name;
        let repository: Repository = self.get(&[]).await?;
        if repository.archived {
            access.cannot_push.push(format!("{name} is archived"));
            access.cannot_comment.push(format!("{name} is archived"));
        } else if let Some(app) = &self.client.forge.app {
            let token = app.token(&self.client, name).await?;
            let lacking = |needed: &[&str]| {
                let is_lacking = |right: &&str| token.permissions.get(*right).is_none_or(|level| level != "write");
                let rights: Vec<_> = needed.iter().copied().filter(is_lacking).collect();
                (!rights.is_empty()).then(|| format!("the App may not write {} in {name}", rights.join(", ")))
            };
            access.cannot_push.extend(lacking(&TO_PUSH));
            access.cannot_comment.extend(lacking(&TO_COMMENT));
        } else if !repository.permissions.is_some_and(|rights| rights.push) {
            access.cannot_push.push(format!("{} may not push to {name}", access.login));
        } else if !self.may_begin_push().await? {
            access.cannot_push.push(format!("the token's scopes allow no push to {name}"));
        }
        Ok(())
    }

    /// The API shows the account's rights, and a token may have fewer. A forge checks those on a push's first read.
    async fn may_begin_push(&self) -> Result<bool, Failure> {
        let token = self.secrets().await?.named.pop().map(|(_, token)| token);
        let request = self.client.http.get(self.client.forge.address.push_advertisement(&self.name));
        let reply = request.basic_auth("x-access-token", token).send().await;
        match reply.map_err(|error| self.client.failure(describe(error)))?.status() {
            status if status.is_success() => Ok(true),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Ok(false),
            status => Err(self.client.failure(format!("git's route to {} gave {status}", self.name))),
        }
    }
}
