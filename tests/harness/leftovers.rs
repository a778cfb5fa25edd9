//! Finds the containers, processes and scratch folders that belong to one test, and no other's.

use std::{fs, path::PathBuf, process::Command};

use super::{Site, wait_until};

impl Site {
    /// The ids of the containers, in any state, of every machine in this test. None where there is no Docker.
    pub fn containers(&self) -> Vec<String> {
        containers_below(&self.root().display().to_string(), "--all")
    }

    /// Those of this machine alone that are running.
    pub fn own_containers(&self) -> Vec<String> {
        containers_below(&self.state().display().to_string(), "--filter=status=running")
    }

    /// The command lines of this test's guests, and of all that its nodes started on the host.
    pub fn node_processes(&self) -> Vec<String> {
        let root = self.root().display().to_string();
        let described = fs::read_dir("/proc").expect("list processes").flatten().filter_map(|process| {
            let read = |name| Some(String::from_utf8_lossy(&fs::read(process.path().join(name)).ok()?).into_owned());
            let (command, environment) = (read("cmdline")?, read("environ")?);
            let mut words = command.split('\0').chain(environment.split('\0'));
            words.any(|word| word.contains(&root) && word.contains("/scratch/")).then(|| command.replace('\0', " "))
        });
        described.collect()
    }

    /// What is in the scratch and temporary folders of every machine in this test.
    pub fn scratch(&self) -> Vec<PathBuf> {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let folders = list(self.root().into()).flat_map(|machine| {
            list(machine.join("state/work")).map(|worker| worker.join("scratch")).chain([machine.join("tmp")])
        });
        folders.flat_map(list).collect()
    }

    /// Waits until no container, node's process or scratch folder is left.
    #[track_caller]
    pub fn assert_clean(&self) {
        wait_until("the nodes' processes to end", || self.node_processes().is_empty());
        wait_until("the containers to go", || self.containers().is_empty());
        wait_until(&format!("these to go: {:?}", self.scratch()), || self.scratch().is_empty());
    }
}

/// A worker labels its containers with its state folder.
fn containers_below(folder: &str, which: &str) -> Vec<String> {
    let args = ["ps", which, "--filter", "label=baton.owner", "--format", r#"{{.ID}} {{.Label "baton.owner"}}"#];
    let listing = Command::new("docker").args(args).output().map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let rows = listing.lines().filter_map(|line| line.split_once(' '));
    rows.filter(|(_, owner)| owner.starts_with(folder)).map(|(id, _)| id.to_owned()).collect()
}
