//! What each key of a `run` node does.

use crate::harness::*;

#[test]
fn base_starts_from_a_nodes_tree_and_diff_spans_the_chain() {
    let local = Local::new();
    local.write("notes", "zero\n");
    let run = local.run(
        "source: .
nodes:
  one: {run: echo one >> notes}
  two: {base: one, run: test -z \"$(git status --porcelain)\"; echo two >> notes}
  apart: {depends_on: [two], run: cp notes outputs/seen}",
    );
    run.succeeds();
    assert_has(&run.get("two", "patch"), " one\n+two\n");
    assert_has(&run.baton("diff", &["two"]).ok().stdout, " zero\n+one\n+two\n");
    assert_eq!(run.get("apart", "outputs/seen"), "zero\n");
    run.baton("checkout", &["two", "out"]).ok();
    assert_eq!((local.read("out/notes"), local.read("notes")), ("zero\none\ntwo\n".into(), "zero\n".into()));
    run.baton("checkout", &["one", "out"]).exits(2);
    run.verify();
}

#[test]
fn a_git_source_is_that_revision_and_a_folder_is_as_it_stands() {
    let local = Local::new();
    local.sh("git init -q repo; cd repo; echo old > file; echo secret > .gitignore; git add .; git commit -qm old");
    let commit = local.sh("cd repo; git tag v1; echo new > file; echo s > secret; git rev-parse HEAD");
    for (source, content, dirty) in [("{git: repo, rev: v1}", "old\n", false), ("repo", "new\n", true)] {
        let run = local.run(&format!("source: {source}\nnodes: {{a: {{run: test ! -e secret; cp file outputs}}}}"));
        run.succeeds();
        assert_eq!(run.get("a", "outputs/file"), content);
        let sealed = run.bundle().events("submitted")[0]["source"].take();
        assert_eq!((&sealed["commit"], &sealed["dirty"]), (&json!(commit.trim()), &json!(dirty)));
    }
}

#[test]
fn kept_paths_stay_out_of_the_patch_and_come_back_in_the_work_and_the_check() {
    let local = Local::new();
    let run = local.run(
        "defaults: {restore: [deps]}
nodes:
  deps:
    run: mkdir modules; echo 'echo tool ran' > modules/tool; chmod +x modules/tool; ln -s tool modules/link; echo 1 > lock
    keep: [modules]
  use: {run: modules/link > result, verify: modules/link | cmp - result}
  without: {restore: [], depends_on: [deps], run: test ! -e modules}",
    );
    run.succeeds();
    assert_has(&run.get("deps", "patch"), "b/lock");
    assert_has(&run.get("use", "patch"), "+tool ran");
    assert!(["deps", "use"].iter().all(|node| !run.get(node, "patch").contains("modules")));
    assert_eq!(run.verify()["checks"]["handoff"]["checked"], 1);
}

#[test]
fn the_check_runs_on_the_result_tree_in_a_fresh_sandbox() {
    let local = Local::new();
    let run = local.run(
        "nodes:
           input: {run: echo in > outputs/i}
           good:
             needs: {i: input.outputs/i}
             env: {WORD: made}
             run: echo $WORD > made; touch $HOME/mark
             verify: grep $WORD made; grep in inputs/i; test ! -e $HOME/mark; touch by-the-check
           cheat: {run: echo needed > .gitignore; touch needed, verify: echo checking; test -e needed}
           after: {needs: [cheat], run: ls}",
    );
    let nodes = &run.fails()["nodes"];
    assert_eq!([&nodes["good"]["status"], &nodes["good"]["gate"]], ["done", "closed"]);
    assert!(!run.get("good", "patch").contains("by-the-check"));
    assert_eq!([&nodes["cheat"]["status"], &nodes["cheat"]["gate"]], ["failed", "verify_failed"]);
    assert_eq!((&nodes["cheat"]["result_ref"], &nodes["after"]["status"]), (&Value::Null, &json!("skipped")));
    assert_has(&run.log("cheat"), "checking");
    run.verify();
}

#[test]
fn a_change_outside_writes_fails_the_node_and_is_named() {
    let local = Local::new();
    local.sh("mkdir -p src/tests; echo a > src/a; echo t > src/tests/t");
    let run = local.run(
        "source: .
defaults: {writes: [src, '!src/tests']}
nodes:
  inside: {run: echo b > src/b; echo free > outputs/o}
  outside: {run: echo b > src/b; echo x > stray}
  excluded: {run: rm src/tests/t}
  in-setup: {setup: touch early, run: ls}",
    );
    let nodes = &run.fails()["nodes"];
    assert_eq!(nodes["inside"]["status"], "done");
    for (node, path) in [("outside", "stray"), ("excluded", "src/tests/t"), ("in-setup", "early")] {
        assert_eq!(nodes[node]["error"]["code"], "outside_writes");
        assert_has(text(&nodes[node]["error"]["message"]), path);
    }
    run.baton("diff", &["outside"]).ok().says("b/stray").says("not done");
}

#[test]
fn retries_start_afresh_after_a_doubling_backoff_and_then_run_out() {
    let local = Local::new();
    let run = local.run(&format!(
        "nodes:
           flaky:
             run: test ! -e left; touch left; echo >> {0}; echo try $(wc -l < {0}); test $(wc -l < {0}) = 3
             retries: {{count: 5, backoff: 300ms}}
           hopeless: {{run: 'false', retries: {{count: 1, backoff: 1ms}}}}
           once: {{run: 'false'}}",
        local.outside("tries")
    ));
    let nodes = &run.fails()["nodes"];
    assert_eq!(["flaky", "hopeless", "once"].map(|node| &nodes[node]["attempts"]), [3, 2, 1]);
    assert_eq!(nodes["flaky"]["status"], "done");
    run.baton("logs", &["flaky", "--attempt", "2"]).ok().says("try 2");

    let bundle = run.bundle();
    let times = |kind: &str| {
        let records = (0..bundle.lines.len()).map(|index| bundle.record(index));
        records.filter(|it| it["event"][kind]["node"] == "flaky").map(|it| it["at"].as_u64().unwrap()).collect()
    };
    let (started, finished): (Vec<_>, Vec<_>) = (times("started"), times("finished"));
    assert!(started[1] >= finished[0] + 300 && started[2] >= finished[1] + 600, "{started:?} {finished:?}");
}

#[test]
fn params_reach_a_node_as_text_and_the_users_environment_does_not() {
    let local = Local::with(Setup::new().env("PRIVATE", "of the user"));
    let plan = r#"
params: {who: null, greeting: hello}
nodes:
  say:
    env: {LINE: "{{ params.greeting }} {{ params.who }} in {{ run.id }}"}
    run: printf %s "$LINE" > outputs/line; printf %s "$BATON_PARAM_WHO" > outputs/who; env > outputs/env
"#;
    let who = "$(exit 1) '\" {{ run.id }} é=1";
    let run = local.run_with(plan, &["--param", &format!("who={who}")]);
    run.succeeds();
    assert_eq!(run.get("say", "outputs/who"), who);
    assert_eq!(run.get("say", "outputs/line"), format!("hello {who} in {}", run.id));
    assert!(!run.get("say", "outputs/env").contains("PRIVATE"));

    local.baton(&["run"]).exits(2).says("who");
    local.baton(&["run", "--param", "who=a", "--param", "greting=b"]).exits(2).says("greting");
    assert_eq!(local.runs().len(), 1);
}

#[test]
fn inputs_are_files_or_folders_and_a_missing_one_fails_the_node_that_needs_it() {
    let local = Local::new();
    let run = local.run(
        "nodes:
           make: {run: echo said; mkdir -p outputs/d/e; echo deep > outputs/d/e/f; cp /bin/true $BATON_OUTPUTS/true}
           take:
             needs: {d: make.outputs/d, log: make.log, tool: {from: make, select: {kind: output, path: 'true'}}}
             run: grep deep inputs/d/e/f; grep said $BATON_INPUTS/log; inputs/tool
           lacks: {needs: {x: make.outputs/absent}, run: ls}",
    );
    let nodes = &run.fails()["nodes"];
    assert_eq!(nodes["take"]["status"], "done", "{}", run.log("take"));
    assert_eq!((run.code("lacks"), &nodes["lacks"]["attempts"]), ("missing_input".into(), &json!(0)));
    assert_has(&run.why("lacks"), "outputs/absent");
    assert_eq!(run.baton("get", &["make", "outputs/true"]).ok().bytes, std::fs::read("/bin/true").unwrap());
    run.baton("get", &["make", "outputs/absent"]).exits(2);
}

#[test]
fn a_container_has_its_user_and_limits_and_no_network() {
    require!(docker);
    let local = Local::with(Setup::new().set("worker.prepared", 0).set("worker.volume", false));
    let plan = format!(
        "nodes:
           usual: {{run: test $(id -u) != 0; ls /sys/class/net > outputs/net}}
           named: {{user: nobody, run: [sh, -c, 'id -u > outputs/id']}}
           limited:
             cpus: 0.5
             memory: 64MiB
             needs: [usual, named]
             run: {}",
        local.hold("look")
    );
    let run = local.start_with(&plan, &["--image", &busybox_image()]);
    run.wait_until_held("limited");
    wait_until("the other nodes' containers to go", || local.containers().len() == 1);
    let format = "{{.HostConfig.CpuQuota}}/{{.HostConfig.CpuPeriod}} {{.HostConfig.Memory}} {{len .Mounts}}";
    let inspected = local.sh(&format!("docker inspect --format '{format}' {}", local.containers().join(" ")));
    assert_has(&inspected, "50000/100000 67108864 0");
    local.release("look");
    run.succeeds();
    assert_eq!((run.get("usual", "outputs/net"), run.get("named", "outputs/id")), ("lo\n".into(), "65534\n".into()));
}
