//! Reads a bundle's tar as a stream, and feeds its parts to the verifier.
//!
//! Blocks are read here because `tar::Archive` forgives what a proof must not: it takes a missing end marker for
//! an end, ignores what follows the marker, and lets extension entries of any size rename other entries.

mod digests;
mod entry_name;
mod parallel_map;
mod proof;

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::PathBuf,
    thread,
};

use baton_proto::{
    Blob, CommitId, Digest, Hasher, RunId,
    log::{LONGEST_LINE, LogKey},
    verify::{Line, Report, SealCheck, SealVerdict, Unsupported, Verifier},
};
pub use digests::{BundleDigests, DigestMismatch};
pub use entry_name::EntryName;
use parallel_map::ParallelMap;
pub use proof::{StrayFile, add_proof_file, pack_proof, proof_blobs, proof_files, unpack_proof};

use crate::blobs::{BlobRanges, Blobs};

const BLOCK: usize = 512;
const READ_BUFFER: usize = 256 << 10;
const MAX_CHECKPOINT: u64 = 64 << 10;
/// Archivers fill their last record with zeros.
const MAX_TRAILING_ZEROS: u64 = 16 << 20;
/// More threads would only wait for the one that reads the archive and replays the log.
const MAX_THREADS: usize = 16;

/// Why there is no report. Whatever is wrong with the bundle itself is in the report instead.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error(transparent)]
    Read(io::Error),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
}

/// Checks the bundle in `input` against `key`, and that it proves `commit` if one is given. It blocks, and uses every core.
pub fn verify_bundle(input: impl Read, key: LogKey, commit: Option<CommitId>) -> Result<Report, BundleError> {
    Ok(read_bundle(input, Verifier::new(key).requiring(commit.map(Into::into)), cores())
        .map_err(BundleError::Read)?
        .finish()?)
}

/// How many threads this process can run at once.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Feeds the bundle to `verifier`, for a caller that has more to add before it finishes. Lines are parsed and seals are opened
/// on up to `threads` threads, and the verifier receives them in the bundle's order, so the report is always the same.
pub fn read_bundle(input: impl Read, verifier: Verifier, threads: usize) -> io::Result<Verifier> {
    read(input, verifier, threads, None)
}

/// The log of each child in a bundle, as one of its blobs.
pub type ChildLogs = HashMap<RunId, Blob>;

/// Where the parts of a bundle lie, for a second reading.
#[derive(Default)]
struct Index {
    ranges: BlobRanges,
    logs: ChildLogs,
}

/// Like [`read_bundle`], and also gives the bundle's blobs. Only the verifier's report says whether they count.
pub fn open_bundle(file: File, path: PathBuf, verifier: Verifier) -> io::Result<(Verifier, Blobs, ChildLogs)> {
    let mut index = Index::default();
    let verifier = read(&file, verifier, cores(), Some(&mut index))?;
    Ok((verifier, Blobs::archive(file, path, index.ranges), index.logs))
}

fn read(input: impl Read, verifier: Verifier, threads: usize, index: Option<&mut Index>) -> io::Result<Verifier> {
    let input = BufReader::with_capacity(READ_BUFFER, input);
    let threads = threads.min(MAX_THREADS);
    let lines = ParallelMap::new(threads, Line::read);
    let seals = ParallelMap::new(threads, SealCheck::run);
    let mut reader =
        BundleReader { input, verifier, lines, seals, reached: Section::Nothing, child: None, offset: 0, index };
    let result = reader.archive();
    reader.finish_lines();
    reader.seals.finish(|verdict| reader.verifier.seal(verdict));
    match result {
        Ok(()) => {}
        Err(ReadAbort::Fault(detail)) => reader.fault(detail),
        Err(ReadAbort::Read(error)) => return Err(error),
    }
    Ok(reader.verifier)
}

/// How far the reader has come. The variants are in the order of a bundle, and each child goes back to `Checkpoint`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Nothing,
    Checkpoint,
    LogBegun,
    Log,
    /// Past the position of the `withheld` entry.
    Blobs,
}

/// Why the rest of the archive cannot be read.
enum ReadAbort {
    Fault(String),
    Read(io::Error),
}

impl From<io::Error> for ReadAbort {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

fn truncated(position: &str) -> ReadAbort {
    ReadAbort::Fault(format!("the archive is cut short {position}"))
}

struct BundleReader<'a, R> {
    input: BufReader<R>,
    verifier: Verifier,
    lines: ParallelMap<Vec<u8>, Line>,
    seals: ParallelMap<SealCheck, SealVerdict>,
    reached: Section,
    /// The last child whose checkpoint has come.
    child: Option<RunId>,
    /// Where the current entry's content starts.
    offset: u64,
    index: Option<&'a mut Index>,
}

impl<R: Read> BundleReader<'_, R> {
    fn archive(&mut self) -> Result<(), ReadAbort> {
        for number in 1u64.. {
            let mut block = Vec::with_capacity(BLOCK);
            (&mut self.input).take(BLOCK as u64).read_to_end(&mut block)?;
            if number == 1 && block.starts_with(b"\x1f\x8b") {
                return Err(ReadAbort::Fault("the file is compressed with gzip, and a bundle is a plain tar".into()));
            } else if block.len() < BLOCK {
                return Err(truncated(&format!("where entry {number} or its end marker should be")));
            } else if is_zero(&block) {
                break;
            }
            let header = tar::Header::from_byte_slice(&block);
            let mut summed = header.clone();
            summed.set_cksum();
            let size = header.entry_size().ok().filter(|_| header.cksum().ok() == summed.cksum().ok());
            let size =
                size.ok_or_else(|| ReadAbort::Fault(format!("entry {number} does not start with a tar header")))?;
            let name = String::from_utf8_lossy(&header.path_bytes()).into_owned();
            self.offset += BLOCK as u64;
            self.entry(&name, header.entry_type(), size)?;

            let mut clean = true;
            let padding = size.wrapping_neg() % BLOCK as u64;
            self.content(&name, padding, |bytes| clean &= is_zero(bytes))?;
            self.offset += size + padding;
            if !clean {
                self.fault(format!("the padding after {name:?} holds data"));
            }
        }
        self.end()
    }

    fn entry(&mut self, name: &str, kind: tar::EntryType, size: u64) -> Result<(), ReadAbort> {
        match EntryName::parse(name) {
            _ if !kind.is_file() => self.fault(format!("the entry {name:?} is not a regular file")),
            Some(EntryName::Checkpoint(None)) if self.reached == Section::Nothing => {
                return self.checkpoint(None, size);
            }
            Some(EntryName::Checkpoint(child @ Some(_))) if self.reached == Section::Log => {
                return self.checkpoint(child, size);
            }
            Some(EntryName::Log(child)) if self.reached < Section::LogBegun && child == self.child => {
                return self.log(size);
            }
            Some(EntryName::Checkpoint(_) | EntryName::Log(_)) => {
                self.verifier.log_fault(format!("{name} comes twice, or out of order"))
            }
            Some(EntryName::Withheld) if self.reached == Section::Log && size <= BLOCK as u64 => {
                return self.withheld(size);
            }
            Some(EntryName::Blob(digest)) if self.reached >= Section::Log => return self.blob(name, digest, size),
            Some(EntryName::Blob(_)) => self.verifier.artifact_fault(format!("{name} comes before the log")),
            Some(EntryName::Withheld) | None => self.fault(format!("the entry {name:?} does not belong in a bundle")),
        }
        self.content(name, size, |_| {})
    }

    fn checkpoint(&mut self, child: Option<RunId>, size: u64) -> Result<(), ReadAbort> {
        if size > MAX_CHECKPOINT {
            return Err(ReadAbort::Fault(format!("the checkpoint has more than {MAX_CHECKPOINT} bytes")));
        }
        let mut note = Vec::new();
        self.content("checkpoint", size, |bytes| note.extend_from_slice(bytes))?;
        match &child {
            Some(run) => self.verifier.child(run.clone(), &note),
            None => self.verifier.checkpoint(&note),
        }
        self.child = child;
        self.reached = Section::Checkpoint;
        Ok(())
    }

    fn log(&mut self, size: u64) -> Result<(), ReadAbort> {
        self.reached = Section::LogBegun;
        let mut left = size;
        let mut hasher = (self.child.is_some() && self.index.is_some()).then(Hasher::default);
        for number in 1u64.. {
            if left == 0 {
                break;
            }
            let mut line = Vec::new();
            left -= (&mut self.input).take(left.min(LONGEST_LINE as u64 + 1)).read_until(b'\n', &mut line)? as u64;
            hasher.iter_mut().for_each(|hasher| hasher.update(&line));
            match line.strip_suffix(b"\n") {
                Some(_) => line.truncate(line.len() - 1),
                None if line.len() > LONGEST_LINE => {
                    return Err(ReadAbort::Fault(format!(
                        "line {number} of the log has more than {LONGEST_LINE} bytes"
                    )));
                }
                None if left > 0 => return Err(truncated(&format!("in line {number} of the log"))),
                None => {
                    self.finish_lines();
                    self.verifier.log_fault(format!("line {number} of the log does not end in a newline"));
                }
            }
            let size = line.len();
            self.lines.add(line, size, |line| self.verifier.line(line));
        }
        self.finish_lines();
        if let (Some(index), Some(run), Some(log)) = (&mut self.index, &self.child, hasher.map(Hasher::finish)) {
            index.ranges.insert(log.digest, self.offset..self.offset + size);
            index.logs.insert(run.clone(), log);
        }
        self.reached = Section::Log;
        Ok(())
    }

    fn finish_lines(&mut self) {
        self.lines.finish(|line| self.verifier.line(line));
    }

    fn withheld(&mut self, size: u64) -> Result<(), ReadAbort> {
        self.reached = Section::Blobs;
        let mut kinds = Vec::new();
        self.content("withheld", size, |bytes| kinds.extend_from_slice(bytes))?;
        self.verifier.declare_withheld(&kinds);
        Ok(())
    }

    fn blob(&mut self, name: &str, digest: Digest, size: u64) -> Result<(), ReadAbort> {
        self.reached = Section::Blobs;
        let mut hasher = Hasher::default();
        let mut kept = self.verifier.needs_bytes(Blob { digest, size }).then(Vec::new);
        self.content(name, size, |bytes| {
            hasher.update(bytes);
            if let Some(kept) = &mut kept {
                kept.extend_from_slice(bytes);
            }
        })?;
        if let Some(index) = &mut self.index {
            index.ranges.insert(digest, self.offset..self.offset + size);
        }
        if let Some(check) = self.verifier.blob(digest, hasher.finish(), kept) {
            self.seals.add(check, size as usize, |verdict| self.verifier.seal(verdict));
        }
        Ok(())
    }

    fn content(&mut self, name: &str, size: u64, each: impl FnMut(&[u8])) -> Result<(), ReadAbort> {
        if self.up_to(size, each)? < size { Err(truncated(&format!("in {name:?}"))) } else { Ok(()) }
    }

    /// Passes on at most `limit` bytes, and counts them.
    fn up_to(&mut self, limit: u64, mut each: impl FnMut(&[u8])) -> io::Result<u64> {
        let mut input = (&mut self.input).take(limit);
        loop {
            let count = match input.fill_buf() {
                Ok([]) => return Ok(limit - input.limit()),
                Ok(bytes) => {
                    each(bytes);
                    bytes.len()
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                Err(error) => return Err(error),
            };
            input.consume(count);
        }
    }

    /// Checks what follows the first of the end marker's two blocks.
    fn end(&mut self) -> Result<(), ReadAbort> {
        let mut clean = true;
        let count = self.up_to(MAX_TRAILING_ZEROS + 1, |bytes| clean &= is_zero(bytes))?;
        if !clean || count > MAX_TRAILING_ZEROS {
            Err(ReadAbort::Fault("there is data after the archive's end".into()))
        } else if count < BLOCK as u64 {
            Err(truncated("in its end marker"))
        } else {
            Ok(())
        }
    }

    /// Charges a fault to the check of the part that is being read.
    fn fault(&mut self, detail: String) {
        if self.reached >= Section::Log {
            self.verifier.artifact_fault(detail)
        } else {
            self.verifier.log_fault(detail)
        }
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

#[cfg(test)]
mod tests;
