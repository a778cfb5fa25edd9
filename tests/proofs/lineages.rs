//! Proofs of commits that more than one node, run or key had a part in, and of sources that are not a whole commit.

use super::*;

/// What the audit could not check, beyond what it never can.
fn unchecked(proof: &Value) -> String {
    let all = list(&proof["unchecked"]);
    all[..all.len() - 1].iter().map(text).collect::<Vec<_>>().join("\n")
}

fn changed_nodes(run: &Value) -> Vec<&str> {
    let mut nodes: Vec<_> = list(&run["changes"]).iter().map(|change| text(&change["node"])).collect();
    nodes.sort_unstable();
    nodes
}

#[test]
fn a_merge_and_its_fixer_are_made_again_from_the_patches() {
    let project = Project::with(
        "mkdir old; seq 50 > old/moves; echo stays > old/stays; echo 'notes merge=union' > .gitattributes",
    );
    let merge = agent("echo both > clash");
    let fixer = json!({"agent": "coder", "rounds": 1});
    let nodes = json!({
        "each": {"for_each": ["a", "b"], "run": "echo $BATON_ITEM > clash; echo $BATON_ITEM >> notes"},
        // If only these paths were merged, git would take the whole folder as renamed.
        "moves": {"run": "mkdir new; mv old/moves new; rm -r tests; echo file > tests"},
        "adds": {"run": "echo added > old/added; ln -s notes link"},
        "joined": {"merge": ["moves", "adds"]},
        "edit": {"merge": ["joined", "each"], "fix": fixer, "env": merge["env"], "verify": "grep both clash"},
    });
    let commit = project.ship("main", &plan(nodes));
    let proof = project.reviewer("reviewer", "").proof(&commit);
    assert_eq!(unchecked(&proof), "");
    assert_eq!(changed_nodes(&proof), ["adds", "each[a]", "each[b]", "edit", "joined", "moves"]);
}

#[test]
fn a_reused_result_is_proved_after_its_run_is_removed_and_its_key_retired() {
    let project = Project::new();
    let mut plan = plan(json!({"edit": agent(MEND), "gate": {"run": format!("test -e {}", project.outside("open"))}}));
    plan["nodes"]["ship"]["depends_on"] = json!(["gate"]);
    let first = project.run(&plan.to_string());
    first.fails();
    project.sh("touch ../open");
    project.baton(&["key", "rotate"]).ok();
    let second = project.attach(text(&first.baton("rerun", &["--json"]).json()["id"]));
    project.baton(&["gc", "--older-than", "0s"]).ok();
    let commit = project.approve(&second);
    project.baton(&["gc", "--older-than", "0s"]).ok();
    assert!(project.runs().is_empty());
    project.baton(&["key", "rotate"]).ok();

    let reviewer = project.reviewer("reviewer", "");
    let proof = reviewer.proof(&commit);
    assert_eq!(
        [&proof["rerun_of"], &proof["tests"][0]["fixed"]["first"][0]],
        [&json!(first.id), &json!("calc::mended")]
    );
    assert_eq!(unchecked(&proof), "");
    assert_has(&Reviewer { key: project.key(), ..reviewer }.verdict(&commit), "none no_proof unknown_key");
}

#[test]
fn a_proof_holds_the_children_whose_work_is_in_the_commit_and_no_other_run_of_the_family() {
    let project = Project::new();
    let child = |script: &str| {
        let mut child = plan(json!({"first": {"run": "echo more >> notes"}, "edit": agent(script)}));
        child["nodes"]["edit"]["base"] = json!("first");
        child["result"] = json!("edit");
        child.as_object_mut().unwrap().remove("source");
        child
    };
    let mut gives = child(MEND);
    gives["nodes"].as_object_mut().unwrap().remove("ship");
    project.write("gives.yaml", gives.to_string());
    project.write("pushes.yaml", child(&format!("{MEND}; w=word; echo sibling-$w > own")).to_string());
    let mut root = plan(json!({
        "gives": {"plan": "gives.yaml"},
        "pushes": {"plan": "pushes.yaml"},
        "edit": {"merge": ["gives"], "verify": "grep fixed src/calc"},
    }));
    root["name"] = json!("root-word");
    root.as_object_mut().unwrap().remove("agents");
    let root = project.run(&root.to_string());
    let of_child = project.approve(&project.attach(text(&root.node("pushes")["run"])));
    let of_root = project.approve(&root);

    let reviewer = project.reviewer("reviewer", "");
    let proof = reviewer.proof(&of_root);
    assert_eq!((list(&proof["children"]).len(), unchecked(&proof)), (1, String::new()));
    assert_eq!(changed_nodes(&proof["children"][0]), ["edit", "first"]);
    assert_has(&reviewer.ran(&of_root, &[]).stdout, "coder (command) worked on edit");
    assert!(!project.proof_text(&of_root).contains("sibling-word"));
    assert_eq!(reviewer.proof(&of_child)["parent"], json!({"run": root.id, "node": "pushes"}));
    assert!(!project.proof_text(&of_child).contains("root-word"));

    project.open_proof(&of_root);
    project.sh("rm -r proof/children");
    project.push_proof(&of_root);
    reviewer.ran(&of_root, &[]).exits(1).says("it lacks the log of run");
}

#[test]
fn a_subfolder_is_checked_in_full_and_what_a_clone_cannot_give_is_named() {
    let project = Project::with("echo '*.bat eol=crlf' > .gitattributes; mkdir win; printf 'a\\r\\n' > win/run.bat");
    let mut in_folder = plan(json!({"edit": edit("sed -i s/broken/fixed/ calc")}));
    in_folder["source"] = json!("app/src");
    let mut converted = plan(json!({"edit": edit("printf 'b\\r\\n' > new.bat")}));
    converted["source"] = json!("app/src");
    let mut with_setup = agent(MEND);
    with_setup["setup"] = json!("echo tool > src/tool");
    let cases = [
        (in_folder, ""),
        (converted, "the changed files that git converts"),
        (plan(json!({"edit": with_setup})), "that edit kept to `writes`"),
        (plan(json!({"edit": edit("printf 'b\\r\\n' >> win/run.bat")})), "a patch changes such a file"),
    ];
    let commits = cases.each_ref().map(|(plan, _)| project.ship("main", plan));
    let reviewer = project.reviewer("reviewer", "");
    for ((_, expected), commit) in cases.iter().zip(&commits) {
        let found = unchecked(&reviewer.proof(commit));
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{found}");
    }
}

#[test]
fn a_check_that_had_not_ended_at_the_push_is_a_caveat() {
    let project = Project::new();
    let mut plan = plan(json!({"edit": edit(MEND), "late": {"base": "edit", "run": project.hold("late")}}));
    // In version 2 the push would wait for it.
    plan["version"] = json!(1);
    let run = project.start(&plan.to_string());
    run.wait_until_held("late");
    // On local state, `approve` follows the run to its end.
    let digest = run.wait_for("ship", "waiting")["waiting"]["digest"].take();
    let _approving = run.spawn("approve", &["ship", "--digest", text(&digest)]);
    run.wait_for("ship", "done");
    project.release("late");
    let commit = project.sh("git -C remote.git for-each-ref '--format=%(objectname)' refs/heads/baton");
    assert_eq!(project.reviewer("reviewer", "").verdict(commit.trim()), "id check_failed");
}

#[test]
fn a_triggered_run_on_a_fetched_source_names_its_trigger() {
    let project = Project::new();
    let _serve = project.0.serve();
    let mut plan = plan(json!({"edit": edit(MEND)}));
    plan["name"] = json!("nightly");
    plan["source"] = json!({"connector": "origin"});
    plan["on"] = json!({"schedule": {"cron": "0 3 29 2 *", "timezone": "UTC"}});
    project.write("plan.yaml", plan.to_string());
    project.baton(&["trigger", "add", "plan.yaml"]).ok();
    let commit = project.approve(&project.attach(project.baton(&["trigger", "fire", "nightly"]).ok().stdout.trim()));
    let reviewer = project.reviewer("reviewer", "");
    reviewer.ran(&commit, &[]).ok().says("through the trigger nightly, which tester owns, on a request by tester");
    assert_eq!(unchecked(&reviewer.proof(&commit)), "");
}
