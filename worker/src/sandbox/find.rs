//! Finds the paths that match a pattern. What lies in a layer is searched once for all the sandboxes over it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use baton_trees::git::path;
use tokio::sync::Mutex;

use super::{Area, Descend, Error, FileKind, ListedPath, Sandbox};

const MOST_REMEMBERED: usize = 64;

pub struct Search<'a> {
    pub area: Area,
    /// The folder to look below.
    pub root: &'a [u8],
    /// Searches with one name have the same root, and want the same paths.
    pub name: &'a str,
    pub is_wanted: &'a (dyn Fn(&ListedPath) -> bool + Sync),
    /// The search stops once it has found more.
    pub most: usize,
}

/// What each search has found in a layer.
#[derive(Debug, Default)]
pub(super) struct PastSearches(Mutex<HashMap<String, Arc<[ListedPath]>>>);

impl PastSearches {
    pub async fn get(&self, keeper: &Sandbox, search: &Search<'_>) -> Result<Arc<[ListedPath]>, Error> {
        let mut known = self.0.lock().await;
        if let Some(found) = known.get(search.name) {
            return Ok(Arc::clone(found));
        }
        let found = Arc::from(keeper.find_by_listing(search).await?);
        if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        known.insert(search.name.to_owned(), Arc::clone(&found));
        Ok(found)
    }
}

impl Sandbox {
    /// The paths come in no particular order.
    pub async fn find(&self, search: &Search<'_>) -> Result<Vec<ListedPath>, Error> {
        let Some(layer) = self.layer.as_ref().filter(|_| search.area == Area::Workspace) else {
            return self.find_by_listing(search).await;
        };
        let mut listing = self.list_touched(search.root, Descend::All, Vec::new()).await?;
        let mut found = Vec::new();
        let mut untouched = HashSet::new();
        while found.len() <= search.most
            && let Some(at) = listing.next().await?
        {
            if at.kind == FileKind::Untouched {
                untouched.insert(at.path);
            } else if (search.is_wanted)(&at) {
                found.push(at);
            }
        }
        if untouched.is_empty() {
            return Ok(found);
        }
        let in_layer = layer.find(search).await?;
        if in_layer.len() > search.most {
            return self.find_by_listing(search).await;
        }
        let is_untouched =
            |at: &&ListedPath| path::folders(&at.path).chain([&at.path[..]]).any(|above| untouched.contains(above));
        found.extend(in_layer.iter().filter(is_untouched).cloned());
        Ok(found)
    }

    async fn find_by_listing(&self, search: &Search<'_>) -> Result<Vec<ListedPath>, Error> {
        let mut listing = self.list(search.area, search.root, Descend::All).await?;
        let mut found = Vec::new();
        while found.len() <= search.most
            && let Some(at) = listing.next().await?
        {
            found.extend(Some(at).filter(search.is_wanted));
        }
        Ok(found)
    }
}
