//! The list of triggers: a row for each, then what needs a person, then what was passed over.

use baton_proto::{
    api::{Firing, PassedOver, TriggerView},
    text,
    trigger::{EventKind, On, Triggered},
};

use super::{count, headed_table, standing};

/// `--json` and the console have the others.
const MAX_PASSED_OVER: usize = 30;

pub fn list(triggers: &[TriggerView], passed_over: &[PassedOver]) -> String {
    let headings = ["NAME", "ON", "OWNER", "NEXT", "LAST", "FAILURES"];
    let mut shown = headed_table("", headings, triggers.iter().map(row).collect());
    if triggers.is_empty() {
        shown += "There are no triggers; add a plan that has `on` with `baton trigger add PLAN`\n";
    }
    for trigger in triggers {
        let name = text::line(&trigger.name);
        let error = trigger.last_run.as_ref().and_then(|last| last.error.as_ref());
        shown.extend(trigger.paused.as_ref().map(|pause| format!("\n{name} is paused: {}\n", text::line(&pause.why))));
        shown.extend(error.map(|error| format!("\n{name} could not start its last run: {}\n", text::line(error))));
    }
    if !passed_over.is_empty() {
        let rows = passed_over.iter().take(MAX_PASSED_OVER).map(|PassedOver { at, trigger, what, why, .. }| {
            [at.to_string(), text::line(trigger.as_deref().unwrap_or("-")), text::line(what), text::line(why)]
        });
        shown += "\nPassed over\n";
        shown += &headed_table("  ", ["WHEN", "TRIGGER", "WHAT", "WHY"], rows.collect());
    }
    if passed_over.len() > MAX_PASSED_OVER {
        shown += &format!("  and {} more; see --json\n", passed_over.len() - MAX_PASSED_OVER);
    }
    shown
}

/// A line for a run's status.
pub fn origin(Triggered { name, owner, event, actor, round, .. }: &Triggered) -> String {
    let cause = match event {
        EventKind::Schedule => "on its schedule",
        EventKind::Comment => "for a comment",
        EventKind::Label => "for a label",
        EventKind::ChecksFailed => "for failed checks",
        EventKind::Manual => "fired",
    };
    let actor = actor.as_ref().map(|actor| format!(" by {actor}")).unwrap_or_default();
    let round = round.map(|round| format!(", round {round}")).unwrap_or_default();
    text::line(&format!("Started by the trigger {name} of {owner}, {cause}{actor}{round}")) + "\n"
}

fn row(trigger: &TriggerView) -> [String; 6] {
    let next = match trigger.next_run {
        _ if trigger.paused.is_some() => "PAUSED".to_owned(),
        next => next.map(|time| time.to_string()).unwrap_or_default(),
    };
    [
        text::line(&trigger.name),
        text::line(&events(&trigger.on)),
        text::line(&trigger.owner),
        next,
        trigger.last_run.as_ref().map_or_else(|| "none".to_owned(), last_run),
        if trigger.failures == 0 { String::new() } else { count(trigger.failures, "failure") + " in a row" },
    ]
}

fn events(on: &On) -> String {
    let events = [
        on.schedule.as_ref().map(|on| format!("\"{}\" {}", on.cron, on.timezone)),
        on.comment.as_ref().map(|on| format!("comment {} at {}", on.command, on.connector)),
        on.label.as_ref().map(|on| format!("label {} at {}", on.name, on.connector)),
        on.checks_failed.as_ref().map(|on| format!("failed checks at {}", on.connector)),
    ];
    events.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn last_run(last: &Firing) -> String {
    match (&last.run, &last.summary) {
        (Some(run), Some(summary)) => format!("{run} {}", standing(summary)),
        // Its caveats are gone with it, so it must not read as a clean success.
        (Some(run), None) => format!("{run} removed by gc"),
        (None, _) => format!("NOT STARTED at {}", last.at),
    }
}
