//! A set of paths, each of which covers all that lies below it.

use std::collections::BTreeSet;

use baton_trees::git::path;

#[derive(Debug, Clone, Default)]
pub(super) struct Roots(BTreeSet<Vec<u8>>);

impl Roots {
    pub(super) fn insert(&mut self, root: Vec<u8>) {
        self.0.insert(root);
    }

    pub(super) fn add_all(&mut self, others: &Self) {
        self.0.extend(others.0.iter().cloned());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn covers(&self, at: &[u8]) -> bool {
        !self.0.is_empty() && path::folders(at).chain([at]).any(|above| self.0.contains(above))
    }

    /// Whether one of the paths covers `at`, or lies below it.
    pub(super) fn overlaps(&self, at: &[u8]) -> bool {
        let below = [at, b"/"].concat();
        self.covers(at) || self.0.range(below.clone()..).next().is_some_and(|root| root.starts_with(&below))
    }

    /// The paths that lie below no other, in order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice).filter(|root| !path::folders(root).any(|above| self.0.contains(above)))
    }
}

impl FromIterator<Vec<u8>> for Roots {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(paths: I) -> Self {
        Self(paths.into_iter().collect())
    }
}
