//! Records, child runs and conditions.

mod conditions;
mod planners;
mod records;
