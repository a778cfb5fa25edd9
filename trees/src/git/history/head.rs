//! Tells how a source's files stand to its commit, as git in the user's folder would.

use std::collections::HashMap;

use crate::git::{ContentReader, Error, FileMode, Listing, ObjectId, Repo, TreeEntry, line_ends::LineEnds, ls_tree};

const LARGEST_CONVERTED: u64 = 32 << 20;

/// The tree that the head of a history has.
pub(super) enum Head {
    /// The commit's own. Any other files of the source are untracked.
    Committed,
    /// The commit as it is checked out, such as with the files of submodules or LFS.
    CheckedOut(ObjectId),
    /// The source, which has uncommitted changes.
    Modified(ObjectId),
}

/// What git finds in the folder that the source was sealed from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Clean,
    /// Some file is changed or new, and none is staged.
    Dirty,
    Staged,
}

impl Head {
    /// Stores the tree, if it is not `committed`.
    pub async fn of(repo: &Repo, source: &Listing, committed: ObjectId, status: Status) -> Result<Self, Error> {
        if source.id() == committed.into() {
            return Ok(Self::Committed);
        }
        let (files, _) = ls_tree(repo, committed.into()).await?;
        let unconverted = unconverted(repo, source, &files).await?;
        let stored = |file: &TreeEntry| unconverted.get(&*file.path).copied().unwrap_or(file).clone();
        let tracked = Listing::new(files.iter().filter_map(|file| source.get(&file.path)).map(stored).collect())?;
        if tracked.id() == committed.into() && !files.is_empty() && status != Status::Staged {
            return Ok(Self::Committed);
        }
        let whole = Listing::new(source.files().iter().map(stored).collect())?;
        let tree = ObjectId(repo.store_trees(&whole, source)?.0);
        Ok(if status == Status::Clean { Self::CheckedOut(tree) } else { Self::Modified(tree) })
    }
}

/// Those of the `committed` files that the source has with CRLF in place of LF, and otherwise the same.
async fn unconverted<'a>(
    repo: &Repo,
    source: &Listing,
    committed: &'a [TreeEntry],
) -> Result<HashMap<&'a [u8], &'a TreeEntry>, Error> {
    let has_grown = |(then, now): &(&TreeEntry, &TreeEntry)| {
        then.mode == now.mode
            && then.mode != FileMode::Link
            && then.size <= LARGEST_CONVERTED
            && (then.size + 1..=2 * then.size).contains(&now.size)
    };
    let pairs = committed.iter().filter_map(|then| Some((then, source.get(&then.path)?)));
    let grown: Vec<_> = pairs.filter(has_grown).collect();
    let mut contents = ContentReader::start(repo, grown.iter().map(|(then, _)| *then))?;
    let mut found = HashMap::new();
    for (then, now) in grown {
        let content = contents.whole(then).await?;
        let is_plain = LineEnds::of(&content) == Some(LineEnds::Lf);
        if is_plain && ObjectId::of("blob", &LineEnds::Crlf.give(&content)) == now.id {
            found.insert(&*then.path, then);
        }
    }
    contents.finish().await.map(|()| found)
}
