//! Content-addressed storage, in a directory, an S3 bucket or a bundle. Every read is hashed again.

mod archive;
mod backend;
mod directory;
mod error;
mod file_io;
mod reader;
mod s3;
mod s3_api;
mod s3_client;
mod s3_download;
mod s3_lookup;
mod s3_upload;
mod store;
mod sweep;
mod writer;

pub(crate) use self::{archive::BlobRanges, s3::S3, s3_api::S3Error};
pub use self::{
    error::BlobError,
    reader::BlobReader,
    s3_client::S3Settings,
    store::Blobs,
    sweep::{SWEEP_GRACE, SweepMode, Swept},
    writer::BlobWriter,
};
