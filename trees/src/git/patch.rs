//! The difference between two trees as a patch, and the proof that a patch gives a tree.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::Path,
};

use baton_proto::TreeId;

use super::{
    Error, Listing, Repo,
    command::GitProcess,
    listing::MANY_FILES,
    long::{self, FileChange},
};

const CHUNK: usize = 128 * 1024;

/// A patch as git writes it, with headers that every supported git can read. Long texts come last.
pub struct Patch {
    git: GitProcess,
    long_texts: Option<BufReader<File>>,
    chunk: Vec<u8>,
    mid_line: bool,
}

impl Patch {
    /// The next piece of the patch, which never ends within a header, or `None` once all has been read.
    pub async fn chunk(&mut self) -> Result<Option<&[u8]>, Error> {
        self.chunk.clear();
        while self.chunk.len() < CHUNK {
            let start = self.chunk.len();
            if self.git.append_until(b'\n', &mut self.chunk).await? == 0 {
                break;
            }
            if let Some(header) = requoted(&self.chunk[start..]).filter(|_| !self.mid_line) {
                self.chunk.splice(start.., header);
            }
            self.mid_line = !self.chunk.ends_with(b"\n");
        }
        if self.chunk.is_empty() {
            self.git.finish().await?;
            if let Some(file) = &mut self.long_texts {
                let read = file.by_ref().take(CHUNK as u64).read_to_end(&mut self.chunk);
                read.and_then(|_| file.take(CHUNK as u64).read_until(b'\n', &mut self.chunk))
                    .map_err(Error::io("read the patch"))?;
            }
        }
        Ok((!self.chunk.is_empty()).then_some(&self.chunk))
    }
}

/// Git 2.39 cannot read its own header for a path with a folder whose name ends in a space, unless it is in quotes.
/// A path that git left bare has nothing in it to escape.
fn requoted(line: &[u8]) -> Option<Vec<u8>> {
    let both = line.strip_prefix(b"diff --git a/")?.strip_suffix(b"\n")?;
    let path = &both[..both.len().checked_sub(" b/".len())? / 2];
    path.windows(2).any(|pair| pair == b" /").then(|| [b"diff --git \"a/", path, b"\" \"b/", path, b"\"\n"].concat())
}

impl Repo {
    /// The patch from `from` to `to`. A rename is a deletion and an addition, because guessing renames depends on git's
    /// version and on its limits.
    pub async fn diff(&self, from: &Listing, to: &Listing) -> Result<Patch, Error> {
        let long = FileChange::long_among(self, FileChange::large_between(from, to)).await?;
        let mut long_texts = None;
        if !long.is_empty() {
            let file = self.file("patch-long");
            long::write_sections(self, &long, &file).await?;
            long_texts = Some(BufReader::new(File::open(file).map_err(Error::io("read the patch"))?));
        }
        let [from, to] = self.store_without([from, to], long.into_iter().map(|change| change.path).collect())?;
        let exact = ["-r", "--patch", "--binary", "--full-index", "--no-renames", "--no-ext-diff", "--no-textconv"];
        let git = self.git("diff-tree").args(exact).args([&from.hex(), &to.hex()]).spawn()?;
        Ok(Patch { git, long_texts, chunk: Vec::new(), mid_line: false })
    }

    /// Applies the patch in the file `patch` to `from`, and fails unless that gives `to`. The repository need not hold
    /// the files of `to`.
    pub async fn prove(&self, from: &Listing, patch: &Path, to: &Listing) -> Result<(), Error> {
        let changed = if from.files().len() < MANY_FILES { None } else { Some(from.differences(to)) };
        if let Some(changed) = changed.filter(|changed| 2 * changed.len() < from.files().len()) {
            // A patch that turns these files alone into those touches no other. If it fails, the whole trees say why.
            let part = from.only(&changed)?;
            self.store_trees(&part, from)?;
            if self.prove_whole(&part, patch, &to.only(&changed)?).await.is_ok() {
                return Ok(());
            }
        }
        self.prove_whole(from, patch, to).await
    }

    async fn prove_whole(&self, from: &Listing, patch: &Path, to: &Listing) -> Result<(), Error> {
        let large = FileChange::large_between(from, to);
        if large.is_empty() {
            return self.prove_by_git(from.id(), patch, to.id()).await;
        }
        let rest = self.file("patch-rest");
        let confirmed = long::confirm_sections(self, large, patch, &rest).await?;
        let [from, to] = self.store_without([from, to], confirmed.into_iter().collect())?;
        if from == to && fs::metadata(&rest).map_err(Error::io("read the patch"))?.len() == 0 {
            return Ok(());
        }
        self.prove_by_git(from, &rest, to).await
    }

    /// The trees less the files at `paths`.
    fn store_without(&self, [from, to]: [&Listing; 2], paths: HashSet<Vec<u8>>) -> Result<[TreeId; 2], Error> {
        let without = |listing: &Listing| match paths.is_empty() {
            true => Ok(listing.id()),
            false => self.store_trees(&listing.with_changes(&Listing::empty(), |path| paths.contains(path))?, listing),
        };
        Ok([without(from)?, without(to)?])
    }

    async fn prove_by_git(&self, from: TreeId, patch: &Path, to: TreeId) -> Result<(), Error> {
        self.git("read-tree").arg(from.hex()).output().await?;
        let applied = self.git("apply").args(["--cached", "--whitespace=nowarn"]).arg(patch).output().await;
        applied.map_err(|error| {
            error.if_refused(|message| {
                Error::Unsealable(format!("git cannot apply the patch of this change: {message}"))
            })
        })?;
        let gives = self.git("write-tree").output().await?;
        if gives.trim_ascii() == to.hex().as_bytes() {
            return Ok(());
        }
        let gives = gives.trim_ascii().escape_ascii();
        Err(Error::Unsealable(format!("the patch gives tree {gives}, but the files that were left are tree {to}")))
    }
}
