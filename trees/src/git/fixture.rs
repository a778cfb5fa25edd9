//! Folders, repositories and stores for tests, made with a real shell and a real git.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    process::Command,
};

use baton_backends::Blobs;
use baton_proto::Source;
use tempfile::TempDir;

use super::{FileMode, Trees, path};
use crate::source::{self, Purpose, Sealed};

pub type Files = BTreeMap<Vec<u8>, (FileMode, Vec<u8>)>;

/// Gives git an identity, and lets it take submodules from local paths.
pub const PRELUDE: &str = "set -e
    export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_ALLOW_PROTOCOL=file GIT_AUTHOR_NAME=t
    export GIT_AUTHOR_EMAIL=t@example.com GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@example.com
    commit() { git add -A && git commit -q --allow-empty -m change; }
";

pub struct TestFolder {
    folder: TempDir,
}

impl TestFolder {
    /// Runs `script` in a new folder `src`.
    pub fn new(script: &str) -> Self {
        let test_folder = Self { folder: tempfile::tempdir().unwrap() };
        fs::create_dir(test_folder.at("src")).unwrap();
        test_folder.sh(script);
        test_folder
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `script` in `src`, and gives its output, trimmed.
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", env::var_os("PATH").unwrap()).current_dir(self.at("src"));
        let output = shell.arg("-c").arg(format!("{PRELUDE}{script}")).output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Seals the folder `name` into the file `pack`.
    pub async fn seal(&self, name: &str) -> Result<Sealed, source::Error> {
        source::seal_folder(&self.at(name), &[], &Purpose::Work, &self.at("pack")).await
    }

    pub async fn trees(&self, most_bytes: u64) -> Trees {
        Trees::open(&self.at("cache"), Blobs::directory(self.at("blobs")).await.unwrap(), most_bytes).unwrap()
    }

    /// Seals `src` and stores its pack.
    pub async fn submit(&self, trees: &Trees) -> Source {
        let source = self.seal("src").await.unwrap().source;
        if source.pack.is_some() {
            assert_eq!(Some(trees.blobs().put_file(self.at("pack")).await.unwrap()), source.pack);
        }
        source
    }
}

/// Every file and link below `root`, outside `.git`.
pub fn files(root: &Path) -> Files {
    let mut files = Files::new();
    let mut folders = vec![Vec::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(path::native(&folder))).unwrap().map(Result::unwrap) {
            let at = path::join(&folder, entry.file_name().as_bytes());
            let metadata = entry.metadata().unwrap();
            if entry.file_name() == ".git" {
                continue;
            } else if metadata.is_dir() {
                folders.push(at);
            } else if metadata.is_symlink() {
                files
                    .insert(at, (FileMode::Link, fs::read_link(entry.path()).unwrap().as_os_str().as_bytes().to_vec()));
            } else {
                files.insert(at, (FileMode::file(metadata.mode() & 0o100 != 0), fs::read(entry.path()).unwrap()));
            }
        }
    }
    files
}

pub fn names(files: &Files) -> Vec<String> {
    files.keys().map(|at| String::from_utf8_lossy(at).into_owned()).collect()
}
