//! Pushes to real git remotes: a bare repository on disk, and one over HTTP with a password.

use std::ops::Deref;

use super::{
    http::Server,
    rig::{approve, assert_failed, assert_unknown, digest, product},
};
use crate::harness::*;

const PLAN: &str = r#"
source: app
params: {branch: baton/tidy, message: Tidy it}
nodes:
  edit:
    run: echo tidy > a.txt; printf '\0\r\n' > 'é b.bin'; chmod +x 'é b.bin'; ln -s a.txt link; rm old.txt
    verify: grep tidy a.txt
  write:
    effect: {connector: origin, push: edit, branch: "{{ params.branch }}", message: "{{ params.message }}"}
"#;
const MAY_PUSH: &str = "allow_mutations = true\ntargets = [\"baton/*\"]";

/// A user with the repository `app`, which has two commits, and its remote. The remote counts the refs that it moves.
struct Project(Local);

impl Deref for Project {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

fn origin(url: &str, more: &str) -> String {
    format!("[connectors.origin]\nkind = \"git\"\nurl = {url:?}\n{more}")
}

impl Project {
    fn new(more: &str) -> Self {
        // A path starts at the settings file.
        let user = Self(Local::with(Setup::new().toml(&origin("../../../project/remote.git", more))));
        user.sh(
            "git init -q -b main app; cd app; echo old > old.txt; git add .; git commit -qm one
                 echo messy > a.txt; git add .; git commit -qm two; git clone -q --bare . ../remote.git; : > ../pushes",
        );
        user.hook("post-receive", "cat >> ../pushes");
        user
    }

    fn hook(&self, name: &str, script: &str) {
        self.write(&format!("remote.git/hooks/{name}"), format!("#!/bin/sh\n{script}\n"));
        self.sh(&format!("chmod +x remote.git/hooks/{name}"));
    }

    #[track_caller]
    fn remote(&self, arguments: &str) -> String {
        self.sh(&format!("git -C remote.git {arguments}")).trim().to_owned()
    }

    fn pushes(&self) -> usize {
        self.read("pushes").lines().count()
    }

    fn verify(&self, run: &Run, commit: &str) -> Ran {
        self.baton(&["verify", &run.export(), "--commit", commit])
    }
}

#[test]
fn the_tested_tree_is_pushed_as_one_commit_which_the_bundle_proves() {
    let user = Project::new(MAY_PUSH);
    let (parent, message) = (user.remote("rev-parse main"), "--amend $(touch x) `é`\n\nparent 0");
    // The source's commit is no longer the tip of any branch.
    user.remote("update-ref refs/heads/main $(git -C remote.git commit-tree -p main -m later main^{tree})");
    let run = user.run_with(PLAN, &["--param", &format!("message={message}")]);
    run.reaches("waiting");
    let commit = text(&product(&run, "write", "contract")["expected"]).to_owned();
    run.baton("approve", &["write"]).exits(2).says("baton/tidy").says(&commit).says("-messy").says("+tidy");
    user.verify(&run, &commit).exits(1).says("which is waiting");
    approve(&run).ok();

    assert_eq!((user.pushes(), user.remote("rev-parse baton/tidy")), (1, commit.clone()));
    assert_eq!(
        user.remote("log -1 --format='%T %P' baton/tidy"),
        format!("{} {parent}", text(&run.node("edit")["tree"]))
    );
    assert_eq!(user.remote("log -1 --format=%B baton/tidy"), format!("{message}\n\nBaton-Run: {}", run.id));
    user.remote("fsck --strict");
    user.verify(&run, &commit).ok().says("tester");
    let twin =
        user.remote(&format!("commit-tree -p {parent} -m 'Tidy it' -m 'Baton-Run: {}' {commit}^{{tree}}", run.id));
    for other in [&parent, &twin] {
        user.verify(&run, other).exits(1).says("is not a commit of this run");
    }
    user.verify(&run, &commit[..7]).ok().says(&commit);
    user.verify(&run, &commit[..6]).exits(2).says("7 to 40 hex digits");

    let stranger =
        user.beside("stranger", Setup::new().toml(&origin(&user.path("remote.git").display().to_string(), "")));
    let found = stranger.json(&["recover", &run.id, "--connector", "origin", "--target", "baton/tidy"]);
    assert_eq!(found["commits"][0]["commit"], commit);
    stranger.baton(&["recover", &run.id, "--connector", "origin", "--target", "main"]).exits(2).says("no record");
}

#[test]
fn a_contract_whose_commit_is_not_the_nodes_tree_fails_the_rules() {
    let user = Project::new(MAY_PUSH);
    let run = user.run(PLAN);
    let (mut bundle, tested) = (run.bundle(), text(&run.node("edit")["tree"]).to_owned());
    let offer = bundle.outcome("write")["effect"]["proposed"].take();
    let honest = String::from_utf8(bundle.blob(&offer["contract"]).clone()).unwrap();
    let forged = honest.replace(&format!("tree {tested}"), &format!("tree {}", user.remote("rev-parse main^{tree}")));
    let blob = bundle.add_blob(forged.clone());
    let offer =
        baton_proto::effect::Contract::parse(forged.as_bytes()).unwrap().offer(serde_json::from_value(blob).unwrap());
    bundle.edit(bundle.find("finished", "write"), |line| {
        line["event"]["finished"]["outcome"]["effect"]["proposed"] = json!(offer)
    });
    bundle.sign(&user.signer());
    assert_has(&bundle.fails(&user, "rules"), "its commit lacks that tree");
}

#[test]
fn a_push_that_policy_or_the_remote_rules_out_is_refused_before_anyone_is_asked() {
    let user = Project::new(MAY_PUSH);
    user.remote("branch baton/old main~");
    for (param, words) in [
        ("branch=main", "outside the `targets`"),
        ("branch=baton/old", "never forces"),
        ("branch=baton/old/below", "cannot have both"),
        ("message=Tidy\n\nBaton-Run: another", "only Baton"),
    ] {
        assert_failed(&user.run_with(PLAN, &["--param", param]), "write", "refused", words);
    }
    user.baton(&["run", "--param", "branch=baton/x:refs/heads/main"]).exits(2).says("branch's name");
    user.write("app/a.txt", "unsaved");
    user.baton(&["run", "plan.yaml"]).exits(2).says("uncommitted changes");
    user.sh("git -C app commit -qam private");
    assert_failed(&user.run(PLAN), "write", "refused", "lacks the source's commit");
    assert_eq!(user.pushes(), 0);
    assert_failed(&Project::new("targets = [\"*\"]").run(PLAN), "write", "refused", "`allow_mutations` is off");
}

#[test]
fn a_branch_that_moved_is_never_overwritten() {
    let user = Project::new(MAY_PUSH);
    let older = user.remote("rev-parse main~");
    let run = user.run(PLAN);
    // An ordinary push would go through, as a fast-forward.
    user.remote("branch baton/tidy main~");
    approve(&run).exits(1);
    assert_failed(&run, "write", "drifted", "nothing was pushed");

    // It moves while the push is on its way.
    user.remote("branch -f baton/tidy main");
    let run = user.run(PLAN);
    user.hook("pre-receive", &format!("env -u GIT_QUARANTINE_PATH git update-ref refs/heads/baton/tidy {older}"));
    approve(&run).exits(1);
    assert_failed(&run, "write", "refused", &format!("is at {older}"));
    assert_eq!((user.pushes(), user.remote("rev-parse baton/tidy")), (0, older));
    user.verify(&run, text(&product(&run, "write", "contract")["expected"])).exits(1).says("which is failed");
}

#[test]
fn a_push_that_the_remote_plainly_refuses_fails_with_its_words() {
    require!(python);
    let user = Project::new(MAY_PUSH);
    user.hook("pre-receive", "echo 'GH006: Protected branch update failed'; seq 9000; false");
    let run = user.run(PLAN);
    approve(&run).exits(1);
    assert_failed(&run, "write", "refused", "(pre-receive hook declined)\nremote: GH006: Protected branch");
    run.verify();
    let script = repository("tests/verify_bundle.py").display().to_string();
    user.program(python(), &[&script, &run.export(), &user.key()]).run().ok();

    // A remote that goes away has said nothing.
    user.hook("pre-receive", "kill -9 $PPID");
    let run = user.run(PLAN);
    approve(&run).exits(3);
    assert_unknown(&run, "is absent");
    assert_eq!(user.pushes(), 0);
}

#[test]
fn a_process_killed_during_the_push_never_pushes_again() {
    let user = Project::new(MAY_PUSH);
    user.remote("branch baton/tidy main");
    let run = user.run(PLAN);
    user.hook(
        "pre-receive",
        "echo >> ../tries; for _ in $(seq 1200); do test -e ../go && exit; sleep 0.1; done; false",
    );
    let mut approving = run.spawn("approve", &["write", "--digest", &digest(&run)]);
    wait_until("the push to arrive", || user.path("tries").exists());
    approving.kill();
    run.baton("resume", &[]).exits(3);
    assert_unknown(&run, "not at");
    user.write("go", "");
    wait_until("the push to land", || user.pushes() == 1);
    run.baton("resolve", &["write"]).ok();
    assert_eq!((user.pushes(), user.read("tries")), (1, "\n".to_owned()));
    user.verify(&run, &user.remote("rev-parse baton/tidy")).ok();
}

#[test]
fn a_remote_over_http_takes_its_password_from_the_connectors_secret() {
    const PASSWORD: &str = "git-password";
    let user = Project::new("");
    let root = user.path("");
    let server = Server::start(move |request| {
        // It is `bot:git-password`.
        if request.header("authorization") != "Basic Ym90OmdpdC1wYXNzd29yZA==" {
            return request.send("Status: 401\r\nwww-authenticate: Basic", b"");
        }
        if request.path.contains("receive-pack") && root.join("read-only").exists() {
            return request.send("Status: 403\r\ncontent-type: text/plain", b"This token cannot write.");
        }
        request.serve_git(&root);
    });
    let url = format!("{}/remote.git", server.url.replace("://", "://bot@"));
    let settings = origin(&url, &format!("{MAY_PUSH}\nsecrets = [\"GIT_TOKEN\"]\nauthor = \"Bot <bot@example.com>\""));
    let plan = PLAN.replace("source: app", &format!("source: {}", user.path("app").display()));
    let with = |name, password| user.beside(name, Setup::new().toml(&settings).env("GIT_TOKEN", password));
    assert_failed(&with("wrong", "not-the-one").run(&plan), "write", "connector_failed", "Authentication failed");
    user.write("read-only", "");
    let run = with("reader", PASSWORD).run(&plan);
    approve(&run).exits(1);
    assert_failed(&run, "write", "refused", "This token cannot write.");
    user.sh("rm read-only");
    let run = with("right", PASSWORD).run(&plan);
    approve(&run).ok();
    assert_eq!((user.pushes(), user.remote("log -1 --format=%ae baton/tidy")), (1, "bot@example.com".to_owned()));
    assert!(!String::from_utf8_lossy(&std::fs::read(run.export()).unwrap()).contains(PASSWORD));
}
