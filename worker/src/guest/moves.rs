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
use super::overlay::Underside;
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
    let workspace = sandbox.area(Area::Workspace)?;
    let under = sandbox.underside(Area::Workspace, b"");
    // A file of the layer keeps its inode's number when it is moved, and no other file can ever have that number.
    let mut in_layer = HashMap::new();
    if let Some(under) = &under {
        walk(&under.lower, Some(&workspace), Some(under), b"", &mut |path, stat| {
            in_layer.insert(stat.ino(), path_key(&path));
            Ok(())
        })?;
    }
    let mut output = BufWriter::new(stream);
    walk(&workspace, Some(&workspace), under.as_ref(), b"", &mut |path, stat| {
        let origin = lock(&sandbox.stamps).origins.0.get(&identity(stat)).copied();
        match origin.or_else(|| in_layer.get(&stat.ino()).copied()).filter(|from| *from != path_key(&path)) {
            Some(from) => channel::send(&mut output, &GuestReply::Moved { from, to: path }),
            None => Ok(()),
        }
    })?;
    channel::send(&mut output, &GuestReply::Done)?;
    output.flush()
}

/// Visits the files below `folder` that are not untouched. That is a folder of the workspace or of the layer, and `seen`
/// is the workspace's folder of the same path.
///
/// What cannot be read here could not be sealed either, and is passed over as it lies in an ignored folder.
fn walk(
    folder: &Folder,
    seen: Option<&Folder>,
    under: Option<&Underside>,
    prefix: &[u8],
    visit: &mut dyn FnMut(Vec<u8>, &Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let entries: Vec<_> = folder.entries().into_iter().flatten().map_while(Result::ok).collect();
    let may_descend = prefix.split(|&byte| byte == b'/').count() < DEEPEST;
    for (name, stat) in entries {
        let path = if prefix.is_empty() { name.clone() } else { [prefix, b"/", &name].concat() };
        if name == b".git" || !is_below(&path) || under.is_some_and(|under| under.is_untouched(&name)) {
            continue;
        }
        if !stat.is_dir() {
            visit(path, &stat)?;
        } else if let Some(child) = folder.child(&name).ok().filter(|_| may_descend) {
            let seen = under.and(seen).and_then(|seen| seen.child(&name).ok());
            let under = under.zip(seen.as_ref()).and_then(|(under, seen)| under.child(&name, &seen.0.metadata().ok()?));
            walk(&child, seen.as_ref(), under.as_ref(), &path, visit)?;
        }
    }
    Ok(())
}
