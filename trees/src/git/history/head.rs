//! Tells how a source's files stand to its commit, as git in the user's folder would.

use std::collections::HashMap;

use crate::git::{ContentReader, Error, FileMode, Listing, ObjectId, Repo, TreeEntry, line_ends::LineEnds, ls_tree};

pub(super) const LARGEST_CONVERTED: u64 = 32 << 20;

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
        let stored = |file: &TreeEntry| unconverted.get(&*file.path).unwrap_or(file).clone();
        let tracked = Listing::new(files.iter().filter_map(|file| source.get(&file.path)).map(stored).collect())?;
        if tracked.id() == committed.into() && !files.is_empty() && status != Status::Staged {
            return Ok(Self::Committed);
        }
        let whole = Listing::new(source.files().iter().map(stored).collect())?;
        let tree = ObjectId(repo.store_trees(&whole, source)?.0);
        Ok(if status == Status::Clean { Self::CheckedOut(tree) } else { Self::Modified(tree) })
    }
}

/// Stores with LF those files that the source has with CRLF, and the commit with LF.
async fn unconverted(
    repo: &Repo,
    source: &Listing,
    committed: &[TreeEntry],
) -> Result<HashMap<Box<[u8]>, TreeEntry>, Error> {
    let pairs = committed.iter().filter_map(|then| Some((then, source.get(&then.path)?)));
    let pairs: Vec<_> =
        pairs.filter(|(then, now)| then.id != now.id && may_be_text(then) && may_be_text(now)).collect();
    let mut contents = ContentReader::start(repo, pairs.iter().flat_map(|(then, now)| [*then, *now]))?;
    let mut found = HashMap::new();
    for (then, now) in pairs {
        let was_lf = LineEnds::of(&contents.whole(then).await?) == Some(LineEnds::Lf);
        if let Some((file, content)) = with_lf(now, &contents.whole(now).await?).filter(|_| was_lf) {
            if file.id != then.id {
                repo.store("blob", &content)?;
            }
            found.insert(file.path.clone(), file);
        }
    }
    contents.finish().await.map(|()| found)
}

pub(super) fn may_be_text(file: &TreeEntry) -> bool {
    file.mode != FileMode::Link && file.size <= LARGEST_CONVERTED
}

/// The file as git stores it, and that content, if all its lines end in CRLF.
pub(super) fn with_lf(file: &TreeEntry, content: &[u8]) -> Option<(TreeEntry, Vec<u8>)> {
    let content = (LineEnds::of(content) == Some(LineEnds::Crlf)).then(|| LineEnds::Lf.give(content))?;
    Some((TreeEntry { id: ObjectId::of("blob", &content), size: content.len() as u64, ..file.clone() }, content))
}
