//! `baton approve`: shows a contract whole, and sends a person's approval of its digest.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::{self, BufRead as _, IsTerminal as _, Read as _},
};

use baton_proto::{
    Blob, Digest, Hasher, RunId,
    api::{Approval, Decision, PatchReader, PushSummary, PushedPatch, Verb, WaitReason},
    effect::{Contract, EarlierPush, Evidence, Operation, Push},
};
use clap::Args;
use serde_json::json;

use super::{
    Context, approve_family, child_node,
    contract::{contract, fetch, unreadable},
    decide,
    names::{FoundNode, NodeName, RunName},
    products,
};
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    session::StateAccess,
    show,
};

#[derive(Args)]
pub struct Approve {
    #[command(flatten)]
    run: RunName,
    /// The node's name in the plan. Leave it out for a run with children, to approve all that wait in its family
    node: Option<String>,
    #[command(flatten)]
    options: ApprovalOptions,
}

#[derive(Args)]
pub(super) struct ApprovalOptions {
    /// A comment, which is logged
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    pub message: Option<String>,
    /// The digest of what you read. Without it, a terminal is needed, to ask on
    #[arg(long)]
    pub digest: Option<Digest>,
    /// Only print what there is to approve, on stdout
    #[arg(long, conflicts_with_all = ["digest", "message"])]
    pub show: bool,
}

/// A contract, with the coordinator's summary of it and the two together for a terminal.
pub(super) struct Shown {
    pub contract: Contract,
    pub approval: Approval,
    pub text: String,
}

pub(super) async fn approve(cx: &mut Context, Approve { run, node, options: args }: Approve) -> Result<Exit> {
    if args.show {
        // The summary is styled for stderr, where it usually goes.
        console::set_colors_enabled_stderr(console::colors_enabled());
    }
    let Some(node) = node else { return approve_family::approve(cx, &run, args).await };
    let found = NodeName { run, node }.find(cx).await?;
    let named = found.run.clone();
    let found = child_node::waiting(cx, found, Verb::Approve, args.digest).await?;
    let FoundNode { run, node, detail } = &found;
    let is_waiting = detail.node.waiting.as_ref().is_some_and(|waiting| waiting.reason == WaitReason::Approval);
    let Some(offer) = detail.offer.as_ref().filter(|_| is_waiting || args.show) else {
        let message = format!("node {node} is not waiting for approval");
        let hint = match detail.node.plan && detail.node.items.is_some() {
            true => format!("name one of its items, or see all that wait with `baton approve {run}`"),
            false => detail.why.message.clone(),
        };
        return Err(Error::new(Kind::Conflict, message).hint(hint));
    };
    let digest = offer.contract.digest;
    let name = show::word(node);
    if args.digest.is_some_and(|given| given != digest) {
        let message = format!("that is not the digest of the contract of node {node}");
        return Err(Error::new(Kind::Conflict, message).hint(format!("read it with `baton approve {run} {name}`")));
    }
    let Shown { approval, text: shown, .. } = summary(cx, &found, offer.contract).await?;
    if args.show {
        return cx.out.result(&approval, || shown).map(|()| Exit::Success);
    }
    output::raw_note(&shown);
    if args.digest.is_none() {
        if !can_ask() {
            let error = Error::input("there is no terminal to ask on, so an approval must name the contract's digest")
                .hint(format!("to approve the contract above: baton approve {run} {name} --digest {digest}"));
            return Ok(cx.out.error_with(&error, json!({"approval": approval})));
        }
        if !confirmed("Approve this one write?").await {
            output::note(format_args!("{node} still waits; `baton reject {run} {name}` fails it"));
            let answer = json!({"approved": false, "approval": approval});
            return cx.out.result(&answer, String::new).map(|()| Exit::Waiting);
        }
    }
    decide::send(cx, &named, found, Verb::Approve, Decision { message: args.message, digest: Some(digest) }).await
}

/// `blob` is the contract.
pub(super) async fn summary(cx: &mut Context, found: &FoundNode, blob: Blob) -> Result<Shown> {
    let FoundNode { run, node, detail } = found;
    let contract = contract(cx, blob).await?;
    let mut approval =
        cx.session(StateAccess::Read).await?.call(async |client| client.approval(run, node).await).await?;
    let mismatch =
        || Error::new(Kind::Corrupt, format!("the coordinator's summary is not of contract {}", blob.digest));
    if approval.contract != blob.digest {
        return Err(mismatch());
    }
    let mut change = String::new();
    for step in &contract.steps {
        match &step.operation {
            Operation::Append(append) => {
                change += &format!("Change\n{}", show::contract::difference(&append.before, &step.expected));
            }
            Operation::Push(Push { tree, .. }) | Operation::EarlierPush(EarlierPush { tree, .. }) => {
                let summary = approval.push.as_mut().filter(|summary| summary.tree == *tree).ok_or_else(mismatch)?;
                if !summary.patch.from_source {
                    complete(cx, run, summary).await?;
                }
                change += &show::approval::push(summary, summary.change.as_ref().ok_or_else(mismatch)?, run);
            }
            Operation::PullRequest(write) => change += &show::contract::pull_request(write),
            Operation::Comment { .. } => {
                change += &format!("Comment\n{}", show::contract::difference("", &step.expected))
            }
            // The record's document repeats the note that the append shows, and a status has its row.
            Operation::SaveRecord | Operation::Status(_) => {}
        }
    }
    let mut evidence = BTreeMap::new();
    for citation in &contract.evidence {
        if let Entry::Vacant(slot) = evidence.entry(citation.blob) {
            slot.insert(Evidence::parse(&fetch(cx, citation.blob).await?).map_err(unreadable("the evidence"))?);
        }
    }
    let text = show::contract::render(&contract, &approval, &detail.node, &change, &evidence);
    Ok(Shown { contract, approval, text })
}

/// Where no worker sealed the whole change, the coordinator has only the last node's patch. Git makes all of it here.
async fn complete(cx: &mut Context, run: &RunId, summary: &mut PushSummary) -> Result<()> {
    let from = summary.from.clone();
    let detail = cx.session(StateAccess::Read).await?.call(async |client| client.node(run, &from).await).await?;
    if detail.sealed_tree.map(|sealed| sealed.id) != Some(summary.tree) {
        let message = format!("the contract pushes tree {}, which node {from} did not leave", summary.tree);
        return Err(Error::new(Kind::Corrupt, message));
    }
    let mut patch = PatchSink::default();
    products::write_diff(cx, &FoundNode { run: run.clone(), node: from, detail }, &mut patch).await?;
    summary.change = Some(patch.reader.finish().map_err(unreadable("the change"))?);
    summary.patch =
        PushedPatch { blob: patch.hasher.finish(), node: summary.from.clone(), product: None, from_source: true };
    Ok(())
}

#[derive(Default)]
struct PatchSink {
    reader: PatchReader,
    hasher: Hasher,
}

impl io::Write for PatchSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.reader.feed(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub(super) async fn confirmed(question: &str) -> bool {
    output::raw_note(&format!("\n{question} [y/N] "));
    let (sender, answer) = tokio::sync::oneshot::channel();
    // The read has a thread of its own, as an interrupted process would have to wait for one of the runtime's.
    std::thread::spawn(move || {
        let mut line = String::new();
        sender.send(io::stdin().lock().take(1024).read_line(&mut line).map(|_| line))
    });
    matches!(answer.await, Ok(Ok(line)) if ["y", "yes"].contains(&line.trim().to_lowercase().as_str()))
}
