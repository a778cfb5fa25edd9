//! Uploads a source's history, and the files that a plan and its children name.

use std::{collections::BTreeMap, fs, path::Path};

use baton_proto::{Source, plan};
use baton_trees::source::history_files;
use futures::{StreamExt as _, TryStreamExt as _, stream};

use super::{Context, products::download};
use crate::{
    error::{Error, Result},
    plan_file::PlanFile,
    session::{Session, StateAccess},
};

const UPLOADS_AT_ONCE: usize = 8;

/// `pack` is the local file of the source's pack.
pub(super) async fn history(session: &mut Session, source: &Source, pack: &Path) -> Result<()> {
    for (blob, file) in source.history.iter().flat_map(|history| history.blobs()).zip(history_files(pack)) {
        session.call(async |client| client.upload(blob, &file).await).await?;
    }
    Ok(())
}

/// Gives the submission's `files`.
pub(super) async fn files(
    cx: &mut Context,
    plan: &PlanFile,
    need: StateAccess,
) -> Result<BTreeMap<String, plan::PlanFile>> {
    let settings = cx.settings()?;
    let private = settings.home().ok().map(|home| home.0.clone()).into_iter().chain(settings.key_file().ok());
    let private: Vec<_> = private.filter_map(|path| fs::canonicalize(path).ok()).collect();
    let mut blobs = BTreeMap::new();
    for (file, used) in plan.local_files() {
        if fs::canonicalize(&file.path).is_ok_and(|real| private.iter().any(|path| real.starts_with(path))) {
            let message = format!("{:?} is Baton's own state or key, which no node may have", file.path);
            return Err(plan.refusal(vec![used.diagnostic(&message)]));
        }
        blobs.insert(file.blob, file.path.clone());
    }
    let session = cx.session(need).await?;
    session
        .call(async |client| {
            let uploads = stream::iter(&blobs).map(Ok);
            uploads.try_for_each_concurrent(UPLOADS_AT_ONCE, |(blob, path)| client.upload(*blob, path)).await
        })
        .await?;
    Ok(plan.attached.files.clone())
}

/// As [`files`], for an edited plan whose run will have a source that is stored already.
pub(super) async fn files_for_rerun(
    cx: &mut Context,
    plan: &PlanFile,
    source: &Source,
) -> Result<BTreeMap<String, plan::PlanFile>> {
    if plan.has_hidden_check() {
        let scratch = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
        let pack = scratch.path().join("source");
        let [history, _] = history_files(&pack);
        for (blob, path) in [(source.pack, &pack), (source.history.map(|it| it.pack), &history)] {
            let Some(blob) = blob else { continue };
            let mut file = fs::File::create(path).map_err(Error::io("make a temporary file"))?;
            download(cx.session(StateAccess::Read).await?, blob, &mut file).await?;
        }
        plan.refuse_exposed(source, &pack).await?;
    }
    files(cx, plan, StateAccess::Work).await
}
