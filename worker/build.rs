//! Compiles the guest into a small static program, which the worker embeds deflated.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=src/guest");
    let from_cargo = |name: &str| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    assert!(from_cargo("CARGO_CFG_TARGET_OS") == "linux", "Baton's worker runs on Linux only");

    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args(["src/guest/mod.rs", "--crate-name=baton_guest", "--edition=2024", "--cap-lints=allow"]);
    rustc.args(["-Copt-level=2", "-Clto", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"]);
    rustc.arg("--target").arg(from_cargo("TARGET"));
    let guest = PathBuf::from(from_cargo("OUT_DIR")).join("baton-guest");
    rustc.arg("-o").arg(&guest);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("cargo names a rustc that runs");
    assert!(
        status.success(),
        "the guest did not build; linking it needs a static C library (libc6-dev on Debian, glibc-static on Fedora)"
    );
    let deflated = miniz_oxide::deflate::compress_to_vec(&fs::read(&guest).expect("rustc wrote the guest"), 6);
    fs::write(guest.with_extension("deflate"), deflated).expect("OUT_DIR can be written to");
}
