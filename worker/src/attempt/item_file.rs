//! `$BATON_ITEM_FILE`: an instance's whole record, for the commands that may read it.

use baton_proto::{Blob, Failure, plan::ITEM_FILE_VARIABLE};

use super::{AttemptContext, command::Env};
use crate::sandbox::{Area, Sandbox};

const FILE: &str = "item.json";

fn record(context: &AttemptContext) -> Option<Blob> {
    context.task.manifest.item.as_ref()?.record
}

/// Does nothing if the instance has no record.
pub(super) async fn give(context: &AttemptContext, sandbox: &Sandbox, env: &mut Env) -> Result<(), Failure> {
    let Some(record) = record(context) else { return Ok(()) };
    let content = context.load(record).await?;
    let mut put = sandbox.put(Area::Run)?;
    put.bytes(FILE.as_bytes(), 0o644, &content).await?;
    put.finish().await?;
    env.push((ITEM_FILE_VARIABLE.to_owned(), format!("{}/{FILE}", sandbox.path(Area::Run))));
    Ok(())
}

/// Removes the file before a program starts that must not read it.
pub(super) async fn take_back(context: &AttemptContext, sandbox: &Sandbox) -> Result<(), Failure> {
    if record(context).is_none() {
        return Ok(());
    }
    let mut put = sandbox.put(Area::Run)?;
    put.remove(FILE.as_bytes()).await?;
    Ok(put.finish().await?)
}
