//! A source's history, from the plan to the bundle, and files that git ignores.

use crate::harness::*;

const APP: &str = "git init -q -b main app; cd app; echo 1 > f; git add f; git commit -qm one; git tag -a v1.0 -m one
    echo 2 >> f; git commit -qam two";

fn plan(source: &str) -> String {
    format!("version: 2\nsource: {source}\nnodes: {{say: {{run: 'git describe > $BATON_OUTPUTS/version'}}}}")
}

#[test]
fn a_history_is_sealed_verified_and_withheld_with_its_source() {
    require!(python);
    let local = Local::new();
    let real = local.sh(&format!("{APP}; git describe; echo 3 >> f; git commit -qam three; git tag -a v2.0 -m later"));
    let run = local.run(&plan("{git: app, rev: main~1, history: 5}"));
    run.succeeds();
    assert_eq!(run.get("say", "outputs/version"), real);
    run.verify();
    let verifier = repository("tests/verify_bundle.py").display().to_string();
    local.program(python(), &[&verifier, &run.export(), &local.key()]).run().ok();

    let history = run.bundle().events("submitted")[0]["source"]["history"].clone();
    let withheld = local.outside("withheld.tar");
    run.baton("export", &["--out", &withheld, "--withhold", "source"]).ok();
    local.baton(&["verify", &withheld, "--allow-withheld"]).ok();
    for part in ["pack", "refs"] {
        let mut bundle = run.bundle();
        bundle.remove_blob(&history[part]);
        bundle.fails(&local, "artifacts");
        let name = &text(&history[part]["digest"])["sha256:".len()..];
        assert!(local.sh(&format!("tar tf {}", run.export())).contains(name));
        assert!(!local.sh(&format!("tar tf {withheld}")).contains(name));
    }
}

#[test]
fn a_rerun_reuses_nothing_across_a_new_tag_and_never_ignores_the_key() {
    let local = Local::new();
    local.sh(APP);
    local.run(&plan("{path: app, history: all}")).succeeds();
    let rerun = |flags: &[&str]| local.baton(&[&["rerun", "last"], flags].concat());
    let version = || local.baton(&["get", "last", "say", "outputs/version"]).ok().stdout;
    local.sh("git -C app tag -a v1.1 -m two");
    rerun(&[]).ok().says("history is not the same now");
    assert!(version().starts_with("v1.0-1-g"));
    rerun(&["--new-source"]).ok();
    assert_eq!(version(), "v1.1\n");

    local.write("without.yaml", plan("app"));
    rerun(&["--plan", "without.yaml"]).exits(2).says("the plan asks for none");
    rerun(&["--plan", "without.yaml", "--new-source"]).exits(1);
    rerun(&["--plan", "plan.yaml"]).exits(2).says("was sealed without it");
}

#[test]
fn a_hidden_check_that_an_earlier_commit_holds_is_refused() {
    let local = Local::new();
    local.sh(&format!(
        "{APP}; echo true > grader; git add grader; git commit -qm add; mv grader ..; git commit -qam move"
    ));
    let check = "{run: 'sh $BATON_INPUTS/grader', needs: {grader: {file: grader}}, hidden: true}";
    for (depth, exit) in [(1, 0), (2, 2)] {
        let nodes = format!("nodes: {{a: {{run: touch new, verify: {check}}}}}");
        local.write("plan.yaml", format!("version: 2\nsource: {{path: app, history: {depth}}}\n{nodes}"));
        let ran = local.baton(&["run"]).exits(exit);
        assert_eq!(ran.stderr.contains("could read it in an earlier commit"), exit == 2, "{ran}");
    }
}

#[test]
fn in_a_container_a_moved_file_stays_and_the_log_says_so() {
    require!(docker);
    let local = Local::new();
    local.sh(&format!("{APP}; mkdir old; echo x > old/a.log; git add old; echo '*.log' > .gitignore"));
    let node = json!({"image": busybox_image(), "run": "mv old new; mv f f.log; cp f.log copy.log"});
    let run = local.run(&json!({"version": 2, "source": "app", "nodes": {"move": node}}).to_string());
    run.succeeds();
    assert_has(&run.log("move"), "stay in the tree: `f.log`, `new/a.log`");
    run.baton("checkout", &["move", "left"]).ok();
    assert_eq!(local.sh("cd left; find . -name '*.log' | sort"), "./f.log\n./new/a.log\n");
}
