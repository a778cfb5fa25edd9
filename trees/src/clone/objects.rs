//! Reads a clone's objects one at a time, through one git process.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use baton_proto::{CommitId, TreeId};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    process::ChildStdin,
    sync::Mutex,
};

use super::Error;
use crate::git::{self, GitProcess, ObjectId, Repo};

const READ_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// For a commit or a folder.
const LARGEST_OBJECT: u64 = 256 << 20;
const MOST_COMMITS: usize = 10_000;

pub struct Objects {
    /// It borrows the clone's objects, and takes those that are made here.
    pub(super) repo: Repo,
    pub(super) scratch: PathBuf,
    reader: Mutex<(GitProcess, ChildStdin)>,
}

#[derive(Debug, Clone)]
pub struct Commit {
    pub id: CommitId,
    pub tree: TreeId,
    pub parents: Vec<CommitId>,
    pub subject: String,
}

pub(super) struct Object {
    pub kind: String,
    pub size: u64,
    /// Absent if it has more bytes than the reader wants.
    pub content: Option<Vec<u8>>,
}

/// One entry of a tree object.
#[derive(Clone, Copy)]
pub(super) struct FolderEntry<'a> {
    pub mode: &'a [u8],
    pub name: &'a [u8],
    pub id: ObjectId,
}

impl FolderEntry<'_> {
    pub const FOLDER: &'static [u8] = b"40000";

    pub fn is_folder(&self) -> bool {
        // Some old repositories have a zero in front.
        self.mode.ends_with(Self::FOLDER)
    }
}

/// Stops at the first entry that is malformed.
pub(super) fn folder_entries(mut body: &[u8]) -> impl Iterator<Item = FolderEntry<'_>> {
    std::iter::from_fn(move || {
        let (mode, rest) = body.split_at(body.iter().position(|&byte| byte == b' ')?);
        let (name, rest) = rest[1..].split_at(rest[1..].iter().position(|&byte| byte == 0)?);
        let (id, rest) = rest[1..].split_first_chunk()?;
        body = rest;
        Some(FolderEntry { mode, name, id: ObjectId(*id) })
    })
}

impl Commit {
    pub(super) fn parse(id: CommitId, body: &[u8]) -> Option<Self> {
        let body = String::from_utf8_lossy(body);
        let (headers, message) = body.split_once("\n\n").unwrap_or((&body, ""));
        let mut headers = headers.split('\n');
        let tree = headers.next()?.strip_prefix("tree ")?.parse().ok()?;
        let parents = headers.map_while(|line| line.strip_prefix("parent ")).map(|id| id.parse().ok());
        let subject = message.lines().next().unwrap_or_default().chars().take(200).collect();
        Some(Self { id, tree, parents: parents.collect::<Option<_>>()?, subject })
    }
}

impl Objects {
    pub(super) fn open(scratch: &Path, borrowed: &Path) -> Result<Self, Error> {
        let repo = Repo::new(scratch, [borrowed])?;
        let git = repo.git("cat-file").arg("--batch-command=%(objecttype) %(objectsize)");
        let mut git = git.piped_input().spawn()?;
        let input = git.take_input()?;
        Ok(Self { repo, scratch: scratch.to_owned(), reader: Mutex::new((git, input)) })
    }

    /// With `most` of 0, git does not read the content at all.
    pub(super) async fn read(&self, id: ObjectId, most: u64) -> Result<Object, Error> {
        let mut reader = self.reader.lock().await;
        let (git, input) = &mut *reader;
        let exchange = async {
            let failed = || git::Error::io("read an object through git");
            let request = format!("{} {id}\n", if most == 0 { "info" } else { "contents" });
            input.write_all(request.as_bytes()).await.map_err(failed())?;
            let mut header = Vec::new();
            // A line feed follows the content of the object before.
            while git.record(b'\n', &mut header).await? && header.is_empty() {}
            if header.is_empty() {
                git.finish().await?;
            }
            let header = String::from_utf8_lossy(&header);
            let (kind, size) = header.split_once(' ').ok_or_else(|| git::Error::unreadable("cat-file"))?;
            let size: u64 = size.parse().map_err(|_| Error::Missing(id))?;
            let mut content = (size <= most).then(|| vec![0; size as usize]);
            match &mut content {
                _ if most == 0 => {}
                Some(content) => drop(git.take(size).read_exact(content).await.map_err(failed())?),
                None => drop(tokio::io::copy(&mut git.take(size), &mut tokio::io::sink()).await.map_err(failed())?),
            }
            Ok(Object { kind: kind.to_owned(), size, content })
        };
        let overdue = |_| git::Error::io("read an object through git")(io::ErrorKind::TimedOut.into());
        tokio::time::timeout(READ_TIMEOUT, exchange).await.map_err(overdue)?
    }

    /// An object that another one names as a `kind`.
    pub(super) async fn body(&self, id: ObjectId, kind: &str) -> Result<Vec<u8>, Error> {
        let object = self.read(id, LARGEST_OBJECT).await?;
        let unusable = || git::Error::Corrupt(format!("the object {id} is no {kind} that can be read")).into();
        object.content.filter(|_| object.kind == kind).ok_or_else(unusable)
    }

    /// Its parents are the true ones, even where a shallow clone hides them.
    pub async fn commit(&self, id: CommitId) -> Result<Commit, Error> {
        let body = self.body(ObjectId(id.0), "commit").await?;
        Ok(Commit::parse(id, &body).ok_or_else(|| git::Error::Corrupt(format!("the commit {id} is malformed")))?)
    }

    /// The commits that `to` has and `from` lacks, each after its parents. It fails if the history is cut among them.
    pub async fn range(&self, from: CommitId, to: CommitId) -> Result<Vec<CommitId>, Error> {
        let git = self.repo.git("rev-list").args(["--topo-order", &format!("--max-count={}", MOST_COMMITS + 1)]);
        let listed = git.args([&to.to_string(), &format!("^{from}")]).output().await?;
        let listed: Result<Vec<CommitId>, _> = String::from_utf8_lossy(&listed).lines().rev().map(str::parse).collect();
        let listed = listed.map_err(|_| git::Error::unreadable("rev-list"))?;
        if listed.len() > MOST_COMMITS { Err(Error::LongRange(MOST_COMMITS)) } else { Ok(listed) }
    }
}
