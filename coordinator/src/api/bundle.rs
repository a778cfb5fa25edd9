//! Writes a run's bundle as a stream.

use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse as _, Response},
};
use baton_backends::{Blobs, EntryName};
use baton_proto::{
    Blob, Digest, Hasher, RunId,
    verify::{self, Withhold},
};
use futures::{StreamExt as _, TryStreamExt as _};

use super::{
    bundle_contents::{BundleContents, StoredLog},
    extract::{PathParams, Query},
    problem::{ApiError, ErrorResponses},
    stream::{self, BodySender},
    tar_stream::{BLOCK, TarStream, entry_size},
};
use crate::store::Store;

/// Blobs that are looked up at once.
const CONCURRENT_LOOKUPS: usize = 8;

/// Gives the run's bundle, with the runs below it, as far as they have come.
///
/// To resume a download, send `Range: bytes=OFFSET-` with the first response's `ETag` in `If-Range`. If the run has gone on
/// since, the answer is the whole of the newer bundle.
#[utoipa::path(
    get,
    path = "/v1/runs/{run}/bundle",
    params(("run" = RunId, Path), ("withhold" = inline(Option<Vec<Withhold>>), Query, description = "What to leave out")),
    responses(
        (status = OK, description = "A tar", content_type = "application/x-tar"),
        (status = PARTIAL_CONTENT, description = "The rest of that tar", content_type = "application/x-tar"),
        ErrorResponses,
    ),
)]
pub async fn export(
    store: State<Store>,
    blobs: State<Blobs>,
    PathParams(run): PathParams<RunId>,
    Query(pairs): Query<Vec<(String, String)>>,
    request: HeaderMap,
) -> Result<Response, ApiError> {
    // A misspelt key must not give away what was meant to be withheld.
    let kind = |(key, value): &(String, String)| match key.as_str() {
        "withhold" => value.parse().map_err(ApiError::bad),
        _ => Err(ApiError::bad(format!("{key:?} is not withhold, which is the only key here"))),
    };
    let withheld = pairs.iter().map(kind).collect::<Result<_, _>>()?;
    let bundle = Bundle::gather(&store, &run, withheld).await?;
    let tag = bundle.tag();
    let size = bundle.size();
    let offset = wanted_offset(&request, &tag).filter(|offset| *offset < size);
    let from = offset.unwrap_or(0);
    bundle.check_blobs(&store, &blobs, from).await?;
    let write = |sink| async move { bundle.write(&store, &blobs, sink, from).await };
    let status = if offset.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let range = offset.map(|offset| [(header::CONTENT_RANGE, format!("bytes {offset}-{}/{size}", size - 1))]);
    Ok((status, range, [(header::ETAG, tag)], stream::respond("application/x-tar", write)).into_response())
}

/// A range counts only with the tag, since without it the parts of two bundles could be joined.
fn wanted_offset(request: &HeaderMap, tag: &str) -> Option<u64> {
    let range = request.get(header::RANGE).filter(|_| request.get(header::IF_RANGE).is_some_and(|sent| sent == tag))?;
    range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
}

/// A run's bundle as far as the run has come, ready to be written.
pub struct Bundle {
    /// The content of the entry `withheld`, if there is one.
    declaration: Option<String>,
    contents: BundleContents,
}

impl Bundle {
    pub async fn gather(store: &Store, run: &RunId, withheld: BTreeSet<Withhold>) -> Result<Self, ApiError> {
        let contents = BundleContents::find(store, run, &withheld).await?;
        let declaration = (!withheld.is_empty()).then(|| verify::declaration(&withheld));
        Ok(Self { declaration, contents })
    }

    /// The notes and the declaration, which fix every byte.
    fn texts(&self) -> impl Iterator<Item = &String> {
        self.contents.logs.iter().map(|log| &log.note).chain(&self.declaration)
    }

    fn tag(&self) -> String {
        let mut hasher = Hasher::default();
        self.texts().for_each(|text| hasher.update(text.as_bytes()));
        format!("\"{}\"", hasher.finish().digest.hex())
    }

    /// The size in bytes, if the database has the seals that the log names.
    pub fn size(&self) -> u64 {
        let blobs = self.contents.blobs.iter().map(|blob| entry_size(blob.size));
        blobs.fold(self.blobs_offset().saturating_add(2 * BLOCK), u64::saturating_add)
    }

    fn blobs_offset(&self) -> u64 {
        let texts = self.texts().map(|text| text.len() as u64);
        let logs = self.contents.logs.iter().map(|log| log.bytes);
        let seals = self.contents.seals.iter().map(|seal| seal.size);
        texts.chain(logs).chain(seals).map(entry_size).fold(0, u64::saturating_add)
    }

    /// Looks for the blobs that end past `offset`. Once the response has begun it can only break off, so what can be found
    /// wrong beforehand is found here.
    pub async fn check_blobs(&self, store: &Store, blobs: &Blobs, offset: u64) -> Result<(), ApiError> {
        let mut end = self.blobs_offset();
        let needed = self.contents.blobs.iter().copied().skip_while(|blob| {
            end = end.saturating_add(entry_size(blob.size));
            end <= offset
        });
        let mut sizes = futures::stream::iter(needed.collect::<Vec<_>>())
            .map(|blob| async move { blobs.size(blob.digest).await.map(|size| (blob, size)) })
            .buffered(CONCURRENT_LOOKUPS);
        while let Some((blob, size)) = sizes.try_next().await? {
            if size != Some(blob.size) {
                let name = self.contents.name_of(store, blob).await?;
                return Err(ApiError::damaged(format!(
                    "{name} is missing from the blob store, or has another size: {}",
                    blob.digest
                )));
            }
        }
        Ok(())
    }

    /// Leaves out the first `offset` bytes.
    pub async fn write(self, store: &Store, blobs: &Blobs, sink: BodySender, offset: u64) -> Result<(), ApiError> {
        let Self { declaration, contents } = self;
        let mut tar = TarStream::new(sink, offset);
        for (index, log) in contents.logs.iter().enumerate() {
            let child = (index > 0).then(|| log.checkpoint.run.clone());
            tar.entry(&EntryName::Checkpoint(child.clone()), log.note.clone()).await?;
            if !tar.skip_entry(log.bytes) {
                write_log(store, &EntryName::Log(child), log, &mut tar).await?;
            }
        }
        if let Some(declaration) = declaration {
            tar.entry(&EntryName::Withheld, declaration).await?;
        }
        // Runs that reuse one cached result each store its seal.
        let mut written = HashSet::new();
        for StoredLog { checkpoint, pages, .. } in contents.logs {
            for page in pages {
                for seal in store.seals(&checkpoint.run, page).await? {
                    let digest = Digest::of(seal.as_bytes());
                    if written.insert(digest) {
                        tar.entry(&EntryName::Blob(digest), seal).await?;
                    }
                }
            }
        }
        for blob in contents.blobs {
            if !tar.skip_entry(blob.size) {
                write_blob(blobs, blob, &mut tar).await?;
            }
        }
        tar.finish().await;
        Ok(())
    }
}

async fn write_log(store: &Store, name: &EntryName, log: &StoredLog, tar: &mut TarStream) -> Result<(), ApiError> {
    let run = &log.checkpoint.run;
    tar.begin(name, log.bytes).await?;
    for page in &log.pages {
        if page.end - page.start == 1 {
            let mut slices = pin!(store.line_slices(run, page.start));
            while let Some(slice) = slices.try_next().await? {
                tar.write(slice).await;
            }
        } else {
            tar.write(store.lines(run, page.clone()).await?.join("\n")).await;
        }
        tar.write("\n").await;
    }
    tar.end(log.bytes).await;
    Ok(())
}

/// A blob that the client has a part of is read from its start all the same, for its digest.
async fn write_blob(blobs: &Blobs, blob: Blob, tar: &mut TarStream) -> Result<(), ApiError> {
    let mut reader = blobs.reader(blob).await?;
    tar.begin(&EntryName::Blob(blob.digest), blob.size).await?;
    while let Some(chunk) = reader.chunk().await? {
        tar.write(chunk).await;
    }
    tar.end(blob.size).await;
    Ok(())
}
