//! A node's files: putting them into a sandbox, and sealing what its commands left there.

mod allowance;
mod archive;
mod capture;
mod captured;
mod change;
mod dot_git;
mod error;
mod ignored;
mod kept;
mod outputs;
mod roots;
mod secrets;
mod stage;
mod state;
mod survey;

#[cfg(test)]
mod tests;
mod transfer;

pub use captured::Captured;
pub(crate) use change::write_patch;
pub use error::Error;
pub use secrets::Secrets;
pub use stage::{StartFiles, put_files, stage};

pub use state::Workspace;
