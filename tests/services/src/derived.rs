//! Images that add a layer to another, as a project's Dockerfile does.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    process::Command,
};

use crate::programs::{self, run, succeeds};

/// The name of `base` after `script` has run in it as root, with Dockerfile lines such as `USER dev` applied.
pub fn derived_image(base: &str, script: &str, changes: &[&str]) -> String {
    derive(base, script, changes, |_| ())
}

/// The same, where `prepare` gets the container's id before the script runs.
pub(crate) fn derive(base: &str, script: &str, changes: &[&str], prepare: impl FnOnce(&str)) -> String {
    let mut hasher = DefaultHasher::new();
    (base, script, changes).hash(&mut hasher);
    let tag = format!("{:016x}", hasher.finish());
    let name = format!("baton-test-derived:{tag}");
    let _lock = programs::lock(&format!("derived-{tag}"));
    if !succeeds(Command::new("docker").args(["image", "inspect", &name])) {
        let container = run(Command::new("docker").args(["create", "--network=none", base, "sh", "-ec", script]));
        let container = container.trim();
        prepare(container);
        run(Command::new("docker").args(["start", "--attach", container]));
        let changes = changes.iter().flat_map(|change| ["--change", change]);
        run(Command::new("docker").arg("commit").args(changes).args([container, &name]));
        run(Command::new("docker").args(["rm", container]));
    }
    name
}
