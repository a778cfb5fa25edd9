//! `baton rerun`: a new run that reuses the results of an earlier one which still hold.

use std::{
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use baton_plan::Options;
use baton_proto::{NodeId, RunId, Source, TreeId, api::Resubmit};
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
    source_origin::SourceOrigin,
    suggest,
};

#[derive(Args)]
pub struct RerunArgs {
    #[command(flatten)]
    run: RunName,
    /// Run this node or NODE[ITEM] again, and all that comes after it, even if nothing has changed
    #[arg(long, value_name = "NODE")]
    from: Vec<NodeId>,
    /// Tell this to the agents of the --from nodes. With no --from, tell it to every agent that runs again
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// Use this edited plan, with its child plans and files as they are now, on the first run's source
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Set one of the edited plan's params. The first run's do not carry over
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "plan")]
    param: Vec<(String, String)>,
    /// Give the edited plan a file or a folder, as files.NAME. The first run's do not carry over
    #[arg(long, value_name = "NAME=PATH", value_parser = pair, requires = "plan")]
    file: Vec<(String, String)>,
    /// Use this image where the edited plan's nodes name none of their own
    #[arg(long, requires = "plan")]
    image: Option<String>,
    /// Seal or fetch the source as it is now. If it has changed, only nodes with `cache` can be reused
    #[arg(long)]
    new_source: bool,
}

pub(super) async fn rerun(cx: &mut Context, args: RerunArgs) -> Result<Exit> {
    let out = cx.out;
    let params = once_each("--param", &args.param)?;
    let image = args.image;
    let options = Options { params: params.clone(), image: image.clone(), ..Options::default() };
    let given = once_each("--file", &args.file)?;
    let plan = args.plan.map(|path| PlanFile::load_with(&path, options, &given)).transpose()?;
    let first = args.run.find(cx).await?;
    let view = cx.session(StateAccess::Read).await?.call(async |client| client.run(&first).await).await?;
    let planned = plan.iter().flat_map(|plan| plan.parsed.plan.nodes.keys());
    let names: Vec<&str> = view.nodes.keys().chain(planned).map(NodeId::as_str).collect();
    if let Some(unknown) = args.from.iter().map(NodeId::as_str).find(|node| !names.contains(node)) {
        let error = Error::new(Kind::NotFound, format!("run {first} has no node {unknown:?}"));
        return Err(error.hint(suggest::hint(unknown, &names)));
    }

    let origin = match &plan {
        Some(plan) => plan.origin(),
        None => SourceOrigin::recall(cx.settings()?, &first),
    };
    let fetched = cx.session(StateAccess::Read).await?.call(async |client| client.fetch_node(&first).await).await?;
    let fetch = match &plan {
        Some(PlanFile { parsed, .. }) => parsed.plan.fetch().and(parsed.plan.nodes.keys().next().cloned()),
        None => fetched.clone(),
    };
    let has_children = view.nodes.values().any(|node| node.run.is_some());
    let mut from = args.from;
    let mut source = None;
    let mut files = Default::default();
    let mut source_now = None;
    if let Some(fetch) = fetch {
        if args.new_source {
            from.push(fetch);
        } else if fetched.is_some() {
            output::note(format_args!(
                "an unchanged `source` keeps the commit of run {first}; --new-source fetches anew"
            ));
        }
        if let Some(plan) = &plan {
            files = upload::files(cx, plan, StateAccess::Work).await?;
        }
    } else if fetched.is_some() && !args.new_source {
        let refusal = Error::input(format!("run {first} fetched its source, and the plan does not"));
        return Err(refusal.hint("put its `source` back, or pass --new-source"));
    } else if let Some(node) = view.nodes.keys().next() {
        let session = cx.session(StateAccess::Read).await?;
        let kept = session.call(async |client| client.node(&first, node).await).await?.source;
        let scratch = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
        let choice =
            SourceChoice { run: &first, kept, plan: plan.as_ref(), origin: origin.as_ref(), scratch: scratch.path() };
        let has_own_source = !has_children || origin.is_some() || choice.kept.pack.is_some();
        if args.new_source && has_own_source {
            source = Some(choice.take_new(cx).await?);
        } else {
            source_now = choice.keep(cx).await?;
        }
        if let Some(plan) = &plan {
            files = upload::files_for_rerun(cx, plan, source.as_ref().unwrap_or(&choice.kept)).await?;
        }
    }
    if has_children && !args.new_source {
        output::note("a child that fetched its source keeps that commit; --new-source fetches anew where it failed");
    }
    let request = Resubmit {
        from,
        plan: plan.as_ref().map(|plan| plan.text.clone()),
        params,
        image,
        files,
        source,
        message: args.message,
        source_now,
        refetch: args.new_source && has_children,
        idempotency_key: Some(baton_proto::Nonce(baton_backends::random()).hex()),
        ..Resubmit::default()
    };
    // The coordinator asks a worker where each image's tag points now.
    let session = cx.session(StateAccess::Work).await?;
    let submitted = session.call(async |client| client.rerun(&first, &request).await).await?;
    plan.iter().for_each(|plan| plan.warn(&submitted.warnings));
    let run = submitted.id;
    output::note(format_args!("run {run}, a rerun of {first}"));
    if let Some(origin) = origin {
        origin.remember(cx.settings()?, &run);
    }
    follow::to_the_end(cx.session(StateAccess::Work).await?, &run, out).await
}

/// The two sources that a rerun can have: the first run's, or what its origin holds now.
struct SourceChoice<'a> {
    run: &'a RunId,
    kept: Source,
    plan: Option<&'a PlanFile>,
    /// The edited plan's origin, or else the one that this machine remembers of the first run.
    origin: Option<&'a SourceOrigin>,
    scratch: &'a Path,
}

impl SourceChoice<'_> {
    /// Seals and uploads the source as it is now.
    async fn take_new(&self, cx: &mut Context) -> Result<Source> {
        let pack = self.scratch.join("now");
        let source = match (self.plan, self.origin) {
            (Some(plan), _) => plan.seal_source(cx.settings()?, &pack).await?.unwrap_or(Source::EMPTY),
            (None, Some(origin)) => origin.seal(cx.settings()?, &pack).await?,
            (None, None) => return Err(Error::input(self.no_record()).hint("name its plan with --plan")),
        };
        if let Some(blob) = source.pack {
            cx.session(StateAccess::Work).await?.call(async |client| client.upload(blob, &pack).await).await?;
        }
        upload::history(cx.session(StateAccess::Work).await?, &source, &pack).await?;
        Ok(source)
    }

    /// Keeps the first run's source, and gives the tree that the origin has now if it has moved on.
    async fn keep(&self, cx: &mut Context) -> Result<Option<TreeId>> {
        let run = self.run;
        let cannot_tell = |why: &str| {
            output::warn(format_args!("cannot tell whether the source has changed since: {why}"));
            Ok(None)
        };
        let origin = match (self.origin, self.plan) {
            (Some(origin), _) => origin,
            (None, _) if self.kept.pack.is_none() => return Ok(None),
            (None, None) => return cannot_tell(&format!("{}; --plan says where it is", self.no_record())),
            (None, Some(_)) => {
                let refusal = Error::input(format!("the plan has no `source`, and run {run} had one"));
                return Err(refusal.hint("put it back, or pass --new-source to run with none"));
            }
        };
        output::note(format_args!("the source is that of run {run}; --new-source seals it anew"));
        match self.changes(cx, origin).await {
            Ok((_, paths)) if paths.is_empty() => Ok(None),
            Ok((tree, paths)) => {
                let paths: Paths = paths.iter().collect();
                output::warn(format_args!("the source has changed since, and this run will not see it: {paths}"));
                Ok(Some(tree))
            }
            Err(error) => cannot_tell(&error.message),
        }
    }

    /// The origin's tree, and the paths at which it differs from the first run's. A plan usually lies in its own source
    /// and is edited for a rerun, so its own file does not count.
    async fn changes(&self, cx: &mut Context, origin: &SourceOrigin) -> Result<(TreeId, Vec<Vec<u8>>)> {
        let [then_pack, now_pack] = ["then", "now"].map(|name| self.scratch.join(name));
        let now = origin.seal_as_it_is(cx.settings()?, &now_pack).await?.source;
        if now.history.zip(self.kept.history).is_some_and(|(now, kept)| now.id() != kept.id()) {
            output::warn("the source's history is not the same now, and this run will see the earlier one");
        }
        if now.tree == self.kept.tree {
            return Ok((now.tree, Vec::new()));
        }
        if let Some(blob) = self.kept.pack {
            let mut file = File::create(&then_pack).map_err(Error::io("make a temporary file"))?;
            download(cx.session(StateAccess::Read).await?, blob, &mut file).await?;
        }
        let mut paths = source::differences([(&self.kept, &then_pack), (&now, &now_pack)]).await?;
        paths.retain(|path| origin.plan_in_source().is_none_or(|own| own.as_os_str().as_bytes() != path));
        Ok((now.tree, paths))
    }

    fn no_record(&self) -> String {
        format!("this machine has no record of where run {} took its source from", self.run)
    }
}
