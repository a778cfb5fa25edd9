//! Blobs as files: `sha256/AB/HEX` under a root, each renamed into place from `drafts/` once it is on disk.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use backon::{BlockingRetryable as _, ConstantBuilder};
use baton_proto::{Blob, Digest};
use bytes::Bytes;
use tempfile::NamedTempFile;

use super::{
    error::BlobError,
    file_io::{Chunks, file_chunks, off_thread},
};

/// A draft untouched for this long belongs to a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);
const LOCK: &str = "sweep.lock";
const LOCK_POLL: Duration = Duration::from_millis(1);
/// How long a writer or a sweep waits for the lock file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Directory {
    root: Arc<Path>,
}

impl Directory {
    pub async fn open(root: PathBuf) -> Result<Self, BlobError> {
        off_thread(move || {
            let root = std::path::absolute(&root).map_err(BlobError::at(&root))?;
            for folder in [root.join("sha256"), root.join("drafts")] {
                make_folder(&folder).map_err(BlobError::at(&folder))?;
            }
            if let Err(error) = remove_abandoned(&root.join("drafts")) {
                tracing::warn!(%error, root = %root.display(), "cannot remove abandoned drafts of blobs");
            }
            Ok(Self { root: root.into() })
        })
        .await
    }

    pub fn as_it_is(root: PathBuf) -> Self {
        Self { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, digest: Digest) -> PathBuf {
        self.root.join("sha256").join(&digest.hex()[..2])
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.folder(digest).join(digest.hex())
    }

    pub fn draft(&self) -> Result<NamedTempFile, BlobError> {
        let drafts = self.root.join("drafts");
        NamedTempFile::new_in(&drafts).map_err(BlobError::at(&drafts))
    }

    pub async fn size(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        let path = self.path(digest);
        match tokio::fs::metadata(&path).await {
            Ok(metadata) => Ok(Some(metadata.len())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(BlobError::at(&path)(error)),
        }
    }

    pub async fn read(&self, digest: Digest) -> Result<(u64, Chunks), BlobError> {
        let path = self.path(digest);
        off_thread(move || {
            let file = File::open(&path).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => BlobError::Missing(digest),
                _ => BlobError::at(&path)(error),
            })?;
            let size = file.metadata().map_err(BlobError::at(&path))?.len();
            Ok((size, file_chunks(file.into(), path)))
        })
        .await
    }

    /// Keeps a file that has these very bytes, and replaces a damaged one.
    pub async fn store_bytes(&self, blob: Blob, bytes: Bytes) -> Result<(), BlobError> {
        let this = self.clone();
        off_thread(move || {
            let folder = this.folder(blob.digest);
            let path = this.path(blob.digest);
            let same_size = this.touch(blob.digest).is_ok_and(|size| size == Some(blob.size));
            if same_size && fs::read(&path).is_ok_and(|stored| stored == bytes) {
                // Whoever renamed it into place may not have synced the folder yet.
                return sync_folder(&folder).map_err(BlobError::at(&folder));
            }
            this.write_blocking(blob, &bytes)
        })
        .await
    }

    pub async fn write(&self, blob: Blob, bytes: Bytes) -> Result<(), BlobError> {
        let this = self.clone();
        off_thread(move || this.write_blocking(blob, &bytes)).await
    }

    pub async fn store_draft(&self, blob: Blob, draft: NamedTempFile) -> Result<(), BlobError> {
        let this = self.clone();
        off_thread(move || this.install(blob, draft)).await
    }

    /// No sweep removes anything until the result is dropped.
    fn block_sweeps(&self) -> Result<SweepLockGuard, BlobError> {
        self.lock(File::try_lock_shared)
    }

    pub fn lock(&self, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<SweepLockGuard, BlobError> {
        let path = self.root.join(LOCK);
        let began = Instant::now();
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(BlobError::at(&path))?;
        let pauses = ConstantBuilder::new().with_delay(LOCK_POLL).without_max_times();
        let busy = |error: &TryLockError| matches!(error, TryLockError::WouldBlock) && began.elapsed() <= LOCK_TIMEOUT;
        match (|| try_lock(&file)).retry(pauses).sleep(std::thread::sleep).when(busy).call() {
            Ok(()) => Ok(SweepLockGuard(file)),
            Err(TryLockError::Error(cause)) => Err(BlobError::at(&path)(cause)),
            Err(TryLockError::WouldBlock) => {
                Err(BlobError::Unreachable(format!("another process does not let go of {}", path.display())))
            }
        }
    }

    /// Notes a use of the blob, and gives its size.
    pub fn touch(&self, digest: Digest) -> Result<Option<u64>, BlobError> {
        let path = self.path(digest);
        let _held = self.block_sweeps()?;
        let Some(file) = found(File::open(&path), &path)? else { return Ok(None) };
        let touched = file.set_modified(SystemTime::now()).and_then(|()| file.metadata());
        touched.map(|metadata| Some(metadata.len())).map_err(BlobError::at(&path))
    }

    fn write_blocking(&self, blob: Blob, bytes: &[u8]) -> Result<(), BlobError> {
        let mut draft = self.draft()?;
        draft.as_file_mut().write_all(bytes).map_err(BlobError::at(draft.path()))?;
        self.install(blob, draft)
    }

    fn install(&self, blob: Blob, draft: NamedTempFile) -> Result<(), BlobError> {
        let folder = self.folder(blob.digest);
        let path = self.path(blob.digest);
        draft.as_file().sync_all().map_err(BlobError::at(draft.path()))?;
        make_folder(&folder).map_err(BlobError::at(&folder))?;
        let held = self.block_sweeps()?;
        draft.persist(&path).map_err(|failed| BlobError::at(&path)(failed.error))?;
        drop(held);
        sync_folder(&folder).map_err(BlobError::at(&folder))
    }
}

/// Holds the lock that orders sweeps and uses of blobs.
pub(super) struct SweepLockGuard(File);

impl Drop for SweepLockGuard {
    fn drop(&mut self) {
        // A child that is being started may have a copy of the descriptor for a moment.
        let _ = self.0.unlock();
    }
}

/// Turns "not found" into `None`.
pub(super) fn found<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, BlobError> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(BlobError::at(path)),
    }
}

/// Makes a folder and its parents so that they survive a power cut.
fn make_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    make_folder(parent)?;
    fs::create_dir_all(folder)?;
    sync_folder(parent)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn remove_abandoned(drafts: &Path) -> io::Result<()> {
    for entry in fs::read_dir(drafts)? {
        let entry = entry?;
        // A live draft can be renamed away between the listing and this call.
        let touched = entry.metadata().and_then(|metadata| metadata.modified());
        if touched.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
