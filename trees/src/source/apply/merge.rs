//! Joins the user's version of one file with the node's.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::{Conflict, folder::Version};
use crate::{
    git::{
        Error, FileMode, Repo,
        line_ends::{LineEnds, is_binary},
        path,
    },
    source::repository::Repository,
};

const LABELS: [&str; 3] = ["yours", "source", "baton"];
const LAST_MARKER: &[u8] = b">>>>>>> baton";

pub(super) struct Merged {
    /// What is to be written. Without it, the user's file stays.
    pub version: Option<Version>,
    pub conflict: Option<Conflict>,
}

impl From<Conflict> for Merged {
    fn from(conflict: Conflict) -> Self {
        Self { version: None, conflict: Some(conflict) }
    }
}

/// Merges in a scratch repository, so that no setting of the user's can start a program.
pub(super) struct FileMerger {
    repo: Repo,
    /// The top of the work tree, from which attributes and ignore rules apply.
    top: PathBuf,
    /// The user's folder, from `top`.
    within: Vec<u8>,
}

impl FileMerger {
    pub fn new(folder: &Path) -> Result<Self, Error> {
        let repo = Repo::new(&env::temp_dir(), [])?;
        fs::remove_file(repo.file("info/attributes")).map_err(Error::io("clear git's attributes"))?;
        let top = folder.ancestors().find_map(Repository::at).map_or_else(|| folder.to_owned(), |found| found.root);
        let within = folder.strip_prefix(&top).unwrap_or(folder).as_os_str().as_encoded_bytes().to_vec();
        Ok(Self { repo, top, within })
    }

    /// Those of `paths` that `.gitignore` files ignore.
    pub async fn ignored(&self, paths: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, Error> {
        let asked: Vec<_> = paths.iter().map(|at| path::join(&self.within, at)).collect();
        let ignored = self.repo.ignored(&self.top, asked.iter().map(Vec::as_slice)).await?;
        Ok(paths.into_iter().zip(&asked).filter(|(_, asked)| ignored.contains(*asked)).map(|(at, _)| at).collect())
    }

    /// `base` is the source's version, if it has one.
    pub async fn merge(
        &self,
        at: &[u8],
        base: Option<Version>,
        ours: &Version,
        theirs: Version,
    ) -> Result<Merged, Error> {
        let clean = |version| Ok(Merged { version: Some(version), conflict: None });
        if *ours == theirs || base.as_ref() == Some(ours) {
            return clean(theirs);
        }
        if base.as_ref() == Some(&theirs) {
            return clean(ours.clone());
        }
        if ours.is_link() || theirs.is_link() {
            return Ok(Conflict::Link.into());
        }
        let base = base.filter(|base| !base.is_link());
        // Of two modes, the one that differs from the source's is somebody's change.
        let mode =
            if base.as_ref().map_or(FileMode::File, |base| base.mode) == theirs.mode { ours.mode } else { theirs.mode };
        let mut base = base.map(|base| base.content).unwrap_or_default();
        let mut theirs = theirs.content;
        if let Some((had, has)) = LineEnds::of(&base).or_else(|| LineEnds::of(&theirs)).zip(LineEnds::of(&ours.content))
            && had != has
        {
            base = has.give(&base);
            theirs = has.give(&theirs);
        }
        if ours.content == base {
            return clean(Version { mode, content: theirs });
        }
        if theirs == base || theirs == ours.content {
            return clean(Version { mode, content: ours.content.clone() });
        }
        self.merge_lines(at, mode, [&ours.content, &base, &theirs]).await
    }

    /// `texts` are in the order of [`LABELS`].
    async fn merge_lines(&self, at: &[u8], mode: FileMode, texts: [&[u8]; 3]) -> Result<Merged, Error> {
        let driver = self.driver(at).await?;
        if texts.into_iter().any(is_binary) || matches!(&driver[..], b"unset" | b"binary") {
            return Ok(Conflict::Binary.into());
        }
        let is_marked =
            |text: &[u8]| text.split(|&byte| byte == b'\n').any(|line| line.trim_ascii_end() == LAST_MARKER);
        if is_marked(texts[0]) && !is_marked(texts[1]) {
            return Ok(Conflict::StillMarked.into());
        }
        for (name, text) in LABELS.into_iter().zip(texts) {
            fs::write(self.repo.file(name), text).map_err(Error::io("write a temporary file"))?;
        }
        let git = self.repo.git("merge-file");
        let git = if driver == b"union" { git.arg("--union") } else { git };
        let conflict = git.args(LABELS).has_conflicts().await?.then_some(Conflict::Marked);
        let content = fs::read(self.repo.file(LABELS[0])).map_err(Error::io("read a merged file"))?;
        Ok(Merged { version: Some(Version { mode, content }), conflict })
    }

    /// The path's attribute `merge`.
    async fn driver(&self, at: &[u8]) -> Result<Vec<u8>, Error> {
        let git = self.repo.git("check-attr").work_tree(&self.top).args(["-z", "merge", "--"]);
        let answer = git.arg(path::native(&path::join(&self.within, at))).output().await?;
        Ok(answer.split(|&byte| byte == 0).nth(2).unwrap_or_default().to_vec())
    }
}

/// Whether the two differ at most in the kind of their line ends and in the right to execute.
pub(super) fn is_same_text(a: &Version, b: &Version) -> bool {
    a.is_link() == b.is_link() && LineEnds::Lf.give(&a.content) == LineEnds::Lf.give(&b.content)
}
