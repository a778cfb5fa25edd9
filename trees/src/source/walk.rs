//! Finds the files of a folder that go into the source, within one repository.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::repository::{Repository, Tracked};
use crate::git::{Error, MOST_FILES, Repo, path};

/// What a walk found. All paths are from the root of the repository.
#[derive(Default)]
pub(super) struct WalkedFiles {
    pub files: Vec<(Vec<u8>, Metadata)>,
    /// Submodules and other repositories, which have rules of their own.
    pub repositories: Vec<(Vec<u8>, Repository)>,
    /// Sockets, pipes and devices.
    pub special: Vec<Vec<u8>>,
}

/// Walks `folder` below `root` a level at a time, so that git is asked once a level and ignored folders are not read.
pub(super) async fn walk(
    rules: &Repo,
    root: &Path,
    folder: &[u8],
    tracked: &BTreeMap<Vec<u8>, Tracked>,
    exclude: &[PathBuf],
) -> Result<WalkedFiles, Error> {
    let mut found = WalkedFiles::default();
    let mut folders = vec![folder.to_vec()];
    while !folders.is_empty() {
        let mut level = Vec::new();
        for folder in folders.drain(..) {
            let full_path = root.join(path::native(&folder));
            let failed = || Error::io(format!("read {}", full_path.display()));
            for entry in fs::read_dir(&full_path).map_err(failed())? {
                let entry = entry.map_err(failed())?;
                let name = entry.file_name();
                if name != ".git" && !exclude.contains(&entry.path()) {
                    let at = path::join(&folder, name.as_bytes());
                    let is_folder = entry.file_type().map_err(failed())?.is_dir();
                    let known = match tracked.get(&at) {
                        Some(entry) => entry.version.0.is_none() == is_folder,
                        None => false,
                    };
                    level.push((known || (is_folder && tracks_below(tracked, &at)), at));
                }
            }
        }
        let unknown = level.iter().filter(|(known, _)| !known).map(|(_, at)| at.as_slice());
        let ignored = rules.ignored(root, unknown).await?;
        for (_, at) in level.into_iter().filter(|(_, at)| !ignored.contains(at)) {
            let full_path = root.join(path::native(&at));
            let metadata =
                fs::symlink_metadata(&full_path).map_err(Error::io(format_args!("read {}", full_path.display())))?;
            if metadata.is_file() || metadata.is_symlink() {
                found.files.push((at, metadata));
            } else if !metadata.is_dir() {
                found.special.push(at);
            } else if let Some(repository) = Repository::at(&full_path).filter(|_| !tracks_below(tracked, &at)) {
                found.repositories.push((at, repository));
            } else {
                folders.push(at);
            }
        }
        if found.files.len() > MOST_FILES {
            let root = root.display();
            return Err(Error::Unsealable(format!(
                "{root} has more than {MOST_FILES} files: ignore those that are generated"
            )));
        }
    }
    Ok(found)
}

fn tracks_below(tracked: &BTreeMap<Vec<u8>, Tracked>, folder: &[u8]) -> bool {
    let prefix = [folder, b"/"].concat();
    tracked.range(prefix.clone()..).next().is_some_and(|(next, _)| next.starts_with(&prefix))
}
