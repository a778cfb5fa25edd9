//! What a rerun reuses, and what it never does again.

use super::*;

#[test]
fn forty_items_with_failures_a_conflict_and_a_culprit_are_right_after_one_rerun() {
    require!(python);
    let local = on_host();
    local.sh("mkdir -p app/src; echo shared > app/shared; for n in $(seq -w 40); do echo old > app/src/m$n; done");
    // An agent does not do the same thing twice. This one is careless until the file exists.
    let careful = local.outside("careful");
    let agent = format!(
        r#"echo new > src/$BATON_ITEM
        if test $BATON_ITEM = m03; then echo m03 > shared; fi
        test -e {careful} || case $BATON_ITEM in
          m07|m31) exit 1 ;; m12) echo m12 > shared ;; m23) echo broken >> src/m23 ;;
        esac
        {HAND}"#
    );
    let checks = local.outside("checks");
    let plan = json!({"source": "app", "agents": {"bot": {"kind": "command", "run": agent}}, "nodes": {
        "list": {"run": "ls src > outputs/modules"},
        "tidy": {"for_each": "list.outputs/modules", "max_parallel": 8, "max_failures": 3, "agent": "bot",
                 "role": "implement", "prompt": "Tidy {{ item }}.", "writes": ["src/{{ item }}", "shared"],
                 "verify": "grep new src/$BATON_ITEM"},
        "merged": {"merge": ["tidy"], "verify": format!("echo >> {checks}; ! grep -r broken src")},
        "notes": {"needs": {"patch": "merged.patch"}, "run": "git apply --stat inputs/patch > outputs/summary"},
    }});
    let mut first = local.run(&plan.to_string());
    let view = first.fails();
    assert_eq!(view["nodes"]["tidy"]["items"], json!({"done": 38, "failed": 2}));
    assert_eq!(view["nodes"]["merged"]["left_out"], json!(["tidy[m07]", "tidy[m31]"]));
    assert_eq!(first.code("merged"), "conflict");
    for part in
        ["in shared, tidy[m12] against tidy[m03]", "other changes fails too", "blame: tidy[m23] breaks the check"]
    {
        assert_has(&first.why("merged"), part);
    }
    assert!(std::fs::read(&checks).unwrap().len() <= 11);
    let bundle = first.bundle();
    assert_eq!(
        bundle.record(bundle.find("started", "merged"))["event"]["started"]["manifest"]["left_out"],
        view["nodes"]["merged"]["left_out"]
    );
    first.baton("status", &[]).ok().says("without tidy[m07], tidy[m31]");
    assert_both_verify(&local, &first);

    let said = first.process().wait().exits(1).stderr;
    let command = said.lines().find_map(|line| line.trim().strip_prefix("baton rerun")).expect("a command to rerun");
    local.sh(&format!("touch {careful}; {BATON} rerun{command}"));
    let second = local.attach(text(&local.runs()[0]["id"]));
    let merged = second.succeeds()["nodes"]["merged"].take();
    assert_eq!(started(&second), ["merged", "notes", "tidy[m07]", "tidy[m12]", "tidy[m23]", "tidy[m31]"]);
    assert_eq!(
        merged["tree"],
        tree_of(&local, "app", "echo m03 > shared; for file in src/*; do echo new > $file; done")
    );
    assert!(merged["left_out"].is_null() && second.node("tidy[m01]")["reused_from"] == first.id);
    second.baton("status", &[]).ok().says("40 items: 40 done, 36 reused");
    assert_both_verify(&local, &second);
}

const CHAIN: &str = "
version: 2
source: .
nodes:
  a: {run: echo a > $BATON_OUTPUTS/o}
  b: {needs: {o: a.outputs/o}, run: cat $BATON_INPUTS/o data > $BATON_OUTPUTS/o}
  c: {needs: {o: b.outputs/o}, run: cat $BATON_INPUTS/o > $BATON_OUTPUTS/o}
  apart: {run: echo apart}
";

#[test]
fn an_edited_plan_redoes_only_what_it_changes_and_keeps_the_source() {
    let local = Local::new();
    local.write("data", "one\n");
    let first = local.run(CHAIN);
    local.write("plan.yaml", CHAIN.replace("$BATON_INPUTS/o data", "data $BATON_INPUTS/o"));
    let (second, said) = rerun(&local, &first, &["--plan", "plan.yaml"]);
    assert!(!said.ok().says("--new-source").stderr.contains("has changed"));
    assert_eq!((started(&second), second.get("c", "outputs/o")), (vec!["b".into(), "c".into()], "one\na\n".into()));

    // Another command with the same output leaves what follows as it is.
    local.write("plan.yaml", CHAIN.replace("echo a >", "echo 'a' >"));
    local.write("data", "two\n");
    let (third, said) = rerun(&local, &first, &["--plan", "plan.yaml"]);
    said.ok().says("will not see it: `data`\n");
    assert_eq!(started(&third), ["a"]);

    let (fourth, _) = rerun(&local, &first, &["--plan", "plan.yaml", "--new-source"]);
    assert_eq!((started(&fourth).len(), fourth.get("c", "outputs/o")), (4, "a\ntwo\n".into()));

    local.write("plan.yaml", CHAIN.replace("source: .", ""));
    first.baton("rerun", &["--plan", "plan.yaml"]).exits(2).says("--new-source");
    first.baton("rerun", &["--from", "appart"]).exits(2).says("did you mean apart?");
    first.baton("rerun", &["--param", "a=b"]).exits(2).says("--plan");
    assert_eq!(local.runs().len(), 4);
}

#[test]
fn a_rerun_of_a_rerun_verifies_alone_and_a_forged_reuse_does_not() {
    require!(python);
    let local = Local::new();
    local.write("data", "one\n");
    let first = local.run(CHAIN);
    let (second, _) = rerun(&local, &first, &["--from", "b"]);
    let (third, _) = rerun(&local, &second, &["--from", "c"]);
    assert_eq!([started(&second), started(&third)], [vec!["b", "c"], vec!["c"]]);
    assert_eq!(
        [&third.node("a")["reused_from"], &third.node("b")["reused_from"]],
        [&json!(first.id), &json!(second.id)]
    );
    assert_has(&third.log("apart"), "apart");
    assert_both_verify(&local, &third);
    let stranger = local.beside("stranger", Setup::new());
    stranger.baton(&["verify", &third.export(), "--key", &local.key()]).ok();

    let mut forged = third.bundle();
    let line = forged.find("reused", "a");
    forged.edit(line, |record| record["event"]["reused"]["finished"]["proof"][0] = json!(format!("sha256:{:064}", 0)));
    forged.sign(&local.signer());
    assert_eq!(forged.verify(&local)["intact"], false);
    second_opinion(&local, &local.outside("rebuilt.tar")).exits(1).says("is not in the earlier log");
}

#[test]
fn a_run_that_has_not_ended_is_not_rerun() {
    let local = Local::new();
    let run = local.start(&json!({"nodes": {"a": {"run": local.hold("a")}}}).to_string());
    run.wait_until_held("a");
    run.baton("rerun", &[]).exits(2).says("cancel it");
    local.release("a");
    run.succeeds();
}

/// Removes the tag, however the test ends.
struct Tag<'a>(&'a Site, String);

impl Drop for Tag<'_> {
    fn drop(&mut self) {
        self.0.program("docker", &["rmi", &self.1]).run();
    }
}

#[test]
fn a_result_is_reused_until_its_image_tag_has_moved_to_other_content() {
    require!(docker);
    let local = Local::new();
    let tag = Tag(&local, format!("baton-test-moving:{}", std::process::id()));
    let point_at = |image: String| local.program("docker", &["tag", &image, &tag.1]).run().ok();
    point_at(busybox_image());
    let nodes = json!({"boxed": {"run": "true", "image": tag.1, "pool": "other"}, "plain": {"run": "true"},
        "checked": {"run": "true", "verify": {"run": "true", "image": tag.1}}});
    let first = local.run(&json!({"nodes": nodes}).to_string());
    first.succeeds();
    assert_eq!(started(&rerun(&local, &first, &[]).0), [""; 0]);
    // Saved under another time, as a repeated build is, the same layers and settings have another id.
    let id = || local.sh(&format!("docker image inspect --format '{{{{.Id}}}}' {}", tag.1));
    let before = id();
    local.sh(&format!(
        r#"mkdir saved; docker save {0} | tar -xC saved; cd saved
        sed -i 's/"created":"2/"created":"3/' $(sed 's/.*"Config":"\([^"]*\)".*/\1/' manifest.json)
        tar -c . | docker load"#,
        tag.1
    ));
    assert_ne!(id(), before);
    let (rebuilt, _) = rerun(&local, &first, &[]);
    assert_eq!(started(&rebuilt), [""; 0]);
    rebuilt.verify();
    let rebuilt = Tag(&local, id().trim().to_owned());
    point_at(toolchain_image());
    drop(rebuilt);
    let (moved, _) = rerun(&local, &first, &[]);
    assert_eq!(started(&moved), ["boxed", "checked"]);
    moved.verify();
}

#[test]
fn a_contract_names_what_is_left_out_and_its_write_is_never_repeated() {
    let origin = "[connectors.origin]\nkind = 'git'\nurl = '../../../project/remote.git'\nallow_mutations = true\ntargets = ['baton/*']";
    let local = Local::with(Setup::new().toml(origin));
    local.sh("git init -q app; cd app; touch f; git add .; git commit -qm one; git clone -q --bare . ../remote.git");
    let mended = local.outside("mended");
    let first = local.run(&format!(
        r#"
source: app
nodes:
  each: {{for_each: [a, b], max_failures: 1, run: test $BATON_ITEM = a -o -e {mended}; touch $BATON_ITEM}}
  all: {{merge: [each]}}
  ship: {{effect: {{connector: origin, push: all, branch: "baton/{{{{ run.id }}}}", message: Ship it}}}}
"#
    ));
    let digest = first.reaches("waiting")["nodes"]["ship"]["waiting"]["digest"].take();
    assert_eq!(serde_json::from_str::<Value>(&first.get("ship", "contract")).unwrap()["left_out"], json!(["each[b]"]));
    first.baton("approve", &["ship", "--digest", text(&digest)]).ok().says("Left out, as they failed\n  each[b]\n");

    let (same, said) = rerun(&local, &first, &["--from", "ship"]);
    said.ok();
    assert_eq!((started(&same), &same.node("ship")["reused_from"]), (vec!["each[b]".into()], &json!(first.id)));
    same.verify();

    std::fs::write(mended, "").unwrap();
    let (changed, said) = rerun(&local, &same, &[]);
    said.exits(1);
    let (again, _) = rerun(&local, &changed, &["--from", "ship"]);
    for run in [changed, again] {
        assert_eq!((run.code("ship"), &run.node("ship")["attempts"]), ("refused".into(), &json!(0)));
        run.verify();
    }
    assert_eq!(local.sh("git -C remote.git branch --list 'baton/*'").trim(), format!("baton/{}", first.id));
}
