//! What a proof holds, and what it keeps out of the repository.

use super::*;

impl Project {
    /// The content of all files of the commit's proof.
    pub(super) fn proof_text(&self, commit: &str) -> String {
        self.sh(&format!("git -C remote.git archive refs/baton/proofs/{commit} | tar -xO"))
    }
}

#[test]
fn a_proof_holds_no_source_log_output_kept_path_hidden_test_or_discarded_work() {
    // Each word is put together where it is used, as the proof shows the plan.
    let project = Project::with("echo source-word > private; echo kept > .gitignore");
    project.write("graders/hidden-word", "fixed # hidden-word\nfixed\n");
    project.write("brief.txt", "attached-word");
    project.write("excused.txt", "calc::listed-word\n");
    project.write("items.txt", "a\n");
    let mut shown = agent(&format!(
        "w=word; echo printed-$w; echo output-$w > \"$BATON_OUTPUTS/note\"; mkdir -p kept; echo kept-$w > kept/file
         cat \"$BATON_INPUTS/brief\"; if test $BATON_ATTEMPT = 1; then echo draft-$w > draft; else rm draft; {MEND}; fi"
    ));
    shown["needs"] = json!({"brief": {"file": "brief.txt"}});
    shown["keep"] = json!(["kept"]);
    shown["fix"] = json!(1);
    shown["verify"]["run"] = json!("w=word; echo checked-$w; NOISE=reported-$w sh check.sh");
    shown["verify"]["may_fail"] = json!({"file": "excused.txt"});
    let hidden = json!({
        "run": r#"cp "$BATON_INPUTS"/graders/* tests; sh check.sh"#,
        "report": "outputs/junit.xml",
        "needs": {"graders": {"file": "graders"}},
        "hidden": true,
    });
    let mut plan = plan(json!({
        "first": shown,
        "edit": {"base": "first", "run": "echo more >> notes", "verify": hidden},
        "aside": {"for_each": {"file": "items.txt"}, "run": "w=word; echo aside-$w > aside"},
    }));
    plan["nodes"]["ship"]["depends_on"] = json!(["aside"]);
    let run = project.run(&plan.to_string());
    let commit = project.approve(&run);

    let bundle: String = run.bundle().blobs.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).collect();
    let proof = project.proof_text(&commit);
    for word in ["printed", "output", "kept", "attached", "draft", "checked", "reported", "listed", "aside"] {
        assert_has(&bundle, &format!("{word}-word"));
        assert!(!proof.contains(&format!("{word}-word")), "{word}");
    }
    assert_has(&bundle, "calc::hidden-word");
    for absent in ["calc::hidden-word", "# hidden-word", "source-word", "PACK"] {
        assert!(!proof.contains(absent), "{absent}");
    }
    let summary = project.reviewer("reviewer", "").proof(&commit);
    assert_has(&summary["unchecked"].to_string(), "the tests of edit, which are hidden");
    assert_has(&summary["unchecked"].to_string(), "the judging of the tests of first");
    let hidden = list(&summary["tests"]).iter().find(|tests| tests["node"] == "edit").unwrap();
    assert_eq!([&hidden["counts"]["passed"], &hidden["results"]], [&json!(3), &Value::Null]);
}

#[test]
fn the_proof_of_an_ordinary_change_is_small_whatever_the_source_and_the_logs() {
    let project = Project::with("head -c 2000000 /dev/urandom > large");
    let mut node = agent(&format!("{MEND}; seq 200000; seq 200 > src/new"));
    let tests = "seq 500 | sed 's|.*|<testcase classname=\"tests.test_calculator\" name=\"test_case_&\"/>|'";
    node["verify"]["run"] =
        json!(format!("{{ echo '<testsuite>'; {tests}; echo '</testsuite>'; }} > $BATON_OUTPUTS/junit.xml"));
    let proof = project.proof_text(&project.ship("main", &plan(json!({"edit": node}))));
    assert_has(&proof, "test_case_500");
    assert!(proof.len() < 200_000, "{} bytes", proof.len());
}

#[test]
fn a_push_whose_proof_would_lack_a_blob_is_not_made() {
    let project = Project::new();
    let run = project.run(&plan(json!({"edit": agent(MEND)})).to_string());
    let digest = text(&run.wait_for("ship", "waiting")["waiting"]["digest"]).to_owned();
    let handoff = run.bundle().outcome("edit")["agent"]["handoff"]["blob"]["digest"].take();
    std::fs::remove_file(project.0.blob_file(text(&handoff))).unwrap();
    run.baton("approve", &["ship", "--digest", &digest]);
    assert_has(text(&run.wait_for("ship", "failed")["error"]["message"]), "the proof cannot be made");
    assert_eq!(project.sh("git -C remote.git for-each-ref '--format=%(refname)'").trim(), "refs/heads/main");
}

#[test]
fn a_push_whose_proof_would_be_too_large_is_not_made() {
    let project = Project::new();
    let run = project.run(&plan(json!({"edit": edit("seq -f %04000g 17000 > large")})).to_string());
    let digest = run.wait_for("ship", "waiting")["waiting"]["digest"].take();
    run.baton("approve", &["ship", "--digest", text(&digest)]);
    assert_has(text(&run.wait_for("ship", "failed")["error"]["message"]), "more than 64 MiB");
    assert_eq!(project.sh("git -C remote.git for-each-ref '--format=%(refname)'").trim(), "refs/heads/main");
}
