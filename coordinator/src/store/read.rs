//! Reads runs: their checkpoints, their lines and their seals.

use std::ops::Range;

use baton_proto::{
    Digest, RunId, Time,
    log::{Checkpoint, Event, Merkle, Record, RecordError},
    run::RunState,
};
use sqlx::Row as _;

use super::{
    database::Store,
    error::{StoreError, bounded, decode, int},
    set_aside::refuse_set_aside,
};
use crate::{
    engine::{ResultCollector, Reusable},
    write_marks,
};

/// Longer lines are not joined with the rest of their page, since both databases limit a value to about 1 GB.
pub(super) const MAX_JOINED_LINE_BYTES: u64 = 64 << 10;
pub(super) const ROOT_MISMATCH: &str = "its events do not hash to its signed checkpoint";

fn check_complete(run: &RunId, page: &Range<u64>, found: usize) -> Result<(), StoreError> {
    if found as u64 == page.end - page.start {
        return Ok(());
    }
    let (first, last) = (page.start + 1, page.end);
    Err(StoreError::damaged(run, format!("events are missing: the table has {found} of lines {first} to {last}")))
}

impl Store {
    /// The runs that have not ended, oldest first.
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
        let find = sqlx::query_as("SELECT checkpoint, summary FROM runs WHERE id = $1").bind(run.as_str());
        let row: Option<(String, String)> = bounded(find.fetch_optional(&self.pool)).await?;
        let Some((note, summary)) = row else { return Ok(None) };
        refuse_set_aside(run, &summary)?;
        self.open_checkpoint(run, &note).await.map(|checkpoint| Some((note, checkpoint)))
    }

    /// One page of a log as one text, which costs far less than a row for each line. A long line is left empty.
    pub(super) async fn joined_lines(&self, run: &RunId, page: &Range<u64>) -> Result<String, StoreError> {
        let sql = "SELECT string_agg(line, $5) FROM (SELECT CASE WHEN octet_length(line) <= $4 THEN line ELSE '' END AS line \
                   FROM events WHERE run_id = $1 AND seq >= $2 AND seq < $3 ORDER BY seq) AS page";
        let select = sqlx::query_scalar(sql).bind(run.as_str()).bind(int(page.start)).bind(int(page.end));
        let select = select.bind(int(MAX_JOINED_LINE_BYTES)).bind("\n");
        let text: Option<String> = bounded(select.fetch_one(&self.pool)).await?;
        check_complete(run, page, text.as_ref().map_or(0, |text| text.split('\n').count()))?;
        Ok(text.unwrap_or_default())
    }

    /// One page of a log.
    pub async fn lines(&self, run: &RunId, page: Range<u64>) -> Result<Vec<String>, StoreError> {
        let mut lines: Vec<String> = self.joined_lines(run, &page).await?.split('\n').map(str::to_owned).collect();
        if lines.iter().any(String::is_empty) {
            let sql = "SELECT seq - $2, line FROM events \
                       WHERE run_id = $1 AND seq >= $2 AND seq < $3 AND octet_length(line) > $4";
            let select = sqlx::query(sql).bind(run.as_str()).bind(int(page.start)).bind(int(page.end));
            for row in bounded(select.bind(int(MAX_JOINED_LINE_BYTES)).fetch_all(&self.pool)).await? {
                lines[row.try_get::<i64, _>(0)? as usize] = row.try_get(1)?;
            }
        }
        Ok(lines)
    }

    /// The seals that are stored with one page of a log.
    pub async fn seals(&self, run: &RunId, page: Range<u64>) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT seal FROM events WHERE run_id = $1 AND seq >= $2 AND seq < $3 ORDER BY seq";
        let select = sqlx::query_scalar(sql).bind(run.as_str()).bind(int(page.start)).bind(int(page.end));
        let rows: Vec<Option<String>> = bounded(select.fetch_all(&self.pool)).await?;
        check_complete(run, &page, rows.len())?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// The results that a rerun may reuse. There are none for any other run, or if the earlier run is gone.
    pub async fn reusable(&self, state: &RunState) -> Result<Reusable, StoreError> {
        let Some(rerun) = state.rerun() else { return Ok(Reusable::new()) };
        self.results_of(&rerun.of).await
    }

    /// The results that a rerun of this run may reuse.
    pub async fn results_of(&self, run: &RunId) -> Result<Reusable, StoreError> {
        let (note, checkpoint) = match self.checkpoint(run).await {
            Ok(Some(found)) => found,
            Ok(None) | Err(StoreError::SetAside { .. }) => return Ok(Reusable::new()),
            Err(error) => return Err(error),
        };
        let mut results = ResultCollector::default();
        let mut seals = Vec::new();
        for page in self.pages(&checkpoint).await? {
            self.lines(run, page.clone()).await?.into_iter().for_each(|line| results.push(line));
            seals.extend(self.seals(run, page).await?);
        }
        Ok(results.finish(&note, seals))
    }

    /// All that the engine needs to drive a stored run, unless there is no such run or it has ended.
    pub async fn load_unfinished(&self, run: &RunId) -> Result<Option<(RunState, Reusable)>, StoreError> {
        let Some(state) = self.load(run).await?.filter(|state| !state.status().has_ended()) else { return Ok(None) };
        let reusable = self.reusable(&state).await?;
        Ok(Some((state, reusable)))
    }

    /// Gives `found` every blob that the log references, and returns when the run ended, if it has. It holds one page of
    /// the log at a time, and fails unless the whole is the one that was signed. A run that was set aside ended then.
    pub async fn scan(&self, run: &RunId, mut found: impl FnMut(Digest) + Send) -> Result<Option<Time>, StoreError> {
        let checkpoint = match self.checkpoint(run).await {
            Ok(Some((_, checkpoint))) => checkpoint,
            Ok(None) => return Ok(None),
            Err(StoreError::SetAside { why, .. }) => return self.scan_remains(run, found).await.map(|()| Some(why.at)),
            Err(error) => return Err(error),
        };
        let mut tree = Merkle::default();
        let mut ended = None;
        for page in self.pages(&checkpoint).await? {
            for line in self.lines(run, page).await? {
                tree.push(line.as_bytes());
                let Record { at, event, .. } = match Record::parse(line.as_bytes()) {
                    Ok(record) => record,
                    Err(source @ RecordError::Unsupported(_)) => {
                        return Err(self.unsupported_or_damaged(&checkpoint, source).await);
                    }
                    Err(error) => return Err(StoreError::damaged(run, format!("line {}: {error}", tree.size()))),
                };
                event.blobs().into_iter().for_each(|(_, blob)| found(blob.digest));
                if let Event::Submitted(submission) = &event {
                    write_marks::of_plan(run, &submission.plan).for_each(&mut found);
                }
                ended = matches!(event, Event::Ended { .. }).then_some(at);
            }
        }
        if tree.root() == checkpoint.root { Ok(ended) } else { Err(StoreError::damaged(run, ROOT_MISMATCH)) }
    }

    /// The error for a log that claims a newer version. The claim counts only if the log is the one that was signed.
    pub async fn unsupported_or_damaged(&self, checkpoint: &Checkpoint, source: RecordError) -> StoreError {
        let run = &checkpoint.run;
        let mut tree = Merkle::default();
        let pages = match self.pages(checkpoint).await {
            Ok(pages) => pages,
            Err(error) => return error,
        };
        for page in pages {
            match self.lines(run, page).await {
                Ok(lines) => lines.iter().for_each(|line| {
                    tree.push(line.as_bytes());
                }),
                Err(error) => return error,
            }
        }
        if tree.root() == checkpoint.root {
            StoreError::Unsupported { run: run.clone(), source }
        } else {
            StoreError::damaged(run, ROOT_MISMATCH)
        }
    }
}
