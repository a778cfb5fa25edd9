//! The README, the tutorial and the command reference say what the binary does.

mod readme;
mod reference;
mod tutorial;

use std::fs;

use crate::harness::*;

fn page(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// A script in a shell that finds the binary under test as `baton`.
fn shell(site: &Site, script: &str) -> Launch {
    let bin = site.outside("bin");
    site.sh(&format!("mkdir -p '{bin}'; ln -sf '{}' '{bin}/baton'", binary()));
    site.program("/bin/sh", &["-ec", script]).env("PATH", format!("{bin}:{}", std::env::var("PATH").unwrap()))
}
