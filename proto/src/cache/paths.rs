//! Proves what a tree has at some paths, with the git objects of the folders above them.
//!
//! A tree's id is the hash of its top folder, which names all below it. So those few objects give the id of the tree
//! that has only these paths, with no pack and no git.

use serde::{Deserialize, Serialize};
use sha1::{Digest as _, Sha1};

use crate::{RelPath, TreeId};

/// The most that a worker puts in a proof, which has to fit one message.
pub const MOST_FOLDER_BYTES: usize = 1 << 20;

/// The body of a git tree object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Folder(#[serde(with = "crate::seal::base64_bytes")] pub Vec<u8>);

/// The folders that [`narrowed_id`] needs. `body_of` gives a tree object by its id.
pub fn prove<'a>(root: TreeId, paths: &[RelPath], body_of: impl Fn(TreeId) -> Option<&'a [u8]>) -> Option<Vec<Folder>> {
    let mut folders = Vec::new();
    narrow(root, &as_bytes(paths), &mut |id| body_of(id).inspect(|body| folders.push(Folder(body.to_vec()))))?;
    Some(folders)
}

/// The id of the tree `root` with only `paths` in it. `None` unless `folders` are just those above the paths, depth
/// first.
pub fn narrowed_id(root: TreeId, paths: &[RelPath], folders: &[Folder]) -> Option<TreeId> {
    let mut rest = folders.iter().map(|folder| folder.0.as_slice());
    let id = narrow(root, &as_bytes(paths), &mut |id| rest.next().filter(|body| id_of(body) == id))?;
    rest.next().is_none().then_some(id)
}

fn as_bytes(paths: &[RelPath]) -> Vec<&[u8]> {
    paths.iter().map(|path| path.as_str().as_bytes()).collect()
}

fn id_of(body: &[u8]) -> TreeId {
    TreeId(Sha1::new().chain_update(format!("tree {}\0", body.len())).chain_update(body).finalize().into())
}

fn narrow<'a>(folder: TreeId, paths: &[&[u8]], open: &mut dyn FnMut(TreeId) -> Option<&'a [u8]>) -> Option<TreeId> {
    if folder == TreeId::EMPTY || paths.is_empty() {
        return Some(TreeId::EMPTY);
    }
    let mut rest = open(folder)?;
    let mut narrowed = Vec::new();
    while !rest.is_empty() {
        // An entry is its mode, a space, its name, a zero byte and its id.
        let end = rest.iter().position(|&byte| byte == 0)?;
        let (head, after) = rest.split_at(end + 1);
        let (id, after) = after.split_first_chunk::<20>()?;
        rest = after;
        let name = &head[head.iter().position(|&byte| byte == b' ')? + 1..end];
        let kept = if paths.contains(&name) {
            TreeId(*id)
        } else if head.starts_with(b"40000 ") {
            let below: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(name)?.strip_prefix(b"/")).collect();
            narrow(TreeId(*id), &below, open)?
        } else {
            TreeId::EMPTY
        };
        if kept != TreeId::EMPTY {
            narrowed.extend([head, &kept.0].concat());
        }
    }
    Some(id_of(&narrowed))
}
