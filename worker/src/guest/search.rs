//! Looks through an image for folders that have the files of a project. It goes by names, and reads only Python's
//! lists of folders to load from.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::channel::{Stream, unexpected_request};
use super::layout::MOUNTED;
use super::message::GuestReply;
use super::state::SandboxState;

const MOST_FOLDERS: usize = 100_000;
const DEPTH: usize = 12;
/// How far the search goes into a folder of installed packages. Below that lie a package's own parts.
const DEPTH_IN_PACKAGES: usize = 2;
/// In the workspace, only installed packages can be a copy, as in a virtual environment that the image made there.
const DEPTH_IN_WORKSPACE: usize = 5;
const LONGEST_PATH_LIST: u64 = 64 << 10;
const PACKAGES: [&str; 3] = ["site-packages", "dist-packages", "lib/node_modules"];
/// The ends of paths that hold documents, downloads or another program's private libraries. No command loads those in
/// place of the project.
const PASSED_OVER: &str = ".cache .git .gradle .m2 .npm __pycache__ _vendor vendor third_party pipx pkgs pkg/mod \
                           registry/src git/checkouts toolchains /usr/local/go /usr/include /var/cache \
                           share/doc share/icons share/locale share/man share/terminfo share/zoneinfo";

pub fn search(sandbox: &SandboxState, stream: &Stream, sets: &[Vec<Vec<u8>>]) -> io::Result<()> {
    if sandbox.account.is_none() {
        return Err(unexpected_request());
    }
    let workspace = sandbox.layout.workspace.as_ref().map(|folder| &folder.real);
    // Breadth first, so that a search which is cut short has seen the likeliest places.
    let mut queue = VecDeque::from([(PathBuf::from("/"), DEPTH)]);
    let mut queued = 1;
    let mut loaded_builds = HashSet::new();
    while let Some((folder, depth)) = queue.pop_front() {
        let entries: Vec<_> = fs::read_dir(&folder).into_iter().flatten().flatten().collect();
        let names: HashSet<OsString> = entries.iter().map(fs::DirEntry::file_name).collect();
        let has = |path: &&Vec<u8>| {
            let path = Path::new(OsStr::from_bytes(path));
            path.iter().next().is_some_and(|first| names.contains(first))
                && folder.join(path).symlink_metadata().is_ok_and(|stat| stat.is_file())
        };
        let is_standard_library = names.contains(OsStr::new("os.py")) && names.contains(OsStr::new("site.py"));
        let is_the_project = workspace.is_some_and(|workspace| folder.starts_with(workspace))
            && !folder.ancestors().any(has_packages)
            && !loaded_builds.contains(&folder);
        if let Some(workspace) = workspace.filter(|_| has_packages(&folder)) {
            let builds =
                entries.iter().flat_map(loaded_by).filter(|loaded| loaded.starts_with(workspace.join("build")));
            queue.extend(builds.filter(|build| loaded_builds.insert(build.clone())).map(|build| (build, 0)));
        }
        for (files, set) in sets.iter().zip(0..).filter(|_| !is_standard_library && !is_the_project) {
            if 2 * files.iter().filter(has).count() >= files.len() {
                stream.send(&GuestReply::Found { set, folder: folder.as_os_str().as_bytes()[1..].to_vec() })?;
            }
        }
        // Beside other environments, conda's first one holds the libraries of conda itself.
        let is_conda_alone = names.contains(OsStr::new("condabin"))
            && fs::read_dir(folder.join("envs")).into_iter().flatten().flatten().any(|env| env.path().is_dir());
        for entry in entries.iter().filter(|entry| depth > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = entry.path();
            let is_passed_over = PASSED_OVER.split(' ').chain(MOUNTED).any(|end| path.ends_with(end))
                || (is_conda_alone && path.ends_with("lib"))
                || (!has_packages(&path) && (is_standard_library || path.ends_with("node_modules")));
            queued += usize::from(!is_passed_over);
            if !is_passed_over && queued <= MOST_FOLDERS {
                let depth = match () {
                    () if has_packages(&path) => DEPTH_IN_PACKAGES,
                    () if workspace == Some(&path) => DEPTH_IN_WORKSPACE,
                    () => depth - 1,
                };
                queue.push_back((path, depth));
            }
        }
    }
    stream.send(&GuestReply::Searched { whole: queued <= MOST_FOLDERS })
}

/// The folders that a `.pth` file puts on Python's path.
fn loaded_by(entry: &fs::DirEntry) -> Vec<PathBuf> {
    let is_list = entry.path().extension() == Some(OsStr::new("pth"))
        && entry.metadata().is_ok_and(|stat| stat.is_file() && stat.len() <= LONGEST_PATH_LIST);
    let text = if is_list { fs::read_to_string(entry.path()).unwrap_or_default() } else { String::new() };
    text.lines().map(PathBuf::from).collect()
}

fn has_packages(folder: &Path) -> bool {
    PACKAGES.iter().any(|end| folder.ends_with(end))
}
