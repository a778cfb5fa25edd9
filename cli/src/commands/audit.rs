//! `baton audit`: whether a bundle, or the proof of each commit, is intact, true to itself, and the record of work that
//! succeeded.

mod commits;

use std::{env, path::PathBuf, str::FromStr};

use baton_backends::Anchors;
use baton_proto::{
    CaveatCode, CommitId,
    verify::{CommitPrefix, Trust, Verifier},
};
use baton_trees::source;
use clap::Args;

use super::{Context, trust};
use crate::{
    audit, bundle_file,
    error::{Error, Exit, Result},
    show,
};

#[derive(Args)]
pub struct AuditArgs {
    /// A bundle, or `-` for stdin; or a commit or a range A..B of the repository in this folder
    #[arg(value_name = "BUNDLE|REV|A..B")]
    bundle: PathBuf,
    /// With a bundle: a commit that the run must have pushed: its id, or a revision of the repository in this folder. Other work of
    /// the run may then have failed
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    /// A key to trust, as `baton key` prints it, or a file of keys; may be repeated [default: the local keys]
    #[arg(long)]
    key: Vec<String>,
    /// Accept the caveats with this code; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    allow: Vec<Allowed>,
    /// With a bundle: also read the run's anchor from this bucket: https://HOST/BUCKET/PREFIX or s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    anchor: Option<String>,
    /// With commits: the remote to fetch their proofs from [default: origin, or the only one]
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// With commits: fetch nothing, and use the proofs that this clone has
    #[arg(long, conflicts_with = "remote")]
    offline: bool,
}

/// An empty value allows nothing, so that a script's list of codes may be empty.
#[derive(Clone)]
struct Allowed(Option<CaveatCode>);

impl FromStr for Allowed {
    type Err = <CaveatCode as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Some(text).filter(|text| !text.is_empty()).map(str::parse).transpose().map(Self)
    }
}

impl AuditArgs {
    fn allowed(&self) -> Vec<CaveatCode> {
        self.allow.iter().filter_map(|allowed| allowed.0).collect()
    }
}

pub(super) async fn audit(cx: &mut Context, args: &AuditArgs) -> Result<Exit> {
    let trusted = trust::trusted(cx, &args.key)?;
    if let Some(named) = commits::named(args).await? {
        return commits::audit(cx, args, named, &trusted).await;
    }
    let commit = match &args.commit {
        Some(revision) => Some(find_commit(revision).await?),
        None => None,
    };
    let anchors = match &args.anchor {
        Some(url) => Some(Anchors::open(url, &cx.settings()?.s3_client).await?),
        None => None,
    };
    let verifier = Verifier::trusting(Trust::Keys(trusted)).requiring(commit).keeping_attempts();
    let (report, bundle) = bundle_file::open(&args.bundle, verifier, anchors).await?;
    let audit = audit::audit(&report, bundle, &args.allowed()).await?;
    cx.out.result(&audit, || show::audit::render(&audit))?;
    trust::advise_on_unknown_key(&args.key, &report);
    Ok(if audit.ok { Exit::Success } else { Exit::Failed })
}

/// The repository is asked first, because it gives the whole id: anyone can make a commit with a given short one.
async fn find_commit(revision: &str) -> Result<CommitPrefix> {
    if let Ok(commit) = revision.parse::<CommitId>() {
        return Ok(commit.into());
    }
    let folder = env::current_dir().map_err(Error::io("find the current folder"))?;
    if let Some(commit) = source::find_commit(&folder, revision).await? {
        return Ok(commit.into());
    }
    revision.parse().map_err(|not_an_id| {
        Error::input(format!("--commit: {revision:?} names no commit of a repository in this folder, and {not_an_id}"))
            .hint("give the whole id, or fetch the commit first")
    })
}
