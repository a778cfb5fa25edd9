//! The repositories of a connector: one URL, or a URL with a place for a name and the names that may stand there.
//!
//! Fetches, pushes and recovery get their URL only from here, so any kind of connector that builds this has all three.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use baton_proto::{
    Failure,
    effect::{check_repo, is_repo_name},
};

use super::{
    forge::Forge,
    git::GitRemote,
    secrets::{ConnectorSecrets, Credentials},
    settings::SettingsError,
};

const PLACEHOLDER: &str = "{repo}";

/// A git server, and how to speak to it.
#[derive(Clone)]
pub(super) struct GitHost {
    pub connector: String,
    pub repositories: Repositories,
    pub env: BTreeMap<String, String>,
    pub credentials: Credentials,
    /// The author of pushed commits, as `NAME <EMAIL>`.
    pub author: String,
    /// The forge that the repositories are on, if the connector is one.
    pub forge: Option<Arc<Forge>>,
}

#[derive(Clone)]
pub(super) struct Repositories {
    /// The URL up to the repository's name, or all of it if there is one repository.
    before: String,
    after: String,
    /// The `repos`, in which `*` stands for any text. Absent if there is one repository.
    patterns: Option<Vec<String>>,
}

impl GitHost {
    /// What git needs to reach that repository.
    pub async fn secrets(&self, repo: Option<&str>) -> Result<ConnectorSecrets, Failure> {
        match &self.forge {
            Some(forge) => forge.secrets(repo).await,
            None => self.credentials.load(),
        }
    }

    /// Refuses a repository that the connector may not reach.
    pub fn remote(&self, repo: Option<&str>) -> Result<GitRemote<'_>, Failure> {
        if let Some(forge) = &self.forge {
            forge.check_repo(repo)?;
        }
        let url = self.repositories.url(&self.connector, repo)?;
        Ok(GitRemote { host: self, repo: repo.map(str::to_owned), url })
    }
}

impl Repositories {
    /// A `url` that is a relative path starts at `base`.
    pub fn new(url: &str, repos: Option<&[String]>, base: &Path) -> Result<Self, SettingsError> {
        let (before, after) = match (url.split_once(PLACEHOLDER), repos) {
            (None, None) => (url, ""),
            (None, Some(_)) => return Err(SettingsError::ReposWithoutPlace),
            (Some(_), None | Some([])) => return Err(SettingsError::NoRepos),
            (Some((before, after)), Some(_)) if after.contains(PLACEHOLDER) || !is_in_path(url, before) => {
                return Err(SettingsError::RepoPlace);
            }
            (Some(parts), Some(_)) => parts,
        };
        if !repos.into_iter().flatten().all(|pattern| is_repo_name(&pattern.replace('*', "x"))) {
            return Err(SettingsError::RepoPattern);
        }
        let before = match is_folder(url) {
            true => base.join(before.trim_start_matches("./")).to_string_lossy().into_owned(),
            false => before.to_owned(),
        };
        Ok(Self { before, after: after.to_owned(), patterns: repos.map(<[String]>::to_vec) })
    }

    pub fn patterns(&self) -> Option<&[String]> {
        self.patterns.as_deref()
    }

    /// The URL as the settings have it, from any folder.
    pub fn template(&self) -> String {
        self.filled(if self.patterns.is_some() { PLACEHOLDER } else { "" })
    }

    /// The folder that holds the repositories, if there are several and they are on this machine.
    pub fn folder(&self) -> Option<&Path> {
        let (folder, _) =
            self.before.rsplit_once('/').filter(|_| self.patterns.is_some() && is_folder(&self.before))?;
        Some(Path::new(if folder.is_empty() { "/" } else { folder }))
    }

    fn filled(&self, name: &str) -> String {
        format!("{}{name}{}", self.before, self.after)
    }

    fn url(&self, connector: &str, repo: Option<&str>) -> Result<String, Failure> {
        check_repo(connector, self.patterns(), repo)?;
        Ok(self.filled(repo.unwrap_or_default()))
    }

    /// The connector's URL for the repository that `named` means, with whatever protocol and user. Only the name is
    /// taken from `named`, so it decides neither the host nor where credentials go.
    pub fn url_of_submodule(&self, connector: &str, named: &str) -> Result<String, String> {
        let named = host_and_path(named);
        let ours = host_and_path(&self.before);
        if self.patterns.is_none() {
            return match without_git_suffix(&named) == without_git_suffix(&ours) {
                true => Ok(self.filled("")),
                false => Err(format!(
                    "connector {connector} has one repository; put {PLACEHOLDER} in its `url`, and list both in `repos`"
                )),
            };
        }
        let rest = without_git_suffix(&named).strip_prefix(&ours);
        let name = rest.and_then(|rest| rest.strip_suffix(without_git_suffix(&self.after)));
        let name =
            name.ok_or_else(|| format!("connector {connector} does not lead there; name one that leads to both"))?;
        self.url(connector, Some(name)).map_err(|refusal| refusal.message)
    }
}

/// Git takes `host:path` and `scheme://` for remote, and anything else for a folder.
fn is_folder(url: &str) -> bool {
    !url.split('/').next().unwrap_or_default().contains(':')
}

/// Whether what follows `before` in `url` is a part of the path, and so cannot choose the host.
fn is_in_path(url: &str, before: &str) -> bool {
    match url.split_once("://") {
        _ if is_folder(url) => true,
        Some(_) => before.split_once("://").is_some_and(|(_, rest)| rest.contains('/') && !rest.contains(['?', '#'])),
        None => !is_folder(before),
    }
}

/// `HOST/PATH` for each way of writing a remote URL, and the path itself for a local one.
fn host_and_path(url: &str) -> String {
    let parts = match url.split_once("://") {
        _ if is_folder(url) => None,
        Some((_, rest)) => rest.split_once('/'),
        None => url.split_once(':'),
    };
    let Some((authority, path)) = parts else { return url.to_owned() };
    let host = authority.rsplit('@').next().and_then(|host| host.split(':').next()).unwrap_or_default();
    format!("{}/{}", host.to_ascii_lowercase(), path.trim_start_matches('/'))
}

fn without_git_suffix(url: &str) -> &str {
    let url = url.trim_end_matches('/');
    url.strip_suffix(".git").unwrap_or(url).trim_end_matches('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acme(url: &str) -> Repositories {
        Repositories::new(url, Some(&["acme/*".to_owned()]), Path::new("/base")).unwrap()
    }

    #[test]
    fn a_name_fills_its_place_and_a_relative_path_starts_at_the_settings() {
        for (url, expected) in [
            ("https://host/{repo}.git", "https://host/acme/app.git"),
            ("git@host:{repo}", "git@host:acme/app"),
            ("file:///srv/{repo}", "file:///srv/acme/app"),
            ("./repos/{repo}.git", "/base/repos/acme/app.git"),
            ("{repo}", "/base/acme/app"),
        ] {
            assert_eq!(acme(url).url("hub", Some("acme/app")).unwrap(), expected);
            assert!(acme(url).url("hub", Some("acme/../other")).is_err() && acme(url).url("hub", None).is_err());
        }
    }

    #[test]
    fn a_submodule_comes_only_from_the_connectors_own_url() {
        let hub = acme("https://me@host/{repo}.git");
        for named in ["https://host/acme/lib", "git@Host:acme/lib.git", "ssh://git@host:22/acme/lib.git/"] {
            assert_eq!(hub.url_of_submodule("hub", named).unwrap(), "https://me@host/acme/lib.git");
        }
        for (named, words) in [
            ("https://host/other/lib", "outside the `repos`"),
            ("https://host/acme/../other/lib", "not a repository's name"),
            ("https://host.example/acme/lib", "does not lead there"),
            ("https://host@example/acme/lib", "does not lead there"),
            ("/srv/acme/lib", "does not lead there"),
        ] {
            assert!(hub.url_of_submodule("hub", named).unwrap_err().contains(words), "{named}");
        }
        let one = Repositories::new("https://host/app.git", None, Path::new("/")).unwrap();
        assert_eq!(one.url_of_submodule("hub", "git@host:app").unwrap(), "https://host/app.git");
        assert!(one.url_of_submodule("hub", "https://host/lib.git").unwrap_err().contains("has one repository"));
    }
}
