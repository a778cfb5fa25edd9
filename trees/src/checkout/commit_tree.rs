//! A commit's tree as a source sees it: one folder in full, and of the folders around it only their entries.

use std::collections::{BTreeMap, HashSet};

use baton_proto::TreeId;

use crate::git::{Error, FileMode, Listing, MOST_FILES, ObjectId, Repo, TreeEntry, entries, path, too_many};

/// The files whose rules reach into a folder from above it.
const RULE_FILES: [&[u8]; 3] = [b".gitattributes", b".gitignore", b".lfsconfig"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitEntry {
    File(FileMode, ObjectId),
    Submodule(ObjectId),
    Folder(ObjectId),
}

pub(crate) struct CommitTree {
    /// The source's folder and a slash, or nothing for the root.
    prefix: Vec<u8>,
    /// By paths from the root. A folder is here only if it was not entered. Its path ends in a slash, which puts the
    /// map in the order of git's trees.
    entries: BTreeMap<Vec<u8>, CommitEntry>,
    /// The tree objects that were read.
    trees: Vec<ObjectId>,
}

impl CommitTree {
    pub async fn read(repo: &Repo, root: TreeId, folder: &[u8]) -> Result<Self, Error> {
        let mut tree = Self { prefix: slashed(folder), entries: BTreeMap::new(), trees: Vec::new() };
        let mut next = ObjectId(root.0);
        let mut above = Vec::new();
        for name in path::names(folder).filter(|name| !name.is_empty()) {
            tree.list(repo, next, &above, Depth::Entries).await?;
            above.extend(slashed(name));
            let Some(CommitEntry::Folder(inner)) = tree.entries.remove(&above) else { return Ok(tree) };
            next = inner;
        }
        tree.list(repo, next, &above, Depth::Whole).await.map(|()| tree)
    }

    async fn list(&mut self, repo: &Repo, id: ObjectId, prefix: &[u8], depth: Depth) -> Result<(), Error> {
        let git = repo.git("ls-tree").arg("-z");
        let git = if depth == Depth::Whole { git.args(["-r", "-t"]) } else { git };
        let mut git = git.arg(id.to_string()).spawn()?;
        self.trees.push(id);
        let mut record = Vec::new();
        while git.record(0, &mut record).await? {
            match parse(&record).ok_or_else(|| Error::unreadable("ls-tree"))? {
                (_, CommitEntry::Folder(id)) if depth == Depth::Whole => self.trees.push(id),
                (at, entry @ CommitEntry::Folder(_)) => drop(self.entries.insert([prefix, at, b"/"].concat(), entry)),
                (at, entry) => drop(self.entries.insert([prefix, at].concat(), entry)),
            }
            if self.entries.len().max(self.trees.len()) > 2 * MOST_FILES {
                return Err(too_many());
            }
        }
        git.finish().await
    }

    /// What the source's folder holds, by paths from that folder.
    pub fn inside(&self) -> impl Iterator<Item = (&[u8], CommitEntry)> {
        let from = self.entries.range(self.prefix.clone()..);
        from.map_while(|(at, entry)| Some((at.strip_prefix(self.prefix.as_slice())?, *entry)))
    }

    /// `at` is a path from the source's folder, as in [`Self::set`].
    pub fn get(&self, at: &[u8]) -> Option<CommitEntry> {
        self.entries.get(&[&self.prefix, at].concat()).copied()
    }

    /// The content of the regular file at this path.
    pub fn file(&self, at: &[u8]) -> Option<ObjectId> {
        self.get(at).and_then(regular)
    }

    /// The content of a regular file in the commit's root folder.
    pub fn root_file(&self, name: &[u8]) -> Option<ObjectId> {
        self.entries.get(name).copied().and_then(regular)
    }

    /// The submodule that has this path in it.
    pub fn submodule_around<'a>(&self, at: &'a [u8]) -> Option<&'a [u8]> {
        path::folders(at).find(|above| matches!(self.get(above), Some(CommitEntry::Submodule(_))))
    }

    /// Puts a file in the place of whatever was at or below the path, or with `None` removes the one entry.
    pub fn set(&mut self, at: &[u8], file: Option<(FileMode, ObjectId)>) {
        let at = [&self.prefix, at].concat();
        let Some((mode, id)) = file else {
            self.entries.remove(&at);
            return;
        };
        let below = self.entries.range(slashed(&at)..[&at[..], b"0"].concat());
        for inner in below.map(|(inner, _)| inner.clone()).collect::<Vec<_>>() {
            self.entries.remove(&inner);
        }
        self.entries.insert(at, CommitEntry::File(mode, id));
    }

    fn outer_rule_files(&self) -> impl Iterator<Item = (&[u8], ObjectId)> {
        let is_rule = |at: &[u8]| path::names(at).next_back().is_some_and(|name| RULE_FILES.contains(&name));
        let outer = self.entries.iter().filter(move |(at, _)| !at.starts_with(&self.prefix) && is_rule(at));
        outer.filter_map(|(at, entry)| Some((at.as_slice(), regular(*entry)?)))
    }

    /// The files of rules in the folders above the source's, by paths from the root.
    pub async fn outer_rules(&self, repo: &Repo) -> Result<Vec<TreeEntry>, Error> {
        let (paths, ids): (Vec<_>, Vec<_>) = self.outer_rule_files().unzip();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let files = entries(repo, ids).await?.into_iter().zip(paths);
        // A listing refuses a path that would leave the folder in which the files are written.
        Ok(Listing::new(files.map(|(file, at)| TreeEntry { path: at.into(), ..file }).collect())?.files().to_vec())
    }

    /// The objects that a source's pack needs, so that this tree and its outer rules can be read again.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.trees.iter().copied().chain(self.outer_rule_files().map(|(_, id)| id))
    }

    /// Stores the tree objects that are new, and gives the root.
    pub fn write(&self, repo: &Repo) -> Result<TreeId, Error> {
        let entries: Vec<_> = self.entries.iter().map(|(at, entry)| (at.as_slice(), *entry)).collect();
        write_folder(repo, &self.trees.iter().copied().collect(), &entries, 0).map(TreeId::from)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Entries,
    Whole,
}

fn slashed(folder: &[u8]) -> Vec<u8> {
    if folder.is_empty() { Vec::new() } else { [folder, b"/"].concat() }
}

fn regular(entry: CommitEntry) -> Option<ObjectId> {
    match entry {
        CommitEntry::File(FileMode::File | FileMode::Executable, id) => Some(id),
        _ => None,
    }
}

/// Reads `MODE TYPE ID<tab>PATH`.
fn parse(record: &[u8]) -> Option<(&[u8], CommitEntry)> {
    let (fields, at) = record.split_at(record.iter().position(|&byte| byte == b'\t')?);
    let mut fields = fields.split(|&byte| byte == b' ');
    let mode = fields.next()?;
    let id = ObjectId::parse(fields.nth(1)?)?;
    let entry = match mode {
        b"040000" => CommitEntry::Folder(id),
        b"160000" => CommitEntry::Submodule(id),
        mode => CommitEntry::File(FileMode::parse(mode)?, id),
    };
    Some((&at[1..], entry))
}

/// The entries' paths share their first `start` bytes, which name the folder.
fn write_folder(
    repo: &Repo,
    stored: &HashSet<ObjectId>,
    mut entries: &[(&[u8], CommitEntry)],
    start: usize,
) -> Result<ObjectId, Error> {
    let mut body = Vec::new();
    while let Some(&(at, mut entry)) = entries.first() {
        let name = path::names(&at[start..]).next().unwrap_or_default();
        let end = start + name.len() + 1;
        let mut count = 1;
        if end < at.len() {
            count = entries.partition_point(|(other, _)| other.starts_with(&at[..end]));
            entry = CommitEntry::Folder(write_folder(repo, stored, &entries[..count], end)?);
        }
        let (mode, id) = match entry {
            CommitEntry::File(mode, id) => (mode.octal(), id),
            CommitEntry::Submodule(id) => (&b"160000"[..], id),
            CommitEntry::Folder(id) => (&b"40000"[..], id),
        };
        body.extend([mode, b" ", name, b"\0", &id.0].concat());
        entries = &entries[count..];
    }
    let id = ObjectId::of("tree", &body);
    if stored.contains(&id) { Ok(id) } else { repo.store("tree", &body) }
}
