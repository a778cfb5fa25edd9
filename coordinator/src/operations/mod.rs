//! What can be asked of a coordinator, by the API or by any other part. Nothing here knows of HTTP.

mod gc;
mod removal_lock;
mod rerun;
mod submit;

pub use gc::{Collector, GcError};
pub use removal_lock::RemovalLock;
pub use rerun::{RerunError, Rerunner};
pub use submit::{SubmitError, Submitter};
