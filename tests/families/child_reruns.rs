//! What each child of a rerun does again, and what it never does.

use super::children::{campaign, child, write_child};
use crate::{
    agents::{hand, on_host},
    fan_out::{rerun, second_opinion, started},
    gates::{commit, user},
    harness::*,
};

/// A child that changes `app`, and pushes that to a branch of its own. The item `late` fails until `mended` exists.
fn write_shipping_child(site: &Site, mended: &str) {
    let edit = format!("test $ITEM != late || test -e {mended} || exit 1; echo $ITEM > word");
    let push =
        json!({"connector": "origin", "push": "edit", "branch": "baton/{{ params.item }}", "message": "Change it"});
    write_child(site, json!({"edit": {"run": edit, "verify": "true"}, "ship": {"effect": push}}));
}

fn shipping(items: &[&str]) -> String {
    let mut plan = campaign(items, json!({"max_failures": 1}));
    plan["source"] = json!("app");
    plan["nodes"]["report"] =
        json!({"when": {"ended": "each"}, "needs": {"all": "each.results"}, "run": r#"cat "$BATON_INPUTS/all""#});
    plan.to_string()
}

#[track_caller]
fn approve(child: &Run) -> Ran {
    child.baton("approve", &["ship", "--digest", text(&child.node("ship")["waiting"]["digest"])]).ok()
}

#[test]
fn a_rerun_redoes_only_what_failed_pushes_nothing_twice_and_asks_nobody_twice() {
    let local = user();
    commit(&local);
    local.write("remote.git/hooks/post-receive", "#!/bin/sh\ncut -d' ' -f3 >> ../pushes\n");
    local.sh("chmod +x remote.git/hooks/post-receive");
    let mended = local.outside("mended");
    write_shipping_child(&local, &mended);
    let first = local.run(&shipping(&["good", "late", "unwanted"]));
    first.reaches("waiting");
    child(&local, &first, "each[unwanted]").baton("reject", &["ship", "-m", "Not this one"]).exits(1);
    // The command that decides on the last child carries the family to its end.
    approve(&child(&local, &first, "each[good]"));
    assert_eq!(first.view()["nodes"]["report"]["status"], "done");

    std::fs::write(&mended, "").unwrap();
    let (second, _) = rerun(&local, &first, &[]);
    let [good, late] = ["each[good]", "each[late]"].map(|node| child(&local, &second, node));
    assert_eq!((started(&good), &good.view()["status"]), (vec![], &json!("succeeded")));
    let unwanted = second.node("each[unwanted]");
    assert_eq!([&unwanted["status"], &unwanted["error"]["code"]], ["skipped", "rejected"]);
    for part in ["tester", "Not this one", "--from 'each[unwanted]'"] {
        assert_has(text(&unwanted["error"]["message"]), part);
    }
    let kept = &local.json(&["gc", "--older-than", "0s"])["kept"];
    assert_eq!(*kept, json!([{"run": first.id, "reason": "being_rerun"}]));
    approve(&late);
    second.succeeds();
    first.baton("rerun", &[]).exits(2).says(&format!("already rerun as {}", second.id));
    local.write("renamed.json", shipping(&["good"]).replace(r#""each"#, r#""every"#));
    second.baton("rerun", &["--plan", "renamed.json"]).exits(2).says("node each began a write").says("gained every");
    second.baton("rerun", &["-m", "Try again"]).exits(2).says("no agent would get the message");

    // The second run has no child for the rejected item, so the third needs the first run's.
    let (third, _) = rerun(&local, &second, &["--from", "each[unwanted]", "--from", "each[good]"]);
    let [good, offered] = ["each[good]", "each[unwanted]"].map(|node| child(&local, &third, node));
    assert!(started(&good).contains(&"edit".into()) && good.node("ship")["attempts"] == 0, "{:#}", good.view());
    assert_eq!(offered.reaches("waiting")["rerun_of"], child(&local, &first, "each[unwanted]").id);
    assert_eq!(local.json(&["gc", "--older-than", "0s"])["runs"], json!([]));
    assert_eq!(local.read("pushes"), "refs/heads/baton/good\nrefs/heads/baton/late\n");
}

#[test]
fn a_child_that_wrote_and_was_set_aside_is_not_run_again() {
    require!(deploy);
    let local = user();
    commit(&local);
    write_shipping_child(&local, &local.outside("never"));
    let first = local.run(&shipping(&["good", "late"]));
    let [good, late] = ["each[good]", "each[late]"].map(|node| child(&local, &first, node));
    approve(&good);
    let database = local.state().join("baton.db").display().to_string();
    let damage = format!("DELETE FROM events WHERE seq = 1 AND run_id IN ('{}', '{}')", good.id, late.id);
    local.program(baton_test_services::deploy_tool("sqlite3"), &[&database, &damage]).run().ok();
    let report = local.baton(&["gc", "--older-than", "0s", "--json"]).exits(1).json();
    assert_eq!(report["kept"], json!([{"run": first.id, "reason": "child_stays"}]));
    [&good, &late].iter().for_each(|child| drop(child.baton("set-aside", &[]).ok()));

    let (second, _) = rerun(&local, &first, &[]);
    assert_eq!(second.code("each[good]"), "child_failed");
    assert_has(text(&second.node("each[good]")["error"]["message"]), "could repeat the write");
    assert!(started(&child(&local, &second, "each[late]")).contains(&"edit".into()));
}

#[test]
fn a_message_reaches_the_agents_of_a_child_that_runs_again_and_of_one_that_never_started() {
    require!(python);
    let local = on_host(Setup::new());
    let script = format!(r#"grep -q 'Be brief' "$BATON_MISSION" || exit 1; echo x > file; {}"#, hand(json!({})));
    write_child(&local, json!({"work": {"script": script, "prompt": "Work.", "verify": "true"}}));
    let first = local.run(&campaign(&["a", "b"], json!({"max_parallel": 1})).to_string());
    assert_eq!(first.fails()["nodes"]["each[b]"]["status"], "skipped");
    let (second, _) = rerun(&local, &first, &["-m", "Be brief"]);
    second.succeeds();
    second.verify();
    second_opinion(&local, &second.export()).ok();
    second.baton("rerun", &["-m", "Be brief"]).exits(2).says("no agent would get the message");
    let (third, _) = rerun(&local, &second, &["--from", "each[a]", "-m", "Be brief"]);
    third.succeeds();
    assert!(started(&child(&local, &third, "each[a]")).contains(&"work".into()));
    assert!(started(&child(&local, &third, "each[b]")).is_empty());
}
