//! A sealed source, and the warnings that come with it.

use std::path::PathBuf;

use baton_proto::{Checkout, Source};

use crate::{
    checkout::{ATTRIBUTES, CommitEntry, CommitTree, is_named},
    git::{Error, Listing, ObjectId, Paths, Repo},
};

/// The names that a workspace gives to a node's inputs and outputs, unless the tree has them.
const RESERVED: [(&str, &str); 2] = [("inputs", "BATON_INPUTS"), ("outputs", "BATON_OUTPUTS")];

/// The most that a plan does with its source's repository.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Work,
    /// It merges, and so needs the attributes from outside the source's own files.
    Merge,
    /// It pushes, so its nodes must see what a clone has: git's modes, and none of the `plan_files` that the commit
    /// lacks. Their paths are real ones, but for the last name.
    Push { plan_files: Vec<PathBuf> },
}

#[derive(Debug)]
pub struct Sealed {
    /// The pack file was written if and only if `source.pack` is present.
    pub source: Source,
    /// Each warning is one line, safe for a terminal.
    pub warnings: Vec<String>,
    /// Where the files differ from the commit. Only for a push are these all of them.
    pub uncommitted: Paths,
}

/// If the purpose needs `checkout` to be recorded, gives the objects of the commit that the source's pack needs with it.
pub(super) async fn commit_objects(
    repo: &Repo,
    (source, listing): (&Source, &Listing),
    checkout: &Checkout,
    purpose: &Purpose,
) -> Result<Option<Vec<ObjectId>>, Error> {
    let Some(root) = source.commit_tree else { return Ok(None) };
    let may_need = match purpose {
        Purpose::Work => false,
        Purpose::Merge => checkout.folder.is_some() || checkout.has_attributes(),
        Purpose::Push { .. } => root != source.tree || *checkout != Checkout::default(),
    };
    if !may_need {
        return Ok(None);
    }
    let tree = CommitTree::read(repo, root, checkout.prefix()).await?;
    if *purpose == Purpose::Merge
        && !checkout.has_attributes()
        && !tree.outer_rules(repo).await?.iter().any(|file| is_named(file, ATTRIBUTES))
    {
        return Ok(None);
    }
    let converted = tree.inside().filter_map(|(_, entry)| match entry {
        CommitEntry::File(_, id) if !source.dirty && !listing.holds(id) => Some(id),
        _ => None,
    });
    Ok(Some(tree.objects().chain(converted).collect()))
}

/// Warns of each name that `listing` takes from the workspace.
pub fn shadowed(listing: &Listing) -> impl Iterator<Item = String> {
    RESERVED.into_iter().filter(|(name, _)| listing.has(name.as_bytes())).map(|(name, variable)| {
        format!("the tree has its own `{name}`, which is part of the patch; the node's {name} are only at ${variable}")
    })
}
