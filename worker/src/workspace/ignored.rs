//! Looks among ignored paths for tracked files that moved there, which stay, and for files that the node added to git,
//! which are named.
//!
//! The guest and git's index only say where to look. What is there is read and checked as any new file is.

use std::collections::{BTreeSet, HashMap, HashSet};

use baton_trees::git::{FileMode, ObjectId, Paths, TreeEntry, index, path};

use super::{Error, Workspace, survey::Survey};
use crate::sandbox::{self, Area, FileKind, ListedPath, Sandbox};

const INDEX: &[u8] = b".git/index";

type IndexEntries = Vec<(Vec<u8>, ObjectId)>;

impl Workspace {
    /// Adds the moved files to the survey, and gives warnings for the log.
    pub(super) async fn review_ignored(&self, sandbox: &Sandbox, survey: &mut Survey) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        if survey.ignored.is_empty() && self.outside.is_empty() {
            return Ok(warnings);
        }
        let mut added = read_index(sandbox).await?.unwrap_or_else(|| {
            warnings.push("git's index cannot be read, so ignored files that were added to it are not named".into());
            Vec::new()
        });
        added.retain(|(at, _)| !self.tracks(at) && (survey.ignored.covers(at) || self.outside.covers(at)));

        let moved = self.moved_to_ignored(sandbox, survey, &added).await?;
        let stay: BTreeSet<&[u8]> = moved.iter().map(|file| file.path.as_slice()).collect();
        if !stay.is_empty() {
            let paths: Paths = stay.iter().collect();
            warnings.push(format!("these tracked files moved to ignored paths, and stay in the tree: {paths}"));
        }
        let paths: Paths = added.iter().map(|(at, _)| at).filter(|at| !stay.contains(at.as_slice())).collect();
        if !paths.is_empty() {
            warnings.push(format!(
                "these new files were added to git, and are left out of the tree as ignored or kept: {paths}; to have \
                 them in it, change `.gitignore` or `keep`"
            ));
        }
        let paths: Paths = self.may_have_moved(survey, &stay).into_iter().collect();
        if !paths.is_empty() {
            warnings.push(format!(
                "these new files are left out of the tree as ignored, and a tracked file of their kind is gone: \
                 {paths}; if one is that file, move it with `git mv`"
            ));
        }
        survey.taken.extend(moved);
        Ok(warnings)
    }

    /// A file that was moved and then written anew leaves no trace but its extension.
    fn may_have_moved<'a>(&self, survey: &'a Survey, stay: &BTreeSet<&[u8]>) -> Vec<&'a [u8]> {
        if survey.ignored.is_empty() {
            return Vec::new();
        }
        let present = survey.paths();
        let mut unexplained: HashMap<&[u8], usize> = HashMap::new();
        let gone = self.staged.1.listing.files().iter().filter(|file| !present.contains(&*file.path));
        gone.filter_map(|file| extension(&file.path)).for_each(|kind| *unexplained.entry(kind).or_default() += 1);
        for kind in stay.iter().filter_map(|at| extension(at)) {
            if let Some(count) = unexplained.get_mut(kind) {
                *count = count.saturating_sub(1);
            }
        }
        let is_of_kind =
            |at: &[u8]| extension(at).and_then(|kind| unexplained.get(kind)).is_some_and(|count| *count > 0);
        survey.ignored.iter().filter(|at| !stay.contains(at) && is_of_kind(at)).collect()
    }

    async fn moved_to_ignored(
        &self,
        sandbox: &Sandbox,
        survey: &Survey,
        added: &IndexEntries,
    ) -> Result<Vec<ListedPath>, Error> {
        if survey.ignored.is_empty() {
            return Ok(Vec::new());
        }
        let present = survey.paths();
        let gone: Vec<_> = self.staged.1.listing.files().iter().filter(|file| !present.contains(&*file.path)).collect();
        if gone.is_empty() {
            return Ok(Vec::new());
        }
        let old_paths: Vec<&[u8]> = gone.iter().map(|file| &*file.path).collect();
        let mut places = BTreeSet::from_iter(sandbox.find_moved(&old_paths).await?);
        // An editor gives a file a new inode. It is then known by what `git mv` recorded, or by its neighbours.
        places.extend(by_index(&gone, added));
        let new: Vec<_> = present.iter().copied().filter(|at| self.staged.1.listing.get(at).is_none()).collect();
        places.extend(by_folder(&old_paths, &new, &present));
        places.retain(|at| {
            let is_left_out = survey.ignored.covers(at) && !self.outside.covers(at) && !present.contains(at.as_slice());
            is_left_out && path::refusal(at, FileMode::File).is_none()
        });

        let mut moved = Vec::new();
        for path in places {
            if let Some(kind @ (FileKind::File { .. } | FileKind::Symlink { .. })) = find(sandbox, &path).await? {
                moved.push(ListedPath { path, kind });
            }
        }
        Ok(moved)
    }
}

/// What is at the path, unless a link or a file is on the way to it.
async fn find(sandbox: &Sandbox, at: &[u8]) -> Result<Option<FileKind>, Error> {
    match sandbox.stat(Area::Workspace, at).await {
        Err(sandbox::Error::Refused(_)) => Ok(None),
        found => Ok(found?),
    }
}

/// None if there is an index that cannot be read. One that is as it was staged has nothing new.
async fn read_index(sandbox: &Sandbox) -> Result<Option<IndexEntries>, Error> {
    let Some(FileKind::File { unchanged: false, .. }) = find(sandbox, INDEX).await? else {
        return Ok(Some(Vec::new()));
    };
    match sandbox.read_small(Area::Workspace, INDEX, index::LARGEST as u64).await {
        Err(sandbox::Error::Refused(_)) => Ok(None),
        read => Ok(read?.and_then(|bytes| index::decode(&bytes))),
    }
}

/// For each file that is gone, one new path to which the index gives its content. Empty files are all alike.
fn by_index(gone: &[&TreeEntry], added: &IndexEntries) -> Vec<Vec<u8>> {
    let mut unclaimed: HashMap<ObjectId, usize> = HashMap::new();
    for file in gone.iter().filter(|file| file.size > 0) {
        *unclaimed.entry(file.id).or_default() += 1;
    }
    let mut claim = |id: &ObjectId| unclaimed.get_mut(id).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    added.iter().filter(|(_, id)| claim(id)).map(|(at, _)| at.clone()).collect()
}

/// Where the files that are gone would lie if they had followed their folder. A folder has moved if no file is left in
/// it, and a name that only it has lost is new in only one other.
fn by_folder(gone: &[&[u8]], new: &[&[u8]], present: &HashSet<&[u8]>) -> Vec<Vec<u8>> {
    let remaining: HashSet<&[u8]> = present.iter().flat_map(|at| path::folders(at)).collect();
    let new = folders_by_name(new);
    let mut moves = HashMap::new();
    for (name, from) in folders_by_name(gone) {
        let (Some(mut from), Some(&Some(mut to))) = (from, new.get(name)) else { continue };
        while !from.is_empty() && !remaining.contains(from) {
            moves.entry(from).or_insert_with(BTreeSet::new).insert(to);
            let ((from_above, from_name), (to_above, to_name)) = (split(from), split(to));
            if from_name != to_name {
                break;
            }
            from = from_above;
            to = to_above;
        }
    }
    let follow = |at: &&[u8]| {
        let (from, to) = path::folders(at).rev().find_map(|folder| moves.get_key_value(folder))?;
        Some(path::join(to.first().filter(|_| to.len() == 1)?, &at[from.len() + 1..]))
    };
    gone.iter().filter_map(follow).collect()
}

/// The folder of each file's name, or none if several have that name.
fn folders_by_name<'a>(paths: &[&'a [u8]]) -> HashMap<&'a [u8], Option<&'a [u8]>> {
    let mut folders = HashMap::new();
    for (folder, name) in paths.iter().map(|at| split(at)) {
        folders.entry(name).and_modify(|only| *only = None).or_insert(Some(folder));
    }
    folders
}

fn extension(at: &[u8]) -> Option<&[u8]> {
    let (_, name) = split(at);
    name.iter().rposition(|&byte| byte == b'.').map(|dot| &name[dot..])
}

/// A path's folder and its last name.
fn split(at: &[u8]) -> (&[u8], &[u8]) {
    (path::folders(at).next_back().unwrap_or_default(), path::names(at).next_back().unwrap_or_default())
}
