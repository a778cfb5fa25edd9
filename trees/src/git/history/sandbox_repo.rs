//! The repository that a sandbox gets around its tree: the head, the index's files, and any history.

use std::{collections::BTreeSet, sync::Arc};

use baton_proto::{History, Source, TreeId};

use super::{
    head::{LARGEST_CONVERTED, may_be_text, with_lf},
    refs::{Refs, lines},
};
use crate::git::{ContentReader, Error, Listing, ObjectId, Pack, Snapshot, TreeEntry, Trees, object};

/// A fixed time, so that a tree with no history always has the same commit.
const START_TIME: u64 = 946_684_800;

#[derive(Debug)]
pub struct SandboxRepo {
    pub head: ObjectId,
    /// The head's files. Beside them, the sandbox has those that were untracked in the source.
    pub tracked: Arc<Listing>,
    /// The files that are stored with LF, and lie in the sandbox with CRLF.
    pub converted: Vec<Vec<u8>>,
    /// The kind and body of each object that no pack has.
    pub objects: Vec<(&'static str, Vec<u8>)>,
    /// The packs beside those of the tree.
    pub packs: Vec<Arc<Pack>>,
    /// Files for the top of `.git`, by name.
    pub files: Vec<(&'static str, Vec<u8>)>,
}

impl SandboxRepo {
    /// What `tree` has beyond the source becomes one commit, so that git shows as changed only what the node changes.
    pub async fn of(trees: &Trees, tree: &Snapshot, history: Option<History>) -> Result<Self, Error> {
        let Some(history) = history else {
            let commit = object::commit(tree.id(), None, START_TIME, "Start");
            let head = ObjectId::of("commit", &commit);
            let empty = (tree.id() == TreeId::EMPTY).then(|| ("tree", Vec::new()));
            let objects = empty.into_iter().chain([("commit", commit)]).collect();
            let (converted, packs, files) = Default::default();
            return Ok(Self { head, tracked: tree.listing.clone(), converted, objects, packs, files });
        };
        let refs = Refs::decode(&trees.blobs().get_bytes(history.refs).await?)?;
        let past = Source { tree: refs.tree.into(), pack: Some(history.pack), ..Source::EMPTY };
        let past = trees.load(&past, &past.as_tree()).await?;

        let mut objects = Vec::new();
        let tracked = tracked(tree, &past.listing, &mut objects).await?;
        let is_converted = |file: &&TreeEntry| tree.listing.get(&file.path).is_some_and(|lying| lying.id != file.id);
        let converted = match tracked.id() == tree.id() {
            true => Vec::new(),
            false => tracked.files().iter().filter(is_converted).map(|file| file.path.to_vec()).collect(),
        };

        let mut head = refs.head;
        if tracked.id() != past.id() {
            tracked.trees(|id, body| {
                if !tree.listing.holds(id) && !past.listing.holds(id) {
                    objects.push(("tree", body.to_vec()));
                }
                Ok(())
            })?;
            let commit = object::commit(tracked.id(), Some(head), refs.time, "Changes of this run");
            head = ObjectId::of("commit", &commit);
            objects.push(("commit", commit));
        }
        let mut files = vec![("packed-refs", refs.packed()), ("shallow", lines(&refs.shallow))];
        // Even an empty `shallow` makes tools take the history for cut.
        files.retain(|(_, content)| !content.is_empty());
        Ok(Self { head, tracked, converted, objects, packs: past.packs, files })
    }
}

/// The files of `tree` as git would store them. Where `head` differs from the source, the file is untracked or was
/// converted. New content is added to `objects`.
async fn tracked(
    tree: &Snapshot,
    head: &Listing,
    objects: &mut Vec<(&'static str, Vec<u8>)>,
) -> Result<Arc<Listing>, Error> {
    let special = BTreeSet::from_iter(tree.source.differences(head));
    if special.is_empty() {
        return Ok(tree.listing.clone());
    }
    let mut files = Vec::new();
    let mut edited = Vec::new();
    let mut room = LARGEST_CONVERTED;
    for file in tree.listing.files() {
        if !special.contains(&*file.path) {
            files.push(file.clone());
        } else if tree.source.get(&file.path) == Some(file) {
            files.extend(head.get(&file.path).cloned());
        } else if head.get(&file.path).is_some() && may_be_text(file) && file.size <= room {
            room -= file.size;
            edited.push(file);
        } else {
            files.push(file.clone());
        }
    }
    if !edited.is_empty() {
        let repo = tree.repo()?;
        let mut contents = ContentReader::start(&repo, edited.iter().copied())?;
        for file in edited {
            let (stored, content) = with_lf(file, &contents.whole(file).await?).unzip();
            files.push(stored.unwrap_or_else(|| file.clone()));
            objects.extend(content.map(|content| ("blob", content)));
        }
        contents.finish().await?;
    }
    Listing::new(files).map(Arc::new)
}
