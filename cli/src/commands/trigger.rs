//! `baton trigger add`, `list`, `pause`, `resume`, `fire` and `remove`.

use std::collections::BTreeSet;

use baton_proto::{
    Nonce,
    api::{AddedTrigger, FireTrigger, NewTrigger, TriggerView},
    text,
};
use clap::{Args, Subcommand};

use super::{
    Context, preflight,
    run::{PlanArgs, detach, once_each, pair},
    upload,
};
use crate::{
    error::{Exit, Kind, Result},
    output,
    plan_file::PlanUse,
    session::{Session, StateAccess},
    show,
};

#[derive(Subcommand)]
pub enum Trigger {
    /// Store a plan with `on` under its name, or replace the one that has that name
    Add {
        #[command(flatten)]
        plan: PlanArgs,
        /// Label each of its runs
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
    },
    /// List the triggers, with their next and last runs and what they have passed over
    List,
    /// Have a trigger pass over every event
    Pause(TriggerName),
    /// Have a paused trigger start runs again
    Resume(TriggerName),
    /// Start a trigger's run now, and print its id
    Fire {
        #[command(flatten)]
        trigger: TriggerName,
        /// Set one of the params that an event would fill
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        param: Vec<(String, String)>,
    },
    /// Remove a trigger. Its runs go on
    Remove(TriggerName),
}

#[derive(Args)]
pub struct TriggerName {
    /// The plan's name, as `baton trigger list` shows it
    #[arg(value_parser = trigger_name)]
    name: String,
}

/// A URL would drop a segment that is only dots, and so name another route.
fn trigger_name(text: &str) -> Result<String, &'static str> {
    if text.chars().all(|c| c == '.') { Err("give a name from `baton trigger list`") } else { Ok(text.to_owned()) }
}

pub(super) async fn trigger(cx: &mut Context, command: Trigger) -> Result<Exit> {
    let out = cx.out;
    let say = |view: &TriggerView, state: &str| {
        out.result(view, || format!("The trigger {} is {state}{}\n", text::line(&view.name), next_run(view)))
    };
    match command {
        Trigger::Add { plan, label } => add(cx, &plan, &label).await?,
        Trigger::List => list(cx).await?,
        Trigger::Pause(TriggerName { name }) => {
            let session = cx.session(StateAccess::Write).await?;
            say(&session.call(async |client| client.change_trigger(&name, "pause").await).await?, "paused")?;
        }
        Trigger::Resume(TriggerName { name }) => {
            let session = cx.session(StateAccess::Write).await?;
            say(&session.call(async |client| client.change_trigger(&name, "resume").await).await?, "active")?;
            note_if_unserved(session);
        }
        Trigger::Remove(TriggerName { name }) => {
            let session = cx.session(StateAccess::Write).await?;
            let removed = session.call(async |client| client.remove_trigger(&name).await).await?;
            say(&TriggerView { next_run: None, ..removed }, "removed")?;
        }
        Trigger::Fire { trigger: TriggerName { name }, param } => {
            let idempotency_key = Some(Nonce(baton_backends::random()).hex());
            let request = FireTrigger { params: once_each("--param", &param)?, idempotency_key };
            let session = cx.session(StateAccess::Write).await?;
            let run = session.call(async |client| client.fire_trigger(&name, &request).await).await?.id;
            crate::links::run(session, &run);
            return detach(session, &run, out).await;
        }
    }
    Ok(Exit::Success)
}

async fn add(cx: &mut Context, args: &PlanArgs, labels: &[(String, String)]) -> Result<()> {
    let out = cx.out;
    let plan = args.load(PlanUse::Trigger)?;
    let labels = once_each("--label", labels)?;
    let found_locally = preflight::check_locally(cx, &plan)?;
    let new = NewTrigger {
        name: Some(plan.parsed.plan.name.clone()),
        plan: plan.text.clone(),
        params: once_each("--param", &args.param)?,
        image: args.image.clone(),
        files: upload::files(cx, &plan, StateAccess::Write).await?,
        labels,
    };
    let session = cx.session(StateAccess::Write).await?;
    let added = session.call(async |client| client.add_trigger(&new).await).await?;
    if found_locally.is_none() {
        plan.warn(&added.warnings);
    }
    let AddedTrigger { trigger, replaced, takes_deliveries, unknown_connectors, .. } = &added;
    let verb = if *replaced { "Replaced" } else { "Added" };
    out.result(&added, || format!("{verb} the trigger {}{}\n", text::line(&trigger.name), next_run(trigger)))?;
    if let Some(pause) = &trigger.paused {
        output::warn(format_args!("it stays paused: {}", text::line(&pause.why)));
    }
    let is_unserved = note_if_unserved(session);
    let sources = trigger.on.kinds().filter_map(|kind| trigger.on.source(kind));
    let connectors: BTreeSet<_> = sources.map(|(connector, _)| connector).collect();
    // With no `serve`, the answer came from a process that has no worker and takes no deliveries.
    let settings = cx.settings()?;
    let has_secret = if is_unserved { settings.delivery_secret.is_some() } else { *takes_deliveries };
    for name in unknown_connectors.iter().filter(|name| !is_unserved || settings.connectors.get(name).is_none()) {
        let name = text::line(name);
        output::warn(format_args!("no worker has a forge connector named `{name}`; check the name in `on`"));
    }
    if !connectors.is_empty() && !has_secret {
        output::warn("the coordinator has no coordinator.delivery_secret, so no event of a forge reaches it");
    }
    for connector in connectors {
        let path = format!("/hooks/{}", text::line(connector));
        output::note(format_args!(
            "the forge's webhook must send JSON to {path}, signed with coordinator.delivery_secret"
        ));
    }
    Ok(())
}

async fn list(cx: &mut Context) -> Result<()> {
    let out = cx.out;
    let (triggers, passed_over) = match cx.session(StateAccess::Read).await {
        // There is no local state yet.
        Err(error) if error.kind == Kind::NotFound => Default::default(),
        session => {
            let session = session?;
            let found =
                session.call(async |client| Ok((client.triggers().await?, client.passed_over().await?))).await?;
            if !found.0.is_empty() {
                note_if_unserved(session);
            }
            found
        }
    };
    out.result(&triggers, || show::triggers::list(&triggers, &passed_over))
}

fn next_run(trigger: &TriggerView) -> String {
    trigger.next_run.map(|time| format!("; its next run is at {time}")).unwrap_or_default()
}

fn note_if_unserved(session: &Session) -> bool {
    let is_unserved = session.is_local() && !session.holder().is_some_and(|holder| holder.serves);
    if is_unserved {
        output::note("triggers start runs only while `baton serve` is running, and it is not");
    }
    is_unserved
}
