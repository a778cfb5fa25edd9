//! Asks git what the `.gitignore` and `.gitattributes` files of a folder say, without acting on either.

use std::{collections::HashSet, path::Path};

use super::{Error, Git, Repo};

impl Repo {
    /// Those of `paths` that are ignored, by the rules in `root` and in this repository's `info/exclude`. A path
    /// counts as a folder only if it is one in `root`.
    pub async fn ignored<'a>(
        &self,
        root: &Path,
        paths: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<HashSet<Vec<u8>>, Error> {
        let asked = path_list(paths);
        if asked.is_empty() {
            return Ok(HashSet::new());
        }
        let git = self.git("check-ignore").work_tree(root).args(["--no-index", "-z", "--stdin"]);
        let answer = buffered(git).input(asked).matches().await?;
        Ok(answer.split(|&byte| byte == 0).filter_map(|path| Some(path.strip_prefix(b"./")?.to_vec())).collect())
    }

    /// Those of `paths` that the attributes in `root` hand to Git LFS.
    pub(crate) async fn in_lfs<'a>(
        &self,
        root: &Path,
        paths: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let asked = path_list(paths);
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let git = self.git("check-attr").work_tree(root);
        let answer = buffered(git).args(["-z", "--stdin", "filter"]).input(asked).output().await?;
        let fields: Vec<_> = answer.split(|&byte| byte == 0).collect();
        let in_lfs = fields.chunks_exact(3).filter(|record| record[2] == b"lfs");
        Ok(in_lfs.filter_map(|record| Some(record[0].strip_prefix(b"./")?.to_vec())).collect())
    }
}

fn buffered(git: Git) -> Git {
    git.env("GIT_FLUSH", "0")
}

/// The leading `./` keeps a name that starts with a colon from being read as a pathspec's magic.
fn path_list<'a>(paths: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [b"./", path, b"\0"]).flatten().copied().collect()
}
