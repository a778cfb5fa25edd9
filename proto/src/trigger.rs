//! What starts a run with no person at a terminal.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::effect::check_repo;

/// The parameters that an event may fill.
pub const EVENT_PARAMS: [&str; 9] = ["event", "repo", "rev", "branch", "number", "title", "body", "comment", "actor"];
/// Those of them that hold a stranger's words.
pub const TEXT_PARAMS: [&str; 3] = ["title", "body", "comment"];

/// The trigger that started a run. The run's submitter is the trigger's owner.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Triggered {
    pub name: String,
    pub owner: String,
    pub event: EventKind,
    /// Who caused the event: a login on the forge, or whoever fired the trigger by hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// Names the tick, the delivery or the commit. A trigger starts one run for each.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub occasion: String,
    /// For `checks_failed`: which run this is for the branch, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
}

impl Triggered {
    /// The token that fired the trigger by hand, and so submitted the run as much as the owner did.
    pub fn fired_by(&self) -> Option<&str> {
        self.actor.as_deref().filter(|_| self.event == EventKind::Manual)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Schedule,
    Comment,
    Label,
    ChecksFailed,
    Manual,
}

impl EventKind {
    /// Whether every event of this kind has a value for the parameter.
    pub fn fills(self, param: &str) -> bool {
        let filled: &[&str] = match self {
            Self::Schedule => &["event"],
            Self::Manual => &["event", "actor"],
            Self::Comment => &EVENT_PARAMS,
            Self::Label => &["event", "repo", "rev", "branch", "number", "title", "body", "actor"],
            Self::ChecksFailed => &["event", "repo", "rev", "branch", "title", "body"],
        };
        filled.contains(&param)
    }

    /// Whether its value also takes the place of a default. An issue has no branch of its own, and only offers the
    /// repository's.
    pub fn overrides(self, param: &str) -> bool {
        self.fills(param) && !(matches!(self, Self::Comment | Self::Label) && matches!(param, "rev" | "branch"))
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Schedule => "schedule",
            Self::Comment => "comment",
            Self::Label => "label",
            Self::ChecksFailed => "checks_failed",
            Self::Manual => "manual",
        })
    }
}

/// A plan's `on`, with its defaults filled in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct On {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<OnSchedule>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<OnComment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<OnLabel>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks_failed: Option<OnChecksFailed>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OnSchedule {
    pub cron: String,
    pub timezone: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OnComment {
    pub connector: String,
    pub repos: Vec<String>,
    pub command: String,
    pub actors: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OnLabel {
    pub connector: String,
    pub repos: Vec<String>,
    pub name: String,
    pub actors: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OnChecksFailed {
    pub connector: String,
    pub repos: Vec<String>,
    pub max_rounds: u32,
}

impl On {
    pub fn kinds(&self) -> impl Iterator<Item = EventKind> + Clone + use<> {
        let Self { schedule, comment, label, checks_failed } = self;
        let kinds = [
            schedule.as_ref().map(|_| EventKind::Schedule),
            comment.as_ref().map(|_| EventKind::Comment),
            label.as_ref().map(|_| EventKind::Label),
            checks_failed.as_ref().map(|_| EventKind::ChecksFailed),
        ];
        kinds.into_iter().flatten()
    }

    /// The connector and the `repos` that it listens to for this kind of event.
    pub fn source(&self, kind: EventKind) -> Option<(&str, &[String])> {
        match kind {
            EventKind::Comment => self.comment.as_ref().map(|on| (&*on.connector, &*on.repos)),
            EventKind::Label => self.label.as_ref().map(|on| (&*on.connector, &*on.repos)),
            EventKind::ChecksFailed => self.checks_failed.as_ref().map(|on| (&*on.connector, &*on.repos)),
            EventKind::Schedule | EventKind::Manual => None,
        }
    }
}

/// As on a forge, the case of a name does not count.
pub fn is_among_repos(patterns: &[String], repo: &str) -> bool {
    let patterns: Vec<_> = patterns.iter().map(|pattern| pattern.to_ascii_lowercase()).collect();
    check_repo("", Some(&patterns), Some(&repo.to_ascii_lowercase())).is_ok()
}

/// Whether this is an account's name on a forge. That of a GitHub App ends in `[bot]`.
pub fn is_login(text: &str) -> bool {
    let name = text.strip_suffix("[bot]").unwrap_or(text);
    (1..=100).contains(&name.len())
        && !name.starts_with(['-', '.'])
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
