//! A tree with only some of its paths, as a node with `cache` sees it.

use std::collections::HashMap;

use baton_proto::{
    RelPath, Source, Tree, TreeId,
    cache::{self, Folder},
};

use super::{Error, Listing, Snapshot, Stored, Trees};

impl Listing {
    /// The files that lie at or below `paths`.
    pub fn narrowed(&self, paths: &[RelPath]) -> Result<Self, Error> {
        let lies_in =
            |file: &[u8], path: &RelPath| matches!(file.strip_prefix(path.as_str().as_bytes()), Some([] | [b'/', ..]));
        Self::empty().with_changes(self, |file| paths.iter().any(|path| lies_in(file, path)))
    }

    /// The folders above `paths`, which prove the id of [`Self::narrowed`].
    pub fn folders_above(&self, paths: &[RelPath]) -> Result<Vec<Folder>, Error> {
        let mut bodies = HashMap::<TreeId, Vec<u8>>::new();
        self.trees(|id, body| {
            bodies.insert(id.into(), body.to_vec());
            Ok(())
        })?;
        let folders = cache::prove(self.id(), paths, |id| bodies.get(&id).map(Vec::as_slice));
        folders.ok_or_else(|| Error::Corrupt(format!("the tree {} lacks one of its folders", self.id())))
    }
}

impl Trees {
    /// The part of `whole` at `paths`. Its pack is in no store, so it can be loaded only while the snapshot is held.
    pub async fn narrow(
        &self,
        source: &Source,
        whole: &Snapshot,
        paths: &[RelPath],
    ) -> Result<(Tree, Snapshot), Error> {
        let listing = whole.listing.narrowed(paths)?;
        let repo = whole.repo()?;
        let file = repo.file("pack");
        let pack = repo.pack(&listing, Some(&whole.source), Stored::ByOthers, &file).await?;
        let _held = match pack {
            Some(blob) => Some(self.adopt(blob, &file).await?),
            None => None,
        };
        let tree = Tree { id: listing.id(), pack };
        Ok((tree, self.load(source, &tree).await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::{FileMode, ObjectId, TreeEntry};

    const NAMES: [&str; 9] = ["a", "a.b", "ab/c", "d/e/f", "d/e/g", "d/e.x", "d/h", "d e/f", "z/é"];

    fn listing(present: u32) -> Listing {
        let file = |(at, name): (usize, &str)| TreeEntry {
            path: name.as_bytes().into(),
            mode: [FileMode::File, FileMode::Link, FileMode::file(true)][at % 3],
            id: ObjectId::of("blob", name.as_bytes()),
            size: 1,
        };
        Listing::new(NAMES.into_iter().enumerate().filter(|(at, _)| present >> at & 1 == 1).map(file).collect())
            .unwrap()
    }

    fn paths(text: &str) -> Vec<RelPath> {
        text.split_terminator(',').map(|path| path.parse().unwrap()).collect()
    }

    #[test]
    fn the_folders_above_the_paths_give_the_id_of_the_narrowed_tree() {
        for present in 0..1 << NAMES.len() {
            let whole = listing(present);
            for text in ["", "a", "a/x", "ab,z/é", "d/e", "d/e/f,d/h,absent", "d e/f,d/e/absent", "d,a.b"] {
                let paths = paths(text);
                let proved = cache::narrowed_id(whole.id(), &paths, &whole.folders_above(&paths).unwrap());
                assert_eq!(proved, Some(whole.narrowed(&paths).unwrap().id()), "{present:b} {text}");
            }
        }
        let seen = listing(u32::MAX).narrowed(&paths("a,d/e")).unwrap();
        assert_eq!(Vec::from_iter(seen.files().iter().map(|file| &*file.path)), [&b"a"[..], b"d/e/f", b"d/e/g"]);
    }

    #[test]
    fn a_proof_holds_only_whole_and_for_its_own_tree() {
        let whole = listing(u32::MAX);
        let paths = paths("d/e/f");
        let folders = whole.folders_above(&paths).unwrap();
        assert_eq!(folders.len(), 3);
        let of_another = listing(0b1_1111_0111).folders_above(&paths).unwrap();
        let swapped = [&folders[..2], &of_another[2..]].concat();
        for bad in [Vec::new(), folders[..2].to_vec(), [&folders[..], &folders[2..]].concat(), of_another, swapped] {
            assert_eq!(cache::narrowed_id(whole.id(), &paths, &bad), None);
        }
    }
}
