//! Writes a tar into a response, from any offset.

use baton_backends::EntryName;
use bytes::Bytes;

use super::{problem::ApiError, stream::BodySender};

pub const BLOCK: u64 = 512;
/// Smaller pieces are gathered, as each costs a frame of the response.
const GATHERED_BYTES: usize = 64 << 10;

pub struct TarStream {
    sink: BodySender,
    /// How many more bytes the client has already.
    skip: u64,
    gathered: Vec<u8>,
}

impl TarStream {
    pub fn new(sink: BodySender, offset: u64) -> Self {
        Self { sink, skip: offset, gathered: Vec::new() }
    }

    /// Passes over a whole entry if the client has it, so that its content need not be read.
    pub fn skip_entry(&mut self, size: u64) -> bool {
        self.skip.checked_sub(entry_size(size)).map(|left| self.skip = left).is_some()
    }

    pub async fn entry(&mut self, name: &EntryName, content: String) -> Result<(), ApiError> {
        let size = content.len() as u64;
        self.begin(name, size).await?;
        self.write(content).await;
        self.end(size).await;
        Ok(())
    }

    /// A header has no time or owner, so that one log always gives the same bundle.
    pub async fn begin(&mut self, name: &EntryName, size: u64) -> Result<(), ApiError> {
        let mut header = tar::Header::new_ustar();
        header.set_path(name.to_string()).map_err(ApiError::damaged)?;
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        self.write(header.as_bytes().to_vec()).await;
        Ok(())
    }

    pub async fn write(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        let bytes = bytes.slice(skipped as usize..);
        if self.gathered.len() + bytes.len() > GATHERED_BYTES {
            self.flush().await;
        }
        if bytes.len() > GATHERED_BYTES {
            self.sink.send(bytes).await;
        } else {
            self.gathered.extend_from_slice(&bytes);
        }
    }

    pub async fn end(&mut self, size: u64) {
        self.write(vec![0; (size.next_multiple_of(BLOCK) - size) as usize]).await;
    }

    pub async fn finish(mut self) {
        self.write(vec![0; 2 * BLOCK as usize]).await;
        self.flush().await;
    }

    async fn flush(&mut self) {
        if !self.gathered.is_empty() {
            self.sink.send(std::mem::take(&mut self.gathered)).await;
        }
    }
}

/// With its header and its padding.
pub fn entry_size(content: u64) -> u64 {
    (content.div_ceil(BLOCK) + 1).saturating_mul(BLOCK)
}
