//! What a rerun is told of the run before it: blame, a person's words, rejections, and a source that has moved on.

use super::*;

/// The item `b` breaks the merge until its agent is told so. It crashes or asks while a file of that name exists.
fn blamed_run(local: &Local) -> Run {
    let crash = local.outside("crash");
    let ask = local.outside("ask");
    let question = r#"printf %s '{"version": 1, "summary": "s", "question": "Now?"}' > "$BATON_HANDOFF""#;
    let agent = format!(
        "test ! -e {crash}; if test -e {ask} -a $BATON_ITEM = b; then {question}; exit; fi; touch $BATON_ITEM
         if test $BATON_ITEM = b && ! grep -q '| found the flaw' \"$BATON_MISSION\"; then touch flaw; fi; {HAND}"
    );
    let nodes = json!({
        "each": {"for_each": ["a", "b", "c"], "agent": "bot", "prompt": "Make {{ item }}."},
        "all": {"merge": ["each"], "verify": "if test -e flaw; then echo found the flaw; exit 1; fi"},
    });
    local.run(&json!({"agents": {"bot": {"kind": "command", "run": agent}}, "nodes": nodes}).to_string())
}

#[test]
fn the_blamed_agent_is_told_what_failed_until_it_has_a_new_result() {
    require!(python);
    let local = on_host();
    let first = blamed_run(&local);
    let findings = first.bundle().outcome("all")["merge"]["blame"]["findings"].take();
    std::fs::write(local.outside("crash"), "").unwrap();
    let (crashed, _) = rerun(&local, &first, &["--from", "each[b]"]);
    assert_eq!(crashed.code("each[b]"), "agent_failed");

    std::fs::remove_file(local.outside("crash")).unwrap();
    std::fs::write(local.outside("ask"), "").unwrap();
    let (mended, said) = rerun(&local, &crashed, &["--from", "each[b]", "--from", "each[c]", "-m", "Mind the flaw."]);
    said.exits(3);
    // Once the first run is gone, only the reruns' submissions name the findings.
    local.sh("find \"$BATON_HOME/blobs/sha256\" -type f -exec touch -d 2020-01-01 {} +");
    assert_eq!(local.json(&["gc", "--older-than", "0s"])["runs"], json!([first.id]));
    std::fs::remove_file(local.outside("ask")).unwrap();
    mended.baton("answer", &["each[b]", "-m", "Yes."]).ok();
    let [b, c] = ["each[b]", "each[c]"].map(|name| mended.get(name, "mission"));
    assert!(b.contains("| found the flaw") && b.contains("Mind the flaw."), "{b}");
    assert!(!c.contains("found the flaw") && c.ends_with("Mind the flaw."), "{c}");

    let mut bundle = mended.bundle();
    assert_both_verify(&local, &mended);
    bundle.blobs.retain(|(digest, _)| findings["digest"] != **digest);
    let report = bundle.verify(&local);
    assert!(report["intact"] == false && report.to_string().contains("the blame of node each[b]"), "{report:#}");
}

#[test]
fn a_message_that_no_agent_would_get_is_refused() {
    let local = on_host();
    let first = blamed_run(&local);
    first.baton("rerun", &["-m", "Again."]).exits(2).says("none failed or has changed");
    first.baton("rerun", &["-m", "Again.", "--from", "all"]).exits(2).says("none of them has an agent");
    for message in [" ".to_owned(), "x".repeat(16 * 1024 + 1)] {
        first.baton("rerun", &["-m", &message, "--from", "each"]).exits(2).says("at most 16384 bytes");
    }
    assert_eq!(local.runs().len(), 1);

    std::fs::write(local.outside("crash"), "").unwrap();
    let (crashed, _) = rerun(&local, &first, &["--from", "each[a]"]);
    std::fs::remove_file(local.outside("crash")).unwrap();
    let (told, _) = rerun(&local, &crashed, &["-m", "Again."]);
    assert!(told.get("each[a]", "mission").ends_with("Again."));
}

#[test]
fn a_rerun_says_that_its_source_has_moved_on_or_that_it_cannot_tell() {
    for source in [json!("app"), json!({"git": "app", "rev": "main"})] {
        let local = Local::new();
        local.sh("git init -q -b main app; cd app; echo old > f; git add f; git commit -qm one");
        let first = local.run(&json!({"source": source, "nodes": {"a": {"run": "cp f outputs/f"}}}).to_string());
        let (same, said) = rerun(&local, &first, &[]);
        assert!(!said.stderr.contains("warning") && !caveats(&same).contains("stale_source"), "{said}");

        local.sh("cd app; echo new > f; git commit -qam two");
        let (stale, said) = rerun(&local, &same, &["--from", "a"]);
        said.ok().says("will not see it: `f`").says("--new-source");
        assert_has(&caveats(&stale), "stale_source");
        assert_eq!(stale.get("a", "outputs/f"), "old\n");
        assert!(!stale.bundle().lines.concat().contains(&local.path("app").display().to_string()));

        let (fresh, _) = rerun(&local, &stale, &["--new-source"]);
        assert!(fresh.get("a", "outputs/f") == "new\n" && !caveats(&fresh).contains("stale_source"));

        local.sh("mv app gone");
        rerun(&local, &fresh, &[]).1.ok().says("cannot tell whether the source has changed");
        std::fs::remove_dir_all(local.state().join("sources")).unwrap();
        rerun(&local, &fresh, &[]).1.ok().says("has no record of where");
        fresh.baton("rerun", &["--new-source"]).exits(2).says("--plan");
    }
}

#[test]
fn a_new_source_for_a_hidden_check_needs_the_plan_that_names_its_files() {
    let local = Local::new();
    local.write("app/f", "");
    let first = local.run("source: app\nnodes: {a: {run: 'true', verify: {run: 'true', hidden: true}}}");
    first.baton("rerun", &["--new-source"]).exits(2).says("hidden check");
    rerun(&local, &first, &["--new-source", "--plan", "plan.yaml"]).1.ok();
}

#[test]
fn a_tree_that_a_person_rejected_comes_back_with_their_words() {
    let origin = "[connectors.origin]\nkind = 'git'\nurl = '../../../project/remote.git'\nallow_mutations = true\ntargets = ['baton/*']";
    let local = Local::with(Setup::new().toml(origin));
    local.sh("git init -q app; cd app; touch f; git add .; git commit -qm one; git clone -q --bare . ../remote.git");
    let ship = json!({"connector": "origin", "push": "edit", "branch": "baton/x", "message": "Ship it"});
    let nodes = json!({"edit": {"run": "echo x > f", "verify": "true"}, "ship": {"effect": ship}});
    let first = local.run(&json!({"source": "app", "nodes": nodes}).to_string());
    first.baton("reject", &["ship", "-m", "It loses data"]);
    let (second, _) = rerun(&local, &first, &[]);
    second.baton("cancel", &[]);
    let (third, _) = rerun(&local, &second, &[]);
    let said = caveats(&third);
    assert!(said.contains("rejected_before") && said.contains(&first.id) && said.contains("It loses data"), "{said}");
}
