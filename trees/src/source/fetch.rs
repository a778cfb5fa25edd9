//! Seals one revision of a local or remote repository, as a clone with its submodules would have it.

use std::{
    env,
    path::{self as file_path, Path, PathBuf},
};

use baton_proto::{Checkout, CommitId, RelPath, Source, TreeId};

use super::{Error, Purpose, Sealed, checked_out, sealed::commit_objects, shadowed, submodules};
use crate::{
    checkout::CommitTree,
    git::{self, Git, Listing, Paths, Repo, Stored, TreeEntry, path},
};

const MOST_SUBMODULES: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub struct Revision<'a> {
    /// It may be a path from the folder `base`.
    pub url: &'a str,
    /// `HEAD` by default.
    pub rev: Option<&'a str>,
    pub base: &'a Path,
    /// The part of the revision to seal, if not all of it.
    pub folder: Option<&'a RelPath>,
}

/// A repository to fetch from.
pub(super) struct Remote<'a> {
    pub url: String,
    pub base: &'a Path,
    /// False for a submodule of a repository on another machine, which must not lead to this machine's files.
    pub may_be_local: bool,
}

/// A commit in a scratch repository of its own.
pub(super) struct Fetched<'a> {
    pub remote: Remote<'a>,
    pub repo: Repo,
    pub commit: CommitId,
    pub tree: TreeId,
}

/// Seals a revision, and writes its pack to the file `pack`. The user's own git settings and credentials apply to the
/// fetches, and to nothing else.
#[tracing::instrument(skip_all)]
pub async fn seal_revision(revision: &Revision<'_>, purpose: &Purpose, pack: &Path) -> Result<Sealed, Error> {
    let Revision { url, rev, base, folder } = *revision;
    let rev = rev.unwrap_or("HEAD");
    // Each of these characters would make the revision an option or a refspec.
    if rev.is_empty() || rev.starts_with(['-', '+', '^']) || rev.contains(|c: char| c.is_control() || ":* ".contains(c))
    {
        return Err(Error::BadRevision(rev.into()));
    }
    let base = if base.as_os_str().is_empty() { Path::new(".") } else { base };
    if !base.is_dir() {
        return Err(Error::NotAFolder(base.into()));
    }
    let top = Remote { url: url.to_owned(), base, may_be_local: true }.fetch(rev).await?;
    let (commit, commit_tree) = (top.commit, top.tree);
    let checkout = Checkout { folder: folder.cloned(), ..Checkout::default() };

    let mut files = Vec::new();
    let mut repos = Vec::new();
    let mut open = vec![(top, checkout.clone(), Vec::new())];
    while let Some((fetched, checkout, mount)) = open.pop() {
        let tree = CommitTree::read(&fetched.repo, fetched.tree, checkout.prefix()).await?;
        if checkout.folder.is_some() && tree.inside().next().is_none() {
            return Err(Error::NoFolder(path::show(checkout.prefix())));
        }
        let own = Box::pin(checked_out::files(&fetched, &checkout, &tree, &mount)).await?;
        files.extend(own.into_iter().map(|file| TreeEntry { path: path::join(&mount, &file.path).into(), ..file }));
        for submodule in submodules::list(&fetched, &checkout, &tree).await? {
            if repos.len() + open.len() >= MOST_SUBMODULES {
                return Err(Error::TooManySubmodules(MOST_SUBMODULES));
            }
            let mount = path::join(&mount, &submodule.path);
            open.push((Box::pin(submodule.fetch(&mount)).await?, Checkout::default(), mount));
        }
        repos.push(fetched.repo);
    }

    let listing = Listing::new(files)?;
    let objects: Vec<_> = repos.iter().map(|repo| repo.file("objects")).collect();
    let joint = Repo::new(&env::temp_dir(), objects.iter().map(PathBuf::as_path))?;
    let mut source =
        Source { tree: listing.id(), commit: Some(commit), commit_tree: Some(commit_tree), ..Source::EMPTY };
    let more = commit_objects(&joint, (&source, &listing), &checkout, purpose).await?;
    source.checkout = more.is_some().then(|| Box::new(checkout));
    source.pack = joint.pack_with(&listing, None, &more.unwrap_or_default(), Stored::ByOthers, pack).await?;
    Ok(Sealed { source, warnings: shadowed(&listing).collect(), uncommitted: Paths::default() })
}

impl<'a> Remote<'a> {
    pub async fn fetch(self, rev: &str) -> Result<Fetched<'a>, Error> {
        let repo = Repo::new(&env::temp_dir(), [])?;
        let reason = match fetch_commit(&repo, &self, rev).await {
            Ok(Some((commit, tree))) => return Ok(Fetched { remote: self, repo, commit, tree }),
            Ok(None) => "it has no such branch, tag or commit".to_owned(),
            Err(git::Error::Git { message, .. }) => self.scrub(&message),
            Err(error) => return Err(error.into()),
        };
        Err(Error::Fetch { url: without_credentials(&self.url).0, rev: rev.into(), reason })
    }

    /// Git with the user's credentials, in the scratch repository.
    pub fn git(&self, repo: &Repo, verb: &'static str) -> Git {
        let git = Git::as_user(repo.root(), verb).env("GIT_IMPLICIT_WORK_TREE", "0").within(self.base);
        if self.may_be_local { git } else { git.env("GIT_ALLOW_PROTOCOL", "git:http:https:ssh") }
    }

    /// Git's words, less the credentials in the URL.
    pub fn scrub(&self, message: &str) -> String {
        let (shown, credentials) = without_credentials(&self.url);
        credentials.iter().fold(message.replace(&self.url, &shown), |message, secret| message.replace(secret, "***"))
    }

    /// The repository's absolute path, if it is on this machine.
    pub fn local_path(&self) -> Option<PathBuf> {
        if self.url.starts_with("file://") {
            return url::Url::parse(&self.url).ok()?.to_file_path().ok();
        }
        // To git, a colon before the first slash marks a scheme or a host.
        let has_host = self.url.split('/').next().is_some_and(|start| start.contains(':'));
        let path = self.base.join(&self.url);
        path.canonicalize().or_else(|_| file_path::absolute(&path)).ok().filter(|_| !has_host)
    }

    /// The URL in a form that holds in any folder.
    pub fn absolute_url(&self) -> String {
        self.local_path().map_or_else(|| self.url.clone(), |path| path.to_string_lossy().into_owned())
    }
}

async fn fetch_commit(repo: &Repo, remote: &Remote<'_>, rev: &str) -> Result<Option<(CommitId, TreeId)>, git::Error> {
    let url = remote.url.as_str();
    let git = || remote.git(repo, "fetch").args(["--quiet", "--no-tags", "--no-recurse-submodules"]);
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
