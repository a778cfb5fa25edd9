//! Checks the keys that nodes and `defaults` share.

use std::collections::BTreeMap;

use baton_proto::{
    Amount, NodeId, Pool,
    plan::{Command, MIN_MEMORY_BYTES, Retries, Service, Template, globs},
};
use indexmap::IndexSet;

use crate::{
    check::CheckSettings,
    decode::{Either, Nullable, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::{BudgetFile, CommandFile, RetriesFile, SettingsFile},
    limits::{MAX_ARGUMENT_BYTES, MAX_LINE_BYTES},
    params::Params,
    sandbox,
    scalar::{Count, is_line},
};

/// A key of [`SettingsFile`]: absent, null, or a value.
pub(crate) type Setting<T> = Option<Positioned<Option<T>>>;

/// [`SettingsFile`], checked. The defaults are checked once, however many nodes take them.
#[derive(Default)]
pub(crate) struct CheckedSettings {
    pub setup: Setting<Command>,
    pub restore: Setting<Vec<Positioned<NodeId>>>,
    pub verify: Setting<CheckSettings>,
    pub writes: Setting<Vec<Template>>,
    pub locks: Setting<Vec<Template>>,
    pub retries: Setting<Retries>,
    pub timeout: Setting<u64>,
    pub env: Setting<BTreeMap<String, Option<Template>>>,
    pub image: Setting<String>,
    pub user: Setting<String>,
    pub workdir: Setting<String>,
    pub services: Setting<BTreeMap<String, Service>>,
    pub links: Setting<bool>,
    pub overlay: Setting<bool>,
    pub pool: Setting<Pool>,
    pub cpus: Setting<u32>,
    pub memory: Setting<u64>,
    pub secrets: Setting<Vec<String>>,
    pub network: Setting<Vec<String>>,
    pub budget: Setting<Amount>,
}

pub(crate) fn distinct<T: std::hash::Hash + Eq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<IndexSet<_>>().into_iter().collect()
}

fn setting<T, U>(key: &Option<Positioned<Nullable<T>>>, check: impl FnOnce(&T, Position) -> U) -> Setting<U> {
    key.as_ref().map(|key| Positioned { at: key.at, value: key.0.as_ref().map(|value| check(value, key.at)) })
}

pub(crate) fn check(file: &SettingsFile, params: &Params, report: &mut DiagnosticSink) -> CheckedSettings {
    CheckedSettings {
        setup: setting(&file.setup, |setup, at| command(setup, at, report)),
        restore: setting(&file.restore, |list, _| list.0.clone()),
        verify: setting(&file.verify, |file, at| CheckSettings::read(file, at, params, report)),
        writes: setting(&file.writes, |list, _| {
            list.0.iter().map(|entry| glob("writes", entry, params, report)).collect()
        }),
        locks: setting(&file.locks, |list, _| list.0.iter().map(|name| lock(name, params, report)).collect()),
        retries: setting(&file.retries, |file, _| retries(file, report)),
        timeout: setting(&file.timeout, |millis, _| millis.0),
        env: setting(&file.env, |env, _| {
            for (at, template) in env.0.iter().filter_map(|(_, value)| Some((value.at, value.0.as_ref()?))) {
                params.check_with_texts(template, at, MAX_ARGUMENT_BYTES, report);
            }
            env.0.iter().map(|(name, value)| (name.0.clone(), value.0.clone())).collect()
        }),
        image: setting(&file.image, |image, at| params.image(image, at, report)),
        user: setting(&file.user, |user, _| user.0.clone()),
        workdir: setting(&file.workdir, |path, at| sandbox::workdir(path, at, params, report)),
        services: setting(&file.services, |services, _| sandbox::services(services, params, report)),
        links: setting(&file.links, |flag, _| flag.0),
        overlay: setting(&file.overlay, |flag, _| flag.0),
        pool: setting(&file.pool, |pool, _| pool.clone()),
        cpus: setting(&file.cpus, |cpus, _| cpus.0),
        memory: setting(&file.memory, |bytes, at| {
            if bytes.0 < MIN_MEMORY_BYTES {
                report.error(at, "`memory` must be at least 16MiB");
            }
            bytes.0
        }),
        secrets: setting(&file.secrets, |list, _| distinct(list.0.iter().map(|name| name.0.clone()))),
        network: setting(&file.network, |list, _| distinct(list.0.iter().map(|host| host.0.clone()))),
        budget: setting(&file.budget, |file, at| budget(file, at, report)),
    }
}

pub(crate) fn command(file: &CommandFile, at: Position, report: &mut DiagnosticSink) -> Command {
    let (first, command) = match file {
        Either::Short(script) => (Some(script), Command::Script(script.0.clone())),
        Either::Long(list) => (
            list.0.first().map(|program| &program.value),
            Command::Argv(list.0.iter().map(|arg| arg.0.clone()).collect()),
        ),
    };
    if first.is_none_or(|first| first.0.trim().is_empty()) {
        report.hinted(at, "the command is empty", "write `true` for one that does nothing");
    }
    command
}

/// An entry of `key`, which is written as those of `writes` are.
pub(crate) fn glob(key: &str, entry: &Positioned<Template>, params: &Params, report: &mut DiagnosticSink) -> Template {
    if params.check(entry, entry.at, MAX_LINE_BYTES, report)
        && let Err(error) = params.with_placeholders(entry, |values| globs(entry, values))
    {
        report.error(entry.at, error.in_key(key));
    }
    entry.value.clone()
}

fn lock(name: &Positioned<Template>, params: &Params, report: &mut DiagnosticSink) -> Template {
    if params.preview(name, MAX_LINE_BYTES, report).is_some_and(|filled| !is_line(&filled, MAX_LINE_BYTES)) {
        report.error(name.at, "a lock's name must be one line, and not empty");
    }
    name.value.clone()
}

fn retries(file: &Either<Count, RetriesFile>, report: &mut DiagnosticSink) -> Retries {
    let (count, first, longest) = match file {
        Either::Short(count) => (count.0, None, None),
        Either::Long(long) => (long.count.0, long.backoff.as_ref(), long.max_backoff.as_ref()),
    };
    let backoff_ms = first.map_or(longest.map_or(1000, |longest| longest.0.min(1000)), |first| first.0);
    if let Some(longest) = longest.filter(|longest| longest.0 < backoff_ms) {
        report.error(longest.at, "`max_backoff` is shorter than `backoff`");
    }
    Retries { count, backoff_ms, max_backoff_ms: longest.map_or(backoff_ms.max(60_000), |longest| longest.0) }
}

pub(crate) fn budget(file: &BudgetFile, at: Position, report: &mut DiagnosticSink) -> Amount {
    let amount =
        Amount { tokens: file.tokens.as_ref().map(|tokens| tokens.0), micro_usd: file.usd.as_ref().map(|usd| usd.0) };
    if amount.is_unlimited() {
        report.error(at, "`budget` needs `usd` or `tokens`");
    }
    amount
}
