//! `baton rerun`: a new run that reuses the results of an earlier one which still hold.

use std::{
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use baton_plan::Options;
use baton_proto::{NodeId, RunId, Source, api::Resubmit};
use baton_trees::{git::Paths, source};
use clap::Args;

use super::{
    Context,
    names::RunName,
    products::download,
    run::{once_each, pair},
    upload,
};
use crate::{
    error::{Error, Exit, Kind, Result},
    follow, output,
    plan_file::PlanFile,
    session::StateAccess,
    suggest,
};

#[derive(Args)]
pub struct RerunArgs {
    #[command(flatten)]
    run: RunName,
    /// Run this node or NODE[ITEM] again, and all that comes after it, even if nothing has changed
    #[arg(long, value_name = "NODE")]
    from: Vec<NodeId>,
    /// Use this edited plan, on the first run's source
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Set one of the edited plan's params. The first run's do not carry over
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "plan")]
    param: Vec<(String, String)>,
    /// Use this image where the edited plan's nodes name none of their own
    #[arg(long, requires = "plan")]
    image: Option<String>,
    /// Seal the edited plan's source as it is now. If it has changed, nothing is reused
    #[arg(long, requires = "plan")]
    new_source: bool,
}

pub(super) async fn rerun(cx: &mut Context, args: RerunArgs) -> Result<Exit> {
    let out = cx.out;
    let params = once_each("--param", &args.param)?;
    let image = args.image;
    let options = Options { params: params.clone(), image: image.clone(), ..Options::default() };
    let plan = args.plan.map(|path| PlanFile::load(&path, options)).transpose()?;
    let first = args.run.find(cx).await?;
    let view = cx.session(StateAccess::Read).await?.call(async |client| client.run(&first).await).await?;
    let planned = plan.iter().flat_map(|plan| plan.parsed.plan.nodes.keys());
    let names: Vec<&str> = view.nodes.keys().chain(planned).map(NodeId::as_str).collect();
    if let Some(unknown) = args.from.iter().map(NodeId::as_str).find(|node| !names.contains(node)) {
        let error = Error::new(Kind::NotFound, format!("run {first} has no node {unknown:?}"));
        return Err(error.hint(suggest::hint(unknown, &names)));
    }

    let mut source = None;
    let mut files = Default::default();
    if let (Some(plan), Some(node)) = (&plan, view.nodes.keys().next()) {
        let scratch = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
        if args.new_source {
            let sealed = source.insert(submit_source(cx, plan, scratch.path()).await?);
            files = upload::files_for_rerun(cx, plan, sealed).await?;
        } else {
            let detail =
                cx.session(StateAccess::Read).await?.call(async |client| client.node(&first, node).await).await?;
            keep_source(cx, plan, (&first, &detail.source), scratch.path()).await?;
            files = upload::files_for_rerun(cx, plan, &detail.source).await?;
        }
    }
    let idempotency_key = Some(baton_proto::Nonce(baton_backends::random()).hex());
    let text = plan.as_ref().map(|plan| plan.text.clone());
    let request =
        Resubmit { from: args.from, plan: text, params, image, files, source, idempotency_key, ..Resubmit::default() };
    // The coordinator asks a worker where each image's tag points now.
    let session = cx.session(StateAccess::Work).await?;
    let submitted = session.call(async |client| client.rerun(&first, &request).await).await?;
    plan.iter().for_each(|plan| plan.warn(&submitted.warnings));
    let run = submitted.id;
    output::note(format_args!("run {run}, a rerun of {first}"));
    follow::to_the_end(session, &run, out).await
}

async fn submit_source(cx: &mut Context, plan: &PlanFile, scratch: &Path) -> Result<Source> {
    let pack = scratch.join("now");
    let source = plan.seal_source(cx.settings()?, &pack).await?.unwrap_or(Source::EMPTY);
    if let Some(blob) = source.pack {
        cx.session(StateAccess::Work).await?.call(async |client| client.upload(blob, &pack).await).await?;
    }
    Ok(source)
}

/// A plan usually lies in its own source, so sealing that again would make every edit redo everything.
async fn keep_source(cx: &mut Context, plan: &PlanFile, (run, kept): (&RunId, &Source), scratch: &Path) -> Result<()> {
    if plan.parsed.source.is_none() {
        let message = format!("the plan has no `source`, and run {run} had one");
        let refusal = Error::input(message).hint("put it back, or pass --new-source to run with none");
        return if kept.pack.is_some() { Err(refusal) } else { Ok(()) };
    }
    output::note(format_args!("the source is that of run {run}; --new-source seals it anew"));
    match changes(cx, plan, kept, scratch).await {
        Ok(paths) if paths.is_empty() => {}
        Ok(paths) => output::warn(format_args!(
            "the source has changed since, and this run will not see it: {}",
            paths.iter().collect::<Paths>()
        )),
        Err(error) => {
            let why = error.problems.first().map_or(&error.message, |problem| &problem.diagnostic.message);
            output::warn(format_args!("cannot tell whether the source has changed since: {why}"));
        }
    }
    Ok(())
}

/// The paths, other than the plan's own, at which its source now differs from `kept`.
async fn changes(cx: &mut Context, plan: &PlanFile, kept: &Source, scratch: &Path) -> Result<Vec<Vec<u8>>> {
    let [then_pack, now_pack] = ["then", "now"].map(|name| scratch.join(name));
    let now = plan.seal_source(cx.settings()?, &now_pack).await?;
    let Some(now) = now.filter(|now| now.tree != kept.tree) else { return Ok(Vec::new()) };
    if let Some(blob) = kept.pack {
        let mut file = File::create(&then_pack).map_err(Error::io("make a temporary file"))?;
        download(cx.session(StateAccess::Read).await?, blob, &mut file).await?;
    }
    let mut paths = source::differences([(kept, &then_pack), (&now, &now_pack)]).await?;
    let own = plan.path_in_source();
    paths.retain(|path| own.as_ref().is_none_or(|own| own.as_os_str().as_bytes() != path));
    Ok(paths)
}
