//! The tree that a push commits, where that is not simply the tree that was checked.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{SomePaths, TreeId, text};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Committed {
    /// The parent's tree with the nodes' changes, stored as git stores them.
    pub tree: TreeId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Remark>,
}

/// What an approver should know of some paths of the checked tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Remark {
    pub kind: RemarkKind,
    pub count: u64,
    /// The first 1,000, in order.
    pub paths: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RemarkKind {
    /// A clone has other bytes than the check saw, as git converts them.
    Converted,
    /// The file is new, and a `.gitignore` above the source's folder or the submitter's own rules keep it out of the commit.
    Ignored,
    /// The file is unchanged, and only the submitter's filter program ties it to the commit.
    Filtered,
    /// The file is committed as it is, as the submitter's git has no program for its filter.
    Unfiltered,
    /// The commit has a pointer, and the push uploads the content to Git LFS.
    Lfs,
}

impl Committed {
    pub(crate) fn ignored(&self) -> Option<SomePaths> {
        let remark = self.remarks.iter().find(|remark| remark.kind == RemarkKind::Ignored)?;
        SomePaths::of(&remark.paths).map(|paths| SomePaths { count: remark.count, ..paths })
    }
}

impl Remark {
    const MOST_PATHS: usize = 1000;

    pub fn new(kind: RemarkKind, mut paths: Vec<&[u8]>) -> Self {
        paths.sort_unstable();
        let named = paths.iter().take(Self::MOST_PATHS).map(|path| String::from_utf8_lossy(path).into_owned());
        Self { kind, count: paths.len() as u64, paths: named.collect() }
    }
}

/// One line that is safe for a terminal.
impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 20;
        f.write_str(match self.kind {
            RemarkKind::Converted => "a clone has other line ends, encoding or $Id$ than the check saw",
            RemarkKind::Ignored => "checked but not committed, as git ignores them by rules from outside the source",
            RemarkKind::Filtered => "unchanged, and checked as the submitter's filter gave them",
            RemarkKind::Unfiltered => "committed without their filter, which the submitter's git does not have",
            RemarkKind::Lfs => "uploaded to Git LFS",
        })?;
        let shown: Vec<_> = self.paths.iter().take(MOST_SHOWN).map(|path| text::line(path)).collect();
        write!(f, ": {}", shown.join(", "))?;
        match self.count.saturating_sub(shown.len() as u64) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
