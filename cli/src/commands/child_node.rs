//! Finds the node of a child that a command means when it names the `plan` node above it.

use baton_proto::{
    Digest, NodeId, RunId,
    api::{NodeView, Verb},
};

use super::{Context, names::FoundNode};
use crate::{
    bundle_file::OpenBundle,
    error::{Error, Kind, Result},
    output,
    session::StateAccess,
    show,
};

/// How many commands a hint lists.
const LISTED: usize = 10;

pub(super) async fn fetch_node(cx: &mut Context, run: &RunId, node: &NodeId) -> Result<FoundNode> {
    let detail = match cx.bundle.as_ref().and_then(|bundle| bundle.detail(node.as_str())) {
        Some((_, detail)) => detail,
        None => cx.session(StateAccess::Read).await?.call(async |client| client.node(run, node).await).await?,
    };
    Ok(FoundNode { run: run.clone(), node: node.clone(), detail })
}

/// The one node below a `plan` node that waits for this decision. Any other node stands for itself.
pub(super) async fn waiting(
    cx: &mut Context,
    found: FoundNode,
    verb: Verb,
    digest: Option<Digest>,
) -> Result<FoundNode> {
    let Some(child) = &found.detail.node.run else { return Ok(found) };
    let node = &found.node;
    let waits = cx.session(StateAccess::Read).await?.call(async |client| client.waits(child).await).await?;
    match waits.taking(verb, digest).as_slice() {
        [only] => {
            output::note(format_args!("{node} stands for node {} of run {}", only.node, only.run));
            fetch_node(cx, &only.run, &only.node).await
        }
        [] => {
            let message = format!("nothing in run {child}, which {node} stands for, waits for `{verb}`");
            Err(Error::new(Kind::Conflict, message).hint(format!("see `baton why {} {}`", found.run, show::word(node))))
        }
        several => {
            let message = format!("{} nodes in run {child}, which {node} stands for, wait", several.len());
            let nodes: Vec<_> = several.iter().map(|wait| (wait.run.as_str(), &wait.node)).collect();
            Err(Error::new(Kind::Conflict, message).hint(choose(&verb.to_string(), "", &nodes)))
        }
    }
}

/// What a command reads of a child: its one node for which `is_wanted` holds, or if there is none, its result.
pub(super) struct Reading<'a> {
    pub command: &'a str,
    /// What follows the node in the command, with its leading space.
    pub rest: &'a str,
    pub is_wanted: fn(&NodeView) -> bool,
}

impl<'a> Reading<'a> {
    pub fn result(command: &'a str) -> Self {
        Self { command, rest: "", is_wanted: |_| false }
    }

    /// Goes down to a node that does work of its own.
    pub async fn node(&self, cx: &mut Context, mut found: FoundNode) -> Result<FoundNode> {
        while let Some(child) = found.detail.node.run.clone() {
            let view = match &mut cx.bundle {
                Some(bundle) => {
                    bundle.enter(&child).await?;
                    bundle.view().await?
                }
                None => cx.session(StateAccess::Read).await?.call(async |client| client.run(&child).await).await?,
            };
            let working = || view.nodes.iter().filter(|(_, node)| node.items.is_none() && !node.baseline);
            let mut nodes: Vec<_> =
                working().filter(|(_, node)| (self.is_wanted)(node)).map(|(name, _)| name).collect();
            if nodes.is_empty() {
                nodes.extend(&view.summary.result_node);
            }
            if nodes.is_empty() {
                nodes.extend(working().filter(|(_, node)| node.fetch.is_none()).map(|(name, _)| name));
            }
            let [node] = nodes[..] else {
                let message = format!("{} stands for run {child}, and no single node of that is meant", found.node);
                let run = cx.bundle.as_ref().map_or_else(|| child.to_string(), OpenBundle::arguments);
                let nodes: Vec<_> = nodes.into_iter().map(|node| (run.as_str(), node)).collect();
                return Err(Error::new(Kind::NotFound, message).hint(choose(self.command, self.rest, &nodes)));
            };
            let standing = view.summary.standing();
            output::note(format_args!("{} stands for run {child} ({standing}); this is its node {node}", found.node));
            found = fetch_node(cx, &child, node).await?;
        }
        Ok(found)
    }
}

fn choose(command: &str, rest: &str, nodes: &[(&str, &NodeId)]) -> String {
    let line = |(run, node): &(&str, &NodeId)| format!("\n  baton {command} {run} {}{rest}", show::word(node));
    let mut hint = "name one:".to_owned();
    hint.extend(nodes.iter().take(LISTED).map(line));
    hint.extend((nodes.len() > LISTED).then(|| format!("\n  and {} more", nodes.len() - LISTED)));
    hint
}

impl OpenBundle {
    /// What names the run that is being read, in a command.
    pub(super) fn arguments(&self) -> String {
        let id = self.run.state.id();
        let child = self.run.descendants().find(|run| *run == id).map(|run| format!(" --child {run}"));
        show::word(&self.path.display()) + &child.unwrap_or_default()
    }
}
