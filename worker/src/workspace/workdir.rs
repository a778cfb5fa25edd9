//! Clears a `workdir` of the image's files before the tree goes in. Only those that the tree ignores stay.

use std::{collections::HashSet, fs, path::PathBuf};

use baton_trees::git::{self, ContentReader, FileMode, Listing, MOST_FILES, Paths, Repo, Snapshot, TreeEntry, path};

use super::{Error, Workspace};
use crate::sandbox::{self, Area, Descend, FileKind, ListedPath, Sandbox};

const MOST_ENTRIES: usize = 2 * MOST_FILES;
const MOST_RULE_BYTES: u64 = 16 << 20;

impl Workspace {
    pub(super) async fn clear_workdir(&mut self, sandbox: &Sandbox) -> Result<(), Error> {
        let (staged, start) = (&self.staged.1, &self.start.1);
        // A file that any node has deleted must not come back from the image, even if it is ignored.
        let listings = [&*staged.listing, &*start.listing, &*start.source];
        let known: HashSet<_> =
            listings.iter().flat_map(|it| it.files()).flat_map(|it| path::folders(&it.path)).collect();
        let is_trees = |at: &[u8]| {
            listings.iter().any(|listing| listing.has(at))
                || path::folders(at).any(|above| staged.listing.get(above).is_some())
        };
        let mut seen = Vec::new();
        list(sandbox, b"", Descend::Only(known.iter().map(|folder| folder.to_vec()).collect()), &mut seen).await?;

        let mut rules = Vec::new();
        if !seen.is_empty() {
            rules.push(TreeRules::of(staged).await?);
            // A rule that the work has added must not give its check files that the work and the baseline lacked.
            if !rule_files(&staged.listing).eq(rule_files(&start.listing)) {
                rules.push(TreeRules::of(start).await?);
            }
        }
        let mut staying = HashSet::new();
        let mut unknown = Vec::new();
        let mut judged = 0;
        while judged < seen.len() {
            let is_batons = |at: &[u8]| path::names(at).next_back() == Some(b".git") || self.is_link(at);
            let level = seen[judged..].iter().filter(|entry| !is_trees(&entry.path) && !is_batons(&entry.path));
            let level: Vec<_> = level.cloned().collect();
            judged = seen.len();
            let mut ignored = Vec::new();
            for rules in &rules {
                ignored.push(rules.ignored(&level).await?);
            }
            for ListedPath { path: at, kind } in level {
                if ignored.iter().all(|ignored| ignored.contains(&at)) {
                    staying.insert(at);
                } else if kind == FileKind::Folder {
                    list(sandbox, &at, Descend::No, &mut seen).await?;
                } else {
                    unknown.push(at);
                }
            }
        }

        let above_staying: HashSet<_> = staying.iter().flat_map(|at| path::folders(at)).collect();
        let mut put = sandbox.put(Area::Workspace)?;
        for ListedPath { path: at, .. } in &seen {
            let parent_stays = path::folders(at).next_back().is_none_or(|parent| above_staying.contains(parent));
            if parent_stays && !staying.contains(at) && !above_staying.contains(at.as_slice()) {
                put.remove(at).await?;
            }
        }
        put.finish().await.map_err(unusable)?;
        sandbox.own_workspace().await.map_err(unusable)?;
        self.from_image = staying.into_iter().collect();
        if !unknown.is_empty() {
            let unknown: Paths = unknown.iter().collect();
            self.warnings.push(format!("removed from `workdir`, as the tree neither has nor ignores them: {unknown}"));
        }
        Ok(())
    }
}

async fn list(sandbox: &Sandbox, folder: &[u8], descend: Descend, seen: &mut Vec<ListedPath>) -> Result<(), Error> {
    let mut listing = sandbox.list(Area::Workspace, folder, descend).await?;
    while let Some(entry) = listing.next().await.map_err(unusable)? {
        if seen.len() == MOST_ENTRIES {
            let why = format!("it has more than {MOST_ENTRIES} paths outside ignored folders");
            return Err(unusable(sandbox::Error::Refused(why)).into());
        }
        seen.push(entry);
    }
    Ok(())
}

fn unusable(error: sandbox::Error) -> sandbox::Error {
    match error {
        sandbox::Error::Refused(why) => {
            sandbox::Error::Unavailable(format!("the image's folder at `workdir` cannot be the workspace: {why}"))
        }
        other => other,
    }
}

fn rule_files(listing: &Listing) -> impl Iterator<Item = &TreeEntry> {
    let is_rules = |file: &&TreeEntry| path::names(&file.path).next_back() == Some(b".gitignore");
    listing.files().iter().filter(is_rules).filter(|file| file.mode != FileMode::Link)
}

/// A tree's `.gitignore` files, in a folder that holds no other file.
struct TreeRules {
    repo: Repo,
    root: PathBuf,
}

impl TreeRules {
    async fn of(tree: &Snapshot) -> Result<Self, Error> {
        let files: Vec<_> = rule_files(&tree.listing).collect();
        if files.iter().map(|file| file.size).sum::<u64>() > MOST_RULE_BYTES {
            return Err(Error::unsealable(format!(
                "the `.gitignore` files hold more than {} MiB",
                MOST_RULE_BYTES >> 20
            )));
        }
        let repo = tree.repo()?;
        let rules = Self { root: repo.file("rules"), repo };
        rules.make_folder(b"")?;
        let mut contents = ContentReader::start(&rules.repo, files.iter().copied())?;
        for file in files {
            rules.make_folder(path::folders(&file.path).next_back().unwrap_or_default())?;
            let copy = rules.root.join(path::native(&file.path));
            fs::write(copy, contents.whole(file).await?).map_err(git::Error::io("copy a `.gitignore`"))?;
        }
        contents.finish().await?;
        Ok(rules)
    }

    fn make_folder(&self, folder: &[u8]) -> Result<(), git::Error> {
        fs::create_dir_all(self.root.join(path::native(folder))).map_err(git::Error::io("copy a folder's name"))
    }

    async fn ignored(&self, entries: &[ListedPath]) -> Result<HashSet<Vec<u8>>, Error> {
        // A rule that ends in a slash matches only what git finds to be a folder.
        for folder in entries.iter().filter(|entry| entry.kind == FileKind::Folder) {
            self.make_folder(&folder.path)?;
        }
        let asked: Vec<_> = entries.iter().map(|entry| entry.path.as_slice()).collect();
        Ok(self.repo.ignored(&self.root, asked).await?)
    }
}
