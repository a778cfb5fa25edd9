//! Reads, approved writes and recovery, with DataHub's real MCP server and real git remotes.

pub mod approval;
mod backend;
pub mod checkouts;
mod crashes;
mod examples;
mod gate;
mod golden;
pub mod http;
mod push;
mod reading;
mod rig;
mod stored;
mod writing;
