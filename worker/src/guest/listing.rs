//! Says what lies at a path of an area, or below it, and which of those files are as they were put.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;

use super::channel::{self, Stream};
use super::files::{FolderCursor, MissingFolder, is_executable, too_deep, with_path};
use super::folder::{DEEPEST, Folder};
use super::frame::LONGEST_PAYLOAD;
use super::message::{Area, FileKind, GuestReply, LONGEST_PATH, Recursion, UntouchedFolders};
use super::overlay::Underside;
use super::state::SandboxState;
use super::threads::lock;

/// Which folders a listing enters.
pub struct Descent {
    recurse: Recursion,
    except: HashSet<Vec<u8>>,
    /// If present, only these are entered of the folders that are untouched.
    untouched: Option<HashSet<Vec<u8>>>,
}

impl Descent {
    pub fn new(recurse: Recursion, except: Vec<Vec<u8>>, untouched: UntouchedFolders) -> Self {
        let untouched = match untouched {
            UntouchedFolders::Entered => None,
            UntouchedFolders::Named { except } => Some(except.into_iter().collect()),
        };
        Self { recurse, except: except.into_iter().collect(), untouched }
    }
}

/// One name in an open folder.
struct Found<'a> {
    folder: &'a Folder,
    under: Option<&'a Underside>,
    name: &'a [u8],
    path: &'a [u8],
    stat: &'a Metadata,
}

impl Found<'_> {
    fn is_untouched(&self) -> bool {
        self.under.is_some_and(|under| under.is_untouched(self.name))
    }

    fn kind(&self, sandbox: &SandboxState, area: Area) -> io::Result<FileKind> {
        let stat = self.stat;
        Ok(if stat.is_file() {
            let unchanged = self.is_untouched() || lock(&sandbox.stamps).unchanged(area, self.path, stat);
            FileKind::File { size: stat.len(), executable: is_executable(stat), unchanged }
        } else if stat.is_symlink() {
            FileKind::Symlink { target: fs::read_link(self.folder.path(self.name))?.into_os_string().into_vec() }
        } else if stat.is_dir() {
            FileKind::Folder
        } else {
            FileKind::Other
        })
    }
}

pub fn stat(sandbox: &SandboxState, stream: &Stream, area: Area, path: Vec<u8>) -> io::Result<()> {
    let kind = FolderCursor::new(sandbox, area)?
        .parent(&path, MissingFolder::Fail)
        .and_then(|(folder, name)| {
            let stat = fs::symlink_metadata(folder.path(name))?;
            let under = sandbox.underside(area, &path[..path.len() - name.len()]);
            Found { folder, under: under.as_ref(), name, path: &path, stat: &stat }.kind(sandbox, area)
        })
        .map_err(|error| with_path(area, &path, &error))?;
    stream.send(&GuestReply::Entry { path, kind })
}

pub fn list(sandbox: &SandboxState, stream: &Stream, area: Area, path: &[u8], descent: Descent) -> io::Result<()> {
    FolderLister::new(sandbox, stream, area, descent).send(path)
}

pub fn remember(sandbox: &SandboxState, stream: &Stream, area: Area, except: Vec<Vec<u8>>) -> io::Result<()> {
    let descent = Descent::new(Recursion::On, except, UntouchedFolders::Entered);
    FolderLister { remembers: true, ..FolderLister::new(sandbox, stream, area, descent) }.send(b"")
}

struct FolderLister<'a> {
    sandbox: &'a SandboxState,
    area: Area,
    descent: Descent,
    output: BufWriter<&'a Stream>,
    /// Whether each file is recorded as it is listed.
    remembers: bool,
}

impl<'a> FolderLister<'a> {
    fn new(sandbox: &'a SandboxState, stream: &'a Stream, area: Area, descent: Descent) -> Self {
        let output = BufWriter::with_capacity(LONGEST_PAYLOAD, stream);
        FolderLister { sandbox, area, descent, output, remembers: false }
    }

    fn send(mut self, path: &[u8]) -> io::Result<()> {
        let mut cursor = FolderCursor::new(self.sandbox, self.area)?;
        let folder = cursor.folder(path, MissingFolder::Fail).map_err(|error| with_path(self.area, path, &error))?;
        let under = self.sandbox.underside(self.area, path);
        // Something that vanishes halfway must not pass for the listed folder being missing.
        self.add(folder, under.as_ref(), path).map_err(io::Error::other)?;
        channel::send(&mut self.output, &GuestReply::Done)?;
        self.output.flush()
    }

    fn add(&mut self, folder: &Folder, under: Option<&Underside>, prefix: &[u8]) -> io::Result<()> {
        let area = self.area;
        let entries = folder.entries().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(|error| with_path(area, prefix, &error))?;
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (name, stat) in entries {
            let path = if prefix.is_empty() { name.clone() } else { [prefix, b"/", &name].concat() };
            let here = |error| with_path(area, &path, &error);
            if path.len() > LONGEST_PATH || path.iter().filter(|&&byte| byte == b'/').count() > DEEPEST {
                return Err(here(too_deep()));
            }
            if self.remembers && stat.is_file() {
                lock(&self.sandbox.stamps).remember(area, &path, &stat);
            }
            let found = Found { folder, under, name: &name, path: &path, stat: &stat };
            let Descent { recurse, except, untouched } = &self.descent;
            let is_wanted = stat.is_dir() && (*recurse == Recursion::On) != except.contains(&path);
            let is_skipped =
                is_wanted && untouched.as_ref().is_some_and(|entered| !entered.contains(&path)) && found.is_untouched();
            let kind = if is_skipped { FileKind::Untouched } else { found.kind(self.sandbox, area).map_err(here)? };
            channel::send(&mut self.output, &GuestReply::Entry { path: path.clone(), kind })?;
            if is_wanted && !is_skipped {
                let under = under.and_then(|under| under.child(&name, &stat));
                self.add(&folder.child(&name).map_err(here)?, under.as_ref(), &path)?;
            }
        }
        Ok(())
    }
}
