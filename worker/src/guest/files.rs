//! Puts files into an area, and returns them.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use super::channel::{self, Stream, failure, unexpected_request};
use super::folder::{DEEPEST, Folder, remove_tree};
use super::frame::LONGEST_PAYLOAD;
use super::message::{Area, GuestReply, GuestRequest, LONGEST_PATH, PutItem, is_below};
use super::state::SandboxState;
use super::threads::lock;
use super::{ffi, sys};

/// What to do when a folder on the way to a path does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissingFolder {
    Create,
    Fail,
}

/// Finds folders in an area. It keeps the way to the last one open, since paths mostly come in order.
pub struct FolderCursor<'a> {
    sandbox: &'a SandboxState,
    area: Area,
    top: Folder,
    open_folders: Vec<(Vec<u8>, Folder)>,
    /// The time that new files get, in place of the present.
    date: Option<SystemTime>,
}

impl<'a> FolderCursor<'a> {
    pub fn new(sandbox: &'a SandboxState, area: Area) -> io::Result<Self> {
        // A missing area is not reported as `NotFound`, which callers take to be about the path that they asked for.
        let top = sandbox.area(area).map_err(|error| io::Error::other(with_path(area, b"", &error)))?;
        Ok(FolderCursor { sandbox, area, top, open_folders: Vec::new(), date: None })
    }

    pub fn folder(&mut self, path: &[u8], missing: MissingFolder) -> io::Result<&Folder> {
        if !path.is_empty() && !is_below(path) {
            return Err(io::Error::other("the path leaves its area"));
        }
        let names: Vec<_> = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).collect();
        if names.len() > DEEPEST {
            return Err(too_deep());
        }
        let shared = self.open_folders.iter().zip(&names).take_while(|((open, _), name)| open == *name).count();
        self.open_folders.truncate(shared);
        for name in &names[shared..] {
            let parent = self.last();
            let child = match parent.child(name) {
                Err(error) if missing == MissingFolder::Create && error.kind() == io::ErrorKind::NotFound => {
                    match fs::create_dir(parent.path(name)) {
                        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                        _ => {}
                    }
                    let child = parent.child(name)?;
                    self.sandbox.chown_to_user(&child.0)?;
                    child
                }
                other => other?,
            };
            self.open_folders.push((name.to_vec(), child));
        }
        Ok(self.last())
    }

    fn last(&self) -> &Folder {
        self.open_folders.last().map_or(&self.top, |(_, folder)| folder)
    }

    pub fn parent<'p>(&mut self, path: &'p [u8], missing: MissingFolder) -> io::Result<(&Folder, &'p [u8])> {
        if !is_below(path) {
            return Err(io::Error::other("the path leaves its area"));
        }
        let slash = path.iter().rposition(|&byte| byte == b'/');
        let (parent, name) = slash.map_or((&path[..0], path), |slash| (&path[..slash], &path[slash + 1..]));
        Ok((self.folder(parent, missing)?, name))
    }

    fn put_file(&mut self, path: &[u8], mode: u32, size: u64, input: &mut impl BufRead) -> io::Result<Metadata> {
        let sandbox = self.sandbox;
        let area = self.area;
        let date = self.date;
        let epoch = lock(&sandbox.stamps).epoch();
        let (folder, name) = self.parent(path, MissingFolder::Create)?;
        let mode = mode & 0o777;
        let mut file = replacing(folder, name, || sys::create_in(&folder.0, name, mode))?;
        let mut content = input.take(size);
        while content.limit() > 0 {
            let chunk = content.fill_buf()?;
            let length = chunk.len();
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.write_all(chunk)?;
            content.consume(length);
        }
        sandbox.chown_to_user(&file)?;
        date.map_or(Ok(()), |date| file.set_modified(date))?;
        let mut stat = file.metadata()?;
        // The umask, or a folder's default ACL, may have changed the mode.
        if stat.mode() & 0o7777 != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
            stat = file.metadata()?;
        }
        sandbox.staged.fetch_add(stat.blocks() * 512, Ordering::Relaxed);
        lock(&sandbox.stamps).record(epoch, area, path, &stat);
        Ok(stat)
    }

    fn put_symlink(&mut self, path: &[u8], target: &[u8]) -> io::Result<Metadata> {
        let owner = self.sandbox.account.as_ref();
        let (folder, name) = self.parent(path, MissingFolder::Create)?;
        replacing(folder, name, || symlink(OsStr::from_bytes(target), folder.path(name)))?;
        owner.map_or(Ok(()), |owner| lchown(folder.path(name), Some(owner.uid), Some(owner.gid)))?;
        fs::symlink_metadata(folder.path(name))
    }

    fn remove(&mut self, path: &[u8]) -> io::Result<()> {
        let removed = self.parent(path, MissingFolder::Fail).and_then(|(folder, name)| {
            let path = folder.path(name);
            if fs::symlink_metadata(&path)?.is_dir() { remove_tree(&path) } else { fs::remove_file(&path) }
        });
        removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    fn open_file(&mut self, path: &[u8]) -> io::Result<(File, Metadata)> {
        let not_a_file = || io::Error::other("it is not a regular file, and links are not followed");
        let (folder, name) = self.parent(path, MissingFolder::Fail)?;
        // Without O_NONBLOCK, opening a FIFO waits for a writer.
        let file = sys::open_in(&folder.0, name, ffi::O_NONBLOCK)
            .map_err(|error| if error.raw_os_error() == Some(ffi::ELOOP) { not_a_file() } else { error })?;
        let stat = file.metadata()?;
        if stat.is_file() { Ok((file, stat)) } else { Err(not_a_file()) }
    }
}

/// Creates something in place of any file or link of that name.
fn replacing<T>(folder: &Folder, name: &[u8], create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::remove_file(folder.path(name))?;
            create()
        }
        other => other,
    }
}

pub fn with_path(area: Area, path: &[u8], error: &io::Error) -> io::Error {
    let path = OsStr::from_bytes(&path[..path.len().min(LONGEST_PATH)]);
    io::Error::new(error.kind(), format!("{path:?} in the sandbox's {}: {error}", area.name()))
}

pub fn too_deep() -> io::Error {
    io::Error::other(format!("a path may have at most {DEEPEST} folders and {LONGEST_PATH} bytes"))
}

pub fn is_executable(stat: &Metadata) -> bool {
    stat.mode() & 0o100 != 0
}

pub fn put(sandbox: &SandboxState, stream: &Stream, area: Area, after: Option<u64>) -> io::Result<()> {
    let mut cursor = FolderCursor::new(sandbox, area)?;
    let mut input = BufReader::with_capacity(2 * LONGEST_PAYLOAD, stream);
    let mut total = after.unwrap_or(0);
    let mut identities = after.map(|_| Vec::new());
    // A folder is dated last, as each file that is put in it moves its time.
    let mut dated_folders = Vec::new();
    loop {
        let (outcome, path) = match channel::receive(&mut input)? {
            PutItem::File { path, mode, size } => {
                total = total.saturating_add(size);
                if total > sandbox.disk_bytes {
                    let text = format!("the files exceed the disk limit of {} bytes", sandbox.disk_bytes);
                    (Err(io::Error::new(io::ErrorKind::FileTooLarge, text)), path)
                } else {
                    (cursor.put_file(&path, mode, size, &mut input).map(Some), path)
                }
            }
            PutItem::Symlink { path, target } => (cursor.put_symlink(&path, &target).map(Some), path),
            PutItem::Folder { path } => {
                dated_folders.extend(cursor.date.map(|date| (path.clone(), date)));
                (cursor.folder(&path, MissingFolder::Create).map(|_| None), path)
            }
            PutItem::Date { unix_seconds } => {
                cursor.date = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(unix_seconds));
                continue;
            }
            PutItem::Remove { path } => (cursor.remove(&path).map(|()| None), path),
            PutItem::End => {
                for (path, date) in dated_folders {
                    let dated =
                        cursor.folder(&path, MissingFolder::Fail).and_then(|folder| folder.0.set_modified(date));
                    dated.map_err(|error| with_path(area, &path, &error))?;
                }
                return stream.send(&identities.map_or(GuestReply::Done, |fields| GuestReply::Identities { fields }));
            }
        };
        if let (Some(stat), Some(fields)) = (outcome.map_err(|error| with_path(area, &path, &error))?, &mut identities)
        {
            lock(&sandbox.stamps).origins.record(&path, &stat);
            fields.extend([stat.ctime(), stat.ctime_nsec(), stat.mtime(), stat.mtime_nsec()].map(|time| time as u32));
            fields.extend([stat.dev() as u32, stat.ino() as u32, stat.uid(), stat.gid()]);
        }
    }
}

pub fn read(sandbox: &SandboxState, stream: &Stream, area: Area, mut paths: Vec<Vec<u8>>) -> io::Result<()> {
    let mut cursor = FolderCursor::new(sandbox, area)?;
    let mut output = BufWriter::with_capacity(LONGEST_PAYLOAD, stream);
    let mut buffer = vec![0; LONGEST_PAYLOAD];
    loop {
        for path in &paths {
            let (file, stat) = match cursor.open_file(path) {
                Ok(opened) => opened,
                Err(error) => {
                    channel::send(&mut output, &failure(&with_path(area, path, &error)))?;
                    continue;
                }
            };
            channel::send(&mut output, &GuestReply::Content { size: stat.len(), executable: is_executable(&stat) })?;
            let mut content = file.take(stat.len());
            while content.limit() > 0 {
                // Any reply now would be taken for content, so a file that shrinks or fails just ends the stream.
                let Ok(count @ 1..) = content.read(&mut buffer) else { return output.flush() };
                output.write_all(&buffer[..count])?;
            }
        }
        output.flush()?;
        let GuestRequest::Read { paths: more, .. } = stream.receive()? else { return Err(unexpected_request()) };
        paths = more;
    }
}
