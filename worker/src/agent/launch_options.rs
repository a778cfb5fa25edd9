//! The addresses, key and options with which an agent's program is started.

/// Whether an agent does the node's work, or judges it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assignment {
    Work,
    Review,
}

/// What connects a program to the worker.
pub(crate) struct LaunchOptions<'a> {
    pub gateway: &'a str,
    pub mcp: &'a str,
    /// The gateway's placeholder, never the real key.
    pub key: &'a str,
    pub model: Option<&'a str>,
    pub has_oauth_token: bool,
    pub assignment: Assignment,
    /// Whether the program runs in a container.
    pub is_confined: bool,
}
