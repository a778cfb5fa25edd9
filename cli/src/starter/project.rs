//! The files of a project, as a run's source will have them.

use std::{
    collections::BTreeSet,
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use baton_proto::{RelPath, text};

/// Outside a git repository, manifests are looked for this far down.
const DEEPEST: usize = 4;
const LONGEST_MANIFEST: u64 = 1 << 20;
/// The manifests in these are those of dependencies, or of what was built.
const NOT_SOURCE: [&str; 4] = ["node_modules", "target", "vendor", "venv"];

pub struct Project {
    folder: PathBuf,
    files: BTreeSet<String>,
}

impl Project {
    pub fn read(folder: &Path) -> Self {
        let mut files = listed_by_git(folder).unwrap_or_else(|| walk(folder, "", DEEPEST));
        // The others could not be written into a plan.
        files.retain(|path| path.parse::<RelPath>().is_ok() && !path.contains("{{"));
        Self { folder: folder.to_owned(), files: files.into_iter().collect() }
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains(path) && self.folder.join(path).is_file()
    }

    /// Those of the paths that it has.
    pub fn some_of(&self, paths: &[&str]) -> Vec<String> {
        paths.iter().filter(|path| self.has(path)).map(|path| (*path).to_owned()).collect()
    }

    pub fn matching(&self, fits: impl Fn(&str) -> bool) -> Vec<String> {
        let is_source = |path: &str| !path.split('/').any(|name| NOT_SOURCE.contains(&name));
        self.files.iter().filter(|path| fits(path) && is_source(path) && self.has(path)).cloned().collect()
    }

    /// The files of this name in every folder.
    pub fn named(&self, name: &str) -> Vec<String> {
        self.matching(|path| path.rsplit('/').next() == Some(name))
    }

    /// Empty if the file is absent or is not text.
    pub fn text(&self, path: &str) -> String {
        let mut bytes = Vec::new();
        let read = self.has(path)
            && fs::File::open(self.folder.join(path))
                .and_then(|file| file.take(LONGEST_MANIFEST).read_to_end(&mut bytes))
                .is_ok();
        text::decode(&bytes).ok().filter(|_| read).unwrap_or_default().into_owned()
    }
}

fn listed_by_git(folder: &Path) -> Option<Vec<String>> {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let output = git.current_dir(folder).stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    let paths = output.stdout.split(|byte| *byte == 0).filter_map(|path| str::from_utf8(path).ok());
    // A repository above may ignore the whole folder.
    Some(paths.filter(|path| !path.is_empty()).map(str::to_owned).collect::<Vec<_>>()).filter(|all| !all.is_empty())
}

fn walk(folder: &Path, prefix: &str, depth: usize) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.push(format!("{prefix}{name}"));
        } else if depth > 0 && !NOT_SOURCE.contains(&&*name) && (!name.starts_with('.') || name == ".cargo") {
            files.extend(walk(&entry.path(), &format!("{prefix}{name}/"), depth - 1));
        }
    }
    files
}
