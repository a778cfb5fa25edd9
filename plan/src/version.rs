//! A plan's `version`, which selects only defaults.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PlanVersion {
    V1 = 1,
    V2 = 2,
}

impl PlanVersion {
    /// Whether a sandbox is as its image's authors and the project meant it, with nothing of Baton's in the workspace.
    pub fn keeps_workspace_plain(self) -> bool {
        match self {
            Self::V1 => false,
            Self::V2 => true,
        }
    }

    /// Whether work that was not done, or not tested, fails unless the plan says otherwise.
    pub fn has_gates(self) -> bool {
        match self {
            Self::V1 => false,
            Self::V2 => true,
        }
    }
}
