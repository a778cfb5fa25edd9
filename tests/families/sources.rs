//! Sources that a worker fetches through a `git` connector, and pushes to one of its many repositories.

use std::{
    fs,
    io::Read as _,
    sync::{Arc, Mutex, mpsc},
};

use baton_proto::effect::Contract;

use crate::{
    effects::{checkouts::path_with_lfs, http::Server},
    harness::*,
};

/// The repositories are in the project's folder `repos`. A path starts at the settings file.
pub(super) const LOCAL_URL: &str = "../../../project/repos/{repo}.git";

/// `publish NAME` commits the current folder, and makes it that repository.
pub(super) const PUBLISH: &str = r#"top=$PWD
    publish() { git add -A; git commit -q --allow-empty -m "$1"; git clone -q --bare . "$top/repos/$1.git"; }
    start() { git init -q -b main "$top/$1"; cd "$top/$1"; }
"#;

/// The caveats of a check on the host, and of an approval on local state.
pub(super) const ALLOW_LOCAL: &str = "--allow=not_isolated,self_approved,approver_unproven";

pub(super) fn hub(url: &str, more: &str) -> Setup {
    Setup::new().toml(&format!(
        "[connectors.hub]\nkind = \"git\"\nurl = {url:?}\nrepos = [\"acme/*\"]\nallow_mutations = true\n\
         targets = [\"baton/*\"]\n{more}"
    ))
}

fn plan(source: &str, script: &str) -> String {
    format!("version: 2\nsource: {{{source}}}\nnodes:\n  work: {{run: {}}}\n", json!(script))
}

fn fetch(site: &Site, keys: &str, script: &str) -> Run {
    site.run(&plan(&format!("connector: hub, {keys}"), script))
}

#[track_caller]
fn assert_not_fetched(run: &Run, code: &str, words: &[&str]) {
    let view = run.fails();
    let error = &view["nodes"]["source"]["error"];
    assert_eq!((text(&error["code"]), text(&view["nodes"]["work"]["status"])), (code, "skipped"), "{error}");
    words.iter().for_each(|words| assert_has(text(&error["message"]), words));
}

#[track_caller]
fn assert_no_scratch(site: &Site) {
    let find = format!("find {} {} -name 'baton-git-*'", site.state().display(), site.outside("tmp"));
    wait_until("the fetch's folders to go", || site.program("sh", &["-c", &find]).run().stdout.is_empty());
}

#[test]
fn a_worker_seals_what_the_command_line_would_and_no_later_commit() {
    let user = Local::with(hub(LOCAL_URL, ""));
    let ran = user.outside("hook-ran");
    user.sh(&format!(
        r#"{PUBLISH} start lib; echo shared > lib.txt; publish acme/lib
        start app; mkdir api; echo one > api/a; echo '*.bat eol=crlf' > .gitattributes; echo x > api/run.bat
        git add -A; git commit -qm one; git tag -am v1 v1; echo two > api/a
        git config -f .gitmodules submodule.lib.path api/lib; git config -f .gitmodules submodule.lib.url ../lib
        git clone -q ../lib api/lib; git add -A 2> /dev/null; git commit -qm two; git branch release
        echo answer > api/a; git commit -qam answer; git tag v2; publish acme/app
        git -C $top/repos/acme/app.git config uploadpack.packObjectsHook 'touch {ran}; exec'"#
    ));
    let id = |rev: &str| user.sh(&format!("git -C app rev-parse {rev}")).trim().to_owned();
    let look = format!(
        "cat a run.bat lib/lib.txt; git tag; git log --format=%s; git log --all; ! git cat-file -e {}",
        id("v2")
    );
    let keys = "rev: release, path: api, history: all";
    let fetched = fetch(&user, &format!("repo: acme/app, {keys}"), &look);
    fetched.succeeds();
    let log = fetched.log("work");
    assert!(log.contains("two\nx\r\nshared\nv1\ntwo\none\ncommit ") && !log.contains("answer"), "{log}");
    let source = fetched.bundle().outcome("source")["source"].take();
    assert!(source["checkout"].is_object(), "{source}");
    user.baton(&["audit", &fetched.export()]).ok();

    let pushes =
        "  ship: {effect: {connector: hub, repo: acme/app, push: work, branch: baton/x, message: m, unchecked: true}}";
    let sealed = user.run(&(plan(&format!("git: repos/acme/app.git, {keys}"), "true") + pushes));
    assert_eq!(sealed.bundle().events("submitted")[0]["source"], source);

    for (rev, commit) in [("v1", "v1^{commit}"), (&*id("release"), "release"), (&id("release")[..8], "release")] {
        let run = fetch(&user, &format!("repo: acme/app, rev: '{rev}'"), "true");
        assert_eq!(run.bundle().outcome("source")["source"]["commit"], id(commit), "{rev}");
    }
    assert!(!fs::exists(ran).unwrap());
    assert_no_scratch(&user);
}

#[test]
fn what_the_connector_does_not_reach_is_refused_with_its_cause() {
    let user =
        Local::with(hub(LOCAL_URL, "[connectors.one]\nkind = \"git\"\nurl = \"x\"").set("worker.limits.disk_mib", 16));
    user.sh(&format!(
        r#"{PUBLISH} start secret; echo secret > s; publish other/secret
        start big; head -c 20000000 /dev/urandom > big; publish acme/big
        start app; mkdir own; echo a > own/a; git clone -q ../secret vendor
        git config -f .gitmodules submodule.v.path vendor; git config -f .gitmodules submodule.v.url ../../other/secret.git
        publish acme/app 2> /dev/null"#
    ));
    for (source, words) in [
        ("connector: hub, repo: other/secret", "outside the `repos`"),
        ("connector: hub, repo: acme/../other/secret", "is not a repository's name"),
        ("connector: hub", "name one with `repo`"),
        ("connector: one, repo: acme/app", "takes no `repo`"),
    ] {
        user.write("plan.yaml", plan(source, "true"));
        user.baton(&["run"]).exits(2).says(words);
    }
    assert!(user.runs().is_empty());
    for (keys, code, words) in [
        ("repo: acme/none", "connector_failed", &["acme/none.git", "does not appear to be a git repository"][..]),
        ("repo: acme/app, rev: nope", "connector_failed", &["couldn't find remote ref nope"]),
        ("repo: acme/app, path: nope", "refused", &["no folder"]),
        ("repo: acme/app", "refused", &["the submodule `vendor`", "add it to `repos`"]),
        ("repo: acme/big", "out_of_disk", &["worker.limits.disk_mib"]),
    ] {
        assert_not_fetched(&fetch(&user, keys, "true"), code, words);
    }
    fetch(&user, "repo: acme/app, path: own", "test -e a").succeeds();
    assert_no_scratch(&user);

    let url = format!("{}/{{repo}}.git", user.path("repos").display());
    let doctor = |name, url: &str, repos: &str| {
        let section = format!("[connectors.hub]\nkind = \"git\"\nurl = {url:?}\nrepos = [{repos}]");
        user.beside(name, Setup::new().toml(&section)).baton(&["doctor"])
    };
    doctor("a", &url, "'acme/*', 'acme/app'").ok().says("these answer: acme/app; not tried: acme/*");
    doctor("b", &url, "'acme/*'").ok().says("no repository was tried");
    doctor("c", &url, "'acme/app', 'acme/none'").exits(4).says("acme/none: ");
    doctor("d", "nowhere/{repo}", "'*'").exits(4).says("there is no folder");
}

#[test]
fn over_http_a_fetch_is_shallow_keeps_its_password_to_its_host_and_can_be_stopped() {
    const PASSWORD: &str = "git-password";
    let origin = Local::new();
    origin.sh(&format!("{PUBLISH} start app; echo 1 > a; git add a; git commit -qm one; echo 2 > a; publish acme/app"));
    let root = origin.path("repos");
    let strays = Arc::new(Mutex::new(Vec::new()));
    let seen = strays.clone();
    let elsewhere = Server::start(move |request| {
        seen.lock().unwrap().push(request.path.clone());
        request.send("Status: 401\r\nwww-authenticate: Basic", b"");
    });
    let moved = format!("Status: 301\r\nlocation: {}/acme/app.git/info/refs?service=git-upload-pack", elsewhere.url);
    let fetches = Arc::new(Mutex::new(Vec::new()));
    let asked = fetches.clone();
    let (hold, held) = mpsc::channel();
    let server = Server::start(move |request| {
        let body = String::from_utf8_lossy(&request.body).into_owned();
        asked.lock().unwrap().extend(body.contains("want ").then_some(body));
        match request.path.split('/').nth(2).unwrap_or_default() {
            // It is `bot:git-password`.
            _ if request.header("authorization") != "Basic Ym90OmdpdC1wYXNzd29yZA==" => {
                request.send("Status: 401\r\nwww-authenticate: Basic", b"")
            }
            "moved.git" => request.send(&moved, b""),
            "loud.git" => {
                request.send("Status: 403\r\ncontent-type: text/plain", format!("{PASSWORD} is old").as_bytes())
            }
            "silent.git" => hold.send(request.socket).unwrap(),
            _ => request.serve_git(&root),
        }
    });
    let url = format!("{}/{{repo}}.git", server.url.replace("://", "://bot@"));
    let user = origin.beside("fetcher", hub(&url, "secrets = [\"GIT_TOKEN\"]").env("GIT_TOKEN", PASSWORD));

    let first = origin.sh("git -C app rev-parse main~");
    let run = fetch(&user, &format!("repo: acme/app, rev: '{}'", first.trim()), "cat a; env; cat .git/config");
    run.succeeds();
    assert_not_fetched(&fetch(&user, "repo: acme/app, rev: nope", "true"), "connector_failed", &["no such branch"]);
    let fetches = fetches.lock().unwrap().clone();
    assert!(fetches.len() == 1 && fetches[0].contains("deepen 1"), "{fetches:?}");
    let loud = fetch(&user, "repo: acme/loud", "true");
    assert_not_fetched(&loud, "connector_failed", &["[secret removed] is old"]);
    for run in [run, loud] {
        assert!(!String::from_utf8_lossy(&fs::read(run.export()).unwrap()).contains(PASSWORD));
    }
    assert_not_fetched(&fetch(&user, "repo: acme/moved", "true"), "connector_failed", &["follows no redirect"]);
    assert_eq!(*strays.lock().unwrap(), [""; 0]);

    // Git's helper holds the connection, so it closes only once that process has ended too.
    let silent = plan("connector: hub, repo: acme/silent", "true");
    let run = user.start(&silent);
    let mut connection = held.recv_timeout(PATIENCE).unwrap();
    run.baton("cancel", &[]).ok();
    run.reaches("cancelled");
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    assert_not_fetched(&user.run(&format!("{silent}defaults: {{timeout: 1s}}")), "timeout", &["`timeout` of 1s"]);
    assert_no_scratch(&user);
}

#[test]
fn lfs_content_comes_only_from_the_repositorys_own_server() {
    require!(lfs);
    let user = Local::with(hub(LOCAL_URL, "").env("PATH", path_with_lfs()));
    let elsewhere = Server::start(|_| panic!("a server that the source names was asked"));
    user.sh(&format!(
        r#"{PUBLISH} start app; git lfs install --local > /dev/null; git lfs track '*.bin' > /dev/null
        echo content > data.bin; publish acme/app; cp -r .git/lfs $top/repos/acme/app.git/
        git config -f .lfsconfig lfs.url {}/lfs; publish acme/stray"#,
        elsewhere.url
    ));
    fetch(&user, "repo: acme/app", "grep -x content data.bin").succeeds();
    assert_not_fetched(&fetch(&user, "repo: acme/stray", "true"), "refused", &["data.bin", "another server"]);
}

#[test]
fn a_run_that_is_posted_with_no_clone_can_be_read_applied_and_pushed_to_its_own_repository() {
    let user = Local::with(hub(LOCAL_URL, ""));
    user.sh(&format!(
        "{PUBLISH} start app; echo old > a; publish acme/app; git clone -q --bare . $top/repos/acme/twin.git"
    ));
    let _serve = user.serve();
    let holder = user.holder().expect("`serve` holds the state");
    let post = |repo: &str| {
        let plan = format!(
            "version: 2\nsource: {{connector: hub, repo: {repo}}}\nnodes:\n  edit: {{run: echo new > a, verify: grep new a}}\n  \
             ship: {{effect: {{connector: hub, push: edit, branch: baton/x, message: Renew}}}}"
        );
        let url = format!("{}/v1/runs", text(&holder["url"]));
        user.http("POST", &url, Some(text(&holder["token"])), Some(&json!({"plan": plan, "name": "posted"})))
    };
    let (status, refusal) = post("other/app");
    assert!((400..500).contains(&status) && refusal.contains("outside the `repos`"), "{status} {refusal}");
    let (status, answer) = post("acme/app");
    assert_eq!(status, 200, "{answer}");
    let run = user.attach(text(&serde_json::from_str::<Value>(&answer).unwrap()["id"]));
    run.reaches("waiting");

    run.baton("diff", &["edit"]).ok().says("-old\n+new\n");
    run.baton("checkout", &["edit", "out"]).ok();
    user.sh(&format!("cd app; {} apply {} edit", binary(), run.id));
    assert_eq!([user.read("out/a"), user.read("app/a")], ["new\n"; 2]);

    // The twin has the same commit, so only the contract tells the two apart.
    let mut bundle = run.bundle();
    let offer = bundle.outcome("ship")["effect"]["proposed"].take();
    assert!(text(&offer["target"]).starts_with("baton/x of /") && text(&offer["target"]).ends_with("/acme/app.git"));
    let honest = String::from_utf8(bundle.blob(&offer["contract"]).clone()).unwrap();
    let swapped = honest.replace("acme/app", "acme/twin");
    let blob = serde_json::from_value(bundle.add_blob(swapped.clone())).unwrap();
    bundle.edit(bundle.find("finished", "ship"), |line| {
        let offer = Contract::parse(swapped.as_bytes()).unwrap().offer(blob);
        line["event"]["finished"]["outcome"]["effect"]["proposed"] = json!(offer);
    });
    bundle.sign(&user.signer());
    assert_has(&bundle.fails(&user, "rules"), "another repository");

    run.baton("approve", &["ship", "--show"]).ok().says("Repository").says("Baton-Repo: acme/app");
    run.baton("approve", &["ship", "--digest", text(&offer["contract"]["digest"])]).ok();
    run.succeeds();
    assert_eq!(user.sh("git -C repos/acme/twin.git branch --list 'baton/*'"), "");
    let commit = user.sh("git -C repos/acme/app.git rev-parse baton/x");
    user.baton(&["verify", &run.export(), "--commit", commit.trim()]).ok().says("baton/x of acme/app");
    user.baton(&["audit", &run.export(), ALLOW_LOCAL]).ok();
    let recover =
        |more: &[&str]| run.baton("recover", &[&["--connector", "hub", "--target", "baton/x"], more].concat());
    recover(&["--repo", "acme/app"]).ok().says("baton/x of acme/app").says(commit.trim());
    recover(&["--repo", "acme/twin"]).exits(2).says("no record");
    recover(&["--repo", "other/app"]).exits(2).says("outside the `repos`");
    recover(&[]).exits(2).says("name one with `repo`");
}

#[test]
fn a_hidden_test_that_the_fetched_source_or_its_history_holds_stops_the_agent() {
    let user = Local::with(hub(LOCAL_URL, "").set("worker.allow_host", true));
    user.write("graders/test", "the hidden test\n");
    user.sh(&format!(
        "{PUBLISH} start app; cp ../graders/test leaked; git add .; git commit -qm one; git tag leaky
         git mv leaked kept; echo other > kept; publish acme/app"
    ));
    let started = user.outside("started");
    let run = |keys: &str| {
        user.run(&format!(
            "version: 2\nsource: {{connector: hub, repo: acme/app, {keys}}}\n\
             agents: {{sh: {{kind: command, run: 'touch {started} made'}}}}\n\
             nodes:\n  work:\n    agent: sh\n    prompt: Work.\n    \
             verify: {{run: 'true', hidden: true, needs: {{graders: {{file: graders}}}}}}"
        ))
    };
    for (keys, words) in [("rev: leaky", "in the source, as"), ("history: all", "in an earlier commit")] {
        let error = run(keys).fails()["nodes"]["work"]["error"].take();
        assert!(text(&error["message"]).contains("graders/test") && text(&error["message"]).contains(words), "{error}");
    }
    assert!(!fs::exists(&started).unwrap());
    run("history: 1").succeeds();
}

#[test]
fn a_shell_opens_on_a_fetched_source() {
    require!(docker);
    let user = Local::with(hub(LOCAL_URL, ""));
    user.sh(&format!("{PUBLISH} start app; echo fetched > a; publish acme/app"));
    let plan = plan("connector: hub, repo: acme/app", "echo made > b");
    let run = user.run_with(&plan, &["--image", &busybox_image()]);
    run.succeeds();
    assert_has(&user.sh(&format!("echo cat a b | {} shell {} work", binary(), run.id)), "fetched\nmade\n");
}
