//! Records, child runs and conditions.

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
