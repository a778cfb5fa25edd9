//! Turns the files that a node left into a result tree and a patch that is proved to give it.

use std::{fs, io::Write};

use baton_backends::Blobs;
use baton_proto::{Blob, Change, ChangeCounter, Tree};
use baton_trees::git::{self, FileMode, Importer, Listing, ObjectId, Paths, Repo, Snapshot, Stored, TreeEntry, path};
use tokio::io::AsyncReadExt;

use super::{
    Captured, Error, Secrets, Workspace,
    allowance::Allowance,
    transfer::{CHUNK, next_file},
};
use crate::sandbox::{self, Area, FileKind, Sandbox};

/// The largest changed file. Both of its versions are held in memory to compare them.
const LARGEST_FILE: u64 = 512 << 20;
const MOST_NEW_BYTES: u64 = 4 << 30;
/// `git apply` refuses a patch of 1,023 MiB.
const LARGEST_PATCH: u64 = 1000 << 20;

/// A change that passed every check, and is not stored yet.
pub(super) struct TreeChange {
    tree: Tree,
    changed: Vec<Vec<u8>>,
    size: Change,
    /// The repository that holds the files `patch` and `pack`. Absent if nothing changed.
    repo: Option<Repo>,
    warnings: Vec<String>,
}

impl TreeChange {
    /// Gives a capture with no outputs and no kept paths.
    pub(super) async fn store(self, blobs: &Blobs) -> Result<Captured, Error> {
        let Self { tree, changed, size, repo, warnings } = self;
        let captured =
            Captured { tree, patch: Blob::of(b""), changed, size, outputs: Default::default(), kept: None, warnings };
        let Some(repo) = &repo else { return Ok(captured) };
        let pack = async {
            match tree.pack {
                Some(_) => blobs.put_file(repo.file("pack")).await.map(Some),
                None => Ok(None),
            }
        };
        let (pack, patch) = tokio::try_join!(Box::pin(pack), Box::pin(blobs.put_file(repo.file("patch"))))?;
        Ok(Captured { tree: Tree { id: tree.id, pack }, patch, ..captured })
    }
}

impl Workspace {
    pub(super) async fn change(
        &self,
        sandbox: &Sandbox,
        secrets: &Secrets,
        allowance: &mut Allowance,
    ) -> Result<TreeChange, Error> {
        let (start_tree, start) = &self.start;
        let mut survey = self.survey(sandbox).await?;
        let warnings = self.review_ignored(sandbox, &mut survey).await?;
        let unchanged = |warnings| {
            Ok(TreeChange { tree: *start_tree, changed: Vec::new(), size: Change::default(), repo: None, warnings })
        };
        let (same, touched) = self.split_unchanged(survey.taken, secrets)?;
        let mut files = survey.untouched;
        files.extend(same);
        touched.iter().try_for_each(|file| allowance.charge(&file.path, file.size))?;
        // With nothing touched, these are all staged files, so counting them is comparing them.
        if touched.is_empty() && self.staged.0.id == start_tree.id && files.len() == start.listing.files().len() {
            return unchanged(warnings);
        }
        let repo = Snapshot::joint_repo(self.staged.1.scratch.as_path(), self.snapshots())?;
        files.extend(self.import(&repo, sandbox, secrets, touched).await?);
        let result = Listing::new(files)?;
        if result.id() == start_tree.id {
            return unchanged(warnings);
        }

        let changed = start.listing.differences(&result);
        let pack = repo.pack(&result, Some(&start.source), Stored::ByBaton, &repo.file("pack")).await?;
        let tree = Tree { id: result.id(), pack };
        let size = write_patch(&repo, &start.listing, &result, secrets).await?;
        repo.prove(&start.listing, &repo.file("patch"), &result).await?;
        Ok(TreeChange { tree, changed, size, repo: Some(repo), warnings })
    }

    /// Splits what was found into the files that are as staged, and those that have to be read.
    fn split_unchanged(
        &self,
        found: Vec<sandbox::ListedPath>,
        secrets: &Secrets,
    ) -> Result<(Vec<TreeEntry>, Vec<Touched>), Error> {
        let mut same = Vec::new();
        let mut touched = Vec::new();
        let mut special = Vec::new();
        let mut new_bytes = 0u64;
        for sandbox::ListedPath { path: at, kind } in found {
            let staged = self.staged.1.listing.get(&at);
            let (mode, size, target, intact) = match kind {
                FileKind::File { size, executable, unchanged } => (FileMode::file(executable), size, None, unchanged),
                FileKind::Symlink { target } => {
                    let intact = staged.is_some_and(|staged| staged.id == ObjectId::of("blob", &target));
                    (FileMode::Link, target.len() as u64, Some(target), intact)
                }
                FileKind::Folder | FileKind::Other | FileKind::Untouched => {
                    special.push(at);
                    continue;
                }
            };
            let same_size = staged.filter(|staged| staged.size == size);
            if let Some(staged) = same_size.filter(|staged| intact && staged.mode == mode) {
                same.push(TreeEntry { path: at.into(), ..*staged });
                continue;
            }
            if staged.is_none() {
                secrets.refuse(&at, || "a path".into())?;
                if let Some(why) = path::refusal(&at, mode) {
                    return Err(Error::unsealable(format!(
                        "{} cannot be sealed: {why}; remove or ignore it",
                        path::show(&at)
                    )));
                }
            }
            // A file of another size has certainly changed, so it can be refused before it is read.
            if same_size.is_none() {
                check_size(&at, size)?;
                new_bytes += size;
            }
            touched.push(Touched { path: at, mode, size, target });
        }
        if !special.is_empty() {
            let special: Paths = special.iter().collect();
            return Err(Error::unsealable(format!(
                "git cannot hold sockets, pipes or devices; remove or ignore {special}"
            )));
        }
        if new_bytes > MOST_NEW_BYTES {
            return Err(too_large("the changed files hold", MOST_NEW_BYTES));
        }
        Ok((same, touched))
    }

    async fn import(
        &self,
        repo: &Repo,
        sandbox: &Sandbox,
        secrets: &Secrets,
        touched: Vec<Touched>,
    ) -> Result<Vec<TreeEntry>, Error> {
        if touched.is_empty() {
            return Ok(Vec::new());
        }
        let regular = touched.iter().filter(|file| file.target.is_none()).map(|file| file.path.clone()).collect();
        let mut reader = sandbox.read(Area::Workspace, regular)?;
        let mut importer = Importer::start(repo)?;
        let mut buffer = vec![0; CHUNK];
        let mut leaks = Vec::new();
        for file in &touched {
            importer.begin(file.size).await?;
            let mut scan = secrets.scan();
            let mut leak = None;
            if let Some(target) = &file.target {
                leak = scan.feed(target);
                importer.write(target).await?;
            } else {
                let mut content = next_file(&mut reader, file.size).await?;
                while let count @ 1.. = content.read(&mut buffer).await.map_err(Error::lost)? {
                    leak = leak.or_else(|| scan.feed(&buffer[..count]));
                    importer.write(&buffer[..count]).await?;
                }
            }
            leaks.push(leak);
        }
        let mut files = Vec::new();
        for ((file, id), leak) in touched.into_iter().zip(importer.finish().await?).zip(leaks) {
            // Only now is it known which files were merely touched. Those add nothing to what is stored.
            if self.start.1.listing.get(&file.path).is_none_or(|before| before.id != id) {
                if let Some(name) = leak {
                    return Err(secrets.leak(name, &format!("the file {}", path::show(&file.path))));
                }
                check_size(&file.path, file.size)?;
            }
            files.push(TreeEntry { path: file.path.into(), mode: file.mode, id, size: file.size });
        }
        Ok(files)
    }
}

struct Touched {
    path: Vec<u8>,
    mode: FileMode,
    size: u64,
    /// The target, if the file is a link.
    target: Option<Vec<u8>>,
}

/// Writes the patch from `from` to `to` into the repository's file `patch`, and gives its size.
pub(crate) async fn write_patch(repo: &Repo, from: &Listing, to: &Listing, secrets: &Secrets) -> Result<Change, Error> {
    let failed = |cause| git::Error::io("write the patch")(cause);
    let mut file = fs::File::create(repo.file("patch")).map_err(failed)?;
    let mut patch = repo.diff(from, to).await?;
    let mut scan = secrets.scan();
    let mut size = 0;
    let mut counter = ChangeCounter::default();
    while let Some(bytes) = patch.chunk().await? {
        // A patch also quotes the lines that it removes.
        if let Some(name) = scan.feed(bytes) {
            return Err(secrets.leak(name, "the patch"));
        }
        size += bytes.len() as u64;
        if size > LARGEST_PATCH {
            return Err(too_large("the patch has", LARGEST_PATCH));
        }
        counter.feed(bytes);
        file.write_all(bytes).map_err(failed)?;
    }
    Ok(counter.finish())
}

fn check_size(at: &[u8], size: u64) -> Result<(), Error> {
    if size > LARGEST_FILE { Err(too_large(&format!("{} has", path::show(at)), LARGEST_FILE)) } else { Ok(()) }
}

fn too_large(subject: &str, limit: u64) -> Error {
    let limit = limit >> 20;
    Error::unsealable(format!(
        "{subject} more than {limit} MiB: write large files to `outputs`, name them in `keep`, or ignore them"
    ))
}
