//! Carries `HOME` from one round of an agent to the next, as a tar of what differs from the image's.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    io::{Seek, SeekFrom, Write},
    path::PathBuf,
};

use baton_proto::Blob;
use baton_trees::git::{self, Paths, Repo, path};
use tokio::io::AsyncReadExt;

use super::{
    Error, Secrets, Workspace,
    allowance::{Allowance, within},
    archive::{self, TarMember, TarReader},
    transfer::{CHUNK, next_file},
    unpack::Unpacker,
};
use crate::sandbox::{self, Area, Descend, FileKind, FolderListing, ListedPath, Sandbox};

const MOST_PATHS: usize = 500_000;
const MOST_BYTES: u64 = 2 << 30;

type HomeListing = BTreeMap<Vec<u8>, FileKind>;

/// `HOME` as the round found it.
#[derive(Debug)]
pub(super) struct StagedHome {
    of_image: HomeListing,
    /// What earlier rounds left. It differs from the image even if this round does not touch it.
    restored: HashSet<Vec<u8>>,
}

/// What a sandbox's `HOME` has, beyond the image's.
#[derive(Debug, Clone, Copy)]
pub enum StartHome {
    Fresh,
    /// What earlier rounds left, if anything. What this round leaves can be packed for the next.
    Carried(Option<Blob>),
}

/// A tar on the worker's disk, which goes when this is dropped.
pub struct PackedHome {
    folder: Repo,
    /// The paths that are not in it, because they hold a secret.
    pub left_out: Paths,
}

impl PackedHome {
    pub fn file(&self) -> PathBuf {
        self.folder.file("home")
    }
}

impl Workspace {
    pub(super) async fn restore_home(&mut self, sandbox: &Sandbox, earlier: Option<Blob>) -> Result<(), Error> {
        match collect(sandbox.remember(Area::Home, workspace_in_home(sandbox)).await?).await {
            Ok(of_image) => self.home = Some(StagedHome { of_image, restored: HashSet::new() }),
            Err(Error::Sandbox(sandbox::Error::Refused(why))) => {
                self.warnings.push(format!("HOME cannot carry over to a further round: {why}"))
            }
            Err(error) => return Err(error),
        }
        let Some(earlier) = earlier else { return Ok(()) };
        let mut tar = TarReader::new(self.blobs.reader(earlier).await?.into_async_read());
        let mut unpacker = Unpacker::new(sandbox, Area::Home)?;
        unpacker.date(self.dates.kept).await?;
        while let Some((at, member)) = tar.next().await? {
            unpacker.add(&mut tar, &at, member).await?;
            if let Some(home) = &mut self.home {
                home.restored.insert(at);
            }
        }
        self.warnings.extend(unpacker.finish().await?);
        Ok(())
    }

    /// Gives `None` if `HOME` is not carried, or is as the image has it. The sandbox's commands must have ended.
    pub async fn pack_home(&self, sandbox: &Sandbox, secrets: &Secrets) -> Result<Option<PackedHome>, Error> {
        let Some(staged) = &self.home else { return Ok(None) };
        let packed = async {
            let listing = sandbox.list(Area::Home, b"", Descend::Except(workspace_in_home(sandbox))).await?;
            let members = differences(staged, &collect(listing).await?);
            if members.is_empty() {
                return Ok(None);
            }
            let size = |member: &TarMember| if let TarMember::File { size, .. } = member { *size } else { 0 };
            if members.iter().map(|(_, member)| size(member)).fold(0, u64::saturating_add) > MOST_BYTES {
                return Err(Error::unsealable(format!("its new files hold more than {} MiB", MOST_BYTES >> 20)));
            }
            let mut packed = PackedHome { folder: Repo::new(&self.staged.1.scratch, [])?, left_out: Paths::default() };
            let tar = File::create(packed.file()).map_err(git::Error::io("pack HOME"))?;
            packed.left_out = write_tar(sandbox, secrets, &members, tar).await?;
            Ok(Some(packed))
        };
        within(Allowance::of(sandbox).time(), packed).await
    }
}

/// The workspace's path in `HOME`, if it lies there.
fn workspace_in_home(sandbox: &Sandbox) -> Vec<Vec<u8>> {
    let home = format!("{}/", sandbox.path(Area::Home).trim_end_matches('/'));
    Vec::from_iter(sandbox.path(Area::Workspace).strip_prefix(&home).map(Vec::from))
}

async fn collect(mut listing: FolderListing) -> Result<HomeListing, Error> {
    let mut all = HomeListing::new();
    while let Some(ListedPath { path, kind }) = listing.next().await? {
        if all.len() == MOST_PATHS {
            return Err(sandbox::Error::Refused(format!("it has more than {MOST_PATHS} paths")).into());
        }
        all.insert(path, kind);
    }
    Ok(all)
}

/// The members that turn the image's `HOME` into `now`. A socket or a pipe ends with its process, and is left out.
fn differences(staged: &StagedHome, now: &HomeListing) -> Vec<(Vec<u8>, TarMember)> {
    let StagedHome { of_image: before, restored } = staged;
    let is_folder = |kind: &FileKind| *kind == FileKind::Folder;
    let is_gone = |(at, kind): &(&Vec<u8>, &FileKind)| {
        now.get(*at).is_none_or(|new| is_folder(new) != is_folder(kind))
            && path::folders(at).next_back().is_none_or(|parent| now.get(parent).is_some_and(is_folder))
    };
    let removed = before.iter().filter(is_gone).map(|(at, _)| (at.clone(), TarMember::Removed));
    let changed = now.iter().filter_map(|(at, kind)| {
        let member = match kind {
            FileKind::Other | FileKind::Untouched => return None,
            FileKind::File { unchanged: true, .. } if !restored.contains(at) => return None,
            &FileKind::File { size, executable, .. } => TarMember::File { size, executable },
            _ if before.get(at) == Some(kind) => return None,
            FileKind::Symlink { target } => TarMember::Link { target: target.clone() },
            FileKind::Folder => TarMember::Folder,
        };
        Some((at.clone(), member))
    });
    removed.chain(changed).collect()
}

/// Gives the paths that it left out. Tools keep their logins in `HOME`, so a secret there is no fault of the node.
async fn write_tar(
    sandbox: &Sandbox,
    secrets: &Secrets,
    members: &[(Vec<u8>, TarMember)],
    mut tar: File,
) -> Result<Paths, Error> {
    let failed = |cause| git::Error::io("pack HOME")(cause);
    let files = members.iter().filter(|(_, member)| matches!(member, TarMember::File { .. }));
    let mut reader = sandbox.read(Area::Home, files.map(|(at, _)| at.clone()).collect())?;
    let mut buffer = vec![0; CHUNK];
    let mut left_out = Vec::new();
    for (at, member) in members {
        let start = tar.stream_position().map_err(failed)?;
        tar.write_all(&archive::header_blocks(at, member)).map_err(failed)?;
        let mut has_secret = secrets.find(at).is_some();
        match member {
            &TarMember::File { size, .. } => {
                let mut file = next_file(&mut reader, size).await?;
                let mut scan = secrets.scan();
                while !has_secret && let count @ 1.. = file.read(&mut buffer).await.map_err(Error::lost)? {
                    has_secret = scan.feed(&buffer[..count]).is_some();
                    tar.write_all(if has_secret { &[] } else { &buffer[..count] }).map_err(failed)?;
                }
                tar.write_all(archive::padding(size)).map_err(failed)?;
            }
            TarMember::Link { target } => has_secret |= secrets.find(target).is_some(),
            TarMember::Folder | TarMember::Removed => {}
        }
        if has_secret {
            tar.set_len(start).and_then(|()| tar.seek(SeekFrom::Start(start))).map_err(failed)?;
            left_out.push(secrets.hide(&String::from_utf8_lossy(at)));
        }
    }
    tar.write_all(&archive::END).map_err(failed)?;
    Ok(left_out.iter().collect())
}
