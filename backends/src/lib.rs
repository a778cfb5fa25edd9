//! The outside services that the coordinator and the workers share.

mod anchors;
mod blobs;
mod bundle;
mod bus;
pub mod telemetry;
mod tls;
mod tls_listener;

pub use anchors::{AnchorError, Anchors};
pub use blobs::{BlobError, BlobReader, BlobWriter, Blobs, S3Settings, Swept};
pub use bundle::{BundleError, cores, read_bundle, verify_bundle};
pub use bus::{Bus, BusError, Connection, Delivery, Incoming, MAX_MESSAGE, NatsSettings, Requests};
pub use tls::install_tls;
pub use tls_listener::{ServerTls, TlsError, TlsListener, TlsStream};

/// Bytes from the operating system's generator, fit for keys.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    bytes
}

/// The wall clock.
pub fn now() -> baton_proto::Time {
    std::time::SystemTime::now().into()
}

/// An error and its causes on one line, as client libraries keep the useful part at the bottom.
fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
