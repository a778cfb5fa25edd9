//! Makes the tree of a commit from a node's tree, as `git add -A` would in the submitter's clone.
//!
//! It reads only the run's own packs, so the worker that writes and an audit each get the same tree again.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use baton_proto::{
    Blob, Checkout, Hasher, Source, TreeId,
    effect::{Committed, Remark, RemarkKind},
};

use super::{
    ATTRIBUTES, CommitEntry, CommitTree, Error, Filter, WorkTree, is_named, lfs, submodules::refuse_new_submodules,
    work_tree::export_files,
};
use crate::git::{self, ContentReader, FileMode, Listing, ObjectId, Paths, Repo, Snapshot, TreeEntry, entries};

/// A tree that is ready to be committed on the source's commit.
pub struct Staged {
    /// It has every object that the source's commit lacks, for as long as the node's snapshot lives.
    pub repo: Repo,
    /// Absent if the node's tree is committed as it is, with nothing to remark.
    pub committed: Option<Committed>,
    /// The files whose content Git LFS must have before the commit is pushed.
    pub uploads: Vec<(TreeEntry, Blob)>,
    /// The servers that the commit's `.lfsconfig` names, if there is something to upload.
    pub lfs_urls: Vec<String>,
}

impl Staged {
    /// Puts the content of the uploads where Git LFS looks for it.
    pub async fn export_uploads(&self) -> Result<(), git::Error> {
        let places = self.uploads.iter().map(|(file, content)| (file, lfs::object_file(self.repo.root(), *content)));
        export_files(&self.repo, places.collect()).await
    }
}

/// `result` is a tree of a run whose source is a clean checkout.
#[tracing::instrument(skip_all)]
pub async fn stage(source: &Source, result: &Snapshot) -> Result<Staged, Error> {
    let repo = result.repo()?;
    refuse_new_submodules(&repo, result).await?;
    let is_whole = source.commit_tree == Some(source.tree);
    let has_rules = |listing: &Listing| listing.files().iter().any(|file| is_named(file, ATTRIBUTES));
    if is_whole && source.checkout.is_none() && !has_rules(&result.source) && !has_rules(&result.listing) {
        return Ok(Staged { repo, committed: None, uploads: Vec::new(), lfs_urls: Vec::new() });
    }
    let checkout = source.checkout.as_deref().cloned().unwrap_or_default();
    let unreadable = |error| match error {
        git::Error::Git { message, refused: true, .. } => {
            git::Error::Corrupt(format!("the source's pack does not hold its commit's tree: {message}"))
        }
        other => other,
    };
    let root = source.commit_tree.unwrap_or(TreeId::EMPTY);
    let parent = CommitTree::read(&repo, root, checkout.prefix()).await.map_err(unreadable)?;
    let mut stager = Stager {
        repo: &repo,
        checkout: &checkout,
        parent,
        before: &result.source,
        after: &result.listing,
        changed: BTreeSet::new(),
        stored: Vec::new(),
        remarks: BTreeMap::new(),
        uploads: Vec::new(),
    };
    Box::pin(stager.run()).await.map_err(|error| match error {
        Error::Git(git::Error::Git { message, refused: true, .. }) => Error::Unconvertible(message),
        other => other,
    })?;
    let Stager { parent, remarks, uploads, .. } = stager;
    let remarks: Vec<_> = remarks.into_iter().map(|(kind, paths)| Remark::new(kind, paths)).collect();
    let tree = parent.write(&repo)?;
    let committed = (!is_whole || tree != result.id() || !remarks.is_empty()).then_some(Committed { tree, remarks });
    let lfs_urls = match parent.root_file(b".lfsconfig").filter(|_| !uploads.is_empty()) {
        Some(settings) => lfs_urls(&repo, settings).await?,
        None => Vec::new(),
    };
    Ok(Staged { repo, committed, uploads, lfs_urls })
}

struct Stager<'a> {
    repo: &'a Repo,
    checkout: &'a Checkout,
    /// The source's commit, which becomes the new one at the very end.
    parent: CommitTree,
    before: &'a Listing,
    after: &'a Listing,
    /// The paths at which the commit will differ from its parent.
    changed: BTreeSet<Vec<u8>>,
    /// What the commit stores for the changed files that it does not store as they are.
    stored: Vec<(&'a [u8], ObjectId)>,
    remarks: BTreeMap<RemarkKind, Vec<&'a [u8]>>,
    uploads: Vec<(TreeEntry, Blob)>,
}

/// A file whose stored form must be worked out, or held against the parent's.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    file: &'a TreeEntry,
    /// What the parent stores at its path.
    committed: Option<ObjectId>,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Changed,
    /// It is unchanged, and has other attributes than it had.
    NewAttributes,
    /// It is unchanged, and its bytes or those of a clone may not be the parent's.
    CheckedOut,
}

/// Unchanged files that git would not store as the parent has them.
#[derive(Default)]
struct Mismatches<'a>(Vec<Candidate<'a>>);

impl Mismatches<'_> {
    fn refuse(&self) -> Result<(), Error> {
        let with = |cause| self.0.iter().filter(move |it| it.cause == cause).map(|it| &it.file.path);
        refuse(with(Cause::CheckedOut), Error::NotACheckout)?;
        refuse(with(Cause::NewAttributes), Error::Renormalize)
    }
}

fn refuse(paths: impl IntoIterator<Item: AsRef<[u8]>>, error: fn(Paths) -> Error) -> Result<(), Error> {
    let paths: Paths = paths.into_iter().collect();
    if paths.is_empty() { Ok(()) } else { Err(error(paths)) }
}

impl<'a> Stager<'a> {
    async fn run(&mut self) -> Result<(), Error> {
        self.check_source()?;
        self.find_changes()?;
        let outer = self.parent.outer_rules(self.repo).await?;
        let is_rule = |file: &&TreeEntry| is_named(file, ATTRIBUTES) || is_named(file, b".gitignore");
        let rules: Vec<_> = self.after.files().iter().filter(is_rule).collect();
        let work = WorkTree::new(self.repo, self.checkout, &outer, &rules).await?;
        if !self.checkout.excludes.is_empty() || outer.iter().any(|file| is_named(file, b".gitignore")) {
            self.leave_out_ignored(&work).await?;
        }
        self.convert(&work, &outer).await?;

        let stored: BTreeMap<_, _> = self.stored.iter().copied().collect();
        for at in &self.changed {
            let file = self.after.get(at).map(|file| (file.mode, stored.get(&at[..]).copied().unwrap_or(file.id)));
            self.parent.set(at, file);
        }
        Ok(())
    }

    /// Outside submodules, the source must have the commit's paths, modes and links. [`Self::convert`] compares the
    /// content of the other files.
    fn check_source(&self) -> Result<(), Error> {
        let is_stray = |file: &&TreeEntry| match self.parent.get(&file.path) {
            Some(CommitEntry::File(mode, id)) => mode != file.mode || (mode == FileMode::Link && id != file.id),
            _ => self.parent.submodule_around(&file.path).is_none(),
        };
        let stray = self.before.files().iter().filter(is_stray).map(|file| &*file.path);
        let is_lost = |(at, entry): &(&[u8], CommitEntry)| {
            matches!(entry, CommitEntry::File(..)) && self.before.get(at).is_none()
        };
        refuse(stray.chain(self.parent.inside().filter(is_lost).map(|(at, _)| at)), Error::NotACheckout)
    }

    /// A submodule can only stay as it is, or go whole.
    fn find_changes(&mut self) -> Result<(), Error> {
        let mut inside = Vec::new();
        let mut removed = BTreeSet::new();
        for at in self.before.differences(self.after) {
            match self.parent.submodule_around(&at) {
                Some(submodule) if self.after.below(submodule).is_empty() => drop(removed.insert(submodule.to_vec())),
                Some(_) => inside.push(at),
                None => drop(self.changed.insert(at)),
            }
        }
        refuse(inside, Error::InSubmodule)?;
        let written: HashSet<_> = self.changed.iter().filter_map(|at| Some(self.after.get(at)?.id)).collect();
        let has_moved =
            |submodule: &&Vec<u8>| self.before.below(submodule).iter().all(|file| written.contains(&file.id));
        refuse(removed.iter().filter(has_moved), Error::MovedSubmodule)?;
        self.changed.extend(removed);
        Ok(())
    }

    /// A sandbox has only the `.gitignore` files of the source's folder. A tracked file that has moved stays.
    async fn leave_out_ignored(&mut self, work: &WorkTree<'_>) -> Result<(), Error> {
        let (before, after) = (self.before, self.after);
        let deleted = self.changed.iter().filter(|at| after.get(at).is_none()).filter_map(|at| before.get(at));
        let deleted: HashSet<_> = deleted.map(|file| file.id).collect();
        let new = self.changed.iter().filter(|at| before.get(at).is_none()).filter_map(|at| after.get(at));
        let new: Vec<&[u8]> = new.filter(|file| !deleted.contains(&file.id)).map(|file| &*file.path).collect();
        let ignored = work.ignored_from_above(&new).await?;
        for at in new.into_iter().filter(|at| ignored.contains(*at)) {
            self.changed.remove(at);
            self.remark(RemarkKind::Ignored, at);
        }
        Ok(())
    }

    fn remark(&mut self, kind: RemarkKind, at: &'a [u8]) {
        self.remarks.entry(kind).or_default().push(at);
    }

    async fn convert(&mut self, work: &WorkTree<'_>, outer: &[TreeEntry]) -> Result<(), Error> {
        let (before, after) = (self.before, self.after);
        let rules = |listing: &'a Listing| -> Vec<&'a TreeEntry> {
            listing.files().iter().filter(|file| is_named(file, ATTRIBUTES)).collect()
        };
        let old_rules = Some(rules(before)).filter(|old| *old != rules(after));
        let is_wanted = |file: &&TreeEntry| {
            file.mode != FileMode::Link
                && (self.changed.contains(&*file.path) || self.parent.file(&file.path).is_some())
        };
        let files: Vec<&'a TreeEntry> = after.files().iter().filter(is_wanted).collect();
        let conversions = work.conversions(&files).await?;
        let old_conversions = match &old_rules {
            Some(rules) => {
                Some(WorkTree::new(self.repo, self.checkout, outer, rules).await?.conversions(&files).await?)
            }
            None => None,
        };

        let mut in_lfs = Vec::new();
        let mut built_in = Vec::new();
        let mut filtered = Vec::new();
        let mut mismatches = Mismatches::default();
        for (index, (&file, conversion)) in files.iter().zip(&conversions).enumerate() {
            let committed = self.parent.file(&file.path);
            let has_new_attributes = old_conversions.as_ref().is_some_and(|old| old[index] != *conversion);
            let cause = match self.changed.contains(&*file.path) {
                true => Cause::Changed,
                false if has_new_attributes => Cause::NewAttributes,
                false if committed != Some(file.id) || (conversion.on_checkout && conversion.filter != Filter::Lfs) => {
                    Cause::CheckedOut
                }
                false => continue,
            };
            let candidate = Candidate { file, committed, cause };
            if conversion.filter == Filter::Missing && cause == Cause::Changed {
                self.remark(RemarkKind::Unfiltered, &file.path);
            }
            match conversion.filter {
                Filter::Lfs => in_lfs.push(candidate),
                Filter::Program => {
                    let is_same = !has_new_attributes && before.get(&file.path).is_some_and(|old| old.id == file.id);
                    match committed.filter(|_| is_same) {
                        Some(id) => {
                            self.stored.push((&file.path, id));
                            self.remark(RemarkKind::Filtered, &file.path);
                        }
                        None => filtered.push(&file.path),
                    }
                }
                Filter::None | Filter::Missing if conversion.built_in.is_some() => built_in.push(candidate),
                Filter::None | Filter::Missing => {
                    mismatches.0.extend((cause != Cause::Changed && committed != Some(file.id)).then_some(candidate));
                }
            }
        }
        refuse(filtered, Error::Filtered)?;
        self.convert_lfs(&in_lfs, &mut mismatches).await?;
        self.convert_built_in(work, &built_in, &mut mismatches).await?;
        self.excuse_line_ends(&mut mismatches).await?;
        mismatches.refuse()
    }

    async fn convert_lfs(&mut self, files: &[Candidate<'a>], mismatches: &mut Mismatches<'a>) -> Result<(), Error> {
        let contents = lfs::name_contents(self.repo, &files.iter().map(|it| it.file).collect::<Vec<_>>()).await?;
        let mut pointers = Vec::new();
        for (&candidate, content) in files.iter().zip(contents) {
            let Candidate { file, committed, cause } = candidate;
            let Some(content) = content else {
                pointers.push(&file.path);
                continue;
            };
            let pointer = lfs::pointer(content);
            let is_new = committed != Some(ObjectId::of("blob", pointer.as_bytes()));
            if cause != Cause::Changed {
                mismatches.0.extend(is_new.then_some(candidate));
                continue;
            }
            self.stored.push((&file.path, self.repo.store("blob", pointer.as_bytes())?));
            if is_new && content.size > 0 {
                self.uploads.push((file.clone(), content));
                self.remark(RemarkKind::Lfs, &file.path);
            }
        }
        refuse(pointers, Error::Pointers)
    }

    async fn convert_built_in(
        &mut self,
        work: &WorkTree<'_>,
        files: &[Candidate<'a>],
        mismatches: &mut Mismatches<'a>,
    ) -> Result<(), Error> {
        let added = work.add(&files.iter().map(|it| (it.file, it.committed)).collect::<Vec<_>>()).await?;
        let stored = files
            .iter()
            .zip(&added)
            .map(|(it, added)| (&*it.file.path, it.committed.filter(|_| it.cause != Cause::Changed).unwrap_or(*added)));
        let stored: Vec<(&'a [u8], ObjectId)> = stored.collect();
        let cloned = work.check_out(&stored).await?;
        let mut to_add_again = Vec::new();
        for (index, &candidate) in files.iter().enumerate() {
            let Candidate { file, cause, .. } = candidate;
            let (at, id) = stored[index];
            let (cloned_id, size) = cloned[index];
            let is_as_checked = cloned_id == file.id;
            if cause == Cause::Changed {
                self.stored.push((at, id));
            } else if added[index] != id && !(is_as_checked && cause == Cause::CheckedOut) {
                mismatches.0.push(candidate);
                continue;
            }
            if !is_as_checked {
                self.remark(RemarkKind::Converted, at);
                if cause != Cause::CheckedOut {
                    to_add_again.push((TreeEntry { id: cloned_id, size, ..file.clone() }, id));
                }
            }
        }
        let again = work.add(&to_add_again.iter().map(|(file, id)| (file, Some(*id))).collect::<Vec<_>>()).await?;
        let unstable = to_add_again.iter().zip(again).filter(|((_, id), again)| id != again);
        refuse(unstable.map(|((file, _), _)| &file.path), Error::Unstable)
    }

    /// Git calls a file clean that it checked out under an earlier `core.autocrlf`, until it reads that file again.
    async fn excuse_line_ends(&mut self, mismatches: &mut Mismatches<'a>) -> Result<(), Error> {
        let is_excusable = |it: &mut Candidate| it.cause == Cause::CheckedOut && it.committed.is_some();
        let suspects: Vec<_> = mismatches.0.extract_if(.., is_excusable).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        let committed = entries(self.repo, suspects.iter().filter_map(|it| it.committed).collect::<Vec<_>>()).await?;
        let pairs = suspects.iter().zip(&committed).flat_map(|(it, committed)| [it.file, committed]);
        let mut contents = ContentReader::start(self.repo, pairs)?;
        for (suspect, committed) in suspects.iter().zip(&committed) {
            if without_returns(&mut contents, suspect.file).await? == without_returns(&mut contents, committed).await? {
                self.remark(RemarkKind::Converted, &suspect.file.path);
            } else {
                mismatches.0.push(*suspect);
            }
        }
        Ok(contents.finish().await?)
    }
}

/// Names the next file's content, less its carriage returns.
async fn without_returns(contents: &mut ContentReader, file: &TreeEntry) -> Result<Blob, git::Error> {
    let mut hasher = Hasher::default();
    contents.next(file).await?;
    while let Some(bytes) = contents.chunk().await? {
        bytes.split(|&byte| byte == b'\r').for_each(|piece| hasher.update(piece));
    }
    Ok(hasher.finish())
}

/// The servers that an `.lfsconfig` names.
pub(crate) async fn lfs_urls(repo: &Repo, settings: ObjectId) -> Result<Vec<String>, git::Error> {
    let git = repo.git("config").args(["-z", "--no-includes", &format!("--blob={settings}")]);
    let found = git.args(["--get-regexp", r"^(lfs\.(push)?url|remote\..*\.lfsurl)$"]).matches().await?;
    let found = String::from_utf8_lossy(&found);
    Ok(found.split('\0').filter_map(|entry| Some(entry.split_once('\n')?.1.to_owned())).collect())
}
