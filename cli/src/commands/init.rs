//! `baton init`: writes a plan to start from.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use baton_proto::text;
use clap::Args;
use serde_json::json;

use super::Context;
use crate::{
    error::{Error, Exit, Kind, Result},
    plan_file::DEFAULT_FILE_NAME,
};

const STARTER: &str = include_str!("starter.yaml");

#[derive(Args)]
pub struct Init {
    /// The .yaml file to write, or the folder to write plan.yaml in
    #[arg(default_value = DEFAULT_FILE_NAME)]
    path: PathBuf,
}

pub(super) fn init(cx: &Context, args: &Init) -> Result<Exit> {
    let is_file = args.path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    let path = if is_file { args.path.clone() } else { args.path.join(DEFAULT_FILE_NAME) };
    let shown = path.display().to_string();
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(Error::io(format_args!("make the folder {}", folder.display())))?;
    }
    match fs::File::create_new(&path).and_then(|mut file| file.write_all(STARTER.as_bytes())) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Error::new(Kind::Conflict, format!("{shown} exists, and was left as it is"))
                .hint("name another file: baton init other.yaml"));
        }
        written => written.map_err(Error::io(format_args!("write {shown}")))?,
    }
    let word = shlex::try_quote(&shown).unwrap_or_default();
    let render = || format!("Wrote {}. Next: baton run {}\n", text::line(&shown), text::line(&word));
    cx.out.result(&json!({"path": shown}), render)?;
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{output::Output, plan_file::PlanFile};

    #[test]
    fn the_starter_plan_is_valid_and_nothing_is_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let cx = Context::new(Output { json: true }, None);
        let args = Init { path: folder.path().join("new") };
        init(&cx, &args).unwrap();
        let plan = PlanFile::load(&args.path, Default::default()).unwrap();
        assert!(plan.parsed.warnings.is_empty() && plan.parsed.plan.nodes.values().all(|node| node.image.is_none()));

        fs::write(&plan.path, "mine").unwrap();
        assert_eq!(init(&cx, &args).unwrap_err().kind, Kind::Conflict);
        assert_eq!(fs::read_to_string(&plan.path).unwrap(), "mine");
    }
}
