//! Graphs of `run` nodes, from the plan to the verified bundle.

mod abilities;
mod api;
mod apply;
mod capacity;
mod commands;
mod crashes;
mod damage;
mod disk;
mod downloads;
mod engines;
mod example;
mod failures;
mod fleet;
mod golden;
mod golden_events;
mod history;
mod install;
mod local;
mod nodes;
mod patches;
mod plans;
mod proof;
mod pulls;
mod readers;
