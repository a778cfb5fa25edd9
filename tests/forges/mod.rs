//! Connectors for Gitea and GitHub.

pub mod proxy;
mod reading;
pub mod repo;
pub mod rig;
