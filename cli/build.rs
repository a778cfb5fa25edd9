//! Has the linker fold identical functions of a release build, where that linker is Rust's own.

use std::{env, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let from_cargo = |name: &str| env::var(name).unwrap_or_default();
    let target = from_cargo("TARGET");
    let is_as_rustup_has_it = target == "x86_64-unknown-linux-gnu"
        && from_cargo("RUSTC_LINKER").is_empty()
        && from_cargo("CARGO_ENCODED_RUSTFLAGS").is_empty();
    if from_cargo("PROFILE") != "release" || !is_as_rustup_has_it {
        return;
    }
    // A distribution's Rust comes without lld, and GNU ld refuses the option.
    let sysroot = Command::new(from_cargo("RUSTC")).arg("--print=sysroot").output().expect("cargo names a rustc");
    let sysroot = String::from_utf8_lossy(&sysroot.stdout);
    if Path::new(sysroot.trim()).join("lib/rustlib").join(target).join("bin/gcc-ld/ld.lld").exists() {
        println!("cargo::rustc-link-arg-bins=-Wl,--icf=all");
    }
}
