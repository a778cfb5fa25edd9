//! Writes the workspace's `.git` and its two links, with no git on either side. Nothing in it is ever trusted.

use std::path::{Path, PathBuf};

use baton_trees::git::{self, ObjectId, TreeEntry, attribute_line, index, object};
use tokio::io::BufReader;

use super::{Error, Workspace, transfer::CHUNK, tree_files::Identity};
use crate::sandbox::{Area, Put, Sandbox};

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

/// Writes all but the packs and the index.
pub(super) async fn put(sandbox: &Sandbox, workspace: &Workspace) -> Result<(), Error> {
    let mut put = sandbox.put(Area::Workspace)?;
    let mut exclude = Vec::new();
    for (name, area) in [(&b"inputs"[..], Area::Inputs), (b"outputs", Area::Outputs)] {
        if workspace.is_link(name) {
            put.symlink(name, sandbox.path(area).as_bytes()).await?;
            exclude.extend(pattern(name));
        }
    }
    exclude.extend(workspace.outside.iter().flat_map(pattern));

    let repo = &workspace.repo;
    for (kind, body) in &repo.objects {
        let path = format!(".git/objects/{}", ObjectId::of(kind, body).loose_path());
        put.bytes(path.as_bytes(), 0o444, &object::loose(kind, body)).await?;
    }
    let head = format!("{}\n", repo.head);
    let mut attributes = ATTRIBUTES.to_owned();
    attributes.extend(repo.converted.iter().map(|path| attribute_line(path, "text eol=crlf")));
    let files = [
        ("HEAD", &b"ref: refs/heads/main\n"[..]),
        ("refs/heads/main", head.as_bytes()),
        ("config", CONFIG.as_bytes()),
        ("info/attributes", attributes.as_bytes()),
        ("info/exclude", &exclude),
    ];
    for (name, content) in files {
        put.bytes(format!(".git/{name}").as_bytes(), 0o644, content).await?;
    }
    for (name, content) in &repo.files {
        put.bytes(format!(".git/{name}").as_bytes(), 0o644, content).await?;
    }
    // Tools that install hooks expect the folder.
    put.folder(b".git/hooks").await?;
    Ok(put.finish().await?)
}

/// The files of the packs that the repository has, in the worker's cache.
pub(super) fn pack_files(workspace: &Workspace) -> Vec<PathBuf> {
    let packs = workspace.staged.1.packs.iter().chain(&workspace.repo.packs);
    packs.flat_map(|pack| [pack.file("pack"), pack.file("idx")]).collect()
}

/// Leaves just those packs in a repository that has the `present` ones.
pub(super) async fn put_packs(sandbox: &Sandbox, workspace: &Workspace, present: &[PathBuf]) -> Result<(), Error> {
    let wanted = pack_files(workspace);
    let is_among = |files: &[PathBuf], file: &Path| files.iter().any(|it| it.file_name() == file.file_name());
    if wanted == present {
        return Ok(());
    }
    let mut put = sandbox.put(Area::Workspace)?;
    for file in present.iter().filter(|file| !is_among(&wanted, file)) {
        put.remove(pack_path(file).as_bytes()).await?;
    }
    for file in wanted.iter().filter(|file| !is_among(present, file)) {
        put_pack_file(&mut put, file).await?;
    }
    Ok(put.finish().await?)
}

fn pack_path(file: &Path) -> String {
    format!(".git/objects/pack/{}", file.file_name().unwrap_or_default().display())
}

/// Writes git's index. The tree's files must be in place, and `identities` has one entry for each.
pub(super) async fn put_index(sandbox: &Sandbox, workspace: &Workspace, identities: &[Identity]) -> Result<(), Error> {
    let staged = &workspace.staged.1.listing;
    let tracked = &workspace.repo.tracked;
    let index = if tracked.id() == staged.id() {
        index::encode(staged.files(), identities)
    } else {
        // An entry has the size of the file as it lies, and the id of what git stores for it.
        let entry = |(file, identity): (&TreeEntry, &Identity)| {
            Some((TreeEntry { id: tracked.get(&file.path)?.id, ..file.clone() }, *identity))
        };
        let (files, identities): (Vec<_>, Vec<_>) = staged.files().iter().zip(identities).filter_map(entry).unzip();
        index::encode(&files, &identities)
    };
    let mut put = sandbox.put(Area::Workspace)?;
    put.bytes(b".git/index", 0o644, &index).await?;
    Ok(put.finish().await?)
}

async fn put_pack_file(put: &mut Put, file: &Path) -> Result<(), Error> {
    let failed = |cause| git::Error::io(format_args!("read {}", file.display()))(cause);
    let content = tokio::fs::File::open(file).await.map_err(failed)?;
    let size = content.metadata().await.map_err(failed)?.len();
    Ok(put.file(pack_path(file).as_bytes(), 0o444, size, BufReader::with_capacity(4 * CHUNK, content)).await?)
}

/// The line of an ignore file that matches `path` alone.
fn pattern(path: &[u8]) -> Vec<u8> {
    let escaped = path.iter().flat_map(|&byte| b"\\*?[ ".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    [b'/'].into_iter().chain(escaped).chain([b'\n']).collect()
}
