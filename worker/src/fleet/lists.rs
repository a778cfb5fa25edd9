//! Fetches the lists that a manifest names by their digest, and keeps them for the node's other instances.

use std::{collections::VecDeque, sync::Arc};

use baton_proto::{
    AttemptId, Blob, Code, Failure, ManifestLists, Task,
    message::{Reply, Request},
};
use tokio::sync::Mutex;

use super::link::CoordinatorLink;

/// How many manifests' long lists stay in memory. The latest are kept whatever their size.
const MOST_KEPT: usize = 64;
const MOST_KEPT_BYTES: u64 = 32 << 20;

/// The most recently used come first.
#[derive(Default)]
pub(super) struct ListCache(Mutex<VecDeque<(Blob, Arc<ManifestLists>)>>);

impl ListCache {
    /// Gives the task's manifest its lists in full, if it has only their digest.
    pub async fn fill(&self, link: &CoordinatorLink, task: &mut Task) -> Result<(), Failure> {
        if let Some(named) = task.manifest.lists {
            let lists = self.get(link, &task.id, named).await?;
            task.manifest.fill(Arc::unwrap_or_clone(lists));
        }
        Ok(())
    }

    async fn get(&self, link: &CoordinatorLink, id: &AttemptId, named: Blob) -> Result<Arc<ManifestLists>, Failure> {
        // The lock is held during a fetch, so that instances which start together share one.
        let mut kept = self.0.lock().await;
        let found = kept.iter().position(|(blob, _)| *blob == named).and_then(|index| kept.remove(index));
        let lists = match found {
            Some((_, lists)) => lists,
            None => Arc::new(fetch(link, id, named).await?),
        };
        kept.push_front((named, lists.clone()));
        let mut bytes = 0;
        let fit = kept.iter().take(MOST_KEPT).take_while(|(blob, _)| {
            bytes += blob.size;
            bytes <= MOST_KEPT_BYTES
        });
        let count = fit.count().max(1);
        kept.truncate(count);
        Ok(lists)
    }
}

async fn fetch(link: &CoordinatorLink, id: &AttemptId, named: Blob) -> Result<ManifestLists, Failure> {
    let fault = |why: String| Failure::new(Code::WorkerFault, format!("cannot get the lists of its inputs: {why}"));
    let answer = |reply| match reply {
        Reply::Lists(page) if !page.is_empty() => Some(Ok(page)),
        Reply::Refused { reason } => Some(Err(reason)),
        _ => None,
    };
    let mut text = Vec::new();
    while (text.len() as u64) < named.size {
        let request = Request::Lists { attempt: id.clone(), offset: text.len() };
        text.extend(link.ask(&request, answer).await.map_err(fault)?);
    }
    ManifestLists::open(named, &text).map_err(|error| fault(error.to_string()))
}
