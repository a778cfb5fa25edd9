//! Opens a bundle for reading: verifies all of it, and then serves its run and its blobs.

use std::{
    fs::File,
    io::{self, Seek},
    path::{Path, PathBuf},
};

use baton_backends::{Anchors, Blobs, ChildLogs, open_bundle};
use baton_proto::{
    RunId,
    run::RunState,
    verify::{Report, SealedAttempt, VerifiedRun, Verifier},
};

use crate::error::{Error, Kind, Result};

pub struct OpenBundle {
    /// As the user gave it.
    pub path: PathBuf,
    pub run: VerifiedRun,
    /// Every read is hashed again, since the file can change.
    pub blobs: Blobs,
    logs: ChildLogs,
}

impl OpenBundle {
    /// Reads one of the runs below the bundle's own.
    pub async fn descendant(&self, run: &RunId) -> Result<(RunState, Vec<SealedAttempt>)> {
        let absent = || Error::new(Kind::NotFound, format!("the log of run {run} was lost, so no bundle holds it"));
        let mut reader = self.blobs.reader(*self.logs.get(run).ok_or_else(absent)?).await?;
        let mut log = Vec::new();
        while let Some(chunk) = reader.chunk().await? {
            log.extend_from_slice(&chunk);
        }
        self.run.replay_descendant(&log).map_err(|error| Error::new(Kind::Corrupt, format!("run {run}: {error}")))
    }
}

/// Gives no bundle if a check other than `commit` fails. The path `-` is stdin.
pub async fn open(path: &Path, verifier: Verifier, anchors: Option<Anchors>) -> Result<(Report, Option<OpenBundle>)> {
    let verifier = verifier.allowing_withheld(true).expecting_anchor(anchors.is_some());
    let owned = path.to_owned();
    let read = tokio::task::spawn_blocking(move || open_bundle(seekable(&owned)?, owned, verifier)).await;
    let read = read.unwrap_or_else(|error| Err(error.into()));
    let (mut verifier, blobs, logs) = read.map_err(Error::io(format!("read {}", path.display())))?;
    if let Some((anchors, run)) = anchors.zip(verifier.signed_run().cloned()) {
        verifier.anchor(anchors.history(&run).await?);
    }
    let (report, run) = verifier.finish_with_run().map_err(Error::input)?;
    Ok((report, run.map(|run| OpenBundle { path: path.to_owned(), run, blobs, logs })))
}

/// What comes through a pipe is copied to a temporary file, as blobs are read a second time.
fn seekable(path: &Path) -> io::Result<File> {
    let mut input: Box<dyn io::Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => match File::open(path)? {
            file if file.metadata()?.is_file() => return Ok(file),
            pipe => Box::new(pipe),
        },
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut input, &mut copy)?;
    copy.rewind().map(|()| copy)
}
