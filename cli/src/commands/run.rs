//! `baton validate` and `baton run`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use baton_plan::{Diagnostic, Options, SourceSpec};
use baton_proto::{
    RunId, Source,
    api::{Submit, Submitted},
    text,
};
use clap::Args;
use serde_json::json;

use super::{Context, preflight, upload};
use crate::{
    error::{Error, Exit, Kind, Result},
    follow,
    output::{self, Output},
    plan_file::{DEFAULT_FILE_NAME, PlanFile, PlanUse},
    session::{Session, StateAccess},
    show,
};

#[derive(Args)]
pub struct PlanArgs {
    /// The plan, or a folder with a plan.yaml
    #[arg(default_value = DEFAULT_FILE_NAME)]
    plan: PathBuf,
    /// Set one of the plan's params
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(super) param: Vec<(String, String)>,
    /// Give the plan a file or a folder, which it names as files.NAME
    #[arg(long, value_name = "NAME=PATH", value_parser = pair)]
    file: Vec<(String, String)>,
    /// Use this image where the plan's nodes name none of their own
    #[arg(long)]
    pub(super) image: Option<String>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    plan: PlanArgs,
    /// Print the run's id and return at once
    #[arg(long)]
    detach: bool,
    /// Running this again with the same key gives the first run, not a second
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Label the run, to find it with `baton runs --label`
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn once_each(flag: &str, pairs: &[(String, String)]) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    match pairs.iter().find(|(key, value)| map.insert(key.clone(), value.clone()).is_some()) {
        Some((key, _)) => Err(Error::input(format!("{flag} sets {key:?} twice"))),
        None => Ok(map),
    }
}

impl PlanArgs {
    pub(super) fn load(&self, purpose: PlanUse) -> Result<PlanFile> {
        let allow_missing_params = purpose == PlanUse::Validate;
        let params = once_each("--param", &self.param)?;
        let image = self.image.clone();
        let options = Options {
            params,
            image,
            allow_missing_params,
            is_trigger: purpose == PlanUse::Trigger,
            ..Options::default()
        };
        PlanFile::load_with(&self.plan, options, &once_each("--file", &self.file)?)
    }
}

pub(super) async fn validate(cx: &mut Context, args: &PlanArgs) -> Result<Exit> {
    let plan = args.load(PlanUse::Validate)?;
    let warnings = check_on_this_machine(cx, &plan).await?;
    let PlanFile { path, parsed, .. } = plan;
    let nodes = parsed.plan.nodes.len() as u64;
    let value = json!({"valid": true, "name": parsed.plan.name, "nodes": nodes, "warnings": warnings});
    let file = text::line(&path.display().to_string());
    cx.out.result(&value, || format!("{file} is valid: {}\n", show::count(nodes, "node")))?;
    Ok(Exit::Success)
}

/// Makes those of a submission's checks that need no other machine, and gives all of the plan's warnings.
pub(super) async fn check_on_this_machine(cx: &mut Context, plan: &PlanFile) -> Result<Vec<Diagnostic>> {
    let mut warnings = plan.parsed.warnings.clone();
    match preflight::check_locally(cx, plan) {
        Ok(found) => warnings.extend(found.into_iter().flatten()),
        // The plan may be meant for another machine, so these settings do not make it wrong.
        Err(error) if error.kind != Kind::Plan => {
            output::warn(format_args!("the plan's connectors were not checked: {}", error.message));
        }
        Err(error) => return Err(error),
    }
    let has_folder = plan.parsed.source.as_ref().is_some_and(|source| matches!(source.spec, SourceSpec::Folder(_)));
    if has_folder && plan.has_hidden_check() {
        let scratch = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
        seal_source(cx, plan, &scratch.path().join("source.pack")).await?;
    }
    Ok(warnings)
}

async fn seal_source(cx: &mut Context, plan: &PlanFile, pack: &Path) -> Result<Option<Source>> {
    let Some(source) = plan.seal_source(cx.settings()?, pack).await? else { return Ok(None) };
    plan.refuse_exposed(&source, pack).await?;
    Ok(Some(source))
}

pub(super) async fn run(cx: &mut Context, args: RunArgs) -> Result<Exit> {
    let out = cx.out;
    let plan = args.plan.load(PlanUse::Run)?;
    let labels = once_each("--label", &args.label)?;
    let is_users_key = args.idempotency_key.is_some();
    let need = if args.detach { StateAccess::Write } else { StateAccess::Work };
    let given = (once_each("--param", &args.plan.param)?, args.plan.image);
    let submitted = submit(cx, plan, given, labels, args.idempotency_key, need).await?;
    let session = cx.session(need).await?;
    let run = submitted.id;
    if is_users_key && !submitted.created {
        output::note(format_args!("run {run} already has this idempotency key; no other was started"));
    } else if !args.detach {
        output::note(format_args!("run {run}"));
    }
    crate::links::run(session, &run);
    if args.detach { detach(session, &run, out).await } else { follow::to_the_end(session, &run, out).await }
}

/// Uploads the plan's source and files, and submits it with the params and the image that it was read with.
pub(super) async fn submit(
    cx: &mut Context,
    plan: PlanFile,
    (params, image): (BTreeMap<String, String>, Option<String>),
    labels: BTreeMap<String, String>,
    key: Option<String>,
    need: StateAccess,
) -> Result<Submitted> {
    let found_locally = preflight::check_locally(cx, &plan)?;
    let scratch = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
    let pack = scratch.path().join("source.pack");
    let source = seal_source(cx, &plan, &pack).await?;
    let files = upload::files(cx, &plan, need).await?;

    let session = cx.session(need).await?;
    if let Some(blob) = source.as_ref().and_then(|source| source.pack) {
        session.call(async |client| client.upload(blob, &pack).await).await?;
    }
    if let Some(source) = &source {
        upload::history(session, source, &pack).await?;
    }
    drop(scratch);
    let key = key.unwrap_or_else(|| baton_proto::Nonce(baton_backends::random()).hex());
    let submit = Submit {
        name: Some(plan.parsed.plan.name.clone()),
        plan: plan.text.clone(),
        params,
        image,
        source,
        files,
        labels,
        idempotency_key: Some(key.clone()),
    };
    let mut may_have_arrived = false;
    let send = async |client: &crate::client::Client| {
        let sent = client.submit(&submit).await;
        may_have_arrived |= sent.as_ref().is_err_and(|error| !error.was_not_sent());
        sent
    };
    let mut submitted = session.call(send).await.map_err(|error| match error.kind {
        Kind::Unreachable if may_have_arrived => {
            error.hint(format!("the run may exist; to be sure of exactly one, repeat with --idempotency-key {key}"))
        }
        _ => error,
    })?;
    if let Some(origin) = plan.origin() {
        origin.remember(cx.settings()?, &submitted.id);
    }
    match found_locally {
        Some(warnings) => submitted.warnings = warnings,
        None => plan.warn(&submitted.warnings),
    }
    Ok(submitted)
}

pub(super) async fn detach(session: &mut Session, run: &RunId, out: Output) -> Result<Exit> {
    let view = session.call(async |client| client.run(run).await).await;
    let view = view.map_err(|error| error.hint(format!("run {run} was submitted")))?;
    out.result(&view, || format!("{run}\n"))?;
    let how = format!("`baton resume {run}` or `baton serve`");
    match session.holder() {
        _ if !session.is_local() || view.summary.status.has_ended() => {}
        Some(holder) if holder.serves => {}
        Some(holder) => {
            output::note(format_args!("it goes on while process {} does; after that, use {how}", holder.pid))
        }
        None => output::note(format_args!("it is stored, but no process carries it on yet: use {how}")),
    }
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_needs_a_key_and_may_come_once() {
        assert_eq!(pair("a=b=c"), Ok(("a".into(), "b=c".into())));
        assert!(pair("a").is_err() && pair("=b").is_err());
        assert!(once_each("--param", &["a=1", "b=", "a=2"].map(|text| pair(text).unwrap())).is_err());
    }

    #[test]
    fn the_example_orders_its_nodes_by_the_patch_alone() {
        let plan = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/handoff-dag"));
        let plan =
            PlanArgs { plan, param: Vec::new(), file: Vec::new(), image: None }.load(PlanUse::Run).unwrap().parsed.plan;
        let apply = &plan.nodes[1];
        assert!(apply.depends_on.is_empty() && apply.references().map(ToString::to_string).eq(["edit-a"]));
    }
}
