//! Gitea and GitHub, through their REST APIs: pull requests, comments and checks.

mod address;
mod app;
mod asks;
mod checks;
mod client;
mod issues;
mod logs;
mod pacing;
mod pages;
mod pulls;
mod readiness;
mod repo;
mod server;
mod tools;

pub(super) use address::{Dialect, ForgeAddress};
pub(crate) use checks::Status;
pub(crate) use pulls::PullRequest;
pub(super) use readiness::ForgeAccess;
pub(crate) use repo::ForgeRepo;
pub(super) use server::Forge;
pub(super) use tools::TOOLS;
