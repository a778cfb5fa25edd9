//! Checks a bundle's hashes as its bytes pass, in constant memory: each blob against its name, and each log against its
//! checkpoint. That shows that a download is what was stored. Only the verifier says what it proves.

use baton_proto::{
    Digest, Hasher,
    log::{Checkpoint, Merkle},
};

use super::{BLOCK, EntryName, MAX_CHECKPOINT, is_zero};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DigestMismatch {
    #[error("what came is not a bundle")]
    NotABundle,
    #[error("its events do not hash to its signed checkpoint")]
    Log,
    #[error("what came for the blob {0} has another digest")]
    Blob(Digest),
}

#[derive(Default)]
pub struct BundleDigests {
    /// What has come of the next header, or of the end marker's next block.
    block: Vec<u8>,
    /// The current entry, and how much of its content is still to come.
    entry: Option<(Entry, u64)>,
    padding: u64,
    checkpoint: Option<Checkpoint>,
    has_log: bool,
    end_blocks: u32,
}

enum Entry {
    Checkpoint(Vec<u8>),
    /// The lines so far, and the one that has not ended.
    Log(Merkle, Hasher),
    Blob(Digest, Hasher),
    Other,
}

impl BundleDigests {
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), DigestMismatch> {
        while !bytes.is_empty() {
            let mut take = |most: u64| bytes.split_off(..most.min(bytes.len() as u64) as usize).unwrap_or_default();
            if let Some((entry, left)) = &mut self.entry {
                let content = take(*left);
                *left -= content.len() as u64;
                entry.feed(content);
            } else if self.padding > 0 {
                self.padding -= take(self.padding).len() as u64;
            } else {
                self.block.extend_from_slice(take((BLOCK - self.block.len()) as u64));
                if self.block.len() == BLOCK {
                    self.begin_entry()?;
                }
            }
            if let Some((entry, _)) = self.entry.take_if(|(_, left)| *left == 0) {
                self.end_entry(entry)?;
            }
        }
        Ok(())
    }

    /// Whether all of the bundle has come.
    pub fn is_complete(&self) -> bool {
        self.has_log && self.end_blocks >= 2
    }

    fn begin_entry(&mut self) -> Result<(), DigestMismatch> {
        let block = std::mem::take(&mut self.block);
        if is_zero(&block) {
            self.end_blocks += 1;
            return Ok(());
        }
        let header = tar::Header::from_byte_slice(&block);
        let size = header.entry_size().ok().filter(|_| self.end_blocks == 0).ok_or(DigestMismatch::NotABundle)?;
        let entry = match EntryName::parse(&String::from_utf8_lossy(&header.path_bytes())) {
            Some(EntryName::Checkpoint(_)) if size <= MAX_CHECKPOINT => Entry::Checkpoint(Vec::new()),
            Some(EntryName::Log(_)) => Entry::Log(Merkle::default(), Merkle::leaf_hasher()),
            Some(EntryName::Blob(digest)) => Entry::Blob(digest, Hasher::default()),
            _ => Entry::Other,
        };
        self.entry = Some((entry, size));
        self.padding = size.wrapping_neg() % BLOCK as u64;
        Ok(())
    }

    fn end_entry(&mut self, entry: Entry) -> Result<(), DigestMismatch> {
        match entry {
            Entry::Checkpoint(note) => self.checkpoint = Checkpoint::read_unverified(&note).ok(),
            Entry::Log(lines, _) => {
                if self.checkpoint.as_ref().ok_or(DigestMismatch::NotABundle)?.root != lines.root() {
                    return Err(DigestMismatch::Log);
                }
                self.has_log = true;
            }
            Entry::Blob(digest, hasher) => {
                if hasher.finish().digest != digest {
                    return Err(DigestMismatch::Blob(digest));
                }
            }
            Entry::Other => {}
        }
        Ok(())
    }
}

impl Entry {
    fn feed(&mut self, bytes: &[u8]) {
        match self {
            Self::Checkpoint(note) => note.extend_from_slice(bytes),
            Self::Log(lines, line) => {
                for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                    let last = piece.strip_suffix(b"\n");
                    line.update(last.unwrap_or(piece));
                    if last.is_some() {
                        lines.push_leaf(std::mem::replace(line, Merkle::leaf_hasher()).finish().digest);
                    }
                }
            }
            Self::Blob(_, hasher) => hasher.update(bytes),
            Self::Other => {}
        }
    }
}
