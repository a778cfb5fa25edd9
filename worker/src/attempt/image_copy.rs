//! Refuses, or records, an image that holds its own copy of the project: a check might test that in place of the tree.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use baton_proto::{Isolation, TreeId};

use super::{AttemptContext, Machine};
use crate::{
    sandbox::{self, Sandbox},
    workspace::{self, CopySearch},
};

const MOST_REMEMBERED: usize = 1024;

/// An image's id, a source's tree and a `workdir`.
type Searched = (String, TreeId, Option<String>);

/// The results of this worker's searches, each of which walks through an image.
#[derive(Default)]
pub(super) struct ImageCopies(Mutex<HashMap<Searched, CopySearch>>);

impl ImageCopies {
    fn known(&self) -> MutexGuard<'_, HashMap<Searched, CopySearch>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self, searched: Searched, result: CopySearch) {
        let mut known = self.known();
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        known.insert(searched, result);
    }
}

/// Call it on a fresh sandbox.
pub(super) async fn look_for(
    machine: &Machine,
    context: &AttemptContext,
    sandbox: &mut Sandbox,
) -> Result<(), workspace::Error> {
    let task = &context.task;
    let Isolation::Container { image_id, .. } = sandbox.isolation() else { return Ok(()) };
    let searched = (image_id.clone(), task.source.tree, task.node.workdir.clone());
    let known = machine.image_copies.known().get(&searched).cloned();
    let result = match known {
        Some(result) => result,
        None => {
            let source = Box::pin(machine.trees.load(&task.source, &task.source.as_tree())).await?;
            let result = workspace::find_project_copy(sandbox, &source).await?;
            machine.image_copies.remember(searched, result.clone());
            result
        }
    };
    match result {
        CopySearch::None => {}
        CopySearch::CutShort => {
            context.log.note("warning: the image is too large to be searched whole for a copy of the project")
        }
        CopySearch::Found { folder, is_whole } => {
            let remedy = match is_whole && task.node.workdir.is_none() {
                true => format!("set `workdir: {folder}`, or remove the copy from the image"),
                false => "remove it from the image, or have the image load it from `workdir`, as `pip install -e` does"
                    .into(),
            };
            let message = format!(
                "the image holds its own copy of the project at {folder}, which a command could use in place of the \
                 node's files; {remedy}"
            );
            if task.node.refuse_image_copy {
                return Err(sandbox::Error::Unavailable(message).into());
            }
            context.log.note(format_args!("warning: {message}"));
            sandbox.note_project_copy(folder);
        }
    }
    Ok(())
}
