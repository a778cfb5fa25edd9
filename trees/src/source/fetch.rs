//! Seals one revision of a local or remote repository.

use std::{env, path::Path};

use baton_proto::{CommitId, Source, TreeId};

use super::{
    Error, Sealed,
    lfs::{LARGEST_LFS_POINTER, LFS_POINTER},
    shadowed,
};
use crate::git::{self, ContentReader, FileMode, Git, Listing, Repo, Stored, ls_tree, path};

/// Seals the tree of `rev`, by default `HEAD`, and writes its pack to the file `pack`. `url` may be a path from the
/// folder `base`. The user's own git settings and credentials apply to the fetch, and to nothing else.
#[tracing::instrument(skip_all)]
pub async fn seal_revision(url: &str, rev: Option<&str>, base: &Path, pack: &Path) -> Result<Sealed, Error> {
    let rev = rev.unwrap_or("HEAD");
    // Each of these characters would make the revision an option or a refspec.
    if rev.is_empty() || rev.starts_with(['-', '+', '^']) || rev.contains(|c: char| c.is_control() || ":* ".contains(c))
    {
        return Err(Error::BadRevision(rev.into()));
    }
    let repo = Repo::new(&env::temp_dir(), [])?;
    let base = if base.as_os_str().is_empty() { Path::new(".") } else { base };
    if !base.is_dir() {
        return Err(Error::NotAFolder(base.into()));
    }
    let failed = |reason: String| {
        let (shown, credentials) = without_credentials(url);
        let reason =
            credentials.iter().fold(reason.replace(url, &shown), |reason, secret| reason.replace(secret, "***"));
        Error::Fetch { url: shown, rev: rev.into(), reason }
    };
    let (commit, tree) = match fetch(&repo, url, rev, base).await {
        Ok(Some(ids)) => ids,
        Ok(None) => return Err(failed("it has no such branch, tag or commit".into())),
        Err(git::Error::Git { message, .. }) => return Err(failed(message)),
        Err(error) => return Err(error.into()),
    };

    let (files, submodules) = ls_tree(&repo, tree).await?;
    if !submodules.is_empty() {
        return Err(Error::Submodules(submodules.iter().collect()));
    }
    let listing = Listing::new(files)?;
    refuse_lfs(&repo, &listing, tree).await?;
    let pack = repo.pack(&listing, None, Stored::ByOthers, pack).await?;
    let source =
        Source { tree: listing.id(), pack, commit: Some(commit), commit_tree: Some(tree), dirty: false, history: None };
    Ok(Sealed { source, warnings: shadowed(&listing).collect() })
}

async fn fetch(repo: &Repo, url: &str, rev: &str, base: &Path) -> Result<Option<(CommitId, TreeId)>, git::Error> {
    let git = || {
        let git = Git::as_user(repo.root(), "fetch").env("GIT_IMPLICIT_WORK_TREE", "0").within(base);
        git.args(["--quiet", "--no-tags", "--no-recurse-submodules"])
    };
    let name = match git().args(["--depth=1", "--", url, rev]).output().await {
        Ok(_) => "FETCH_HEAD".to_owned(),
        // A short id, `main~2`, or a server that gives no single commit, needs the whole history.
        Err(git::Error::Git { message, .. })
            if ["remote ref", "refspec", "not our ref", "unadvertised", "shallow"]
                .iter()
                .any(|sign| message.contains(sign)) =>
        {
            let head = rev.starts_with("HEAD").then_some("+HEAD:refs/heads/none");
            let all = git().args([
                "--update-head-ok",
                "--update-shallow",
                "--",
                url,
                "+refs/heads/*:refs/heads/*",
                "+refs/tags/*:refs/tags/*",
            ]);
            head.into_iter().fold(all, Git::arg).output().await?;
            rev.to_owned()
        }
        Err(error) => return Err(error),
    };
    let resolve = async |what: String| {
        let id = repo.git("rev-parse").args(["--quiet", "--verify", &what]).matches().await?;
        Ok::<_, git::Error>(String::from_utf8_lossy(id.trim_ascii()).into_owned())
    };
    let Ok(commit) = resolve(format!("{name}^{{commit}}")).await?.parse::<CommitId>() else { return Ok(None) };
    Ok(resolve(format!("{commit}^{{tree}}")).await?.parse().ok().map(|tree| (commit, tree)))
}

async fn refuse_lfs(repo: &Repo, listing: &Listing, tree: TreeId) -> Result<(), Error> {
    if !listing.files().iter().any(|file| path::names(&file.path).next_back() == Some(b".gitattributes")) {
        return Ok(());
    }
    let sizes = LFS_POINTER.len() as u64..=LARGEST_LFS_POINTER;
    let small: Vec<_> =
        listing.files().iter().filter(|file| file.mode != FileMode::Link && sizes.contains(&file.size)).collect();
    let mut contents = ContentReader::start(repo, small.iter().copied())?;
    let mut pointers = Vec::new();
    for file in small {
        if contents.whole(file).await?.starts_with(LFS_POINTER) {
            pointers.push(&*file.path);
        }
    }
    contents.finish().await?;
    repo.git("read-tree").arg(tree.hex()).output().await?;
    let missing = repo.in_lfs(None, pointers).await?;
    if missing.is_empty() { Ok(()) } else { Err(Error::Lfs(missing.iter().collect())) }
}

/// The URL as it may be shown, and the secret that it held: a password, or a token in place of a user name.
pub(super) fn without_credentials(url: &str) -> (String, Option<String>) {
    match url::Url::parse(url) {
        Ok(mut parsed)
            if parsed.password().is_some()
                || (parsed.scheme().starts_with("http") && !parsed.username().is_empty()) =>
        {
            let secret = parsed.password().unwrap_or(parsed.username()).to_owned();
            // Neither call can fail on a URL that has credentials.
            let _ = (parsed.set_password(None), parsed.set_username(""));
            (parsed.into(), Some(secret))
        }
        _ => (url.to_owned(), None),
    }
}
