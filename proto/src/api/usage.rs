//! Totals of the use of models, over many runs.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{RunId, Time, Usage};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// An attempt counts if it ended at or after this time.
    pub since: Time,
    /// When the totals were taken.
    pub until: Time,
    /// `model`, `plan` or `label:KEY`.
    pub by: String,
    pub total: UsageTotal,
    /// The highest cost first.
    pub groups: Vec<UsageGroup>,
    /// Runs that are going on. An attempt counts only once it has ended.
    pub running_runs: u64,
    /// Runs of which the totals may lack a part, because what is stored of them cannot be read.
    pub unreadable_runs: Vec<RunId>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UsageTotal {
    /// The runs that used a model, or may have.
    pub runs: u64,
    /// Of all four kinds together.
    pub tokens: u64,
    pub usage: Usage,
    /// Attempts of agents whose worker was lost. Nobody knows what they used.
    pub lost_attempts: u64,
    /// False if `usage.micro_usd` is only a lower bound.
    pub cost_known: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UsageGroup {
    /// Null for a model that is not known, and for runs without the label.
    pub key: Option<String>,
    #[serde(flatten)]
    pub total: UsageTotal,
    /// The days on which something was metered, oldest first.
    pub days: Vec<UsageDay>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UsageDay {
    /// Its midnight, in UTC.
    pub day: Time,
    pub tokens: u64,
    pub micro_usd: u64,
}

/// What the totals are grouped by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UsageKey {
    Model,
    Plan,
    Label(String),
}

#[derive(Debug, thiserror::Error)]
#[error("group by `model`, `plan` or `label:KEY`, such as label:team")]
pub struct BadUsageKey;

impl FromStr for UsageKey {
    type Err = BadUsageKey;

    fn from_str(text: &str) -> Result<Self, BadUsageKey> {
        match (text, text.strip_prefix("label:")) {
            ("model", _) => Ok(Self::Model),
            ("plan", _) => Ok(Self::Plan),
            (_, Some(key)) if !key.is_empty() && !key.contains('=') => Ok(Self::Label(key.to_owned())),
            _ => Err(BadUsageKey),
        }
    }
}

impl fmt::Display for UsageKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Model => f.write_str("model"),
            Self::Plan => f.write_str("plan"),
            Self::Label(key) => write!(f, "label:{key}"),
        }
    }
}

/// Where a period starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Since {
    Ago(Duration),
    At(Time),
}

#[derive(Debug, thiserror::Error)]
#[error("give a time with its unit, such as 7d or 12h, or a date in UTC, such as 2026-01-31 or 2026-01-31T09:00:00Z")]
pub struct BadSince;

impl Since {
    pub fn start(self, now: Time) -> Time {
        match self {
            Self::Ago(span) => now.before(span),
            Self::At(time) => time,
        }
    }
}

impl FromStr for Since {
    type Err = BadSince;

    fn from_str(text: &str) -> Result<Self, BadSince> {
        let moment = humantime::parse_rfc3339(text).or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")));
        let span = humantime::parse_duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic));
        moment.ok().map(|time| Self::At(time.into())).or(span.map(Self::Ago)).ok_or(BadSince)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_starts_a_while_ago_or_at_a_date() {
        let start = |text: &str| text.parse::<Since>().ok().map(|since| since.start(Time(10_000)).0);
        assert_eq!(
            ["4s", "9y", "1970-01-02", "1970-01-01T00:00:07Z"].map(start),
            [6000, 0, 86_400_000, 7000].map(Some)
        );
        assert_eq!(["", "7", "0", "-1d", "week", "2026-13-01", "31/01/2026"].map(start), [None; 7]);
    }
}
