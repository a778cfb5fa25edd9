//! Puts files of a tree into a workspace, several parts at a time.

use std::collections::VecDeque;

use baton_trees::git::{self, ContentReader, FileMode, Snapshot, TreeEntry, Trees, UnpackedReader};

use super::Error;
use crate::sandbox::{self, Area, Put, Sandbox};

const PARTS_AT_ONCE: usize = 4;
const PART_BYTES: u64 = 384 << 10;

/// What git's index records of a file that was put. See [`Put::finish_part`].
pub(super) type Identity = [u32; 8];

/// Gives an identity for each of `files`. With `unpacked_source`, they must be all of the tree's.
pub(super) async fn put(
    trees: &Trees,
    sandbox: &Sandbox,
    tree: &Snapshot,
    files: &[TreeEntry],
    mut unpacked_source: Option<UnpackedReader>,
) -> Result<Vec<Identity>, Error> {
    let packed =
        unpacked_source.as_ref().map_or_else(|| Vec::from_iter(files), |unpacked_source| unpacked_source.lacks(files));
    let repo = (!packed.is_empty()).then(|| tree.repo()).transpose()?;
    let mut contents = repo.as_ref().map(|repo| ContentReader::start(repo, packed)).transpose()?;
    // Making the files is most of the work, so the guest is given several parts to make at a time.
    let mut underway = VecDeque::new();
    let mut identities = Vec::with_capacity(files.len());
    let mut numbers = 0..;
    let mut sent = 0;
    for part in parts(files) {
        let mut put = sandbox.put_part(Area::Workspace, sent)?;
        for (file, number) in part.iter().zip(&mut numbers) {
            let unpacked = match &mut unpacked_source {
                Some(unpacked_source) => {
                    unpacked_source.read(number, file).await.inspect_err(|_| trees.discard_unpacked_source(tree))?
                }
                None => None,
            };
            let mode = file.mode.permissions();
            match (unpacked, &mut contents, file.mode) {
                (Some(target), _, FileMode::Link) => put.symlink(&file.path, target).await?,
                (Some(content), ..) => put.bytes(&file.path, mode, content).await?,
                (None, Some(contents), FileMode::Link) => put.symlink(&file.path, &contents.whole(file).await?).await?,
                (None, Some(contents), _) => {
                    put.file(&file.path, mode, file.size, contents.reader(file).await?).await.map_err(blame_git)?
                }
                (None, None, _) => unreachable!("git was started for every file that the unpacked source lacks"),
            }
            sent += if file.mode == FileMode::Link { 0 } else { file.size };
        }
        underway.push_back(put.finish_part(part.len()).await?);
        if underway.len() == PARTS_AT_ONCE
            && let Some(oldest) = underway.pop_front()
        {
            identities.extend(oldest.await?);
        }
    }
    if let Some(contents) = contents {
        contents.finish().await?;
    }
    for part in underway {
        identities.extend(part.await?);
    }
    Ok(identities)
}

/// Git stops in the middle of a file if its pack is damaged, which the sandbox reports as a failed read.
fn blame_git(error: sandbox::Error) -> Error {
    match error {
        sandbox::Error::Io { action, cause } => git::Error::Io { action, cause }.into(),
        other => other.into(),
    }
}

/// Runs of files that mostly fit a stream's window, so that one is sent whole while the guest is busy with others.
fn parts(mut files: &[TreeEntry]) -> impl Iterator<Item = &[TreeEntry]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = files.iter().take(Put::LONGEST_PART).take_while(|file| {
            let has_room = bytes < PART_BYTES;
            bytes += file.size + file.path.len() as u64;
            has_room
        });
        files.split_off(..fitting.count()).filter(|part| !part.is_empty())
    })
}
