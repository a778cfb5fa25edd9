//! File trees as git objects, and the sources that they come from. Internal to Baton.

pub mod git;
pub mod source;
