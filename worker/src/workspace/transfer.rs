//! Streams files out of a sandbox, checking their sizes and looking for secrets.

use baton_backends::BlobWriter;
use baton_trees::git::path;
use tokio::io::AsyncReadExt;

use super::{Error, Secrets};
use crate::sandbox::{FileBatch, FileReader};

/// The most that is read from a stream at a time.
pub(super) const CHUNK: usize = 256 * 1024;

/// The next file of `reader`, which a listing gave as `size` bytes. Limits were judged by that size.
pub(super) async fn next_file(reader: &mut FileBatch, size: u64) -> Result<FileReader<'_>, Error> {
    let file = reader.next().await?.ok_or_else(|| Error::lost(std::io::ErrorKind::UnexpectedEof.into()))?;
    if file.size != size {
        return Err(Error::unsealable(format!("{} changed while it was being sealed", path::show(&file.path))));
    }
    Ok(file)
}

/// Streams the next file of `reader` into `writer`, stopping short of the chunk in which a secret ends.
pub(super) async fn store(
    reader: &mut FileBatch,
    size: u64,
    writer: &mut BlobWriter,
    secrets: &Secrets,
    role: &str,
    buffer: &mut [u8],
) -> Result<(), Error> {
    let mut file = next_file(reader, size).await?;
    let mut scan = secrets.scan();
    loop {
        let count = file.read(buffer).await.map_err(Error::lost)?;
        if count == 0 {
            return Ok(());
        }
        if let Some(name) = scan.feed(&buffer[..count]) {
            return Err(secrets.leak(name, &format!("{role} {}", path::show(&file.path))));
        }
        writer.write(&buffer[..count]).await?;
    }
}
