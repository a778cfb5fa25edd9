//! Finds which of the files in a sandbox's workspace belong to the result tree.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::PathBuf,
};

use baton_trees::git::{self, MOST_FILES, Repo, TreeEntry, path};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncReadExt;

use super::{Error, Workspace, roots::Roots, transfer::next_file};
use crate::sandbox::{Area, Descend, FileKind, FolderListing, ListedPath, Sandbox};

/// The most paths in a workspace. Ignored paths count too, but not what lies in an ignored folder, which is never
/// entered.
const MOST_ENTRIES: usize = 2 * MOST_FILES;
const MOST_RULE_BYTES: u64 = 16 << 20;
/// How many new folders are listed at a time.
const LISTINGS: usize = 8;

pub(super) struct Survey {
    /// The files and links of the result tree, but for the next.
    pub taken: Vec<ListedPath>,
    /// Those in folders that are as the sandbox's layer has them.
    pub untouched: Vec<TreeEntry>,
    /// The new paths that are ignored.
    pub ignored: Roots,
}

impl Survey {
    pub(super) fn paths(&self) -> HashSet<&[u8]> {
        let untouched = self.untouched.iter().map(|file| &*file.path);
        self.taken.iter().map(|file| file.path.as_slice()).chain(untouched).collect()
    }
}

impl Workspace {
    /// Lists the tree's own folders at once, then new ones a level at a time, asking git which entries of each level
    /// are ignored.
    pub(super) async fn survey(&self, sandbox: &Sandbox) -> Result<Survey, Error> {
        let files = self.snapshots().into_iter().flat_map(|snapshot| snapshot.listing.files());
        let mut known = HashSet::new();
        for file in files {
            // Innermost first: once one is known, so are those above it.
            let _ = path::folders(&file.path).rev().all(|folder| known.insert(folder));
        }
        let only = Descend::Only(known.iter().map(|folder| folder.to_vec()).collect());
        // What stayed from the image joins the tree if the node has changed the rule that ignored it.
        let above_images = self.from_image.iter().flat_map(path::folders).map(<[u8]>::to_vec);
        let above_images = Vec::from_iter(above_images.collect::<HashSet<_>>());
        let mut level = collect(sandbox.list_touched(b"", only, above_images).await?).await?;
        let mut taken = Vec::new();
        let mut untouched = Vec::new();
        let mut left_out = Vec::new();
        let mut rules = IgnoreRules::default();
        let mut seen = level.len();
        while !level.is_empty() {
            let mut new = Vec::new();
            for entry in level {
                let name = path::names(&entry.path).next_back().unwrap_or_default();
                if let (b".gitignore", FileKind::File { size, .. }) = (name, &entry.kind) {
                    rules.unread.insert(path::folders(&entry.path).next_back().unwrap_or_default().to_vec(), *size);
                }
                match entry.kind {
                    FileKind::Untouched => untouched.extend_from_slice(self.staged.1.listing.below(&entry.path)),
                    FileKind::Folder if known.contains(entry.path.as_slice()) => {}
                    FileKind::File { .. } | FileKind::Symlink { .. } | FileKind::Other if self.tracks(&entry.path) => {
                        taken.push(entry)
                    }
                    _ if name == b".git" || self.is_link(&entry.path) || self.outside.covers(&entry.path) => {}
                    _ => new.push(entry),
                }
            }
            let ignored = rules.ignored(self, sandbox, &new).await?;
            new.retain(|entry| !ignored.contains(&entry.path));
            left_out.extend(ignored);
            let (folders, files): (Vec<_>, Vec<_>) = new.into_iter().partition(|entry| entry.kind == FileKind::Folder);
            taken.extend(files);

            level = Vec::new();
            let listings: Vec<_> = folders.into_iter().map(|folder| folder.path).collect();
            let mut listings = stream::iter(listings).map(|folder| list(sandbox, folder)).buffered(LISTINGS).boxed();
            while let Some(entries) = listings.try_next().await? {
                seen += entries.len();
                if seen > MOST_ENTRIES {
                    return Err(too_many());
                }
                level.extend(entries);
            }
        }
        Ok(Survey { taken, untouched, ignored: left_out.into_iter().collect() })
    }
}

async fn list(sandbox: &Sandbox, folder: Vec<u8>) -> Result<Vec<ListedPath>, Error> {
    collect(sandbox.list(Area::Workspace, &folder, Descend::No).await?).await
}

async fn collect(mut listing: FolderListing) -> Result<Vec<ListedPath>, Error> {
    let mut entries = Vec::new();
    while let Some(entry) = listing.next().await? {
        if entries.len() == MOST_ENTRIES {
            return Err(too_many());
        }
        entries.push(entry);
    }
    Ok(entries)
}

fn too_many() -> Error {
    Error::unsealable(format!(
        "the workspace has more than {MOST_ENTRIES} paths outside ignored folders: ignore or remove those that are generated"
    ))
}

/// The `.gitignore` files that the node left. Those that matter are copied to a folder that holds nothing else.
#[derive(Default)]
struct IgnoreRules {
    /// The size of each `.gitignore` that has not been copied, by its folder.
    unread: HashMap<Vec<u8>, u64>,
    bytes: u64,
    copy: Option<(Repo, PathBuf)>,
}

impl IgnoreRules {
    async fn ignored(
        &mut self,
        workspace: &Workspace,
        sandbox: &Sandbox,
        new: &[ListedPath],
    ) -> Result<HashSet<Vec<u8>>, Error> {
        let mut wanted = Vec::new();
        for above in new.iter().flat_map(|entry| path::folders(&entry.path).chain([&b""[..]])) {
            wanted.extend(self.unread.remove_entry(above));
        }
        if self.copy.is_none() && !wanted.is_empty() {
            let repo = Repo::new(&workspace.staged.1.scratch, [])?;
            let root = repo.file("rules");
            self.copy = Some((repo, root));
        }
        let Some((repo, root)) = &self.copy else { return Ok(HashSet::new()) };
        let make = |folder: &[u8]| {
            if folder.len() > path::LONGEST {
                return Err(Error::unsealable(format!(
                    "{} has a path longer than {} bytes",
                    path::show(folder),
                    path::LONGEST
                )));
            }
            let copy = root.join(path::native(folder));
            Ok(fs::create_dir_all(&copy).map(|()| copy).map_err(git::Error::io("copy a folder's name"))?)
        };

        let paths = wanted.iter().map(|(folder, _)| path::join(folder, b".gitignore")).collect();
        let mut reader = sandbox.read(Area::Workspace, paths)?;
        for (folder, size) in &wanted {
            self.bytes = self.bytes.saturating_add(*size);
            if self.bytes > MOST_RULE_BYTES {
                return Err(Error::unsealable(format!(
                    "the `.gitignore` files hold more than {} MiB",
                    MOST_RULE_BYTES >> 20
                )));
            }
            let mut rules = Vec::new();
            next_file(&mut reader, *size).await?.read_to_end(&mut rules).await.map_err(Error::lost)?;
            fs::write(make(folder)?.join(".gitignore"), rules).map_err(git::Error::io("copy a `.gitignore`"))?;
        }
        // A rule that ends in a slash matches only what git finds to be a folder.
        for folder in new.iter().filter(|entry| entry.kind == FileKind::Folder) {
            make(&folder.path)?;
        }
        let asked: Vec<_> = new.iter().map(|entry| entry.path.as_slice()).collect();
        Ok(repo.ignored(root, asked).await?)
    }
}
