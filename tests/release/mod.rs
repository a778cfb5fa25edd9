//! Holds this build to what each release stored and offered. The scenarios are the Python files here, which also
//! wrote the golden files; see `tests/golden/README.md`.

use std::fs;

use baton_proto::Version;
use baton_test_services::deploy_tool;

use crate::harness::{Local, Minio, Nats, Postgres, Setup, binary, python, repository, require};

/// The folder of that name in each release's golden files.
fn golden(part: &str) -> Vec<String> {
    let releases = fs::read_dir(repository("tests/golden/releases")).unwrap();
    let folders: Vec<_> = releases.map(|release| release.unwrap().path().join(part).display().to_string()).collect();
    assert!(!folders.is_empty(), "no release has golden files");
    folders
}

/// Runs one of the scripts here, with the binary's path before its other arguments.
fn assert_passes(name: &str, setup: Setup, args: &[&str]) {
    let user = Local::with(setup);
    let script = repository(&format!("tests/release/{name}")).display().to_string();
    let mut process = user.program(python(), &[&["-Bu", &script, &binary()], args].concat()).spawn();
    process.wait_while_it_prints().ok().says("passed");
}

#[test]
fn runs_that_a_release_stored_in_sqlite_open_export_go_on_and_rerun() {
    require!(python);
    for folder in golden("sqlite") {
        assert_passes("stored.py", Setup::new(), &[&Version::CURRENT.to_string(), &folder]);
    }
}

#[test]
fn runs_that_a_release_stored_in_postgres_open_export_go_on_and_rerun() {
    require!(python, minio, nats, postgres);
    let psql = deploy_tool("pg_dump").with_file_name("psql").display().to_string();
    for folder in golden("postgres") {
        let postgres = Postgres::start();
        let nats = Nats::start();
        let minio = Minio::start();
        let setup = (minio.env().into_iter().fold(Setup::new(), |setup, (name, value)| setup.env(name, value)))
            .set("database.url", postgres.url())
            .set("nats.url", nats.url())
            .set("s3.bucket", Minio::BUCKET)
            .set("s3.endpoint", minio.url());
        assert_passes("stored.py", setup, &[&Version::CURRENT.to_string(), &folder, &psql]);
    }
}

#[test]
fn all_that_a_release_offered_to_programs_is_still_there() {
    require!(python);
    for folder in golden("surface") {
        assert_passes("surface.py", Setup::new(), &[&folder]);
    }
}

#[test]
fn the_comparisons_refuse_a_break_and_pass_an_addition() {
    require!(python);
    assert_passes("refusals.py", Setup::new(), &[&repository("tests/golden/releases/1b6929e").display().to_string()]);
}
