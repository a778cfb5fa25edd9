//! Bundles that the keys' holders changed and signed again.

use baton_proto::log::Prover;

use super::*;

type Forgery = fn(&mut Bundle);

fn swap(bundle: &mut Bundle, node: &str, pointer: &str, from: &str, to: &str) {
    let blob = bundle.outcome(node).pointer(pointer).unwrap().clone();
    bundle.swap(&blob, |text| if from.is_empty() { to.into() } else { text.replace(from, to) });
}

/// Null removes the key.
fn set(bundle: &mut Bundle, node: &str, pointer: &str, value: Value) {
    let (holder, key) = pointer.rsplit_once('/').unwrap();
    bundle.edit_outcome(node, |outcome| {
        let holder = outcome.pointer_mut(holder).unwrap().as_object_mut().unwrap();
        let before = if value.is_null() { holder.remove(key) } else { holder.insert(key.into(), value.clone()) };
        assert_ne!(before.unwrap_or_default(), value, "{pointer} is as it was");
    });
}

fn copy(bundle: &mut Bundle, from: &str, to: &str, pointers: &[&str]) {
    for pointer in pointers {
        set(bundle, to, pointer, bundle.outcome(from).pointer(pointer).unwrap().clone());
    }
}

fn replan(bundle: &mut Bundle, from: &str, to: &str) {
    assert_has(&bundle.lines[0], from);
    bundle.lines[0] = bundle.lines[0].replace(from, to);
}

fn contract(bundle: &mut Bundle, change: fn(&mut Value)) {
    let first = bundle.record(bundle.find("finished", "ship"));
    bundle.swap(&first["event"]["finished"]["outcome"]["effect"]["proposed"]["contract"], |text| {
        let mut contract = serde_json::from_str(&text).unwrap();
        change(&mut contract);
        contract.to_string()
    });
}

fn source(bundle: &Bundle) -> Value {
    bundle.events("submitted")[0]["source"].take()
}

fn drop_event(bundle: &mut Bundle, kind: &str) {
    bundle.lines.remove(bundle.find(kind, "ship"));
}

/// Each verifies. The audit's problem has this code, is at this node, and says this.
#[rustfmt::skip]
const CONTRADICTIONS: &[(&str, Option<&str>, &str, Forgery)] = &[
    ("patch", Some("edit"), "the patch gives tree", |it| swap(it, "edit", "/patch", "+fixed\n", "+faxed\n")),
    ("patch", Some("all"), "the patch gives tree", |it| {
        swap(it, "all", "/patch", "+1,2 @@\n-broken\n+fixed\n+surprise\n", "+1 @@\n-broken\n+fixed\n")
    }),
    ("patch", Some("all"), "cannot apply", |it| swap(it, "all", "/patch", "", "hello")),
    ("patch", Some("edit"), "cannot apply", |it| swap(it, "edit", "/patch", "src/calc", "tests/old")),
    ("patch", Some("spare"), "is empty", |it| {
        let empty = it.add_blob("");
        set(it, "spare", "/patch", empty)
    }),
    ("patch", Some("each[bad]"), "the patch gives tree", |it| swap(it, "each[bad]", "/patch", "+x", "+y")),
    ("patch", Some("each[bad]"), "only one of", |it| set(it, "each[bad]", "/patch", Value::Null)),
    ("patch", Some("ship"), "its approver is shown", |it| {
        let (index, patch) = (it.find("finished", "ship"), it.outcome("edit")["patch"].take());
        it.edit(index, |record| record["event"]["finished"]["outcome"]["effect"]["proposed"]["change"] = patch)
    }),
    ("pack", Some("all"), "not a git pack", |it| swap(it, "all", "/tree/pack", "", "hello")),
    ("pack", Some("spare"), "do not hold", |it| copy(it, "edit", "spare", &["/tree/pack"])),
    ("pack", Some("edit"), "it was given", |it| set(it, "edit", "/given/tree/id", json!("1".repeat(40)))),
    ("pack", None, "the source", |it| it.swap(&source(it)["pack"], |_| "hello".into())),
    ("writes", Some("edit"), "tests/new", |it| replan(it, r#"["src","tests","Makefile"]"#, r#"["src","Makefile"]"#)),
    ("writes", Some("edit"), "Makefile", |it| replan(it, r#"["src","tests","Makefile"]"#, r#"["."]"#)),
    ("writes", Some("each[good]"), "notes/good", |it| replan(it, r#"["notes"]"#, r#"["other"]"#)),
    ("change", Some("edit"), "its patch has", |it| set(it, "edit", "/change/added", json!(1))),
    ("change", Some("edit"), "it changed Makefile", |it| set(it, "edit", "/harness", Value::Null)),
    ("change", Some("each[good]"), "`given`", |it| {
        set(it, "each[good]", "/given", json!({"tree": it.outcome("each[good]")["tree"]}))
    }),
    ("merge", Some("spare"), "notes/good", |it| copy(it, "edit", "spare", &["/tree", "/patch", "/change"])),
    ("handoff", Some("edit"), "review/handoff", |it| swap(it, "edit", "/review/handoff/blob", "pass", "fail")),
    ("handoff", Some("edit"), "handoff", |it| swap(it, "edit", "/agent/handoff/blob", "Done", "Gave up")),
    ("exit", Some("edit"), "exited with 1", |it| set(it, "edit", "/exit", json!(1))),
    ("contract", Some("ship"), "each[bad]", |it| contract(it, |contract| contract["left_out"] = json!([]))),
    ("contract", Some("ship"), "does not push its commit", |it| contract(it, |it| it["arguments"]["ref"] = json!("refs/heads/main"))),
    ("observed", Some("ship"), "expects", |it| swap(it, "ship", "/effect/verified/observed", "", &"0".repeat(40))),
    ("tests", Some("edit"), "the log says", |it| set(it, "edit", "/check/tests/counts/passed", json!(900))),
    ("tests", Some("edit"), "check/tests is not", |it| swap(it, "edit", "/check/tests/reports/0", "'new'", "'nu'")),
    ("tests", Some("edit"), "check/reports/1", |it| swap(it, "edit", "/check/tests/reports/0", "", "hello")),
    ("tests", Some("edit"), "check/findings", |it| swap(it, "edit", "/check/judgement/findings", "::net", "::nut")),
    ("tests", Some("edit"), "counts other tests", |it| set(it, "edit", "/check/judgement/added", json!(9))),
    ("tests", Some("edit"), "1 test failed", |it| {
        it.swap(&it.events("submitted")[0]["plan"]["files"]["excused.txt"]["file"]["blob"], |_| "calc::other".into())
    }),
    ("tests", Some("edit"), "passes in the baseline", |it| copy(it, "edit", "edit-baseline", &["/check/tests"])),
    ("tests", Some("edit"), "no new test", |it| {
        set(it, "edit", "/check/tests_alone/tests", it.outcome("edit")["check"]["tests"].take())
    }),
    ("tests", Some("edit"), "was tried on", |it| set(it, "edit", "/check/tests_alone/tree", source(it)["tree"].take())),
    ("incomplete", None, "the log stops", |it| drop(it.lines.pop())),
];

/// Neither verifier passes these.
const BROKEN_RULES: &[Forgery] = &[
    |it| set(it, "all", "/check/exit", json!(1)),
    |it| set(it, "all", "/check/exit", Value::Null),
    |it| set(it, "edit", "/check", Value::Null),
    |it| set(it, "edit", "/check/command", json!("true")),
    |it| set(it, "edit", "/check/tree", source(it)["tree"].take()),
    |it| set(it, "edit", "/check/repeats", json!(1)),
    |it| set(it, "edit", "/check/judgement", Value::Null),
    |it| set(it, "edit", "/check/judgement/faults", json!({"gone": 1})),
    |it| set(it, "edit", "/check/judgement/excused", Value::Null),
    |it| set(it, "edit", "/check/tests_alone", Value::Null),
    |it| set(it, "edit", "/check/x", json!(1)),
    |it| set(it, "edit", "/given/tree", it.outcome("edit")["tree"].take()),
    |it| set(it, "edit", "/strays", json!({"count": 1, "first": ["a"]})),
    |it| set(it, "edit", "/review/handoff/document/verdict", json!("fail")),
    |it| set(it, "edit-baseline", "/check", Value::Null),
    |it| set(it, "each[good]", "/exit", json!(1)),
    |it| set(it, "spare", "/merge/left_out", json!(["edit"])),
    |it| replan(it, r#""dirty":false"#, r#""dirty":true"#),
    |it| replan(it, r#""max_failures":1"#, r#""max_failures":0"#),
    |it| it.lines[0] = it.lines[0].replacen("sh check.sh", "true", 1),
    |it| it.lines[0] = it.lines[0].replacen(r#""version":2"#, r#""version":1"#, 1),
    |it| contract(it, |contract| contract["target"] = json!("main")),
    |it| drop_event(it, "decided"),
    |it| drop_event(it, "intended"),
    |it| it.edit(4, |record| record["at"] = json!(1)),
];

/// Gives the path of the forged bundle.
fn forge(site: &Site, honest: &Bundle, forgery: impl FnOnce(&mut Bundle)) -> String {
    let mut bundle = honest.clone();
    forgery(&mut bundle);
    bundle.forge(&site.signer());
    let path = site.outside("forged.tar");
    bundle.write(&path);
    path
}

#[track_caller]
fn assert_finds(audit: &Value, code: &str, node: Option<&str>, part: &str) {
    let fits = |it: &&Value| it["code"] == code && it["node"] == json!(node) && text(&it["message"]).contains(part);
    let found = audit["problems"].as_array().unwrap().iter().find(fits);
    let found = found.unwrap_or_else(|| panic!("no {code} at {node:?} says {part:?}: {:#}", audit["problems"]));
    assert_eq!((&audit["ok"], found["line"].is_u64()), (&json!(false), node.is_some()));
}

#[test]
fn a_bundle_that_contradicts_itself_verifies_and_fails_the_audit_at_that_place() {
    let local = project();
    let honest = shipped(&local, PLAN).bundle();
    let commit = local.sh("git -C remote.git rev-parse baton/mend");
    let options = [ALLOW, "--commit", commit.trim()];
    let control = audit(&local, &forge(&local, &honest, |_| {}), &options);
    assert!(control["ok"] == true, "{control:#}");
    for (code, node, part, forgery) in CONTRADICTIONS {
        let path = forge(&local, &honest, forgery);
        local.baton(&["verify", &path, "--commit", commit.trim()]).ok();
        assert_finds(&audit(&local, &path, &options), code, *node, part);
    }
}

#[test]
fn a_log_of_version_1_is_audited_too() {
    let local = Local::new();
    local.key();
    let honest = Bundle::read(&repository("tests/golden/v1/succeeded.tar").display().to_string());
    assert_eq!(audit(&local, &forge(&local, &honest, |_| {}), &[])["problems"], json!([]));
    let path = forge(&local, &honest, |it| replan(it, r#""writes":["notes"]"#, r#""writes":["other"]"#));
    assert_finds(&audit(&local, &path, &[]), "writes", Some("edit"), "notes");
    let path = forge(&local, &honest, |it| swap(it, "extend", "/patch", "+more", "+less"));
    assert_finds(&audit(&local, &path, &[]), "patch", Some("extend"), "the patch gives tree");
}

#[test]
fn a_reused_result_is_audited_too() {
    let local = project();
    let first = shipped(&local, PLAN);
    let rerun = local.attach(text(&local.json(&["rerun", &first.id])["id"]));
    let honest = audit(&local, &rerun.export(), &[ALLOW]);
    assert!(honest["ok"] == true, "{honest:#}");
    assert_eq!(honest["summary"]["writes"][0]["reused_from"], first.id);

    let earlier = Bundle::read(&forge(&local, &first.bundle(), |it| set(it, "edit", "/exit", json!(1))));
    let mut prover = Prover::default();
    earlier.lines.iter().for_each(|line| prover.push(line.as_bytes()));
    let [started, finished] = ["started", "finished"].map(|kind| {
        let index = earlier.find(kind, "edit");
        prover.prove(index as u64, earlier.lines[index].clone())
    });
    let reused = json!({"node": "edit", "checkpoint": earlier.checkpoint, "started": started, "finished": finished});
    let path = forge(&local, &rerun.bundle(), |it| {
        it.edit(it.find("reused", "edit"), |record| record["event"]["reused"] = reused);
        it.blobs.extend(earlier.blobs.clone());
    });
    assert_finds(&audit(&local, &path, &[ALLOW]), "exit", Some("edit"), "exited with 1");
}

#[test]
fn both_verifiers_refuse_a_signed_log_that_breaks_a_rule() {
    require!(python);
    let local = project();
    let honest = shipped(&local, PLAN).bundle();
    let script = repository("tests/verify_bundle.py").display().to_string();
    let key = local.key();
    let second = |path: &str| local.program(python(), &[&script, path, &key]).run();
    second(&forge(&local, &honest, |_| {})).ok();
    for (row, forgery) in BROKEN_RULES.iter().enumerate() {
        let path = forge(&local, &honest, forgery);
        let audit = audit(&local, &path, &[ALLOW]);
        assert!(problem_codes(&audit).contains(&"not_intact") && audit["summary"].is_null(), "row {row}: {audit:#}");
        let said = second(&path).exits(1).stderr;
        let verdict = said.lines().last().unwrap();
        assert!(verdict.starts_with("rules: ") || verdict.starts_with("log: "), "row {row}: {said}");
    }
}
