//! `baton runs`, `status` and `why`, which only read.

use std::{collections::BTreeMap, num::NonZeroUsize};

use baton_proto::{
    CaveatCode, RunId,
    api::{Anchor, Cause, ChildFilter, ChildRow, ChildState, ChildTotals, NodeStatus, RunStatus, RunSummary, RunView},
    text,
};
use clap::Args;
use serde::Serialize;

use super::{
    Context,
    child_node::fetch_node,
    from_bundle::BundleKey,
    names::{self, FoundNode, NodeName, RunName},
};
use crate::{
    bundle_file::OpenBundle,
    error::{Error, Exit, Kind, Result},
    follow, links,
    output::{self, Output},
    session::StateAccess,
    show::{self, children::ChildTable, report},
};

#[derive(Args)]
pub struct RunsArgs {
    /// List only the newest N
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// List only runs with this status
    #[arg(long, value_parser = ["running", "waiting", "succeeded", "failed", "cancelled"])]
    status: Option<String>,
    /// List only runs with this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::run::pair)]
    label: Vec<(String, String)>,
    /// List the runs that this one started. Without it, no child run is listed
    #[arg(long, value_name = "RUN")]
    parent: Option<String>,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    run: RunName,
    /// List only the children in this state: pending, ready, running, waiting, done, failed, rejected, skipped or
    /// cancelled
    #[arg(long)]
    state: Option<ChildState>,
    /// List only the children that have this caveat
    #[arg(long, value_name = "CODE")]
    caveat: Option<CaveatCode>,
    /// List only the children whose key holds this text, in any case
    #[arg(long, value_name = "TEXT")]
    item: Option<String>,
    #[command(flatten)]
    key: BundleKey,
}

pub(super) async fn runs(cx: &mut Context, args: &RunsArgs) -> Result<Exit> {
    let status = args.status.iter().map(|status| ("status", status.clone()));
    let mut filter: Vec<_> =
        status.chain(args.label.iter().map(|(key, value)| ("label", format!("{key}={value}")))).collect();
    if let Some(parent) = args.parent.clone() {
        filter.push(("parent", RunName::from(parent).find(cx).await?.to_string()));
    }
    let limit = args.limit.map(NonZeroUsize::get);
    let mut runs = match cx.session(StateAccess::Read).await {
        // There is no local state yet.
        Err(error) if error.kind == Kind::NotFound => Vec::new(),
        session => names::list(session?, &filter, limit.map(|limit| limit.saturating_add(1))).await?,
    };
    let has_more = limit.is_some_and(|limit| runs.len() > limit);
    runs.truncate(limit.unwrap_or(usize::MAX));
    cx.out.result(&runs, || listing(&runs))?;
    let is_unheld = cx.session.as_ref().is_some_and(|session| session.is_local() && session.holder().is_none());
    if is_unheld && runs.iter().any(|run| run.status == RunStatus::Running) {
        output::note("no process is carrying the running ones on; use `baton resume RUN` or `baton serve`");
    }
    if has_more {
        output::note("there are older runs; leave out --limit to list all");
    } else if runs.is_empty() {
        output::note("no runs");
    }
    Ok(Exit::Success)
}

fn listing(runs: &[RunSummary]) -> String {
    let row = |run: &RunSummary| {
        let labels = run.labels.iter().map(|(key, value)| text::line(&format!("{key}={value}")));
        let fixture = run.fixture.then(|| "fixture".to_owned());
        let unanchored = matches!(run.anchor, Some(Anchor::Pending { .. })).then(|| "not anchored yet".to_owned());
        [
            run.id.to_string(),
            show::standing(run),
            text::line(&run.parent_node.as_ref().map_or(run.name.clone(), |node| format!("{node}: {}", run.name))),
            run.ended_at.map(|end| show::duration(end.since(run.submitted_at))).unwrap_or_default(),
            show::counts(&run.counts),
            fixture
                .into_iter()
                .chain(unanchored)
                .chain(report::caveat_codes(run))
                .chain(run.usage.as_ref().map(show::usage))
                .chain(labels)
                .collect::<Vec<_>>()
                .join(", "),
        ]
    };
    let heading = ["RUN", "STATUS", "NAME", "TOOK", "NODES", ""].map(str::to_owned);
    let rows: Vec<_> = (!runs.is_empty()).then_some(heading).into_iter().chain(runs.iter().map(row)).collect();
    show::table("", &rows)
}

/// What `status` prints of a run.
#[derive(Serialize)]
struct Listed {
    /// It lacks the children that do not fit the filters.
    #[serde(flatten)]
    view: RunView,
    /// The totals of all children, whatever the filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    children: Option<ChildTotals>,
    #[serde(skip)]
    tables: String,
}

impl Listed {
    fn new(mut view: RunView, filter: &ChildFilter) -> Result<Self> {
        let is_family = view.nodes.values().any(|node| node.plan);
        if !is_family && *filter != ChildFilter::default() {
            let message = format!("--state, --caveat and --item choose children, and run {} has none", view.summary.id);
            return Err(Error::input(message).hint("`baton get RUN NODE results` lists the items of any `for_each`"));
        }
        let table = ChildTable::of(&view);
        let children = is_family.then(|| table.totals.clone());
        let tables = report::nodes(&view) + &table.filtered(filter);
        view.nodes.retain(|name, node| ChildRow::of(name, node).is_none_or(|row| filter.admits(&row)));
        Ok(Self { view, children, tables })
    }
}

pub(super) async fn status(cx: &mut Context, Status { run, state, caveat, item, key }: &Status) -> Result<Exit> {
    let out = cx.out;
    let filter = ChildFilter { state: *state, caveat: *caveat, item: item.clone() };
    key.open(cx, run).await?;
    if let Some(bundle) = &cx.bundle {
        return status_of_bundle(out, bundle, &filter).await;
    }
    let run = run.find(cx).await?;
    let session = cx.session(StateAccess::Read).await?;
    let view = session.call(async |client| client.run(&run).await).await?;
    let active = view.nodes.iter().find(|(_, node)| matches!(node.status, NodeStatus::Ready | NodeStatus::Running));
    let mut dormant = String::new();
    if let Some((node, _)) = active.filter(|_| session.is_local())
        && session.call(async |client| client.node(&run, node).await).await?.why.cause == Cause::Dormant
    {
        dormant = format!("No process is carrying this run on. Next: baton resume {}\n", run.root());
    }
    let redo = if out.json { String::new() } else { follow::redo(session.client(), &view).await };
    let listed = Listed::new(view, &filter)?;
    let Listed { view, tables, .. } = &listed;
    out.result(&listed, || {
        let attention = report::attention(view, &BTreeMap::new()) + &redo;
        format!("{tables}{attention}\n{}{dormant}", report::heading(view))
    })?;
    if out.json {
        output::raw_note(&dormant);
    }
    links::run(session, &run);
    links::waiting(session, view);
    Ok(Exit::Success)
}

async fn status_of_bundle(out: Output, bundle: &OpenBundle, filter: &ChildFilter) -> Result<Exit> {
    #[derive(Serialize)]
    struct BundledRun {
        #[serde(flatten)]
        listed: Listed,
        /// Null if no trusted key signed the bundle.
        signed_by: Option<String>,
    }
    let listed = Listed::new(bundle.view().await?, filter)?;
    let run = BundledRun { listed, signed_by: bundle.run.signer.as_ref().map(ToString::to_string) };
    out.result(&run, || {
        let Listed { view, tables, .. } = &run.listed;
        // The reader may have no run of that id.
        let [by_id, by_path] = [view.summary.id.to_string(), show::word(&bundle.path.display())];
        let attention = report::attention(view, &BTreeMap::new());
        let attention = attention
            .replace(&format!("baton logs {by_id} "), &format!("baton logs {} ", bundle.arguments()))
            .replace(&format!("baton status {by_id}_"), &format!("baton status {by_path} --child {by_id}_"));
        let signature = match &run.signed_by {
            Some(key) => format!("signed by {key}"),
            None => "whose SIGNATURE WAS NOT CHECKED".to_owned(),
        };
        let heading = report::heading(view);
        format!("{tables}{attention}\n{heading}Read from the bundle {by_path}, {signature}\n")
    })?;
    Ok(Exit::Success)
}

pub(super) async fn why(cx: &mut Context, node: &NodeName) -> Result<Exit> {
    let FoundNode { run, node, detail } = node.find(cx).await?;
    let in_child = match detail.node.run.as_ref().filter(|_| !cx.out.json) {
        Some(child) => waits_within(cx, child).await? + &format!("  Its nodes: baton status {child}\n"),
        None => String::new(),
    };
    cx.out.result(&detail.why, || {
        let mut said = detail.why.message.lines();
        let mut lines = text::line(said.next().unwrap_or_default()) + "\n";
        lines.extend(said.map(show::quoted));
        lines += &in_child;
        if detail.node.plan && detail.node.items.as_ref().is_some_and(|it| it.contains_key(&NodeStatus::Waiting)) {
            lines += &format!("  Those that wait: baton status {run} --state waiting\n");
        }
        if let Some(waiting) = detail.node.waiting.as_ref().filter(|_| !detail.node.plan) {
            let unsaid = waiting.message.as_deref().filter(|message| !detail.why.message.contains(message));
            lines += &(unsaid.map(show::quoted).unwrap_or_default() + &report::choices(&run, &node, waiting));
        }
        lines.extend(
            detail
                .merge
                .iter()
                .filter(|merge| detail.node.status == NodeStatus::Failed || !merge.left_out.is_empty())
                .map(|merge| report::redo(&run, [merge])),
        );
        lines
    })?;
    links::node(cx.session(StateAccess::Read).await?, &run, &node);
    Ok(Exit::Success)
}

/// What waits in a child and below it, each with its commands.
async fn waits_within(cx: &mut Context, child: &RunId) -> Result<String> {
    const SHOWN: usize = 10;
    let waits = cx.session(StateAccess::Read).await?.call(async |client| client.waits(child).await).await?;
    let mut lines = String::new();
    for wait in waits.all().take(SHOWN) {
        let found = fetch_node(cx, &wait.run, &wait.node).await?;
        lines += &report::wait(&wait.run, &wait.node, &found.detail.node);
    }
    lines.extend(waits.all().nth(SHOWN).map(|_| format!("\nand {} more\n", waits.all().count() - SHOWN)));
    Ok(lines)
}
