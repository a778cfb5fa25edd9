//! Reads a list to its end, or says that it did not.

use std::collections::HashSet;

use baton_proto::Failure;
use reqwest::header::{HeaderMap, LINK};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{address::Dialect, client::ApiError, repo::ForgeRepo};

const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 128 << 20;

pub(super) struct Listing<T> {
    pub items: Vec<T>,
    /// Why there may be more.
    pub gap: Option<String>,
}

/// Which list to read.
#[derive(Default)]
pub(super) struct ListRoute<'a> {
    pub path: &'a [&'a str],
    pub query: &'a [(&'a str, &'a str)],
    /// The field of the reply that holds the list, unless the reply is the list.
    pub field: Option<&'a str>,
}

impl<'a> ListRoute<'a> {
    pub fn at(path: &'a [&'a str]) -> Self {
        Self { path, ..Self::default() }
    }
}

impl ForgeRepo<'_> {
    /// Fails unless it has the whole list.
    pub(super) async fn all<T: DeserializeOwned>(&self, route: ListRoute<'_>) -> Result<Vec<T>, Failure> {
        self.whole(self.list(route).await?)
    }

    pub(super) fn whole<T>(&self, Listing { items, gap }: Listing<T>) -> Result<Vec<T>, Failure> {
        gap.map_or(Ok(items), |gap| Err(self.client.failure(gap)))
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, route: ListRoute<'_>) -> Result<Listing<T>, ApiError> {
        let page_url = |page: usize| {
            let size = if self.dialect() == Dialect::GitHub { ("per_page", "100") } else { ("limit", "50") };
            let mut url = self.route(route.path);
            url.query_pairs_mut().extend_pairs(route.query).extend_pairs([size]).append_pair("page", &page.to_string());
            url
        };
        let mut items = Vec::new();
        let mut seen = HashSet::new();
        let mut bytes = 0;
        let mut url = page_url(1);
        for page in 1..=MAX_PAGES {
            let mut reply = self.read(url.clone()).await?;
            bytes += reply.bytes;
            let listed = match route.field {
                Some(field) => reply.value.get_mut(field).map_or(Value::Bool(false), Value::take),
                None => reply.value,
            };
            let before = items.len();
            // An entry comes twice if the list grows meanwhile, or if the route takes no notice of `page`.
            for entry in self.client.parse::<Option<Vec<Value>>>(&url, listed)?.unwrap_or_default() {
                if entry["id"].as_u64().is_none_or(|id| seen.insert(id)) {
                    items.push(self.client.parse(&url, entry)?);
                }
            }
            let link = next_link(&reply.headers);
            let next = match self.dialect() {
                Dialect::GitHub => link.map(|link| self.own_page(&url, link)).transpose()?,
                // Gitea's links name its public address, which may not be the connector's. Some lists have none.
                Dialect::Gitea if reply.headers.contains_key(LINK) => link.map(|_| page_url(page + 1)),
                Dialect::Gitea => (items.len() > before).then(|| page_url(page + 1)),
            };
            match next {
                None => return Ok(Listing { items, gap: None }),
                Some(_) if bytes > MAX_LIST_BYTES => break,
                Some(next) => url = next,
            }
        }
        let gap = format!(
            "{} goes on after {} entries, and Baton reads at most {MAX_PAGES} pages and {} MiB of a list",
            self.route(route.path).path(),
            items.len(),
            MAX_LIST_BYTES >> 20
        );
        Ok(Listing { items, gap: Some(gap) })
    }

    fn own_page(&self, from: &Url, link: &str) -> Result<Url, Failure> {
        from.join(link).ok().filter(|next| self.client.forge.address.is_own(next)).ok_or_else(|| {
            let path = from.path();
            self.client.failure(format!("the next page of {path} is on another server, where the token may not go"))
        })
    }
}

fn next_link(headers: &HeaderMap) -> Option<&str> {
    let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split('<'));
    let is_next = |parameter: &str| matches!(parameter.trim(), "rel=\"next\"" | "rel=next");
    let mut links = links.filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(url, _)| url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_found_among_the_links() {
        let next = |value: &str| next_link(&HeaderMap::from_iter([(LINK, value.parse().unwrap())])).map(str::to_owned);
        let links =
            r#"<https://h/a?page=1>; rel="prev", <https://h/a?x=1,2&page=3>; rel="next",<https://h/z>; rel="last""#;
        assert_eq!(next(links).as_deref(), Some("https://h/a?x=1,2&page=3"));
        assert_eq!(next(r#"<https://h/a?page=1>; rel="first""#), None);
    }
}
