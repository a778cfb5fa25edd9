//! Seals one revision of a local or remote repository, as a clone with its submodules would have it.

use std::path::{self as file_path, Path, PathBuf};

use baton_proto::{Checkout, CommitId, RelPath, Source, TreeId, plan::Fetch};

use super::{
    ConnectorAccess, Error, Purpose, Sealed, access::Access, checked_out, history::add_fetched_history,
    sealed::commit_objects, shadowed, submodules,
};
use crate::{
    checkout::CommitTree,
    git::{self, Git, Listing, Paths, Repo, Stored, TreeEntry, path},
};

const MOST_SUBMODULES: usize = 1000;
const NO_SUCH_REVISION: &str = "it has no such branch, tag or commit";
const NO_REMOTE_REF: &str = "couldn't find remote ref";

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
    pub access: Access<'a>,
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
    if !base.as_os_str().is_empty() && !base.is_dir() {
        return Err(Error::NotAFolder(base.into()));
    }
    seal_remote(Remote { url: url.to_owned(), access: Access::user(base) }, rev, folder, purpose, pack).await
}

/// Seals what a plan's `source` asks a worker for, from the connector's repository `url`. All files go below the
/// folder of `pack`, and the history to [`super::history_files`].
#[tracing::instrument(skip_all)]
pub async fn seal_fetch(
    connector: &dyn ConnectorAccess,
    url: &str,
    fetch: &Fetch,
    pack: &Path,
) -> Result<Sealed, Error> {
    let scratch = pack.parent().ok_or_else(|| Error::NotAFolder(pack.into()))?;
    let remote = || Remote { url: url.to_owned(), access: Access::Connector { connector, scratch } };
    let rev = fetch.rev.as_deref();
    let folder = fetch.folder.as_ref();
    // A rerun or a child run keeps this source, and may push or merge though this plan does neither.
    let purpose = Purpose::Push { plan_files: Vec::new() };
    let mut sealed = Box::pin(seal_remote(remote(), rev, folder, &purpose, pack)).await?;
    if let Some(depth) = fetch.history {
        let folder = folder.map_or("", RelPath::as_str).as_bytes();
        Box::pin(add_fetched_history(&mut sealed, &remote(), rev, folder, depth, pack)).await?;
    }
    Ok(sealed)
}

async fn seal_remote(
    remote: Remote<'_>,
    rev: Option<&str>,
    folder: Option<&RelPath>,
    purpose: &Purpose,
    pack: &Path,
) -> Result<Sealed, Error> {
    let rev = rev.unwrap_or("HEAD");
    // Each of these characters would make the revision an option or a refspec.
    if rev.is_empty() || rev.starts_with(['-', '+', '^']) || rev.contains(|c: char| c.is_control() || ":* ".contains(c))
    {
        return Err(Error::BadRevision(rev.into()));
    }
    let scratch = remote.access.scratch();
    let top = remote.fetch(rev).await?;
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
    let joint = Repo::new(&scratch, objects.iter().map(PathBuf::as_path))?;
    let mut source =
        Source { tree: listing.id(), commit: Some(commit), commit_tree: Some(commit_tree), ..Source::EMPTY };
    let more = commit_objects(&joint, (&source, &listing), &checkout, purpose).await?;
    source.checkout = more.is_some().then(|| Box::new(checkout));
    source.pack = joint.pack_with(&listing, None, &more.unwrap_or_default(), Stored::ByOthers, pack).await?;
    Ok(Sealed { source, warnings: shadowed(&listing).collect(), uncommitted: Paths::default() })
}

impl<'a> Remote<'a> {
    pub async fn fetch(self, rev: &str) -> Result<Fetched<'a>, Error> {
        let repo = Repo::new(&self.access.scratch(), [])?;
        let reason = match fetch_commit(&repo, &self, rev).await {
            Ok(Some((commit, tree))) => return Ok(Fetched { remote: self, repo, commit, tree }),
            Ok(None) => NO_SUCH_REVISION.to_owned(),
            Err(git::Error::Git { message, .. }) if message.contains(NO_REMOTE_REF) => {
                format!("{NO_SUCH_REVISION}; git says: {}", self.scrub(&message))
            }
            Err(git::Error::Git { message, .. }) => self.scrub(&message),
            Err(error) => return Err(error.into()),
        };
        Err(Error::Fetch { url: without_credentials(&self.url).0, rev: rev.into(), reason })
    }

    /// Git with the credentials, in the scratch repository.
    pub fn git(&self, repo: &Repo, verb: &'static str) -> Git {
        self.access.git(repo, verb)
    }

    /// Git's words, less the credentials in the URL.
    pub fn scrub(&self, message: &str) -> String {
        let (shown, credentials) = without_credentials(&self.url);
        credentials.iter().fold(message.replace(&self.url, &shown), |message, secret| message.replace(secret, "***"))
    }

    /// The repository's absolute path, if it is on the user's machine. A connector's URL is used only as it is.
    pub fn local_path(&self) -> Option<PathBuf> {
        let Access::User { base, .. } = self.access else { return None };
        if self.url.starts_with("file://") {
            return url::Url::parse(&self.url).ok()?.to_file_path().ok();
        }
        // To git, a colon before the first slash marks a scheme or a host.
        let has_host = self.url.split('/').next().is_some_and(|start| start.contains(':'));
        let path = base.join(&self.url);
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
        Err(git::Error::Git { verb, message, refused }) if message.contains(NO_REMOTE_REF) && is_only_a_name(rev) => {
            return Err(git::Error::Git { verb, message, refused });
        }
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

/// Whether only a ref could answer to `rev`, so that the whole history would not help to find it.
fn is_only_a_name(rev: &str) -> bool {
    // `git describe` puts `-g` before an id.
    let id = rev.rsplit_once("-g").map_or(rev, |(_, id)| id);
    let may_be_id = id.len() >= 4 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    !may_be_id && !rev.contains(['~', '^', '@'])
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
