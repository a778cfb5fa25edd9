//! Fills a fresh sandbox: a tree with its repository, inputs, earlier outputs and kept paths.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    time::Duration,
};

use baton_backends::{BlobError, Blobs};
use baton_proto::{Blob, File, RelPath, Step, Task, Tree, plan::Writes};
use baton_trees::{
    git::{self, ContentReader, FileMode, TreeEntry, Trees, history::SandboxRepo},
    source,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Error, StartHome, Workspace, dot_git, roots::Roots, transfer::CHUNK};
use crate::sandbox::{self, Area, Put, Sandbox};

/// How many small blobs are fetched at a time.
const FETCHES_AT_ONCE: usize = 16;
const PARTS_AT_ONCE: usize = 4;
const PART_BYTES: u64 = 384 << 10;
/// Longer than one step of the clock that file systems read.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// What a sandbox starts with, beside the task's inputs and restored paths.
#[derive(Debug, Clone, Copy)]
pub struct StartFiles<'a> {
    pub tree: Tree,
    pub outputs: &'a BTreeMap<RelPath, File>,
    /// The node's own kept paths.
    pub kept: Option<Blob>,
    pub home: StartHome,
}

impl<'a> StartFiles<'a> {
    /// A tree alone.
    pub fn tree(tree: Tree) -> Self {
        static NONE: BTreeMap<RelPath, File> = BTreeMap::new();
        Self { tree, outputs: &NONE, kept: None, home: StartHome::Fresh }
    }

    /// Where the task's work begins: the start tree, or what the last round left.
    pub fn work(task: &'a Task) -> Self {
        let is_carried = task.node.image_home && task.node.agent().is_some();
        let home = |earlier| if is_carried { StartHome::Carried(earlier) } else { StartHome::Fresh };
        match task.manifest.step.as_deref() {
            Some(Step::Round(round)) => {
                Self { tree: round.tree, outputs: &round.outputs, kept: round.kept, home: home(round.home) }
            }
            _ => Self { home: home(None), ..Self::tree(task.manifest.start) },
        }
    }
}

/// Fills `sandbox`, in which no command has run yet. Every blob is checked against its digest on the way in.
#[tracing::instrument(skip_all, fields(tree = %content.tree.id))]
pub async fn stage(trees: &Trees, sandbox: &Sandbox, task: &Task, content: StartFiles<'_>) -> Result<Workspace, Error> {
    let blobs = trees.blobs();
    // These futures are boxed, because one that may call the S3 client is large.
    let (workspace, (), ()) = tokio::try_join!(
        Box::pin(put_workspace(trees, sandbox, task, content)),
        Box::pin(put_files(blobs, sandbox, Area::Inputs, &task.manifest.inputs)),
        Box::pin(put_files(blobs, sandbox, Area::Outputs, content.outputs)),
    )?;
    Ok(workspace)
}

async fn put_workspace(
    trees: &Trees,
    sandbox: &Sandbox,
    task: &Task,
    content: StartFiles<'_>,
) -> Result<Workspace, Error> {
    let writes = task.node.writes.as_deref().map(|entries| Writes::new(entries, task.values())).transpose()?;
    let start = trees.load(&task.source, &task.manifest.start).await?;
    let staged = trees.load(&task.source, &content.tree).await?;
    let repo = Box::pin(SandboxRepo::of(trees, &staged, task.source.history)).await?;
    let keep: Roots = task.node.keep.iter().map(|path| path.as_str().as_bytes().to_vec()).collect();
    let has_links = !task.node.no_links;
    let shadowed = source::shadowed(&start.listing).filter(|_| has_links);
    let mut workspace = Workspace {
        blobs: trees.blobs().clone(),
        trees: trees.clone(),
        warnings: shadowed.chain(sandbox.home_warning().map(str::to_owned)).collect(),
        has_links,
        home: None,
        start: (task.manifest.start, start),
        staged: (content.tree, staged),
        repo,
        outputs: content.outputs.clone(),
        outside: keep.clone(),
        keep,
        writes,
    };
    workspace.check_keep()?;
    if sandbox.has_workdir() {
        Box::pin(workspace.clear_workdir(sandbox)).await?;
    }
    if let StartHome::Carried(earlier) = content.home {
        Box::pin(workspace.restore_home(sandbox, earlier)).await?;
    }
    if !task.manifest.restore.is_empty() || content.kept.is_some() {
        workspace.restore(sandbox, &task.manifest.restore, content.kept).await?;
        // The tree must be newer than what was built from another one, or `make` and its like would check stale files.
        tokio::time::sleep(CLOCK_STEP).await;
    }
    let packs = workspace.packs();
    let before = Box::pin(trees.restore(&packs)).await?;
    match tokio::try_join!(put_tree(trees, sandbox, &workspace), dot_git::put(sandbox, &workspace)) {
        // The sandbox has a part of the files by now, so it takes another attempt.
        Err(Error::Git(error)) if Box::pin(trees.was_damaged(before, &packs, &error)).await? => {
            Err(git::Error::io("stage from a damaged cache, which is mended now")(io::Error::other(error)).into())
        }
        staged => staged.map(|_| workspace),
    }
}

async fn put_tree(trees: &Trees, sandbox: &Sandbox, workspace: &Workspace) -> Result<(), Error> {
    let tree = &workspace.staged.1;
    let files = tree.listing.files();
    if files.is_empty() {
        return Ok(());
    }
    let mut unpacked_source = trees.unpacked_source(tree).await?;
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
    dot_git::put_index(sandbox, workspace, &identities).await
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

pub async fn put_files(
    blobs: &Blobs,
    sandbox: &Sandbox,
    area: Area,
    files: &BTreeMap<RelPath, File>,
) -> Result<(), Error> {
    if files.is_empty() {
        return Ok(());
    }
    let fetches = files.clone().into_iter().map(|(path, file)| async move {
        let small = if file.blob.size <= CHUNK as u64 { Some(blobs.get_bytes(file.blob).await?) } else { None };
        Ok::<_, BlobError>((path, file, small))
    });
    // A batch at a time: a fetch left half done while a large file streams would run out of time.
    let mut batches = stream::iter(fetches).chunks(FETCHES_AT_ONCE).boxed();
    let mut put = sandbox.put(area)?;
    while let Some(batch) = batches.next().await {
        let fetched: Vec<_> = stream::FuturesOrdered::from_iter(batch).try_collect().await?;
        for (path, file, small) in fetched {
            let path = path.as_str().as_bytes();
            let mode = FileMode::file(file.executable).permissions();
            match small {
                Some(bytes) => put.bytes(path, mode, &bytes).await?,
                None => put.file(path, mode, file.blob.size, blobs.reader(file.blob).await?.into_async_read()).await?,
            }
        }
    }
    Ok(put.finish().await?)
}
