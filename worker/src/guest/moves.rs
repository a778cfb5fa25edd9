//! Follows the files of the tree by their inodes, to tell where a command has moved them.
//!
//! Content cannot tell that: a build or an installed package often holds a copy of a file that was deleted.

use std::collections::HashMap;
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;

use super::channel::{self, Stream};
use super::folder::{DEEPEST, Folder};
use super::message::{Area, GuestReply, is_below, path_key};
use super::state::SandboxState;
use super::threads::lock;

/// The key of the path at which each file was put, by the file's identity.
#[derive(Default)]
pub struct Origins(HashMap<u64, u64>);

impl Origins {
    pub fn record(&mut self, path: &[u8], stat: &Metadata) {
        self.0.insert(identity(stat), path_key(path));
    }
}

/// An inode's number is used again once its file is deleted, so its time of birth goes with it. Where the file system
/// keeps none, a file is known only until it is written to.
fn identity(stat: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    let birth = stat.created().map_err(|_| (stat.mtime(), stat.mtime_nsec(), stat.size()));
    (stat.ino(), birth).hash(&mut hasher);
    hasher.finish()
}

pub fn find(sandbox: &SandboxState, stream: &Stream) -> io::Result<()> {
    let mut output = BufWriter::new(stream);
    search(sandbox, &sandbox.area(Area::Workspace)?, b"", DEEPEST, &mut output)?;
    channel::send(&mut output, &GuestReply::Done)?;
    output.flush()
}

/// What cannot be read here could not be sealed either, and is passed over as it lies in an ignored folder.
fn search(
    sandbox: &SandboxState,
    folder: &Folder,
    prefix: &[u8],
    depth: usize,
    output: &mut BufWriter<&Stream>,
) -> io::Result<()> {
    let entries: Vec<_> = folder.entries().into_iter().flatten().map_while(Result::ok).collect();
    for (name, stat) in entries {
        let path = if prefix.is_empty() { name.clone() } else { [prefix, b"/", &name].concat() };
        if name == b".git" || !is_below(&path) {
            continue;
        }
        if !stat.is_dir() {
            let origin = lock(&sandbox.stamps).origins.0.get(&identity(&stat)).copied();
            if let Some(from) = origin.filter(|from| *from != path_key(&path)) {
                channel::send(output, &GuestReply::Moved { from, to: path })?;
            }
        } else if let Some((child, depth)) = folder.child(&name).ok().zip(depth.checked_sub(1)) {
            search(sandbox, &child, &path, depth, output)?;
        }
    }
    Ok(())
}
