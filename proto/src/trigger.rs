//! What starts a run with no person at a terminal.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
