//! Puts the members of a sealed tar into a sandbox.

use std::io;

use baton_trees::git::{FileMode, Paths, path};
use futures::future::try_join_all;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{
    Error,
    archive::{TarMember, TarReader},
    relocation::{Moved, Relocation},
    transfer::CHUNK,
};
use crate::sandbox::{self, Area, Put, Sandbox};

/// A larger file is relocated as it streams, so its length cannot change.
const LARGEST_HELD: u64 = 4 << 20;
/// One thread of the guest makes the files of one batch, and that is most of the work.
const MORE_BATCHES: usize = 2;
const FILES_IN_A_ROW: usize = 128;

pub(super) struct Unpacker {
    put: Put,
    /// These take turns with `put` at the files. Folders all go to `put`, which ends last and so can date them.
    more: Vec<Put>,
    files: usize,
    /// The permission bits that a file may have.
    mask: u32,
    relocation: Option<Relocation>,
    /// The files that still name another sandbox.
    stale: Vec<Vec<u8>>,
}

impl Unpacker {
    pub(super) fn new(sandbox: &Sandbox, area: Area) -> Result<Self, Error> {
        // A tar has only the executable bit, and programs such as ssh refuse a file in `HOME` that others can read.
        let mask = if area == Area::Home { 0o700 } else { 0o777 };
        Ok(Self {
            put: sandbox.put(area)?,
            more: Vec::new(),
            files: 0,
            mask,
            relocation: Relocation::to(sandbox),
            stale: Vec::new(),
        })
    }

    /// Sets the date of the members that follow.
    pub(super) async fn date(&mut self, date: u64) -> Result<(), Error> {
        for put in self.more.iter_mut().chain([&mut self.put]) {
            put.date(date).await?;
        }
        Ok(())
    }

    /// Lets the members that follow be made in any order, and so several at a time.
    pub(super) fn spread(&mut self, sandbox: &Sandbox, area: Area) -> Result<(), Error> {
        self.more = (0..MORE_BATCHES).map(|_| sandbox.put(area)).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// From now on, each member is made after all those before it.
    pub(super) async fn keep_order(&mut self) -> Result<(), Error> {
        Ok(try_join_all(self.more.drain(..).map(Put::finish)).await.map(drop)?)
    }

    /// `member` is the one that `tar` has just announced, or a removal.
    pub(super) async fn add(
        &mut self,
        tar: &mut TarReader<impl AsyncRead + Unpin>,
        at: &[u8],
        member: TarMember,
    ) -> Result<(), Error> {
        let is_file = matches!(member, TarMember::File { .. });
        self.files += usize::from(is_file);
        let turn = self.files / FILES_IN_A_ROW % (self.more.len() + 1);
        let put = self.more.get_mut(turn).filter(|_| is_file).unwrap_or(&mut self.put);
        let mut moved = Moved::All;
        match member {
            TarMember::Folder => put.folder(at).await?,
            TarMember::Removed => put.remove(at).await?,
            TarMember::Link { mut target } => {
                moved = self.relocation.as_ref().map_or(moved, |relocation| relocation.whole(&mut target));
                put.symlink(at, &target).await?;
            }
            TarMember::File { size, executable } => {
                let mode = FileMode::file(executable).permissions() & self.mask;
                let failed =
                    |cause: io::Error| sandbox::Error::Io { action: format!("restore {}", path::show(at)), cause };
                let mut content = tar.content(size);
                match &self.relocation {
                    None => put.file(at, mode, size, content).await?,
                    Some(relocation) if size <= LARGEST_HELD => {
                        let mut bytes = Vec::with_capacity(size as usize);
                        content.read_to_end(&mut bytes).await.map_err(failed)?;
                        moved = relocation.whole(&mut bytes);
                        put.bytes(at, mode, &bytes).await?;
                    }
                    Some(relocation) => {
                        let (reader, writer) = tokio::io::duplex(CHUNK);
                        let copy = async { relocation.copy(content, writer).await.map_err(failed) };
                        (moved, ()) = tokio::try_join!(biased; copy, put.file(at, mode, size, reader))?;
                    }
                }
            }
        }
        // Python compiles a module again, as the restored source has a new time.
        if moved == Moved::NotAll && !at.ends_with(b".pyc") {
            self.stale.push(at.to_vec());
        }
        Ok(())
    }

    /// Returns once all is in place, with a warning if there is cause for one.
    pub(super) async fn finish(mut self) -> Result<Option<String>, Error> {
        self.keep_order().await?;
        self.put.finish().await?;
        let stale: Paths = self.stale.iter().collect();
        Ok((!stale.is_empty()).then(|| {
            format!(
                "these restored files name a folder of another worker, and may not work here: {stale}; give the \
                 workers the same `home`, or the node an `image`"
            )
        }))
    }
}
