//! Runs attempts in sandboxes and seals what they did.
//!
//! This crate is internal to Baton, and has no stable interface.

// Proving that an attempt's future is `Send` goes deeper than the default of 128.
#![recursion_limit = "256"]

mod agent;
mod attempt;
mod config;
pub mod connector;
mod error;
mod fleet;
mod gateway;
mod guest;
mod log;
mod masking;
mod probe;
mod proxy;
mod reservations;
mod sandbox;
mod secret;
mod workspace;

pub use attempt::{OpenShell, Shell, ShellPlace};
pub use config::{CACHE_FOLDER, WorkerCapacity, WorkerConfig, WorkerLimits, WorkerSettings};
pub use error::Error;
pub use fleet::{Vitals, Worker};
pub use gateway::{AllowedName, BaseUrl, ExtraHeaders, GatewaySettings, Price};
pub use probe::{Probe, ProbeError, probe, probe_layers};
pub use proxy::{BadProxyUrl, ProxyUrl};
pub use reservations::Reservations;
pub use sandbox::{Terminal, WindowSize};
pub use secret::Secret;
