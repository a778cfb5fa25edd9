//! Audits commits of a clone: finds the proofs that cover each, and holds it to them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use baton_backends::cores;
use baton_proto::{Caveat, CaveatCode, CommitId, log::LogKey};
use baton_trees::{
    clone::{Commit, Objects, ProofIndex, ProofRefs},
    git::{ObjectId, Paths},
};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde::Serialize;
use tokio::sync::OnceCell;

use super::{
    MOST_AT_ONCE, Problem, ProofSummary,
    problem::ProblemCode,
    proof::{self, AuditedProof},
};
use crate::error::Result;

#[derive(Serialize)]
pub struct CommitsAudit {
    pub ok: bool,
    pub problems: Vec<Problem>,
    /// All of them, whether or not they are allowed.
    pub caveats: Vec<CommitCaveat>,
    pub summary: CommitsSummary,
}

#[derive(Serialize)]
pub struct CommitCaveat {
    pub commit: CommitId,
    #[serde(flatten)]
    pub caveat: Caveat,
}

#[derive(Serialize)]
pub struct CommitsSummary {
    /// Each after its parents.
    pub commits: Vec<CommitAccount>,
    /// The codes of the caveats that the reader accepts.
    pub allowed: BTreeSet<CaveatCode>,
}

#[derive(Serialize)]
pub struct CommitAccount {
    pub commit: CommitId,
    pub subject: String,
    pub ok: bool,
    /// Null if nothing covers the commit.
    pub matched: Option<Match>,
    /// Oldest first. A merge has none of its own.
    pub proofs: Vec<Arc<ProofSummary>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Match {
    /// It is the commit that was pushed.
    Id,
    /// It has the parent tree of the first proved commit, and the tree of the last.
    Trees,
    /// It makes their change on another tree.
    Patch,
    /// It adds nothing to the clean merge of its parents.
    Merge,
}

/// How good a proof is, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    NotIntact,
    HasProblems,
    HasCaveats,
    Passes,
}

/// The proofs that may cover one commit.
struct Cover<'a> {
    how: Match,
    proofs: Vec<(CommitId, &'a AuditedProof)>,
    /// That of the worst.
    standing: Standing,
}

#[derive(Default)]
struct Verdict {
    matched: Option<Match>,
    proofs: Vec<Arc<ProofSummary>>,
    problems: Vec<Problem>,
    caveats: Vec<Caveat>,
}

struct CommitAuditor<'a> {
    objects: &'a Objects,
    refs: &'a ProofRefs,
    keys: &'a [LogKey],
    allowed: &'a [CaveatCode],
    /// Only a commit that has no proof of its own needs it.
    index: OnceCell<ProofIndex>,
    audited: HashMap<CommitId, (ObjectId, OnceCell<AuditedProof>)>,
}

pub async fn audit_commits(
    objects: &Objects,
    refs: &ProofRefs,
    commits: Vec<CommitId>,
    keys: &[LogKey],
    allowed: &[CaveatCode],
) -> Result<CommitsAudit> {
    let audited = refs.iter().map(|(&commit, &target)| (commit, (target, OnceCell::new()))).collect();
    let auditor = CommitAuditor { objects, refs, keys, allowed, index: OnceCell::new(), audited };
    let audits = stream::iter(commits).map(|id| Box::pin(auditor.commit(id)));
    let mut audits = audits.buffered((2 * cores()).min(MOST_AT_ONCE));
    let mut problems = Vec::new();
    let mut caveats = Vec::new();
    let mut commits = Vec::new();
    while let Some((Commit { id, subject, .. }, verdict)) = audits.try_next().await? {
        let ok = verdict.problems.is_empty() && auditor.allows(&verdict.caveats);
        problems.extend(verdict.problems.into_iter().map(|problem| Problem { commit: Some(id), ..problem }));
        caveats.extend(verdict.caveats.into_iter().map(|caveat| CommitCaveat { commit: id, caveat }));
        commits.push(CommitAccount { commit: id, subject, ok, matched: verdict.matched, proofs: verdict.proofs });
    }
    if commits.iter().all(|commit| commit.matched == Some(Match::Merge)) {
        let but = if commits.is_empty() { "" } else { " but merges" };
        let message = format!("the range has no commit{but}, so nothing is proved; in A..B, B is the newer one");
        problems.push(Problem::of_bundle(ProblemCode::NoCommits, message));
    }
    let ok = problems.is_empty() && commits.iter().all(|commit| commit.ok);
    let summary = CommitsSummary { commits, allowed: allowed.iter().copied().collect() };
    Ok(CommitsAudit { ok, problems, caveats, summary })
}

fn unproved(why: impl ToString) -> Verdict {
    Verdict { problems: vec![Problem::of_bundle(ProblemCode::NoProof, why)], ..Verdict::default() }
}

fn rebased(message: &str) -> Caveat {
    Caveat { code: CaveatCode::Rebased, node: None, message: message.to_owned() }
}

impl CommitAuditor<'_> {
    fn allows(&self, caveats: &[Caveat]) -> bool {
        caveats.iter().all(|caveat| self.allowed.contains(&caveat.code))
    }

    async fn commit(&self, id: CommitId) -> Result<(Commit, Verdict)> {
        let commit = self.objects.commit(id).await?;
        let verdict = match &commit.parents[..] {
            [] => unproved("it has no parent, and Baton pushes no such commit"),
            [parent] => self.verdict(self.best_cover(&commit, *parent).await?),
            [first, others @ ..] => self.merge(&commit, *first, others).await?,
        };
        Ok((commit, verdict))
    }

    async fn merge(&self, commit: &Commit, first: CommitId, others: &[CommitId]) -> Result<Verdict> {
        let Some(clean) = self.objects.clean_merge(first, others).await? else {
            return Ok(unproved("its parents do not merge cleanly, and no proof covers how the conflict was settled"));
        };
        if clean != commit.tree {
            let paths: Paths = self.objects.changed_paths(clean, commit.tree).await?.iter().collect();
            return Ok(unproved(format!("it differs from the clean merge of its parents, at {paths}")));
        }
        let mut is_new_tree = true;
        for &parent in &commit.parents {
            is_new_tree &= self.objects.commit(parent).await?.tree != commit.tree;
        }
        let caveat = is_new_tree.then(|| rebased("it joins changes from both sides, and no check ran on that tree"));
        Ok(Verdict { matched: Some(Match::Merge), caveats: Vec::from_iter(caveat), ..Verdict::default() })
    }

    /// A proof that fails is set aside and the search goes on, so that no ref can hide a sound proof.
    async fn best_cover(&self, commit: &Commit, parent: CommitId) -> Result<Option<Cover<'_>>> {
        let mut refused = HashSet::new();
        let mut best: Option<Cover<'_>> = None;
        for how in [Match::Id, Match::Trees, Match::Patch] {
            while let Some(chain) = self.candidate(how, commit, parent, &refused).await? {
                let mut proofs = Vec::new();
                for proved in chain {
                    proofs.extend(self.proof(proved).await?.map(|proof| (proved, proof)));
                }
                let Some(standing) = proofs.iter().map(|(_, proof)| self.standing(proof)).min() else { break };
                refused.extend(proofs.iter().filter(|(_, it)| self.standing(it) == standing).map(|(id, _)| *id));
                if best.as_ref().is_none_or(|best| best.standing < standing) {
                    best = Some(Cover { how, proofs, standing });
                }
                if standing == Standing::Passes {
                    break;
                }
            }
            if best.as_ref().is_some_and(|best| best.standing > Standing::NotIntact) {
                break;
            }
        }
        Ok(best)
    }

    async fn candidate(
        &self,
        how: Match,
        commit: &Commit,
        parent: CommitId,
        refused: &HashSet<CommitId>,
    ) -> Result<Option<Vec<CommitId>>> {
        if how == Match::Id {
            return Ok((self.refs.contains_key(&commit.id) && !refused.contains(&commit.id)).then(|| vec![commit.id]));
        }
        let from = self.objects.commit(parent).await?.tree;
        if from == commit.tree {
            return Ok(None);
        }
        let index = self.index.get_or_try_init(|| ProofIndex::build(self.objects, self.refs)).await?;
        if how == Match::Trees {
            return Ok(index.squashed(from, commit.tree, refused));
        }
        Ok(index.rebased(self.objects, from, commit.tree, refused).await?)
    }

    async fn proof(&self, commit: CommitId) -> Result<Option<&AuditedProof>> {
        let Some((target, audited)) = self.audited.get(&commit) else { return Ok(None) };
        audited.get_or_try_init(|| Box::pin(proof::audit(self.objects, self.keys, commit, *target))).await.map(Some)
    }

    fn standing(&self, proof: &AuditedProof) -> Standing {
        match proof {
            AuditedProof { summary: None, .. } => Standing::NotIntact,
            _ if !proof.problems.is_empty() => Standing::HasProblems,
            _ if !self.allows(&proof.caveats) => Standing::HasCaveats,
            _ => Standing::Passes,
        }
    }

    fn verdict(&self, cover: Option<Cover<'_>>) -> Verdict {
        let Some(Cover { how, proofs, standing }) = cover else {
            return unproved(match self.refs.len() {
                0 => "the repository has no proofs at all; a connector pushes them if it has `publish_proof = true`",
                _ => "no proof has its id, its trees or its patch",
            });
        };
        let mut verdict = match standing {
            Standing::NotIntact => unproved("no proof that is intact has its id, its trees or its patch"),
            _ => Verdict { matched: Some(how), ..Verdict::default() },
        };
        for (proved, proof) in &proofs {
            let about = |message: &str| match how {
                Match::Id => message.to_owned(),
                _ => format!("in the proof of {proved}: {message}"),
            };
            verdict
                .problems
                .extend(proof.problems.iter().map(|it| Problem { message: about(&it.message), ..it.clone() }));
            if verdict.matched.is_some() {
                let message = |it: &Caveat| if proofs.len() > 1 { about(&it.message) } else { it.message.clone() };
                verdict.caveats.extend(proof.caveats.iter().map(|it| Caveat { message: message(it), ..it.clone() }));
                verdict.proofs.extend(proof.summary.clone());
            }
        }
        if verdict.matched == Some(Match::Patch) {
            verdict.caveats.push(rebased("it makes a proved change on another tree than the one that was checked"));
        }
        verdict
    }
}
