//! Divides a log into pieces that are small enough to hold in memory, however long its lines are.

use std::ops::Range;

use baton_proto::{RunId, log::Checkpoint};
use futures::{Stream, TryStreamExt as _, stream};

use super::{
    database::Store,
    error::{StoreError, bounded, int},
};

/// The most events that one read of a log gives, with their seals.
const EVENTS_PER_PAGE: u64 = 1000;
/// An event is long if its line and its seal have more bytes together. A page of short ones has at most 4 MB.
const LONG_EVENT_BYTES: u64 = 4000;
/// The most that the long events of a page have together, unless the page is one event.
pub(super) const PAGE_BYTES: u64 = 4 << 20;
/// Both databases cut text by characters, and read a line from its start to do so. Smaller slices would be slow.
pub(super) const SLICE_CHARACTERS: i32 = 4 << 20;

#[derive(Default)]
struct Pager {
    pages: Vec<Range<u64>>,
    /// Where the open page starts, and the bytes of its long events.
    start: u64,
    bytes: u64,
}

impl Pager {
    fn close_at(&mut self, end: u64) {
        if self.start < end {
            self.pages.push(self.start..end);
            self.start = end;
            self.bytes = 0;
        }
    }

    fn close_full_pages(&mut self, before: u64) {
        while self.start + EVENTS_PER_PAGE <= before {
            self.close_at(self.start + EVENTS_PER_PAGE);
        }
    }

    fn add_long_event(&mut self, seq: u64, bytes: u64) {
        self.close_full_pages(seq);
        if self.bytes + bytes > PAGE_BYTES {
            self.close_at(seq);
        }
        self.bytes += bytes;
        if bytes > PAGE_BYTES {
            self.close_at(seq + 1);
        }
    }
}

impl Store {
    /// The sequence numbers in each page of the log that a checkpoint covers. No line is read to find them.
    pub async fn pages(&self, checkpoint: &Checkpoint) -> Result<Vec<Range<u64>>, StoreError> {
        let sql = "SELECT seq, bytes FROM (\
                     SELECT seq, CAST(octet_length(line) + COALESCE(octet_length(seal), 0) AS BIGINT) AS bytes \
                     FROM events WHERE run_id = $1 AND seq >= 0 AND seq < $2) AS sizes \
                   WHERE bytes > $3 ORDER BY seq";
        let select = sqlx::query_as(sql).bind(checkpoint.run.as_str()).bind(int(checkpoint.size));
        let long_events = select.bind(int(LONG_EVENT_BYTES)).fetch(&self.pool);
        let mut pager = Pager::default();
        bounded(long_events.try_for_each(|(seq, bytes): (i64, i64)| {
            pager.add_long_event(seq.unsigned_abs(), bytes.unsigned_abs());
            std::future::ready(Ok(()))
        }))
        .await?;
        pager.close_full_pages(checkpoint.size);
        pager.close_at(checkpoint.size);
        Ok(pager.pages)
    }

    /// The size of the log that a checkpoint covers, with a newline after each line.
    pub async fn log_bytes(&self, checkpoint: &Checkpoint) -> Result<u64, StoreError> {
        let sql = "SELECT CAST(COALESCE(SUM(octet_length(line) + 1), 0) AS BIGINT) FROM events \
                   WHERE run_id = $1 AND seq >= 0 AND seq < $2";
        let select = sqlx::query_scalar(sql).bind(checkpoint.run.as_str()).bind(int(checkpoint.size));
        bounded(select.fetch_one(&self.pool)).await.map(i64::unsigned_abs)
    }

    /// One line in pieces, for one that may be too long to hold whole.
    pub fn line_slices(&self, run: &RunId, seq: u64) -> impl Stream<Item = Result<String, StoreError>> + Send + use<> {
        stream::try_unfold((self.clone(), run.clone(), Some(1)), move |(store, run, from)| async move {
            let Some(from) = from else { return Ok(None) };
            let select = sqlx::query_scalar("SELECT substr(line, $3, $4) FROM events WHERE run_id = $1 AND seq = $2");
            let select = select.bind(run.as_str()).bind(int(seq)).bind::<i32>(from).bind(SLICE_CHARACTERS);
            let slice: Option<String> = bounded(select.fetch_optional(&store.pool)).await?;
            let slice = slice.ok_or_else(|| StoreError::damaged(&run, format!("event {seq} is missing")))?;
            let next = (slice.chars().count() == SLICE_CHARACTERS as usize).then_some(from + SLICE_CHARACTERS);
            Ok(Some((slice, (store, run, next))))
        })
    }
}
