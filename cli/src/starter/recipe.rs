//! How one project installs its dependencies and runs its tests.

/// Where a container has the workspace. Tools want absolute paths, and `env` fills no variables.
pub const WORKSPACE: &str = "/baton/workspace";

pub struct Recipe {
    /// An image to build the agent's on.
    pub toolchain: &'static str,
    /// All that `install` reads.
    pub paths: Vec<String>,
    pub keep: Vec<String>,
    pub hosts: &'static [&'static str],
    pub install: String,
    pub env: Vec<(&'static str, String)>,
    pub check: String,
    pub report: &'static str,
    /// What could not be worked out from the project's files.
    pub fill_in: Vec<String>,
}
