//! A sealed source, and the warnings that come with it.

use baton_proto::Source;

use crate::git::Listing;

/// The names that a workspace gives to a node's inputs and outputs, unless the tree has them.
const RESERVED: [(&str, &str); 2] = [("inputs", "BATON_INPUTS"), ("outputs", "BATON_OUTPUTS")];

#[derive(Debug)]
pub struct Sealed {
    /// The pack file was written if and only if `source.pack` is present.
    pub source: Source,
    /// Each warning is one line, safe for a terminal.
    pub warnings: Vec<String>,
}

/// Warns of each name that `listing` takes from the workspace.
pub fn shadowed(listing: &Listing) -> impl Iterator<Item = String> {
    RESERVED.into_iter().filter(|(name, _)| listing.has(name.as_bytes())).map(|(name, variable)| {
        format!("the tree has its own `{name}`, which is part of the patch; the node's {name} are only at ${variable}")
    })
}
