//! Replays a stored log. Other tasks fetch, parse and hash its lines, while the caller's applies them in order.

use std::{ops::Range, sync::Arc};

use baton_proto::{
    RunId,
    log::{Checkpoint, RecordError},
    run::{ReplayError, RunState, StoredLine},
};
use futures::{StreamExt as _, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::{
    database::Store,
    error::{StoreError, bounded, int},
    read::ROOT_MISMATCH,
};

/// Small, so that each page uses the memory of an earlier one: on a virtual machine, new memory costs more than parsing.
const LINES_PER_PAGE: u64 = 256;
/// Each needs a connection of its own.
const PAGES_AT_ONCE: usize = 2;
/// How far the reading may get ahead. The first line of a large plan takes about as long as this much of the rest.
const BYTES_AHEAD: u32 = 3 << 20;
const PAGES_AHEAD: usize = 32;

struct Page {
    /// A long line is absent. It is fetched when its turn comes, so a replay holds only one.
    lines: Vec<Option<StoredLine>>,
    bytes: usize,
}

/// A page, with its share of [`BYTES_AHEAD`].
type Queued = (Result<Page, StoreError>, OwnedSemaphorePermit);

impl Store {
    /// Replays a run, and checks the result against its signed checkpoint.
    #[tracing::instrument(level = "debug", skip(self))]
    pub async fn load(&self, run: &RunId) -> Result<Option<RunState>, StoreError> {
        let Some((_, checkpoint)) = self.checkpoint(run).await? else { return Ok(None) };
        let (queue, mut pages) = mpsc::channel(PAGES_AHEAD);
        let reader = AbortOnDropHandle::new(tokio::spawn(self.clone().read_ahead(checkpoint.clone(), queue)));
        let mut state = None::<RunState>;
        while let Some((page, _share)) = pages.recv().await {
            for line in page?.lines {
                let seq = state.as_ref().map_or(0, RunState::size);
                let line = match line {
                    Some(line) => line,
                    None => StoredLine::parse(self.line(run, seq).await?.into()),
                };
                match line.replay(&mut state) {
                    Ok(()) => {}
                    Err(ReplayError::Record(source @ RecordError::Unsupported(_))) => {
                        return Err(self.unsupported_or_damaged(&checkpoint, source).await);
                    }
                    Err(error) => return Err(StoreError::damaged(run, format!("line {}: {error}", seq + 1))),
                }
            }
            // With pages always waiting, this task would keep its thread from the reader and from the leader's loop.
            tokio::task::yield_now().await;
        }
        // A reader that was stopped says nothing about the log.
        reader.await.map_err(task_failed)?;
        match state {
            Some(state) if state.checkpoint() == checkpoint => Ok(Some(state)),
            _ => Err(StoreError::damaged(run, ROOT_MISMATCH)),
        }
    }

    async fn read_ahead(self, Checkpoint { run, size, .. }: Checkpoint, queue: mpsc::Sender<Queued>) {
        let read = |start: u64| {
            let page = self.clone().parsed_page(run.clone(), start..size.min(start + LINES_PER_PAGE));
            AbortOnDropHandle::new(tokio::spawn(page))
        };
        let mut pages = stream::iter((0..size).step_by(LINES_PER_PAGE as usize)).map(read).buffered(PAGES_AT_ONCE);
        let room = Arc::new(Semaphore::new(BYTES_AHEAD as usize));
        while let Some(page) = pages.next().await {
            let page = page.map_err(task_failed).flatten();
            let bytes = page.as_ref().map_or(0, |page| page.bytes).min(BYTES_AHEAD as usize);
            let share = room.clone().acquire_many_owned(bytes as u32).await.expect("nothing closes the semaphore");
            if queue.send((page, share)).await.is_err() {
                return;
            }
        }
    }

    async fn parsed_page(self, run: RunId, page: Range<u64>) -> Result<Page, StoreError> {
        let text = self.joined_lines(&run, &page).await?;
        let mut lines = Vec::with_capacity((page.end - page.start) as usize);
        lines.extend(text.split('\n').map(|line| (!line.is_empty()).then(|| StoredLine::parse(line.into()))));
        Ok(Page { lines, bytes: text.len() })
    }

    async fn line(&self, run: &RunId, seq: u64) -> Result<String, StoreError> {
        let select = sqlx::query_scalar("SELECT line FROM events WHERE run_id = $1 AND seq = $2");
        let line: Option<String> = bounded(select.bind(run.as_str()).bind(int(seq)).fetch_optional(&self.pool)).await?;
        line.ok_or_else(|| StoreError::damaged(run, format!("events are missing: the table lacks line {}", seq + 1)))
    }
}

fn task_failed(error: tokio::task::JoinError) -> StoreError {
    sqlx::Error::Io(error.into()).into()
}
