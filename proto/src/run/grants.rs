//! The grants that a child has had. The parent and the child each keep them, and so can be held against each other.

use crate::{Amount, Digest, to_json};

#[derive(Debug, Clone, Copy)]
pub(super) struct Grants {
    latest: Amount,
    chain: Digest,
}

impl Grants {
    pub fn new(first: Amount) -> Self {
        Self { latest: first, chain: Digest::of(to_json(&first).as_bytes()) }
    }

    /// A child that no budget bounds is told of no grant.
    pub fn push(&mut self, grant: Amount) {
        if !grant.is_unlimited() {
            *self = Self { latest: grant, chain: Digest::of(format!("{}{}", self.chain, to_json(&grant)).as_bytes()) };
        }
    }

    /// The most that the child may spend in all.
    pub fn latest(&self) -> Amount {
        self.latest
    }

    pub fn chain(&self) -> Digest {
        self.chain
    }
}
