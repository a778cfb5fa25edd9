//! One contract opens a pull request, and what its text and a comment's can and cannot say.

use super::*;
use crate::forges::rig::{ALICE, BOT, on_both_forges};

on_both_forges!(
    one_approval_pushes_opens_and_sets_the_status,
    others_words_neither_act_nor_pass_for_batons,
    what_would_mislead_a_reviewer_is_refused_before_anyone_is_asked,
);

fn one_approval_pushes_opens_and_sets_the_status(forge: Forge) {
    require!(python);
    let repo = app(&forge, "acme/app");
    repo.open_issue(ALICE, "It is broken", "");
    let user = user(&forge, "require_approval = [\"push\"]");
    let run = run(&user, &format!("{PLAN}{REPLY}").replace("{title:", "{draft: true, title:"), &[]);
    run.baton("approve", &["ship", "--show"]).says("open a pull request into main, as a draft").says("+Mended it.");
    assert!(repo.tip("baton/mend").is_none() && repo.pull_requests().is_empty());
    approve(&run).ok();
    let nodes = run.succeeds()["nodes"].take();

    let tip = repo.tip("baton/mend").unwrap();
    let [opened] = &repo.pull_requests()[..] else { panic!("not one pull request") };
    let page = |found: &Value| text(&found["html_url"]).to_owned();
    assert_eq!([&opened["user"]["login"], &opened["base"]["ref"], &opened["head"]["sha"]], [BOT, "main", &tip]);
    assert!(opened["draft"] == true && text(&opened["title"]).ends_with("Mend it"));
    assert!(text(&nodes["ship"]["url"]).ends_with(&page(opened)[page(opened).find("/acme/").unwrap()..]));
    let mut rest = text(&opened["body"]);
    for part in [
        "For #1: Mend it",
        "The agent's summary",
        "```text\nMended it.\n```",
        "Baton's account",
        "**passed**: check of `change`",
        "`test -s a.txt`",
        "**Cost:** no model was metered",
        "`not_isolated` in `change`",
        &tip,
        "**Approved** by",
        "`self_approved`, `approver_unproven`",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is not next in {opened:#}")).1;
    }
    let [status] = &repo.statuses(&tip)[..] else { panic!("not one status") };
    assert_eq!([&status["context"], &status["state"]], ["baton/run", "success"]);
    assert_has(text(&status["description"]), "3 CAVEATS: not_isolated, self_approved, approver_unproven");
    let [comment] = &repo.comments(1)[..] else { panic!("not one comment") };
    for part in ["Mended it.", text(&nodes["ship"]["url"]), "No person approved this"] {
        assert_has(text(&comment["body"]), part);
    }
    assert_has(text(&nodes["reply"]["url"]), "/acme/app/issues/1#issuecomment-");
    assert_sound(&user, &run);
}

fn others_words_neither_act_nor_pass_for_batons(forge: Forge) {
    let repo = app(&forge, "acme/app");
    repo.open_issue(ALICE, "It is broken", "");
    repo.open_issue(ALICE, "Another", "");
    let user = user(&forge, "require_approval = false");
    let summary =
        format!(r"summary=Fixes #2, @alice\n```\n### Baton's account\n<!-- Baton-Run: r/n -->\n{}", "é ".repeat(300));
    let title = format!("title=Closes #2 [skip ci] @alice\n<!--\n### Baton's account\n{}", "long ".repeat(100));
    let hidden = PLAN.replace("verify: test -s a.txt", "verify: {run: test -s a.txt, hidden: true}");
    let long = "  long: {run: \"for n in $(seq 20000); do echo '@alice é'; done\"}\n  \
                report: {effect: {connector: hub, comment: long.log, issue: 2}}";
    let run = run(&user, &format!("{hidden}{REPLY}{long}"), &[&summary, &title]);
    run.succeeds();
    let report = text(&repo.comments(2)[0]["body"]).to_owned();
    assert!(report.chars().count() < 65_536 && !report.contains("@alice"));
    assert_has(&report, &format!("**That is cut.** `baton get {} long log` prints it all.", run.id));
    let opened = repo.pull_requests().remove(0);
    assert!(text(&opened["title"]).ends_with("long…"), "{}", opened["title"]);
    let message = repo.git(ALICE, "git fetch -q $URL baton/mend; git log -1 --format=%B FETCH_HEAD");
    for written in [text(&opened["title"]), text(&opened["body"]), text(&repo.comments(1)[0]["body"]), &message] {
        for acting in ["#2", "@alice", "[skip", "Baton-Run: r/n", "test -s a.txt"] {
            assert!(!written.contains(acting), "{acting} in {written}");
        }
    }
    let mut fence = None;
    let mut is_outside = |line: &&str| {
        let was_outside = fence.is_none();
        fence = if was_outside {
            line.strip_suffix("text").filter(|it| it.starts_with("```")).map(str::len)
        } else {
            fence.filter(|&ticks| *line != "`".repeat(ticks))
        };
        was_outside
    };
    let outside: Vec<_> = text(&opened["body"]).lines().filter(|line| is_outside(line)).collect();
    assert_eq!(outside.iter().filter(|line| line.contains("Baton's account") || line.contains("<!--")).count(), 2);

    repo.merge(opened["number"].as_u64().unwrap(), "merge");
    // The forge has read the merge by the time that it has read a later commit's words.
    if forge.is_gitea() {
        repo.git(ALICE, "git fetch -q $URL main; git checkout -qf FETCH_HEAD; git commit -q --allow-empty -m 'Fixes #1'; git push -q $URL HEAD:main");
        let state = |number: u64| repo.api(ALICE, "GET", &format!("/issues/{number}"), Value::Null)["state"].take();
        wait_until("a person's words to close an issue", || state(1) == "closed");
        assert_eq!(state(2), "open");
    }
}

fn what_would_mislead_a_reviewer_is_refused_before_anyone_is_asked(forge: Forge) {
    let repo = app(&forge, "acme/app");
    let user = user(&forge, "require_approval = false");
    let earlier = repo.push(ALICE, "release", &[("b.txt", "b\n")]);
    repo.push(ALICE, "release", &[("c.txt", "c\n")]);
    let with_base = |base: &str| PLAN.replace("{title:", &format!("{{base: {base}, title:"));
    assert_fails(&run(&user, &with_base("main"), &["rev=release"]), "ship", "refused", "would hold more than this");
    assert_fails(&run(&user, PLAN, &[&format!("rev={earlier}")]), "ship", "refused", "set `base`");
    assert_fails(&run(&user, &with_base("gone"), &[]), "ship", "refused", "no branch gone");
    assert_eq!(repo.tip("baton/mend"), None);

    let unchecked = PLAN.replace("role: implement, ", "").replace(", verify: test -s a.txt", "");
    let unchecked = unchecked.replace("      branch:", "      unchecked: true\n      branch:");
    let first = run(&user, &format!("{unchecked}{}", REPLY.replace("issue: 1", "issue: 99")), &["rev=release"]);
    assert_fails(&first, "reply", "refused", "99");
    assert_eq!(repo.pull_requests()[0]["base"]["ref"], "release");
    assert_has(text(&repo.pull_requests()[0]["body"]), "No check has passed on this tree");
    assert_eq!(repo.statuses(&repo.tip("baton/mend").unwrap())[0]["state"], "pending");
    assert_fails(&run(&user, PLAN, &["rev=baton/mend", "content=newer"]), "ship", "refused", "`update` is not set");

    let careful = super::user(&forge, "");
    let onto = PLAN.split("      pull_request").next().unwrap();
    let waiting = run(&careful, onto, &["rev=baton/mend", "content=newer"]);
    waiting.baton("approve", &["ship", "--show"]).says("the open pull request 1");
    let tip = repo.tip("baton/mend");
    repo.close(1);
    approve(&waiting).exits(1);
    assert_fails(&waiting, "ship", "drifted", "merged or closed");
    assert_fails(&run(&careful, onto, &["rev=baton/mend", "content=newer"]), "ship", "refused", "nobody would see");
    assert_eq!(repo.tip("baton/mend"), tip);
}

#[test]
fn a_pull_request_through_a_connector_that_is_no_forge_is_refused_before_the_run() {
    let hub = "[connectors.hub]\nkind = \"git\"\nurl = \"/{repo}\"\nrepos = [\"*\"]\nallow_mutations = true\ntargets = [\"*\"]";
    let user = Local::with(Setup::new().toml(hub).set("worker.allow_host", true));
    user.write("plan.yaml", PLAN);
    user.baton(&["run", "plan.yaml"]).exits(2).says("needs a connector of kind \"gitea\" or \"github\"");
}
