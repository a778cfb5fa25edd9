//! Remembers the files that were put, so that a listing can say which of them no command has touched.
//!
//! Every change to a file moves its ctime, which no command can set. But file systems read a coarse clock, so before a
//! command starts, that clock must have passed the newest stamp.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::message::Area;
use super::moves::Origins;
use super::sys;

const COARSEST_CLOCK: Duration = Duration::from_millis(2100);

pub struct Stamps {
    /// Keyed 128-bit hashes, because the guest's memory counts against the node's.
    known: HashSet<[u64; 2]>,
    keys: [RandomState; 2],
    newest: Option<(i64, i64)>,
    /// A file that is written to in order to read the file system's clock.
    clock: File,
    /// False on tmpfs, where a write through a memory map can leave ctime as it was.
    reliable: bool,
    /// Counts the starts and ends of commands, so it is odd while any of their processes runs.
    epoch: u64,
    pub origins: Origins,
}

impl Stamps {
    pub fn new(root: &Path) -> io::Result<Self> {
        let clock = File::create(root.join("clock"))?;
        let reliable = !sys::file_system(&clock)?.in_memory;
        let (known, keys, origins) = Default::default();
        Ok(Stamps { known, keys, newest: None, clock, reliable, epoch: 0, origins })
    }

    /// Call it before any file is put.
    pub fn distrust(&mut self) {
        self.reliable = false;
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Records a file whose writing began in `epoch`, unless a command could have got at it since.
    pub fn record(&mut self, epoch: u64, area: Area, path: &[u8], stat: &Metadata) {
        if self.reliable && epoch == self.epoch && epoch.is_multiple_of(2) {
            self.remember(area, path, stat);
        }
    }

    /// Records a file whatever the file system, for a caller that can bear to miss a write through a memory map.
    pub fn remember(&mut self, area: Area, path: &[u8], stat: &Metadata) {
        self.known.insert(self.stamp(area, path, stat));
        self.newest = self.newest.max(Some((stat.ctime(), stat.ctime_nsec())));
    }

    pub fn unchanged(&self, area: Area, path: &[u8], stat: &Metadata) -> bool {
        self.known.contains(&self.stamp(area, path, stat))
    }

    pub fn command_starts(&mut self) {
        self.epoch |= 1;
        if let Some(newest) = self.newest.take()
            && !self.clock_passes(newest).unwrap_or(false)
        {
            self.known.clear();
        }
    }

    /// Call it once no process is left.
    pub fn command_ended(&mut self) {
        self.epoch = self.epoch.next_multiple_of(2);
    }

    fn clock_passes(&self, time: (i64, i64)) -> io::Result<bool> {
        let start = Instant::now();
        while start.elapsed() < COARSEST_CLOCK {
            self.clock.write_all_at(b".", 0)?;
            let now = self.clock.metadata()?;
            if (now.ctime(), now.ctime_nsec()) > time {
                return Ok(true);
            }
            thread::sleep(Duration::from_micros(500));
        }
        Ok(false)
    }

    /// The stamp includes the path, because renaming a folder leaves the times of its files alone.
    fn stamp(&self, area: Area, path: &[u8], stat: &Metadata) -> [u64; 2] {
        let times = (stat.ctime(), stat.ctime_nsec(), stat.mtime(), stat.mtime_nsec());
        self.keys.each_ref().map(|key| key.hash_one((area, path, stat.ino(), stat.size(), stat.mode(), times)))
    }
}
