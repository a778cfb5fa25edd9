//! Finds and fetches the submodules of a fetched commit.

use std::collections::HashMap;

use baton_proto::Checkout;

use super::{
    Error,
    access::Access,
    fetch::{Fetched, Remote, without_credentials},
};
use crate::{
    checkout::{CommitEntry, CommitTree},
    git::{ObjectId, path},
};

pub(super) struct Submodule<'a> {
    /// From the checkout's folder.
    pub path: Vec<u8>,
    commit: ObjectId,
    /// Its checkout inside a repository on this machine, which is tried first.
    local: Option<Remote<'a>>,
    /// The place that `.gitmodules` names.
    named: Option<Remote<'a>>,
}

/// The submodules in the checkout's folder.
pub(super) async fn list<'a>(
    parent: &Fetched<'a>,
    checkout: &Checkout,
    tree: &CommitTree,
) -> Result<Vec<Submodule<'a>>, Error> {
    let links = tree.inside().filter_map(|(at, entry)| match entry {
        CommitEntry::Submodule(commit) => Some((at, commit)),
        CommitEntry::File(..) | CommitEntry::Folder(_) => None,
    });
    let links: Vec<_> = links.collect();
    let mut settings = Vec::new();
    if let Some(file) = tree.root_file(b".gitmodules").filter(|_| !links.is_empty()) {
        let git = parent.repo.git("config").args(["-z", "--no-includes", &format!("--blob={file}")]);
        settings = git.args(["--get-regexp", r"^submodule\..*\.(path|url)$"]).matches().await?;
    }
    let settings = String::from_utf8_lossy(&settings);
    let settings: HashMap<&str, &str> = settings.split('\0').filter_map(|entry| entry.split_once('\n')).collect();
    let urls: HashMap<&[u8], &str> = (settings.iter())
        .filter_map(|(key, at)| Some((at.as_bytes(), *settings.get(&*format!("{}.url", key.strip_suffix(".path")?))?)))
        .collect();

    let parent_path = parent.remote.local_path();
    let access = match parent.remote.access {
        Access::User { base, .. } => Access::User { base, may_be_local: parent_path.is_some() },
        connector @ Access::Connector { .. } => connector,
    };
    let remote = |url| Remote { url, access };
    let submodule = |(at, commit): (&[u8], ObjectId)| {
        let rooted = path::join(checkout.prefix(), at);
        let local = parent_path.as_ref().map(|parent| parent.join(path::native(&rooted)));
        let local = local.filter(|folder| folder.join(".git").exists());
        Submodule {
            path: at.to_vec(),
            commit,
            local: local.map(|folder| remote(folder.to_string_lossy().into_owned())),
            named: urls.get(&rooted[..]).map(|url| remote(resolve(&parent.remote.absolute_url(), url))),
        }
    };
    Ok(links.into_iter().map(submodule).collect())
}

impl<'a> Submodule<'a> {
    /// `mount` is its path in the source.
    pub async fn fetch(self, mount: &[u8]) -> Result<Fetched<'a>, Error> {
        let commit = self.commit.to_string();
        if let Some(local) = self.local
            && let Ok(fetched) = local.fetch(&commit).await
        {
            return Ok(fetched);
        }
        let mut remote = self.named.ok_or_else(|| Error::NoSubmoduleUrl(path::show(mount)))?;
        if let Access::Connector { connector, .. } = remote.access {
            remote.url = connector.submodule_url(&remote.url).map_err(|why| Error::SubmoduleOutside {
                path: path::show(mount),
                url: without_credentials(&remote.url).0,
                why,
            })?;
        }
        remote.fetch(&commit).await.map_err(|error| match error {
            Error::Fetch { url, rev, reason } => {
                Error::Fetch { url, rev, reason: format!("it is the submodule {}, and {reason}", path::show(mount)) }
            }
            other => other,
        })
    }
}

/// As in git, a URL that starts with `./` or `../` goes on from the URL of the repository that has the submodule.
fn resolve(parent: &str, url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let mut above = parent.trim_end_matches('/');
    let mut separator = "/";
    let mut rest = url;
    while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
        if let Some(end) = above.rfind('/').or_else(|| above.rfind(':')).filter(|_| step == "..") {
            separator = &above[end..=end];
            above = &above[..end];
        }
        rest = after;
    }
    format!("{above}{separator}{rest}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_relative_url_goes_on_from_its_parents() {
        for (parent, url, expected) in [
            ("https://example.com/acme/app.git", "../lib.git", "https://example.com/acme/lib.git"),
            ("https://example.com/acme/app/", ".././../other/lib", "https://example.com/other/lib"),
            ("git@example.com:app", "../lib", "git@example.com:lib"),
            ("/srv/app", "./lib", "/srv/app/lib"),
            ("/srv/app", "ssh://example.com/lib", "ssh://example.com/lib"),
        ] {
            assert_eq!(super::resolve(parent, url), expected);
        }
    }
}
