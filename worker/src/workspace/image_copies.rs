//! Remembers which images hold a copy of which project.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use baton_proto::{Isolation, Task, TreeId};
use baton_trees::git::Trees;

use super::{CopySearch, Error, project_copy::find_project_copy};
use crate::sandbox::Sandbox;

const MOST_REMEMBERED: usize = 1024;

/// An image's id, a source's tree and a `workdir`.
type Searched = (String, TreeId, Option<String>);

/// The results of this worker's searches, each of which walks through an image.
#[derive(Default)]
pub struct ImageCopies(Mutex<HashMap<Searched, CopySearch>>);

impl ImageCopies {
    /// Call it on a fresh sandbox.
    pub async fn search(&self, trees: &Trees, task: &Task, sandbox: &Sandbox) -> Result<CopySearch, Error> {
        let Isolation::Container { image_id, .. } = sandbox.isolation() else { return Ok(CopySearch::None) };
        let searched = (image_id.clone(), task.source.tree, task.node.workdir.clone());
        if let Some(known) = self.known().get(&searched) {
            return Ok(known.clone());
        }
        let source = Box::pin(trees.load(&task.source, &task.source.as_tree())).await?;
        let result = find_project_copy(sandbox, &source).await?;
        self.remember(searched, result.clone());
        Ok(result)
    }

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
