//! Finds the commit that a revision names in the user's repository.

use std::path::{Path, PathBuf};

use baton_proto::CommitId;

use super::Error;
use crate::git::Git;

pub(crate) fn git_dir_around(folder: &Path) -> Option<PathBuf> {
    let is_repository = |it: &Path| it.is_file() || (it.join("HEAD").is_file() && it.join("objects").is_dir());
    let mut places = folder.ancestors().flat_map(|above| [above.join(".git"), above.to_owned()]);
    places.find(|place| is_repository(place))
}

/// `None` if `folder` is in no repository, or that has no such commit. `folder` is absolute.
pub async fn find_commit(folder: &Path, revision: &str) -> Result<Option<CommitId>, Error> {
    let Some(git_dir) = git_dir_around(folder) else { return Ok(None) };
    let rev_parse = || Git::new(&git_dir, "rev-parse").within(folder);
    let git = rev_parse().args(["--quiet", "--verify", "--end-of-options"]).arg(format!("{revision}^{{commit}}"));
    if let Ok(commit) = String::from_utf8_lossy(git.matches().await?.trim_ascii()).parse() {
        return Ok(Some(commit));
    }
    let is_id = revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_id && !rev_parse().arg(format!("--disambiguate={revision}")).output().await?.is_empty() {
        return Err(Error::NotOneCommit(revision.to_owned()));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::fixture::TestFolder;

    #[tokio::test]
    async fn a_revision_names_one_commit_or_none() {
        let folder =
            TestFolder::new("git init -q -b main; mkdir d; echo a > d/a; commit; git clone -q --bare . ../bare");
        let head = folder.sh("git rev-parse HEAD");
        for (place, revision) in [("src/d", "main"), ("src", &head[..5]), ("bare", "HEAD")] {
            assert_eq!(find_commit(&folder.at(place), revision).await.unwrap(), head.parse().ok());
        }
        for revision in ["other", "--all", "0000000"] {
            assert_eq!(find_commit(&folder.at("src"), revision).await.unwrap(), None);
        }
        let blob = folder.sh("git rev-parse --short HEAD:d/a");
        assert!(matches!(find_commit(&folder.at("src"), &blob).await, Err(Error::NotOneCommit(_))));
    }
}
