//! File trees as git objects, and the sources that they come from.
//!
//! This crate is internal to Baton, and has no stable interface.

pub mod checkout;
pub mod clone;
pub mod git;
pub mod source;
