//! Finds the logs and the blobs that a run's bundle needs, with one page of one log in memory at a time.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, BufReader},
    ops::Range,
};

use baton_proto::{
    Blob, NodeId, RunId,
    log::{Checkpoint, Event, Record, RecordError},
    verify::{Uses, Withhold},
};
use bytes::Bytes;
use futures::{StreamExt as _, TryStreamExt as _};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::problem::{ApiError, no_run};
use crate::store::{Store, StoreError};

pub struct BundleContents {
    /// The run's own is first, and the others follow depth first.
    pub logs: Vec<StoredLog>,
    /// The database holds these, and the blob store the others.
    pub seals: BTreeSet<Blob>,
    pub blobs: BTreeSet<Blob>,
}

/// A log as far as its checkpoint covers it. Later commits only add to a log, so this much of it stays as it is.
pub struct StoredLog {
    pub note: String,
    pub checkpoint: Checkpoint,
    pub pages: Vec<Range<u64>>,
    pub bytes: u64,
}

impl StoredLog {
    async fn find(store: &Store, run: &RunId) -> Result<Option<Self>, ApiError> {
        let Some((note, checkpoint)) = store.checkpoint(run).await? else { return Ok(None) };
        let (pages, bytes) = tokio::try_join!(store.pages(&checkpoint), store.log_bytes(&checkpoint))?;
        Ok(Some(Self { note, checkpoint, pages, bytes }))
    }
}

impl BundleContents {
    /// A child is read after its parent, and both sides of a step commit together. So in a family that is still going, no
    /// child's log lacks anything that its parent's says of it.
    pub async fn find(store: &Store, run: &RunId, withheld: &BTreeSet<Withhold>) -> Result<Self, ApiError> {
        let mut contents = Self { logs: Vec::new(), seals: BTreeSet::new(), blobs: BTreeSet::new() };
        let mut uses = Uses::default();
        let own = StoredLog::find(store, run).await?.ok_or_else(|| no_run(run))?;
        let mut due = contents.add(store, own, &mut uses).await?;
        while let Some(child) = due.pop() {
            let absent = || ApiError::damaged(format!("the database lacks run {child}, which its parent's log starts"));
            let log = StoredLog::find(store, &child).await?.ok_or_else(absent)?;
            due.extend(contents.add(store, log, &mut uses).await?);
        }
        let Self { seals, blobs, .. } = &mut contents;
        blobs.retain(|blob| !seals.contains(blob) && !uses.only_as(blob.digest, withheld));
        Ok(contents)
    }

    /// Gives the children that the log starts and has not lost, the last one first.
    async fn add(&mut self, store: &Store, log: StoredLog, uses: &mut Uses) -> Result<Vec<RunId>, ApiError> {
        let mut children: Vec<Option<RunId>> = Vec::new();
        let mut places: HashMap<NodeId, usize> = HashMap::new();
        let run = &log.checkpoint.run;
        for page in &log.pages {
            for event in events(store, &log.checkpoint, page.clone()).await? {
                self.seals.extend(event.seal());
                let named = event.blobs();
                uses.event(&event, &named);
                self.blobs.extend(named.into_iter().map(|(_, blob)| blob).filter(|blob| !self.seals.contains(blob)));
                match event {
                    // A damaged line must not lead to another family, or round in a circle.
                    Event::ChildStarted { node, child } if child.run.parent().as_ref() == Some(run) => {
                        places.insert(node, children.len());
                        children.push(Some(child.run));
                    }
                    Event::ChildLost { node, .. } if let Some(&place) = places.get(&node) => children[place] = None,
                    _ => {}
                }
            }
        }
        self.logs.push(log);
        Ok(children.into_iter().rev().flatten().collect())
    }

    /// What a person can find the blob by. It reads the logs again, as all names together can be as long as they are.
    pub async fn name_of(&self, store: &Store, wanted: Blob) -> Result<String, ApiError> {
        for (index, StoredLog { checkpoint, pages, .. }) in self.logs.iter().enumerate() {
            for page in pages {
                let events = events(store, checkpoint, page.clone()).await?;
                if let Some((name, _)) = events.iter().flat_map(Event::blobs).find(|(_, blob)| *blob == wanted) {
                    return Ok(if index == 0 { name } else { format!("in run {}, {name}", checkpoint.run) });
                }
            }
        }
        Ok("a blob".to_owned())
    }
}

/// A line that was damaged is left out here. It goes into the bundle as it is, for the verifier to name.
async fn events(store: &Store, checkpoint: &Checkpoint, page: Range<u64>) -> Result<Vec<Event>, ApiError> {
    let parsed = if page.end - page.start == 1 {
        vec![skim(store.clone(), checkpoint.run.clone(), page.start).await?]
    } else {
        let lines = store.lines(&checkpoint.run, page).await?;
        lines.into_iter().map(|line| Record::parse(line.as_bytes()).map(|record| record.event)).collect()
    };
    let mut events = Vec::new();
    for event in parsed {
        match event {
            // Only a newer Baton can tell which blobs the bundle needs.
            Err(source @ RecordError::Unsupported(_)) => {
                return Err(store.unsupported_or_damaged(checkpoint, source).await.into());
            }
            event => events.extend(event),
        }
    }
    Ok(events)
}

async fn skim(store: Store, run: RunId, seq: u64) -> Result<Result<Event, RecordError>, ApiError> {
    let open = move || {
        let slices = store.line_slices(&run, seq).map_ok(Bytes::from).map_err(io::Error::other);
        BufReader::new(SyncIoBridge::new(StreamReader::new(slices.boxed())))
    };
    match tokio::task::spawn_blocking(move || Event::skim(seq, open)).await.map_err(ApiError::unavailable)? {
        Err(RecordError::Malformed(error)) if error.is_io() => {
            Err(io::Error::from(error).downcast::<StoreError>().map_or_else(ApiError::unavailable, ApiError::from))
        }
        event => Ok(event),
    }
}
