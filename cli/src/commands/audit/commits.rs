//! `baton audit REV` and `A..B`: finds the commits that the argument names, and fetches their proofs.

use std::{env, fs, path::Path};

use baton_proto::{CommitId, log::LogKey};
use baton_trees::{clone::Repository, source};

use super::AuditArgs;
use crate::{
    audit::{self, CommitsAudit, ProblemCode},
    commands::{Context, trust},
    error::{Error, Exit, Kind, Result},
    show,
};

const UNSHALLOW: &str = "run `git fetch --unshallow`, or check out with `fetch-depth: 0`";

pub(super) struct NamedCommits {
    repository: Repository,
    /// The start of a range, which is not a part of it.
    from: Option<CommitId>,
    to: CommitId,
}

/// `None` if the argument is to be read as a bundle.
pub(super) async fn named(args: &AuditArgs) -> Result<Option<NamedCommits>> {
    let folder = env::current_dir().ok();
    let repository = folder.as_deref().and_then(Repository::around);
    let text = args.bundle.to_str().filter(|text| *text != "-");
    let is_file = args.bundle == Path::new("-") || fs::metadata(&args.bundle).is_ok_and(|found| !found.is_dir());
    let for_commits = args.offline || args.remote.is_some();
    let (Some(folder), Some(repository), Some(text)) = (folder, repository, text) else {
        if !is_file && !for_commits {
            let unread = fs::File::open(&args.bundle).err().map(Error::io(format!("read {}", args.bundle.display())));
            let hint =
                "to audit a run, name the bundle that `baton export` writes; to audit a commit, run this in a clone";
            return unread.map_or(Ok(None), |error| Err(error.hint(hint)));
        }
        return as_bundle(for_commits);
    };
    let ends = text.split_once("..").map_or_else(|| vec![text], |(from, to)| vec![from, to]);
    if is_file {
        // Whoever can commit can add a file with the name of a revision, and a sound bundle in it.
        let is_path = ["/", "./", "../"].iter().any(|start| text.starts_with(start));
        for end in ends.into_iter().filter(|end| !end.is_empty() && !is_path) {
            if source::find_commit(&folder, end).await.is_ok_and(|found| found.is_some()) {
                let error = Error::input(format!("{text:?} is a file, and also names commits"));
                return Err(error.hint("for the bundle, put ./ before its name; for commits, give their whole ids"));
            }
        }
        return as_bundle(for_commits);
    }
    if text.contains("...") {
        return Err(Error::input(format!("{text:?} is no file, and a range has two dots, as in main..topic")));
    }
    let mut commits = Vec::new();
    for end in ends {
        let revision = if end.is_empty() && !text.is_empty() { "HEAD" } else { end };
        let Some(commit) = source::find_commit(&folder, revision).await? else {
            let absent = format!("has no commit {revision:?}");
            if repository.is_shallow().await? {
                let message = format!("this clone is shallow and {absent}, and no bundle is at {text:?}");
                return Err(Error::new(Kind::Io, message).hint(UNSHALLOW));
            }
            let unread = fs::read(text).err().map(|cause| format!("cannot read {text}: {cause}; and "));
            let message = format!("{}this repository {absent}", unread.unwrap_or_default());
            return Err(Error::new(Kind::Io, message).hint("name a bundle, or fetch the commit first"));
        };
        commits.push(commit);
    }
    Ok(commits.pop().map(|to| NamedCommits { repository, from: commits.pop(), to }))
}

fn as_bundle(for_commits: bool) -> Result<Option<NamedCommits>> {
    if for_commits {
        return Err(Error::input("--remote and --offline are for commits of the repository in this folder"));
    }
    Ok(None)
}

pub(super) async fn audit(cx: &mut Context, args: &AuditArgs, named: NamedCommits, keys: &[LogKey]) -> Result<Exit> {
    if args.commit.is_some() || args.anchor.is_some() {
        let error = Error::input("--commit and --anchor are for a bundle, as a proof ends before its run does");
        return Err(error.hint("leave them out, or audit the run's bundle"));
    }
    let repository = &named.repository;
    if !args.offline {
        repository.fetch_proofs(&remote(repository, args.remote.as_deref()).await?).await?;
    }
    let audit = match Box::pin(audit_fetched(&named, args, keys)).await {
        Ok(audit) => audit,
        Err(error) if repository.is_shallow().await? => {
            return Err(lacking("is shallow, and lacks history", error).hint(UNSHALLOW));
        }
        Err(error) if repository.is_partial().await? => {
            return Err(lacking("is partial, and lacks old files", error).hint("clone without `--filter`"));
        }
        Err(error) => return Err(error),
    };
    cx.out.result(&audit, || show::audit::commits::render(&audit))?;
    if audit.problems.iter().any(|problem| problem.code == ProblemCode::UnknownKey) {
        trust::advise_on_keys(&args.key);
    }
    if args.offline && audit.problems.iter().any(|problem| problem.code == ProblemCode::NoProof) {
        crate::output::warn("nothing was fetched, so the remote may have proofs that this clone lacks");
    }
    Ok(if audit.ok { Exit::Success } else { Exit::Failed })
}

/// Git's own words name only the object that it missed.
fn lacking(what: &str, error: Error) -> Error {
    Error { message: format!("this clone {what} that the audit needs ({})", error.message), ..error }
}

async fn audit_fetched(named: &NamedCommits, args: &AuditArgs, keys: &[LogKey]) -> Result<CommitsAudit> {
    let NamedCommits { repository, from, to } = named;
    let scratch = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
    let objects = repository.objects(scratch.path()).await?;
    let commits = match (*from, &objects.commit(*to).await?.parents[..]) {
        // A merge is only as good as the commits that it brings in.
        (Some(from), _) | (None, &[from, _, ..]) => objects.range(from, *to).await?,
        (None, _) => vec![*to],
    };
    audit::audit_commits(&objects, &repository.proof_refs().await?, commits, keys, &args.allowed()).await
}

/// No error quotes `given`, which may be a URL with a password.
async fn remote(repository: &Repository, given: Option<&str>) -> Result<String> {
    let remotes = repository.remotes().await?;
    let wanted = match (given, &remotes[..]) {
        (Some(name), _) => name,
        (None, [only]) => only,
        (None, _) => "origin",
    };
    remotes.iter().find(|name| *name == wanted).cloned().ok_or_else(|| match remotes.is_empty() {
        true => Error::input("this repository has no remote to fetch proofs from")
            .hint("add one, or pass --offline to use the proofs that it has"),
        false => Error::input(format!("--remote must name one of this clone's remotes: {}", remotes.join(", "))),
    })
}
