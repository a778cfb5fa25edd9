//! End-to-end tests, on the built binary and real services. They share one executable, so that it is linked once.

mod agents;
mod audit;
mod cache;
mod chaos;
mod checks;
mod clients;
mod console;
mod deploy;
mod effects;
mod families;
mod fan_out;
mod forges;
mod gates;
pub mod harness;
mod images;
mod manual;
mod observe;
mod projects;
mod proofs;
mod pull_requests;
mod release;
mod secure;
mod sidecars;
mod spine;
mod triggers;
mod views;
