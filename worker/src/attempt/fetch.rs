//! A run's `source` with a connector: a revision, fetched and sealed by this worker.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use baton_proto::{Code, Failure, Source, plan::Fetch};
use baton_trees::source::{Sealed, history_files};

use super::{
    AttemptContext, Machine, outage,
    read::{connector, in_time},
};

const MEASURE_EVERY: Duration = Duration::from_millis(250);

pub(super) async fn perform(
    machine: &Machine,
    context: &AttemptContext,
    fetch: &Fetch,
    fixture: &mut bool,
) -> Result<Source, Failure> {
    let connector = connector(machine, context, &fetch.connector, fixture)?;
    let remote = connector.remote("source", fetch.repo.as_deref())?;
    let rev = baton_proto::text::line(fetch.rev.as_deref().unwrap_or("HEAD"));
    context.log.note(format_args!("fetching {rev} from {}", remote.endpoint()));
    // This folder is swept if the worker is killed.
    let scratch = machine.trees.empty_repo()?;
    let pack = scratch.file("source");
    let most_mib = machine.config.settings.limits.disk_mib;
    let work = async {
        let Sealed { source, warnings, .. } = tokio::select! {
            sealed = remote.seal(fetch, &pack) => sealed?,
            too_large = watch_size(scratch.root(), most_mib) => return Err(too_large),
        };
        check_size(scratch.root(), most_mib).await?;
        warnings.iter().for_each(|warning| context.log.note(format_args!("warning: {warning}")));
        let history = source.history.iter().flat_map(|history| history.blobs()).zip(history_files(&pack));
        let files: Vec<_> = source.pack.map(|blob| (blob, pack.clone())).into_iter().chain(history).collect();
        for (blob, file) in files {
            let stored = outage::retry(|| Box::pin(context.blobs.put_file(&file))).await;
            if stored.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))? != blob {
                return Err(Failure::new(Code::WorkerFault, "the fetched source changed before it was stored"));
            }
        }
        Ok(source)
    };
    let source = in_time(context, Box::pin(work)).await?;
    source.commit.inspect(|commit| context.log.note(format_args!("sealed commit {commit} as tree {}", source.tree)));
    Ok(source)
}

/// Ends once the folder is too large. Git has no limit of its own for all that a fetch writes.
async fn watch_size(folder: &Path, most_mib: u32) -> Failure {
    loop {
        tokio::time::sleep(MEASURE_EVERY).await;
        if let Err(too_large) = check_size(folder, most_mib).await {
            return too_large;
        }
    }
}

async fn check_size(folder: &Path, most_mib: u32) -> Result<(), Failure> {
    let folder = folder.to_owned();
    let bytes = tokio::task::spawn_blocking(move || size_of_folder(folder)).await;
    if bytes.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))? <= u64::from(most_mib) << 20 {
        return Ok(());
    }
    let message = format!(
        "fetching the source takes more than {most_mib} MiB of disk; raise worker.limits.disk_mib, or lower `history`"
    );
    Err(Failure::new(Code::OutOfDisk, message))
}

/// Git renames and removes files meanwhile, so one that cannot be read counts as nothing.
fn size_of_folder(folder: PathBuf) -> u64 {
    let mut bytes = 0;
    let mut folders = vec![folder];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(found) if found.is_dir() => folders.push(entry.path()),
                Ok(found) => bytes += found.len(),
                Err(_) => {}
            }
        }
    }
    bytes
}
