//! Records, child runs and conditions.

mod campaign;
mod conditions;
mod planners;
mod records;
mod sources;
