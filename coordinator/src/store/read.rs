//! Reads runs: their lines, and their state by replay.

use baton_proto::{
    Digest, RunId,
    log::Checkpoint,
    run::{RunState, StoredLine},
};
use futures::{StreamExt as _, stream};
use tokio_util::task::AbortOnDropHandle;

use super::{Store, StoreError, bounded, int};
use crate::engine::{Results, Reusable};

/// Events in one query.
const PAGE: u64 = 1000;
/// Pages that other tasks fetch and parse while a replay applies one.
const AHEAD: usize = 3;

/// Walks one column of a log, a page at a time, as far as a checkpoint covers.
pub struct Pages<'a> {
    store: &'a Store,
    sql: &'static str,
    checkpoint: &'a Checkpoint,
    next: u64,
}

impl Pages<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<String>>, StoreError> {
        let (from, to) = (self.next, self.checkpoint.size.min(self.next + PAGE));
        self.next = to;
        if from == to {
            return Ok(None);
        }
        let page = sqlx::query_scalar(self.sql).bind(self.checkpoint.run.as_str()).bind(int(from)).bind(int(to));
        let rows: Vec<Option<String>> = bounded(page.fetch_all(&self.store.pool)).await?;
        if rows.len() as u64 != to - from {
            return Err(damaged(&self.checkpoint.run, format!("events are missing between {from} and {to}")));
        }
        Ok(Some(rows.into_iter().flatten().collect()))
    }
}

fn damaged(run: &RunId, fault: impl ToString) -> StoreError {
    StoreError::Damaged { run: run.clone(), fault: fault.to_string() }
}

pub(super) fn decode<T>(parsed: Result<T, impl std::error::Error + Send + Sync + 'static>) -> Result<T, StoreError> {
    parsed.map_err(|error| sqlx::Error::Decode(error.into()).into())
}

impl Store {
    /// Oldest first.
    pub async fn unfinished(&self) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT id FROM runs WHERE status IN ('running', 'waiting') ORDER BY submitted_at, id";
        let ids: Vec<String> = bounded(sqlx::query_scalar(sql).fetch_all(&self.pool)).await?;
        ids.iter().map(|id| decode(id.parse())).collect()
    }

    /// The run that has this idempotency key, and its submission's fingerprint.
    pub async fn by_key(&self, key: &str) -> Result<Option<(RunId, Digest)>, StoreError> {
        let find = sqlx::query_as("SELECT id, fingerprint FROM runs WHERE idempotency_key = $1").bind(key);
        let row: Option<(String, String)> = bounded(find.fetch_optional(&self.pool)).await?;
        row.map(|(id, fingerprint)| Ok((decode(id.parse())?, decode(fingerprint.parse())?))).transpose()
    }

    /// The run's latest note, and what it says. It was signed at commit, so a changed database cannot be signed anew.
    pub async fn checkpoint(&self, run: &RunId) -> Result<Option<(String, Checkpoint)>, StoreError> {
        let find = sqlx::query_scalar("SELECT checkpoint FROM runs WHERE id = $1").bind(run.as_str());
        let Some(note): Option<String> = bounded(find.fetch_optional(&self.pool)).await? else { return Ok(None) };
        match Checkpoint::open(note.as_bytes(), &self.key) {
            Ok(checkpoint) if checkpoint.run == *run => Ok(Some((note, checkpoint))),
            Ok(_) => Err(damaged(run, "its checkpoint is another run's")),
            Err(error) => Err(damaged(run, error)),
        }
    }

    pub fn lines<'a>(&'a self, checkpoint: &'a Checkpoint) -> Pages<'a> {
        let sql = "SELECT line FROM events WHERE run_id = $1 AND seq >= $2 AND seq < $3 ORDER BY seq";
        Pages { store: self, sql, checkpoint, next: 0 }
    }

    /// A page of lines as one row, which costs far less than a row for each. None if a line is long, or is missing.
    async fn short_lines(&self, checkpoint: &Checkpoint, from: u64) -> Result<Option<Vec<String>>, StoreError> {
        let sql = "SELECT string_agg(line, $4) FROM (SELECT line FROM events \
                   WHERE run_id = $1 AND seq >= $2 AND seq < $3 AND octet_length(line) <= 65536 ORDER BY seq) AS page";
        let to = checkpoint.size.min(from + PAGE);
        let page = sqlx::query_scalar(sql).bind(checkpoint.run.as_str()).bind(int(from)).bind(int(to)).bind("\n");
        let text: Option<String> = bounded(page.fetch_one(&self.pool)).await?;
        let lines: Vec<String> = text.iter().flat_map(|text| text.split('\n')).map(str::to_owned).collect();
        Ok((lines.len() as u64 == to - from).then_some(lines))
    }

    pub fn seals<'a>(&'a self, checkpoint: &'a Checkpoint) -> Pages<'a> {
        let sql = "SELECT seal FROM events WHERE run_id = $1 AND seq >= $2 AND seq < $3 ORDER BY seq";
        Pages { store: self, sql, checkpoint, next: 0 }
    }

    /// What the run before a rerun has to offer. Nothing for any other run, or if the one before is gone.
    pub async fn reusable(&self, state: &RunState) -> Result<Reusable, StoreError> {
        let Some(rerun) = state.rerun() else { return Ok(Reusable::new()) };
        let Some((note, checkpoint)) = self.checkpoint(&rerun.of).await? else { return Ok(Reusable::new()) };
        let (mut results, mut pages) = (Results::default(), self.lines(&checkpoint));
        while let Some(lines) = pages.next().await? {
            lines.into_iter().for_each(|line| results.push(line));
        }
        let (mut seals, mut pages) = (Vec::new(), self.seals(&checkpoint));
        while let Some(page) = pages.next().await? {
            seals.extend(page);
        }
        Ok(results.finish(&note, seals))
    }

    /// All that the engine needs to drive a stored run, unless there is no such run or it has ended.
    pub async fn load_unfinished(&self, run: &RunId) -> Result<Option<(RunState, Reusable)>, StoreError> {
        let Some(state) = self.load(run).await?.filter(|state| !state.status().has_ended()) else { return Ok(None) };
        let reusable = self.reusable(&state).await?;
        Ok(Some((state, reusable)))
    }

    /// Replays a run, and holds the result against its signed checkpoint.
    #[tracing::instrument(level = "debug", skip(self))]
    pub async fn load(&self, run: &RunId) -> Result<Option<RunState>, StoreError> {
        let Some((_, checkpoint)) = self.checkpoint(run).await? else { return Ok(None) };
        let read = |next| {
            let (store, checkpoint) = (self.clone(), checkpoint.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                let lines = match store.short_lines(&checkpoint, next).await? {
                    None => Pages { next, ..store.lines(&checkpoint) }.next().await?,
                    lines => lines,
                };
                Ok::<Vec<_>, StoreError>(lines.into_iter().flatten().map(StoredLine::parse).collect())
            }))
        };
        let mut pages = stream::iter((0..checkpoint.size).step_by(PAGE as usize)).map(read).buffered(AHEAD);
        let mut state = None::<RunState>;
        while let Some(page) = pages.next().await {
            for line in page.map_err(|error| sqlx::Error::Io(error.into()))?? {
                let number = state.as_ref().map_or(0, RunState::size) + 1;
                line.replay(&mut state).map_err(|error| damaged(run, format!("line {number}: {error}")))?;
            }
        }
        match state {
            Some(state) if state.checkpoint() == checkpoint => Ok(Some(state)),
            _ => Err(damaged(run, "its events do not hash to its signed checkpoint")),
        }
    }
}
