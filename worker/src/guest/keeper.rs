//! The guest of a layer's keeper, which holds the layer's files and the changes of each sandbox over it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use super::folder::{Folder, spread_children};
use super::message::{GUEST_FOLDER, UPPERS_FOLDER};
use super::state::{SandboxState, read_text};
use super::{disk, overlay};

pub struct Keeper {
    top: PathBuf,
    /// What the engine copied from the image's folder.
    image_bytes: u64,
}

impl Keeper {
    /// `top` is the layer's folder, with no link on the way.
    pub fn new(top: &Path) -> io::Result<Self> {
        // Only within one file system does an inode's number tell a folder of the layer from a new one.
        if fs::metadata(top)?.dev() != fs::metadata(UPPERS_FOLDER)?.dev() {
            return Err(io::Error::other("the engine keeps its volumes on several file systems"));
        }
        if let Some(mounted) = mount_below(&read_text("/proc/self/mountinfo")?, &top.to_string_lossy()) {
            return Err(io::Error::other(format!("the image has a volume at {mounted}")));
        }
        spread_children(&Folder::open(Path::new(UPPERS_FOLDER))?.0);
        Ok(Self { top: top.to_owned(), image_bytes: disk::usage(&Folder::open(top)?) })
    }

    /// Gives the bytes that were put, and those that came from the image.
    pub fn finish(&self, sandbox: &SandboxState) -> io::Result<(u64, u64)> {
        overlay::make_probe(&self.top)?;
        fs::copy(Path::new(GUEST_FOLDER).join("guest"), Path::new(UPPERS_FOLDER).join("guest"))?;
        Ok((sandbox.staged.load(Ordering::Relaxed), self.image_bytes))
    }

    pub fn add_upper(&self, name: &str) -> io::Result<()> {
        let folder = Path::new(UPPERS_FOLDER).join(name);
        DirBuilder::new().mode(0o700).create(&folder)?;
        ["upper", "work", "lower"].iter().try_for_each(|part| fs::create_dir(folder.join(part)))?;
        fs::hard_link(Path::new(UPPERS_FOLDER).join("guest"), folder.join("guest"))
    }

    /// A command chose how deep these folders go, and must not be able to overflow the stack of a guest that other
    /// sandboxes need. So each folder is moved to the top before it is emptied.
    pub fn remove_upper(&self, name: &str) -> io::Result<()> {
        let top = Path::new(UPPERS_FOLDER).join(name);
        let mut full = Vec::from(["upper", "work", "lower"].map(|part| top.join(part)));
        let mut moved = 0u64;
        while let Some(folder) = full.pop() {
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    moved += 1;
                    let aside = top.join(moved.to_string());
                    fs::rename(entry.path(), &aside)?;
                    full.push(aside);
                } else {
                    fs::remove_file(entry.path())?;
                }
            }
            fs::remove_dir(folder)?;
        }
        fs::remove_dir_all(top)
    }
}

/// The fifth field of the kernel's table is where a mount lies, with four characters written in octal.
fn mount_below<'a>(mountinfo: &'a str, top: &str) -> Option<&'a str> {
    let spelt = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", u32::from(c)) } else { c.to_string() };
    let prefix = top.chars().map(spelt).collect::<String>() + "/";
    mountinfo.lines().filter_map(|line| line.split(' ').nth(4)).find(|at| at.starts_with(&prefix))
}

#[cfg(test)]
mod tests {
    use super::mount_below;

    #[test]
    fn only_a_mount_inside_the_folder_is_found() {
        let table = "1 0 8:1 / /my\\040app rw\n2 0 8:1 / /apps rw\n3 1 8:1 / /my\\040app/data rw\n4 0 8:1 / /app rw";
        assert_eq!(mount_below(table, "/my app"), Some("/my\\040app/data"));
        assert_eq!(mount_below(table, "/app"), None);
    }
}
