//! Reads a stored tree's files with `git ls-tree`.

use baton_proto::TreeId;

use super::{Error, FileMode, MOST_FILES, ObjectId, Repo, TreeEntry, listing::too_many, path};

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
