//! The commits and tags that come with a source.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Blob, Digest};

/// What the repository in a sandbox holds of the source's past.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct History {
    /// A git pack, not thin, with the commits, their files and their tags.
    pub pack: Blob,
    /// A text that names the head, the tags, and the commits at which the history is cut.
    pub refs: Blob,
}

impl History {
    /// The refs fix every object, whereas two packs can hold the same ones.
    pub fn id(&self) -> Digest {
        self.refs.digest
    }

    pub fn blobs(&self) -> [Blob; 2] {
        [self.pack, self.refs]
    }
}

/// How far back a history goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryDepth {
    /// Counted along each line of parents, as by `git clone --depth`.
    Commits(u32),
    All,
}
