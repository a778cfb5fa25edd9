//! The dates of what a sandbox gets beside its tree.
//!
//! The tree must be newer than all that was built from another one, or `make` and its like would check stale files. Each
//! step back is a whole second, as some tools and file systems tell no less.

use super::SharedFiles;
use crate::sandbox::Sandbox;

/// Seconds since 1970, by the sandbox's clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dates {
    /// Inputs, and the outputs of earlier work.
    pub products: u64,
    /// The node's own kept paths, and its `HOME`.
    pub kept: u64,
    pub restored: u64,
}

impl Dates {
    pub fn of(sandbox: &Sandbox, shared: Option<&SharedFiles>) -> Self {
        let before_tree = |seconds| sandbox.prepared_at().saturating_sub(seconds);
        let own = Self { products: before_tree(1), kept: before_tree(2), restored: before_tree(3) };
        shared.map_or(own, |shared| shared.dates)
    }
}
