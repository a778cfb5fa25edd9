//! Chooses the commits that lie within a depth of one commit.

use std::collections::{HashMap, HashSet};

use baton_proto::HistoryDepth;

use crate::git::{Error, ObjectId, Repo};

pub(super) struct Ancestors {
    /// The chosen commits, nearest first.
    pub commits: Vec<ObjectId>,
    /// Those of them that have a parent which is not chosen.
    pub shallow: Vec<ObjectId>,
    /// Whether the repository ends before the depth does.
    pub is_cut_short: bool,
    /// When the first commit was made, in seconds.
    pub time: u64,
    chosen: HashSet<ObjectId>,
    parents: HashMap<ObjectId, Vec<ObjectId>>,
}

impl Ancestors {
    /// `ends` are the commits whose parents the repository lacks, which its file `shallow` must name too.
    pub async fn of(repo: &Repo, head: ObjectId, depth: HistoryDepth, ends: &HashSet<ObjectId>) -> Result<Self, Error> {
        let (parents, time) = graph(repo, head).await?;
        let mut commits = vec![head];
        let mut chosen = HashSet::from([head]);
        let mut is_cut_short = false;
        let mut generation = 0..1;
        let mut reached = 1;
        while !generation.is_empty() && depth != HistoryDepth::Commits(reached) {
            for at in generation.clone() {
                let commit = commits[at];
                is_cut_short |= ends.contains(&commit);
                commits.extend(parents.get(&commit).into_iter().flatten().filter(|parent| chosen.insert(**parent)));
            }
            generation = generation.end..commits.len();
            reached += 1;
        }
        let loses_parent = |commit: &&ObjectId| {
            ends.contains(commit) || parents.get(commit).into_iter().flatten().any(|parent| !chosen.contains(parent))
        };
        let shallow = commits.iter().filter(loses_parent).copied().collect();
        Ok(Self { commits, shallow, is_cut_short, time, chosen, parents })
    }

    pub fn has(&self, commit: ObjectId) -> bool {
        self.chosen.contains(&commit)
    }

    /// Whether a greater depth could choose the commit.
    pub fn could_have(&self, commit: ObjectId) -> bool {
        self.parents.contains_key(&commit)
    }
}

/// The parents of `head` and of each of its ancestors, and the time of `head`.
async fn graph(repo: &Repo, head: ObjectId) -> Result<(HashMap<ObjectId, Vec<ObjectId>>, u64), Error> {
    let git = repo.git("rev-list").env("GIT_FLUSH", "0").args(["--timestamp", "--parents", &head.to_string()]);
    let mut git = git.spawn()?;
    let mut parents = HashMap::new();
    let mut head_time = None;
    let mut line = Vec::new();
    while git.record(b'\n', &mut line).await? {
        let mut fields = line.split(|&byte| byte == b' ');
        let time = fields.next().and_then(|time| str::from_utf8(time).ok()?.parse::<u64>().ok());
        head_time = head_time.or(time);
        let ids: Option<Vec<_>> = fields.map(ObjectId::parse).collect();
        let Some([commit, rest @ ..]) = ids.as_deref() else { return Err(Error::unreadable("rev-list")) };
        parents.insert(*commit, rest.to_vec());
    }
    git.finish().await?;
    Ok((parents, head_time.unwrap_or(0)))
}
