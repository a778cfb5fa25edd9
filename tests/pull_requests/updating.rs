//! `update` keeps one pull request, and never drops what a person pushed.

use super::*;
use crate::forges::rig::{ALICE, on_both_forges};

on_both_forges!(
    one_pull_request_stands_and_a_night_with_nothing_new_asks_nobody,
    a_persons_commit_or_pull_request_is_never_replaced,
    a_newer_contract_supersedes_one_that_waits,
);

fn nightly() -> String {
    PLAN.replace("      branch:", "      update: true\n      branch:")
}

fn one_pull_request_stands_and_a_night_with_nothing_new_asks_nobody(forge: Forge) {
    require!(python);
    let repo = app(&forge, "acme/app");
    let user = user(&forge, "");
    let night = |params: &[&str]| run(&user, &nightly(), params);
    approve(&night(&[])).ok();
    let first = repo.tip("baton/mend").unwrap();

    let same = night(&[]);
    let ship = same.succeeds()["nodes"]["ship"].take();
    assert!(
        ship["status"] == "skipped" && text(&ship["skipped"]).contains(&first) && ship["url"].is_string(),
        "{ship:#}"
    );
    assert_sound(&user, &same);

    // The base has moved further than the first fetch of its history reaches.
    repo.git(ALICE, "git fetch -q $URL main; git checkout -qf FETCH_HEAD; for n in $(seq 110); do git commit -q --allow-empty -m $n; done; git push -q $URL HEAD:main");
    let newer = night(&["content=newer", "title=Mend it again"]);
    newer.baton("approve", &["ship", "--show"]).says(&format!("{first}, which Baton pushed")).says("replace the title");
    approve(&newer).ok();
    assert_eq!(repo.file("baton/mend", "a.txt"), "newer\n");
    let [standing] = &repo.pull_requests()[..] else { panic!("not one pull request") };
    assert!(standing["title"] == "Mend it again" && text(&standing["body"]).contains(&newer.id));
    assert_sound(&user, &newer);

    let overtaken = night(&["content=newest"]);
    let tip = repo.tip("baton/mend");
    repo.close(standing["number"].as_u64().unwrap());
    approve(&overtaken).exits(1);
    assert_fails(&overtaken, "ship", "drifted", "has been closed or edited");
    assert_eq!(repo.tip("baton/mend"), tip);
    assert_eq!(night(&["content=newer"]).succeeds()["nodes"]["ship"]["status"], "skipped");
}

fn a_persons_commit_or_pull_request_is_never_replaced(forge: Forge) {
    let repo = app(&forge, "acme/app");
    let user = user(&forge, "require_approval = false");
    let only_push = nightly().split("      pull_request").next().unwrap().to_owned();
    run(&user, &only_push, &[]).succeeds();
    let own = repo.tip("baton/mend").unwrap();
    let assert_kept = |commit: &str| {
        let tip = repo.tip("baton/mend");
        assert_fails(
            &run(&user, &only_push, &["content=newer"]),
            "ship",
            "refused",
            &format!("drop the commit {commit}"),
        );
        assert_eq!(repo.tip("baton/mend"), tip);
    };
    let put_back = || repo.git(ALICE, &format!("git push -qf $URL {own}:refs/heads/baton/mend"));

    let on_top = repo.push(ALICE, "baton/mend", &[("b.txt", "mine\n")]);
    assert_kept(&on_top);
    run(&user, &only_push, &["rev=baton/mend", "content=stacked"]).succeeds();
    assert_kept(&on_top);
    put_back();
    assert_kept(&repo.amend(ALICE, "baton/mend", &[("a.txt", "mine\n")]));
    put_back();

    // Another coordinator has no record of it, whatever its trailer says.
    let stranger = super::user(&forge, "require_approval = false");
    assert_fails(&run(&stranger, &only_push, &["content=newer"]), "ship", "refused", &own);

    let theirs = repo.open_pull_request(ALICE, "baton/mend", "Mine");
    assert_fails(&run(&user, &nightly(), &["content=newer"]), "ship", "refused", "Baton did not open it");
    repo.close(theirs);

    // The commit never got a pull request of Baton's, so the same change is not passed over.
    let late = run(&user, &nightly(), &[]);
    assert!(late.succeeds()["nodes"]["ship"]["url"].is_string());
    assert_eq!((repo.tip("baton/mend"), repo.pull_requests().len()), (Some(own), 2));
    assert_sound(&user, &late);
}

fn a_newer_contract_supersedes_one_that_waits(forge: Forge) {
    require!(python);
    let repo = app(&forge, "acme/app");
    let user = user(&forge, "");
    let _server = user.serve();
    let one_off = run(&user, PLAN, &["content=mine"]);
    let older = run(&user, &nightly(), &[]);
    let stale = older.node("ship")["waiting"]["digest"].take();
    let newer = run(&user, &nightly(), &["content=newer"]);
    let view = older.wait_until("the older run to end", |view| view["status"] == "succeeded");
    assert_has(text(&view["nodes"]["ship"]["skipped"]), &newer.id);
    assert!(view["caveats"].as_array().unwrap().iter().any(|caveat| caveat["code"] == "not_shipped"), "{view:#}");
    assert_ne!(older.baton("approve", &["ship", "--digest", text(&stale)]).code, 0);
    assert_sound(&user, &older);

    let unchanged = nightly().replace("role: implement,", "role: implement, allow_no_change: true,");
    let withdrawn = run(&user, &unchanged, &["content=old"]);
    let view = newer.wait_until("the newer run to end", |view| view["status"] == "succeeded");
    assert_has(text(&view["nodes"]["ship"]["skipped"]), &withdrawn.id);
    let newer = run(&user, &nightly(), &["content=newer"]);

    let by_hand = repo.push(ALICE, "baton/mend", &[("b.txt", "mine\n")]);
    approve(&newer);
    assert_fails(&newer, "ship", "drifted", &by_hand);
    assert_eq!((one_off.view()["status"].take(), repo.tip("baton/mend")), ("waiting".into(), Some(by_hand)));
}
