//! Records, child runs and conditions.

mod approvals;
mod bundles;
mod campaign;
mod child_reruns;
mod children;
mod conditions;
mod examples;
mod plan_files;
mod planners;
mod records;
mod recovery;
mod sources;
mod telemetry;
mod views;
