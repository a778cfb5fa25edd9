//! `baton trigger`, and what becomes of a trigger when its owner, its key or its files change.

use super::*;
use crate::secure::{create, holder, serve};

const YEARLY: &str = "schedule: {cron: '0 0 1 7 *'}";

#[test]
fn a_trigger_is_added_replaced_paused_fired_and_removed() {
    let local = Local::new();
    assert_eq!(local.json(&["trigger", "list"]), json!([]));
    local.write("plan.yaml", plan("slow", "schedule: {cron: '*/90 * * * *'}", "nodes: {a: {run: x}}"));
    local.baton(&["trigger", "add"]).exits(2).says("longer than its field");
    let says = |word| {
        let node =
            format!("nodes: {{a: {{run: 'echo {word} $BATON_PARAM_EVENT $BATON_PARAM_WHO $BATON_PARAM_REPO'}}}}");
        plan("a/b ü", YEARLY, &format!("params: {{event: by-hand, who: null, repo: a/b}}\n{node}"))
    };
    local.write("plan.yaml", says("old"));
    local.baton(&["trigger", "add"]).exits(2).says("`schedule` does not fill it").says("--param who=VALUE");
    local.baton(&["trigger", "add", "--param", "who=x"]).ok().says("only while `baton serve`");
    assert_eq!(local.run_file("plan.yaml", &["--param", "who=me"]).log("a"), "old by-hand me a/b\n");

    let _serve = local.serve();
    let name = "a/b ü";
    assert_eq!(local.json(&["trigger", "pause", name])["next_run"], Value::Null);
    let added = add(&local, &says("new"), &["--param", "who=you", "--label", "team=a"]);
    assert_eq!((&added["replaced"], &added["paused"]["by"]), (&json!(true), &json!("tester")));
    local.baton(&["trigger", "fire", name]).exits(2).says("is paused");
    assert!(local.json(&["trigger", "resume", name])["next_run"].is_u64());
    local.baton(&["trigger", "fire", name, "--param", "who=eve"]).exits(2).says("no event of this trigger fills");
    local.baton(&["trigger", "fire", name, "--param", "repo=a;b"]).exits(2).says("is not safe");

    let run = local.attach(text(&local.json(&["trigger", "fire", name, "--param", "repo=c/d"])["id"]));
    assert_eq!(run.succeeds()["labels"], json!({"team": "a", "trigger": name}));
    assert_eq!(run.log("a"), "new manual you c/d\n");
    run.baton("status", &[]).ok().says("Started by the trigger a/b ü of tester, fired by tester");
    run.verify();
    local.baton(&["trigger", "list"]).ok().says(&format!("{} succeeded", run.id));

    local.baton(&["trigger", "remove", name]).ok();
    local.baton(&["trigger", "fire", name]).exits(2).says("there is no trigger");
    assert_eq!(local.json(&["trigger", "list"]), json!([]));
}

#[test]
fn neither_the_owner_nor_whoever_fired_may_approve_and_revoking_the_owner_pauses() {
    let origin = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../project/remote.git\"\n\
                  allow_mutations = true\ntargets = [\"out\"]";
    let setup = Setup::new().set("coordinator.forbid_self_approval", true).set("coordinator.delivery_secret", SECRET);
    let local = Local::with(setup.toml(origin));
    local.sh(
        "git init -q -b main seed; git -C seed commit -q --allow-empty -m first; git clone -q --bare seed remote.git",
    );
    let (_serve, url) = serve(&local);
    let user = |name, scope| holder(&local, &url, name, &create(&local, name, &["--scope", scope]));
    let [owner, firer, reviewer] = [user("owner", "admin"), user("firer", "admin"), user("reviewer", "approve")];
    let rest = "params: {title: 'For @ana, fixes #1'}\nsource: {connector: origin}\nnodes:\n  \
                a: {run: echo a > a, verify: 'true'}\n  \
                ship: {effect: {connector: origin, push: a, branch: out, message: '{{ params.title }}'}}";
    let pushes = plan("pushes", ON_COMMENT, rest);
    reviewer.write("plan.yaml", &pushes);
    reviewer.baton(&["trigger", "add"]).exits(2).says("needs the scope admin");
    add(&owner, &pushes, &[]);

    let run = local.attach(text(&firer.json(&["trigger", "fire", "pushes"])["id"]));
    run.wait_for("ship", "waiting");
    let digest = run.node("ship")["waiting"]["digest"].take();
    let approve = |site: &Site| site.baton(&["approve", &run.id, "ship", "--digest", text(&digest)]);
    approve(&owner).exits(2).says("someone else must approve");
    approve(&firer).exits(2).says("someone else must approve");
    approve(&reviewer).ok();
    let origin = run.succeeds()["trigger"].take();
    assert_eq!((&origin["owner"], &origin["actor"]), (&json!("owner"), &json!("firer")));
    assert_eq!(local.sh("git -C remote.git log -1 --format=%s out"), "For @\u{2060}ana, fixes #\u{2060}1\n");

    local.baton(&["token", "revoke", "owner"]).ok();
    assert_has(text(&trigger(&local, "pushes")["paused"]["why"]), "owner, is revoked");
    assert_eq!(deliver(&local, &url, "issue_comment", &comment("acme/app", "ana", "/baton")), 202);
    passed_over(&local, "pushes", "paused");
    local.baton(&["trigger", "resume", "pushes"]).exits(2).says("add it again");
    assert_eq!(add(&firer, &pushes, &[])["paused"], Value::Null);
    assert_eq!(runs_of(&local, "pushes").len(), 1);
}

#[test]
fn a_run_that_no_worker_could_do_counts_as_a_failure() {
    let hub = "[connectors.hub]\nkind = \"git\"\nurl = \"../../../project/{repo}\"\nrepos = [\"acme/app\"]";
    let local = Local::with(Setup::new().set("coordinator.delivery_secret", SECRET).toml(hub));
    let (_serve, url) = serve(&local);
    let rest = "params: {repo: null}\nsource: {connector: hub, repo: '{{ params.repo }}'}\nnodes: {a: {run: 'true'}}";
    add(&local, &plan("wide", ON_COMMENT, rest), &[]);
    assert_eq!(deliver(&local, &url, "issue_comment", &comment("acme/other", "ana", "/baton")), 202);
    assert_has(text(&passed_over(&local, "wide", "not_started")["why"]), "outside the `repos`");
    assert_eq!((trigger(&local, "wide")["failures"].take(), local.runs().len()), (json!(1), 0));
}

#[test]
fn a_trigger_keeps_its_files_through_gc_and_a_rotation() {
    let local = Local::new();
    local.write("data.txt", "kept\n");
    local.write("child.yaml", "version: 2\nnodes: {a: {run: 'cat $BATON_INPUTS/d', needs: {d: {file: data.txt}}}}");
    add(&local, &plan("family", YEARLY, "nodes: {c: {plan: child.yaml}}"), &[]);
    local.sh("rm data.txt child.yaml");
    assert_eq!(local.json(&["gc", "--older-than", "0s"])["faults"], json!([]));
    assert_eq!(local.json(&["key", "rotate"])["damaged_triggers"], json!([]));

    let _serve = local.serve();
    let run = local.attach(text(&local.json(&["trigger", "fire", "family"])["id"]));
    let child = local.attach(text(&run.succeeds()["nodes"]["c"]["run"]));
    assert_eq!((child.log("a"), child.view()["trigger"]["name"].take()), ("kept\n".into(), json!("family")));
    run.verify();
}
