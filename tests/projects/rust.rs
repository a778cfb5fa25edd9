//! A crate from crates.io, with the real cargo, rustc and nextest.

use baton_test_services::rust_projects_image;

use super::*;

#[test]
fn a_crate_is_mended_pushed_and_audited_by_the_plan_that_init_writes() {
    require!(docker, agents, projects);
    let bug = Bug {
        file: "src/title.rs",
        right: "s.push(' ')",
        wrong: "s.push('-')",
        test: "cargo test --offline --quiet --lib",
        passed: "85 passed",
    };
    let unpacked =
        "mv Cargo.toml.orig Cargo.toml; rm .cargo_vcs_info.json; printf 'target\\nCargo.lock\\n' > .gitignore";
    let project = Project::new("heck-0.3.3.crate", unpacked, rust_projects_image(), bug);
    project.user.baton(&["init"]).ok().says("for a Rust project");

    // The registry is served only in the sandbox of `deps`, so the other nodes have the dependency only from there.
    let written = project.user.read("plan.yaml");
    let network = written.lines().find(|line| line.starts_with("    network:")).unwrap();
    let plan = written.replace(network, "    setup: busybox httpd -p 127.0.0.1:8000 -h /opt/registry")
        + "      must_fix: [\"heck::title::tests::*\"]\n";
    let installed = project.install_and_plant_bug(&plan);
    assert_has(&installed.log("deps"), "Downloaded unicode-segmentation");
    project.mend(&plan, &installed, 10, 85);
}
