//! Resolves a plan's `on`, and checks what a plan needs in order to be a trigger.

use baton_proto::{
    text::quoted,
    trigger::{On, OnChecksFailed, OnComment, OnLabel, OnSchedule},
};

use crate::{
    decode::{List, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::PlanDocument,
    keys::Keys as _,
    on_file::{ChecksFailedFile, CommentFile, LabelFile, ScheduleFile},
    reading::Reading,
    scalar::{Login, RepositoryPattern},
    schedule::{Schedule, ScheduleError},
    source::WrittenSource,
};

const DEFAULT_MAX_ROUNDS: u32 = 2;
const MAX_NAME_BYTES: usize = 128;

pub(crate) fn read_on(file: &PlanDocument, reading: &Reading<'_>, report: &mut DiagnosticSink) -> Option<On> {
    let Some(on) = &file.on else {
        if reading.options.is_trigger {
            let hint = r#"add one, such as `on: {schedule: {cron: "0 3 * * *"}}`"#;
            report.hinted(Position::START, "the plan has no `on`, so nothing would start it", hint);
        }
        return None;
    };
    if on.given().next().is_none() {
        report.hinted(on.at, "`on` is empty", "give it `schedule`, `comment`, `label` or `checks_failed`");
    }
    let (at, name) = file.name.as_ref().map_or((Position::START, &reading.options.name), |name| (name.at, &name.0));
    // A URL drops a segment that is only dots.
    if reading.options.is_trigger && (name.len() > MAX_NAME_BYTES || name.chars().all(|c| c == '.')) {
        let hint = format!("give the plan a `name` of up to {MAX_NAME_BYTES} bytes");
        report.hinted(at, format!("{} cannot name a trigger", quoted(name)), hint);
    }
    Some(On {
        schedule: on.schedule.as_ref().map(|file| schedule(file, report)),
        comment: on.comment.as_ref().map(|file| comment(file, report)),
        label: on.label.as_ref().map(|file| label(file, report)),
        checks_failed: on.checks_failed.as_ref().map(|file| checks_failed(file, report)),
    })
}

/// Only the submitter can read a folder or a `git` source, so a trigger would run on the same old files for ever.
pub(crate) fn check_source(
    file: &PlanDocument,
    source: &WrittenSource,
    reading: &Reading<'_>,
    report: &mut DiagnosticSink,
) {
    const MESSAGE: &str = "a trigger cannot read a folder or `git` anew for each run";
    const HINT: &str = "have a worker fetch it, with `source: {connector: NAME}`";
    let Some(written) = file.source.as_ref().filter(|_| file.on.is_some()) else { return };
    match source {
        WrittenSource::Sealed(_) if reading.options.is_trigger => report.hinted(written.at, MESSAGE, HINT),
        WrittenSource::Sealed(_) if !reading.is_child() => report.warn(written.at, MESSAGE, HINT),
        _ => {}
    }
}

fn schedule(file: &ScheduleFile, report: &mut DiagnosticSink) -> OnSchedule {
    let timezone = file.timezone.as_ref().map_or("UTC", |name| &name.0).to_owned();
    let written = OnSchedule { cron: file.cron.0.clone(), timezone };
    if let Err(error) = Schedule::new(&written) {
        let zone = file.timezone.as_ref().filter(|_| matches!(error, ScheduleError::Zone(_)));
        report.error(zone.map_or(file.cron.at, |zone| zone.at), error.to_string());
    }
    written
}

fn comment(file: &CommentFile, report: &mut DiagnosticSink) -> OnComment {
    OnComment {
        connector: file.connector.0.clone(),
        repos: repos(&file.repos, report),
        command: file.command.0.clone(),
        actors: actors(&file.actors, report),
    }
}

fn label(file: &LabelFile, report: &mut DiagnosticSink) -> OnLabel {
    OnLabel {
        connector: file.connector.0.clone(),
        repos: repos(&file.repos, report),
        name: file.name.0.clone(),
        actors: actors(&file.actors, report),
    }
}

fn checks_failed(file: &ChecksFailedFile, report: &mut DiagnosticSink) -> OnChecksFailed {
    if let Some(rounds) = file.max_rounds.as_ref().filter(|rounds| rounds.0 == 0) {
        report.hinted(rounds.at, "with no round, no run ever starts", "give it one, or remove `checks_failed`");
    }
    OnChecksFailed {
        connector: file.connector.0.clone(),
        repos: repos(&file.repos, report),
        max_rounds: file.max_rounds.as_ref().map_or(DEFAULT_MAX_ROUNDS, |rounds| rounds.0),
    }
}

fn repos(list: &Positioned<List<RepositoryPattern>>, report: &mut DiagnosticSink) -> Vec<String> {
    if list.0.is_empty() {
        report.hinted(list.at, "`repos` is empty", r#"name one, or several as in ["acme/*"]"#);
    }
    list.0.iter().map(|pattern| pattern.0.clone()).collect()
}

fn actors(list: &Positioned<List<Login>>, report: &mut DiagnosticSink) -> Vec<String> {
    if list.0.is_empty() {
        report.hinted(list.at, "`actors` is empty", "list the login of each person who may start a run");
    }
    list.0.iter().map(|login| login.0.clone()).collect()
}

#[cfg(test)]
mod tests;
