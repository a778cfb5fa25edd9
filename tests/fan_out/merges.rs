//! Merges: their order, their conflicts, the blame for a failed check, and the agent that mends them.

use super::*;

fn user() -> Local {
    let local = on_host();
    local.sh("mkdir app; seq 20 > app/text; printf '\\0one' > app/binary");
    local
}

#[test]
fn the_tree_does_not_depend_on_who_finishes_first() {
    let local = user();
    let scripts =
        [("top", "sed -i 1s/$/top/ text"), ("end", "sed -i 20s/$/end/ text; chmod +x binary"), ("moved", "mv text é")];
    let expected = tree_of(&local, "app", &scripts.map(|(_, script)| script).join("; "));
    for order in [["top", "end", "moved"], ["moved", "end", "top"]] {
        let mut nodes =
            json!({"all": {"merge": ["top", "end", "moved"]}, "after": {"base": "all", "run": "grep top é"}});
        for (name, script) in scripts {
            let before = &order[..order.iter().position(|other| *other == name).unwrap()];
            nodes[name] = json!({"run": script, "depends_on": before});
        }
        let run = local.run(&json!({"source": "app", "nodes": nodes}).to_string());
        assert_eq!(run.succeeds()["nodes"]["all"]["tree"], expected);
        std::fs::write(local.outside("patch"), run.baton("get", &["all", "patch"]).ok().bytes).unwrap();
        assert_eq!(tree_of(&local, "app", "git apply ../patch"), expected);
        run.verify();
    }
}

#[test]
fn blame_names_a_pair_the_source_or_a_shared_base() {
    let local = user();
    let run = local.run(
        r#"
source: app
nodes:
  base: {run: touch based}
  each: {for_each: [a, b, c, d, e], base: base, run: touch $BATON_ITEM}
  pair: {merge: [each], verify: "! test -e b -a -e e"}
  source: {merge: [each], verify: "false"}
  shared: {merge: [each], verify: "! test -e based"}
  narrow: {merge: [each], writes: [a, b, c, d, based]}
"#,
    );
    run.fails();
    assert_has(&run.why("pair"), "each[b], each[e] break the check only together");
    assert_has(&run.why("pair"), &format!("baton rerun {} --from 'each[b]' --from 'each[e]'\n", run.id));
    assert_has(&run.why("source"), "the source fails the check alone");
    assert!(!run.why("source").contains("baton rerun"));
    assert_has(&run.why("shared"), "blame: base breaks the check");
    assert_eq!([run.code("pair"), run.code("narrow")], ["verify_failed", "outside_writes"]);
    run.verify();
}

/// `a` and `b` are merged under `verify`, and `mend` is the agent that mends them.
fn mended(local: &Local, [a, b]: [&str; 2], verify: &str, mend: &str) -> Run {
    let mend = format!("cp \"$BATON_MISSION\" outputs/mission-$BATON_ATTEMPT\n{mend}");
    let all = json!({"merge": ["a", "b"], "verify": verify, "fix": {"agent": "mender", "rounds": 2}});
    let nodes = json!({"a": {"run": a}, "b": {"run": b}, "all": all});
    local.run(
        &json!({"source": "app", "agents": {"mender": {"kind": "command", "run": mend}}, "nodes": nodes}).to_string(),
    )
}

const CLASH: [&str; 2] = [r"sed -i 1s/$/a/ text; printf '\0a' > binary", r"sed -i 1s/$/b/ text; printf '\0b' > binary"];

#[test]
fn an_agent_resolves_conflicts_and_what_it_overlooks_is_still_one() {
    let local = user();
    let text = "sed -i '/^[<=>]/d' text";
    let mend = format!("if test $BATON_ATTEMPT = 2; then {text}; else mv binary~baton-conflict-2 binary; fi; {HAND}");
    let run = mended(&local, CLASH, "grep 1a text; grep 1b text", &mend);
    let node = run.succeeds()["nodes"]["all"].take();
    assert_eq!((&node["gate"], &node["attempts"]), (&json!("closed"), &json!(3)));
    assert_eq!(node["tree"], tree_of(&local, "app", r"sed -i '1s/$/a\n1b/' text; printf '\0b' > binary"));
    let [first, second] = ["outputs/mission-2", "outputs/mission-3"].map(|mission| run.get("all", mission));
    assert!(first.contains("in text, b against a") && first.contains("in binary, b against a"), "{first}");
    assert!(!second.contains("in text,") && second.contains("in binary, b against a"), "{second}");
    run.verify();
}

#[test]
fn a_marker_or_a_missing_handoff_keeps_the_gate_open_whatever_the_check_says() {
    let local = user();
    let run = mended(&local, CLASH, "true", &format!("rm -f binary~*; date +%N >> noise; {HAND}"));
    run.fails();
    assert_eq!(run.code("all"), "conflict");
    assert_has(&run.why("all"), "in text, b against a");
    run.baton("status", &[]).ok().says(&format!("baton rerun {} --from b\n", run.id));
    run.verify();

    let run = mended(&local, CLASH, "true", "rm -f binary~*; seq 3 > text");
    assert_eq!(run.fails()["nodes"]["all"]["gate"], "unverified");
}

#[test]
fn an_agent_can_ask_before_it_resolves_a_conflict() {
    let local = user();
    let ask = r#"printf %s '{"version": 1, "summary": "s", "question": "Which?"}' > "$BATON_HANDOFF""#;
    let mend = format!("if grep -q Neither \"$BATON_MISSION\"; then rm text binary*; {HAND}; else {ask}; fi");
    let run = mended(&local, CLASH, "true", &mend);
    assert_eq!(run.reaches("waiting")["nodes"]["all"]["waiting"]["reason"], "question");
    run.baton("answer", &["all", "-m", "Neither."]).ok();
    run.verify();
}

#[test]
fn the_fix_prompt_carries_the_blame_and_a_sound_merge_calls_no_agent() {
    let local = user();
    let verify = "if test -e bad; then echo found something bad; exit 1; fi";
    let run = mended(&local, ["touch good", "touch bad"], verify, &format!("rm bad; {HAND}"));
    assert_eq!(run.succeeds()["nodes"]["all"]["tree"], tree_of(&local, "app", "touch good"));
    for part in ["| blame: b breaks the check", "| found something bad"] {
        assert_has(&run.get("all", "outputs/mission-2"), part);
    }
    run.verify();

    let run = mended(&local, ["touch good", "touch fine"], verify, "exit 1");
    assert_eq!(run.succeeds()["nodes"]["all"]["attempts"], 1);
}

#[test]
fn a_fleet_merges_with_no_sandbox_and_blames_in_containers() {
    require!(docker, nats, minio, postgres);
    let fleet = Fleet::start_with(2, Setup::new().set("worker.allow_host", false));
    let image = busybox_image();
    let run = fleet.run(&format!(
        r#"
nodes:
  each: {{for_each: [a/1, b 2, é], image: {image}, run: 'mkdir -p "$BATON_ITEM"; echo x > "$BATON_ITEM/f"'}}
  plain: {{merge: [each]}}
  checked: {{merge: [each], verify: {{image: {image}, run: test ! -e "b 2"}}}}
  on-host: {{merge: [each], verify: "true"}}
"#
    ));
    assert_eq!(run.fails()["nodes"]["plain"]["status"], "done");
    assert_has(&run.why("checked"), "blame: each[b 2] breaks the check");
    assert_eq!(run.code("on-host"), "not_granted");
    let (second, _) = rerun(&fleet, &run, &["--from", "each[a/1]"]);
    assert_eq!(started(&second), ["checked", "each[a/1]", "plain"]);
    assert_eq!(second.code("on-host"), "not_granted");
    second.verify();
}
