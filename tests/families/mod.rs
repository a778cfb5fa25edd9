//! Records, child runs and conditions.

mod bundles;
mod campaign;
mod conditions;
mod examples;
mod plan_files;
mod planners;
mod records;
mod sources;
