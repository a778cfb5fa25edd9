//! Fills a fresh sandbox: a tree with its repository, inputs, earlier outputs and kept paths.

use std::{collections::BTreeMap, io, sync::Arc};

use baton_backends::{BlobError, Blobs};
use baton_proto::{Blob, File, RelPath, Step, Task, Tree, plan::Writes};
use baton_trees::{
    git::{self, FileMode, Trees, history::SandboxRepo},
    source,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Error, SharedFiles, StartHome, Workspace,
    dates::Dates,
    dot_git,
    roots::Roots,
    transfer::CHUNK,
    tree_files::{self, Identity},
};
use crate::sandbox::{Area, Sandbox};

/// How many small blobs are fetched at a time.
const FETCHES_AT_ONCE: usize = 16;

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

/// Fills `sandbox`, in which no command has run yet, and which already has what is `shared`. Every blob is checked
/// against its digest on the way in.
#[tracing::instrument(skip_all, fields(tree = %content.tree.id))]
pub async fn stage(
    trees: &Trees,
    sandbox: &Sandbox,
    task: &Task,
    content: StartFiles<'_>,
    shared: Option<Arc<SharedFiles>>,
) -> Result<Workspace, Error> {
    let blobs = trees.blobs();
    let date = Some(Dates::of(sandbox, shared.as_deref()).products);
    // These futures are boxed, because one that may call the S3 client is large.
    let (workspace, (), ()) = tokio::try_join!(
        Box::pin(put_workspace(trees, sandbox, task, content, shared)),
        Box::pin(put_files(blobs, sandbox, Area::Inputs, &task.manifest.inputs, date)),
        Box::pin(put_files(blobs, sandbox, Area::Outputs, content.outputs, date)),
    )?;
    Ok(workspace)
}

async fn put_workspace(
    trees: &Trees,
    sandbox: &Sandbox,
    task: &Task,
    content: StartFiles<'_>,
    shared: Option<Arc<SharedFiles>>,
) -> Result<Workspace, Error> {
    let mut workspace = Workspace::load(trees, task, content, Dates::of(sandbox, shared.as_deref())).await?;
    let shadowed = source::shadowed(&workspace.start.1.listing).filter(|_| workspace.has_links);
    workspace.warnings = shadowed.chain(sandbox.home_warning().map(str::to_owned)).collect();
    match &shared {
        Some(shared) => Box::pin(workspace.clear_layer(sandbox, shared)).await?,
        None if sandbox.has_workdir() => Box::pin(workspace.clear_workdir(sandbox)).await?,
        None => {}
    }
    if let StartHome::Carried(earlier) = content.home {
        Box::pin(workspace.restore_home(sandbox, earlier)).await?;
    }
    let restored = match &shared {
        Some(shared) => workspace.restore(sandbox, &[], content.kept.filter(|_| !shared.has_kept)).await?,
        None => workspace.restore(sandbox, &task.manifest.restore, content.kept).await?,
    };
    workspace.note_restored(&restored);
    let put = async {
        let files = async {
            match &shared {
                Some(shared) => workspace.put_over_layer(sandbox, shared).await,
                None => workspace.put_tree(sandbox, Reuse::Likely).await.map(drop),
            }
        };
        tokio::try_join!(files, dot_git::put(sandbox, &workspace)).map(drop)
    };
    workspace.with_mended_cache(Box::pin(put)).await.map(|()| workspace)
}

/// Whether this worker will stage the same source again.
#[derive(Clone, Copy)]
pub(super) enum Reuse {
    Likely,
    Unlikely,
}

impl Workspace {
    /// Loads the trees. Nothing is put anywhere yet.
    pub(super) async fn load(trees: &Trees, task: &Task, content: StartFiles<'_>, dates: Dates) -> Result<Self, Error> {
        let writes = task.node.writes.as_deref().map(|entries| Writes::new(entries, task.values())).transpose()?;
        let start = trees.load(&task.source, &task.manifest.start).await?;
        let staged = trees.load(&task.source, &content.tree).await?;
        let repo = Box::pin(SandboxRepo::of(trees, &staged, task.source.history)).await?;
        let keep: Roots = task.node.keep.iter().map(|path| path.as_str().as_bytes().to_vec()).collect();
        let workspace = Self {
            blobs: trees.blobs().clone(),
            trees: trees.clone(),
            warnings: Vec::new(),
            has_links: !task.node.no_links,
            home: None,
            start: (task.manifest.start, start),
            staged: (content.tree, staged),
            repo,
            outputs: content.outputs.clone(),
            outside: keep.clone(),
            from_image: Roots::default(),
            dates,
            _shared: None,
            keep,
            writes,
        };
        workspace.check_keep().map(|()| workspace)
    }

    /// Puts all of the tree's files, with git's packs and its index.
    pub(super) async fn put_tree(&self, sandbox: &Sandbox, reuse: Reuse) -> Result<Vec<Identity>, Error> {
        let tree = &self.staged.1;
        let files = async {
            if tree.listing.files().is_empty() {
                return Ok(Vec::new());
            }
            let unpacked = match reuse {
                Reuse::Likely => self.trees.unpacked_source(tree).await?,
                Reuse::Unlikely => None,
            };
            let identities = tree_files::put(&self.trees, sandbox, tree, tree.listing.files(), unpacked).await?;
            dot_git::put_index(sandbox, self, &identities).await.map(|()| identities)
        };
        Ok(tokio::try_join!(files, dot_git::put_packs(sandbox, self, &[]))?.0)
    }

    /// Runs `put`, which reads from the cache of packs.
    pub(super) async fn with_mended_cache<T>(&self, put: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let packs = self.packs();
        let before = Box::pin(self.trees.restore(&packs)).await?;
        match put.await {
            // The sandbox has a part of the files by now, so it takes another attempt.
            Err(Error::Git(error)) if Box::pin(self.trees.was_damaged(before, &packs, &error)).await? => {
                Err(git::Error::io("stage from a damaged cache, which is mended now")(io::Error::other(error)).into())
            }
            put => put,
        }
    }
}

/// Without a `date`, they are newer than the tree.
pub async fn put_files(
    blobs: &Blobs,
    sandbox: &Sandbox,
    area: Area,
    files: &BTreeMap<RelPath, File>,
    date: Option<u64>,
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
    if let Some(date) = date {
        put.date(date).await?;
    }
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
