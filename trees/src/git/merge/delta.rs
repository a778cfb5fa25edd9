//! What differs between the trees of many pairs, from one git process.

use std::collections::{HashMap, HashSet};

use baton_proto::TreeId;

use crate::git::{Error, FileMode, ObjectId, Repo};

/// The tree before a change, and the tree after it.
pub(super) type TreePair = (TreeId, TreeId);

/// Past this many changes, the pairs that are left wait for another call.
const MOST_CHANGES: usize = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PathState {
    Nothing,
    File(FileMode, ObjectId),
    Folder(ObjectId),
}

/// What happened at one path. A file that becomes a folder is two changes.
#[derive(Debug)]
pub(super) struct PathChange {
    pub path: Vec<u8>,
    pub before: PathState,
    pub after: PathState,
}

impl PathChange {
    pub fn is_file(&self) -> bool {
        self.files().next().is_some()
    }

    pub fn files(&self) -> impl Iterator<Item = ObjectId> + use<> {
        [self.before, self.after].into_iter().filter_map(|state| match state {
            PathState::File(_, id) => Some(id),
            PathState::Nothing | PathState::Folder(_) => None,
        })
    }
}

/// The changes of each pair. The result has the first pair, and all the others unless their changes are very many.
pub(super) async fn between(
    repo: &Repo,
    pairs: impl IntoIterator<Item = TreePair>,
) -> Result<HashMap<TreePair, Vec<PathChange>>, Error> {
    let mut seen = HashSet::new();
    let pairs: Vec<TreePair> = pairs.into_iter().filter(|pair| seen.insert(*pair)).collect();
    let line = |(from, to): &TreePair| format!("{from} {to}\n");
    let git = repo.git("diff-tree").args(["--stdin", "-r", "-t", "-z", "--raw", "--no-renames", "--no-abbrev"]);
    let mut git = git.input(pairs.iter().map(line).collect::<String>().into_bytes()).spawn()?;
    let mut deltas = HashMap::new();
    let mut record = Vec::new();
    let mut total = 0;
    for pair in pairs {
        // Git repeats each pair, and passes over one that names a tree which it lacks.
        if !git.record(b'\n', &mut record).await? {
            git.finish().await?;
        }
        if record != line(&pair).trim_end().as_bytes() {
            return Err(Error::Corrupt(format!("the stored packs do not hold trees {} and {}", pair.0, pair.1)));
        }
        let mut changes = Vec::new();
        while git.peek().await?.first() == Some(&b':') {
            git.record(0, &mut record).await?;
            let (before, after) = sides(&record).ok_or_else(|| Error::unreadable("diff-tree"))?;
            git.record(0, &mut record).await?;
            changes.push(PathChange { path: record.clone(), before, after });
        }
        total += changes.len();
        // Only what follows shows that this list was not cut short.
        let is_whole = !git.peek().await?.is_empty();
        deltas.insert(pair, changes);
        if total > MOST_CHANGES && is_whole {
            return Ok(deltas);
        }
    }
    git.finish().await.map(|()| deltas)
}

fn sides(record: &[u8]) -> Option<(PathState, PathState)> {
    let fields: Vec<&[u8]> = record.get(1..)?.split(|&byte| byte == b' ').collect();
    let state = |mode: &[u8], id: &[u8]| match mode {
        b"000000" => Some(PathState::Nothing),
        b"040000" => ObjectId::parse(id).map(PathState::Folder),
        _ => Some(PathState::File(FileMode::parse(mode)?, ObjectId::parse(id)?)),
    };
    let [mode_before, mode_after, before, after, _] = fields[..] else { return None };
    state(mode_before, before).zip(state(mode_after, after))
}
