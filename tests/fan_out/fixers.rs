//! What holds the agent that mends a merge: its bounds, its reviewer, and the sides that it must keep.

use super::*;

/// `a` and `b` both append to `src/text` and overwrite `src/binary`. `keys` are added to their merge.
fn mended(local: &Local, version: u32, mend: &str, mut keys: Value) -> Run {
    local.sh("mkdir -p app/src; seq 20 > app/src/text; printf '\\0one' > app/src/binary; touch app/test");
    let member = |name: &str| json!({"run": format!("echo {name} >> src/text; printf '\\0{name}' > src/binary"), "writes": ["src"]});
    keys["merge"] = json!(["a", "b"]);
    keys["verify"] = json!("true");
    keys["fix"] = json!({"agent": "mender", "rounds": 2});
    let verdict = r#"if grep -x -- -b "$BATON_FIXER_DIFF"; then verdict=fail; else verdict=pass; fi
        printf '{"version": 1, "summary": "Where is b?", "verdict": "%s"}' $verdict > "$BATON_HANDOFF""#;
    let mend = format!("rm -f src/binary~*; {mend}\n{HAND}");
    let agents = json!({"mender": {"kind": "command", "run": mend}, "judge": {"kind": "command", "run": verdict}});
    let nodes = json!({"a": member("a"), "b": member("b"), "all": keys});
    local.run(&json!({"version": version, "source": "app", "agents": agents, "nodes": nodes}).to_string())
}

const KEEP_BOTH: &str = r"sed -i '/^[<=>]/d' src/text; printf '\0ab' > src/binary";
const DROP_BOTH: &str = r"seq 20 > src/text; printf '\0one' > src/binary";

#[test]
fn a_conflict_whose_sides_are_both_dropped_stays_one_until_they_are_back() {
    require!(python);
    let local = on_host();
    let restore = r#"cp "$BATON_CONFLICTS"/src/text src; cp "$BATON_CONFLICTS"/src/binary~* src/binary"#;
    let mend = format!("if test $BATON_ATTEMPT = 2; then {DROP_BOTH}; else {restore}; sed -i '/^[<=>]/d' src/text; fi");
    let run = mended(&local, 2, &mend, json!({}));
    let node = run.succeeds()["nodes"]["all"].take();
    assert_eq!(node["tree"], tree_of(&local, "app", r"printf 'a\nb\n' >> src/text; printf '\0b' > src/binary"));
    for told in ["| conflict: in src/text, b against a", "both sides of the conflict in src/binary", "$BATON_CONFLICTS"]
    {
        assert_has(&run.get("all", "mission"), told);
    }
    assert_has(&caveats(&run), "left_out: the fixer dropped one side of the conflict in src/binary\n");
    assert_both_verify(&local, &run);

    let run = mended(&local, 2, DROP_BOTH, json!({}));
    run.fails();
    assert_eq!(run.code("all"), "conflict");
    assert_has(&run.why("all"), "the fixer dropped both sides");
}

#[test]
fn version_1_allows_a_dropped_conflict_with_a_caveat_and_an_honest_one_has_none() {
    let local = on_host();
    // The text is settled a round before the last.
    let mend = "if test $BATON_ATTEMPT = 2; then seq 20 > src/text; touch src/binary~baton-conflict-2; fi";
    let run = mended(&local, 1, mend, json!({}));
    assert_eq!(run.succeeds()["nodes"]["all"]["attempts"], 3);
    assert_has(&caveats(&run), "both sides of the conflict in src/text, one side of the conflict in src/binary");
    assert_has(&run.why("all"), "the fixer dropped both sides");

    let run = mended(&local, 2, r"{ seq 20; echo a and b; } > src/text; printf '\0ab' > src/binary", json!({}));
    run.succeeds();
    assert!(!caveats(&run).contains("left_out"), "{}", caveats(&run));
}

#[test]
fn a_fixer_may_change_only_what_its_members_may() {
    let local = on_host();
    let mend = format!("{KEEP_BOTH}; if test $BATON_ATTEMPT = 2; then rm test; else touch test src/new; fi");
    let run = mended(&local, 2, &mend, json!({}));
    assert_eq!(run.succeeds()["nodes"]["all"]["attempts"], 3);
    for told in ["did not close: outside_writes", "| test\n"] {
        assert_has(&run.get("all", "mission"), told);
    }
    run.verify();
}

#[test]
fn a_reviewer_sees_what_the_fixer_itself_changed() {
    let local = on_host();
    let mend =
        format!("{KEEP_BOTH}; if test $BATON_ATTEMPT = 2; then sed -i /b/d src/text; else echo b >> src/text; fi");
    let run = mended(&local, 2, &mend, json!({"review": {"agent": "judge"}}));
    assert_eq!(run.succeeds()["nodes"]["all"]["attempts"], 3);
    assert_has(&run.get("all", "mission"), "| Where is b?");
    for shown in ["Its own change to the merged files is:", "| -<<<<<<< baton-merged", "| Where is b?"] {
        assert_has(&run.get("all", "review/mission"), shown);
    }
    run.verify();
}
