//! Deliveries from the real Gitea, and from the stand-in for GitHub.

use baton_proto::forge::{STATUS_CONTEXT, marker};

use super::*;
use crate::{forges::rig::*, secure::serve};

on_both_forges!(
    only_a_listed_persons_new_command_starts_a_run,
    only_a_listed_person_who_adds_the_label_starts_a_run,
    mending_stops_at_max_rounds_until_a_person_acts,
);

const SHOWS_EVENT: &str = r#"params: {event: null, repo: null, rev: null, branch: null, number: null, title: null, actor: null}
source: {connector: hub, repo: "{{ params.repo }}", rev: "{{ params.rev }}"}
nodes:
  a:
    run: echo "$BATON_PARAM_EVENT $BATON_PARAM_ACTOR $BATON_PARAM_BRANCH $BATON_PARAM_NUMBER $BATON_PARAM_TITLE $(cat file)""#;

/// `baton serve`, and a repository whose deliveries reach it through a proxy that records them.
struct Served<'a> {
    _process: Process,
    local: Local,
    repo: Repo<'a>,
    deliveries: Proxy,
    port: u16,
}

impl<'a> Served<'a> {
    fn start(forge: &'a Forge) -> Self {
        let local = Local::with(forge.setup("require_approval = false").set("coordinator.delivery_secret", SECRET));
        let (process, url) = serve(&local);
        let port = url.trim_end_matches('/').rsplit(':').next().unwrap().parse().unwrap();
        let deliveries = Proxy::start(port);
        let repo = forge.create_repo("acme/app", &[("file", "main")]);
        repo.add_webhook(&format!("{}/hooks/hub", deliveries.url()), SECRET);
        Self { _process: process, local, repo, deliveries, port }
    }

    /// What the newest of that many runs has printed.
    #[track_caller]
    fn shown(&self, name: &str, count: usize) -> String {
        let run = nth_run(&self.local, name, count);
        run.succeeds();
        run.log("a").trim_end().to_owned()
    }
}

fn only_a_listed_persons_new_command_starts_a_run(forge: Forge) {
    let served = Served::start(&forge);
    let Served { local, repo, .. } = &served;
    let on = format!("comment: {{connector: hub, repos: [acme/*], command: /baton, actors: [{ALICE}, {BOT}]}}");
    assert_eq!(add(local, &plan("answer", &on, SHOWS_EVENT), &[])["unknown_connectors"], json!([]));
    let issue = repo.open_issue(MALLORY, "It crashes", "/baton");
    repo.comment(MALLORY, issue, "/baton");
    assert_has(text(&passed_over(local, "answer", "unlisted_actor")["what"]), "acme/app#1 by mallory");
    repo.comment(BOT, issue, &format!("/baton\n\n{}", marker(&"r".parse().unwrap(), &"n".parse().unwrap())));
    passed_over(local, "answer", "own");
    repo.comment(ALICE, issue, "/baton please");
    assert_eq!(served.shown("answer", 1), "comment alice main 1 It crashes main");

    let is_command = |body: &[u8]| String::from_utf8_lossy(body).contains("/baton please");
    let mut repeat = served.deliveries.requests().into_iter().find(|request| is_command(&request.body)).unwrap();
    repeat.headers.iter_mut().filter(|(name, _)| name.ends_with("-delivery")).for_each(|(_, id)| *id = "new".into());
    assert_eq!(repeat.send(served.port).1["accepted"], false);
    *repeat.body.iter_mut().rfind(|byte| byte.is_ascii_lowercase()).unwrap() ^= 1;
    assert_eq!(repeat.send(served.port).0, 401);

    repo.fork(MALLORY).push(MALLORY, "feature", &[("file", "fork")]);
    repo.push(ALICE, "feature", &[("file", "feature")]);
    repo.comment(ALICE, repo.open_pull_request(MALLORY, "mallory:feature", "From a fork"), "/baton");
    passed_over(local, "answer", "fork");
    let own = repo.open_pull_request(ALICE, "feature", "A feature");
    repo.comment(ALICE, own, "/baton");
    assert_eq!(served.shown("answer", 2), format!("comment alice feature {own} A feature feature"));
    repo.close(own);
    repo.comment(ALICE, own, "/baton again");
    passed_over(local, "answer", "closed");
    assert_eq!(local.runs().len(), 2);
}

fn only_a_listed_person_who_adds_the_label_starts_a_run(forge: Forge) {
    let served = Served::start(&forge);
    let Served { local, repo, .. } = &served;
    let on = format!("label: {{connector: hub, repos: [acme/*], name: agent, actors: [{ALICE}]}}");
    add(local, &plan("labelled", &on, SHOWS_EVENT), &[]);
    repo.allow(MALLORY, true);
    let issue = repo.open_issue(MALLORY, "Do it", "");
    repo.label(MALLORY, issue, "agent");
    passed_over(local, "labelled", "unlisted_actor");
    repo.label(ALICE, issue, "bug");
    passed_over(local, "labelled", "other_label");
    assert!(local.runs().is_empty());

    repo.unlabel(ALICE, issue, "agent");
    // Gitea's body has only the labels and the second, so with both labels it could be a repeat of the last one.
    repo.unlabel(ALICE, issue, "bug");
    repo.label(ALICE, issue, "agent");
    assert_eq!(served.shown("labelled", 1), "label alice main 1 Do it main");
    let notes = trigger(local, "labelled")["passed_over"].take();
    repo.label(ALICE, issue, "urgent");
    wait_for_trigger(local, "labelled", "another note", |it| it["passed_over"] != notes);

    repo.fork(MALLORY).push(MALLORY, "feature", &[("file", "fork")]);
    repo.label(ALICE, repo.open_pull_request(MALLORY, "mallory:feature", "From a fork"), "agent");
    passed_over(local, "labelled", "fork");
    assert_eq!(local.runs().len(), 1);
}

fn mending_stops_at_max_rounds_until_a_person_acts(forge: Forge) {
    const BRANCH: &str = "baton/work";
    let served = Served::start(&forge);
    let Served { local, repo, .. } = &served;
    let rest = r#"params: {repo: null, rev: null, branch: null, body: ""}
source: {connector: hub, repo: "{{ params.repo }}", rev: "{{ params.rev }}"}
nodes:
  a: {run: 'echo $BATON_RUN_ID >> file; echo "$BATON_PARAM_BODY"', verify: "true"}
  ship: {effect: {connector: hub, push: a, branch: "{{ params.branch }}", message: Mend}}"#;
    add(local, &plan("mend", "checks_failed: {connector: hub, repos: [acme/*], max_rounds: 2}", rest), &[]);
    let by_hand = ["--param", "repo=acme/app", "--param", "rev=main", "--param", "branch=baton/work"];
    local.run_file("trigger.yaml", &by_hand).succeeds();
    let tip = || repo.tip(BRANCH).unwrap();
    let round = |count| nth_run(local, "mend", count).succeeds()["trigger"]["round"].take();

    let first = tip();
    repo.set_status(&first, STATUS_CONTEXT, "failure", "Baton's own");
    passed_over(local, "mend", "own");
    repo.set_status(&first, "slow", "pending", "");
    repo.set_status(&first, "unit", "failure", "2 tests failed");
    wait_for_trigger(local, "mend", "waited", |it| it["passed_over"].to_string().contains("other checks"));
    assert!(runs_of(local, "mend").is_empty());
    repo.set_status(&first, "slow", "success", "");
    let body = served.shown("mend", 1);
    assert!(body.contains("## unit") && body.contains("2 tests failed") && !body.contains("slow"), "{body}");
    repo.set_status(&first, "unit", "failure", "once more");
    passed_over(local, "mend", "repeated");

    match forge.is_gitea() {
        true => repo.set_status(&tip(), "unit", "error", "1 test failed"),
        false => repo.set_check_run(&tip(), "unit", Some("failure"), "building\n1 test failed"),
    }
    assert_has(&served.shown("mend", 2), "1 test failed");
    assert_eq!(round(2), 2);
    let last = tip();
    repo.set_status(&last, "unit", "failure", "still");
    passed_over(local, "mend", "max_rounds");

    let persons = repo.push(ALICE, BRANCH, &[("hint", "")]);
    repo.set_status(&persons, "unit", "failure", "a person's");
    passed_over(local, "mend", "other_commit");
    repo.set_status(&last, "unit", "failure", "late");
    passed_over(local, "mend", "not_tip");
    repo.git(ALICE, &format!("git push -qf $URL {last}:refs/heads/{BRANCH}"));
    repo.set_status(&last, "unit", "success", "");
    passed_over(local, "mend", "checks_passed");
    repo.set_status(&last, "unit", "failure", "flaky");
    assert_eq!(round(3), 1);

    repo.close(repo.open_pull_request(BOT, BRANCH, "Unwanted"));
    repo.set_status(&tip(), "unit", "failure", "too late");
    passed_over(local, "mend", "closed");

    add(local, &plan("listen", ON_COMMENT.replace("ana", ALICE).as_str(), "nodes: {a: {run: 'true'}}"), &[]);
    repo.comment(ALICE, repo.open_pull_request(ALICE, BRANCH, "Work"), "/baton");
    nth_run(local, "listen", 1).succeeds();
    repo.set_status(&tip(), "unit", "failure", "after a command");
    assert_eq!(nth_run(local, "mend", 4).view()["trigger"]["round"], 1);
}
