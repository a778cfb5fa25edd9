//! The outside services that the coordinator and the workers share.
//!
//! This crate is internal to Baton, and has no stable interface.

mod anchors;
mod blobs;
mod bundle;
mod bus;
mod causes;
mod http_server;
mod retry_after;
mod system;
pub mod telemetry;
mod tls;

pub use anchors::{AnchorError, Anchors};
pub use blobs::{BlobError, BlobReader, BlobWriter, Blobs, S3Settings, SWEEP_GRACE, SweepMode, Swept};
pub use bundle::{
    BundleDigests, BundleError, ChildLogs, DigestMismatch, EntryName, StrayFile, add_proof_file, cores, open_bundle,
    pack_proof, proof_blobs, proof_files, read_bundle, unpack_proof, verify_bundle,
};
pub use bus::{Bus, BusError, Connection, Delivery, Incoming, MAX_MESSAGE, NatsSettings, Requests};
use causes::with_causes;
pub use http_server::{HttpServer, ServerTls, TlsError, WANTED_FILES};
pub use retry_after::retry_after;
pub use system::{now, random};
pub use tls::install_tls;
