//! Reads a stored tree's files with git.

use std::collections::HashSet;

use baton_proto::TreeId;

use super::{Error, FileMode, Listing, MOST_FILES, ObjectId, Repo, TreeEntry, entries, listing::too_many, path};

/// The files of a stored tree, every one of them present, and the paths of its submodules.
pub(crate) async fn ls_tree(repo: &Repo, tree: TreeId) -> Result<(Vec<TreeEntry>, Vec<Vec<u8>>), Error> {
    let mut git = repo.git("ls-tree").args(["-r", "-z", "-l", &tree.hex()]).spawn()?;
    let mut files = Vec::new();
    let mut submodules = Vec::new();
    let mut record = Vec::new();
    while git.record(0, &mut record).await? {
        if files.len() + submodules.len() == MOST_FILES {
            return Err(too_many());
        }
        let tab = record.iter().position(|&byte| byte == b'\t').ok_or_else(|| Error::unreadable("ls-tree"))?;
        let fields = &record[..tab];
        let at = &record[tab + 1..];
        let mut fields = fields.split(|&byte| byte == b' ').filter(|field| !field.is_empty());
        let Some(mode) = fields.next().and_then(FileMode::parse) else {
            submodules.push(at.to_vec());
            continue;
        };
        let id = fields.nth(1).and_then(ObjectId::parse).ok_or_else(|| Error::unreadable("ls-tree"))?;
        // Git prints a word in place of the size of an object that it lacks.
        let size = fields.next().and_then(|size| str::from_utf8(size).ok()?.parse().ok());
        let size = size.ok_or_else(|| Error::Corrupt(format!("the content of {} is missing", path::show(at))))?;
        files.push(TreeEntry { path: at.into(), mode, id, size });
    }
    git.finish().await.map(|()| (files, submodules))
}

/// The same files, from those of a tree that is known to be present, and the paths in which the two differ.
pub(super) async fn ls_tree_from(repo: &Repo, known: &Listing, tree: TreeId) -> Result<Vec<TreeEntry>, Error> {
    let mut git = repo.git("diff-tree").args(["-r", "-z", "--no-renames", &known.id().hex(), &tree.hex()]).spawn()?;
    let mut differing = HashSet::new();
    let mut new = Vec::new();
    let mut record = Vec::new();
    let mut at = Vec::new();
    // A record has the old and the new mode, the old and the new id, and a letter. Its path is the next one.
    while git.record(0, &mut record).await? && git.record(0, &mut at).await? {
        if new.len() == MOST_FILES {
            return Err(too_many());
        }
        let mut fields = record.split(|&byte| byte == b' ');
        if let Some(mode) = fields.nth(1).and_then(FileMode::parse) {
            let id = fields.nth(1).and_then(ObjectId::parse).ok_or_else(|| Error::unreadable("diff-tree"))?;
            new.push(TreeEntry { path: at.as_slice().into(), mode, id, size: 0 });
        }
        differing.insert(at.clone());
    }
    git.finish().await?;
    let sized = entries(repo, Vec::from_iter(new.iter().map(|file| file.id))).await?;
    let same = known.files().iter().filter(|file| !differing.contains(&*file.path)).cloned();
    Ok(same.chain(new.into_iter().zip(sized).map(|(file, sized)| TreeEntry { size: sized.size, ..file })).collect())
}
