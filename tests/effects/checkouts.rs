//! Pushes from checkouts that differ from their commits, held against real git and Git LFS.

use std::env;

use baton_proto::effect::{Commit, Committed, Contract, Operation, Push, WriteStep};

use super::rig::{approve, assert_failed, product};
use crate::harness::*;

const CONNECTOR: &str = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../project/remote.git\"\nallow_mutations = true\ntargets = [\"*\"]";
const IN_LFS: &str = "echo '*.bin filter=lfs -text' > .gitattributes";

pub fn path_with_lfs() -> String {
    let folder = baton_test_services::git_lfs().parent().unwrap().display().to_string();
    format!("{}:{folder}", env::var("PATH").unwrap())
}

/// A user with the repository `app`, which the script fills, and its remote.
fn project(setup: Setup, script: &str) -> Local {
    let user = Local::with(setup.toml(CONNECTOR));
    user.sh(&format!(
        "git init -q -b main app; cd app; {script}; git add -A; git commit -qm one; git clone -q --bare . ../remote.git"
    ));
    user
}

fn plan(source: &str, edit: &str) -> String {
    let push = "{connector: origin, push: edit, branch: out, message: Edit}";
    format!(
        "version: 2\nsource: {source}\nnodes:\n  edit: {{run: {}, verify: 'true'}}\n  write: {{effect: {push}}}",
        json!(edit)
    )
}

#[test]
fn random_edits_of_random_repositories_are_pushed_as_git_would_commit_them() {
    require!(python, lfs);
    let seeds = env::var("BATON_PUSH_SEEDS").unwrap_or("0..8".into());
    let (first, end) = seeds.split_once("..").expect("BATON_PUSH_SEEDS is FIRST..END");
    let script = repository("tests/effects/random_pushes.py").display().to_string();
    let user = Local::with(Setup::new().env("PATH", path_with_lfs()));
    user.program(python(), &[&script, &binary(), first, end]).spawn().wait_while_it_prints().ok();
}

/// Gives the run's contract another push, as the holder of the key could.
fn forge(user: &Local, run: &Run, change: impl FnOnce(&mut Push)) -> String {
    let mut bundle = run.bundle();
    let offer = bundle.outcome("write")["effect"]["proposed"].take();
    let mut contract = Contract::parse(bundle.blob(&offer["contract"])).unwrap();
    let Operation::Push(mut push) = contract.steps.remove(0).operation else { panic!("it is no push") };
    change(&mut push);
    push.commit = Commit::new(&contract.run, push.committed_tree(), push.parent, "A <a@b>", "Edit").unwrap();
    contract.steps.push(WriteStep::push("out", push).unwrap());
    let blob = serde_json::from_value(bundle.add_blob(contract.to_bytes().unwrap())).unwrap();
    bundle.edit(bundle.find("finished", "write"), |line| {
        line["event"]["finished"]["outcome"]["effect"]["proposed"] = json!(contract.offer(blob));
    });
    bundle.forge(&user.signer());
    let path = user.outside("forged.tar");
    bundle.write(&path);
    path
}

#[test]
fn the_contract_names_both_trees_and_an_audit_ties_one_to_the_other() {
    require!(python);
    let user = project(
        Setup::new(),
        "echo '*.bat text eol=crlf' > .gitattributes; echo '*.pyc' > .gitignore; mkdir sub; echo a > sub/a",
    );
    user.write("app/sub/plan.yaml", plan(".", r"printf 'dos\r\n' > dos.bat; echo unix > unix.bat; echo c > a.pyc"));
    let run = user.run_file("app/sub/plan.yaml", &[]);
    let contract = product(&run, "write", "contract");
    let [checked, committed] = [&contract["change"], &contract["change"]["committed"]].map(|it| text(&it["tree"]));
    assert_eq!(checked, run.node("edit")["tree"]);
    let shown = run.baton("approve", &["write", "--show"]).ok().says(checked).says(committed);
    shown.says("than the check saw: unix.bat").says("from outside the source: a.pyc");

    let script = repository("tests/verify_bundle.py").display().to_string();
    let second = |path: &str| user.program(python(), &[&script, path, &user.key()]).run();
    let parent_tree = user.sh("git -C app rev-parse HEAD^{tree}").trim().parse().unwrap();
    let forged = forge(&user, &run, |push| push.committed = Some(Committed { tree: parent_tree, remarks: Vec::new() }));
    user.baton(&["audit", &forged]).exits(1).says(&format!("the checked tree is stored as {committed}"));
    let forged = forge(&user, &run, |push| push.committed.as_mut().unwrap().remarks.clear());
    user.baton(&["audit", &forged]).exits(1).says("remarks are not those that its files give");
    let forged = forge(&user, &run, |push| push.committed = None);
    user.baton(&["verify", &forged]).exits(1).says("names no committed tree");
    second(&forged).exits(1).says("wrong committed tree");

    approve(&run).ok();
    let pushed =
        user.sh("cd remote.git; git rev-parse out^{tree}; git diff --name-only main out; git show out:sub/dos.bat");
    assert_eq!(pushed, format!("{committed}\nsub/dos.bat\nsub/unix.bat\ndos\n"));
    second(&run.export()).ok();
}

#[test]
fn a_checked_file_that_git_ignores_from_outside_the_source_stays_out_and_is_a_caveat() {
    let above = "mkdir sub; touch sub/old; echo build/ > .gitignore";
    let private = "touch old; echo build/ >> .git/info/exclude";
    for (script, source, pushed) in [(above, "app/sub", "sub/main\n"), (private, "app", "main\n")] {
        let user = project(Setup::new(), script);
        let run = user.run(&plan(source, "mkdir build; touch build/util main"));
        approve(&run).ok();
        let caveats = run.succeeds()["caveats"].to_string();
        assert_has(&caveats, "check_saw_more");
        assert_has(&caveats, "the commit lacks them: build/util");
        assert_eq!(user.sh("git -C remote.git diff --name-only main out").trim(), pushed.trim());
        assert_eq!(run.verify()["intact"], true);
    }
}

#[test]
fn what_a_commit_cannot_carry_is_refused_by_path_before_anyone_is_asked() {
    let user = project(
        Setup::new(),
        "git init -q ../lib; (cd ../lib; touch l.c; git add .; git commit -qm l); echo a > a.t
         echo '*.t text' > .gitattributes; git -c protocol.file.allow=always submodule -q add ../lib lib",
    );
    let run = user.run(&plan("{git: remote.git}", "echo more >> lib/l.c"));
    assert_failed(&run, "write", "refused", "inside a submodule: `lib/l.c`");
    let run = user.run(&plan("app", r"printf 'a\r\n' > a.t"));
    assert_failed(&run, "write", "refused", "nothing to commit, as git ignores or undoes the only changes: `a.t`");
    user.sh("touch app/notes app/lib/new");
    user.baton(&["run"]).exits(2).says("uncommitted changes: `lib/new`, `notes`; commit");
    user.sh("mv lib gone");
    user.write("plan.yaml", plan("{git: remote.git}", "true"));
    user.baton(&["run"]).exits(4).says("the submodule `lib`");
    // A repository on this machine may have the submodule checked out.
    user.run("source: {git: app}\nnodes: {a: {run: test -e lib/l.c}}").succeeds();
}

#[test]
fn a_branch_never_points_at_lfs_files_that_a_clone_could_not_get() {
    require!(lfs);
    let edit = plan("app", "seq 500 > data.bin");
    let with_lfs = || Setup::new().env("PATH", path_with_lfs());
    let user = project(with_lfs(), &format!("{IN_LFS}; git config -f .lfsconfig lfs.url http://127.0.0.1:9/other"));
    assert_failed(&user.run(&edit), "write", "refused", "`data.bin`. But `.lfsconfig` names another server");

    // This one stands for a machine without Git LFS, and later for a server that turns the upload down.
    let user = project(with_lfs(), IN_LFS);
    user.write("bin/git-lfs", "#!/bin/sh\nexit 1\n");
    user.sh("chmod +x bin/git-lfs");
    let path = format!("PATH={}:{}", user.path("bin").display(), path_with_lfs());
    user.write("plan.yaml", &edit);
    user.program("env", &[&path, &binary(), "run"]).run().exits(1).says("`data.bin`. But this worker has no git-lfs");
    user.write("bin/git-lfs", "#!/bin/sh\ntest $1 = version || { echo 'over quota' >&2; exit 2; }\n");
    let run = user.run(&edit);
    let approval: [&str; 7] = [&path, &binary(), "approve", &run.id, "write", "--digest", &super::rig::digest(&run)];
    user.program("env", &approval).run().exits(1);
    assert_failed(&run, "write", "refused", "over quota");
    assert_eq!(user.sh("git -C remote.git branch --list out"), "");
}

#[test]
fn a_merge_in_a_subfolder_follows_the_attributes_above_it_and_runs_no_driver() {
    let user = project(
        Setup::new(),
        r#"mkdir sub; seq 9 | tee sub/NEWS sub/lock > sub/own; printf 'NEWS merge=union\nlock -merge\nown merge=x\n' > .gitattributes
           git config merge.x.driver "touch $PWD/../ran""#,
    );
    let merge = |a: &str, b: &str| {
        user.run(&format!("source: app/sub\nnodes:\n  a:\n    run: {a}\n  b:\n    run: {b}\n  all: {{merge: [a, b]}}"))
    };
    let run = merge("echo a >> NEWS; sed -i 1d own", "echo b >> NEWS; sed -i 9d own");
    run.succeeds();
    assert_has(&run.get("all", "patch"), " 9\n+a\n+b\n");
    user.baton(&["audit", &run.export(), "--allow", "not_isolated"]).ok();
    assert_failed(&merge("sed -i 1d lock", "sed -i 9d lock"), "all", "conflict", "lock");
    assert!(!user.path("ran").exists());
}
