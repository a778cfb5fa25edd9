//! One approval for the contracts of a family, and decisions on a `plan` node.

use baton_proto::Digest;

use super::{
    children::{campaign, child, write_child},
    sources::{LOCAL_URL, PUBLISH, hub},
};
use crate::{
    effects::approval::TYPIST,
    harness::*,
    secure::{create, holder, serve},
};

/// Each item has a repository. `child.yaml` fetches it, runs `script` in it, and pushes the change.
pub(super) fn user_with(items: &[&str], setup: Setup, script: impl FnOnce(&Site) -> String) -> Local {
    let user = Local::with(hub(LOCAL_URL, "").set("worker.allow_host", true).and(setup));
    let publish = |item: &&str| format!("start {item}; echo old > a.txt; publish acme/{item}\n");
    user.sh(&format!("{PUBLISH}{}", items.iter().map(publish).collect::<String>()));
    let push = json!({"connector": "hub", "push": "edit", "branch": "baton/new", "message": "Renew"});
    let plan = json!({
        "version": 2,
        "params": {"item": null},
        "source": {"connector": "hub", "repo": "acme/{{ params.item }}", "rev": "main"},
        "defaults": {"env": {"ITEM": "{{ params.item }}"}},
        "nodes": {"edit": {"run": script(&user), "verify": "true"}, "ship": {"effect": push}},
    });
    user.write("child.yaml", plan.to_string());
    user
}

fn pushed(user: &Site) -> String {
    user.sh("cd repos/acme; for it in *; do git -C $it rev-parse -q --verify baton/new >/dev/null && echo $it; done; :")
}

fn shown_digest(run: &Run) -> String {
    text(&run.baton("approve", &["--show", "--json"]).ok().json()["digest"]).to_owned()
}

#[test]
fn a_person_reads_every_contract_and_approves_them_all_or_none() {
    require!(python);
    let items = ["api", "web", "odd"];
    let user = user_with(&items, Setup::new(), |_| "echo new $ITEM > a.txt".into());
    let mut plan = campaign(&items, json!({}));
    plan["source"] = json!({"connector": "hub", "repo": "acme/api"});
    plan["nodes"]["note"] = json!({"run": "echo root > note.txt", "verify": "true"});
    plan["nodes"]["own"] =
        json!({"effect": {"connector": "hub", "push": "note", "branch": "baton/own", "message": "N"}});
    let run = user.run(&plan.to_string());
    run.baton("watch", &[]).exits(3).says("3 children wait for approval").says(&format!("baton approve {}\n", run.id));

    let first = shown_digest(&run);
    let shown = run.baton("approve", &[]).exits(2).says(&format!("baton approve {} --digest {first}", run.id));
    for part in ["each[web] > ship, to the repository acme/web", "+new web", "+new odd", "+root", "In short: 4 writes"]
    {
        assert_has(&shown.stderr, part);
    }
    assert!(shown.stderr.starts_with(&run.baton("approve", &["--show"]).ok().stdout));
    run.baton("approve", &["--digest", &Digest::of(b"other").to_string()]).exits(2).says("nothing is approved");
    run.baton("approve", &["--digest", &first, "--config", "/dev/null"]).exits(2).says("no connector");
    run.baton("approve", &["each"]).exits(2).says("name one of its items");
    run.baton("fix", &["each[api]"]).exits(2).says("waits for `fix`");
    child(&user, &run, "each[api]").baton("approve", &[]).exits(2).says("must name its node");
    assert_has(&run.get("each[odd]", "contract"), "acme/odd");
    run.baton("diff", &["each[odd]"]).ok().says("+new odd");

    run.baton("reject", &["each[odd]", "-m", "Not this one"]).exits(3).says("1 rejected");
    run.baton("approve", &["--digest", &first]).exits(2).says("nothing is approved");
    let typed =
        |answer| user.program(python(), &["-c", TYPIST, answer, BATON, "approve", &run.id, "-m", "Read."]).run();
    typed("n").exits(3).says("Approve the 3 writes above?");
    assert_eq!(pushed(&user), "");

    let digest = shown_digest(&run);
    typed("y").ok().says("succeeded with caveats");
    assert_eq!(pushed(&user), "api.git\nweb.git\n");
    for decided in [&run, &child(&user, &run, "each[api]"), &child(&user, &run, "each[web]")] {
        let [ruling] = &decided.bundle().events("decided")[..] else { panic!("{} has other decisions", decided.id) };
        assert_eq!([&ruling["family"], &ruling["message"]], [digest.as_str(), "Read."]);
    }
    assert_has(&run.why("each"), "left out, as they were rejected: each[odd]");
    run.baton("approve", &[]).exits(2).says("no contract waits");
}

#[test]
fn a_later_contract_is_not_approved_and_the_rules_on_who_approves_hold() {
    let items = ["api", "late"];
    let setup = Setup::new().set("coordinator.forbid_self_approval", true);
    let script = |user: &Site| format!("echo new > a.txt; if [ $ITEM = late ]; then {}; fi", user.hold("late"));
    let local = user_with(&items, setup, script);
    let (_serve, url) = serve(&local);
    let token = |name, scopes| create(&local, name, &["--scope", scopes]);
    let [ana, ben, cy] = [token("ana", "submit,approve"), token("ben", "approve"), token("cy", "submit")];
    let http = |method, path: &str, token: &str, body: Option<Value>| {
        let (status, said) = local.http(method, &format!("{url}/v1{path}"), Some(token), body.as_ref());
        (status, serde_json::from_str::<Value>(&said).unwrap())
    };
    let submitter = holder(&local, &url, "ana", &ana);
    submitter.write("child.yaml", local.read("child.yaml"));
    let run = submitter.start(&campaign(&items, json!({})).to_string());
    run.wait_for("each[api]", "waiting");
    let digest = shown_digest(&run);
    std::fs::write(local.hold_file("late"), "").unwrap();
    run.reaches("waiting");

    let (_, inbox) = http("GET", "/inbox", &cy, None);
    let listed = inbox["items"].as_array().unwrap().iter().map(|it| json!([it["root"], it["parent_node"], it["node"]]));
    assert_eq!(listed.collect::<Vec<_>>(), ["each[api]", "each[late]"].map(|node| json!([run.id, node, "ship"])));
    let (_, waits) = http("GET", &format!("/runs/{}/waits?limit=1", run.id), &cy, None);
    assert_eq!((&waits["digest"], &waits["later"]), (&json!(digest), &json!(1)));
    let approve = |token, body| http("POST", &format!("/runs/{}/approve", run.id), token, Some(body)).0;
    assert_eq!([&ana, &cy].map(|token| approve(token, json!({"digest": digest}))), [403, 403]);
    assert_eq!([json!({}), json!({"digest": Digest::of(b"")})].map(|body| approve(&ben, body)), [400, 409]);

    let approver = holder(&local, &url, "ben", &ben);
    approver.baton(&["approve", &run.id, "--digest", &digest]).ok().says("1 contract that began to wait later");
    run.wait_for("each[api]", "done");
    assert_eq!((pushed(&local).as_str(), &run.node("each[late]")["status"]), ("api.git\n", &json!("waiting")));
    assert_eq!(approve(&ben, json!({"digest": digest})), 409);

    let contract = child(&submitter, &run, "each[late]").node("ship")["waiting"]["digest"].take();
    let item = format!("/runs/{}/nodes/each%5Blate%5D/approve", run.id);
    assert_eq!([&ana, &ben].map(|token| http("POST", &item, token, Some(json!({"digest": contract}))).0), [403, 200]);
    run.succeeds();
    assert_eq!(pushed(&local), "api.git\nlate.git\n");
}

#[test]
fn a_decision_on_a_plan_node_reaches_the_one_node_that_waits_or_lists_them() {
    let local = crate::agents::on_host(Setup::new());
    let script = r#"grep -q Paris "$BATON_MISSION" || ask=',"question":"Where?"'
        printf '{"version":1,"summary":"Done."%s}' "$ask" > "$BATON_HANDOFF""#;
    let asks = json!({"script": script, "prompt": "Ask."});
    write_child(&local, json!({"one": asks, "two": asks}));
    let run = local.run(&campaign(&["a"], json!({})).to_string());
    let below = child(&local, &run, "each[a]");
    run.baton("status", &[]).ok().says(&format!("Next: baton why {} 'each[a]'", run.id));
    run.baton("why", &["each[a]"]).ok().says("| Where?").says(&format!("baton answer {} two -m", below.id));
    let answer = || run.baton("answer", &["each[a]", "-m", "Paris"]);
    let command = |node| format!("baton answer {} {node}", below.id);
    answer().exits(2).says(&command("one")).says(&command("two"));
    below.baton("answer", &["one", "-m", "Paris"]).exits(3);
    answer().ok().says("stands for node two");
    run.succeeds();
}
