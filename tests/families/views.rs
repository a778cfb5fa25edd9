//! What the command line and the API show of a family, of conditions and of a `for_each`'s results.

use super::{
    approvals::user_with,
    children::{campaign, child, write_child},
};
use crate::{effects::approval::TYPIST, harness::*, secure::serve};

/// The cells of the row that starts so, with one space between them.
#[track_caller]
fn row(said: &str, start: &str) -> String {
    let found = said.lines().find(|line| line.trim_start().starts_with(start));
    found.unwrap_or_else(|| panic!("no row has {start} in {said}")).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn each_child_has_a_row_and_a_failure_is_traced_to_its_log() {
    require!(python);
    let items = ["api", "same", "bad"];
    let script = "case $ITEM in api) echo new > a.txt;; bad) echo the build broke; exit 7;; esac";
    let user = user_with(&items, Setup::new(), |_| script.into());
    let mut plan = campaign(&items, json!({"max_failures": 1}));
    plan["nodes"]["table"] = json!({"needs": {"it": "each.results"}, "run": r#"cat "$BATON_INPUTS/it""#});
    plan["nodes"]["lint"] = json!({"run": "exit 1", "allow_failure": true});
    plan["nodes"]["page"] = json!({"run": "true", "when": {"failed": "table"}});
    // It never has items, so it stands for no child.
    plan["nodes"]["again"] = plan["nodes"]["each"].clone();
    plan["nodes"]["again"]["when"] = json!({"failed": "table"});
    user.write("plan.yaml", plan.to_string());
    let ran = user.baton(&["run"]).exits(3).says("each[bad]: failed (child_failed): node edit failed (exit)");
    let ran = ran.says("| the build broke").says("lint failed, which is allowed");
    let run = user.attach(text(&user.runs()[0]["id"]));
    let [api, same, bad] = ["each[api]", "each[same]", "each[bad]"].map(|node| child(&user, &run, node));
    let waiting = row(&ran.stdout, "each[api]");
    assert!(waiting.starts_with("each[api] waiting for approval 1 file +1 −1") && waiting.ends_with(&api.id), "{ran}");
    run.baton("get", &["each", "results"]).ok().says("not final").says(r#""key":"api","status":"waiting""#);

    let digest = api.node("ship")["waiting"]["digest"].take();
    run.baton("approve", &["each[api]", "--digest", text(&digest)]).ok();
    let status = run.baton("status", &[]).ok().says("3 children: 2 done (2 with caveats), 1 failed; 1 changed 1 file");
    assert_has(&row(&status.stdout, "each[same]"), "done no change no_change");
    assert_eq!(row(&status.stdout, "page"), "page skipped table did not fail");
    assert_has(&row(&status.stdout, "lint"), "allowed to fail");
    let commit = user.sh("git -C same rev-parse HEAD");
    let below = same.baton("status", &[]).ok().says(&format!("A child of run {}, as each[same]", run.id));
    below.says(&format!("main of acme/same through hub, at {}", commit.trim()));

    let bundle = run.export();
    let results = run.log("table");
    for source in [&run.id, &bundle] {
        assert_eq!(user.baton(&["get", source, "each", "results"]).ok().stdout, results);
        user.baton(&["get", source, "table", "results"]).exits(2).says("no `for_each`");
        user.baton(&["logs", source, "each[bad]"]).ok().says("the build broke");
        user.baton(&["diff", source, "each[api]"]).ok().says("+new");
    }
    user.baton(&["status", &bundle]).ok().says(&format!("--child {}\n", bad.id));
    let columns = user.program(python(), &["-c", TYPIST, "", BATON, "get", &run.id, "each", "results"]).run().ok();
    assert_has(&row(&columns.stdout, "bad"), "child_failed: node edit failed");
    same.baton("status", &["--state", "done"]).exits(2).says("has none");
    run.baton("status", &["--state", "green"]).exits(2).says("rejected");

    let (_serve, url) = serve(&user);
    let token = crate::secure::create(&user, "reader", &["--scope", "read"]);
    let listed =
        |query: &str| user.http("GET", &format!("{url}/v1/runs/{}/children?{query}", run.id), Some(&token), None);
    for (key, value, only) in [("state", "failed", "bad"), ("caveat", "no_change", "same"), ("item", "AP", "api")] {
        let view = run.baton("status", &[&format!("--{key}"), value, "--json"]).ok().json();
        let items = view["nodes"].as_object().unwrap().keys().filter(|name| name.starts_with("each["));
        assert_eq!(items.cloned().collect::<Vec<_>>(), [format!("each[{only}]")]);
        let page: Value = serde_json::from_str(&listed(&format!("{key}={value}")).1).unwrap();
        assert_eq!((&page["total"], &page["children"][0]["node"]), (&json!(1), &json!(format!("each[{only}]"))));
        assert_eq!((&page["totals"], &page["totals"]["count"]), (&view["children"], &json!(3)));
    }
    assert_has(&listed("offset=2").1, r#""total":3,"children":[{"node":"each[bad]""#);
    assert_eq!(listed("state=green").0, 400);
}

#[test]
fn following_a_family_says_what_holds_a_child_back() {
    let local = Local::with(Setup::new().env("BATON_WORKER__POOLS", "default"));
    let _serve = local.serve();
    write_child(&local, json!({"work": {"run": "true", "pool": "gpu"}}));
    let mut run = local.start(&campaign(&["a"], json!({})).to_string());
    run.process().wait_for_log("in which a node is ready, but pool gpu has no worker");
    run.baton("cancel", &[]).ok();
}
