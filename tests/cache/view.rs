//! What a node with `cache` sees and leaves.

use super::*;

#[test]
fn the_node_sees_only_its_paths_and_parameters_and_must_change_nothing() {
    require!(docker, python);
    let local = Local::new();
    project(&local);
    local.sh("cd app; mkdir -p pkg/in; touch pkg/in/a pkg/inside pkg/b; echo litter > .gitignore");
    let list = "echo files: $(find . -path ./.git -prune -o -type f -print | sort)";
    let paths = json!({"paths": ["lock", "pkg/in", ".gitignore", "lokc"]});
    let plan = json!({"version": 2, "source": "app", "params": {"named": "yes", "other": "no"},
        "defaults": {"image": busybox_image()}, "nodes": {
        "edit": {"run": "echo two > lock; echo two > code"},
        "deps": {"base": "edit", "cache": paths, "verify": "grep two lock && test ! -e code",
                 "run": format!("{list}; echo $BATON_PARAM_NAMED; env | grep -c ^BATON_PARAM; touch litter")},
        "after": {"base": "deps", "run": "cat code lock"},
        "messy": {"cache": {"paths": ["lock"]}, "run": "echo more >> lock; touch litter"},
        "broken": {"cache": {"paths": ["lock"]}, "run": "false"},
    }});
    let run = local.run(&plan.to_string());
    let view = run.fails();
    assert_has(&run.log("deps"), "files: ./.gitignore ./lock ./pkg/in/a\nyes\n1\n");
    assert_has(&run.log("deps"), "`cache.paths` names what the tree does not have: `lokc`");
    assert_eq!(view["nodes"]["deps"]["tree"], view["nodes"]["edit"]["tree"]);
    assert_has(&run.log("after"), "two\ntwo\n");
    assert_eq!([run.code("messy"), run.code("broken")], ["outside_writes", "exit"]);
    assert_has(text(&view["nodes"]["messy"]["error"]["message"]), "this one changed `litter`, `lock`");
    assert_has(&run.get("messy", "patch"), "+more");

    // The base has another tree now, with the same files at the paths. A failure is never reused.
    local.write("app/pkg/b", "changed");
    let again = local.run(&plan.to_string());
    let view = again.fails();
    let cached = ["deps", "messy", "broken"].map(|node| view["nodes"][node]["cached"] == true);
    assert_eq!(cached, [true, false, false]);
    assert_eq!(view["nodes"]["after"]["tree"], view["nodes"]["edit"]["tree"]);
    let shell = local.sh(&format!("echo 'cat lock; ls' | {} shell {} deps", binary(), again.id));
    assert_eq!(shell, "two\nlock\npkg\n");
    for bundle in [run.export(), again.export()] {
        second_opinion(&local, &bundle).ok();
        let problems = local.baton(&["audit", &bundle, "--json"]).exits(1).json()["problems"].take();
        assert_eq!(Vec::from_iter(problems.as_array().unwrap().iter().map(|it| &it["code"])), ["not_succeeded"]);
    }
}
