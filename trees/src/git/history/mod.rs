//! A source's ancestors and their tags: sealing them, and what git in a sandbox is told of them.
//!
//! Every commit keeps its real id. Where its tree is not what the sandbox has, as in a subfolder, a ref below
//! `refs/replace/` gives git the same commit with the right tree.

mod ancestors;
mod head;
mod refs;
mod sandbox_repo;
mod seal;

pub use sandbox_repo::SandboxRepo;
pub(crate) use seal::{Origin, seal};
