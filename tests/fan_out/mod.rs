//! Fan-out, merges, blame, reruns and imported plans.

mod blame;
mod examples;
mod feedback;
mod fixers;
mod items;
mod long_lists;
mod merges;
mod reruns;
mod scale;

use crate::harness::*;

/// A user whose agents may run on the host, where they start fastest.
fn on_host() -> Local {
    Local::with(Setup::new().set("worker.allow_host", true))
}

/// A line of shell that writes a valid handoff.
const HAND: &str = r#"printf %s '{"version": 1, "summary": "done"}' > "$BATON_HANDOFF""#;

/// `baton rerun`, followed to its end. Gives the new run, and what the command printed.
#[track_caller]
pub fn rerun(site: &Site, first: &Run, args: &[&str]) -> (Run, Ran) {
    let ran = first.baton("rerun", &[args, &["--json"]].concat());
    let view = ran.json();
    assert!(view["rerun_of"] == first.id, "no rerun came of {ran}");
    (site.attach(text(&view["id"])), ran)
}

/// The nodes that had an attempt, sorted.
pub fn started(run: &Run) -> Vec<String> {
    let view = run.view();
    let nodes = view["nodes"].as_object().unwrap().iter().filter(|(_, node)| node["attempts"] != 0);
    let mut names: Vec<String> = nodes.map(|(name, _)| name.clone()).collect();
    names.sort();
    names
}

/// The code of each of the run's caveats, with its message.
pub fn caveats(run: &Run) -> String {
    let view = run.view();
    let all = view["caveats"].as_array().into_iter().flatten();
    all.map(|caveat| format!("{}: {}\n", text(&caveat["code"]), text(&caveat["message"]))).collect()
}

/// The id that git gives the tree which a script makes of a copy of the folder.
fn tree_of(site: &Site, folder: &str, script: &str) -> String {
    let copy = site.outside("expected");
    let made =
        format!("rm -rf {copy}; cp -R {folder} {copy}; cd {copy}; {script}; git init -q; git add -A; git write-tree");
    site.sh(&made).trim().to_owned()
}

/// The second verifier's verdict on a bundle.
pub fn second_opinion(site: &Site, bundle: &str) -> Ran {
    site.program(python(), &[&repository("tests/verify_bundle.py").display().to_string(), bundle, &site.key()]).run()
}

/// Both verifiers pass the run's bundle, and have checked as much.
#[track_caller]
pub fn assert_both_verify(site: &Site, run: &Run) {
    let (report, found) = (run.verify(), second_opinion(site, &run.export()).ok().json());
    for name in ["log", "artifacts", "seals", "handoff"] {
        assert_eq!(found[name], report["checks"][name]["checked"], "{name}");
    }
}
