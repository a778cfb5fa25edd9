//! A Rust project: Cargo's downloads, and nextest, since `cargo test` writes no report.

use super::{
    Project,
    recipe::{Recipe, WORKSPACE},
};

const INSTALL: &str = r#"# Cargo wants each package's code, so it reads a copy of the manifests with empty targets.
cp -R . /tmp/manifests && cd /tmp/manifests
find . -name Cargo.toml | while read -r file; do
  awk '/^\[/ { skip = /^\[\[/ } !skip && !/^default-run/' "$file" > /tmp/manifest && mv /tmp/manifest "$file"
  mkdir -p "${file%/*}/src" && touch "${file%/*}/src/lib.rs"
done
cargo fetch
cd /tmp
command -v cargo-nextest || cargo install --locked cargo-nextest
printf '[profile.default.junit]\npath = "junit.xml"\n' > "$CARGO_HOME/nextest.toml"
"#;
const CHECK: &str = r#"cargo nextest run --offline --workspace --no-fail-fast --tool-config-file "baton:$CARGO_HOME/nextest.toml"
"#;

pub fn recipe(project: &Project) -> Recipe {
    let mut fill_in =
        vec!["nextest runs no documentation tests; add `cargo test --doc` to `verify` if you have some.".to_owned()];
    if !project.has("Cargo.lock") {
        fill_in.push("Commit a Cargo.lock, or each run of Cargo may choose other versions.".into());
    }
    if project.text("Cargo.lock").contains("source = \"git+") {
        fill_in.push("Add the hosts of the git dependencies to `network`.".into());
    }
    if project.has("rust-toolchain.toml") || project.has("rust-toolchain") {
        fill_in.push("The image needs the toolchain that the project's rust-toolchain file names.".into());
    }
    Recipe {
        toolchain: "rust:1-bookworm",
        paths: [project.named("Cargo.toml"), project.some_of(&["Cargo.lock", ".cargo/config.toml"])].concat(),
        keep: vec![".deps".into()],
        hosts: &["index.crates.io", "static.crates.io"],
        install: INSTALL.into(),
        env: vec![("CARGO_HOME", format!("{WORKSPACE}/.deps"))],
        check: CHECK.into(),
        report: "target/nextest/default/junit.xml",
        fill_in,
    }
}
