//! Reads a bundle's tar as a stream, and feeds its parts to the verifier.
//!
//! Blocks are walked here because `tar::Archive` forgives what a proof must not: it takes a missing end marker for
//! an end, ignores what follows the marker, and lets extension entries of any size rename other entries.

mod buffer;
mod crew;

use std::{
    io::{self, BufRead, Read},
    thread,
};

use baton_proto::{
    CommitId, Digest, Hasher,
    log::{LONGEST_LINE, LogKey},
    verify::{LARGEST_SEAL, Line, Report, SealCheck, SealVerdict, Unsupported, Verifier},
};
use buffer::Buffered;
use crew::Crew;

const BLOCK: usize = 512;
const LARGEST_CHECKPOINT: u64 = 64 << 10;
/// Archivers fill their last record with zeros.
const MOST_FILLING: u64 = 16 << 20;
/// With more, they would only wait for the one that reads the archive and replays the log.
const MOST_THREADS: usize = 16;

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
    Ok(read_bundle(input, Verifier::new(key).requiring(commit), cores()).map_err(BundleError::Read)?.finish()?)
}

/// How many threads this process can run at once.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The same, for a caller that has more to tell the verifier before it finishes. Lines are parsed and seals are opened
/// on up to `threads` threads, and the verifier hears of them in the bundle's order, so the report is always the same.
pub fn read_bundle(input: impl Read, verifier: Verifier, threads: usize) -> io::Result<Verifier> {
    let (input, threads) = (Buffered::new(input), threads.min(MOST_THREADS));
    let (lines, seals) = (Crew::new(threads, Line::read), Crew::new(threads, SealCheck::run));
    let mut walk = Walk { input, verifier, lines, seals, reached: Part::Nothing };
    let walked = walk.archive();
    walk.finish_lines();
    walk.seals.finish(|verdict| walk.verifier.seal(verdict));
    match walked {
        Ok(()) => {}
        Err(Stop::Fault(detail)) => walk.fault(detail),
        Err(Stop::Read(error)) => return Err(error),
    }
    Ok(walk.verifier)
}

/// In the order that a bundle has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Nothing,
    Checkpoint,
    LogBegun,
    Log,
    /// Past the place for the `withheld` entry.
    Blobs,
}

/// Nothing after this point can be read.
enum Stop {
    Fault(String),
    Read(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

fn cut_short(place: &str) -> Stop {
    Stop::Fault(format!("the archive is cut short {place}"))
}

struct Walk<R> {
    input: Buffered<R>,
    verifier: Verifier,
    lines: Crew<Vec<u8>, Line>,
    seals: Crew<SealCheck, SealVerdict>,
    reached: Part,
}

impl<R: Read> Walk<R> {
    fn archive(&mut self) -> Result<(), Stop> {
        for number in 1u64.. {
            let mut block = Vec::with_capacity(BLOCK);
            (&mut self.input).take(BLOCK as u64).read_to_end(&mut block)?;
            if number == 1 && block.starts_with(b"\x1f\x8b") {
                return Err(Stop::Fault("the file is compressed with gzip, and a bundle is a plain tar".into()));
            } else if block.len() < BLOCK {
                return Err(cut_short(&format!("where entry {number} or its end marker should be")));
            } else if is_zero(&block) {
                break;
            }
            let header = tar::Header::from_byte_slice(&block);
            let mut summed = header.clone();
            summed.set_cksum();
            let size = header.entry_size().ok().filter(|_| header.cksum().ok() == summed.cksum().ok());
            let size = size.ok_or_else(|| Stop::Fault(format!("entry {number} does not start with a tar header")))?;
            let name = String::from_utf8_lossy(&header.path_bytes()).into_owned();
            self.entry(&name, header.entry_type().is_file(), size)?;

            let mut clean = true;
            let padding = size.wrapping_neg() % BLOCK as u64;
            self.content(&name, padding, |bytes| clean &= is_zero(bytes))?;
            if !clean {
                self.fault(format!("the padding after {name:?} holds data"));
            }
        }
        self.end()
    }

    fn entry(&mut self, name: &str, regular: bool, size: u64) -> Result<(), Stop> {
        let digest = name.strip_prefix("blobs/sha256/").and_then(|hex| Digest::from_hex(hex).ok());
        match (name, digest) {
            _ if !regular => self.fault(format!("the entry {name:?} is not a regular file")),
            ("checkpoint", _) if self.reached == Part::Nothing => return self.checkpoint(size),
            ("log.jsonl", _) if self.reached < Part::LogBegun => return self.log(size),
            ("checkpoint" | "log.jsonl", _) => self.verifier.log_fault(format!("{name} comes twice, or out of order")),
            ("withheld", _) if self.reached == Part::Log && size <= BLOCK as u64 => return self.withheld(size),
            (_, Some(digest)) if self.reached >= Part::Log => return self.blob(name, digest, size),
            (_, Some(_)) => self.verifier.artifact_fault(format!("{name} comes before the log")),
            _ => self.fault(format!("the entry {name:?} does not belong in a bundle")),
        }
        self.content(name, size, |_| {})
    }

    fn checkpoint(&mut self, size: u64) -> Result<(), Stop> {
        if size > LARGEST_CHECKPOINT {
            return Err(Stop::Fault(format!("the checkpoint has more than {LARGEST_CHECKPOINT} bytes")));
        }
        let mut note = Vec::new();
        self.content("checkpoint", size, |bytes| note.extend_from_slice(bytes))?;
        self.verifier.checkpoint(&note);
        self.reached = Part::Checkpoint;
        Ok(())
    }

    fn log(&mut self, size: u64) -> Result<(), Stop> {
        self.reached = Part::LogBegun;
        let mut left = size;
        for number in 1u64.. {
            if left == 0 {
                break;
            }
            let mut line = Vec::new();
            left -= (&mut self.input).take(left.min(LONGEST_LINE as u64 + 1)).read_until(b'\n', &mut line)? as u64;
            match line.strip_suffix(b"\n") {
                Some(_) => line.truncate(line.len() - 1),
                None if line.len() > LONGEST_LINE => {
                    return Err(Stop::Fault(format!("line {number} of the log has more than {LONGEST_LINE} bytes")));
                }
                None if left > 0 => return Err(cut_short(&format!("in line {number} of the log"))),
                None => {
                    self.finish_lines();
                    self.verifier.log_fault(format!("line {number} of the log does not end in a newline"));
                }
            }
            let size = line.len();
            self.lines.add(line, size, |line| self.verifier.line(line));
        }
        self.finish_lines();
        self.reached = Part::Log;
        Ok(())
    }

    fn finish_lines(&mut self) {
        self.lines.finish(|line| self.verifier.line(line));
    }

    fn withheld(&mut self, size: u64) -> Result<(), Stop> {
        self.reached = Part::Blobs;
        let mut kinds = Vec::new();
        self.content("withheld", size, |bytes| kinds.extend_from_slice(bytes))?;
        self.verifier.declare_withheld(&kinds);
        Ok(())
    }

    fn blob(&mut self, name: &str, digest: Digest, size: u64) -> Result<(), Stop> {
        self.reached = Part::Blobs;
        let mut hasher = Hasher::default();
        let mut kept = (self.verifier.needs_bytes(digest) && size <= LARGEST_SEAL).then(Vec::new);
        self.content(name, size, |bytes| {
            hasher.update(bytes);
            if let Some(kept) = &mut kept {
                kept.extend_from_slice(bytes);
            }
        })?;
        if let Some(check) = self.verifier.blob(digest, hasher.finish(), kept) {
            self.seals.add(check, size as usize, |verdict| self.verifier.seal(verdict));
        }
        Ok(())
    }

    fn content(&mut self, name: &str, size: u64, each: impl FnMut(&[u8])) -> Result<(), Stop> {
        if self.up_to(size, each)? < size { Err(cut_short(&format!("in {name:?}"))) } else { Ok(()) }
    }

    /// Passes on at most `most` bytes, and counts them.
    fn up_to(&mut self, most: u64, mut each: impl FnMut(&[u8])) -> io::Result<u64> {
        let mut input = (&mut self.input).take(most);
        loop {
            let count = match input.fill_buf() {
                Ok([]) => return Ok(most - input.limit()),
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

    /// What follows the first of the end marker's two blocks.
    fn end(&mut self) -> Result<(), Stop> {
        let mut clean = true;
        let count = self.up_to(MOST_FILLING + 1, |bytes| clean &= is_zero(bytes))?;
        if !clean || count > MOST_FILLING {
            Err(Stop::Fault("there is data after the archive's end".into()))
        } else if count < BLOCK as u64 {
            Err(cut_short("in its end marker"))
        } else {
            Ok(())
        }
    }

    /// Charges a fault to the check of the part that is being read.
    fn fault(&mut self, detail: String) {
        if self.reached >= Part::Log { self.verifier.artifact_fault(detail) } else { self.verifier.log_fault(detail) }
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

#[cfg(test)]
mod tests;
