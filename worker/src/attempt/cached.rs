//! A `run` node with `cache`: its attempt, which sees only some paths, and what this machine knows of its key.

use baton_proto::{
    Code, Failure, RelPath, Source, Task, Tree, TreeId, WorkspaceOutcome,
    cache::{CacheFacts, CacheQuestion, Folder, ImageIdentity, MOST_FOLDER_BYTES},
    message::HeldImages,
    plan::{Cache, Command},
};
use baton_trees::git::{Listing, Paths};

use super::{AttemptContext, Machine, outage, run};
use crate::sandbox::Image;

/// Runs the node as if its start tree had only those paths, so that nothing outside its key can reach it.
pub(super) async fn attempt(
    machine: &Machine,
    context: &AttemptContext,
    script: &Command,
    cache: &Cache,
    outcome: &mut WorkspaceOutcome,
) -> Result<(), Failure> {
    let task = &context.task;
    let narrow = async {
        let whole = machine.load_tree(task, &task.manifest.start).await?;
        note_limits(context, &whole.listing, &cache.paths);
        Box::pin(machine.trees.narrow(&task.source, &whole, &cache.paths)).await
    };
    let (start, seen) = context.stop.unless_raised(narrow).await??;
    let narrowed = AttemptContext {
        task: starting_from(task, start),
        allowance: context.allowance,
        blobs: context.blobs.clone(),
        log: context.log.clone(),
        stop: context.stop.clone(),
        link: context.link.clone(),
    };
    let sealed = WithoutLocalPack { outcome, seen: start.id };
    let ended = Box::pin(run::attempt(machine, &narrowed, script, sealed.outcome)).await;
    let (Err(Failure { code: Code::OutsideWrites, .. }), Some(left)) = (&ended, sealed.outcome.tree) else {
        return ended;
    };
    let changed = seen.listing.differences(&machine.load_tree(task, &left).await?.listing);
    let message = format!(
        "a node with `cache` must leave the tree as it was, and this one changed {}; name what it makes in `keep`, or \
         add the `.gitignore` that ignores it to `cache.paths`",
        changed.iter().collect::<Paths>()
    );
    Err(Failure::new(Code::OutsideWrites, message))
}

/// The task as if `start` were all of its start tree.
pub(super) fn starting_from(task: &Task, start: Tree) -> Task {
    let mut task = task.clone();
    task.manifest.start = start;
    task.node.writes = Some(Vec::new());
    // The key covers nothing else of the source, such as its commit or its history.
    task.source = Source { tree: task.source.tree, pack: task.source.pack, ..Source::EMPTY };
    task
}

/// No store has the pack of the tree that the node saw. This takes it out of the outcome, even if the attempt is
/// dropped where it stands.
struct WithoutLocalPack<'a> {
    outcome: &'a mut WorkspaceOutcome,
    seen: TreeId,
}

impl Drop for WithoutLocalPack<'_> {
    fn drop(&mut self) {
        if let Some(tree) = self.outcome.tree.as_mut().filter(|tree| tree.id == self.seen) {
            tree.pack = None;
        }
    }
}

fn note_limits(context: &AttemptContext, whole: &Listing, paths: &[RelPath]) {
    let log = &context.log;
    log.note("this node has `cache`, so it sees only `cache.paths`, and only the parameters that it names");
    let absent: Paths = paths.iter().map(|path| path.as_str().as_bytes()).filter(|path| !whole.has(path)).collect();
    if !absent.is_empty() {
        log.note(format_args!("warning: `cache.paths` names what the tree does not have: {absent}"));
    }
    if context.task.manifest.cache.is_none() {
        log.note("warning: the node uses its run's id, so no other run can reuse its result");
    } else if let Err(failure) = proof(whole, paths) {
        log.note(format_args!("warning: no other run can reuse the result: {}", failure.message));
    }
}

fn proof(whole: &Listing, paths: &[RelPath]) -> Result<Vec<Folder>, Failure> {
    let folders = whole.folders_above(paths)?;
    if folders.iter().map(|folder| folder.0.len()).sum::<usize>() > MOST_FOLDER_BYTES {
        let most = MOST_FOLDER_BYTES >> 20;
        let message =
            format!("the folders above `cache.paths` list over {most} MiB of names; name such a folder whole");
        return Err(Failure::new(Code::Refused, message));
    }
    Ok(folders)
}

fn identity(Image { id, content, .. }: Image) -> ImageIdentity {
    ImageIdentity { id, content }
}

/// Pulls the images that are missing, if the worker may, as an attempt would.
pub(super) async fn facts(machine: &Machine, question: CacheQuestion) -> Result<CacheFacts, Failure> {
    let CacheQuestion { source, start, paths, images } = question;
    let folders = async {
        let whole = outage::retry(|| Box::pin(machine.trees.load(&source, &start))).await?;
        let proved = tokio::task::spawn_blocking(move || proof(&whole.listing, &paths)).await;
        proved.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))?
    };
    let images = async {
        let mut found = HeldImages::new();
        for name in images {
            let image = machine.sandboxes.image(&name).await?;
            found.insert(name, identity(image));
        }
        Ok::<_, Failure>(found)
    };
    let found = tokio::try_join!(Box::pin(folders), Box::pin(images));
    machine.trees.trim();
    found.map(|(folders, images)| CacheFacts { folders, images })
}

pub(super) async fn held_images(machine: &Machine, names: impl IntoIterator<Item = String>) -> HeldImages {
    let mut held = HeldImages::new();
    for name in names {
        if let Ok(image) = machine.sandboxes.held_image(&name).await {
            held.insert(name, identity(image));
        }
    }
    held
}
