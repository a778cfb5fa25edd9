//! Finds the conflicts of a merge that an agent settled by dropping a change.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use baton_proto::{TreeId, merge::Conflict};

use super::{
    Merged, Merger, Stages,
    hunks::{self, Lost, Texts},
    markers::unlabelled,
};
use crate::git::{
    ContentReader, Error, ObjectId, Pack, Repo, Snapshot, TreeEntry,
    content::entries,
    long::{MOST_LINES, count_line_feeds},
};

/// A larger file is compared whole, as a binary one is.
const LARGEST_TEXT: u64 = 8 << 20;
/// How much of the files that the agent changed is searched for lines that it moved.
const MOST_SEARCHED_BYTES: u64 = 32 << 20;
const MOST_SEARCHED_LINES: u64 = 1_000_000;

impl Merger<'_> {
    /// The conflicts of `merged`, which this merger marked, that `result` settles with a loss. Past the deadline the
    /// answer is worth nothing.
    pub async fn dropped(
        &self,
        merged: &Merged,
        result: &Snapshot,
        deadline: Instant,
    ) -> Result<Vec<(Conflict, Lost)>, Error> {
        let own = self.repo.file("objects");
        let packs = result.packs.iter().map(Arc::as_ref).map(Pack::objects);
        let repo = Repo::new(&result.scratch, packs.chain([own.as_path()]))?;
        let mut renames = renames(&repo, self.source.id(), result.id()).await?;
        renames.extend(self::renames(&repo, merged.listing.id(), result.id()).await?);
        let moved = Arc::new(gained_lines(&repo, merged, result).await?);
        let resolution = Resolution { repo, merged, result, renames, moved, deadline };
        let mut found = Vec::new();
        for (conflicts, stages) in &merged.clashes {
            for (path, versions) in stages {
                let lost = match versions {
                    [None, None, Some(_)] | [None, Some(_), None] => resolution.loss_of_place(path, stages),
                    versions => resolution.loss_of_content(path, *versions).await?,
                };
                let name = String::from_utf8_lossy(unlabelled(path));
                found.extend(lost.and_then(|lost| Some((conflicts.iter().find(|it| it.path == name)?.clone(), lost))));
            }
        }
        Ok(found)
    }
}

struct Resolution<'a> {
    repo: Repo,
    merged: &'a Merged,
    result: &'a Snapshot,
    renames: HashMap<Vec<u8>, Vec<u8>>,
    moved: Arc<HashSet<Vec<u8>>>,
    deadline: Instant,
}

impl Resolution<'_> {
    /// What the result has made of the file, wherever it has moved it.
    fn file(&self, path: &[u8]) -> Option<ObjectId> {
        let listing = &self.result.listing;
        let renamed = || listing.get(self.renames.get(path)?);
        listing.get(path).or_else(|| listing.get(unlabelled(path))).or_else(renamed).map(|file| file.id)
    }

    /// Only one side has a file here: the other has a folder in its place, or gave the file another name.
    fn loss_of_place(&self, path: &[u8], stages: &Stages) -> Option<Lost> {
        // A file that is back under the name that it had in the base keeps neither side's new one.
        let is_old_name = |path: &Vec<u8>| stages.get(path).is_some_and(|[base, ..]| base.is_some());
        let is_kept = |path: &[u8]| self.file(path).is_some() && !self.renames.get(path).is_some_and(is_old_name);
        if is_kept(path) {
            let replaces_folder = unlabelled(path) != path && self.result.listing.get(unlabelled(path)).is_some();
            return replaces_folder.then_some(Lost::OneSide);
        }
        let has_lost_all = |side: usize| {
            let placed = stages.iter().filter(|(_, it)| it[side].is_some() && it.iter().flatten().count() == 1);
            placed.clone().next().is_some() && placed.clone().all(|(path, _)| !is_kept(path))
        };
        let lacks_folder = unlabelled(path) != path && !self.result.listing.has(unlabelled(path));
        Some(if lacks_folder || (has_lost_all(1) && has_lost_all(2)) { Lost::BothSides } else { Lost::OneSide })
    }

    async fn loss_of_content(&self, path: &[u8], versions: [Option<ObjectId>; 3]) -> Result<Option<Lost>, Error> {
        let [base, ours, theirs] = versions;
        if ours == theirs {
            return Ok(None);
        }
        let result = self.file(path);
        let merged = self.merged.listing.get(path).map(|file| file.id);
        let texts = match ours.and(theirs) {
            Some(_) => read_texts(&self.repo, [base, ours, theirs, merged, result]).await?,
            None => None,
        };
        let lost = match texts {
            Some(texts) => self.loss_in_text(texts).await?,
            None if result == ours || result == theirs => {
                let is_kept = |id: ObjectId| self.result.listing.holds(id) && !self.result.source.holds(id);
                (![ours, theirs].into_iter().all(|side| side.is_some_and(is_kept))).then_some(Lost::OneSide)
            }
            None => [base, None, Some(ObjectId::of("blob", b""))].contains(&result).then_some(Lost::BothSides),
        };
        // Where three changes conflict, the third one's file drops both of the others, and is still a side.
        let mut clashes = self.merged.clashes.iter().filter_map(|(_, stages)| stages.get(path));
        let is_a_side = clashes.any(|[_, ours, theirs]| result == *ours || result == *theirs);
        Ok(lost.map(|lost| if is_a_side { Lost::OneSide } else { lost }))
    }

    async fn loss_in_text(&self, [base, ours, theirs, merged, result]: [Vec<u8>; 5]) -> Result<Option<Lost>, Error> {
        let moved = self.moved.clone();
        let deadline = self.deadline;
        let compare = move || {
            let texts = Texts { base: &base, sides: [&ours, &theirs], merged: &merged, result: &result };
            hunks::worst_loss(&texts, &moved, deadline)
        };
        tokio::task::spawn_blocking(compare)
            .await
            .map_err(|error| Error::io("compare the sides of a conflict")(error.into()))
    }
}

/// The files' content, unless one is binary, too large or too long. An absent file is empty.
async fn read_texts<const N: usize>(repo: &Repo, ids: [Option<ObjectId>; N]) -> Result<Option<[Vec<u8>; N]>, Error> {
    let files = entries(repo, ids.into_iter().flatten()).await?;
    if files.iter().any(|file| file.size > LARGEST_TEXT) {
        return Ok(None);
    }
    let mut contents = ContentReader::start(repo, &files)?;
    let mut texts = [const { Vec::new() }; N];
    let present: Vec<usize> = (0..N).filter(|&index| ids[index].is_some()).collect();
    for (index, file) in present.into_iter().zip(&files) {
        texts[index] = contents.whole(file).await?;
    }
    contents.finish().await?;
    Ok(texts.iter().all(|text| !text.contains(&0) && count_line_feeds(text) <= MOST_LINES).then_some(texts))
}

/// The lines that a file of the result has, and did not have in the merged tree.
async fn gained_lines(repo: &Repo, merged: &Merged, result: &Snapshot) -> Result<HashSet<Vec<u8>>, Error> {
    let mut pairs = Vec::new();
    let mut room = MOST_SEARCHED_BYTES;
    for path in merged.listing.differences(&result.listing) {
        let Some(now) = result.listing.get(&path) else { continue };
        let before = merged.listing.get(&path);
        if let Some(left) = room.checked_sub(now.size + before.map_or(0, |file| file.size)) {
            room = left;
            pairs.push((now, before));
        }
    }
    let files: Vec<&TreeEntry> = pairs.iter().flat_map(|(now, before)| [Some(*now), *before]).flatten().collect();
    let mut contents = ContentReader::start(repo, files)?;
    let mut gained = HashSet::new();
    let mut lines_left = MOST_SEARCHED_LINES;
    for (now, before) in pairs {
        let now = contents.whole(now).await?;
        let before = match before {
            Some(file) => contents.whole(file).await?,
            None => Vec::new(),
        };
        let Some(left) = lines_left.checked_sub(count_line_feeds(&now) + count_line_feeds(&before)) else { continue };
        lines_left = left;
        let had: HashSet<&[u8]> = hunks::words(&before).collect();
        gained.extend(hunks::words(&now).filter(|line| !had.contains(line)).map(<[u8]>::to_vec));
    }
    contents.finish().await.map(|()| gained)
}

/// The new path of each file that git sees as renamed.
pub(crate) async fn renames(repo: &Repo, from: TreeId, to: TreeId) -> Result<HashMap<Vec<u8>, Vec<u8>>, Error> {
    let git = repo.git("diff-tree").args(["-r", "-z", "--find-renames", "--diff-filter=R", "--name-status"]);
    let output = git.args([&from.hex(), &to.hex()]).output().await?;
    let fields: Vec<&[u8]> = output.split(|&byte| byte == 0).collect();
    Ok(fields.as_chunks().0.iter().map(|[_, old, new]| (old.to_vec(), new.to_vec())).collect())
}
