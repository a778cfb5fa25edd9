//! `baton shell`: a node's sandbox, made again on this machine's engine.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, IsTerminal},
    path::Path,
};

use baton_backends::Blobs;
use baton_proto::{
    Blob, Code, Failure, Outcome, Task, WorkspaceOutcome,
    api::NodeSandbox,
    plan::{Command, Work},
    text, to_json,
};
use baton_worker::{Secret, Shell, ShellPlace};
use clap::Args;
use futures::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::{Context, names::NodeName, products::download};
use crate::{
    error::{Error, Exit, Kind, Result},
    interrupt::Interrupts,
    output, services,
    session::StateAccess,
    terminal,
};

#[derive(Args)]
pub struct ShellArgs {
    #[command(flatten)]
    node: NodeName,
    /// Open the sandbox of the node's check, and not that of its work
    #[arg(long)]
    check: bool,
}

pub(super) async fn shell(cx: &mut Context, args: &ShellArgs, interrupts: &Interrupts) -> Result<Exit> {
    if cx.out.json {
        return Err(Error::input("a shell's output is not JSON").hint("leave out --json"));
    }
    let mut hangup = signal(SignalKind::hangup()).map_err(Error::io("listen for signals"))?;
    let folder =
        tempfile::Builder::new().prefix("baton-shell-").tempdir().map_err(Error::io("make a temporary folder"))?;
    let mut shell = None;
    let interrupted = || Err(Error::new(Kind::Interrupted, "interrupted"));
    let ended = tokio::select! {
        ended = Box::pin(enter(cx, args, interrupts, folder.path(), &mut shell)) => ended,
        () = interrupts.first() => interrupted(),
        _ = hangup.recv() => interrupted(),
    };
    if let Some(shell) = shell {
        shell.close().await;
    }
    ended
}

/// Leaves in `slot` what the caller must close, even if this is dropped.
async fn enter(
    cx: &mut Context,
    args: &ShellArgs,
    interrupts: &Interrupts,
    folder: &Path,
    slot: &mut Option<Shell>,
) -> Result<Exit> {
    let place = if args.check { ShellPlace::Check } else { ShellPlace::Work };
    let found = args.node.find(cx).await?;
    let session = cx.session(StateAccess::Read).await?;
    let asked = session.call(async |client| client.sandbox(&found.run, &found.node).await).await;
    let NodeSandbox { task, outcome } = asked.map_err(|error| match error.kind {
        // The node has just been found.
        Kind::NotFound => error.hint("`baton shell` needs a newer coordinator"),
        _ => error,
    })?;
    introduce(&task, outcome.as_ref().and_then(Outcome::workspace), place)?;

    let blobs = Blobs::directory(folder.join("blobs")).await?;
    for blob in needed_blobs(&task, outcome.as_ref(), place) {
        let mut file = tempfile::NamedTempFile::new_in(folder).map_err(Error::io("make a temporary file"))?;
        download(session, blob, &mut file).await?;
        blobs.put_file(file.path()).await?;
    }
    // A shell may stay open for hours, and must not hold the local state meanwhile.
    if let Some(session) = cx.session.take() {
        session.close(interrupts).await;
    }
    let (config, _) = services::worker_config(cx.settings()?, &Secret::from(String::new()), folder.join("worker"));
    let shell = &*slot.insert(Shell::new(config, blobs).await.map_err(unusable)?);
    let mut noted = 0;
    let open =
        with_notes(shell, &mut noted, "\n", shell.open(task, outcome.as_ref(), place)).await.map_err(unusable)?;
    // Even a kill now leaves no file. If this fails, the caller tries again.
    let _ = fs::remove_dir_all(folder);

    let (terminal, raw_mode) = terminal::attach().map_err(Error::io("set up the terminal"))?;
    let kind = raw_mode.as_ref().map(|_| ("TERM".to_owned(), std::env::var("TERM").unwrap_or("xterm".into())));
    let line_end = if raw_mode.is_some() && io::stderr().is_terminal() { "\r\n" } else { "\n" };
    let status = with_notes(shell, &mut noted, line_end, open.run(Vec::from_iter(kind), terminal)).await;
    drop(raw_mode);
    open.close().await;
    status.map(Exit::Shell).map_err(unusable)
}

/// Prints Baton's notes on stderr while `work` goes on.
async fn with_notes<T>(shell: &Shell, noted: &mut u64, line_end: &str, work: impl Future<Output = T>) -> T {
    let print = |notes: String| output::raw_note(&notes.replace('\n', line_end));
    let mut work = Box::pin(work);
    loop {
        tokio::select! {
            notes = shell.notes(noted) => print(notes),
            done = &mut work => {
                shell.notes(noted).now_or_never().into_iter().for_each(print);
                return done;
            }
        }
    }
}

/// Refuses a sandbox that the node does not have, and says how the shell's differs from the one that it had.
fn introduce(task: &Task, left: Option<&WorkspaceOutcome>, place: ShellPlace) -> Result<()> {
    let Task { id, node, .. } = task;
    let name = &id.node;
    let (image, command) = match (place, &node.verify, &node.work) {
        (ShellPlace::Check, None, _) => {
            return Err(Error::input(format!("{name} has no check")).hint("leave out --check"));
        }
        (ShellPlace::Check, Some(verify), _) => {
            let ran = left.and_then(|left| Some(&left.check.as_ref()?.command));
            (verify.image.as_ref().or(node.image.as_ref()), verify.run.as_ref().or(ran))
        }
        (ShellPlace::Work, _, Work::Run(command)) => (node.image.as_ref(), Some(command)),
        (ShellPlace::Work, ..) => (node.image.as_ref(), None),
    };
    let Some(image) = image else {
        let hint = format!("`baton checkout {} {} DIR` writes its tree to a folder", id.run, text::word(name));
        return Err(Error::input(format!("{name} has no image to open a shell in")).hint(hint));
    };
    let tree = if left.is_some_and(|left| left.tree.is_some()) { "that it left" } else { "that it starts from" };
    let whose = if place == ShellPlace::Check { "the check of " } else { "" };
    output::note(format_args!("{whose}{name} in {image}, on the tree {tree}; nothing that you do here is kept"));
    let quoted = |command: &Command| match command {
        Command::Script(script) => text::quoted(script.trim()),
        Command::Argv(words) => text::quoted(&to_json(words)),
    };
    command.iter().for_each(|command| output::note(format_args!("its command is {}", quoted(command))));
    if place == ShellPlace::Work {
        node.setup.iter().for_each(|setup| output::note(format_args!("its setup is not run again: {}", quoted(setup))));
        if !node.secrets.is_empty() {
            output::note(format_args!("its secrets are not set: {}", node.secrets.join(", ")));
        }
    }
    Ok(())
}

/// Every blob that the task names, and those of the outcome that a sandbox is given.
fn needed_blobs(task: &Task, outcome: Option<&Outcome>, place: ShellPlace) -> BTreeSet<Blob> {
    fn gather(value: &Value, found: &mut BTreeSet<Blob>) {
        match (Blob::deserialize(value), value) {
            (Ok(blob), Value::Object(_)) => drop(found.insert(blob)),
            (_, Value::Object(fields)) => fields.values().for_each(|field| gather(field, found)),
            (_, Value::Array(items)) => items.iter().for_each(|item| gather(item, found)),
            _ => {}
        }
    }
    let mut manifest = task.manifest.clone();
    // A merge's own tree has all that it took from its members.
    manifest.merge = None;
    manifest.check.take_if(|_| place == ShellPlace::Work);
    let left = outcome.and_then(Outcome::workspace).map(|left| json!([left.tree, left.outputs, left.kept, left.given]));
    let home = outcome.and_then(|outcome| outcome.round()?.home);
    let mut found = BTreeSet::new();
    gather(&json!([task.source, manifest, left, home]), &mut found);
    found.retain(|blob| blob.size > 0);
    found
}

fn unusable(failure: Failure) -> Error {
    let kind = match failure.code {
        Code::CorruptArtifact => Kind::Corrupt,
        Code::ImageMissing => Kind::NotFound,
        Code::NotGranted => Kind::Input,
        _ => Kind::Unreachable,
    };
    Error::new(kind, failure)
}
