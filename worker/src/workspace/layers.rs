//! A worker's layers: which one a sandbox gets, and how long each is kept.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use baton_proto::{Blob, Digest, Task, Tree, to_json};
use baton_trees::git::{LruCache, Trees};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, ImageCopies, SharedFiles, StartFiles};
use crate::sandbox::{self, Image, Sandbox, SandboxSpec, Sandboxes};

/// A project with fewer files, and fewer bytes in its source and restored paths, is copied about as fast as mounted.
const LEAST_FILES: usize = 1_000;
const LEAST_BYTES: u64 = 4 << 20;
/// Each is a running container.
const MOST_IDLE: u64 = 16;
/// A layer that no sandbox has asked for goes after once to twice this time. Until then, its image cannot be removed.
const LONGEST_IDLE: Duration = Duration::from_secs(15 * 60);
/// After a layer has failed, its image's sandboxes get copies for this long, as each try costs more than a copy.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15 * 60);

/// An image's id and a `workdir`.
type Mount = (String, Option<String>);

pub struct Layers {
    sandboxes: Sandboxes,
    trees: Trees,
    pub copies: ImageCopies,
    cache: Arc<LruCache<Digest, SharedFiles>>,
    failures: Mutex<HashMap<Mount, (Instant, String)>>,
    _expiry: AbortOnDropHandle<()>,
}

/// A fresh sandbox, to be given to [`super::stage`].
pub struct Opened {
    pub sandbox: Sandbox,
    pub shared: Option<Arc<SharedFiles>>,
    /// Why it has no layer, if it should have had one.
    pub warning: Option<String>,
}

/// What a layer has beyond the task's restored paths.
#[derive(Clone, Copy)]
struct Recipe {
    start: Tree,
    tree: Tree,
    kept: Option<Blob>,
}

impl Layers {
    /// Keeps up to `most_bytes` of layers that no sandbox is using. With 0, it makes none.
    pub fn new(sandboxes: Sandboxes, trees: Trees, most_bytes: u64) -> Self {
        let cache = Arc::new(LruCache::new(most_bytes));
        let expiring = Arc::clone(&cache);
        let expiry = tokio::spawn(async move {
            let mut moment = 0;
            loop {
                tokio::time::sleep(LONGEST_IDLE).await;
                moment = expiring.evict_unused_since(moment);
            }
        });
        let (copies, failures) = Default::default();
        Self { sandboxes, trees, copies, cache, failures, _expiry: AbortOnDropHandle::new(expiry) }
    }

    /// Drops what is idle and past the bound. It spares the last layer, so that one which is larger than the bound is not
    /// made again for each node.
    pub fn trim(&self) {
        drop(self.cache.evict(1));
    }

    /// Creates a sandbox: over a layer if the project is large and that can be done, and else an empty one.
    pub async fn open(&self, spec: &SandboxSpec, task: &Task, content: StartFiles<'_>) -> Result<Opened, Error> {
        let wanted = spec.image.as_ref().filter(|_| task.node.overlay && self.cache.most > 0);
        let name = match wanted {
            Some(name) if self.is_large(task).await? => name,
            _ => return Ok(Opened { sandbox: self.sandboxes.create(spec).await?, shared: None, warning: None }),
        };
        self.sandboxes.admit(spec).await?;
        let image = self.sandboxes.image(name).await?;
        let mount = (image.id.clone(), spec.workdir.clone());
        let known = self.failures().get(&mount).map(|(_, why)| why.clone());
        let why = match known {
            Some(why) => why,
            None => match Box::pin(self.open_over_layer(spec, &image, task, content)).await {
                Err(Error::Sandbox(error)) if is_the_layers(&error) => error.to_string(),
                Err(error @ Error::Sandbox(sandbox::Error::NoSpace(_))) => {
                    self.cache.evict_unused_since(u64::MAX);
                    return Err(error);
                }
                opened => return opened,
            },
        };
        // If a plain sandbox fails too, the layer was not to blame.
        let sandbox = self.sandboxes.create(spec).await?;
        let warning = format!("all files are copied into this sandbox, as no layer could be used: {why}");
        self.failures().entry(mount).or_insert((Instant::now(), why));
        Ok(Opened { sandbox, shared: None, warning: Some(warning) })
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<Mount, (Instant, String)>> {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        failures.retain(|_, (at, _)| at.elapsed() < PAUSE_AFTER_FAILURE);
        failures
    }

    /// It goes by what the work starts with, so that a check and its baseline get the same kind of sandbox.
    async fn is_large(&self, task: &Task) -> Result<bool, Error> {
        let blobs = task.source.pack.iter().chain(&task.manifest.start.pack).chain(&task.manifest.restore);
        if blobs.map(|blob| blob.size).fold(0, u64::saturating_add) >= LEAST_BYTES {
            return Ok(true);
        }
        Ok(Box::pin(self.trees.load(&task.source, &task.manifest.start)).await?.listing.files().len() >= LEAST_FILES)
    }

    pub(super) async fn open_over_layer(
        &self,
        spec: &SandboxSpec,
        image: &Image,
        task: &Task,
        content: StartFiles<'_>,
    ) -> Result<Opened, Error> {
        let load = |tree| Box::pin(async move { self.trees.load(&task.source, &tree).await });
        // The source serves every node of a run, unless they build on a change that is large itself.
        let mut base = task.source.as_tree();
        if task.manifest.start != base {
            let start = load(task.manifest.start).await?;
            if start.source.differences(&start.listing).len() >= LEAST_FILES {
                base = task.manifest.start;
            }
        }
        let mut shared = self.layer(spec, image, task, Recipe { start: base, tree: base, kept: None }).await?;
        let start = load(task.manifest.start).await?;
        let tree = load(content.tree).await?;
        if !shared.suits(task, &start.listing, &tree.listing, content.kept.is_some()) {
            let exact = Recipe { start: task.manifest.start, tree: content.tree, kept: content.kept };
            shared = self.layer(spec, image, task, exact).await?;
        }
        let sandbox = self.sandboxes.create_over(spec, &shared.layer).await?;
        Ok(Opened { sandbox, shared: Some(shared), warning: None })
    }

    /// The layer from the cache, or a new one if there is none or its keeper has ended.
    async fn layer(
        &self,
        spec: &SandboxSpec,
        image: &Image,
        task: &Task,
        Recipe { start, tree, kept }: Recipe,
    ) -> Result<Arc<SharedFiles>, Error> {
        let keep = if kept.is_some() { &task.node.keep[..] } else { &[] };
        let container = (&image.id, &spec.user, &spec.workdir, task.node.no_links);
        let source = (task.source.as_tree(), task.source.history);
        let key = Digest::of(to_json(&(container, source, &task.manifest.restore, start, tree, kept, keep)).as_bytes());
        let fill = || {
            Box::pin(async {
                let mut task = task.clone();
                task.manifest.start = start;
                task.node.keep = keep.to_vec();
                let new = async { Ok(self.sandboxes.create_layer(spec, image.clone()).await?) };
                let content = StartFiles { kept, ..StartFiles::tree(tree) };
                SharedFiles::fill(&self.trees, &self.copies, new, &task, content).await
            })
        };
        let weigh = |shared: &SharedFiles| shared.layer.bytes().max(self.cache.most / MOST_IDLE);
        let shared = self.cache.get(key, fill(), weigh).await?;
        if shared.layer.check().await.is_ok() {
            return Ok(shared);
        }
        self.cache.discard(&key, &shared);
        self.cache.get(key, fill(), weigh).await
    }
}

/// Whether a sandbox without a layer might be spared this error.
fn is_the_layers(error: &sandbox::Error) -> bool {
    use sandbox::Error::*;
    matches!(error, Unavailable(_) | DockerEngine { .. } | Lost(_) | Refused(_) | NotFound(_))
}
