//! Refuses a `hidden` check whose files an agent could read in the source or its history.
//!
//! The command line does so for a source that it seals. It never sees a fetched source, nor a child run's files.

use std::collections::HashMap;

use baton_proto::{Code, Failure, File, RelPath, Source, Task, plan::CheckInput};
use baton_trees::git::{self, Importer, Trees, path};

use super::{AttemptContext, Machine, outage};

pub(super) async fn refuse(machine: &Machine, context: &AttemptContext) -> Result<(), Failure> {
    let files = hidden_files(&context.task);
    if files.is_empty() {
        return Ok(());
    }
    let search = outage::retry(|| Box::pin(find(&machine.trees, &context.task.source, &files)));
    match context.stop.unless_raised(search).await?? {
        None => Ok(()),
        Some((input, place)) => {
            let message = format!("the input {input} belongs to a `hidden` check, and agents could read it {place}");
            Err(Failure::new(Code::Refused, message))
        }
    }
}

/// The plan's files that only the check gets. Two empty files, such as `__init__.py`, are no copies of each other.
fn hidden_files(task: &Task) -> Vec<(&RelPath, &File)> {
    let hidden = task.node.verify.as_ref().filter(|verify| verify.hidden);
    let Some((verify, bound)) = hidden.zip(task.manifest.check.as_deref()) else { return Vec::new() };
    let needs = verify.needs.iter().filter(|(_, need)| matches!(need, CheckInput::File(_)));
    let is_plan_file = |input: &RelPath| needs.clone().any(|(name, _)| input == name || input.below(name).is_some());
    bound.inputs.iter().filter(|(input, file)| file.blob.size > 0 && is_plan_file(input)).collect()
}

/// The first of the files that has a copy, with that copy's place and the remedy.
async fn find<'a>(
    trees: &Trees,
    source: &Source,
    files: &[(&'a RelPath, &File)],
) -> Result<Option<(&'a RelPath, String)>, git::Error> {
    let scratch = trees.empty_repo()?;
    let mut importer = Importer::start(&scratch)?;
    for (_, file) in files {
        importer.begin(file.blob.size).await?;
        let mut content = trees.blobs().reader(file.blob).await?;
        while let Some(bytes) = content.chunk().await? {
            importer.write(&bytes).await?;
        }
    }
    let ids = importer.finish().await?;
    let inputs: HashMap<_, _> = ids.iter().zip(files).map(|(id, (input, _))| (*id, *input)).collect();

    let listing = trees.load(source, &source.as_tree()).await?.listing;
    if let Some((input, copy)) = listing.files().iter().find_map(|file| Some((*inputs.get(&file.id)?, file))) {
        return Ok(Some((input, format!("in the source, as {}; move it out of the source", path::show(&copy.path)))));
    }
    let Some(history) = source.history else { return Ok(None) };
    let past = Source { pack: Some(history.pack), ..Source::EMPTY };
    let past = trees.load(&past, &past.as_tree()).await?;
    let held = past.repo()?.holding(&ids).await?;
    let input = ids.iter().find(|id| held.contains(id)).and_then(|id| inputs.get(id));
    Ok(input.map(|input| (*input, "in an earlier commit; lower `history`, or remove that key".to_owned())))
}
