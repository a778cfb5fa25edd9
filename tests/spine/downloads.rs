//! Staging and `export` over connections that keep breaking, and with lines of any length.

use std::{
    io::{self, Read as _},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use baton_test_services::{FlakyS3, S3Faults};

use crate::harness::*;

/// The URL of a proxy to `url` that hangs up once the server has sent `most` bytes on a connection.
fn cut_after(most: u64, url: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    let address = url.trim_start_matches("http://").to_owned();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&address).unwrap();
            let [mut from_client, mut to_server] = [&client, &server].map(|socket| socket.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from_client, &mut to_server));
            thread::spawn(move || {
                // Either side may have gone by now.
                let _ = io::copy(&mut (&server).take(most), &mut &client);
                let _ = [client, server].map(|socket| socket.shutdown(Shutdown::Both));
            });
        }
    });
    proxy
}

#[test]
fn cut_downloads_resume_in_staging_and_on_both_legs_of_an_export() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::services();
    let s3 = FlakyS3::start(fleet.minio.port(), 1);
    let flaky = Setup::new().set("s3.endpoint", s3.url());
    fleet.add_coordinator(flaky.clone());
    fleet.add_worker(flaky);
    s3.set(S3Faults { cut: 0.8, slow_down: 0.05, reset: 0.05, ..S3Faults::default() });
    let run = fleet.run(
        "nodes:
           make: {run: 'mkdir outputs/d; for n in $(seq 20); do seq $n 2000 > outputs/d/$n; done; seq 200000 > outputs/big'}
           take: {needs: {d: make.outputs/d, big: make.outputs/big}, run: seq 200000 | cmp - inputs/big}",
    );
    assert_eq!(run.succeeds()["nodes"]["take"]["attempts"], 1);
    run.baton("export", &["--out", "whole.tar", "--withhold", "logs"]).ok();
    assert!(s3.counts().cuts > 40);

    s3.set(S3Faults::default());
    let server = cut_after(150_000, &fleet.url);
    let export = format!("BATON_SERVER={server} {} export {} --withhold logs", binary(), run.id);
    fleet
        .sh(&format!("{export} -o cut.tar; {export} -o - > piped.tar; cmp whole.tar cut.tar; cmp whole.tar piped.tar"));
    fleet.baton(&["verify", "cut.tar", "--allow-withheld", "--key", &fleet.key()]).ok();

    // A range of another bundle, or of no named one, gets the whole.
    let route = format!("{}/v1/runs/{}/bundle", fleet.url, run.id);
    let curl = format!("curl -qs -o /dev/null -H 'authorization: Bearer {}' -r 512- {route}", Fleet::TOKEN);
    let tag = fleet.sh(&format!("{curl} -w '%header{{etag}}'"));
    let status = |more: &str| fleet.sh(&format!("{curl}{more} -w '%{{http_code}}'"));
    let tagged = format!(" -H 'if-range: {tag}'");
    assert_eq!([status(&tagged), status(""), status(&format!("?withhold=logs{tagged}"))], ["206", "200", "200"]);
}

#[test]
fn a_first_line_that_is_longer_than_a_page_is_exported_with_its_blobs() {
    let local = Local::new();
    local.sh("mkdir src; echo source > src/a; echo attached > file");
    let others: String = (1..60).map(|number| format!("  n{number}: {{depends_on: [n0], run: *long}}\n")).collect();
    let long = format!("exit 1 # {}", "é".repeat(45_000));
    let plan = format!("source: src\nnodes:\n  n0: {{needs: {{f: {{file: file}}}}, run: &long '{long}'}}\n{others}");
    let run = local.run(&plan);
    assert_eq!(run.code("n0"), "exit");
    run.verify();
}

#[test]
fn a_cancel_does_not_wait_out_an_outage_of_the_blob_store() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::start(1);
    let run = fleet.start(&format!("nodes: {{a: {{run: '{}'}}}}", fleet.hold("gate")));
    run.wait_until_held("a");
    fleet.minio.kill();
    run.baton("cancel", &[]).ok();
    assert_eq!(run.node("a")["status"], "cancelled");
}
