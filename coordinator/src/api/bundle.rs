//! Writes a run's bundle as a stream.

use std::collections::{BTreeMap, BTreeSet};

use axum::{extract::State, response::Response};
use baton_backends::Blobs;
use baton_proto::{
    Blob, Digest, RunId,
    log::{Checkpoint, Record, RecordError},
    verify::{self, Uses, Withhold},
};
use futures::{StreamExt as _, TryStreamExt as _};

use super::{
    extract::{PathParams, Query},
    problem::{ApiError, ErrorResponses, no_run},
    stream::{self, BodySender},
};
use crate::store::{Store, pages};

const BLOCK: u64 = 512;
/// Blobs that are looked up at once.
const CONCURRENT_LOOKUPS: usize = 8;

/// What one pass over the log finds.
#[derive(Default)]
struct BundleContents {
    log_bytes: u64,
    /// The size of the seals' entries, with headers and padding.
    seal_bytes: u64,
    withheld: BTreeSet<Withhold>,
    /// Each blob, with the name by which an error reports it. Seals are not among them, since the database holds those.
    blobs: BTreeMap<Blob, String>,
}

/// Gives the run's bundle, as far as the run has come.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/bundle",
    params(("run" = RunId, Path), ("withhold" = inline(Option<Vec<Withhold>>), Query, description = "What to leave out")),
    responses((status = OK, description = "A tar", content_type = "application/x-tar"), ErrorResponses),
)]
pub async fn export(
    store: State<Store>,
    blobs: State<Blobs>,
    PathParams(run): PathParams<RunId>,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<Response, ApiError> {
    // A misspelt key must not give away what was meant to be withheld.
    let kind = |(key, value): &(String, String)| match key.as_str() {
        "withhold" => value.parse().map_err(ApiError::bad),
        _ => Err(ApiError::bad(format!("{key:?} is not withhold, which is the only key here"))),
    };
    let withheld = pairs.iter().map(kind).collect::<Result<_, _>>()?;
    let bundle = Bundle::gather(&store, &blobs, &run, withheld).await?;
    Ok(stream::respond("application/x-tar", |sink| async move { bundle.write(&store, &blobs, sink).await }))
}

/// A run's bundle as far as the run has come, ready to be written.
pub struct Bundle {
    note: String,
    checkpoint: Checkpoint,
    contents: BundleContents,
}

impl Bundle {
    pub async fn gather(
        store: &Store,
        blobs: &Blobs,
        run: &RunId,
        withheld: BTreeSet<Withhold>,
    ) -> Result<Self, ApiError> {
        let (note, checkpoint) = store.checkpoint(run).await?.ok_or_else(|| no_run(run))?;
        Ok(Self { contents: survey(store, blobs, &checkpoint, withheld).await?, note, checkpoint })
    }

    /// The size in bytes, if it withholds nothing and the database has the seals that the log names.
    pub fn size(&self) -> u64 {
        let BundleContents { log_bytes, seal_bytes, blobs, .. } = &self.contents;
        let entries = blobs.keys().map(|blob| blob.size).chain([self.note.len() as u64, *log_bytes]);
        entries.map(entry_size).fold(seal_bytes.saturating_add(2 * BLOCK), u64::saturating_add)
    }

    pub async fn write(self, store: &Store, blobs: &Blobs, sink: BodySender) -> Result<(), ApiError> {
        write(store, blobs, self.note, &self.checkpoint, self.contents, TarStream(sink)).await
    }
}

/// Once the response has begun it can only break off, so what can be found wrong beforehand is found here.
async fn survey(
    store: &Store,
    blobs: &Blobs,
    checkpoint: &Checkpoint,
    withheld: BTreeSet<Withhold>,
) -> Result<BundleContents, ApiError> {
    let mut uses = Uses::default();
    let mut contents = BundleContents::default();
    let mut seals = BTreeSet::new();
    for page in pages(checkpoint) {
        let lines = store.lines(&checkpoint.run, page).await?;
        for line in lines {
            contents.log_bytes += line.len() as u64 + 1;
            let event = match Record::parse(line.as_bytes()) {
                Ok(record) => record.event,
                // Only a newer Baton can tell which blobs the bundle needs.
                Err(source @ RecordError::Unsupported(_)) => {
                    return Err(store.unsupported_or_damaged(checkpoint, source).await.into());
                }
                // A line that was damaged goes out as it is, for the verifier to name.
                Err(_) => continue,
            };
            seals.extend(event.seal());
            let blobs = event.blobs();
            uses.event(&event, &blobs);
            for (name, blob) in blobs {
                if !seals.contains(&blob) {
                    contents.blobs.entry(blob).or_insert(name);
                }
            }
        }
    }
    contents.blobs.retain(|blob, _| !uses.only_as(blob.digest, &withheld));
    contents.withheld = withheld;
    contents.seal_bytes = seals.iter().map(|seal| entry_size(seal.size)).fold(0, u64::saturating_add);
    let needed = futures::stream::iter(contents.blobs.keys().copied().collect::<Vec<_>>());
    let mut sizes = needed
        .map(|blob| async move { blobs.size(blob.digest).await.map(|size| (blob, size)) })
        .buffered(CONCURRENT_LOOKUPS);
    while let Some((blob, size)) = sizes.try_next().await? {
        if size != Some(blob.size) {
            let name = &contents.blobs[&blob];
            return Err(ApiError::damaged(format!(
                "{name} is missing from the blob store, or has another size: {}",
                blob.digest
            )));
        }
    }
    Ok(contents)
}

async fn write(
    store: &Store,
    blobs: &Blobs,
    note: String,
    checkpoint: &Checkpoint,
    contents: BundleContents,
    mut tar: TarStream,
) -> Result<(), ApiError> {
    tar.0.send(entry("checkpoint", note.as_bytes())?).await;
    tar.begin("log.jsonl", contents.log_bytes).await?;
    for page in pages(checkpoint) {
        let lines = store.lines(&checkpoint.run, page).await?;
        tar.0.send(lines.join("\n") + "\n").await;
    }
    tar.end(contents.log_bytes).await;
    if !contents.withheld.is_empty() {
        tar.0.send(entry("withheld", verify::declaration(&contents.withheld).as_bytes())?).await;
    }
    for page in pages(checkpoint) {
        let seals = store.seals(&checkpoint.run, page).await?;
        let entries = seals.iter().map(|seal| entry(&blob_path(Digest::of(seal.as_bytes())), seal.as_bytes()));
        tar.0.send(entries.collect::<Result<Vec<_>, _>>()?.concat()).await;
    }
    for blob in contents.blobs.into_keys() {
        let mut reader = blobs.reader(blob).await?;
        tar.begin(&blob_path(blob.digest), blob.size).await?;
        while let Some(chunk) = reader.chunk().await? {
            tar.0.send(chunk).await;
        }
        tar.end(blob.size).await;
    }
    tar.0.send(vec![0; 2 * BLOCK as usize]).await;
    Ok(())
}

fn blob_path(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

struct TarStream(BodySender);

impl TarStream {
    async fn begin(&mut self, path: &str, size: u64) -> Result<(), ApiError> {
        self.0.send(header(path, size)?).await;
        Ok(())
    }

    async fn end(&mut self, size: u64) {
        self.0.send(padding(size)).await;
    }
}

fn entry(path: &str, bytes: &[u8]) -> Result<Vec<u8>, ApiError> {
    Ok([&header(path, bytes.len() as u64)?, bytes, &padding(bytes.len() as u64)].concat())
}

/// A header has no time or owner, so that one log always gives the same bundle.
fn header(path: &str, size: u64) -> Result<Vec<u8>, ApiError> {
    let mut header = tar::Header::new_ustar();
    header.set_path(path).map_err(ApiError::damaged)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    Ok(header.as_bytes().to_vec())
}

fn entry_size(content: u64) -> u64 {
    (content.div_ceil(BLOCK) + 1).saturating_mul(BLOCK)
}

fn padding(size: u64) -> Vec<u8> {
    vec![0; (size.next_multiple_of(BLOCK) - size) as usize]
}
