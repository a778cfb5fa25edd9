//! Paths outside the patch: sealing those in `keep`, and restoring them into later sandboxes.

use std::collections::BTreeSet;

use baton_backends::BlobWriter;
use baton_proto::{Blob, RelPath};
use baton_trees::git::{self, Paths, path};

use super::{
    Error, Secrets, Workspace,
    allowance::Allowance,
    archive::{self, TarMember},
    roots::Roots,
    transfer::{CHUNK, store},
    unpack::Unpacker,
};
use crate::sandbox::{Area, Descend, FileKind, ListedPath, Sandbox};

const MOST_KEPT: usize = 2_000_000;
const BATCH: usize = 1024;

/// What becomes of a path in `keep` at which there is nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AbsentPath {
    Fails,
    IsLeftOut,
}

#[derive(Debug, Default)]
pub(super) struct Restored {
    pub roots: Roots,
    pub warnings: Vec<String>,
}

impl Workspace {
    /// Refuses, before any work is done, a path in `keep` that could never be kept.
    pub(super) fn check_keep(&self) -> Result<(), Error> {
        for root in self.keep.iter() {
            let why = match () {
                () if self.is_reserved(root) => "Baton makes that path anew in each sandbox",
                () if self.tracks(root) => "it is a file of the tree, so it is in the patch; use `base` to build on it",
                () => continue,
            };
            return Err(Error::unsealable(format!("`keep` cannot name {}: {why}", path::show(root))));
        }
        Ok(())
    }

    fn is_reserved(&self, at: &[u8]) -> bool {
        path::names(at).next().is_some_and(|top| top == b".git" || self.is_link(top))
    }

    /// Unpacks the tars of other nodes in order, then the node's `own`, which replaces its paths whole.
    pub(super) async fn restore(
        &self,
        sandbox: &Sandbox,
        others: &[Blob],
        own: Option<Blob>,
    ) -> Result<Restored, Error> {
        if others.is_empty() && own.is_none() {
            return Ok(Restored::default());
        }
        let mut unpacker = Unpacker::new(sandbox, Area::Workspace)?;
        // Each batch counts against the limit of processes, which only in a keeper is not the node's.
        if sandbox.is_keeper() {
            unpacker.spread(sandbox, Area::Workspace)?;
        }
        let mut restored = Roots::default();
        let mut displaced = BTreeSet::new();
        for (number, &blob) in others.iter().chain(&own).enumerate() {
            let replaced = own.is_some() && number < others.len();
            unpacker.date(if number < others.len() { self.dates.restored } else { self.dates.kept }).await?;
            let mut tar = archive::TarReader::new(self.blobs.reader(blob).await?.into_async_read());
            let mut root = Vec::new();
            while let Some((at, member)) = tar.next().await? {
                if !path::folders(&at).any(|above| above == root) {
                    // A tar has no entries for the folders above its paths, so this is one of the paths.
                    let plain = str::from_utf8(&at).is_ok_and(|text| text.parse::<RelPath>().is_ok());
                    if !plain || path::names(&at).next() == Some(b".git") {
                        return Err(git::Error::Corrupt(format!("the kept paths name {}", path::show(&at))).into());
                    }
                    root.clone_from(&at);
                    if self.from_image.overlaps(&at) || restored.overlaps(&at) {
                        unpacker.keep_order().await?;
                    }
                    // What the image had there was kept with the rest, unless the node removed it.
                    if self.from_image.overlaps(&at) && !restored.overlaps(&at) {
                        unpacker.add(&mut tar, &at, TarMember::Removed).await?;
                    }
                    restored.insert(at.clone());
                }
                if member == TarMember::Removed {
                    return Err(git::Error::Corrupt(format!("the kept path {} is a device", path::show(&at))).into());
                }
                if replaced && self.keep.covers(&at) {
                    continue;
                }
                // What a check runs on must be the tree, so the tree always wins.
                let in_the_way = if member == TarMember::Folder { self.tracks(&at) } else { self.owns(&at) };
                if in_the_way || self.is_reserved(&at) || path::folders(&at).any(|above| self.tracks(above)) {
                    if !path::folders(&at).any(|above| displaced.contains(above)) {
                        displaced.insert(at);
                    }
                    continue;
                }
                unpacker.add(&mut tar, &at, member).await?;
            }
        }
        let mut warnings = Vec::new();
        if !displaced.is_empty() {
            let displaced: Paths = displaced.iter().collect();
            warnings.push(format!("not restored, because the workspace has its own: {displaced}"));
        }
        warnings.extend(unpacker.finish().await?);
        Ok(Restored { roots: restored, warnings })
    }

    pub(super) fn note_restored(&mut self, restored: &Restored) {
        self.outside.add_all(&restored.roots);
        self.warnings.extend_from_slice(&restored.warnings);
    }

    /// Seals the paths in `keep`, less the files of the tree, as a tar that depends only on names, modes and content.
    pub(super) async fn seal_kept(
        &self,
        sandbox: &Sandbox,
        secrets: &Secrets,
        allowance: &mut Allowance,
        absent: AbsentPath,
    ) -> Result<Option<Blob>, Error> {
        if self.keep.is_empty() {
            return Ok(None);
        }
        let mut tar = KeptTar { sandbox, secrets, allowance, writer: self.blobs.writer(), batch: Vec::new(), count: 0 };
        for root in self.keep.iter() {
            let missing =
                || Error::unsealable(format!("`keep` names {}, but the node left nothing there", path::show(root)));
            let kind = match sandbox.stat(Area::Workspace, root).await? {
                None if absent == AbsentPath::IsLeftOut => continue,
                kind => kind.ok_or_else(missing)?,
            };
            let is_folder = kind == FileKind::Folder;
            tar.add(ListedPath { path: root.to_vec(), kind }).await?;
            if is_folder {
                let mut listing = sandbox.list(Area::Workspace, root, Descend::All).await?;
                while let Some(entry) = listing.next().await? {
                    if entry.kind == FileKind::Folder || !self.tracks(&entry.path) {
                        tar.add(entry).await?;
                    }
                }
            }
        }
        tar.flush().await?;
        tar.writer.write(&archive::END).await?;
        Ok(Some(tar.writer.finish().await?))
    }
}

/// Takes entries a batch at a time, so that neither memory nor round trips grow with their number.
struct KeptTar<'a> {
    sandbox: &'a Sandbox,
    secrets: &'a Secrets,
    allowance: &'a mut Allowance,
    writer: BlobWriter,
    batch: Vec<(Vec<u8>, TarMember)>,
    count: usize,
}

impl KeptTar<'_> {
    async fn add(&mut self, ListedPath { path: at, kind }: ListedPath) -> Result<(), Error> {
        self.secrets.refuse(&at, || "the name of a kept path".into())?;
        let member = match kind {
            FileKind::Folder => TarMember::Folder,
            FileKind::File { size, executable, .. } => {
                self.allowance.charge(&at, size)?;
                TarMember::File { size, executable }
            }
            FileKind::Symlink { target } => {
                self.secrets.refuse(&target, || format!("the kept link {}", path::show(&at)))?;
                TarMember::Link { target }
            }
            FileKind::Other | FileKind::Untouched => {
                let at = path::show(&at);
                return Err(Error::unsealable(format!(
                    "{at} is a socket, pipe or device, which cannot be kept: remove it"
                )));
            }
        };
        self.count += 1;
        if self.count > MOST_KEPT {
            return Err(Error::unsealable(format!("`keep` covers more than {MOST_KEPT} paths")));
        }
        self.batch.push((at, member));
        if self.batch.len() < BATCH { Ok(()) } else { self.flush().await }
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let files = self.batch.iter().filter(|(_, member)| matches!(member, TarMember::File { .. }));
        let mut reader = self.sandbox.read(Area::Workspace, files.map(|(at, _)| at.clone()).collect())?;
        let mut buffer = vec![0; CHUNK];
        for (at, member) in self.batch.drain(..) {
            self.writer.write(&archive::header_blocks(&at, &member)).await?;
            if let TarMember::File { size, .. } = member {
                store(&mut reader, size, &mut self.writer, self.secrets, "the kept file", &mut buffer).await?;
                self.writer.write(archive::padding(size)).await?;
            }
        }
        Ok(())
    }
}
