//! A family through crashes, damaged logs and a database that refuses a change.

use super::children::{campaign, child, write_child};
use crate::harness::*;

const ITEMS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// Each child notes its item once, and then waits at the hold `gate`. Gives the file of the notes.
fn write_noting_child(site: &Site) -> String {
    let notes = site.outside("notes");
    let nodes = json!({
        "note": {"run": format!("echo $ITEM >> {notes}")},
        "wait": {"run": site.hold("gate"), "depends_on": ["note"]},
    });
    write_child(site, nodes);
    notes
}

fn start_two_at_a_time(site: &Site) -> (Run, [Run; 2]) {
    let run = site.start(&campaign(&ITEMS, json!({"max_parallel": 2})).to_string());
    let children = ["each[a]", "each[b]"].map(|node| child(site, &run, node));
    children.iter().for_each(|child| child.wait_until_held("wait"));
    (run, children)
}

#[track_caller]
fn assert_each_ran_once(site: &Site, run: &Run, notes: &str) {
    run.succeeds();
    assert_eq!(site.sh(&format!("sort {notes} | tr -d '\\n'")), ITEMS.concat());
    assert_eq!(site.json(&["runs", "--parent", &run.id]).as_array().unwrap().len(), ITEMS.len());
}

#[test]
fn resuming_one_child_carries_on_a_local_family_whose_process_was_killed() {
    let local = Local::new();
    let notes = write_noting_child(&local);
    let (mut run, [a, _]) = start_two_at_a_time(&local);
    run.process().kill();
    local.release("gate");
    a.baton("resume", &[]).ok();
    assert_eq!(run.view()["status"], "succeeded");
    assert_each_ran_once(&local, &run, &notes);
}

#[test]
fn a_standby_carries_on_a_family_whose_coordinator_was_killed() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::start(1);
    let standby = fleet.add_coordinator(Setup::new());
    let notes = write_noting_child(&fleet);
    let (run, _) = start_two_at_a_time(&fleet);
    fleet.coordinators[0].kill();
    fleet.release("gate");
    fleet.coordinators[1].wait_for_log("leading");
    let user = fleet.beside("other", Setup::new().env("BATON_SERVER", standby).env("BATON_TOKEN", Fleet::TOKEN));
    assert_each_ran_once(&user, &user.attach(&run.id), &notes);
    assert_eq!(user.json(&["gc", "--older-than", "0s"])["runs"], json!([run.id]));
    assert_eq!(fleet.postgres.query("SELECT count(*) FROM events"), "0");
}

#[test]
fn no_parent_waits_for_a_child_that_cannot_go_on_and_no_child_outlives_a_root_that_is_set_aside() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::start(1);
    write_child(&fleet, json!({"work": {"run": "true", "pool": "later"}}));
    let rule = r#"NOT (run_id LIKE '%\_1-3' OR (run_id LIKE '%\_1-4' AND seq > 0) OR line ~ '"child_ended".*each.e.')"#;
    fleet.postgres.query(&format!("ALTER TABLE events ADD CONSTRAINT house_rule CHECK ({rule})"));
    let items = ["damaged", "sound", "unstarted", "stuck", "e"];
    let run = fleet.start(&campaign(&items, json!({"max_failures": 4})).to_string());
    let lost_root = fleet.start(&campaign(&["orphan"], json!({})).to_string());
    let [damaged, _, _] = ["each[damaged]", "each[stuck]", "each[e]"].map(|node| child(&fleet, &run, node));
    let orphan = child(&fleet, &lost_root, "each[orphan]");
    fleet.coordinators[0].kill();
    let ids = format!("'{}', '{}'", damaged.id, lost_root.id);
    fleet.postgres.query(&format!("DELETE FROM events WHERE seq = 0 AND run_id IN ({ids})"));
    fleet.coordinators[0].restart();
    fleet.wait_for_leader();
    fleet.add_worker(Setup::new().set("worker.pools", "later"));

    let nodes = &run.succeeds()["nodes"];
    assert_eq!(nodes["each[sound]"]["status"], "done");
    for (item, cause) in
        [("damaged", "events are missing"), ("unstarted", "house_rule"), ("stuck", "house_rule"), ("e", "house_rule")]
    {
        let error = &nodes[format!("each[{item}]")]["error"];
        assert_eq!(error["code"], "child_failed", "{item}");
        assert_has(text(&error["message"]), cause);
    }

    assert_eq!(orphan.node("work")["attempts"], 0);
    orphan.baton("cancel", &[]).exits(1).says(&format!("{} cannot be used", lost_root.id));
    lost_root.baton("set-aside", &[]).ok();
    assert_eq!(orphan.view()["status"], "cancelled");
}
