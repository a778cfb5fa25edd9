//! `baton apply`: merges a node's change into the user's own files.

use std::{cmp::Reverse, env, fs, path::PathBuf};

use baton_proto::{RunId, text};
use baton_trees::{
    git::{Paths, path},
    source::{Applied, Conflict, NodeChange},
};
use clap::Args;
use serde_json::json;

use super::{Context, from_bundle::BundleKey, names::NodeName, products::FetchedTree};
use crate::{
    error::{Error, Exit, Result},
    output, show,
    source_origin::SourceOrigin,
};

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    node: NodeName,
    /// The folder that stands for the source. The default is the one around or below the current folder that does
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    #[command(flatten)]
    key: BundleKey,
}

pub(super) async fn apply(cx: &mut Context, args: &Apply) -> Result<Exit> {
    args.key.open(cx, &args.node.run).await?;
    let found = args.node.find(cx).await?;
    let fetched = FetchedTree::tree(cx, &found).await?;
    let change = NodeChange::open(&found.detail.source, &fetched.tree, fetched.packs()).await?;
    let folder = match &args.into {
        Some(folder) => folder.clone(),
        None => find_folder(cx, &found.run, &change)?,
    };
    let applied = change.apply(&folder).await?;

    if !applied.ignored.is_empty() {
        let paths: Paths = applied.ignored.iter().collect();
        output::warn(format_args!("these new files are ignored here, so they need `git add --force`: {paths}"));
    }
    let lossy = |at: &Vec<u8>| String::from_utf8_lossy(at).into_owned();
    let conflicts = applied.conflicts.iter().map(|(at, why)| json!({"path": lossy(at), "reason": why.to_string()}));
    let folder = folder.display().to_string();
    let result = json!({
        "tree": fetched.tree.id,
        "path": folder,
        "changed": Vec::from_iter(applied.changed.iter().map(lossy)),
        "conflicts": Vec::from_iter(conflicts),
    });
    cx.out.result(&result, || describe(&applied, &text::line(&folder)))?;
    if applied.conflicts.values().any(|conflict| *conflict != Conflict::Marked) {
        output::note("where there are no markers, your version is untouched; `baton checkout` gives the node's");
    }
    Ok(if applied.conflicts.is_empty() { Exit::Success } else { Exit::Failed })
}

/// The folder that the run was sealed from, unless the user is in another copy of the source.
fn find_folder(cx: &mut Context, run: &RunId, change: &NodeChange) -> Result<PathBuf> {
    let current = env::current_dir().map_err(Error::io("find the current folder"))?;
    let top = current.ancestors().find(|folder| folder.join(".git").exists());
    let sealed = match SourceOrigin::recall(cx.settings()?, run) {
        Some(SourceOrigin::Folder { path, .. }) => fs::canonicalize(path).ok(),
        _ => None,
    };
    // Nothing is written outside the user's repository, or far from where they stand, unless they say so.
    let is_near = |sealed: &PathBuf| match top {
        Some(top) => sealed.starts_with(top),
        None => sealed.starts_with(&current) || current.starts_with(sealed),
    };
    let around = current.ancestors().take_while(|folder| folder.starts_with(top.unwrap_or(&current)));
    let copies = around.filter_map(|folder| Some((Reverse(change.likeness(folder)?), folder)));
    let best = || copies.min_by_key(|(likeness, _)| *likeness).map(|(_, folder)| folder.to_owned());
    sealed.filter(is_near).or_else(best).ok_or_else(|| {
        Error::input(format!("{} does not have the files of run {run}'s source", current.display()))
            .hint("name the folder that stands for the source with --into")
    })
}

fn describe(applied: &Applied, folder: &str) -> String {
    let mut lines = match applied.changed.len() {
        0 if applied.conflicts.is_empty() => format!("Nothing to change in {folder}\n"),
        count => format!("Changed {} in {folder}\n", show::count(count as u64, "file")),
    };
    lines.extend(applied.conflicts.iter().map(|(at, why)| format!("Conflict in {}: {why}\n", path::show(at))));
    lines
}
