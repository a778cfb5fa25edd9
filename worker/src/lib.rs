//! Runs attempts in sandboxes and seals what they did.

mod agent;
mod attempt;
mod backoff;
mod config;
pub mod connector;
mod error;
mod fleet;
mod gateway;
mod log;
mod probe;
mod proxy;

mod guest;
pub mod sandbox;

pub use config::{Config, Limits, Secret, Settings};
pub use error::Error;
pub use fleet::{Vitals, Worker};
pub use gateway::{BaseUrl, GatewaySettings, Price};
pub use probe::{Probe, probe};
pub use proxy::Rule as NetworkRule;
pub mod workspace;
