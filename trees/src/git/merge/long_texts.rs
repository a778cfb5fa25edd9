//! Takes the merges of long texts from git, and leaves it all else: renames, modes and the choice of a base.
//!
//! For those paths git calls a driver that merges nothing. It notes the ids of the three versions, and gives that note
//! as the merged file. Each note in git's result is then replaced with the merge that it stands for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs, io,
};

use super::{GitMerge, INCOMING, MERGED, attributes::Driver, delta::PathChange};
use crate::git::{
    Error, Git, Importer, Listing, ObjectId, Repo, TreeEntry,
    content::entries,
    long::{self, Clash, ContentKind, MOST_LINES},
    ls_tree,
};

const NOTES: &str = "deferred-merges";
/// An id and a line feed.
const NOTE_LINE: usize = 41;
/// A note starts with the letter of its driver.
const MARKING: u8 = b'm';
const UNION: u8 = b'u';

fn driver(letter: u8) -> String {
    let note = format!(r#"echo "{}$ids""#, char::from(letter));
    format!("ids=$(git hash-object -w --no-filters %O %A %B) && {note} >>{NOTES} && {note} >%A")
}

/// The paths at which the changes of one merge have had a long text.
#[derive(Default)]
pub(super) struct LongTexts {
    paths: BTreeSet<Vec<u8>>,
    /// Files are measured only once git is needed, which most merges never do.
    unmeasured: Vec<(Vec<u8>, ObjectId)>,
    /// Files that have too few bytes to be long.
    small: HashSet<ObjectId>,
}

/// What stands in for a note.
struct Resolved {
    id: ObjectId,
    size: u64,
    /// The three versions, if they conflict.
    conflict: Option<[ObjectId; 3]>,
}

impl LongTexts {
    pub fn see(&mut self, changes: &[PathChange]) {
        for change in changes.iter().filter(|change| !self.paths.contains(&change.path)) {
            self.unmeasured.extend(change.files().map(|id| (change.path.clone(), id)));
        }
    }

    /// Measures the files of changes that are still to come, in one process for all of them.
    pub async fn look_ahead(&mut self, repo: &Repo, ids: Vec<ObjectId>) -> Result<(), Error> {
        let files = entries(repo, ids).await?;
        self.small.extend(files.iter().filter(|file| file.size <= MOST_LINES).map(|file| file.id));
        Ok(())
    }

    /// Makes `git` use the `special` drivers, and defer the merges of all the long texts seen so far.
    pub async fn defer(&mut self, repo: &Repo, special: &BTreeMap<Vec<u8>, Driver>, git: Git) -> Result<Git, Error> {
        let mut unmeasured = std::mem::take(&mut self.unmeasured);
        unmeasured.retain(|(_, id)| !self.small.contains(id));
        let files = entries(repo, unmeasured.iter().map(|(_, id)| *id)).await?;
        let (paths, large): (Vec<_>, Vec<&TreeEntry>) =
            unmeasured.into_iter().map(|(path, _)| path).zip(&files).filter(|(_, file)| file.size > MOST_LINES).unzip();
        let kinds = paths.into_iter().zip(long::kinds(repo, &large).await?);
        self.paths.extend(kinds.filter(|(_, kind)| *kind == ContentKind::Long).map(|(path, _)| path));

        let long = self.paths.iter().map(|path| (path, "merge=deferred"));
        let special = special.iter().map(|(path, driver)| match driver {
            Driver::Binary => (path, "merge=binary"),
            Driver::Union if self.paths.contains(path) => (path, "merge=deferred-union"),
            Driver::Union => (path, "merge=union"),
        });
        // Of two lines for one path, the later one counts.
        repo.set_attributes(long.chain(special))?;
        fs::write(repo.file(NOTES), "").map_err(Error::io("prepare a merge"))?;
        Ok(git.setting("merge.deferred.driver", driver(MARKING)).setting("merge.deferred-union.driver", driver(UNION)))
    }
}

/// Makes the merges that git deferred, and puts them into its result.
pub(super) async fn complete(repo: &Repo, GitMerge { tree, mut conflicts }: GitMerge) -> Result<GitMerge, Error> {
    let notes = fs::read(repo.file(NOTES)).map_err(Error::io("read git's deferred merges"))?;
    if notes.is_empty() {
        return Ok(GitMerge { tree, conflicts });
    }
    let mut resolved = HashMap::<ObjectId, Resolved>::new();
    let real = |resolved: &HashMap<_, Resolved>, id| resolved.get(&id).map_or(id, |merge| merge.id);
    for note in notes.chunks(1 + 3 * NOTE_LINE) {
        let clash = if note[0] == UNION { Clash::KeepBoth } else { Clash::Mark([MERGED, INCOMING]) };
        let ids = note[1..].chunks(NOTE_LINE).map(|line| ObjectId::parse(line.trim_ascii_end()));
        let ids = ids.collect::<Option<Vec<_>>>().and_then(|ids| <[_; 3]>::try_from(ids).ok());
        // Where changes have several bases, git merges those first, so a version may be an earlier note.
        let versions = ids.ok_or_else(|| Error::unreadable("merge-tree"))?.map(|id| real(&resolved, id));
        resolved.insert(ObjectId::of("blob", note), merge(repo, versions, clash).await?);
    }

    for id in conflicts.iter_mut().flat_map(|stages| stages.values_mut()).flatten().flatten() {
        *id = real(&resolved, *id);
    }
    let with_notes = Listing::new(ls_tree(repo, tree).await?.0)?;
    let mut files = with_notes.files().to_vec();
    for file in &mut files {
        let Some(&Resolved { id, size, conflict }) = resolved.get(&file.id) else { continue };
        (file.id, file.size) = (id, size);
        if let Some(versions) = conflict {
            conflicts.get_or_insert_default().entry(file.path.to_vec()).or_insert(versions.map(Some));
        }
    }
    Ok(GitMerge { tree: repo.store_trees(&Listing::new(files)?, &with_notes)?, conflicts })
}

async fn merge(repo: &Repo, versions: [ObjectId; 3], clash: Clash) -> Result<Resolved, Error> {
    let mut texts = [const { Vec::new() }; 3];
    for (text, file) in texts.iter_mut().zip(entries(repo, versions).await?) {
        *text = long::read(repo, Some(&file)).await?;
    }
    let merging = move || io::Result::Ok(long::merge(&texts[0], [&texts[1], &texts[2]], clash));
    let merged = long::blocking("merge a long file", merging).await?;
    let size = merged.text.len() as u64;
    let mut importer = Importer::start(repo)?;
    importer.begin(size).await?;
    importer.write(&merged.text).await?;
    let id = importer.finish().await?.pop().ok_or_else(|| Error::unreadable("fast-import"))?;
    Ok(Resolved { id, size, conflict: merged.has_conflict.then_some(versions) })
}
