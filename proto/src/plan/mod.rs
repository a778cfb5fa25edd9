//! A resolved plan, as a run's log holds it. The crate `baton-plan` reads the files that users write.

mod model;
mod template;
mod writes;

pub use model::*;
pub use template::{Template, Values, param_variable};
pub use writes::{BadGlob, Writes, globs};
