//! `baton workers`.

use baton_proto::{
    Level, Pool,
    abilities::{Abilities, Capacity},
    api::WorkerView,
    text,
};

use super::Context;
use crate::{
    error::{Exit, Kind, Result},
    output,
    session::StateAccess,
    show,
};

pub(super) async fn workers(cx: &mut Context) -> Result<Exit> {
    let out = cx.out;
    let mut workers = match cx.session(StateAccess::Read).await {
        // There is no local state yet.
        Err(error) if error.kind == Kind::NotFound => Vec::new(),
        session => session?.call(async |client| client.info().await).await?.workers,
    };
    workers.sort_by(|a, b| a.name.cmp(&b.name));
    let heading =
        ["NAME", "POOLS", "SLOTS", "RUNNING", "VERSION", "LAST CONTACT", "STATE", "ABILITIES"].map(str::to_owned);
    let rows: Vec<_> = [heading].into_iter().chain(workers.iter().map(row)).collect();
    out.result(&workers, || show::table("", &rows))?;
    workers.iter().flat_map(troubles).for_each(output::note);
    if workers.is_empty() {
        output::note("no worker has been heard from lately");
    }
    Ok(Exit::Success)
}

fn row(worker: &WorkerView) -> [String; 8] {
    [
        text::line(&worker.name),
        worker.pools.iter().map(Pool::as_str).collect::<Vec<_>>().join(","),
        worker.slots.to_string(),
        worker.running.to_string(),
        text::line(&worker.version),
        worker.last_contact.to_string(),
        state(worker).to_owned(),
        worker.abilities.as_ref().map_or_else(|| format!("level {}; declares nothing", Level::RELEASED), abilities),
    ]
}

fn state(worker: &WorkerView) -> &'static str {
    match worker {
        WorkerView { draining: true, .. } => "draining",
        WorkerView { resting: Some(_), .. } => "resting",
        _ => "ready",
    }
}

fn abilities(abilities: &Abilities) -> String {
    let Abilities {
        level,
        engine,
        capacity,
        host_commands,
        host_agents,
        secrets,
        hosts,
        connectors,
        writes,
        repos,
        forges: _,
        models,
        faults: _,
    } = abilities;
    let runs = [(engine, "containers"), (host_commands, "host commands"), (host_agents, "host agents")];
    let lists: [(&str, Vec<String>); 7] = [
        ("runs", runs.iter().filter(|(can, _)| **can).map(|(_, what)| (*what).to_owned()).collect()),
        ("secrets", secrets.iter().cloned().collect()),
        ("hosts", hosts.iter().cloned().map(String::from).collect()),
        ("connectors", connectors.iter().cloned().collect()),
        ("writes through", writes.keys().cloned().collect()),
        ("repos", repos.iter().flat_map(|(name, repos)| repos.iter().map(move |it| format!("{name}:{it}"))).collect()),
        ("models", models.iter().cloned().collect()),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let lists: String = lists.map(|(label, names)| format!("; {label} {}", text::some_of(names.into_iter()))).collect();
    let capacity = capacity.map(|Capacity { total, per_node }| match per_node == total {
        true => format!("; has {total}"),
        false => format!("; has {total}, and for one node {per_node}"),
    });
    text::line(&format!("level {level}{lists}{}", capacity.unwrap_or_default()))
}

/// A line for the worker's rest, and one for each thing that it has and cannot use.
fn troubles(worker: &WorkerView) -> impl Iterator<Item = String> {
    let rest = worker
        .resting
        .iter()
        .map(|rest| format!("rests for {} s after {} faults in a row: {}", rest.seconds, rest.faults, rest.error));
    let faults = worker.abilities.iter().flat_map(|abilities| &abilities.faults);
    let faults = faults.map(|(what, why)| format!("has no {what}: {why}"));
    rest.chain(faults).map(|trouble| text::line(&format!("{} {trouble}", worker.name)))
}
