//! `baton import`: prints the Baton plan for a Pangolin plan.

use std::{fs::File, io::Read, path::PathBuf};

use baton_plan::{
    MAX_FILE_BYTES, Options,
    pangolin::{self, Converted},
};
use clap::Args;
use serde_json::json;

use super::Context;
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
};

#[derive(Args)]
pub struct Import {
    /// The Pangolin plan, in JSON
    file: PathBuf,
}

pub(super) fn import(cx: &Context, args: &Import) -> Result<Exit> {
    let (file, mut bytes) = (args.file.display(), Vec::new());
    let read = File::open(&args.file).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|cause| Error::input(format!("cannot read {file}: {cause}")))?;
    let refuse = |why: String| Error::new(Kind::Plan, format!("{file} cannot be imported: {why}"));
    if bytes.len() > MAX_FILE_BYTES {
        return Err(refuse(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = baton_plan::text(&bytes);
    if text.contains(['\u{fffd}', '\0']) && (bytes.contains(&0) || str::from_utf8(&bytes).is_err()) {
        return Err(refuse("it is not UTF-8 text; save it as UTF-8".into()));
    }
    let Converted { plan, warnings } = pangolin::convert(&text).map_err(refuse)?;
    // Such as a cycle. The places are in a text that nobody has seen, so they are left out.
    if let Err(faults) = baton_plan::parse(plan.as_bytes(), &Options::default()) {
        return Err(refuse(faults.0.into_iter().map(|fault| fault.message).collect::<Vec<_>>().join("\n")));
    }
    cx.out.result(&json!({"plan": plan, "warnings": warnings}), || plan.clone())?;
    warnings.iter().for_each(output::warn);
    output::note("before you run it, fill in `agents`, and give it an image and a source");
    Ok(Exit::Success)
}
