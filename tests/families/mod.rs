//! Records, child runs and conditions.

mod campaign;
mod conditions;
mod examples;
mod planners;
mod records;
mod sources;
