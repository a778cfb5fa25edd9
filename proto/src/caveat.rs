//! What makes a success weaker than it looks.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::NodeId;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Caveat {
    pub code: CaveatCode,
    /// Null if the caveat is about the whole run, or sums up many nodes.
    pub node: Option<NodeId>,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaveatCode {
    // The work.
    NoChange,
    NoItems,
    LeftOut,
    NoHandoff,
    FailureAllowed,
    HarnessChanged,
    NotShipped,
    // The check.
    NoCheck,
    CheckFailed,
    AgentChoseCheck,
    CheckSawMore,
    TestsExcused,
    NoBaseline,
    Flaky,
    ImageCopy,
    NotIsolated,
    // The decision.
    Unapproved,
    SelfApproved,
    ApproverUnproven,
    RejectedBefore,
    StaleSource,
    Rebased,
    Fixture,
}

/// The text lists the codes that there are.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct UnknownCaveat(#[from] serde_json::Error);

impl FromStr for CaveatCode {
    type Err = UnknownCaveat;

    fn from_str(text: &str) -> Result<Self, UnknownCaveat> {
        Ok(serde_json::from_value(text.into())?)
    }
}

impl fmt::Display for CaveatCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = self.node.as_ref().map(|node| format!(" ({node})")).unwrap_or_default();
        write!(f, "{}{node}: {}", self.code, crate::text::line(&self.message))
    }
}
