//! What differs between the trees of many pairs, from one git process.

use std::collections::{HashMap, HashSet};

use baton_proto::TreeId;

use crate::git::{Error, Mode, ObjectId, Repo};

/// From, and to.
pub(super) type Pair = (TreeId, TreeId);

/// Past this many, the pairs that are left wait for another call.
const MOST_CHANGES: usize = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Thing {
    Nothing,
    File(Mode, ObjectId),
    Folder(ObjectId),
}

/// A file that becomes a folder is two changes.
#[derive(Debug)]
pub(super) struct Change {
    pub path: Vec<u8>,
    pub before: Thing,
    pub after: Thing,
}

impl Change {
    pub fn is_file(&self) -> bool {
        matches!(self.before, Thing::File(..)) || matches!(self.after, Thing::File(..))
    }
}

/// It holds the first pair, and all the others unless they are very large.
pub(super) async fn between(
    repo: &Repo,
    pairs: impl IntoIterator<Item = Pair>,
) -> Result<HashMap<Pair, Vec<Change>>, Error> {
    let mut seen = HashSet::new();
    let pairs: Vec<Pair> = pairs.into_iter().filter(|pair| seen.insert(*pair)).collect();
    let line = |(from, to): &Pair| format!("{from} {to}\n");
    let git = repo.git("diff-tree").args(["--stdin", "-r", "-t", "-z", "--raw", "--no-renames", "--no-abbrev"]);
    let mut git = git.input(pairs.iter().map(line).collect::<String>().into_bytes()).spawn()?;
    let (mut deltas, mut record, mut total) = (HashMap::new(), Vec::new(), 0);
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
            changes.push(Change { path: record.clone(), before, after });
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

fn sides(record: &[u8]) -> Option<(Thing, Thing)> {
    let fields: Vec<&[u8]> = record.get(1..)?.split(|&byte| byte == b' ').collect();
    let thing = |mode: &[u8], id: &[u8]| match mode {
        b"000000" => Some(Thing::Nothing),
        b"040000" => ObjectId::parse(id).map(Thing::Folder),
        _ => Some(Thing::File(Mode::parse(mode)?, ObjectId::parse(id)?)),
    };
    let [mode_before, mode_after, before, after, _] = fields[..] else { return None };
    thing(mode_before, before).zip(thing(mode_after, after))
}
