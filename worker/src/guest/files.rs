//! Puts files into an area, lists them and returns them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::sync::atomic::Ordering;

use super::channel::{self, Stream};
use super::folder::{DEEPEST, Folder};
use super::frame::LONGEST_PAYLOAD;
use super::message::{Area, Item, Kind, LONGEST_PATH, Reply, Request, is_below};
use super::site::Site;
use super::{failure, lock, out_of_turn, sys};

/// Finds folders in an area. It keeps the way to the last one open, since paths mostly come in order.
struct Cursor<'a> {
    site: &'a Site,
    area: Area,
    top: Folder,
    trail: Vec<(Vec<u8>, Folder)>,
}

impl<'a> Cursor<'a> {
    fn new(site: &'a Site, area: Area) -> io::Result<Self> {
        // Not reported as missing, which callers take to be about the path that they asked for.
        let top = site.area(area).map_err(|error| io::Error::other(about(area, b"", &error)))?;
        Ok(Cursor { site, area, top, trail: Vec::new() })
    }

    fn folder(&mut self, path: &[u8], create: bool) -> io::Result<&Folder> {
        if !path.is_empty() && !is_below(path) {
            return Err(io::Error::other("the path leaves its area"));
        }
        let names: Vec<_> = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).collect();
        if names.len() > DEEPEST {
            return Err(too_deep());
        }
        let shared = self.trail.iter().zip(&names).take_while(|((open, _), name)| open == *name).count();
        self.trail.truncate(shared);
        for name in &names[shared..] {
            let parent = self.last();
            let child = match parent.child(name) {
                Err(error) if create && error.kind() == io::ErrorKind::NotFound => {
                    match fs::create_dir(parent.path(name)) {
                        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                        _ => {}
                    }
                    let child = parent.child(name)?;
                    self.site.hand_over(&child.0)?;
                    child
                }
                other => other?,
            };
            self.trail.push((name.to_vec(), child));
        }
        Ok(self.last())
    }

    fn last(&self) -> &Folder {
        self.trail.last().map_or(&self.top, |(_, folder)| folder)
    }

    fn parent<'p>(&mut self, path: &'p [u8], create: bool) -> io::Result<(&Folder, &'p [u8])> {
        if !is_below(path) {
            return Err(io::Error::other("the path leaves its area"));
        }
        let slash = path.iter().rposition(|&byte| byte == b'/');
        let (parent, name) = slash.map_or((&path[..0], path), |slash| (&path[..slash], &path[slash + 1..]));
        Ok((self.folder(parent, create)?, name))
    }

    fn put_file(&mut self, path: &[u8], mode: u32, size: u64, input: &mut impl BufRead) -> io::Result<Metadata> {
        let (site, area) = (self.site, self.area);
        let epoch = lock(&site.stamps).epoch();
        let (folder, name) = self.parent(path, true)?;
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
        site.hand_over(&file)?;
        let mut stat = file.metadata()?;
        // The umask, or a folder's default ACL, may have had its say.
        if stat.mode() & 0o7777 != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
            stat = file.metadata()?;
        }
        site.staged.fetch_add(stat.blocks() * 512, Ordering::Relaxed);
        lock(&site.stamps).record(epoch, area, path, &stat);
        Ok(stat)
    }

    fn put_symlink(&mut self, path: &[u8], target: &[u8]) -> io::Result<Metadata> {
        let owner = self.site.account.as_ref();
        let (folder, name) = self.parent(path, true)?;
        replacing(folder, name, || symlink(OsStr::from_bytes(target), folder.path(name)))?;
        owner.map_or(Ok(()), |owner| lchown(folder.path(name), Some(owner.uid), Some(owner.gid)))?;
        fs::symlink_metadata(folder.path(name))
    }

    fn open_file(&mut self, path: &[u8]) -> io::Result<(File, Metadata)> {
        let not_a_file = || io::Error::other("it is not a regular file, and links are not followed");
        let (folder, name) = self.parent(path, false)?;
        // Without O_NONBLOCK, opening a FIFO waits for a writer.
        let file = sys::open_in(&folder.0, name, sys::O_NONBLOCK)
            .map_err(|error| if error.raw_os_error() == Some(sys::ELOOP) { not_a_file() } else { error })?;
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

fn about(area: Area, path: &[u8], error: &io::Error) -> io::Error {
    let path = OsStr::from_bytes(&path[..path.len().min(LONGEST_PATH)]);
    io::Error::new(error.kind(), format!("{path:?} in the sandbox's {}: {error}", area.name()))
}

fn too_deep() -> io::Error {
    io::Error::other(format!("a path may have at most {DEEPEST} folders and {LONGEST_PATH} bytes"))
}

fn is_executable(stat: &Metadata) -> bool {
    stat.mode() & 0o100 != 0
}

pub fn put(site: &Site, stream: &Stream, area: Area, after: Option<u64>) -> io::Result<()> {
    let mut cursor = Cursor::new(site, area)?;
    let mut input = BufReader::with_capacity(2 * LONGEST_PAYLOAD, stream);
    let (mut total, mut identities) = (after.unwrap_or(0), after.map(|_| Vec::new()));
    loop {
        let (outcome, path) = match channel::receive(&mut input)? {
            Item::File { path, mode, size } => {
                total = total.saturating_add(size);
                if total > site.disk_bytes {
                    let text = format!("the files exceed the disk limit of {} bytes", site.disk_bytes);
                    (Err(io::Error::new(io::ErrorKind::FileTooLarge, text)), path)
                } else {
                    (cursor.put_file(&path, mode, size, &mut input).map(Some), path)
                }
            }
            Item::Symlink { path, target } => (cursor.put_symlink(&path, &target).map(Some), path),
            Item::Folder { path } => (cursor.folder(&path, true).map(|_| None), path),
            Item::End => return stream.send(&identities.map_or(Reply::Done, |fields| Reply::Identities { fields })),
        };
        if let (Some(stat), Some(fields)) = (outcome.map_err(|error| about(area, &path, &error))?, &mut identities) {
            fields.extend([stat.ctime(), stat.ctime_nsec(), stat.mtime(), stat.mtime_nsec()].map(|time| time as u32));
            fields.extend([stat.dev() as u32, stat.ino() as u32, stat.uid(), stat.gid()]);
        }
    }
}

fn kind(site: &Site, area: Area, folder: &Folder, name: &[u8], path: &[u8], stat: &Metadata) -> io::Result<Kind> {
    Ok(if stat.is_file() {
        let unchanged = lock(&site.stamps).unchanged(area, path, stat);
        Kind::File { size: stat.len(), executable: is_executable(stat), unchanged }
    } else if stat.is_symlink() {
        Kind::Symlink { target: fs::read_link(folder.path(name))?.into_os_string().into_vec() }
    } else if stat.is_dir() {
        Kind::Folder
    } else {
        Kind::Other
    })
}

pub fn stat(site: &Site, stream: &Stream, area: Area, path: Vec<u8>) -> io::Result<()> {
    let kind = Cursor::new(site, area)?
        .parent(&path, false)
        .and_then(|(folder, name)| kind(site, area, folder, name, &path, &fs::symlink_metadata(folder.path(name))?))
        .map_err(|error| about(area, &path, &error))?;
    stream.send(&Reply::Entry { path, kind })
}

pub fn list(
    site: &Site,
    stream: &Stream,
    area: Area,
    path: &[u8],
    recurse: bool,
    except: Vec<Vec<u8>>,
) -> io::Result<()> {
    let mut cursor = Cursor::new(site, area)?;
    let folder = cursor.folder(path, false).map_err(|error| about(area, path, &error))?;
    let output = BufWriter::with_capacity(LONGEST_PAYLOAD, stream);
    let mut listing = Listing { site, area, recurse, except: except.into_iter().collect(), output };
    // Something that vanishes halfway must not pass for the listed folder being missing.
    listing.add(folder, path).map_err(io::Error::other)?;
    channel::send(&mut listing.output, &Reply::Done)?;
    listing.output.flush()
}

struct Listing<'a> {
    site: &'a Site,
    area: Area,
    recurse: bool,
    except: HashSet<Vec<u8>>,
    output: BufWriter<&'a Stream>,
}

impl Listing<'_> {
    fn add(&mut self, folder: &Folder, prefix: &[u8]) -> io::Result<()> {
        let area = self.area;
        let entries = folder.entries().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(|error| about(area, prefix, &error))?;
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (name, stat) in entries {
            let path = if prefix.is_empty() { name.clone() } else { [prefix, b"/", &name].concat() };
            let here = |error| about(area, &path, &error);
            if path.len() > LONGEST_PATH || path.iter().filter(|&&byte| byte == b'/').count() > DEEPEST {
                return Err(here(too_deep()));
            }
            let kind = kind(self.site, area, folder, &name, &path, &stat).map_err(here)?;
            channel::send(&mut self.output, &Reply::Entry { path: path.clone(), kind })?;
            if stat.is_dir() && self.recurse != self.except.contains(&path) {
                self.add(&folder.child(&name).map_err(here)?, &path)?;
            }
        }
        Ok(())
    }
}

pub fn read(site: &Site, stream: &Stream, area: Area, mut paths: Vec<Vec<u8>>) -> io::Result<()> {
    let mut cursor = Cursor::new(site, area)?;
    let mut output = BufWriter::with_capacity(LONGEST_PAYLOAD, stream);
    let mut buffer = vec![0; LONGEST_PAYLOAD];
    loop {
        for path in &paths {
            let (file, stat) = match cursor.open_file(path) {
                Ok(opened) => opened,
                Err(error) => {
                    channel::send(&mut output, &failure(&about(area, path, &error)))?;
                    continue;
                }
            };
            channel::send(&mut output, &Reply::Content { size: stat.len(), executable: is_executable(&stat) })?;
            let mut content = file.take(stat.len());
            while content.limit() > 0 {
                // Any reply now would be taken for content, so a file that shrinks or fails just ends the stream.
                let Ok(count @ 1..) = content.read(&mut buffer) else { return output.flush() };
                output.write_all(&buffer[..count])?;
            }
        }
        output.flush()?;
        let Request::Read { paths: more, .. } = stream.receive()? else { return Err(out_of_turn()) };
        paths = more;
    }
}
