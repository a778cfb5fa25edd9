//! Mistakes that show before any node runs.

use super::*;

/// What to write in place of what, and the words that name the mistake.
const MISTAKES: [(&str, &str, &str); 2] =
    [("origin", "orign", "there is no connector \"orign\""), ("baton/change", "main", "`targets`")];

fn plan(version: u32) -> String {
    format!("version: {version}\nsource: app\nnodes:\n  edit: {{run: echo new > word, verify: grep new word}}\n{SHIP}")
}

fn assert_refused_or_warned(site: &Site) {
    for (right, wrong, words) in MISTAKES {
        let runs = site.runs().len();
        refused(site, "run", &plan(2).replace(right, wrong)).says("can run `ship`");
        assert_eq!(site.runs().len(), runs);

        let mut run = site.run(&plan(1).replace(right, wrong));
        let ran = run.process().wait().exits(1);
        assert_eq!(
            ran.stderr.lines().filter(|line| line.contains("plan.yaml:5:") && line.contains(words)).count(),
            1,
            "{ran}"
        );
        assert_eq!([&run.node("edit")["status"], &run.node("ship")["status"]], ["done", "failed"]);
    }
}

#[test]
fn a_local_run_is_held_against_the_settings() {
    let user = user();
    commit(&user);
    user.run(&plan(2)).reaches("waiting");
    assert_refused_or_warned(&user);
    for (right, wrong, words) in MISTAKES {
        refused(&user, "validate", &plan(2).replace(right, wrong)).says("plan.yaml:5:").says(words);
        user.write("plan.yaml", plan(1).replace(right, wrong));
        assert_has(text(&user.json(&["validate"])["warnings"][0]["hint"]), words);
    }
    user.launch(&["validate"]).env("BATON_WORKER__SLOTS", "many").run().ok().says("connectors were not checked");
}

#[test]
fn a_fleets_run_is_held_against_what_the_pools_workers_declare() {
    require!(minio, nats, postgres);
    let mut fleet = Fleet::start(1);
    commit(&fleet);
    let remote = fleet.path("remote.git").display().to_string();
    fleet.add_worker(origin(&remote));
    fleet.run(&plan(2)).reaches("waiting");
    assert_refused_or_warned(&fleet);

    // This machine has no connector, and a pool with no worker may yet get any.
    fleet.write("plan.yaml", plan(2).replace("ship: {", "ship: {pool: later, ").replace("origin", "other"));
    assert_eq!(fleet.json(&["validate"])["warnings"], json!([]));
    assert!(!fleet.baton(&["run", "--detach"]).ok().stderr.contains("warning"));
}

#[test]
fn a_test_that_would_run_on_the_source_and_a_missing_version_each_earn_one_warning() {
    let user = Local::new();
    let mut run = user.run("nodes:\n  edit: {run: echo new > word}\n  test: {needs: [edit], run: 'true'}");
    let ran = run.process().wait().ok().says("add `base: edit`");
    assert_eq!(ran.stderr.matches("`version: 2`").count(), 1, "{ran}");
}
