//! The disk limit, kept by measuring because most storage drivers have no quotas.
//!
//! Walking the files is dear, so the growth of the whole file system, which is cheap to read, says when to walk.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::folder::{DEEPEST, Folder};
use super::sys;

/// What others free on the same file system hides as much of this sandbox's growth.
const MARGIN: u64 = 1 << 30;
const LONGEST_UNMEASURED: Duration = Duration::from_secs(30);
/// Charged even for an empty file, so that inodes are bounded too.
const LEAST_CHARGE: u64 = 512;
/// A file system refuses writes before its last block is gone, and a program that fails may remove what it began.
const LEAST_ROOM: u64 = 4 << 20;

pub struct Disk {
    top: Folder,
    /// In a container, the ctime before which a file is the image's.
    since: Option<(i64, i64)>,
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
        let (measured, walk_took) = (Instant::now(), Duration::ZERO);
        Ok(Disk { top: Folder::open(top)?, since, limit, estimate: 0, file_systems, measured, walk_took })
    }

    /// Before a command. What others freed since the last look would hide both the `staged` bytes and its own.
    pub fn charge(&mut self, staged: u64) {
        self.estimate = self.estimate.saturating_add(staged);
        self.near_limit();
    }

    /// For use while a command runs: spends a bounded share of the time on walks, and drops one when told to `stop`.
    pub fn exceeded_meanwhile(&mut self, stop: &dyn Fn() -> bool) -> bool {
        let rested = self.measured.elapsed();
        let due = rested > LONGEST_UNMEASURED.max(self.walk_took * 50);
        ((self.near_limit() && rested > self.walk_took * 4) || due) && self.measure(stop)
    }

    pub fn exceeded(&mut self) -> bool {
        self.near_limit() && self.measure(&|| false)
    }

    /// Whether the file system itself has no room, whoever filled it.
    pub fn is_full(&self) -> bool {
        let mut room = self.file_systems.iter().filter_map(|(on, _)| sys::file_system(&on.0).ok()?.available_bytes);
        room.any(|bytes| bytes < LEAST_ROOM)
    }

    fn near_limit(&mut self) -> bool {
        // Two that are really one count its growth twice, which only brings a walk forward.
        for (folder, used) in &mut self.file_systems {
            let Ok(now) = sys::file_system(&folder.0) else { return true };
            self.estimate = self.estimate.saturating_add(now.used_bytes.saturating_sub(*used));
            *used = now.used_bytes;
        }
        self.estimate.saturating_add(MARGIN) > self.limit
    }

    fn measure(&mut self, stop: &dyn Fn() -> bool) -> bool {
        let start = Instant::now();
        let mut walk = Walk { since: self.since, limit: self.limit, stop, linked: HashSet::new(), total: 0 };
        walk.add(&self.top, 0);
        if !stop() {
            (self.estimate, self.measured, self.walk_took) = (walk.total, Instant::now(), start.elapsed());
        }
        walk.total > self.limit
    }
}

struct Walk<'a> {
    since: Option<(i64, i64)>,
    limit: u64,
    stop: &'a dyn Fn() -> bool,
    linked: HashSet<(u64, u64)>,
    total: u64,
}

impl Walk<'_> {
    /// Passes over what cannot be read: files come and go under a running command.
    fn add(&mut self, folder: &Folder, depth: usize) {
        if depth > 2 * DEEPEST {
            // Anything could be hidden down there.
            self.total = u64::MAX;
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
                self.total = self.total.saturating_add((stat.blocks() * 512).max(LEAST_CHARGE));
            }
            if stat.is_dir() {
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
