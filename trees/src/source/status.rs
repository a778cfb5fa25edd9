//! Tells whether git would store a file as its commit has it, where neither its bytes nor its times say so.

use baton_proto::{Checkout, TreeId};

use crate::{
    checkout::{CommitTree, Filter, WorkTree, lfs},
    git::{Error, ObjectId, Repo, TreeEntry},
};

/// Those of `files` that are modified. Each comes with what the commit's `tree` has at its path, and `rules` are the
/// folder's `.gitattributes` files. A file that only a filter program could vouch for counts as modified.
pub(super) async fn modified<'a>(
    repo: &Repo,
    checkout: &Checkout,
    tree: TreeId,
    rules: &[&TreeEntry],
    files: &[(&'a TreeEntry, ObjectId)],
) -> Result<Vec<&'a TreeEntry>, Error> {
    let outer = match checkout.folder {
        Some(_) => CommitTree::read(repo, tree, checkout.prefix()).await?.outer_rules(repo).await?,
        None => Vec::new(),
    };
    let all: Vec<_> = files.iter().map(|(file, _)| *file).collect();
    if outer.is_empty() && rules.is_empty() && checkout.autocrlf.is_none() && !checkout.has_attributes() {
        return Ok(all);
    }
    let work = WorkTree::new(repo, checkout, &outer, rules).await?;
    let mut modified = Vec::new();
    let mut in_lfs = Vec::new();
    let mut built_in = Vec::new();
    for (&(file, committed), conversion) in files.iter().zip(work.conversions(&all).await?) {
        match conversion.filter {
            Filter::Lfs => in_lfs.push((file, committed)),
            Filter::None | Filter::Missing if conversion.built_in.is_some() => built_in.push((file, Some(committed))),
            _ => modified.push(file),
        }
    }
    let contents = lfs::name_contents(repo, &in_lfs.iter().map(|(file, _)| *file).collect::<Vec<_>>()).await?;
    for ((file, committed), content) in in_lfs.into_iter().zip(contents) {
        let pointer = content.map(|content| ObjectId::of("blob", lfs::pointer(content).as_bytes()));
        modified.extend((pointer != Some(committed)).then_some(file));
    }
    let added = match work.add(&built_in).await {
        // A file that is not in its stated encoding cannot be added, so it is not what was committed.
        Err(Error::Git { refused: true, .. }) => Vec::new(),
        added => added?,
    };
    let differing =
        built_in.iter().enumerate().filter(|(index, (_, committed))| added.get(*index) != committed.as_ref());
    modified.extend(differing.map(|(_, (file, _))| *file));
    Ok(modified)
}
