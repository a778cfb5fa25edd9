//! Why a node's tree cannot be committed.

use baton_proto::{Code, Failure};

use crate::git::{self, Paths};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error(
        "a push cannot carry changes inside a submodule: {0}; make them in a run whose source is the submodule, and \
         keep this one out of it with `writes`"
    )]
    InSubmodule(Paths),
    #[error("a push cannot move a submodule: {0}; move it with `git mv` in a commit of your own, then run again")]
    MovedSubmodule(Paths),
    #[error("a push cannot add a submodule or move one: {0}; do that in a commit of your own, then run again")]
    NewSubmodule(Paths),
    #[error(
        "git stores these files through a filter program, and Baton runs none: {0}; keep the nodes out of them with \
         `writes`, or take the change with `baton apply` and commit it yourself"
    )]
    Filtered(Paths),
    #[error("these Git LFS files hold a pointer in place of their content: {0}; have the node write the content")]
    Pointers(Paths),
    #[error(
        "the change to `.gitattributes` alters how git stores files that no node changed: {0}; commit it yourself \
         with `git add --renormalize .`, then run again"
    )]
    Renormalize(Paths),
    #[error(
        "a fresh clone would show these files as modified, as git stores them differently each time: {0}; have the \
         node mend their line ends, or mark them `-text`"
    )]
    Unstable(Paths),
    #[error(
        "the source is not what git checks out of its commit, at {0}; check these out again, and seal the source anew"
    )]
    NotACheckout(Paths),
    #[error("git cannot store the files as their attributes ask: {0}; mend the file, or its line in `.gitattributes`")]
    Unconvertible(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Git(error) => error.into(),
            refusal => Failure::new(Code::Refused, refusal.to_string()),
        }
    }
}
