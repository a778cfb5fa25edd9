//! `baton approve RUN`: shows every contract that waits in a family, and approves them under one digest.

use std::collections::{BTreeSet, HashSet};

use baton_proto::{
    RunId,
    api::{Approval, Decision, RunView, Wait, Waits},
};
use serde::Serialize;
use serde_json::json;

use super::{
    Context,
    approve::{ApprovalOptions, Shown, can_ask, confirmed, summary},
    child_node::fetch_node,
    contract::{check_usable, writes_here},
    decide,
    names::RunName,
};
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    session::StateAccess,
    show::{self, family_approval},
};

#[derive(Serialize)]
struct ShownContract<'a> {
    #[serde(flatten)]
    wait: &'a Wait,
    approval: Approval,
}

pub(super) async fn approve(cx: &mut Context, run: &RunName, args: ApprovalOptions) -> Result<Exit> {
    let run = run.find(cx).await?;
    let session = cx.session(StateAccess::Read).await?;
    let view = session.call(async |client| client.run(&run).await).await?;
    if !view.nodes.values().any(|node| node.plan) {
        return Err(lacks_node(&view));
    }
    let waits = session.call(async |client| client.waits(&run).await).await?;
    // The digest is worked out here, from the very contracts that are then downloaded and shown.
    let waits = match args.digest {
        Some(digest) => waits.with_digest(digest).ok_or_else(|| other_contracts(&run))?,
        None => waits.first(usize::MAX),
    };
    let Some(digest) = waits.digest else {
        let message = format!("no contract waits for approval in run {run} or below it");
        return Err(Error::new(Kind::Conflict, message).hint(format!("see `baton status {run}`")));
    };
    let (contracts, connectors) = show_all(cx, &view, &waits, args.show).await?;
    let approval = json!({"digest": digest, "contracts": contracts, "later": waits.later, "others": waits.others});
    let number = show::count(waits.contracts.len() as u64, "write");
    if args.show {
        return cx.out.result(&approval, String::new).map(|()| Exit::Success);
    }
    if args.digest.is_none() {
        if !can_ask() {
            let error = Error::input("there is no terminal to ask on, so an approval must name the contracts' digest")
                .hint(format!("to approve the {number} above: baton approve {run} --digest {digest}"));
            return Ok(cx.out.error_with(&error, json!({"approval": approval})));
        }
        if !confirmed(&format!("Approve the {number} above?")).await {
            output::note("nothing is approved, and all of them still wait");
            let answer = json!({"approved": false, "approval": approval});
            return cx.out.result(&answer, String::new).map(|()| Exit::Waiting);
        }
    }
    if writes_here(cx).await? {
        connectors.iter().try_for_each(|name| check_usable(cx, name))?;
    }
    let decision = Decision { message: args.message, digest: Some(digest) };
    match decide::send_once(cx, &run, async |client| client.approve_family(&run, &decision).await).await {
        Err(error) if error.kind == Kind::Conflict => return Err(name_the_gone(cx, &run, &waits, error).await),
        sent => sent?,
    }
    output::note(format_args!("the approval of {number} is recorded"));
    decide::carry_on(cx, &run).await
}

/// Prints each contract as it comes, and then a line for each. Gives their summaries for `--json`, and their connectors.
async fn show_all<'a>(
    cx: &mut Context,
    view: &RunView,
    waits: &'a Waits,
    on_stdout: bool,
) -> Result<(Vec<ShownContract<'a>>, BTreeSet<String>)> {
    let out = cx.out;
    let print = |text: String| match (on_stdout, out.json) {
        (true, true) => Ok(()),
        (true, false) => out.result(&(), || text),
        (false, _) => {
            output::raw_note(&text);
            Ok(())
        }
    };
    let mut contracts = Vec::new();
    let mut connectors = BTreeSet::new();
    let mut rows = Vec::new();
    for (index, wait) in waits.contracts.iter().enumerate() {
        let found = fetch_node(cx, &wait.run, &wait.node).await?;
        let waiting = found.detail.node.waiting.as_ref().map(|waiting| (waiting.reason, waiting.digest));
        let Some(offer) =
            found.detail.offer.as_ref().filter(|offer| {
                waiting == Some((wait.reason, wait.digest)) && Some(offer.contract.digest) == wait.digest
            })
        else {
            let message = format!("nothing is approved: {} has just ceased to wait", family_approval::name(wait));
            return Err(Error::new(Kind::Conflict, message).hint(read_again(&view.summary.id)));
        };
        let Shown { contract, approval, text } = summary(cx, &found, offer.contract).await?;
        print(family_approval::heading(wait, &contract, index + 1, waits.contracts.len()) + &text + "\n")?;
        rows.push(family_approval::row(wait, index + 1, &contract, &approval));
        connectors.insert(contract.connector);
        contracts.extend(out.json.then_some(ShownContract { wait, approval }));
    }
    print(family_approval::overview(view, waits, rows))?;
    Ok((contracts, connectors))
}

fn lacks_node(view: &RunView) -> Error {
    let run = &view.summary.id;
    let waiting = view.nodes.iter().find(|(_, node)| node.waiting.as_ref().is_some_and(|it| it.digest.is_some()));
    let node = waiting.map_or("NODE".to_owned(), |(name, _)| show::word(name));
    Error::input(format!("run {run} has no children, so an approval must name its node"))
        .hint(format!("baton approve {run} {node}"))
}

fn read_again(run: &RunId) -> String {
    format!("read what waits now with `baton approve {run}`")
}

fn other_contracts(run: &RunId) -> Error {
    let why = "a contract of that digest has changed, expired or been decided, or the digest is wrong";
    Error::new(Kind::Conflict, format!("nothing is approved: {why}")).hint(read_again(run))
}

/// The coordinator has only the digest, so it cannot tell which of the contracts that were shown no longer wait.
async fn name_the_gone(cx: &mut Context, run: &RunId, shown: &Waits, refusal: Error) -> Error {
    let now = async { cx.session(StateAccess::Read).await?.client().waits(run).await };
    let Ok(now) = now.await else { return refusal.hint(read_again(run)) };
    let waiting: HashSet<_> = now.contracts.iter().map(|wait| wait.digest).collect();
    let gone: Vec<_> = shown.contracts.iter().filter(|wait| !waiting.contains(&wait.digest)).collect();
    if gone.is_empty() {
        return refusal.hint(read_again(run));
    }
    let gone = baton_proto::text::some_of(gone.into_iter().map(family_approval::name));
    Error::new(Kind::Conflict, format!("nothing is approved, as these no longer wait: {gone}")).hint(read_again(run))
}
