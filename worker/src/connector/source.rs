//! Seals a revision of a connector's repository as a run's source.

use std::path::Path;

use baton_proto::{Code, Failure, plan::Fetch};
use baton_trees::{
    git::{Git, Repo},
    source::{self, ConnectorAccess, Sealed},
};

use super::{
    failure::connector_failed,
    git::{GitRemote, NO_REDIRECTS, is_lfs_server_of},
    secrets::ConnectorSecrets,
};

struct SourceAccess<'a> {
    remote: &'a GitRemote<'a>,
    secrets: &'a ConnectorSecrets,
}

impl ConnectorAccess for SourceAccess<'_> {
    fn git(&self, repo: &Repo, verb: &'static str) -> Git {
        self.remote.networked(repo, verb, self.secrets).setting(NO_REDIRECTS.0, NO_REDIRECTS.1).in_own_group()
    }

    fn submodule_url(&self, named: &str) -> Result<String, String> {
        let host = self.remote.host;
        host.repositories.url_of_submodule(&host.connector, named)
    }

    fn is_lfs_server(&self, url: &str, server: &str) -> bool {
        is_lfs_server_of(url, server)
    }
}

impl GitRemote<'_> {
    /// Writes the source's pack to the file `pack`, and all else to that file's folder.
    pub(crate) async fn seal(&self, fetch: &Fetch, pack: &Path) -> Result<Sealed, Failure> {
        let secrets = self.host.secrets(self.repo.as_deref()).await?;
        let access = SourceAccess { remote: self, secrets: &secrets };
        source::seal_fetch(&access, &self.url, fetch, pack).await.map_err(|error| {
            let mut said = secrets.scrub(&error.to_string());
            if said.contains("returned error: 30") {
                said += "; Baton follows no redirect, so give the repository's present name and URL";
            }
            let code = match error {
                source::Error::Git(error) => Failure::from(error).code,
                source::Error::Fetch { .. } | source::Error::LfsFetch(..) => Code::ConnectorFailed,
                _ => Code::Refused,
            };
            Failure { code, ..connector_failed(&self.host.connector, said) }
        })
    }
}
