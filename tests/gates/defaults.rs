//! The defaults of version 2 for lists and pushes, beside those of version 1.

use super::*;

fn pushing(version: u32, nodes: &str) -> String {
    format!("version: {version}\nsource: app\nnodes:\n  {nodes}\n{SHIP}")
}

fn assert_nothing_done_fails(site: &Site) {
    let plan = |version, items: &str, keys: &str| {
        format!(
            "version: {version}\nnodes:\n  list: {{run: printf '{items}' > $BATON_OUTPUTS/items}}
  each: {{for_each: list.outputs/items, max_failures: 3, run: test $BATON_ITEM = good, {keys}}}"
        )
    };
    for (items, code) in [("", "bad_items"), ("a\\nb", "items_failed")] {
        assert_eq!(site.run(&plan(2, items, "")).fails()["nodes"]["each"]["error"]["code"], code);
        site.run(&plan(1, items, "")).succeeds();
    }
    site.run(&plan(2, "", "min_items: 0")).succeeds();
    site.run(&plan(2, "a\\ngood", "")).succeeds();
}

fn assert_an_empty_push_is_skipped(site: &Site) {
    let unchanged = "edit: {run: 'true', verify: 'true'}";
    let mut run = site.run(&pushing(2, unchanged));
    assert_eq!(run.process().wait().ok().json()["nodes"]["ship"]["status"], "skipped");
    assert_eq!(site.sh("git -C remote.git branch --list 'baton/*'"), "");
    run.verify();
    site.run(&pushing(1, unchanged)).reaches("waiting");
}

#[test]
fn a_list_with_no_item_or_none_done_fails() {
    assert_nothing_done_fails(&Local::new());
}

#[test]
fn a_push_with_no_change_is_skipped_and_the_run_succeeds() {
    let user = user();
    commit(&user);
    assert_an_empty_push_is_skipped(&user);
}

#[test]
fn a_tree_that_passed_no_check_is_not_offered() {
    let user = user();
    commit(&user);
    let plain = pushing(2, "edit: {run: echo new > word}");
    refused(&user, "run", &plain).says("give `edit` a `verify`, or set `unchecked: true`");
    user.run(&plain.replace("push: edit", "push: edit, unchecked: true")).reaches("waiting");

    // Only the run can tell whether `edit` leaves the tree that was checked.
    let after = |command| {
        pushing(
            2,
            &format!("first: {{run: echo new > word, verify: grep new word}}\n  edit: {{base: first, run: {command}}}"),
        )
    };
    let run = user.run(&after("echo newer > word"));
    assert_eq!(run.fails()["nodes"]["ship"]["error"]["code"], "refused");
    user.run(&after("cat word")).reaches("waiting");
}

#[test]
fn a_push_waits_for_the_node_that_tests_its_tree() {
    let user = user();
    commit(&user);
    let nodes =
        |word| format!("edit: {{run: echo new > word, verify: 'true'}}\n  test: {{base: edit, run: grep {word} word}}");
    assert_eq!(user.run(&pushing(2, &nodes("old"))).fails()["nodes"]["ship"]["status"], "skipped");
    assert_eq!(user.run(&pushing(1, &nodes("old"))).node("ship")["status"], "waiting");
    user.run(&pushing(2, &nodes("new"))).reaches("waiting");
}

#[test]
fn a_fleet_has_the_same_defaults() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::start(0);
    commit(&fleet);
    let remote = fleet.path("remote.git").display().to_string();
    fleet.add_worker(origin(&remote));
    assert_nothing_done_fails(&fleet);
    assert_an_empty_push_is_skipped(&fleet);
}
