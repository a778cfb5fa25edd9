//! A node's files: putting them into a sandbox, and sealing what its commands left there.

mod allowance;
mod archive;
mod capture;
mod captured;
mod change;
mod dates;
mod dot_git;
mod error;
mod home;
mod ignored;
mod image_copies;
mod kept;
mod layers;
mod outputs;
mod project_copy;
mod relocation;
mod roots;
mod secrets;
mod shared;
mod stage;
mod state;
mod survey;
mod transfer;
mod tree_files;
mod unpack;
mod workdir;

#[cfg(test)]
mod tests;

pub use captured::Captured;
pub(crate) use change::write_patch;
pub use error::Error;
pub use home::{PackedHome, StartHome};
pub use image_copies::ImageCopies;
pub use layers::{Layers, Opened};
pub use project_copy::CopySearch;
pub use secrets::Secrets;
pub use shared::SharedFiles;
pub use stage::{StartFiles, put_files, stage};
pub use state::Workspace;
