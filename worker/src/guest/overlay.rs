//! Tells which paths of an overlay are still as its layer has them, without reading them.
//!
//! The kernel copies a file to the upper folder before any change to it, and every folder above it too. But a folder
//! that was moved or made anew looks there just like one that was merely written in, and the marks that tell them apart
//! need a privilege to read. Its inode's number tells instead: a folder keeps the number that it has in the layer.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use super::folder::Folder;
use super::message::GUEST_FOLDER;

/// A folder at the top of every layer, on which each sandbox tries its overlay, and which it then removes.
const PROBE: &str = ".baton-probe";

pub struct Overlay {
    /// Where it is mounted, with no link on the way.
    top: PathBuf,
}

/// What lies under a folder that is the layer's own folder of that path.
pub struct Underside {
    pub lower: Folder,
    /// Absent if nothing in the folder has been touched.
    upper: Option<Folder>,
}

fn view(part: &str) -> PathBuf {
    Path::new(GUEST_FOLDER).join(part)
}

pub fn make_probe(top: &Path) -> io::Result<()> {
    fs::create_dir(top.join(PROBE))?;
    fs::create_dir(top.join(PROBE).join("folder"))?;
    fs::write(top.join(PROBE).join("folder/file"), "")
}

impl Overlay {
    /// Fails unless the overlay does all that commands expect of a file system, and all that this module relies on.
    pub fn new(top: &Path) -> io::Result<Self> {
        try_out(top).map_err(|error| io::Error::other(format!("its overlay does not work: {error}")))?;
        // The top has the upper folder's owner and mode.
        let in_layer = fs::metadata(view("lower"))?;
        chown(top, Some(in_layer.uid()), Some(in_layer.gid()))?;
        fs::set_permissions(top, in_layer.permissions())?;
        Ok(Self { top: top.to_owned() })
    }

    /// The folders that show the layer's files, which take none of the sandbox's own disk.
    pub fn shared_folders(&self) -> [PathBuf; 2] {
        [self.top.clone(), view("lower")]
    }

    /// What lies under the folder at `path`. None if that is not the layer's folder, or cannot be shown to be.
    pub fn underside(&self, path: &Path) -> Option<Underside> {
        let mut folder = Folder::open(&self.top).ok()?;
        let mut under =
            Underside { lower: Folder::open(&view("lower")).ok()?, upper: Some(Folder::open(&view("upper")).ok()?) };
        for name in path.strip_prefix(&self.top).ok()? {
            folder = folder.child(name.as_bytes()).ok()?;
            under = under.child(name.as_bytes(), &folder.0.metadata().ok()?)?;
        }
        Some(under)
    }
}

impl Underside {
    /// Whether what has this name is as in the layer, with all below it.
    pub fn is_untouched(&self, name: &[u8]) -> bool {
        let is_absent = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
        self.upper.as_ref().is_none_or(|upper| fs::symlink_metadata(upper.path(name)).is_err_and(is_absent))
    }

    /// `seen` is the folder of that name as commands see it.
    pub fn child(&self, name: &[u8], seen: &Metadata) -> Option<Self> {
        let lower = self.lower.child(name).ok()?;
        if lower.0.metadata().ok()?.ino() != seen.ino() {
            return None;
        }
        let upper = if self.is_untouched(name) { None } else { Some(self.upper.as_ref()?.child(name).ok()?) };
        Some(Self { lower, upper })
    }
}

fn try_out(top: &Path) -> io::Result<()> {
    let require = |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(io::Error::other(otherwise)) };
    let inode = |path: PathBuf| fs::symlink_metadata(path).map(|stat| stat.ino());
    let probe = top.join(PROBE);
    let in_layer = view("lower").join(PROBE);
    require(File::create(in_layer.join("new")).is_err(), "the layer can be written to")?;

    fs::rename(probe.join("folder"), probe.join("moved"))?;
    fs::rename(probe.join("moved/file"), probe.join("moved/renamed"))?;
    for (now, before) in [("moved", "folder"), ("moved/renamed", "folder/file")] {
        require(inode(probe.join(now))? == inode(in_layer.join(before))?, "a move changes an inode's number")?;
    }
    require(view("upper").join(PROBE).join("moved/renamed").exists(), "the upper folder does not show a change")?;

    fs::remove_dir_all(&probe)?;
    fs::create_dir(&probe)?;
    require(inode(probe.clone())? != inode(in_layer)?, "a new folder has the inode of the one that it replaced")?;
    fs::remove_dir(probe)
}
