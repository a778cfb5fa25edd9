//! Finds a copy of the project's code in an image, outside the workspace.
//!
//! The image may be of an earlier commit, and may hold one package of the project under any folder. So a few files
//! stand for each part of the source. A folder is a copy if it has half of their names, and mostly their lines.

use std::collections::{BTreeMap, HashMap, HashSet};

use baton_trees::git::{ContentReader, FileMode, Listing, Snapshot, TreeEntry, path};

use super::Error;
use crate::sandbox::{self, Area, Sandbox};

const MOST_PARTS: usize = 64;
const DEEPEST_PART: usize = 4;
const FILES_OF_A_PART: usize = 16;
const LARGEST_FILE: u64 = 256 << 10;

const CODE: &str = "bash c cc cjs clj cpp cs cxx dart erl ex go groovy h hpp hs java jl js jsx kt lua mjs ml php pl pm py \
                    pyx r R rb rs scala sh sql swift tcl ts tsx vue zig";
const MANIFESTS: &str = "Cargo.toml composer.json go.mod package.json pom.xml pyproject.toml setup.py";
/// Folders that an image's copy often lacks, or that are no part of what a check tests.
const SIDE_FOLDERS: &str = "__tests__ _vendor bench benches benchmarks ci doc docker docs example examples fixtures \
                            node_modules spec test testdata testing tests third_party vendor";
/// Parts of the names of tests, and of the files that an ordinary image is built with.
const SIDE_NAMES: &str = "test_ _test. .test. .spec. conftest .config. bootstrap docker entrypoint gradlew install mvnw \
                          noxfile setup";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CopySearch {
    /// With the copy's absolute path, as one line. `is_whole` is false for a copy of one package or folder.
    Found {
        folder: String,
        is_whole: bool,
    },
    None,
    /// The image is too large to look through, and what was seen of it has no copy.
    CutShort,
}

/// The source, or a folder of it that could be installed alone.
#[derive(Debug)]
struct Part<'a> {
    folder: &'a [u8],
    /// Its name, if a copy must have that too, as a Python package must. Else it is empty.
    name: &'a [u8],
    files: Vec<&'a TreeEntry>,
}

/// No command must have run in `sandbox`. `tree` gives the source.
pub async fn find_project_copy(sandbox: &Sandbox, tree: &Snapshot) -> Result<CopySearch, Error> {
    let parts = parts(&tree.source);
    if parts.is_empty() {
        return Ok(CopySearch::None);
    }
    let sets = parts.iter().map(|part| part.files.iter().map(|file| part.place_of(file)).collect()).collect();
    let mut search = sandbox.search_image(sets).await?;
    search.found.sort_by_key(|(number, _)| *number);
    let mut contents = HashMap::new();
    for (number, folder) in &search.found {
        let part = &parts[*number];
        if !contents.contains_key(number) {
            contents.insert(*number, part.read(tree).await?);
        }
        if part.is_copied_in(sandbox, folder, &contents[number]).await? {
            let has_packages = folder.ends_with(b"-packages");
            let first = part.files.first().map(|file| part.place_of(file)).unwrap_or_default();
            let copy = match path::names(&first).next().filter(|_| has_packages || !part.name.is_empty()) {
                Some(package) => path::join(folder, package),
                None => folder.clone(),
            };
            let folder = format!("/{}", baton_proto::text::line(&String::from_utf8_lossy(&copy)));
            let is_installed = has_packages || folder.contains("/node_modules/");
            return Ok(CopySearch::Found { folder, is_whole: *number == 0 && !is_installed });
        }
    }
    Ok(if search.is_whole { CopySearch::None } else { CopySearch::CutShort })
}

fn is_in(list: &str, word: &[u8]) -> bool {
    list.split(' ').any(|entry| entry.as_bytes() == word)
}

fn is_code(file: &TreeEntry) -> bool {
    let mut names = path::names(&file.path);
    let name = String::from_utf8_lossy(names.next_back().unwrap_or_default());
    let has_code = match name.rsplit_once('.') {
        Some((_, extension)) => file.mode != FileMode::Link && is_in(CODE, extension.as_bytes()),
        None => file.mode == FileMode::file(true),
    };
    has_code
        && (1..=LARGEST_FILE).contains(&file.size)
        && !SIDE_NAMES.split(' ').any(|part| name.contains(part))
        && !names.any(|folder| folder.starts_with(b".") || is_in(SIDE_FOLDERS, folder))
}

/// The whole source comes first, then its parts from the largest.
fn parts(source: &Listing) -> Vec<Part<'_>> {
    let mut folders = BTreeMap::<&[u8], Vec<&TreeEntry>>::new();
    for file in source.files().iter().filter(|file| is_code(file)) {
        for folder in [&b""[..]].into_iter().chain(path::folders(&file.path).take(DEEPEST_PART)) {
            folders.entry(folder).or_default().push(file);
        }
    }
    let all = folders.get(&b""[..]).map_or(0, Vec::len);
    let has = |folder: &[u8], name: &str| source.get(&path::join(folder, name.as_bytes())).is_some();
    let mut parts = Vec::new();
    for (folder, files) in folders {
        let is_package = !folder.is_empty() && has(folder, "__init__.py");
        let is_in_package = path::folders(folder).any(|above| has(above, "__init__.py"));
        if is_package && !is_in_package {
            let name = path::names(folder).next_back().unwrap_or_default();
            parts.push(Part { folder, name, files: files.clone() });
        }
        if 2 * files.len() > all || MANIFESTS.split(' ').any(|manifest| has(folder, manifest)) {
            parts.push(Part { folder, name: b"", files });
        }
    }
    parts.sort_by_key(|part| std::cmp::Reverse(part.files.len()));
    parts.truncate(MOST_PARTS);
    for part in &mut parts {
        part.files = part.files.iter().copied().step_by(part.files.len().div_ceil(FILES_OF_A_PART)).collect();
    }
    parts
}

impl Part<'_> {
    /// The file's path in the folder that holds a copy.
    fn place_of(&self, file: &TreeEntry) -> Vec<u8> {
        path::join(self.name, if self.folder.is_empty() { &file.path } else { &file.path[self.folder.len() + 1..] })
    }

    async fn read(&self, tree: &Snapshot) -> Result<Vec<Vec<u8>>, Error> {
        let repo = tree.repo()?;
        let mut reader = ContentReader::start(&repo, self.files.iter().copied())?;
        let mut contents = Vec::new();
        for file in &self.files {
            contents.push(reader.whole(file).await?);
        }
        reader.finish().await?;
        Ok(contents)
    }

    async fn is_copied_in(&self, sandbox: &Sandbox, folder: &[u8], contents: &[Vec<u8>]) -> Result<bool, Error> {
        let mut verdicts = Vec::new();
        for (file, ours) in self.files.iter().zip(contents) {
            match sandbox.read_small(Area::Image, &path::join(folder, &self.place_of(file)), 2 * LARGEST_FILE).await {
                Ok(Some(theirs)) => verdicts.extend(are_alike(ours, &theirs)),
                // A link may lead into the workspace, and is no copy.
                Ok(None) | Err(sandbox::Error::Refused(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(!verdicts.is_empty() && 2 * verdicts.iter().filter(|&&alike| alike).count() >= verdicts.len())
    }
}

/// Whether each has half of the other's lines of code. Comments do not count, as a licence is the same in any project.
fn are_alike(ours: &[u8], theirs: &[u8]) -> Option<bool> {
    fn code(text: &[u8]) -> HashSet<&[u8]> {
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        lines.filter(|line| line.len() > 3 && !matches!(line[0], b'#' | b'/' | b'*')).collect()
    }
    let (ours, theirs) = (code(ours), code(theirs));
    (!ours.is_empty()).then(|| 2 * ours.intersection(&theirs).count() >= ours.len().max(theirs.len()))
}
