//! Triggers as the API takes and shows them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::RunSummary;
use crate::{
    Diagnostic, RunId, RunStatus, Time,
    plan::PlanFile,
    trigger::{EventKind, On},
};

/// A plan with `on`, to store under its name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTrigger {
    /// The plan file's text.
    pub plan: String,
    /// The trigger's name if the plan has none.
    #[serde(default)]
    pub name: Option<String>,
    /// Values for the parameters that an event does not fill.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// Takes the place of the plan's `defaults.image`.
    #[serde(default)]
    pub image: Option<String>,
    /// As in a run's submission. Upload the blobs first.
    #[serde(default)]
    pub files: BTreeMap<String, PlanFile>,
    /// For each run, which also gets the label `trigger`.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AddedTrigger {
    #[serde(flatten)]
    pub trigger: TriggerView,
    /// A trigger had this name before.
    pub replaced: bool,
    /// Whether this coordinator listens to forges. It does not without `coordinator.delivery_secret`.
    pub takes_deliveries: bool,
    /// The connectors in `on` that no worker has as a forge at this moment.
    pub unknown_connectors: BTreeSet<String>,
    /// What the workers' connectors may not be able to do.
    pub warnings: Vec<Diagnostic>,
}

/// Starts a trigger's run by hand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FireTrigger {
    /// Values for the parameters that an event would fill.
    pub params: BTreeMap<String, String>,
    /// The same key gives the first run again.
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TriggerView {
    pub name: String,
    /// The token that added it last.
    pub owner: String,
    pub on: On,
    pub paused: Option<TriggerPause>,
    /// The schedule's next tick. Null with no schedule, and while the trigger is paused.
    pub next_run: Option<Time>,
    pub last_run: Option<Firing>,
    /// How many runs have failed, or failed to start, since the last one that succeeded.
    pub failures: u64,
    /// The latest few of each reason, newest first.
    pub passed_over: Vec<PassedOver>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TriggerPause {
    /// Null if no person paused it: its owner's token has ended, or its stored row was changed.
    pub by: Option<String>,
    /// A sentence.
    pub why: String,
}

/// One event that a trigger acted on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Firing {
    pub at: Time,
    pub event: EventKind,
    /// `failed` too if the run could not start.
    pub status: RunStatus,
    /// Null if the run could not start.
    pub run: Option<RunId>,
    /// The run with its caveats, until gc removes it.
    pub summary: Option<RunSummary>,
    /// Why the run could not start.
    pub error: Option<String>,
}

/// A delivery or a tick that started no run. Its texts come from outside.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PassedOver {
    pub at: Time,
    /// Null if no trigger listens for it.
    pub trigger: Option<String>,
    /// The forge's id of the delivery. Null for a tick.
    pub delivery: Option<String>,
    /// What happened, such as "comment on acme/app#12 by ana".
    pub what: String,
    pub reason: PassReason,
    /// The reason, in a sentence.
    pub why: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PassReason {
    /// No trigger listens for this event of this connector.
    NoTrigger,
    Malformed,
    Repeated,
    Paused,
    OtherRepo,
    /// The comment was edited or deleted.
    NotNew,
    /// Baton wrote the comment or the status.
    Own,
    NoCommand,
    OtherLabel,
    UnlistedActor,
    Fork,
    /// The pull request is closed.
    Closed,
    /// A name in it could be taken for more than a name.
    UnsafeValue,
    /// Baton did not push the commit.
    OtherCommit,
    NotTip,
    ChecksRunning,
    ChecksPassed,
    MaxRounds,
    /// A worker or the forge has not answered yet, and it is tried again.
    Delayed,
    /// The run could not start, which counts as a failure.
    NotStarted,
}

/// The answer to a forge.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DeliveryReceipt {
    /// It is stored, and the leader holds it against the triggers.
    pub accepted: bool,
    /// Why it was not.
    pub why: Option<String>,
}
