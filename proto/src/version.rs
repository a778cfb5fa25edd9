//! The version of a run's log, which selects its rules, and the level of a worker.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A run keeps the version of its first line for ever.
///
/// Whatever a replay must reproduce is chosen by a `match` on this, so a new version forces a decision at each one:
/// retries (`run::retry`), limits (`run::limits`), the definition's hash (`run::definition`), items ([`crate::items`])
/// and templates ([`crate::plan::Template`]).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub enum Version {
    V1 = 1,
    V2 = 2,
}

impl Version {
    /// The version that new runs write.
    pub const CURRENT: Self = Self::V2;

    pub(crate) fn first() -> Self {
        Self::V1
    }

    pub(crate) fn is_first(&self) -> bool {
        *self == Self::V1
    }
}

/// A version that this Baton has no rules for. That is no sign of damage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the log has version {0}, and this Baton supports versions 1 to {current}; use a newer Baton", current = Version::CURRENT)]
pub struct UnsupportedVersion(pub u32);

impl TryFrom<u32> for Version {
    type Error = UnsupportedVersion;

    fn try_from(number: u32) -> Result<Self, UnsupportedVersion> {
        match number {
            1 => Ok(Self::V1),
            2 => Ok(Self::V2),
            other => Err(UnsupportedVersion(other)),
        }
    }
}

impl From<Version> for u32 {
    fn from(version: Version) -> Self {
        version as u32
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u32::from(*self).fmt(f)
    }
}

/// Which tasks a worker understands. A worker of a higher level understands all that a lower one does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Level(pub u32);

impl Level {
    /// The level of a worker that declares none.
    pub const RELEASED: Self = Self(1);
    /// The level of this Baton's workers.
    pub const CURRENT: Self = Self(2);

    /// The lowest level that reads tasks of this version.
    pub fn reading(version: Version) -> Self {
        match version {
            Version::V1 => Self(1),
            Version::V2 => Self(2),
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
