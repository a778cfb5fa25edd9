//! Finds what the database refuses in a batch, so that one run's change does not hold up the others.

use baton_proto::RunId;
use sqlx::{error::ErrorKind, postgres::PgDatabaseError};

use super::{
    batch::RunWrite,
    database::Store,
    error::{StoreError, bounded},
    write::{write, write_lines},
};
use crate::engine::LogLine;

/// PostgreSQL's classes of error for bad data, a broken constraint, a size past a limit, and a trigger's exception.
const POSTGRES_CLASSES: [&str; 4] = ["22", "23", "54", "P0"];
/// SQLite's codes for a value that is too large, and for a trigger's exception.
const SQLITE_CODES: [&str; 2] = ["18", "1811"];

#[derive(Debug)]
pub struct RefusedWrite {
    pub run: RunId,
    /// The line that is refused. If it is the run's row instead, this is the first line of the write.
    pub line: LogLine,
    pub cause: String,
}

impl StoreError {
    /// The database's words, if it refused what a statement holds. Then nothing was stored, and a repeat would fail alike.
    pub fn refusal(&self) -> Option<String> {
        if matches!(self, Self::EventDropped) {
            return Some(self.to_string());
        }
        let Self::Sql(sqlx::Error::Database(error)) = self else { return None };
        let code = error.code()?;
        let is_refusal = match error.try_downcast_ref::<PgDatabaseError>() {
            Some(_) => POSTGRES_CLASSES.iter().any(|class| code.starts_with(class)),
            None => error.kind() != ErrorKind::Other || SQLITE_CODES.contains(&&*code),
        };
        is_refusal.then(|| error.message().to_owned())
    }
}

impl Store {
    /// Tries each run's write, and then each of its lines, in transactions that it rolls back.
    pub async fn find_refused(&self, writes: &[RunWrite]) -> Result<Vec<RefusedWrite>, StoreError> {
        let mut refused = Vec::new();
        let keys = self.keys().current();
        for change in writes {
            let run = &change.summary.id;
            let whole =
                bounded(async { write(&mut *self.begin().await?, std::slice::from_ref(change), &keys).await }).await;
            let Some(cause) = refusal_in(whole)? else { continue };
            let known = refused.len();
            for line in &change.lines {
                let alone = bounded(async { write_lines(&mut *self.begin().await?, &[(run, line)]).await }).await;
                refused.extend(refusal_in(alone)?.map(|cause| RefusedWrite {
                    run: run.clone(),
                    line: line.clone(),
                    cause,
                }));
            }
            if let Some(line) = change.lines.first().filter(|_| refused.len() == known) {
                refused.push(RefusedWrite { run: run.clone(), line: line.clone(), cause });
            }
        }
        Ok(refused)
    }
}

fn refusal_in(result: Result<(), StoreError>) -> Result<Option<String>, StoreError> {
    match result {
        Ok(()) => Ok(None),
        Err(error) => error.refusal().map(Some).ok_or(error),
    }
}
