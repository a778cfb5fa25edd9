//! Packs a commit's ancestors and their tags, and nothing else of the repository that has them.
//!
//! The scratch repository borrows that one's objects and none of its refs, so only what is named here can be reached.

use std::{
    collections::HashSet,
    fs::{self, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
};

use baton_proto::HistoryDepth;

use super::{
    ancestors::Ancestors,
    head::{Head, Status},
    refs::{Refs, lines},
};
use crate::git::{Error, Git, Listing, ObjectId, Repo, object, path};

/// Where a source came from. Nothing there is written.
pub(crate) struct Origin {
    pub git_dir: PathBuf,
    /// The top of its work tree, or else `git_dir`.
    pub root: PathBuf,
    /// The source's folder in the repository, which is empty for the top.
    pub folder: Vec<u8>,
    pub commit: ObjectId,
    pub is_dirty: bool,
}

pub(crate) struct SealedHistory {
    /// The file of the pack, in the scratch repository.
    pub pack: PathBuf,
    pub refs: Vec<u8>,
    pub warnings: Vec<String>,
}

/// `source` lists the source, whose objects `repo` can read. It may be absent if it is just the commit's tree.
pub(crate) async fn seal(
    repo: &Repo,
    origin: &Origin,
    source: Option<&Listing>,
    depth: HistoryDepth,
) -> Result<SealedHistory, Error> {
    let (ends, tags, status) = tokio::try_join!(origin.lend_to(repo), origin.tags(), origin.status())?;
    let ancestors = Ancestors::of(repo, origin.commit, depth, &ends).await?;
    set_shallow(repo, &ancestors.shallow)?;
    repo.store("tree", b"")?;
    let is_whole = origin.folder.is_empty();
    let commits = if is_whole { &ancestors.commits[..1] } else { &ancestors.commits[..] };
    let mut trees = trees_at(repo, commits, &origin.folder).await?;

    let named = tags.iter().filter(|tag| ancestors.has(tag.target)).map(|tag| (tag.id, tag.name.clone())).collect();
    let shallow = ancestors.shallow.clone();
    let mut refs = Refs { head: origin.commit, tree: trees[0], time: ancestors.time, shallow, named };
    let warnings = warnings(&ancestors, &tags);
    let mut is_replaced = !is_whole;
    if let Some(source) = source {
        match Head::of(repo, source, refs.tree, status).await? {
            Head::Committed => {}
            Head::CheckedOut(tree) => {
                refs.tree = tree;
                trees[0] = tree;
                is_replaced = true;
            }
            Head::Modified(tree) => {
                let commit = object::commit(tree.into(), Some(origin.commit), refs.time, "Uncommitted changes");
                refs.head = repo.store("commit", &commit)?;
                refs.tree = tree;
            }
        }
    }
    // From these names git finds the objects of annotated tags.
    fs::write(repo.file("packed-refs"), refs.packed()).map_err(Error::io("list the tags"))?;
    let mut wanted = vec![refs.head];
    if is_replaced {
        for (commit, replacement) in commits.iter().zip(replace(repo, commits, &trees, &refs.shallow).await?) {
            refs.named.push((replacement, format!("refs/replace/{commit}").into_bytes()));
            wanted.push(replacement);
        }
    }

    // One thread always gives the same bytes, so that a second run finds the pack in the workers' caches.
    let pack = repo.git("pack-objects").args(["-q", "--threads=1", "--delta-base-offset", "--include-tag"]);
    let pack = if is_whole {
        pack.args(["--revs", "--no-use-bitmap-index"]).input(lines(&wanted))
    } else {
        // The real commits go in without their trees, which hold the rest of the repository.
        let list = repo.git("rev-list").env("GIT_FLUSH", "0").args(["--objects", "--stdin"]);
        let files = list.input(lines(trees.iter().chain([&refs.tree]))).output().await?;
        pack.input([lines(commits.iter().chain(&wanted)), files].concat())
    };
    let name = pack.arg("history").output().await?;
    let pack = repo.file(&format!("history-{}.pack", String::from_utf8_lossy(name.trim_ascii())));
    Ok(SealedHistory { pack, refs: refs.encode(), warnings })
}

fn warnings(ancestors: &Ancestors, tags: &[Tag]) -> Vec<String> {
    let count = ancestors.commits.len();
    if ancestors.is_cut_short {
        return vec![format!(
            "the repository is a shallow clone, so nodes see only {count} of its commits, and no earlier tag; \
             `git fetch --unshallow --tags` gets the rest"
        )];
    }
    if !tags.iter().any(|tag| ancestors.has(tag.target)) && tags.iter().any(|tag| ancestors.could_have(tag.target)) {
        return vec!["`history` stops before the latest tag, so `git describe` finds none; raise it".into()];
    }
    Vec::new()
}

struct Tag {
    name: Vec<u8>,
    id: ObjectId,
    /// What it leads to, through any annotated tags.
    target: ObjectId,
}

impl Origin {
    fn git(&self, verb: &'static str) -> Git {
        Git::new(&self.git_dir, verb).within(&self.root)
    }

    async fn file(&self, name: &str) -> Result<Vec<u8>, Error> {
        self.git("rev-parse").args(["--path-format=absolute", "--git-path", name]).output().await
    }

    /// Lets `repo` read the objects, and gives the commits at which a shallow clone ends.
    async fn lend_to(&self, repo: &Repo) -> Result<HashSet<ObjectId>, Error> {
        let (objects, shallow) = tokio::try_join!(self.file("objects"), self.file("shallow"))?;
        let alternates = OpenOptions::new().append(true).open(repo.file("objects/info/alternates"));
        alternates
            .and_then(|mut file| file.write_all(&objects))
            .map_err(Error::io("borrow the repository's objects"))?;
        let ends = match fs::read(path::native(shallow.trim_ascii_end())) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(Error::io("read where the shallow clone ends"))?,
        };
        let ends: Vec<_> = ends.split(|&byte| byte == b'\n').filter_map(ObjectId::parse).collect();
        set_shallow(repo, &ends)?;
        Ok(ends.into_iter().collect())
    }

    async fn tags(&self) -> Result<Vec<Tag>, Error> {
        let listed = self.git("show-ref").args(["--tags", "--dereference"]).matches().await?;
        let mut tags: Vec<Tag> = Vec::new();
        for line in listed.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let id = line.get(..40).and_then(ObjectId::parse);
            let (id, name) = id.zip(line.get(41..)).ok_or_else(|| Error::unreadable("show-ref"))?;
            match tags.last_mut() {
                Some(tag) if name.ends_with(b"^{}") => tag.target = id,
                _ => tags.push(Tag { name: name.to_vec(), id, target: id }),
            }
        }
        Ok(tags)
    }

    async fn status(&self) -> Result<Status, Error> {
        if !self.is_dirty {
            return Ok(Status::Clean);
        }
        // This compares ids alone, so no filter can start.
        let git = self.git("diff-index").work_tree(&self.root).env("GIT_LITERAL_PATHSPECS", "1");
        let git = git.args(["--cached", "--name-only", &self.commit.to_string(), "--"]);
        let staged = git.arg(Path::new(".").join(path::native(&self.folder))).output().await?;
        Ok(if staged.is_empty() { Status::Dirty } else { Status::Staged })
    }
}

fn set_shallow(repo: &Repo, commits: &[ObjectId]) -> Result<(), Error> {
    if commits.is_empty() {
        return Ok(());
    }
    fs::write(repo.file("shallow"), lines(commits)).map_err(Error::io("write where the history ends"))
}

/// The tree that each commit has at `folder`, or the empty one.
async fn trees_at(repo: &Repo, commits: &[ObjectId], folder: &[u8]) -> Result<Vec<ObjectId>, Error> {
    // Git's word for a path that a commit lacks is also its word for a tree that a partial clone lacks.
    let ask = |commit: &ObjectId| [format!("{commit}^{{tree}}\0{commit}:").as_bytes(), folder, b"\0"].concat();
    let git = repo.git("cat-file").args(["-z", "--buffer", "--batch-check=%(objecttype) %(objectname)"]);
    let answer = git.input(commits.iter().flat_map(ask).collect()).output().await?;
    let found = answer.split(|&byte| byte == b'\n').map(|line| line.strip_prefix(b"tree ").and_then(ObjectId::parse));
    let found: Vec<_> = found.collect();
    if found.len() != 2 * commits.len() + 1 {
        return Err(Error::unreadable("cat-file"));
    }
    let tree = |(commit, [top, tree]): (&ObjectId, &[Option<ObjectId>; 2])| match top {
        Some(_) => Ok(tree.unwrap_or_else(|| ObjectId::of("tree", b""))),
        None => Err(Error::Corrupt(format!("the tree of commit {commit} is missing"))),
    };
    commits.iter().zip(found.as_chunks().0).map(tree).collect()
}

/// Stores a copy of each commit that has the corresponding one of `trees`.
async fn replace(
    repo: &Repo,
    commits: &[ObjectId],
    trees: &[ObjectId],
    shallow: &[ObjectId],
) -> Result<Vec<ObjectId>, Error> {
    let shallow: HashSet<_> = shallow.iter().collect();
    let git = repo.git("cat-file").args(["--buffer", "--batch=%(objectsize)"]);
    let bodies = git.input(lines(commits)).output().await?;
    let mut rest = bodies.as_slice();
    let mut copies = Vec::new();
    for (commit, tree) in commits.iter().zip(trees) {
        let body = take_object(&mut rest).ok_or_else(|| Error::unreadable("cat-file"))?;
        let mut copy = format!("tree {tree}\n").into_bytes();
        let mut body = body.split_inclusive(|&byte| byte == b'\n').skip(1).peekable();
        let mut is_kept = true;
        while let Some(header) = body.next_if(|line| *line != b"\n") {
            // A space continues the header before. A signature would not hold for the copy.
            if !header.starts_with(b" ") {
                let is_cut = header.starts_with(b"parent ") && shallow.contains(commit);
                is_kept = !is_cut && !header.starts_with(b"gpgsig");
            }
            if is_kept {
                copy.extend_from_slice(header);
            }
        }
        copy.extend(body.flatten());
        copies.push(repo.store("commit", &copy)?);
    }
    Ok(copies)
}

/// Takes a size, that many bytes, and the line feed after each.
fn take_object<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = rest.iter().position(|&byte| byte == b'\n')?;
    let size: usize = str::from_utf8(rest.split_off(..=end)?.trim_ascii_end()).ok()?.parse().ok()?;
    rest.split_off(..=size)?.strip_suffix(b"\n")
}
