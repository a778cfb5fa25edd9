//! What it takes to make a node's sandbox again.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Outcome, Task};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct NodeSandbox {
    /// The node as the log defines it, with its manifest, the plan's parameters and the source.
    #[schema(value_type = Object)]
    pub task: Task,
    /// What its latest sealed attempt left, as the log has it.
    #[schema(value_type = Option<Object>)]
    pub outcome: Option<Outcome>,
}
