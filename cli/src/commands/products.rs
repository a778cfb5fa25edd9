//! `baton get`, `diff` and `checkout`: what a node sealed, hashed again on its way here.

use std::{cell::Cell, fs::File, io::Write, path::PathBuf};

use baton_proto::{Blob, Gate, Hasher, Tree, api::NodeStatus, text};
use baton_trees::source::{self, Packs};
use clap::Args;
use serde_json::json;
use tempfile::TempDir;

use super::{
    Context,
    child_node::Reading,
    from_bundle::BundleKey,
    names::{FoundNode, NodeName},
    results,
};
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    session::{Session, StateAccess},
    show::{self, filter::Colours, payload::Payload},
    suggest,
};

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    node: NodeName,
    /// patch, handoff, evidence, contract, log, transcript, outputs/PATH, check/tests, check/findings, check/log,
    /// check/outputs/PATH, or any other name that the node sealed. For a node with a `for_each`: results
    product: String,
    #[command(flatten)]
    key: BundleKey,
}

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    node: NodeName,
    #[command(flatten)]
    key: BundleKey,
}

#[derive(Args)]
pub struct Checkout {
    #[command(flatten)]
    node: NodeName,
    /// A folder that is new or empty
    dir: PathBuf,
    #[command(flatten)]
    key: BundleKey,
}

pub(super) async fn get(cx: &mut Context, args: &Get) -> Result<Exit> {
    args.key.open(cx, &args.node.run).await?;
    let mut found = args.node.find(cx).await?;
    if args.product == "results" {
        return results::results(cx, &found).await;
    }
    if !found.detail.products.contains_key(&args.product) {
        let rest = format!(" {}", show::word(&args.product));
        let mut reading = Reading { rest: &rest, ..Reading::result("get") };
        if matches!(args.product.as_str(), "contract" | "change" | "observed") {
            reading.is_wanted = |node| node.waiting.as_ref().is_some_and(|it| it.digest.is_some() || node.plan);
        }
        found = reading.node(cx, found).await?;
    }
    let names: Vec<&str> = found.detail.products.keys().map(String::as_str).collect();
    let Some(&blob) = found.detail.products.get(&args.product) else {
        let hint = if names.is_empty() { found.detail.why.message } else { suggest::hint(&args.product, &names) };
        return Err(Error::new(Kind::NotFound, format!("{} has sealed no {:?}", found.node, args.product)).hint(hint));
    };
    // A contract is there to be read before its node is done.
    if !matches!(args.product.as_str(), "contract" | "change") {
        warn_unless_done(&found);
    }
    let is_log = matches!(args.product.as_str(), "log" | "check/log");
    let mut payload = Payload::new(cx.out, if is_log { Colours::Keep } else { Colours::Reveal });
    fetch(cx, blob, &mut payload).await?;
    payload.finish()?;
    Ok(Exit::Success)
}

pub(super) async fn diff(cx: &mut Context, args: &Diff) -> Result<Exit> {
    args.key.open(cx, &args.node.run).await?;
    let found = with_tree(cx, &args.node, Reading::result("diff")).await?;
    let fetched = FetchedTree::tree(cx, &found).await?;
    let mut payload = Payload::new(cx.out, Colours::Reveal);
    let written = source::diff(&found.detail.source, &fetched.tree, fetched.packs(), &mut payload).await;
    if !payload.closed {
        written?;
    }
    payload.finish()?;
    Ok(Exit::Success)
}

pub(super) async fn write_diff(cx: &mut Context, found: &FoundNode, out: &mut impl Write) -> Result<()> {
    let fetched = FetchedTree::tree(cx, found).await?;
    Ok(source::diff(&found.detail.source, &fetched.tree, fetched.packs(), out).await?)
}

pub(super) async fn checkout(cx: &mut Context, args: &Checkout) -> Result<Exit> {
    args.key.open(cx, &args.node.run).await?;
    let found = with_tree(cx, &args.node, Reading { rest: " FOLDER", ..Reading::result("checkout") }).await?;
    let fetched = FetchedTree::tree(cx, &found).await?;
    source::checkout(&found.detail.source, &fetched.tree, fetched.packs(), &args.dir).await?;
    let tree = fetched.tree.id;
    let path = args.dir.display().to_string();
    cx.out.result(&json!({"tree": tree, "path": path}), || format!("Wrote tree {tree} to {}\n", text::line(&path)))?;
    Ok(Exit::Success)
}

/// A `plan` node has no tree until its child has ended, nor if that fetched its own source.
async fn with_tree(cx: &mut Context, node: &NodeName, reading: Reading<'_>) -> Result<FoundNode> {
    let found = node.find(cx).await?;
    if found.detail.sealed_tree.is_some() { Ok(found) } else { reading.node(cx, found).await }
}

fn warn_unless_done(FoundNode { node, detail, .. }: &FoundNode) {
    let status = detail.node.status;
    if status != NodeStatus::Done {
        let sealed = detail.history.iter().rfind(|attempt| attempt.log.is_some());
        let error = sealed.and_then(|attempt| attempt.error.as_ref());
        let error = error.or(detail.node.error.as_ref().filter(|_| status == NodeStatus::Failed));
        let open_gate = detail.node.gate.filter(|gate| !matches!(gate, Gate::Closed | Gate::NoHandoff));
        let fault = error.map(|error| error.code.to_string()).or(open_gate.map(|gate| format!("gate {gate}")));
        // While a fix round runs, only its prompt tells of the gate before it.
        let fault = fault.or(detail.products.contains_key("fix_prompt").then(|| "its gate did not close".to_owned()));
        let mark = fault.map(|fault| format!("this is failed work ({fault}): ")).unwrap_or_default();
        output::warn(format_args!("{mark}{node} is not done but {status}, and its last sealed attempt left this"));
    }
    if !detail.node.caveat_codes.is_empty() {
        output::warn(format_args!("the run of {node} has caveats: {}", show::caveat_codes(&detail.node.caveat_codes)));
    }
    if detail.node.fixture {
        output::warn(format_args!("{node} used a fixture, so its result is pretended"));
    }
}

/// The packs of a node's tree, in temporary files.
pub(super) struct FetchedTree {
    pub tree: Tree,
    files: [PathBuf; 2],
    _folder: TempDir,
}

impl FetchedTree {
    pub async fn tree(cx: &mut Context, found: &FoundNode) -> Result<Self> {
        let none = || Error::new(Kind::NotFound, format!("{} has sealed no tree", found.node));
        let tree = found.detail.sealed_tree.ok_or_else(|| none().hint(&found.detail.why.message))?;
        warn_unless_done(found);
        let folder = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
        let files = ["source", "tree"].map(|name| folder.path().join(name));
        for (blob, path) in [found.detail.source.pack, tree.pack].into_iter().zip(&files) {
            if let Some(blob) = blob {
                let mut file = File::create(path).map_err(Error::io("make a temporary file"))?;
                fetch(cx, blob, &mut file).await?;
            }
        }
        Ok(Self { tree, files, _folder: folder })
    }

    pub fn packs(&self) -> Packs<'_> {
        Packs { source: Some(&self.files[0]), tree: Some(&self.files[1]) }
    }
}

/// Writes a blob from the bundle that the command reads, or else from its coordinator.
async fn fetch(cx: &mut Context, blob: Blob, out: &mut impl Write) -> Result<()> {
    match &cx.bundle {
        Some(bundle) => bundle.copy(blob, out).await,
        None => download(cx.session(StateAccess::Read).await?, blob, out).await,
    }
}

/// Downloads a blob, and resumes after a broken connection. The last chunk is written only once the digest has matched.
pub async fn download(session: &mut Session, blob: Blob, out: &mut impl Write) -> Result<()> {
    let mut hasher = Hasher::default();
    let written = Cell::new(0);
    let corrupt = || Error::new(Kind::Corrupt, format!("what came is not the sealed {}; discard it", blob.digest));
    let fetch = async |client: &crate::client::Client| {
        let mut body = client.blob(blob).await?;
        let mut old = written.get();
        while let Some(chunk) = body.chunk().await? {
            let new = &chunk[old.min(chunk.len() as u64) as usize..];
            old = old.saturating_sub(chunk.len() as u64);
            hasher.update(new);
            written.update(|bytes| bytes + new.len() as u64);
            if written.get() >= blob.size && hasher.clone().finish() != blob {
                return Err(corrupt());
            }
            out.write_all(new).map_err(Error::io("write what was downloaded"))?;
        }
        if hasher.clone().finish() == blob { Ok(()) } else { Err(corrupt()) }
    };
    session.download(&written, fetch).await.map_err(|error| match error.kind {
        // The log names the blob, so it should be there.
        Kind::NotFound => Error::new(Kind::Corrupt, error.message),
        _ => error,
    })
}
