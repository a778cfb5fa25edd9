//! Where an audit of commits runs: offline, in shallow and partial clones, and as the manual's CI job.

use std::fs;

use super::*;

#[test]
fn an_audit_that_cannot_fetch_or_lacks_history_says_so_and_is_not_green() {
    let project = Project::new();
    let by_hand = project.commit("main", "echo by hand >> notes");
    let pushed = project.ship(&by_hand, &plan(json!({"edit": edit(MEND)})));
    project.git(&format!(
        "git push -q origin {pushed}:refs/heads/topic; git -C ../remote.git config uploadpack.allowFilter true"
    ));

    let shallow = project.reviewer("shallow", "--depth=1 --no-single-branch --branch=main");
    shallow.site.sh("git checkout -q topic");
    shallow.ran("main..topic", &[]).exits(1).says(&format!("no_proof at {by_hand}"));
    let shallow = project.reviewer("shallower", "--depth=1 --branch=topic");
    for commits in ["HEAD", "HEAD~1..HEAD", "origin/main..HEAD"] {
        shallow.ran(commits, &[]).exits(2).says("error: this clone is shallow").says("git fetch --unshallow");
    }
    shallow.site.sh("git fetch -q --deepen=1");
    assert_eq!(shallow.verdict("HEAD"), "id");
    project
        .reviewer("partial", "--filter=blob:none --branch=topic")
        .ran("HEAD", &[])
        .exits(2)
        .says("without `--filter`");

    let reviewer = project.reviewer("reviewer", "--origin=upstream");
    reviewer.ran(&pushed, &["--offline"]).exits(1).says("no_proof").says("nothing was fetched");
    reviewer.site.sh("git worktree add -q ../linked");
    let mut linked = reviewer.site.launch(&["audit", &pushed, "--key", &reviewer.key, ALLOW]);
    linked.folder = reviewer.site.outside("linked/src").into();
    linked.run().ok();
    reviewer.site.sh("git remote add other ../absent.git");
    reviewer.ran(&pushed, &[]).exits(2).says("other, upstream");
    reviewer.ran(&pushed, &["--remote=other"]).exits(4).says("cannot fetch the proofs").says("--offline");
    reviewer.ran(&pushed, &["--offline"]).ok();
    reviewer
        .site
        .baton(&["audit", &pushed, "--key", &reviewer.key, "--offline", "--allow", ""])
        .exits(1)
        .says("on its caveats");
    reviewer.ran("main...topic", &[]).exits(2).says("two dots");
    reviewer.ran("absent.tar", &[]).exits(2).says("cannot read absent.tar").says("has no commit");
    reviewer.ran(&pushed, &["--commit", &pushed]).exits(2).says("are for a bundle");
}

#[test]
fn a_file_with_the_name_of_a_revision_does_not_stand_in_for_it() {
    let project = Project::new();
    let reviewer = project.reviewer("reviewer", "");
    let sound = project.run("nodes: {a: {run: 'true'}}").export();
    let reviewer = Reviewer { key: project.key(), ..reviewer };
    reviewer.ran("main", &[]).exits(1).says("no_proof");
    for name in ["HEAD", "absent..HEAD"] {
        fs::copy(&sound, reviewer.site.path(name)).unwrap();
        reviewer.ran(name, &[]).exits(2).says("is a file, and also names commits");
        reviewer.ran(&format!("./{name}"), &[]).ok();
    }
}

#[test]
fn the_job_in_the_manual_passes_a_proved_pull_request_and_no_other() {
    let manual = fs::read_to_string(repository("docs/proofs.md")).unwrap();
    let job = manual.split_once("run: |\n").and_then(|(_, rest)| rest.split_once("```")).unwrap().0;
    let project = Project::new();
    let pushed = project.ship("main", &plan(json!({"edit": edit(MEND)})));
    let added_to = project.commit(&pushed, "echo by hand >> notes");
    project.git(&format!("git push -q origin {pushed}:refs/pull/1/head {added_to}:refs/pull/2/head"));
    let runner = project.reviewer("runner", "--single-branch");
    runner.site.sh(&format!("mkdir ../bin; ln -s {} ../bin/baton", binary()));
    let check = |number: u32, head: &str, keys: &str| {
        let launch = runner.site.program("sh", &["-ec", job]).env("NUMBER", number).env("HEAD", head).env("KEYS", keys);
        let launch = launch.env("PATH", format!("{}:{}", runner.site.outside("bin"), std::env::var("PATH").unwrap()));
        let allowed = ALLOW.trim_start_matches("--allow=");
        launch.env("BASE", project.git("git rev-parse main")).env("ALLOW", allowed).run()
    };
    check(1, &pushed, &runner.key).ok().says("Audit passed");
    check(2, &added_to, &runner.key).exits(1).says(&format!("no_proof at {added_to}"));
    check(1, &pushed, "").exits(2).says("--key");
}

#[test]
fn a_range_that_is_too_long_is_refused_and_never_cut() {
    let project = Project::new();
    project.git(
        "seq 10001 | sed 's|.*|commit refs/heads/long\\ncommitter A <a@example.com> & +0000\\ndata 0|' | git fast-import --quiet",
    );
    project.git("git push -q origin long");
    project.run("nodes: {a: {run: 'true'}}").succeeds();
    project.reviewer("reviewer", "").ran("main..origin/long", &[]).exits(2).says("more than 10000 commits");
}
