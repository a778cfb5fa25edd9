//! A family's bundle: `export`, both verifiers, `audit`, and the commands that read it.

use baton_proto::log::{Checkpoint, LogSigner};

use crate::{fan_out::assert_both_verify, harness::*};

// A forged line has its keys sorted, so each plan has its nodes in that order.
const PLAN: &str = r#"
version: 2
source: app
nodes:
  each:
    for_each: {from: {file: tasks.csv}, key: id}
    max_failures: 1
    plan: task.yaml
    params: {name: "{{ item.file }}"}
  joined: {merge: [each], verify: test -e apple -a -e banana}
  report: {needs: {results: each.results}, run: wc -l "$BATON_INPUTS/results"}
"#;

const TASK: &str = r#"
version: 2
params: {name: null}
result: change
nodes:
  change:
    run: echo "made $BATON_PARAM_NAME" | tee "$BATON_PARAM_NAME"; test "$BATON_PARAM_NAME" != rotten
    verify: test -e "$BATON_PARAM_NAME"
  inner:
    for_each: {from: [{id: x, path: note}], key: id}
    writes: ["{{ item.path }}"]
    run: echo x > note
  leaf: {plan: leaf.yaml}
  ship: {effect: {connector: origin, push: change, branch: "baton/{{ params.name }}", message: Add it}}
"#;

const ALLOW: &str = "--allow=left_out,not_shipped,not_isolated,self_approved,approver_unproven";

struct Family {
    local: Local,
    root: Run,
    /// The children. Each has one of its own.
    a: String,
    b: String,
    bad: String,
}

impl Family {
    /// Two children wait for their pushes, and the third has failed.
    fn waiting() -> Self {
        let origin = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../project/remote.git\"\n\
                      allow_mutations = true\ntargets = [\"baton/*\"]";
        let local = Local::with(Setup::new().toml(origin).set("worker.allow_host", true));
        local.write("plan.yaml", PLAN);
        local.write("task.yaml", TASK);
        local.write("leaf.yaml", "version: 2\nnodes: {last: {run: echo at the bottom}}");
        local.write("tasks.csv", "id,file\r\na,apple\r\nb,banana\r\nbad,rotten\r\n");
        local.write("app/first", "one\n");
        local.sh("cd app; git init -q -b main; git add .; git commit -qm one; git clone -q --bare . ../remote.git");
        let root = local.run_file("plan.yaml", &[]);
        let view = root.reaches("waiting");
        let [a, b, bad] = ["a", "b", "bad"].map(|item| text(&view["nodes"][format!("each[{item}]")]["run"]).to_owned());
        Self { local, root, a, b, bad }
    }

    fn approve(&self) {
        let digest = self.root.baton("approve", &["--show", "--json"]).ok().json()["digest"].take();
        self.root.baton("approve", &["--digest", text(&digest)]).ok();
        self.root.succeeds();
    }

    fn second_verifier(&self, path: &str) -> Ran {
        let script = repository("tests/verify_bundle.py").display().to_string();
        self.local.program(python(), &[&script, path, &self.local.key()]).run()
    }

    fn written(&self, bundle: &Bundle) -> String {
        let path = self.local.outside("forged.tar");
        bundle.write(&path);
        path
    }

    fn audit(&self, path: &str, more: &[&str]) -> Value {
        self.local.baton(&[&["audit", path, "--json", ALLOW], more].concat()).json()
    }

    /// Forges the child `a`, and has its parent's log agree with the new root.
    fn forge_both(&self, bundle: &mut Bundle, forgery: impl FnOnce(&mut Bundle)) {
        bundle.forge_child(&self.a, &self.local.signer(), forgery);
        let signed = Checkpoint::read_unverified(bundle.child(&self.a).checkpoint.as_bytes()).unwrap();
        self.edit_ending(bundle, |ending| ending["root"] = json!(signed.root));
    }

    fn edit_ending(&self, bundle: &mut Bundle, change: impl FnOnce(&mut Value)) {
        bundle.edit(bundle.find("child_ended", "each[a]"), |it| change(&mut it["event"]["child_ended"]["ending"]));
        bundle.forge(&self.local.signer());
    }
}

fn codes(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| text(&it["code"])).collect()
}

#[test]
fn a_familys_bundle_verifies_audits_and_can_be_read() {
    require!(python);
    let family = Family::waiting();
    let Family { local, root, a, b, bad } = &family;
    let early = root.verify();
    assert_eq!((&early["complete"], &early["children"]["count"]), (&json!(false), &json!(6)));
    assert_both_verify(local, root);
    assert_eq!(codes(&family.audit(&root.export(), &[])["problems"]), ["incomplete"]);

    family.approve();
    assert_both_verify(local, root);
    let path = root.export();
    let order: Vec<_> = Bundle::read(&path).children.into_iter().map(|(run, _)| run).collect();
    assert!(order.chunks(2).all(|pair| pair[1] == format!("{}_3", pair[0])), "{order:?}");
    let commit = local.sh("git -C remote.git rev-parse baton/banana");
    let commit = commit.trim();
    let report = local.json(&["verify", &path, "--commit", commit]);
    assert_has(text(&report["checks"]["commit"]["detail"]), &format!("node ship of run {b} pushed to baton/banana"));
    let approvals = report["children"]["approvals"].as_object().unwrap();
    assert_eq!((approvals.keys().collect::<Vec<_>>(), &report["complete"]), (vec![a, b], &json!(true)));
    local.baton(&["verify", &path]).ok().says("approved 2 writes").says("6 child runs");

    let audit = family.audit(&path, &["--commit", commit]);
    assert!(audit["ok"] == true && codes(&audit["caveats"]).contains(&"left_out"), "{audit:#}");
    let totals = &audit["summary"]["totals"];
    assert_eq!(totals["children"], json!({"succeeded": 5, "failed": 1}));
    assert_eq!((&totals["writes"], &totals["checks_passed"]), (&json!({"done": 2, "skipped": 1}), &json!(2)));
    local.baton(&["audit", &path]).exits(1).says(&format!("each[bad] (run {bad}), failed")).says(commit);

    let read = |args: &[&str]| local.baton(&[&args[..1], &[&path], &args[1..]].concat());
    read(&["get", "each[a]", "patch"]).ok().says("+made apple");
    read(&["diff", "each[b]"]).ok().says("+made banana");
    read(&["logs", "each[bad]"]).ok().says("made rotten");
    read(&["logs", "last", "--child", "each[a]", "--child", "leaf"]).ok().says("at the bottom");
    read(&["get", "ship", "contract", "--child", b]).ok().says("baton/banana");
    assert_eq!(read(&["get", "each", "results"]).ok().stdout, root.get("each", "results"));
    assert_eq!(read(&["status", "--json", "--child", "each[bad]"]).ok().json()["id"], **bad);
    read(&["status", "--child", "each[c]"]).exits(2).says("each[a]");
    root.baton("status", &["--child", "each[a]"]).exits(2).says("--child is for a bundle");

    let thin = local.outside("thin.tar");
    root.baton("export", &["--out", &thin, "--withhold", "source,logs"]).ok();
    local.baton(&["verify", &thin]).exits(1).says("--allow-withheld");
    local.baton(&["verify", &thin, "--allow-withheld"]).ok();
    let holds = |path: &str, part: &str| String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(part);
    assert!(holds(&path, "at the bottom\n") && !holds(&thin, "at the bottom\n"));
    local.baton(&["get", &thin, "each", "results"]).ok();

    let alone = local.attach(a);
    assert_both_verify(local, &alone);
    assert_eq!(alone.verify()["parent"], json!({"run": root.id, "node": "each[a]"}));
    local.baton(&["audit", &alone.export(), ALLOW]).ok().says(&format!("run {}, as its node each[a]", root.id));
    assert!(
        holds(&alone.export(), "apple") && ["banana", "made rotten", b].iter().all(|it| !holds(&alone.export(), it))
    );
}

#[test]
fn both_verifiers_hold_each_child_to_its_parent_and_the_audit_looks_into_it() {
    require!(python);
    let family = Family::waiting();
    family.approve();
    let Family { local, root, a, b, bad } = &family;
    let honest = root.bundle();
    let signer = local.signer();
    let forged = |forgery: &dyn Fn(&mut Bundle)| {
        let mut bundle = honest.clone();
        forgery(&mut bundle);
        bundle
    };
    let refused = |check: &str, said: &str, forgery: &dyn Fn(&mut Bundle)| {
        let bundle = forged(forgery);
        assert_has(&bundle.fails(local, check), said);
        let verdict = family.second_verifier(&family.written(&bundle)).exits(1).stderr;
        assert!(verdict.lines().last().unwrap().starts_with(&format!("{check}: ")), "{said}: {verdict}");
    };
    let remove = |bundle: &mut Bundle, run: &str| {
        bundle.children.retain(|(name, _)| !name.starts_with(run));
        bundle.drop_unnamed_blobs();
    };
    let control = family.written(&forged(&|it| family.forge_both(it, |_| {})));
    family.second_verifier(&control).ok();
    assert_eq!(family.audit(&control, &[])["problems"], json!([]));

    // A child is swapped for a sibling, and for another valid history of the same run.
    refused("children", "is not the run that its parent started", &|it| *it.child(a) = it.child(b).clone());
    refused("children", "has another log than", &|it| it.forge_child(a, &signer, |_| {}));
    refused("children", &format!("run {b} is missing"), &|it| remove(it, b));
    refused("children", &format!("run {a}_3 is missing"), &|it| remove(it, &format!("{a}_3")));
    refused("children", "no log of the bundle has it", &|it| {
        let stray = it.child(b).clone();
        it.children.push((format!("{}_9", root.id), stray));
    });
    refused("children", "out of order", &|it| it.children.swap(0, 1));
    refused("children", "stops before", &|it| it.forge_child(a, &signer, |child| drop(child.lines.pop())));
    refused("children", "another submission", &|it| {
        family.forge_both(it, |child| child.lines[0] = child.lines[0].replace("echo x > note", "echo x >note"))
    });
    for (key, value) in [("wrote", json!(false)), ("overview", json!({}))] {
        let mut bundle = honest.clone();
        family.edit_ending(&mut bundle, |ending| ending[key] = value);
        assert_has(&bundle.fails(local, "children"), "did not end as");
        family.second_verifier(&family.written(&bundle)).exits(1);
    }
    let stranger: LogSigner = LogSigner::generate([9; 32]).parse().unwrap();
    refused("signature", &format!("run {a}: "), &|it| it.child(a).sign(&stranger));
    refused("log", &format!("run {a}: "), &|it| it.child(a).lines.last_mut().unwrap().push(' '));
    refused("handoff", r#"differ from the log at the item "bad""#, &|it| {
        it.swap(&it.events("tallied")[0]["results"], |text| text.replace(r#""status":"failed""#, r#""status":"done""#));
        it.forge(&signer);
    });
    refused("handoff", &format!("node inner of run {a}: its items are not"), &|it| {
        let expanded = |record: &mut Value| record["event"]["expanded"]["records"][0]["fields"]["path"] = json!("n*");
        family.forge_both(it, |child| child.edit(child.find("expanded", "inner"), expanded))
    });

    let quiet = forged(&|it| {
        for item in ["each[a]", "each[b]"] {
            let clear =
                |record: &mut Value| record["event"]["child_ended"]["ending"]["overview"]["caveats"] = json!([]);
            it.edit(it.find("child_ended", item), clear);
        }
        it.forge(&signer);
    });
    assert!(codes(&quiet.verify(local)["caveats"]).contains(&"self_approved"));

    let lost = family.written(&forged(&|it| {
        let end = it.find("child_ended", "each[bad]");
        it.lines.truncate(end + 1);
        it.edit(end, |record| record["event"] = json!({"child_lost": {"node": "each[bad]", "reason": "damaged"}}));
        remove(it, bad);
        it.forge(&signer);
    }));
    local.baton(&["verify", &lost]).ok().says(&format!("CHILD LOST: the bundle has no log of each[bad] (run {bad})"));
    assert_eq!(family.second_verifier(&lost).ok().json()["lost"], json!([bad]));
    assert_eq!(codes(&family.audit(&lost, &[])["problems"]), ["child_lost", "incomplete"]);

    let finds = |code: &str, forgery: &dyn Fn(&mut Bundle)| {
        let path = family.written(&forged(forgery));
        let problems = family.audit(&path, &[])["problems"].take();
        assert_eq!(codes(&problems), [code], "{problems:#}");
        assert_eq!(problems[0]["child"], json!({"run": a, "node": "each[a]"}));
        local.baton(&["audit", &path]).exits(1).says(&format!("{code} in each[a] (run {a}) (node inner[x], attempt 1"));
    };
    finds("patch", &|it| {
        family.forge_both(it, |child| child.swap(&child.outcome("inner[x]")["patch"], |text| text.replace("+x", "+y")))
    });
    finds("writes", &|it| {
        let narrow = |line: &mut String| *line = line.replace("{{ item.path }}", "{{ item.path }}/below");
        let start = it.find("child_started", "each[a]");
        narrow(&mut it.lines[start]);
        family.forge_both(it, |child| narrow(&mut child.lines[0]))
    });
    let wrong_merge = forged(&|it| {
        let result = it.record(it.find("child_ended", "each[a]"))["event"]["child_ended"]["ending"]["result"].take();
        it.edit_outcome("joined", |outcome| {
            ["tree", "patch", "change"].iter().for_each(|key| outcome[key] = result[key].clone());
            outcome["check"]["tree"] = result["tree"]["id"].clone();
        });
        it.forge(&signer);
    });
    assert_eq!(codes(&family.audit(&family.written(&wrong_merge), &[])["problems"]), ["merge"]);
}
