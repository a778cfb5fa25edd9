//! The tar that holds kept paths or the changes to `HOME`, as a stream: GNU format, with no owner and no time.

use std::io;

use baton_backends::BlobError;
use baton_trees::git::{self, FileMode};
use tar::{EntryType, Header};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Error;

const BLOCK: usize = 512;
const SHORT_NAME: usize = 100;
const LONGEST_NAME: u64 = 4097;
pub(super) const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum TarMember {
    Folder,
    Link {
        target: Vec<u8>,
    },
    /// A regular file. Its content follows the header, then [`padding`].
    File {
        size: u64,
        executable: bool,
    },
    /// What the image has at the path is gone. As in an overlay file system, the mark is a character device.
    Removed,
}

/// The header blocks of `member`.
pub(super) fn header_blocks(path: &[u8], member: &TarMember) -> Vec<u8> {
    let (kind, mode, size, target) = match member {
        TarMember::Folder => (EntryType::Directory, 0o755, 0, &[][..]),
        TarMember::Removed => (EntryType::Char, 0, 0, &[][..]),
        TarMember::Link { target } => (EntryType::Symlink, 0o777, 0, &target[..]),
        TarMember::File { size, executable } => {
            (EntryType::Regular, FileMode::file(*executable).permissions(), *size, &[][..])
        }
    };
    let mut blocks = Vec::new();
    for (long_kind, name) in [(EntryType::GNULongLink, target), (EntryType::GNULongName, path)] {
        if name.len() > SHORT_NAME {
            let size = name.len() as u64 + 1;
            let announced = header(long_kind, b"././@LongLink", b"", 0o644, size);
            blocks.extend([&announced.as_bytes()[..], name, b"\0", padding(size)].concat());
        }
    }
    blocks.extend_from_slice(header(kind, path, target, mode, size).as_bytes());
    blocks
}

/// Names are copied as bytes: the crate's setters would tidy a link's target.
fn header(kind: EntryType, path: &[u8], target: &[u8], mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    let fields = header.as_old_mut();
    for (field, name) in [(&mut fields.name, path), (&mut fields.linkname, target)] {
        let name = &name[..name.len().min(SHORT_NAME)];
        field[..name.len()].copy_from_slice(name);
    }
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_cksum();
    header
}

pub(super) fn padding(size: u64) -> &'static [u8] {
    &END[..(size.wrapping_neg() % BLOCK as u64) as usize]
}

pub(super) struct TarReader<R> {
    stream: R,
    /// What lies between here and the next header.
    unread: u64,
}

impl<R: AsyncRead + Unpin> TarReader<R> {
    pub(super) fn new(stream: R) -> Self {
        Self { stream, unread: 0 }
    }

    /// The next member, or `None` once the stream has been read to its end and so has had its digest checked.
    pub(super) async fn next(&mut self) -> Result<Option<(Vec<u8>, TarMember)>, Error> {
        self.read().await.map_err(|cause| match cause.downcast::<BlobError>() {
            Ok(blob) => blob.into(),
            Err(cause) => git::Error::Corrupt(format!("the kept paths are not a tar that Baton wrote: {cause}")).into(),
        })
    }

    /// The content of the file just announced, to be read to its end. It is skipped if this is not called.
    pub(super) fn content(&mut self, size: u64) -> impl AsyncRead + Unpin {
        self.unread = padding(size).len() as u64;
        (&mut self.stream).take(size)
    }

    async fn read(&mut self) -> io::Result<Option<(Vec<u8>, TarMember)>> {
        let mut long_path = None;
        let mut long_target = None;
        loop {
            if self.unread > 0 {
                let mut skipped = (&mut self.stream).take(std::mem::take(&mut self.unread));
                tokio::io::copy(&mut skipped, &mut tokio::io::sink()).await?;
            }
            let mut header = Header::new_old();
            self.stream.read_exact(header.as_mut_bytes()).await?;
            if header.as_bytes()[..] == END[..BLOCK] {
                return tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(|_| None);
            }
            let size = header.entry_size()?;
            self.unread = size.saturating_add(padding(size).len() as u64);
            let member = match header.entry_type() {
                kind @ (EntryType::GNULongName | EntryType::GNULongLink) if size <= LONGEST_NAME => {
                    let mut name = Vec::new();
                    self.content(size).read_to_end(&mut name).await?;
                    name.pop();
                    *if kind == EntryType::GNULongName { &mut long_path } else { &mut long_target } = Some(name);
                    continue;
                }
                EntryType::Directory => TarMember::Folder,
                EntryType::Char => TarMember::Removed,
                EntryType::Regular => TarMember::File { size, executable: header.mode()? & 0o100 != 0 },
                EntryType::Symlink => TarMember::Link {
                    target: long_target.unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into()),
                },
                _ => return Err(io::Error::other("an entry is not a file, a folder or a link")),
            };
            return Ok(Some((long_path.unwrap_or_else(|| header.path_bytes().into()), member)));
        }
    }
}
