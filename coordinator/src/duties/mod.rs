//! The work that only the leader does, beside the engine and never in its way.

mod anchors;
mod deliveries;
mod failing_triggers;
mod lifecycle;
mod schedules;
mod webhook;
mod webhook_error;

pub use anchors::{AnchorDuty, Anchoring};
pub use deliveries::DeliveryDuty;
pub use failing_triggers::FailingTriggersDuty;
pub use lifecycle::{Duties, Wakeup};
pub use schedules::ScheduleDuty;
pub use webhook::{Webhook, WebhookDuty, WebhookFormat, WebhookSettingError};
