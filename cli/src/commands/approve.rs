//! `baton approve`: shows a contract whole, and sends a person's approval of its digest.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::{self, BufRead as _, IsTerminal as _, Read as _, Seek as _},
};

use baton_proto::{
    Digest, NodeId, TreeId,
    api::{Verb, WaitReason},
    effect::{Evidence, Operation},
};
use clap::Args;

use super::{
    Context,
    contract::{contract, fetch, unreadable},
    decide::{self, Comment},
    names::FoundNode,
    products,
};
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    session::StateAccess,
    show,
};

const MAX_DIFF_BYTES: u64 = 256 << 10;

#[derive(Args)]
pub struct Approve {
    #[command(flatten)]
    comment: Comment,
    /// The digest of the contract that you read. Without it, a terminal is needed, to ask on
    #[arg(long)]
    digest: Option<Digest>,
}

pub(super) async fn approve(cx: &mut Context, args: Approve) -> Result<Exit> {
    let found = args.comment.node.find(cx).await?;
    let FoundNode { run, node, detail } = &found;
    let waiting = detail.node.waiting.as_ref().filter(|waiting| waiting.reason == WaitReason::Approval);
    let (Some(waiting), Some(offer)) = (waiting, &detail.offer) else {
        let message = format!("node {node} is not waiting for approval");
        return Err(Error::new(Kind::Conflict, message).hint(&detail.why.message));
    };
    let digest = offer.contract.digest;
    if args.digest.is_some_and(|given| given != digest) {
        let message = format!("that is not the digest of the contract of node {node}");
        return Err(Error::new(Kind::Conflict, message).hint(format!("read it with `baton approve {run} {node}`")));
    }
    let contract = contract(cx, offer.contract).await?;
    let mut change = String::new();
    for step in &contract.steps {
        match &step.operation {
            Operation::Append(append) => change += &show::contract::difference(&append.before, &step.expected),
            Operation::Push(push) => change += &pushed(cx, &found, &push.from, push.tree).await?,
            // The record's document repeats the note that the append shows.
            Operation::SaveRecord => {}
        }
    }
    let mut evidence = BTreeMap::new();
    for citation in &contract.evidence {
        if let Entry::Vacant(slot) = evidence.entry(citation.blob) {
            slot.insert(Evidence::parse(&fetch(cx, citation.blob).await?).map_err(unreadable("the evidence"))?);
        }
    }
    output::raw_note(&show::contract::render(&contract, digest, waiting.expires_at, &change, &evidence));
    if args.digest.is_none() {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Err(Error::input("there is no terminal to ask on, so an approval must name the contract's digest")
                .hint(format!("to approve the contract above: baton approve {run} {node} --digest {digest}")));
        }
        if !confirmed().await {
            output::note(format_args!("{node} still waits; `baton reject {run} {node}` fails it"));
            return cx.out.result(&serde_json::json!({"approved": false}), String::new).map(|()| Exit::Waiting);
        }
    }
    decide::send(cx, found, Verb::Approve, args.comment.message, Some(digest)).await
}

/// The change from the source's commit to the tree that the contract pushes.
async fn pushed(cx: &mut Context, effect: &FoundNode, from: &NodeId, tree: TreeId) -> Result<String> {
    let run = &effect.run;
    let detail = cx.session(StateAccess::Read).await?.call(async |client| client.node(run, from).await).await?;
    if detail.sealed_tree.map(|sealed| sealed.id) != Some(tree) {
        return Err(Error::new(
            Kind::Corrupt,
            format!("the contract pushes tree {tree}, which node {from} did not leave"),
        ));
    }
    let mut text = match &detail.check {
        Some(check) if check.passed() => format!("The check of node {from} passed on this tree.\n"),
        _ => format!("NO CHECK passed on this tree in node {from}.\n"),
    };
    let failed = || Error::io("use a temporary file");
    let mut file = tempfile::tempfile().map_err(failed())?;
    let mut head = Vec::new();
    products::write_diff(cx, &FoundNode { run: run.clone(), node: from.clone(), detail }, &mut file).await?;
    let size = file.stream_position().map_err(failed())?;
    file.rewind().and_then(|()| file.take(MAX_DIFF_BYTES).read_to_end(&mut head)).map_err(failed())?;
    text += &match size {
        0 => "No file changes.\n".to_owned(),
        _ => show::contract::coloured(&String::from_utf8_lossy(&head)),
    };
    if size > MAX_DIFF_BYTES {
        text += &format!("CUT: {} more bytes follow. See all with: baton diff {run} {from}\n", size - MAX_DIFF_BYTES);
    }
    Ok(text)
}

async fn confirmed() -> bool {
    output::raw_note("\nApprove this one write? [y/N] ");
    let (sender, answer) = tokio::sync::oneshot::channel();
    // The read has a thread of its own, as an interrupted process would have to wait for one of the runtime's.
    std::thread::spawn(move || {
        let mut line = String::new();
        sender.send(io::stdin().lock().take(1024).read_line(&mut line).map(|_| line))
    });
    matches!(answer.await, Ok(Ok(line)) if ["y", "yes"].contains(&line.trim().to_lowercase().as_str()))
}
