//! Reads and replaces single files of the user's folder. It follows no link, and each file changes in one step.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::{
        ffi::OsStringExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use crate::{
    git::{self, FileMode, path},
    source::Error,
};

/// A file's content, or a link's target.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Version {
    pub mode: FileMode,
    pub content: Vec<u8>,
}

impl Version {
    pub fn is_link(&self) -> bool {
        self.mode == FileMode::Link
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Found {
    Nothing,
    File(Version),
    /// A folder that is not empty, or a socket, pipe or device.
    Other,
    /// A file or a link stands where one of the path's folders would.
    Blocked,
}

pub(super) struct UserFolder<'a>(pub &'a Path);

impl UserFolder<'_> {
    pub fn full(&self, at: &[u8]) -> PathBuf {
        self.0.join(path::native(at))
    }

    pub fn look(&self, at: &[u8]) -> Result<Found, Error> {
        let full = self.full(at);
        let look = || {
            for above in path::folders(at) {
                if !self.full(above).symlink_metadata()?.is_dir() {
                    return Ok(Found::Blocked);
                }
            }
            let stat = full.symlink_metadata()?;
            io::Result::Ok(if stat.is_symlink() {
                Found::File(Version { mode: FileMode::Link, content: full.read_link()?.into_os_string().into_vec() })
            } else if stat.is_file() {
                let mode = FileMode::file(stat.permissions().mode() & 0o100 != 0);
                Found::File(Version { mode, content: fs::read(&full)? })
            } else if stat.is_dir() && full.read_dir()?.next().is_none() {
                Found::Nothing
            } else {
                Found::Other
            })
        };
        match look() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Found::Nothing),
            found => Ok(found.map_err(git::Error::io(format_args!("read {}", full.display())))?),
        }
    }

    /// Puts `new` in place of `old`, which is nothing or a file.
    pub fn write(&self, at: &[u8], old: &Found, new: &Version) -> Result<(), Error> {
        let full = self.full(at);
        let failed = |cause| git::Error::io(format_args!("write {}", full.display()))(cause);
        let draft = draft(&full, new).map_err(failed)?;
        self.expect(at, old)?;
        if *old == Found::Nothing {
            // That may be an empty folder. If it cannot go, the next step says so.
            let _ = fs::remove_dir(&full);
        }
        Ok(draft.persist(&full).map_err(|error| failed(error.error))?)
    }

    /// Removes the file `old`, and the folders that this leaves empty.
    pub fn remove(&self, at: &[u8], old: &Found) -> Result<(), Error> {
        let full = self.full(at);
        self.expect(at, old)?;
        fs::remove_file(&full).map_err(git::Error::io(format_args!("remove {}", full.display())))?;
        let current = env::current_dir().unwrap_or_default();
        let mut folders = path::folders(at).rev().map(|above| self.full(above));
        folders.all(|folder| folder != current && fs::remove_dir(folder).is_ok());
        Ok(())
    }

    /// An editor may have saved the file while it was being merged.
    fn expect(&self, at: &[u8], old: &Found) -> Result<(), Error> {
        if self.look(at)? == *old { Ok(()) } else { Err(Error::Edited(path::show(at))) }
    }
}

/// A temporary file beside `full`, with the permissions of any file that is there, but for the right to execute.
fn draft(full: &Path, new: &Version) -> io::Result<tempfile::TempPath> {
    let folder = full.parent().unwrap_or(full);
    fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".baton-");
    if new.is_link() {
        return Ok(builder.make_in(folder, |link| symlink(path::native(&new.content), link))?.into_temp_path());
    }
    let is_executable = new.mode == FileMode::Executable;
    let usual = fs::Permissions::from_mode(if is_executable { 0o777 } else { 0o666 });
    let mut file = builder.permissions(usual).tempfile_in(folder)?;
    if let Some(old) = full.symlink_metadata().ok().filter(fs::Metadata::is_file) {
        let old = old.permissions().mode() & 0o777;
        let mode = match (old & 0o100 != 0, is_executable) {
            (false, true) => old | ((old & 0o444) >> 2),
            (true, false) => old & !0o111,
            _ => old,
        };
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
    }
    file.write_all(&new.content)?;
    file.as_file().sync_data()?;
    Ok(file.into_temp_path())
}
