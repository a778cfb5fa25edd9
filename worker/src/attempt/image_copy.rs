//! Refuses, or records, an image that holds its own copy of the project: a check might test that in place of the tree.

use super::{AttemptContext, Machine};
use crate::{
    sandbox::{self, Sandbox},
    workspace::{self, CopySearch, SharedFiles},
};

/// Call it on a fresh sandbox, which has what is `shared`.
pub(super) async fn look_for(
    machine: &Machine,
    context: &AttemptContext,
    sandbox: &mut Sandbox,
    shared: Option<&SharedFiles>,
) -> Result<(), workspace::Error> {
    let task = &context.task;
    let result = match shared {
        Some(shared) => shared.project_copy.clone(),
        None => machine.layers.copies.search(&machine.trees, task, sandbox).await?,
    };
    match result {
        CopySearch::None => {}
        CopySearch::CutShort => {
            context.log.note("warning: the image is too large to be searched whole for a copy of the project")
        }
        CopySearch::Found { folder, is_whole } => {
            let remedy = match is_whole && task.node.workdir.is_none() {
                true => format!("set `workdir: {folder}`, or remove the copy from the image"),
                false => "remove it from the image, or have the image load it from `workdir`, as `pip install -e` does"
                    .into(),
            };
            let message = format!(
                "the image holds its own copy of the project at {folder}, which a command could use in place of the \
                 node's files; {remedy}"
            );
            if task.node.refuse_image_copy {
                return Err(sandbox::Error::Unavailable(message).into());
            }
            context.log.note(format_args!("warning: {message}"));
            sandbox.note_project_copy(folder);
        }
    }
    Ok(())
}
