//! Which of git's built-in ways to merge each path has, by the attributes of the merge so far.
//!
//! Any other driver is a program. Git merges such a file as text where that program is not configured, and so does this.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{Checkout, Source};

use super::delta::PathChange;
use crate::{
    checkout::{ATTRIBUTES, CommitTree, WorkTree, is_named},
    git::{Error, Listing, Repo, TreeEntry, path},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Driver {
    /// Lines that conflict are kept from both sides.
    Union,
    /// Any two changes conflict.
    Binary,
}

/// The attributes that a source has from outside its own files.
pub(super) struct OuterAttributes {
    checkout: Checkout,
    files: Vec<TreeEntry>,
}

impl OuterAttributes {
    pub async fn of(repo: &Repo, source: &Source) -> Result<Self, Error> {
        let checkout = source.checkout.as_deref().cloned().unwrap_or_default();
        let files = match source.commit_tree.filter(|_| checkout.folder.is_some()) {
            Some(root) => CommitTree::read(repo, root, checkout.prefix()).await?.outer_rules(repo).await?,
            None => Vec::new(),
        };
        Ok(Self { checkout, files })
    }
}

/// The drivers of the paths that the changes of one merge have touched.
pub(super) struct Drivers {
    /// The `.gitattributes` files that the answers are from.
    rules: Vec<TreeEntry>,
    /// Whether a change has touched such a file since they were read.
    pub is_stale: bool,
    asked: BTreeSet<Vec<u8>>,
    /// Git is asked only once it is needed for a merge.
    unasked: BTreeSet<Vec<u8>>,
    pub special: BTreeMap<Vec<u8>, Driver>,
}

fn rules_of(listing: &Listing) -> Vec<TreeEntry> {
    listing.files().iter().filter(|file| is_named(file, ATTRIBUTES)).cloned().collect()
}

impl Drivers {
    pub fn of(source: &Listing) -> Self {
        let (asked, unasked, special) = Default::default();
        Self { rules: rules_of(source), is_stale: false, asked, unasked, special }
    }

    /// Takes a change that is about to be merged.
    pub fn see(&mut self, changes: &[PathChange]) {
        let new = changes.iter().filter(|change| change.is_file() && !self.asked.contains(&change.path));
        self.unasked.extend(new.map(|change| change.path.clone()));
    }

    /// Takes a change that was made to the merged tree.
    pub fn see_applied(&mut self, changes: &[PathChange]) {
        self.see(changes);
        self.is_stale |= changes.iter().any(|change| path::names(&change.path).next_back() == Some(ATTRIBUTES));
    }

    /// Forgets the answers, as the merged tree has other rules now.
    pub fn reread(&mut self, merged: &Listing) {
        self.rules = rules_of(merged);
        self.is_stale = false;
        self.unasked.append(&mut self.asked);
        self.special.clear();
    }

    /// Brings [`Self::special`] up to date.
    pub async fn ask(&mut self, repo: &Repo, outer: &OuterAttributes) -> Result<(), Error> {
        if self.unasked.is_empty()
            || (self.rules.is_empty() && outer.files.is_empty() && !outer.checkout.has_attributes())
        {
            return Ok(());
        }
        let work = WorkTree::new(repo, &outer.checkout, &outer.files, &Vec::from_iter(&self.rules)).await?;
        let paths: Vec<&[u8]> = self.unasked.iter().map(Vec::as_slice).collect();
        let driver = |[merge]: [&[u8]; 1]| match merge {
            b"union" => Some(Driver::Union),
            b"binary" | b"unset" => Some(Driver::Binary),
            _ => None,
        };
        let drivers = work.attributes(["merge"], &paths, driver).await?;
        self.special.extend(paths.iter().zip(drivers).filter_map(|(at, driver)| Some((at.to_vec(), driver?))));
        self.asked.append(&mut self.unasked);
        Ok(())
    }
}
