//! Where a forge has its API and its repositories, given the address that people open.

use url::{Host, Url};

use crate::connector::settings::SettingsError;

/// Gitea's API is modelled on GitHub's, so the two share most requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::connector) enum Dialect {
    Gitea,
    GitHub,
}

pub(in crate::connector) struct ForgeAddress {
    pub(super) dialect: Dialect,
    web: Url,
    api: Url,
}

impl ForgeAddress {
    pub fn new(dialect: Dialect, url: &str) -> Result<Self, SettingsError> {
        let web = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let web = web.ok_or(SettingsError::NotHttp)?;
        let host = web.host_str().unwrap_or_default();
        let path = web.path().trim_end_matches('/');
        let is_bare = web.username().is_empty() && web.query().is_none() && web.fragment().is_none();
        let is_site = match dialect {
            Dialect::Gitea => !path.ends_with("/api/v1") && !path.ends_with(".git") && !url.contains('{'),
            Dialect::GitHub => path.is_empty() && !["api.github.com", "www.github.com"].contains(&host),
        };
        if !is_bare || !is_site {
            return Err(SettingsError::ForgeUrl);
        }
        let origin = web.origin().ascii_serialization();
        let api = match dialect {
            Dialect::Gitea => format!("{origin}{path}/api/v1"),
            Dialect::GitHub if host == "github.com" || host.ends_with(".ghe.com") => format!("https://api.{host}"),
            Dialect::GitHub => format!("{origin}/api/v3"),
        };
        Ok(Self { dialect, api: Url::parse(&api).map_err(|_| SettingsError::ForgeUrl)?, web })
    }

    /// Git's URL, with a place for the repository's name.
    pub fn git_template(&self) -> String {
        format!("{}/{{repo}}.git", self.web.as_str().trim_end_matches('/'))
    }

    /// What git reads first when it pushes.
    pub(super) fn push_advertisement(&self, repo: &str) -> String {
        self.git_template().replace("{repo}", repo) + "/info/refs?service=git-receive-pack"
    }

    /// Each part is escaped, so none can lead to another route.
    pub(super) fn route<'a>(&self, parts: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.api.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(parts);
        }
        url
    }

    pub(super) fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.api.origin()
    }

    pub(super) fn is_plain_http(&self) -> bool {
        self.api.scheme() == "http"
    }

    pub(super) fn is_loopback(&self) -> bool {
        match self.api.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_found_from_the_address_that_people_open() {
        for (dialect, url, expected) in [
            (Dialect::GitHub, "https://github.com/", "https://api.github.com/user"),
            (Dialect::GitHub, "https://acme.ghe.com", "https://api.acme.ghe.com/user"),
            (Dialect::GitHub, "https://git.example.com:8443", "https://git.example.com:8443/api/v3/user"),
            (Dialect::Gitea, "https://example.com/git/", "https://example.com/git/api/v1/user"),
        ] {
            let address = ForgeAddress::new(dialect, url).unwrap();
            assert_eq!(address.route(["user"]).as_str(), expected);
            assert_eq!(address.git_template(), format!("{}/{{repo}}.git", url.trim_end_matches('/')));
        }
    }

    #[test]
    fn a_name_stays_one_part_of_its_route() {
        let address = ForgeAddress::new(Dialect::GitHub, "https://github.com").unwrap();
        assert_eq!(address.route(["branches", "../a?b#c%2e"]).path(), "/branches/..%2Fa%3Fb%23c%252e");
    }
}
