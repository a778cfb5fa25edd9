//! Moves files into and out of a sandbox's areas.
//!
//! A path is bytes, relative to its area, with `/` between names. No link is ever followed.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::layer::{self, Layer};
use super::{Area, Error, FileKind, GuestStream, Sandbox};
use crate::guest::frame::LONGEST_PAYLOAD;
use crate::guest::message::{
    self, GuestReply, GuestRequest, LONGEST_PATH, PutItem, Recursion, UntouchedFolders, is_below,
};

const PATHS_PER_REQUEST: usize = 1024;

/// Which of the folders that a listing meets it also enters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Descend {
    All,
    No,
    /// These paths are listed, but not what is in them.
    Except(Vec<Vec<u8>>),
    /// Only these folders are entered.
    Only(Vec<Vec<u8>>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedPath {
    /// Relative to the area.
    pub path: Vec<u8>,
    pub kind: FileKind,
}

impl Sandbox {
    pub fn put(&self, area: Area) -> Result<Put, Error> {
        self.begin_put(area, None)
    }

    /// One part of a larger transfer, of up to [`Put::LONGEST_PART`] files and links, which ends with
    /// [`Put::finish_part`]. The guest works on several at once. `after` is the bytes of all the parts before it.
    pub fn put_part(&self, area: Area, after: u64) -> Result<Put, Error> {
        self.begin_put(area, Some(after))
    }

    fn begin_put(&self, area: Area, after: Option<u64>) -> Result<Put, Error> {
        let mut pending = Vec::new();
        message::encode(&GuestRequest::Put { area, after }, &mut pending);
        Ok(Put { stream: GuestStream::open(&self.channel)?, pending, has_partial_item: false })
    }

    /// Lists what is below the folder at `path`, which is empty for the area itself. Names come in byte order, and
    /// a folder's content straight after it.
    pub async fn list(&self, area: Area, path: &[u8], descend: Descend) -> Result<FolderListing, Error> {
        self.list_with(area, path, descend, UntouchedFolders::Entered).await
    }

    /// The same in the workspace, but a folder in which all is as the layer has it comes as [`FileKind::Untouched`] and
    /// is not entered, unless it is in `except`.
    pub async fn list_touched(
        &self,
        path: &[u8],
        descend: Descend,
        except: Vec<Vec<u8>>,
    ) -> Result<FolderListing, Error> {
        self.list_with(Area::Workspace, path, descend, UntouchedFolders::Named { except }).await
    }

    async fn list_with(
        &self,
        area: Area,
        path: &[u8],
        descend: Descend,
        untouched: UntouchedFolders,
    ) -> Result<FolderListing, Error> {
        let prefix = if path.is_empty() { Vec::new() } else { [&checked(path)?[..], b"/"].concat() };
        let (recurse, except) = match descend {
            Descend::All => (Recursion::On, Vec::new()),
            Descend::No => (Recursion::Off, Vec::new()),
            Descend::Except(paths) => (Recursion::On, paths),
            Descend::Only(paths) => (Recursion::Off, paths),
        };
        let request = GuestRequest::List { area, path: path.to_vec(), recurse, except, untouched };
        self.begin_listing(&request, prefix).await
    }

    /// Lists all of an area but what is in the folders `except`. Later listings call a file `unchanged` while it is as
    /// it was here. On some file systems they miss a write through a memory map.
    pub async fn remember(&self, area: Area, except: Vec<Vec<u8>>) -> Result<FolderListing, Error> {
        self.begin_listing(&GuestRequest::Remember { area, except }, Vec::new()).await
    }

    async fn begin_listing(&self, request: &GuestRequest, prefix: Vec<u8>) -> Result<FolderListing, Error> {
        Ok(FolderListing {
            stream: GuestStream::request(&self.channel, request).await?,
            layer: self.layer.clone(),
            prefix,
            last: None,
            done: false,
        })
    }

    /// What is at `path`, if anything.
    pub async fn stat(&self, area: Area, path: &[u8]) -> Result<Option<FileKind>, Error> {
        let request = GuestRequest::Stat { area, path: checked(path)? };
        match GuestStream::request(&self.channel, &request).await?.reply().await? {
            GuestReply::Entry { kind, .. } => Ok(Some(kind)),
            other => layer::check(self.layer.as_ref()).await.and_then(|()| absent(Error::from_reply(other))),
        }
    }

    /// Where those of the tree's files lie now that were put at the paths `from`, ignored folders included. It gives
    /// one path for each at most, which may be any that [`Self::stat`] takes.
    pub async fn find_moved(&self, from: &[&[u8]]) -> Result<Vec<Vec<u8>>, Error> {
        let mut wanted: HashSet<_> = from.iter().copied().map(message::path_key).collect();
        let mut stream = GuestStream::request(&self.channel, &GuestRequest::FindMoved).await?;
        let mut found = Vec::new();
        loop {
            match stream.reply().await? {
                GuestReply::Moved { from, to } if wanted.remove(&from) => found.push(checked(&to)?),
                GuestReply::Moved { .. } => {}
                GuestReply::Done => return Ok(found),
                other => return Err(Error::from_reply(other)),
            }
        }
    }

    /// Reads regular files, in the order given.
    pub fn read(&self, area: Area, paths: Vec<Vec<u8>>) -> Result<FileBatch, Error> {
        paths.iter().try_for_each(|path| checked(path).map(drop))?;
        Ok(FileBatch { stream: GuestStream::open(&self.channel)?, area, paths: paths.into(), requested: 0, unread: 0 })
    }

    /// The whole of one file, if it exists. One longer than `limit` is refused.
    pub async fn read_small(&self, area: Area, path: &[u8], limit: u64) -> Result<Option<Vec<u8>>, Error> {
        let mut reading = self.read(area, vec![path.to_vec()])?;
        let Some(mut file) = reading.next().await.or_else(absent)? else { return Ok(None) };
        if file.size > limit {
            return Err(Error::Refused(format!("{} has {} bytes, and the limit is {limit}", shown(path), file.size)));
        }
        let mut content = Vec::new();
        file.read_to_end(&mut content).await.map_err(|error| Error::Lost(error.to_string()))?;
        Ok(Some(content))
    }
}

fn absent<T>(error: Error) -> Result<Option<T>, Error> {
    if matches!(error, Error::NotFound(_)) { Ok(None) } else { Err(error) }
}

fn shown(path: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(path))
}

fn checked(path: &[u8]) -> Result<Vec<u8>, Error> {
    if is_below(path) {
        return Ok(path.to_vec());
    }
    let path = shown(path);
    Err(Error::Refused(format!("{path} must be a relative path of at most {LONGEST_PATH} bytes, with no . or ..")))
}

/// A batch of things to create, owned by the node's user. Missing parents are made, and a file or link in the way of
/// another is replaced. Nothing waits for the guest, so an item's failure may surface at any later call.
#[derive(Debug)]
#[must_use = "nothing is certain to have arrived until `finish`"]
pub struct Put {
    stream: GuestStream,
    pending: Vec<u8>,
    /// An item was left half sent, so whatever followed would be taken for the rest of it.
    has_partial_item: bool,
}

impl Put {
    pub const LONGEST_PART: usize = 1024;

    /// `content` must give exactly `size` bytes. It is read to its end, so that a reader which checks a digest can
    /// report a mismatch.
    pub async fn file(
        &mut self,
        path: &[u8],
        mode: u32,
        size: u64,
        mut content: impl AsyncRead + Unpin,
    ) -> Result<(), Error> {
        self.begin(&PutItem::File { path: checked(path)?, mode, size })?;
        let failed = |cause| Error::Io { action: format!("read the content for {}", shown(path)), cause };
        let wrong_size = || failed(io::Error::other(format!("it does not have the stated {size} bytes")));
        let mut left = size;
        loop {
            self.pending.reserve(LONGEST_PAYLOAD);
            let count = content.read_buf(&mut self.pending).await.map_err(failed)?;
            left = left.checked_sub(count as u64).ok_or_else(wrong_size)?;
            match (count, left) {
                (0, 0) => return self.end().await,
                (0, _) => return Err(wrong_size()),
                _ => self.send_from(LONGEST_PAYLOAD).await?,
            }
        }
    }

    pub async fn bytes(&mut self, path: &[u8], mode: u32, content: &[u8]) -> Result<(), Error> {
        self.file(path, mode, content.len() as u64, content).await
    }

    pub async fn symlink(&mut self, path: &[u8], target: &[u8]) -> Result<(), Error> {
        self.begin(&PutItem::Symlink { path: checked(path)?, target: target.to_vec() })?;
        self.end().await
    }

    pub async fn folder(&mut self, path: &[u8]) -> Result<(), Error> {
        self.begin(&PutItem::Folder { path: checked(path)? })?;
        self.end().await
    }

    /// Gives the files and folders that follow this time, in place of the present.
    pub async fn date(&mut self, unix_seconds: u64) -> Result<(), Error> {
        self.begin(&PutItem::Date { unix_seconds })?;
        self.end().await
    }

    /// Removes whatever is at the path, if anything.
    pub async fn remove(&mut self, path: &[u8]) -> Result<(), Error> {
        self.begin(&PutItem::Remove { path: checked(path)? })?;
        self.end().await
    }

    /// Returns once everything is in place.
    pub async fn finish(mut self) -> Result<(), Error> {
        self.begin(&PutItem::End)?;
        self.send_from(0).await?;
        match self.stream.reply().await? {
            GuestReply::Done => Ok(()),
            other => Err(Error::from_reply(other)),
        }
    }

    /// Sends the rest of a part of `count` files and links. The future returns once they are in place, and gives for
    /// each the low 32 bits of its ctime and mtime in seconds and nanoseconds, device, inode, owner and group.
    pub async fn finish_part(
        mut self,
        count: usize,
    ) -> Result<impl Future<Output = Result<Vec<[u32; 8]>, Error>> + use<>, Error> {
        self.begin(&PutItem::End)?;
        self.send_from(0).await?;
        let mut stream = self.stream;
        Ok(async move {
            match stream.reply().await? {
                GuestReply::Identities { fields } if fields.len() == 8 * count => Ok(fields.as_chunks().0.to_vec()),
                other => Err(Error::from_reply(other)),
            }
        })
    }

    fn begin(&mut self, item: &PutItem) -> Result<(), Error> {
        if std::mem::replace(&mut self.has_partial_item, true) {
            return Err(Error::Refused("an earlier file of this batch was not sent whole".into()));
        }
        message::encode(item, &mut self.pending);
        Ok(())
    }

    async fn end(&mut self) -> Result<(), Error> {
        self.send_from(LONGEST_PAYLOAD).await?;
        self.has_partial_item = false;
        Ok(())
    }

    /// Sends what is pending if it has reached `least` bytes.
    async fn send_from(&mut self, least: usize) -> Result<(), Error> {
        if self.pending.len() >= least {
            self.stream.send_bytes(&self.pending).await?;
            self.pending.clear();
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct FolderListing {
    stream: GuestStream,
    layer: Option<Layer>,
    prefix: Vec<u8>,
    last: Option<Vec<u8>>,
    done: bool,
}

impl FolderListing {
    /// `None` means that the listing is complete: whatever cannot be listed is an error. Each path is well formed,
    /// lies below the listed folder and comes once.
    pub async fn next(&mut self) -> Result<Option<ListedPath>, Error> {
        if self.done {
            return Ok(None);
        }
        match self.stream.reply().await? {
            GuestReply::Entry { path, kind } => {
                let slash = |byte: &u8| *byte == b'/';
                let in_order = self.last.as_ref().is_none_or(|last| last.split(slash).lt(path.split(slash)));
                if !(in_order && is_below(&path) && path.starts_with(&self.prefix)) {
                    return Err(Error::Lost(format!("the guest listed {} out of place", shown(&path))));
                }
                self.last = Some(path.clone());
                Ok(Some(ListedPath { path, kind }))
            }
            GuestReply::Done => {
                layer::check(self.layer.as_ref()).await?;
                self.done = true;
                Ok(None)
            }
            other => Err(Error::from_reply(other)),
        }
    }
}

#[derive(Debug)]
pub struct FileBatch {
    stream: GuestStream,
    area: Area,
    paths: VecDeque<Vec<u8>>,
    /// How many of `paths` the guest has been asked for.
    requested: usize,
    /// What is left of the current file.
    unread: u64,
}

impl FileBatch {
    /// The next file, skipping what is unread of the last. After `NotFound` or `Refused`, the rest can still be read.
    pub async fn next(&mut self) -> Result<Option<FileReader<'_>>, Error> {
        self.skip().await.map_err(|error| Error::Lost(error.to_string()))?;
        if self.requested == 0 && !self.paths.is_empty() {
            let paths: Vec<_> = self.paths.iter().take(PATHS_PER_REQUEST).cloned().collect();
            self.requested = paths.len();
            self.stream.send(&GuestRequest::Read { area: self.area, paths }).await?;
        }
        let Some(path) = self.paths.pop_front() else { return Ok(None) };
        self.requested -= 1;
        match self.stream.reply().await? {
            GuestReply::Content { size, .. } => {
                self.unread = size;
                Ok(Some(FileReader { path, size, reading: self }))
            }
            other => Err(Error::from_reply(other)),
        }
    }

    async fn skip(&mut self) -> io::Result<()> {
        while self.unread > 0 {
            let most = self.most();
            let discard = |received: &mut BytesMut| {
                let count = received.len().min(most);
                received.advance(count);
                (count > 0).then_some(count)
            };
            self.unread -= poll_fn(|cx| self.stream.poll_take(cx, discard)).await?.ok_or_else(cut_short)? as u64;
        }
        Ok(())
    }

    fn most(&self) -> usize {
        self.unread.try_into().unwrap_or(usize::MAX)
    }
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the guest did not send the whole file")
}

/// Gives exactly `size` bytes, or an error.
#[derive(Debug)]
pub struct FileReader<'a> {
    pub path: Vec<u8>,
    pub size: u64,

    reading: &'a mut FileBatch,
}

impl AsyncRead for FileReader<'_> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let reading = &mut *self.reading;
        let most = reading.most();
        if most > 0 && buffer.remaining() > 0 {
            match ready!(reading.stream.poll_read_some(cx, buffer, most))? {
                0 => return Poll::Ready(Err(cut_short())),
                count => reading.unread -= count as u64,
            }
        }
        Poll::Ready(Ok(()))
    }
}
