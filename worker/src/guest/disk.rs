//! The disk limit, kept by measuring because most storage drivers have no quotas.
//!
//! Walking the files is slow, so the growth of the whole file system, which is cheap to read, says when to walk.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::folder::{DEEPEST, Folder};
use super::sys;

/// Space that others free on the same file system hides growth of this sandbox, so walks start this far below the
/// limit.
const MARGIN: u64 = 1 << 30;
const LONGEST_UNMEASURED: Duration = Duration::from_secs(30);
/// The charge for even an empty file, so that inodes are bounded too.
const LEAST_CHARGE: u64 = 512;
/// A file system refuses writes before its last block is gone, and a program that fails may remove what it began.
const LEAST_ROOM: u64 = 4 << 20;

pub struct Disk {
    top: Folder,
    /// In a container, the ctime before which a file is the image's.
    since: Option<(i64, i64)>,
    /// The device and inode of each folder that is not the sandbox's to pay for.
    shared: Vec<(u64, u64)>,
    limit: u64,
    /// The last measure, plus all growth of the file system since.
    estimate: u64,
    /// The top, and the volume below it if there is one, each with the bytes that its file system last had in use.
    file_systems: Vec<(Folder, u64)>,
    measured: Instant,
    walk_took: Duration,
}

impl Disk {
    pub fn new(top: &Path, volume: Option<&Path>, since: Option<(i64, i64)>, limit: u64) -> io::Result<Self> {
        let mut file_systems = Vec::new();
        for path in [top].into_iter().chain(volume) {
            let folder = Folder::open(path)?;
            let used = sys::file_system(&folder.0)?.used_bytes;
            file_systems.push((folder, used));
        }
        let measured = Instant::now();
        let walk_took = Duration::ZERO;
        let shared = Vec::new();
        Ok(Disk { top: Folder::open(top)?, since, shared, limit, estimate: 0, file_systems, measured, walk_took })
    }

    /// Counts nothing in these folders.
    pub fn leave_out(&mut self, folders: &[PathBuf]) -> io::Result<()> {
        folders.iter().try_for_each(|folder| folder.metadata().map(|stat| self.shared.push((stat.dev(), stat.ino()))))
    }

    /// Counts the `staged` bytes, and takes a new baseline. Call it before a command: space that others have freed
    /// since the last sample would hide both those bytes and what the command writes.
    pub fn charge(&mut self, staged: u64) {
        self.estimate = self.estimate.saturating_add(staged);
        // A file system that cannot be read now makes the next `near_limit` ask for a walk.
        let _ = self.sample_growth();
    }

    /// Checks the limit while a command runs. It spends a bounded share of the time on walks, and abandons a walk once
    /// `stop` returns true.
    pub fn exceeded_while_running(&mut self, stop: &dyn Fn() -> bool) -> bool {
        let since_last_walk = self.measured.elapsed();
        let due = since_last_walk > LONGEST_UNMEASURED.max(self.walk_took * 50);
        ((self.near_limit() && since_last_walk > self.walk_took * 4) || due) && self.measure(stop)
    }

    pub fn exceeded(&mut self) -> bool {
        self.near_limit() && self.measure(&|| false)
    }

    /// Whether the file system itself has no room, whoever filled it.
    pub fn is_full(&self) -> bool {
        let mut room = self.file_systems.iter().filter_map(|(on, _)| sys::file_system(&on.0).ok()?.available_bytes);
        room.any(|bytes| bytes < LEAST_ROOM)
    }

    /// Adds to the estimate what the file systems have grown by since the last sample.
    fn sample_growth(&mut self) -> io::Result<()> {
        // If both folders are on one file system, its growth counts twice, which only brings a walk forward.
        for (folder, used) in &mut self.file_systems {
            let now = sys::file_system(&folder.0)?.used_bytes;
            self.estimate = self.estimate.saturating_add(now.saturating_sub(*used));
            *used = now;
        }
        Ok(())
    }

    fn near_limit(&mut self) -> bool {
        self.sample_growth().is_err() || self.estimate.saturating_add(MARGIN) > self.limit
    }

    fn measure(&mut self, stop: &dyn Fn() -> bool) -> bool {
        let start = Instant::now();
        let Self { since, limit, ref shared, .. } = *self;
        let mut walk = UsageWalk { since, shared, limit, stop, linked: HashSet::new(), total: 0 };
        walk.add(&self.top, 0);
        if !stop() {
            self.estimate = walk.total;
            self.measured = Instant::now();
            self.walk_took = start.elapsed();
        }
        walk.total > self.limit
    }
}

/// The bytes that all below a folder takes.
pub fn usage(folder: &Folder) -> u64 {
    let mut walk =
        UsageWalk { since: None, shared: &[], limit: u64::MAX, stop: &|| false, linked: HashSet::new(), total: 0 };
    walk.add(folder, 0);
    walk.total
}

struct UsageWalk<'a> {
    since: Option<(i64, i64)>,
    shared: &'a [(u64, u64)],
    limit: u64,
    stop: &'a dyn Fn() -> bool,
    linked: HashSet<(u64, u64)>,
    total: u64,
}

impl UsageWalk<'_> {
    /// Skips what cannot be read, because files come and go under a running command.
    fn add(&mut self, folder: &Folder, depth: usize) {
        if depth > 2 * DEEPEST {
            // Anything could be hidden down there.
            self.total = u64::MAX;
            return;
        }
        let mut folders = Vec::new();
        for (name, stat) in folder.entries().into_iter().flatten().flatten() {
            if self.total > self.limit || (self.stop)() {
                return;
            }
            if depth == 0 && self.since.is_some() && matches!(&name[..], b"proc" | b"sys" | b"dev") {
                continue;
            }
            if Some((stat.ctime(), stat.ctime_nsec())) >= self.since
                && (stat.is_dir() || stat.nlink() < 2 || self.linked.insert((stat.dev(), stat.ino())))
            {
                // A sparse file has few blocks, and its whole length once it is copied or sealed.
                self.total = self.total.saturating_add((stat.blocks() * 512).max(stat.len()).max(LEAST_CHARGE));
            }
            if stat.is_dir() && !self.shared.contains(&(stat.dev(), stat.ino())) {
                folders.push(name);
            }
        }
        for child in folders.iter().filter_map(|name| folder.child(name).ok()) {
            self.add(&child, depth + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn staged_bytes_count_though_the_file_system_has_not_grown() {
        let top = tempfile::tempdir().unwrap();
        let mut disk = Disk::new(top.path(), None, None, 1000 * MARGIN).unwrap();
        disk.charge(MARGIN);
        assert!(!disk.near_limit());
        disk.charge(999 * MARGIN);
        assert!(disk.near_limit());
    }
}
