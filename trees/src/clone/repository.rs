//! The user's own repository, in which revisions are found and into which proofs are fetched.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
    time::Duration,
};

use baton_proto::CommitId;

use super::{Error, Objects};
use crate::{
    git::{self, Git, ObjectId},
    source,
};

const PROOFS: &str = "refs/baton/proofs/";
const FETCH_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// What each ref points at, by the commit in its name. Anyone who can push can make one.
pub type ProofRefs = BTreeMap<CommitId, ObjectId>;

pub struct Repository {
    git_dir: PathBuf,
}

impl Repository {
    /// The repository that the absolute path `folder` is in.
    pub fn around(folder: &Path) -> Option<Self> {
        source::git_dir_around(folder).map(|git_dir| Self { git_dir })
    }

    /// Where a remote's relative path starts.
    fn top(&self) -> &Path {
        self.git_dir.parent().filter(|_| self.git_dir.ends_with(".git")).unwrap_or(&self.git_dir)
    }

    fn git(&self, verb: &'static str) -> Git {
        Git::new(&self.git_dir, verb).within(self.top())
    }

    pub async fn remotes(&self) -> Result<Vec<String>, Error> {
        let names = self.git("remote").output().await?;
        Ok(String::from_utf8_lossy(&names).lines().map(str::to_owned).collect())
    }

    pub async fn is_shallow(&self) -> Result<bool, Error> {
        Ok(self.git("rev-parse").arg("--is-shallow-repository").output().await?.trim_ascii() == b"true")
    }

    pub async fn is_partial(&self) -> Result<bool, Error> {
        let promisors = self.git("config").args(["--get-regexp", r"^remote\..*\.promisor$"]).matches().await?;
        Ok(!promisors.is_empty())
    }

    /// Fetches with the user's own settings and credentials. It moves no ref but those of proofs.
    pub async fn fetch_proofs(&self, remote: &str) -> Result<(), Error> {
        let fetch = Git::as_user(&self.git_dir, "fetch")
            .within(self.top())
            .setting("core.fsync", "pack,pack-metadata")
            .args(["--quiet", "--no-tags", "--no-prune", "--no-filter", "--no-recurse-submodules"])
            .args(["--no-write-fetch-head", "--refmap=", "--", remote, &format!("+{PROOFS}*:{PROOFS}*")]);
        let reason = match tokio::time::timeout(FETCH_TIMEOUT, fetch.output()).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(git::Error::Git { message, .. })) => message,
            Ok(Err(error)) => return Err(error.into()),
            Err(_) => format!("it did not end within {} minutes", FETCH_TIMEOUT.as_secs() / 60),
        };
        Err(Error::Fetch { remote: remote.to_owned(), reason })
    }

    /// A ref whose name is no commit's id is passed over, as no audit would look for it.
    pub async fn proof_refs(&self) -> Result<ProofRefs, Error> {
        let listed = self.git("for-each-ref").args(["--format=%(objectname) %(refname)", PROOFS]).output().await?;
        let entry = |line: &str| {
            let (id, name) = line.split_once(' ')?;
            Some((name.strip_prefix(PROOFS)?.parse().ok()?, ObjectId::parse(id.as_bytes())?))
        };
        Ok(String::from_utf8_lossy(&listed).lines().filter_map(entry).collect())
    }

    /// `scratch` is a folder for temporary files.
    pub async fn objects(&self, scratch: &Path) -> Result<Objects, Error> {
        let found = self.git("rev-parse").args(["--path-format=absolute", "--git-path", "objects"]).output().await?;
        Objects::open(scratch, Path::new(OsStr::from_bytes(found.strip_suffix(b"\n").unwrap_or(&found))))
    }
}
