//! Real services and container images for tests, each private to its test and gone when that ends.
//!
//! Everything here blocks, and panics with the cause when it cannot do its job.

mod certificates;
mod derived;
mod flaky_s3;
mod forges;
mod gate;
mod images;
mod minio;
mod nats;
mod pgbouncer;
mod port;
mod postgres;
mod programs;
mod project_images;
mod prometheus;
mod registry;
mod server;
mod server_images;
mod stand_ins;
mod wall_clock;

use std::time::{Duration, Instant};

pub use certificates::Certificates;
pub use derived::derived_image;
pub use flaky_s3::{FlakyS3, S3Counts, S3Faults};
pub use forges::ForgeServer;
#[doc(hidden)]
pub use gate::admits;
pub use images::{agents_image, busybox_image, runners_image, toolchain_image};
pub use minio::Minio;
pub use nats::Nats;
pub use pgbouncer::PgBouncer;
pub use port::free_port;
pub use postgres::Postgres;
pub use programs::{browser, busybox, cache, cosign_folder, deploy_tool, git_lfs, iproute2, java, projects, python};
pub use project_images::{python_projects_image, rust_projects_image};
pub use prometheus::Prometheus;
pub use registry::Registry;
pub use server_images::{postgres_image, server_image};
pub use stand_ins::{StandIns, baton_image, dpkg_image};
pub use wall_clock::WallClock;

/// How long a test waits for something that should happen. It allows for a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Returns once the condition holds, and panics, naming `what`, if it does not within [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain for: {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

#[cfg(test)]
mod tests;
