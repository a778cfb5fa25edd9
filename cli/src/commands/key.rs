//! `baton key` and `baton key rotate`.

use baton_coordinator::{Countersigned, Keys, Rotation, RotationError};
use baton_proto::text;
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::Context;
use crate::{
    error::{Error, Exit, Result},
    keyfile, output, services,
    session::StateAccess,
    settings::Settings,
    show,
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct KeyArgs {
    /// Print the retired keys too, a line for each. Together they verify every bundle, however old
    #[arg(long)]
    all: bool,
    #[command(subcommand)]
    command: Option<KeyCommand>,
}

#[derive(Subcommand)]
enum KeyCommand {
    /// Retire the signing key for a new one. For a fleet, run it with a coordinator's settings
    Rotate,
}

#[derive(Serialize)]
struct Rotated {
    key: String,
    retired: String,
    /// The key file had the new key already, from a rotation that was cut short.
    resumed: bool,
    #[serde(flatten)]
    signed: Countersigned,
}

pub(super) async fn key(cx: &mut Context, args: &KeyArgs) -> Result<Exit> {
    match args.command {
        Some(KeyCommand::Rotate) => rotate(cx).await?,
        None => print(cx, args).await?,
    }
    Ok(Exit::Success)
}

async fn print(cx: &mut Context, args: &KeyArgs) -> Result<()> {
    let (key, retired) = if cx.settings()?.servers.is_empty() {
        let ring = services::keys(cx.settings()?)?.current();
        (ring.key().to_string(), ring.retired_keys().map(ToString::to_string).collect())
    } else {
        let info = cx.session(StateAccess::Read).await?.call(async |client| client.info().await).await?;
        (info.key, info.retired_keys)
    };
    let shown = [&key].into_iter().chain(retired.iter().filter(|_| args.all));
    let lines: String = shown.map(|key| text::line(key) + "\n").collect();
    let value = if args.all { json!({"key": key, "retired_keys": retired}) } else { json!({"key": key}) };
    cx.out.result(&value, || lines)
}

async fn rotate(cx: &mut Context) -> Result<()> {
    let settings = cx.settings()?.clone();
    let url = database_url(&settings)?;
    let path = settings.key_file()?;
    let load = || {
        let missing = || Error::settings(format!("there is no key file {}", path.display()));
        keyfile::load(&path)?.ok_or_else(|| missing().hint("set coordinator.key_file as the coordinator has it"))
    };
    let rotation = Rotation::begin(&url, Keys::new(load()?, || None)).await?;
    // Another rotation may have ended while this one waited for the database.
    let ring = load()?;
    let retired = rotation.old_key().to_owned();
    let resumed = ring.key().to_string() != retired;
    // The file comes first: with it, a rotation that is cut short can be finished.
    let ring = if resumed { ring } else { keyfile::rotate(&path, &ring)? };
    let signed = rotation.finish(&ring).await.map_err(|error| match Error::from(error) {
        error if resumed => error,
        error => error.hint("the key file has the new key, and no key is lost; run `baton key rotate` again to finish"),
    })?;

    let is_fleet = settings.database_url.is_some();
    if let Some(holder) = settings.home().ok().filter(|_| !is_fleet).and_then(|home| home.holder()) {
        // Any request for its keys makes the holder take up the new one. If it does not answer, its next commit does.
        holder.client()?.answers().await;
    }
    for (what, names) in
        [("runs", &signed.damaged_runs), ("tokens", &signed.damaged_tokens), ("triggers", &signed.damaged_triggers)]
    {
        if !names.is_empty() {
            let names = text::line(&text::some_of(names.iter().cloned()));
            output::warn(format_args!("the old key had not signed these {what}, which stay unusable: {names}"));
        }
    }
    let rotated = Rotated { key: ring.key().to_string(), retired, resumed, signed };
    cx.out.result(&rotated, || render(&rotated))?;
    let copy = if is_fleet { ", copy it to each coordinator that has its own and start that again" } else { "" };
    output::note(format_args!(
        "next: back up {}{copy}, and give auditors the output of `baton key --all`",
        path.display()
    ));
    Ok(())
}

fn database_url(settings: &Settings) -> Result<String> {
    let fleet = "for a fleet, run it on a coordinator's machine, with its database.url and coordinator.key_file";
    if let Some(url) = &settings.database_url {
        return Ok(url.expose().to_owned());
    } else if !settings.servers.is_empty() {
        return Err(
            Error::settings("a key cannot be rotated through a server, as it never leaves its file").hint(fleet)
        );
    }
    let home = settings.home()?;
    if !home.database().exists() {
        return Err(
            Error::settings(format!("there is no state in {}, so no key to retire", home.0.display())).hint(fleet)
        );
    }
    home.check_writable()?;
    Ok(home.database_url())
}

fn render(Rotated { key, retired, resumed, signed }: &Rotated) -> String {
    let what = if *resumed { "Finished the rotation that was cut short" } else { "Rotated the key" };
    let runs = show::count(signed.runs, "run");
    let tokens = show::count(signed.tokens, "token");
    let rows = [["Current:".to_owned(), key.clone()], ["Retired:".to_owned(), retired.clone()]];
    format!("{what}; the new key has signed {runs} and {tokens}\n{}", show::table("  ", &rows))
}

impl From<RotationError> for Error {
    fn from(error: RotationError) -> Self {
        match error {
            RotationError::Store(error) => baton_coordinator::Error::Store(error).into(),
            RotationError::Unused | RotationError::OldSchema => Self::settings(error),
        }
    }
}
