//! Why a single value in a plan's file is refused.

use baton_proto::{BadId, NodeId, text::quoted};

use crate::{limits::MAX_ARGUMENT_BYTES, variables::braced};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScalarError {
    #[error("{} is not {what}: use {rule}", quoted(text))]
    Invalid { text: String, what: &'static str, rule: &'static str },
    #[error("{} is not known: use {}", quoted(text), choices.join(" or "))]
    UnknownChoice { text: String, choices: &'static [&'static str] },
    #[error("{} is not filled here: write the value", braced(.0))]
    Unfilled(String),
    #[error("{} is not filled here, where a value could act as code: {instead}", braced(variable))]
    UnfilledInCode { variable: String, instead: String },
    #[error(
        "{} is not filled here: give a script the value through `env`, or a child plan through `params`",
        braced(.0)
    )]
    UnfilledField(String),
    #[error("the text is longer than the limit of {MAX_ARGUMENT_BYTES} bytes")]
    TooLong,
    #[error(transparent)]
    Id(#[from] BadId),
    #[error("a plan cannot name one item of a `for_each`; use `{0}`")]
    NamesItem(NodeId),
    #[error(
        "{} names no product: use NODE.patch, NODE.handoff, NODE.evidence, NODE.log, NODE.results or \
         NODE.outputs/PATH",
        quoted(.0)
    )]
    NoProduct(String),
    #[error("version {0} is unsupported: this Baton reads 1 and 2, so upgrade it")]
    NewerVersion(u64),
}
