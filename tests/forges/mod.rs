//! Connectors for Gitea and GitHub.

mod checks;
mod doctor;
mod examples;
mod github_app;
pub mod proxy;
mod reading;
pub mod repo;
pub mod rig;
mod writing;
