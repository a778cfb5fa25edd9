//! `baton import`: prints the Baton plan for a Pangolin plan.

use std::{fs::File, io::Read, path::PathBuf};

use baton_plan::{
    MAX_FILE_BYTES, Options,
    pangolin::{self, Converted, ImportError},
};
use baton_proto::text;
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
    let file = args.file.display();
    let mut bytes = Vec::new();
    let read = File::open(&args.file).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|cause| Error::input(format!("cannot read {file}: {cause}")))?;
    let refuse = |why: String| Error::new(Kind::Plan, format!("{file} cannot be imported: {why}"));
    if bytes.len() > MAX_FILE_BYTES {
        return Err(refuse(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = text::decode(&bytes).map_err(|cause| refuse(cause.to_string()))?;
    let Converted { plan, warnings } = pangolin::convert(&text).map_err(|cause| match cause {
        ImportError::Json(ref json) if json.is_syntax() => {
            refuse(cause.to_string()).hint("check that it is JSON, and save it as UTF-8")
        }
        _ => refuse(cause.to_string()),
    })?;
    // The converted plan may have errors, such as a cycle. Their positions are in text that nobody has seen,
    // so they are left out.
    if let Err(faults) = baton_plan::parse(plan.as_bytes(), &Options::default()) {
        return Err(refuse(faults.0.into_iter().map(|fault| fault.message).collect::<Vec<_>>().join("\n")));
    }
    cx.out.result(&json!({"plan": plan, "warnings": warnings}), || plan.clone())?;
    warnings.iter().for_each(output::warn);
    output::note("before you run it, fill in `agents`, and give it an image and a source");
    Ok(Exit::Success)
}
