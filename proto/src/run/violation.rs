//! Why an event is not legal.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// An input or a start tree is not the product that the plan binds. The event is legal otherwise.
    #[error("{0}")]
    Binding(String),
    #[error("{0}")]
    Rule(String),
}

macro_rules! broken {
    ($($message:tt)*) => { Err($crate::run::Violation::Rule(format!($($message)*))) };
}

macro_rules! require {
    ($holds:expr, $($message:tt)*) => { if !$holds { return broken!($($message)*); } };
}

pub(super) use {broken, require};
