//! Sandboxes: a fresh container, or a scratch folder on the host, with a guest inside that does as the worker says.
//!
//! Everything that a guest sends is untrusted.

mod address;
mod channel;
mod config;
mod confinement;
mod container;
mod docker_config;
mod engine;
mod error;
mod exec;
mod files;
mod find;
mod guest_program;
mod guest_volume;
mod handle;
mod host;
mod image;
mod launch;
mod layer;
mod layer_probe;
mod layout;
mod login;
mod prepared;
mod pull;
mod sandboxes;
mod scratch;
mod services;
mod stream;
mod terminal;
#[cfg(test)]
pub(crate) mod tests;
mod tunnel;

pub use crate::guest::message::{Area, FileKind};
pub use config::{PullPolicy, SandboxConfig, SandboxLimits, SandboxSpec};
pub use engine::EngineInfo;
pub use error::Error;
pub use exec::{Exec, ProcessEvent, ProcessExit, STOP_GRACE};
pub use files::{Descend, FileBatch, FileReader, FolderListing, ListedPath, Put};
pub use find::Search;
pub use handle::Sandbox;
pub use image::Image;
pub use layer::{Layer, NewLayer};
pub use layer_probe::probe_layers;
pub use sandboxes::Sandboxes;
pub use services::{ServiceLogs, ServiceSpec};
pub use stream::GuestStream;
pub use terminal::{Terminal, WindowSize};
