//! Ticks, on a clock that the test sets.

use super::*;
use crate::secure::{create, holder, serve};

const NODE: &str = "nodes: {a: {run: 'true'}}";

#[test]
fn there_is_one_run_a_tick_across_failovers_and_both_changes_of_daylight_saving() {
    require!(minio, nats, postgres, faketime);
    let mut fleet = Fleet::services();
    let clock = WallClock::right();
    set_clock(&clock, "2027-03-28T00:40");
    // S3 refuses a client whose clock is months off.
    let setup = Setup::new().envs(clock.env()).set("s3.bucket", "").set("blobs.directory", fleet.outside("blobs"));
    let urls = [fleet.add_coordinator(setup.clone()), fleet.add_coordinator(setup)];
    let user = holder(&fleet, &urls.join(","), "both", Fleet::TOKEN);
    let added = add(&user, &plan("nightly", "schedule: {cron: '30 2 * * *', timezone: Europe/Paris}", NODE), &[]);
    assert_eq!(added["next_run"], utc("2027-03-28T01:00"), "02:30 is skipped that night");
    add(&user, &plan("witness", "schedule: {cron: '*/5 * * * *'}", NODE), &[]);
    let expect = |time: &str, next: &str, runs: usize| {
        set_clock(&clock, time);
        wait_for_trigger(&user, "witness", "seen the time", |it| it["next_run"].as_u64() > Some(utc(time)));
        wait_for_trigger(&user, "nightly", next, |it| it["next_run"] == utc(next));
        assert_eq!(runs_of(&user, "nightly").len(), runs, "at {time}");
    };
    expect("2027-03-28T01:01", "2027-03-29T00:30", 1);

    // The leader ends as if it had stored the run, and had not yet moved the schedule on.
    fleet.coordinators[0].kill();
    fleet
        .postgres
        .query(&format!("UPDATE triggers SET next_tick = {} WHERE name = 'nightly'", utc("2027-03-28T01:00")));
    expect("2027-03-28T01:36", "2027-03-29T00:30", 1);
    fleet.coordinators[0].restart();
    expect("2027-10-31T00:16", "2027-10-31T00:30", 2);

    // This leader sleeps through the tick, and wakes when another has taken over.
    fleet.coordinators[1].pause();
    set_clock(&clock, "2027-10-31T00:31");
    wait_until("the standby to tick", || runs_of(&user, "nightly").len() == 3);
    fleet.coordinators[1].resume();
    expect("2027-10-31T01:11", "2027-11-01T01:30", 3);
    fleet.coordinators[0].kill();
    expect("2027-10-31T01:36", "2027-11-01T01:30", 3);
    let ticks: Vec<_> = runs_of(&user, "nightly").iter().map(|run| run["trigger"]["occasion"].clone()).collect();
    assert_eq!(ticks, ["2027-10-31T00:30:00Z", "2027-03-29T00:30:00Z", "2027-03-28T01:00:00Z"]);

    fleet
        .postgres
        .query("UPDATE triggers SET submission = replace(submission, 'true', 'false') WHERE name = 'nightly'");
    expect("2027-11-01T01:31", "2027-11-02T01:30", 3);
    assert_has(text(&passed_over(&user, "nightly", "not_started")["why"]), "not one that a coordinator wrote");
}

#[test]
fn serve_fires_missed_ticks_once_and_counts_failures_until_a_success() {
    require!(faketime);
    let clock = WallClock::right();
    set_clock(&clock, "2040-01-01T00:10");
    let local = Local::with(Setup::new().envs(clock.env()));
    let hourly = |rest: &str| plan("hourly", "schedule: {cron: '0 * * * *'}", rest);
    local.write("data", "some");
    add(&local, &hourly("nodes: {a: {run: exit 1, needs: {d: {file: data}}}}"), &[]);
    set_clock(&clock, "2040-01-01T05:10");
    let (_serve, url) = serve(&local);
    nth_run(&local, "hourly", 1).fails();
    wait_for_trigger(&local, "hourly", "moved on", |it| {
        it["next_run"] == utc("2040-01-01T06:00") && it["failures"] == 1
    });

    std::fs::remove_file(local.blob_file(&baton_proto::Digest::of(b"some").to_string())).unwrap();
    set_clock(&clock, "2040-01-01T06:10");
    let failed = wait_for_trigger(&local, "hourly", "failed again", |it| it["failures"] == 2);
    assert_has(text(&failed["last_run"]["error"]), "is not stored");
    local.baton(&["trigger", "list"]).ok().says("2 failures in a row").says("could not start its last run");

    let token = create(&local, "brief", &["--scope", "admin", "--expires", "2040-01-01T07:30:00Z"]);
    assert_eq!(add(&holder(&local, &url, "brief", &token), &hourly(NODE), &[])["failures"], 2);
    set_clock(&clock, "2040-01-01T07:10");
    nth_run(&local, "hourly", 2).succeeds();
    assert_eq!(trigger(&local, "hourly")["failures"], 0);

    set_clock(&clock, "2040-01-01T08:10");
    assert_has(text(&passed_over(&local, "hourly", "paused")["why"]), "expired at 2040-01-01T07:30:00Z");
    assert_eq!((runs_of(&local, "hourly").len(), trigger(&local, "hourly")["next_run"].take()), (2, Value::Null));
}
