//! A node's files: putting them into a sandbox, and sealing what its commands left there.

mod allowance;
mod archive;
mod capture;
mod captured;
mod change;
mod dot_git;
mod error;
mod home;
mod ignored;
mod kept;
mod outputs;
mod project_copy;
mod relocation;
mod roots;
mod secrets;
mod stage;
mod state;
mod survey;
mod unpack;
mod workdir;

#[cfg(test)]
mod tests;
mod transfer;

pub use captured::Captured;
pub(crate) use change::write_patch;
pub use error::Error;
pub use home::{PackedHome, StartHome};
pub use project_copy::{CopySearch, find_project_copy};
pub use secrets::Secrets;
pub use stage::{StartFiles, put_files, stage};

pub use state::Workspace;
