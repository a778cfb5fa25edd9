//! Writes the workspace's `.git` and its two links, with no git on either side. Nothing ever reads it back.

use std::path::Path;

use baton_proto::TreeId;
use baton_trees::git::{self, ObjectId, TreeEntry, index, object};
use tokio::io::BufReader;

use super::{Error, Workspace, transfer::CHUNK};
use crate::sandbox::{Area, Put, Sandbox};

/// A fixed person and time, so that a tree always has the same commit.
const SIGNATURE: &str = "Baton <baton@localhost> 946684800 +0000";

const CONFIG: &str = "\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tbare = false
\tlogallrefupdates = true
[user]
\tname = Baton
\temail = baton@localhost
[gc]
\tauto = 0
[maintenance]
\tauto = false
";

/// The files are the very bytes of the tree, so git must not convert them, or it would see changes that nobody made.
const ATTRIBUTES: &str = "* -text -ident -filter !eol !working-tree-encoding\n";

pub(super) async fn put(sandbox: &Sandbox, workspace: &Workspace) -> Result<(), Error> {
    let tree = &workspace.staged.1;
    let mut put = sandbox.put(Area::Workspace)?;
    let mut exclude = Vec::new();
    for (name, area) in [(&b"inputs"[..], Area::Inputs), (b"outputs", Area::Outputs)] {
        if workspace.is_link(name) {
            put.symlink(name, sandbox.path(area).as_bytes()).await?;
            exclude.extend(pattern(name));
        }
    }
    exclude.extend(workspace.outside.iter().flat_map(pattern));

    let commit = format!("tree {}\nauthor {SIGNATURE}\ncommitter {SIGNATURE}\n\nStart\n", tree.id());
    let head = put_object(&mut put, "commit", commit.as_bytes()).await?;
    if tree.id() == TreeId::EMPTY {
        put_object(&mut put, "tree", b"").await?;
    }
    for (name, content) in [
        ("HEAD", &b"ref: refs/heads/main\n"[..]),
        ("refs/heads/main", format!("{head}\n").as_bytes()),
        ("config", CONFIG.as_bytes()),
        ("info/attributes", ATTRIBUTES.as_bytes()),
        ("info/exclude", &exclude),
    ] {
        put.bytes(format!(".git/{name}").as_bytes(), 0o644, content).await?;
    }
    // Tools that install hooks expect the folder.
    put.folder(b".git/hooks").await?;
    for (pack, extension) in tree.packs.iter().flat_map(|pack| [(pack, "pack"), (pack, "idx")]) {
        put_pack_file(&mut put, &pack.file(extension)).await?;
    }
    Ok(put.finish().await?)
}

/// Writes git's index. The tree's files must be in place.
pub(super) async fn put_index(sandbox: &Sandbox, files: &[TreeEntry], identities: &[[u32; 8]]) -> Result<(), Error> {
    let mut put = sandbox.put(Area::Workspace)?;
    put.bytes(b".git/index", 0o644, &index::encode(files, identities)).await?;
    Ok(put.finish().await?)
}

async fn put_object(put: &mut Put, kind: &str, body: &[u8]) -> Result<ObjectId, Error> {
    let id = ObjectId::of(kind, body);
    put.bytes(format!(".git/objects/{}", id.loose_path()).as_bytes(), 0o444, &object::loose(kind, body)).await?;
    Ok(id)
}

async fn put_pack_file(put: &mut Put, file: &Path) -> Result<(), Error> {
    let failed = |cause| git::Error::io(format_args!("read {}", file.display()))(cause);
    let content = tokio::fs::File::open(file).await.map_err(failed)?;
    let size = content.metadata().await.map_err(failed)?.len();
    let path = format!(".git/objects/pack/{}", file.file_name().unwrap_or_default().display());
    Ok(put.file(path.as_bytes(), 0o444, size, BufReader::with_capacity(4 * CHUNK, content)).await?)
}

/// The line of an ignore file that matches `path` alone.
fn pattern(path: &[u8]) -> Vec<u8> {
    let escaped = path.iter().flat_map(|&byte| b"\\*?[ ".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    [b'/'].into_iter().chain(escaped).chain([b'\n']).collect()
}
