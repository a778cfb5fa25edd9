//! The difference between two trees as a patch, and the proof that a patch gives a tree.

use std::path::Path;

use baton_proto::TreeId;

use super::{Error, Repo, command::GitProcess};

const CHUNK: usize = 128 * 1024;

/// A patch as git writes it, with headers that every supported git can read.
pub struct Patch {
    git: GitProcess,
    chunk: Vec<u8>,
    mid_line: bool,
}

impl Patch {
    /// The next piece of the patch, or `None` once git has exited successfully.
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
        if self.chunk.is_empty() { self.git.finish().await.map(|()| None) } else { Ok(Some(&self.chunk)) }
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
    pub fn diff(&self, from: TreeId, to: TreeId) -> Result<Patch, Error> {
        let exact = ["-r", "--patch", "--binary", "--full-index", "--no-renames", "--no-ext-diff", "--no-textconv"];
        let git = self.git("diff-tree").args(exact).args([&from.hex(), &to.hex()]).spawn()?;
        Ok(Patch { git, chunk: Vec::new(), mid_line: false })
    }

    /// Applies the patch in the file `patch` to `from`, and fails unless that gives `to`.
    pub async fn prove(&self, from: TreeId, patch: &Path, to: TreeId) -> Result<(), Error> {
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
