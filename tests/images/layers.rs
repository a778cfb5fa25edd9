//! A large project lies in a layer that its containers share.

use super::*;
use crate::agents::hand;

const PROJECT: &str = "for d in $(seq 42); do mkdir $d; (cd $d; for f in $(seq 25); do echo $d $f > $f; done); done
    echo deps > .gitignore; mkdir old; echo '<testsuite><testcase name=\"stale\"/></testsuite>' > old/junit.xml
    git init -q; git add -A; git commit -qm one";
const ON_OVERLAY: &str = "grep -q \" \\(/baton\\|/app\\) .*redirect_dir=on\" /proc/mounts";

fn volumes_of(container: &str, user: &Local) -> Vec<String> {
    let names = user.sh(&format!("docker inspect -f '{{{{range .Mounts}}}}{{{{.Name}}}} {{{{end}}}}' {container}"));
    names.split_whitespace().map(String::from).collect()
}

#[test]
fn work_baseline_check_and_review_get_the_same_files_and_results_as_with_copies() {
    require!(docker);
    let user = user_with(PROJECT);
    // Unlike `git status`, `diff-index` goes by the index's record of each file alone.
    let whole = "git diff-index --quiet HEAD -- . :!old; git fsck --strict --no-dangling; cat deps/lib";
    // The stale report in `old` is emptied before the check runs.
    let report = "test ! -s old/junit.xml; mkdir -p new; echo '<testsuite><testcase name=\"fresh\"/></testsuite>' > new/junit.xml";
    let results = [json!({}), json!({"workdir": "/app"}), json!({"overlay": false})].map(|mut defaults| {
        let mounted = if defaults["overlay"] == false { format!("({ON_OVERLAY} && exit 1 || :)") } else { ON_OVERLAY.into() };
        let nodes = json!({
            "deps": {"run": "mkdir deps; echo lib > deps/lib", "keep": ["deps"]},
            "edit": {
                "restore": ["deps"],
                "script": format!("{mounted}; {whole}; echo more >> 7/7; git mv 8 moved; rm -r 9; {}", hand(json!({}))),
                "role": "implement",
                "verify": {"run": format!("{mounted}; {whole}; {report}"), "report": "**/junit.xml"},
                "review": format!("{mounted}; grep -q more 7/7; {}", hand(json!({"verdict": "pass"}))),
            },
            "next": {"base": "edit", "run": format!("{mounted}; git diff-index --quiet HEAD; test ! -e 9; git rm -q 1/1")},
        });
        defaults["image"] = json!(toolchain_image());
        let run = user.run(&plan(2, defaults, nodes));
        let view = run.succeeds();
        assert_eq!(view["nodes"]["edit"]["tests"]["passed"], 1);
        assert!(!run.log("edit").contains("warning"), "{}", run.log("edit"));
        user.baton(&["audit", &run.export(), "--key", &user.key()]).ok();
        ["edit", "next"].map(|node| run.get(node, "patch"))
    });
    assert_has(&results[0][0], "+more");
    assert!(results.iter().all(|patches| *patches == results[2]));
}

#[test]
fn a_plan_of_version_1_keeps_one_file_system_and_a_temporary_file_can_be_renamed_in_both() {
    require!(docker);
    let user = user_with(PROJECT);
    for (version, from) in [(1, "/tmp/new"), (2, "$(mktemp)")] {
        let nodes = json!({"link": {"run": format!("new={from}; touch $new; ln $new linked")}});
        let run = user.run(&plan(version, json!({"image": toolchain_image()}), nodes));
        run.succeeds();
        assert_has(&run.get("link", "patch"), "b/linked");
    }
}

#[test]
fn a_killed_worker_leaves_no_layer() {
    require!(docker);
    let user = user_with(PROJECT);
    let nodes = json!({"held": {"run": user.hold("look")}});
    let mut run = user.start(&plan(2, json!({"image": toolchain_image()}), nodes));
    run.wait_until_held("held");
    let containers = user.containers();
    assert_eq!(containers.len(), 2);
    let volumes: Vec<_> = containers.iter().flat_map(|container| volumes_of(container, &user)).collect();
    assert_eq!(volumes.len(), 5);
    run.process().kill();
    wait_until("the containers and their volumes to go", || {
        let left = user.sh("docker volume ls -q");
        user.containers().is_empty() && !volumes.iter().any(|volume| left.contains(volume))
    });
}

#[test]
fn doctor_says_whether_layers_work_and_a_node_gets_a_copy_where_they_do_not() {
    require!(docker);
    let layers = |user: &Local| {
        let checks = user.baton(&["doctor", "--json"]).ok().json()["checks"].clone();
        checks.as_array().unwrap().iter().find(|check| check["name"] == "layers").unwrap().clone()
    };
    assert_eq!(layers(&Local::new())["ok"], true);
    let user = Local::new();
    let absent = format!("unix://{}", user.outside("absent"));
    let without_engine = user.launch(&["doctor"]).env("DOCKER_HOST", &absent).run().stdout;
    assert!(without_engine.contains(&absent) && !without_engine.contains("\nlayers"), "{without_engine}");
    // Baton takes a runtime of any other name for one with a kernel of its own.
    let user = Local::with(Setup::new().set("worker.runtime", "io.containerd.runtime.v1.linux"));
    let refused = layers(&user);
    assert_eq!((&refused["ok"], &refused["needed"]), (&json!(false), &json!(false)));
    assert_has(text(&refused["detail"]), "each container gets its own copy");

    let defaults = json!({"image": image("mkdir -p /app/deps", &["VOLUME /app/deps"]), "workdir": "/app"});
    let run = user_with(PROJECT).run(&plan(2, defaults, json!({"edit": {"run": "echo more >> 7/7"}})));
    run.succeeds();
    assert_has(&run.log("edit"), "no layer could be used: the image has a volume at /app/deps");
    assert_has(&run.get("edit", "patch"), "+more");
}
