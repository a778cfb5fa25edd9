//! The ways in which a coordinator can run.

/// Why the attempts of a local run are lost when another process takes the run over.
pub const PROCESS_ENDED: &str = "the process that ran it ended";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// One of several coordinators. The one that leads drives every run.
    Fleet,
    /// The only holder of local state, with its worker in the same process. It drives every run.
    Serve,
    /// Like `Serve`, but it drives only the runs that are submitted, resumed, cancelled or decided through it.
    OnRequest,
    /// Has no engine, so it is safe beside the process that holds the state.
    ReadOnly,
}
