//! What the HTTP API sends and takes. Nothing else in this crate depends on it.

mod account;
mod approval;
mod assessments;
mod bodies;
mod children;
mod patch;
mod sandbox;
mod test_list;
#[cfg(test)]
mod tests;
mod triggers;
mod usage;
mod view;
mod waits;

pub use approval::{Approval, PushSummary, PushedPatch};
pub use assessments::{Assessment, AssessmentKind, GroupTests, NodeGroup, Tone};
pub use bodies::*;
pub use children::{ChildFilter, ChildRow, ChildState, ChildTotals};
pub use patch::{BadPatch, ChangedFile, ChangedFiles, FileMark, PatchReader};
pub use sandbox::NodeSandbox;
pub use test_list::{TestBlobs, TestComparison, TestList, TestPage, TestRemark, TestRow};
pub use triggers::{
    AddedTrigger, DeliveryReceipt, FireTrigger, Firing, NewTrigger, PassReason, PassedOver, TriggerPause, TriggerView,
};
pub use usage::{BadSince, BadUsageKey, Since, UsageDay, UsageGroup, UsageKey, UsageReport, UsageTotal};
pub use waits::{Wait, Waits};

pub use crate::{NodeStatus, RunStatus, Verb, WaitReason, run::AttemptView};
