//! The repository that a sandbox gets around its tree: the head, the index's files, and any history.

use std::{collections::BTreeSet, sync::Arc};

use baton_proto::{History, Source, TreeId};

use super::refs::{Refs, lines};
use crate::git::{Error, Listing, ObjectId, Pack, Snapshot, Trees, object};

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

        let mut as_before: BTreeSet<_> = tree.source.differences(&past.listing).into_iter().collect();
        as_before.retain(|at| tree.listing.get(at) == tree.source.get(at));
        let tracked = match as_before.is_empty() {
            true => tree.listing.clone(),
            false => Arc::new(tree.listing.with_changes(&past.listing, |at| as_before.contains(at))?),
        };
        let converted = as_before.into_iter().filter(|at| tracked.get(at).is_some()).collect();

        let mut head = refs.head;
        let mut objects = Vec::new();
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
