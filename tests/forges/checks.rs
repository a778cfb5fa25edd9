//! The logs of failed jobs. Gitea's come from its real Actions, to which the test reports as a runner does.

use super::{reading::*, rig::*};
use crate::harness::*;

const WORKFLOW: &str = "on: push\njobs:\n  lint: {runs-on: test, steps: [{run: make lint}]}\n  \
                        unit: {runs-on: test, steps: [{run: make test}]}\n";

fn checks_of(user: &Site, commit: &str) -> Value {
    let call = json!({"tool": "checks", "args": {"repo": "acme/app", "commit": commit}});
    items(&read(user, json!({"it": call})))["it"].take()
}

#[test]
fn a_failed_job_of_gitea_actions_has_its_own_log() {
    require!(gitea);
    let forge = Forge::gitea();
    // So that the ids of jobs differ from the numbers in their links.
    forge.create_repo("acme/other", &[]).push(ALICE, "main", &[(".gitea/workflows/ci.yaml", WORKFLOW)]);
    let repo = forge.create_repo("acme/app", &[]);
    let commit = repo.push(ALICE, "main", &[(".gitea/workflows/ci.yaml", WORKFLOW)]);
    let service = |headers: &[(&str, &str)], method: &str, body: Value| {
        let (status, reply) =
            forge.request_with(headers, "POST", &format!("/api/actions/runner.v1.RunnerService/{method}"), &body);
        assert_eq!(status, 200, "{method}: {reply}");
        reply
    };
    let token = repo.api(OWNER, "POST", "/actions/runners/registration-token", json!({}))["token"].take();
    let runner = service(&[], "Register", json!({"name": "test", "token": token, "labels": ["test"]}))["runner"].take();
    let login = [("x-runner-uuid", text(&runner["uuid"])), ("x-runner-token", text(&runner["token"]))];
    for _ in 0..2 {
        let mut task = Value::Null;
        wait_until("a job", || {
            task = service(&login, "FetchTask", json!({}))["task"].take();
            !task.is_null()
        });
        let now = "2026-01-02T03:04:05Z";
        let rows = json!([{"time": now, "content": format!("{} went wrong", text(&task["context"]["job"]))}]);
        service(&login, "UpdateLog", json!({"taskId": task["id"], "rows": rows, "noMore": true}));
        let state = json!({"id": task["id"], "result": "RESULT_FAILURE", "stoppedAt": now});
        service(&login, "UpdateTask", json!({"state": state}));
    }
    let as_collaborator = checks_of(&Local::with(forge.setup("")), &commit);
    assert_has(text(&as_collaborator["gaps"][0]), "only to the repository's owners");
    let found = checks_of(&Local::with(forge.setup("").env("HUB_TOKEN", forge.token(OWNER))), &commit);
    let checks = found["reply"]["checks"].as_array().unwrap();
    assert!(checks.len() == 2 && found["gaps"] == json!([]), "{found:#}");
    for job in ["lint", "unit"] {
        let check = checks.iter().find(|check| text(&check["name"]).contains(job)).unwrap();
        assert_has(text(&check["log"]), &format!("{job} went wrong"));
    }
}

#[test]
fn a_failed_job_of_github_actions_has_the_end_of_its_log_or_a_gap() {
    require!(python);
    let forge = Forge::github();
    let repo = forge.create_repo("acme/app", &[]);
    let commit = repo.tip("main").unwrap();
    let log = format!("first\n{}last, with {}", "a line\n".repeat(50_000), forge.token(BOT));
    repo.set_check_run(&commit, "unit", Some("failure"), &log);
    repo.set_check_run(&commit, "slow", None, "");
    let user = Local::with(forge.setup(""));
    let found = checks_of(&user, &commit);
    let log = text(&found["reply"]["checks"][0]["log"]);
    assert!(log.starts_with("[only the last 8 KiB]") && log.ends_with("last, with [secret removed]"), "{log}");
    assert_eq!(found["gaps"], json!(["the log of `unit` has only its end"]));
    assert_eq!(found["reply"]["checks"][1]["state"], "pending");

    let elsewhere = Proxy::start(forge.server.port());
    forge.proxy.once("GET", "/logs", Fault::Answer(302, vec![format!("location: {}/log", elsewhere.url())], "".into()));
    assert_has(text(&checks_of(&user, &commit)["gaps"][0]), "the log of `unit` is left out");
    assert!(elsewhere.requests().is_empty());
    forge.proxy.once("GET", "/check-runs", Fault::Answer(403, Vec::new(), "{}".into()));
    assert_has(text(&checks_of(&user, &commit)["gaps"][0]), "the check runs are left out");
}

#[test]
fn mending_waits_for_a_workflow_between_its_jobs_and_names_every_failed_check() {
    require!(python);
    const SECRET: &str = "a-made-up-secret-for-deliveries";
    const PLAN: &str = "version: 2\nname: mend\non: {checks_failed: {connector: hub, repos: [acme/*]}}\n\
                        params: {body: null}\nnodes: {show: {run: 'echo \"$BATON_PARAM_BODY\"'}}";
    let forge = Forge::github();
    let repo = forge.create_repo("acme/app", &[]);
    let user = Local::with(forge.setup("require_approval = false").set("coordinator.delivery_secret", SECRET));
    let (_serve, url) = crate::secure::serve(&user);
    user.write("mend.yaml", PLAN);
    user.baton(&["trigger", "add", "mend.yaml"]).ok();
    super::writing::ship(&user, "a", json!({"title": "A"})).succeeds();
    let commit = repo.tip("baton/a").unwrap();
    for job in 0..11 {
        repo.set_check_run(&commit, &format!("job-{job}"), Some("failure"), &format!("log of {job}"));
    }
    repo.add_webhook(&format!("{}/hooks/hub", url.trim_end_matches('/')), SECRET);

    let running = json!({"check_suites": [{"id": 1, "status": "in_progress", "latest_check_runs_count": 12}]});
    forge.proxy.times(usize::MAX, "GET", "/check-suites", Fault::Answer(200, Vec::new(), running.to_string()));
    repo.set_check_run(&commit, "build", Some("success"), "");
    wait_until("the delivery to be passed over", || {
        user.json(&["trigger", "list"])[0]["passed_over"].to_string().contains("checks_running")
    });
    assert_eq!(user.runs().len(), 1);

    forge.proxy.mend();
    repo.set_check_run(&commit, "deploy", Some("skipped"), "");
    wait_until("the mending run", || user.runs().len() == 2);
    let run = user.attach(text(&user.runs()[0]["id"]));
    run.succeeds();
    let body = run.log("show");
    for words in ["log of 0", "log of 9", "1 more, whose logs are left out", "job-10"] {
        assert_has(&body, words);
    }
    assert!(!body.contains("deploy") && !body.contains("baton/run"), "{body}");
}
