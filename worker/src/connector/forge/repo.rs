//! One repository of a forge: the routes below it, and the token that reaches them.

use baton_proto::{CommitId, Failure};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use super::{
    address::Dialect,
    app,
    client::{Access, ApiError, ForgeClient, Reply, Request},
};
use crate::connector::secrets::ConnectorSecrets;

/// A write is sent once. It fails with `refused` only if it was not made, and else may have been.
pub(crate) struct ForgeRepo<'a> {
    pub(super) client: ForgeClient<'a>,
    /// `OWNER/NAME`, and within the connector's `repos`.
    pub(super) name: String,
}

#[derive(Deserialize)]
pub(super) struct User {
    login: String,
}

/// A forge gives no user for an account that was deleted.
pub(super) fn login_of(user: &Option<User>) -> String {
    user.as_ref().map_or("ghost", |user| &user.login).to_owned()
}

#[derive(Deserialize)]
pub(super) struct Repository {
    default_branch: String,
    #[serde(default)]
    pub archived: bool,
    pub permissions: Option<Permissions>,
}

#[derive(Deserialize)]
pub(super) struct Permissions {
    pub push: bool,
}

impl ForgeClient<'_> {
    pub async fn login(&self) -> Result<String, Failure> {
        if let Some(app) = &self.forge.app {
            return app.login(self).await;
        }
        let request = Request::get(self.forge.address.route(["user"]), "");
        let reply =
            self.json(&request, &self.forge.credentials.load()?).await.map_err(|error| match error.is_absent() {
                true => self.failure(format!("there is no {}; check `url` and `kind`", request.url.path())),
                false => error.failure,
            })?;
        Ok(self.parse::<User>(&request.url, reply.value)?.login)
    }
}

impl ForgeRepo<'_> {
    /// The author that this connector's writes have.
    pub async fn login(&self) -> Result<String, Failure> {
        self.client.login().await
    }

    pub async fn default_branch(&self) -> Result<String, Failure> {
        Ok(self.get::<Repository>(&[]).await?.default_branch)
    }

    /// Where a branch is, unless there is none.
    pub(super) async fn tip(&self, branch: &str) -> Result<Option<CommitId>, Failure> {
        #[derive(Deserialize)]
        struct Reference {
            #[serde(rename = "ref")]
            name: String,
            object: Object,
        }
        #[derive(Deserialize)]
        struct Object {
            sha: CommitId,
        }
        baton_proto::effect::check_branch(branch)?;
        // Gitea's route for branches reads a table, which lags behind a push.
        let verb = if self.dialect() == Dialect::GitHub { "ref" } else { "refs" };
        let route: Vec<_> = ["git", verb, "heads"].into_iter().chain(branch.split('/')).collect();
        let url = self.route(&route);
        let found = match self.read(url.clone()).await {
            Err(error) if error.is_absent() => return Ok(None),
            reply => reply?.value,
        };
        let found = if found.is_array() { found } else { Value::Array(vec![found]) };
        let found: Vec<Reference> = self.client.parse(&url, found)?;
        let wanted = format!("refs/heads/{branch}");
        Ok(found.into_iter().find(|reference| reference.name == wanted).map(|reference| reference.object.sha))
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.client.forge.address.dialect
    }

    pub(super) fn route(&self, parts: &[&str]) -> Url {
        self.client.forge.address.route(["repos"].into_iter().chain(self.name.split('/')).chain(parts.iter().copied()))
    }

    pub(super) async fn secrets(&self) -> Result<ConnectorSecrets, Failure> {
        let forge = self.client.forge;
        match &forge.app {
            Some(app) => forge.credentials.exchanged_for(app.token(&self.client, &self.name).await?.token.expose()),
            None => forge.credentials.load(),
        }
    }

    /// Whose rate limit this repository's requests count against.
    pub(super) fn account(&self) -> String {
        self.client.forge.app.as_ref().map(|_| app::owner(&self.name)).unwrap_or_default()
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, parts: &[&str]) -> Result<T, ApiError> {
        let url = self.route(parts);
        let reply = self.read(url.clone()).await?;
        Ok(self.client.parse(&url, reply.value)?)
    }

    pub(super) async fn read(&self, url: Url) -> Result<Reply, ApiError> {
        let account = self.account();
        let request = Request::get(url, &account);
        match self.send(&request).await {
            Err(error) if self.is_token_revoked(&error) => self.send(&request).await,
            reply => reply,
        }
    }

    pub(super) async fn write(&self, method: Method, parts: &[&str], body: Value) -> Result<(), Failure> {
        let account = self.account();
        let url = self.route(parts);
        self.send(&Request { access: Access::Write, method, url, body: Some(body), account: &account }).await?;
        Ok(())
    }

    async fn send(&self, request: &Request<'_>) -> Result<Reply, ApiError> {
        let reply = self.client.json(request, &self.secrets().await?).await;
        if let (Some(app), Err(error)) = (&self.client.forge.app, &reply)
            && self.is_token_revoked(error)
        {
            app.forget(&self.name).await;
        }
        reply
    }

    fn is_token_revoked(&self, error: &ApiError) -> bool {
        self.client.forge.app.is_some() && error.status == Some(StatusCode::UNAUTHORIZED)
    }
}
