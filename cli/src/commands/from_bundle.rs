//! Lets the commands that only read take a bundle's path in place of a run.

use baton_proto::{
    Blob, NodeId, RunId,
    api::{Cause, NodeDetail, RunView},
    verify::{Trust, Verifier},
};
use clap::{Arg, Args};

use super::{Context, names::RunName, trust};
use crate::{
    bundle_file::{self, OpenBundle},
    error::{Error, Kind, Result},
    output, suggest,
};

// Flatten this after the run's name, whose help it extends.
#[derive(Args)]
#[command(mut_args = mention_bundles)]
pub struct BundleKey {
    /// With a bundle's path as RUN: a key that must have signed it, or a file of keys; may be repeated
    #[arg(long)]
    key: Vec<String>,
    /// With a bundle's path as RUN: read this child in it, by its `plan` node or its run's id; repeat it to go deeper
    #[arg(long, value_name = "NODE")]
    child: Vec<String>,
}

fn mention_bundles(arg: Arg) -> Arg {
    match arg.get_help().filter(|_| arg.get_id() == "run").map(|help| format!("{help}; or a bundle's path")) {
        Some(help) => arg.help(help),
        None => arg,
    }
}

impl BundleKey {
    /// If `run` is a path, verifies that bundle and puts it in the context, where the command then finds its run.
    pub(super) async fn open(&self, cx: &mut Context, run: &RunName) -> Result<()> {
        let Some(path) = run.as_path() else {
            return match (self.key.is_empty(), self.child.is_empty()) {
                (true, true) => Ok(()),
                (false, _) => {
                    Err(Error::input("--key is for a bundle").hint("write its path with a `/` or a `.` in it"))
                }
                (_, false) => Err(Error::input("--child is for a bundle").hint("name the child's own run as RUN")),
            };
        };
        let trust = match self.key.is_empty() {
            true => Trust::Anyone(trust::local_keys(cx)?),
            false => Trust::Keys(trust::trusted(cx, &self.key)?),
        };
        let (report, bundle) = bundle_file::open(path, Verifier::trusting(trust), None).await?;
        let Some(mut bundle) = bundle else {
            let failed = report.checks.named().into_iter().find(|(_, finding)| finding.ok == Some(false));
            let why = failed.map(|(_, finding)| finding.detail.as_str()).unwrap_or_default();
            let verdict =
                if report.checks.only_lack_a_key() { "cannot be verified" } else { "is not an intact bundle" };
            let error = Error::new(Kind::Corrupt, format!("{} {verdict}: {why}", path.display()));
            return Err(error.hint("`baton verify` shows every check"));
        };
        if bundle.run.signer.is_none() {
            output::warn(
                "SIGNATURE NOT CHECKED: the bundle agrees with its own digests, and anyone could have written it; pass \
                 --key with the output of `baton key --all`, from whoever ran it",
            );
        }
        report.withheld.iter().for_each(|kind| output::warn(format_args!("the bundle leaves out the {}", kind.noun())));
        for child in &self.child {
            let child = bundle.find_child(child)?;
            bundle.enter(&child).await?;
        }
        if !bundle.run.state.status().has_ended() {
            output::warn("the bundle's log stops before the run's end");
        }
        cx.bundle = Some(bundle);
        Ok(())
    }
}

impl OpenBundle {
    /// `name` is a `plan` node of the current run, or a run's id.
    fn find_child(&self, name: &str) -> Result<RunId> {
        let state = &self.run.state;
        let of_node = name.parse().ok().and_then(|node| state.child(state.find(&node)?)).map(|child| &child.run);
        let Some(run) = of_node.or_else(|| self.run.descendants().find(|run| run.as_str() == name)) else {
            let nodes: Vec<_> = state.children().map(|(node, _)| state.name(node).as_str()).collect();
            let error = Error::new(Kind::NotFound, format!("run {} has started no child {name:?}", state.id()));
            return Err(if nodes.is_empty() { error } else { error.hint(suggest::hint(name, &nodes)) });
        };
        Ok(run.clone())
    }

    /// Makes a run below the bundle's own the one that commands read.
    pub(super) async fn enter(&mut self, run: &RunId) -> Result<()> {
        (self.run.state, _) = self.descendant(run).await?;
        Ok(())
    }

    pub(super) fn detail(&self, name: &str) -> Option<(NodeId, NodeDetail)> {
        let node = self.run.state.find(&name.parse().ok()?)?;
        Some((self.run.state.name(node).clone(), self.run.state.detail(node, Cause::Dormant)))
    }

    /// The run, with the fix prompts that the bundle has.
    pub(super) async fn view(&self) -> Result<RunView> {
        let mut view = self.run.state.view(self.run.state.nodes());
        for node in view.nodes.values_mut() {
            let Some(prompt) = node.fix_prompt_blob else { continue };
            if self.blobs.size(prompt.digest).await?.is_some() {
                node.fix_prompt = Some(String::from_utf8_lossy(&self.blobs.get_bytes(prompt).await?).into_owned());
            }
        }
        Ok(view)
    }

    /// The last chunk is written only once the digest has matched again.
    pub(super) async fn copy(&self, blob: Blob, out: &mut impl std::io::Write) -> Result<()> {
        if self.blobs.size(blob.digest).await?.is_none() {
            let error = Error::new(Kind::NotFound, format!("the bundle withholds {}", blob.digest));
            return Err(error.hint("ask for one that was exported without --withhold"));
        }
        let mut reader = self.blobs.reader(blob).await?;
        while let Some(chunk) = reader.chunk().await? {
            out.write_all(&chunk).map_err(Error::io("write what the bundle holds"))?;
        }
        Ok(())
    }
}
