//! Adds its history to a sealed source, from the repository around its folder or from a remote one.

use std::{
    collections::HashSet,
    env, fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use baton_proto::{Blob, History, HistoryDepth, Source};

use super::{
    Error, Packs, Sealed,
    access::Access,
    fetch::{Remote, without_credentials},
    hash,
    repository::Repository,
    view::{open, open_in},
};
use crate::git::{
    self, ObjectId, Repo,
    history::{Origin, seal},
};

/// Where a source was sealed from.
#[derive(Clone, Copy)]
pub enum HistoryOrigin<'a> {
    Folder(&'a Path),
    /// `url` may be a path from the folder `base`. `folder` is the source's in the revision, and empty for the top.
    Git {
        url: &'a str,
        rev: Option<&'a str>,
        base: &'a Path,
        folder: &'a [u8],
    },
}

/// The local files of [`History::blobs`], which lie beside `pack`, the file of the source's own pack.
pub fn history_files(pack: &Path) -> [PathBuf; 2] {
    ["history", "refs"].map(|extension| pack.with_extension(extension))
}

/// Writes the history to [`history_files`], and names it in the source.
#[tracing::instrument(skip_all)]
pub async fn add_history(
    sealed: &mut Sealed,
    from: HistoryOrigin<'_>,
    depth: HistoryDepth,
    pack: &Path,
) -> Result<(), Error> {
    match from {
        HistoryOrigin::Folder(folder) => {
            let commit = commit_of(sealed)?;
            let folder = fs::canonicalize(folder).map_err(|_| Error::NotAFolder(folder.into()))?;
            let root = folder.ancestors().find_map(Repository::at).ok_or(Error::NoHistory)?.root;
            let folder = folder.strip_prefix(&root).unwrap_or(&folder).as_os_str().as_bytes().to_vec();
            let origin = Origin { git_dir: root.join(".git"), root, folder, commit, is_dirty: sealed.source.dirty };
            add_from(sealed, &origin, depth, &env::temp_dir(), pack).await
        }
        HistoryOrigin::Git { url, rev, base, folder } => {
            let remote = Remote { url: url.to_owned(), access: Access::user(base) };
            add_fetched_history(sealed, &remote, rev, folder, depth, pack).await
        }
    }
}

pub(super) async fn add_fetched_history(
    sealed: &mut Sealed,
    remote: &Remote<'_>,
    rev: Option<&str>,
    folder: &[u8],
    depth: HistoryDepth,
    pack: &Path,
) -> Result<(), Error> {
    let commit = commit_of(sealed)?;
    let scratch = remote.access.scratch();
    let fetched = Repo::new(&scratch, [])?;
    fetch(&fetched, remote, rev, commit, depth).await?;
    let root = fetched.root().to_owned();
    let origin = Origin { git_dir: root.clone(), root, folder: folder.to_vec(), commit, is_dirty: sealed.source.dirty };
    Box::pin(add_from(sealed, &origin, depth, &scratch, pack)).await
}

fn commit_of(sealed: &Sealed) -> Result<ObjectId, Error> {
    Ok(ObjectId(sealed.source.commit.ok_or(Error::NoHistory)?.0))
}

async fn add_from(
    sealed: &mut Sealed,
    origin: &Origin,
    depth: HistoryDepth,
    scratch: &Path,
    pack: &Path,
) -> Result<(), Error> {
    let source = &sealed.source;
    let files = match source.commit_tree == Some(source.tree) {
        true => None,
        false => Some(open_in(scratch, source, &source.as_tree(), Packs { source: Some(pack), tree: None }).await?),
    };
    let repo = files.as_ref().map_or_else(|| Repo::new(scratch, []), |files| files.repo())?;
    let history = seal(&repo, origin, files.as_ref().map(|files| &*files.listing), depth).await;
    let history = history.map_err(|error| match error {
        git::Error::Git { message, refused: true, .. } | git::Error::Corrupt(message) => Error::History(message),
        other => other.into(),
    })?;

    let [pack_file, refs_file] = history_files(pack);
    let write = || {
        fs::rename(&history.pack, &pack_file).or_else(|_| fs::copy(&history.pack, &pack_file).map(drop))?;
        fs::write(refs_file, &history.refs)?;
        hash(fs::File::open(&pack_file)?)
    };
    let pack = write().map_err(git::Error::io("write the source's history"))?;
    sealed.source.history = Some(History { pack, refs: Blob::of(&history.refs) });
    sealed.warnings.extend(history.warnings);
    Ok(())
}

/// Fetches `commit` with its ancestors and their tags. More may come, which sealing leaves out.
async fn fetch(
    repo: &Repo,
    remote: &Remote<'_>,
    rev: Option<&str>,
    commit: ObjectId,
    depth: HistoryDepth,
) -> Result<(), Error> {
    let url = remote.url.as_str();
    let git = || remote.git(repo, "fetch").args(["--quiet", "--no-recurse-submodules", "--update-shallow"]);
    let alone = match depth {
        HistoryDepth::Commits(count) => git().arg(format!("--depth={count}")),
        HistoryDepth::All => git(),
    };
    // Git brings the tags of what it fetches, but only if that is given a name.
    let mut fetched = alone.args(["--", url, &format!("+{commit}:refs/source")]).output().await;
    if fetched.is_err() {
        // Some servers give no commit by its id, or no depth.
        let all = git().args(["--", url, "+refs/heads/*:refs/branches/*", "+refs/tags/*:refs/tags/*"]);
        let rev = rev.unwrap_or("HEAD");
        let is_ref = rev == "HEAD" || (rev.starts_with("refs/") && !rev.contains(['~', '^']));
        fetched = if is_ref { all.arg(rev) } else { all }.output().await;
    }
    fetched.map(drop).map_err(|error| {
        let reason = remote.scrub(&error.to_string());
        Error::Fetch { url: without_credentials(url).0, rev: commit.to_string(), reason }
    })
}

/// Those of `ids` that the history holds. `pack` is as for [`history_files`].
pub async fn in_history(history: History, pack: &Path, ids: &[ObjectId]) -> Result<HashSet<ObjectId>, Error> {
    let [file, _] = history_files(pack);
    let source = Source { pack: Some(history.pack), ..Source::EMPTY };
    let packed = open(&source, &source.as_tree(), Packs { source: Some(&file), tree: None }).await?;
    Ok(packed.repo()?.holding(ids).await?)
}
