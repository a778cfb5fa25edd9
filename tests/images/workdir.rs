//! `workdir`: the workspace lies where the image has the project.

use super::*;
use crate::agents::hand;

const PROJECT: &str = r#"mkdir src build; echo 'answer() { echo 42; }' > src/lib.sh; echo tracked > build/forced
    printf 'build/\n*.o\ndeps\n' > .gitignore"#;

/// The project at an earlier commit, built by root, with its `src` on `PATH`.
fn testbed() -> String {
    let script = format!(
        "mkdir /testbed; cd /testbed; {PROJECT}; echo 'answer() {{ echo old; }}' > src/lib.sh
         mkdir -p deps gone/empty was-a-folder; touch was-a-folder/a.o deps/old src/stale.sh notes
         echo built | tee build/tool src/lib.o; chmod 600 build/tool; ln -s testbed /project; ln -s etc /settings
         git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm future"
    );
    image(&script, &["WORKDIR /testbed", "ENV PATH=/testbed/src:/usr/bin"])
}

fn user() -> Local {
    user_with(&format!("{PROJECT}; echo file > was-a-folder; git init -q; git add -Af; git commit -qm one"))
}

#[test]
fn the_images_ignored_files_stay_in_every_sandbox_and_all_else_is_the_trees() {
    require!(docker);
    let list = "test $PWD = /testbed; find . -path ./.git -prune -o -type f -print -o -empty -print | sort | xargs";
    let loads = "cd /; . lib.sh; test $(answer) = 43";
    let nodes = json!({
        "edit": {
            "script": format!(
                "{list}; git log --format='commit %s' --all; test -z \"$(git status --porcelain)\"
                 echo more | tee -a build/tool src/lib.o; rm build/forced; sed -i s/42/43/ src/lib.sh
                 echo notes >> .gitignore; {}",
                hand(json!({}))
            ),
            "role": "implement",
            "verify": {"run": format!("{list}; test $(cat build/tool) = built; {loads}"), "must_fix": true},
            "review": format!("{loads}; {}", hand(json!({"verdict": "pass"}))),
        },
        "deps": {"run": "rm deps/old; touch deps/new", "keep": ["deps"]},
        "linked": {"workdir": "/project", "restore": ["deps"], "run": "test $PWD = /project; test $(ls deps) = new"},
    });
    let run = user().run(&plan(2, json!({"image": testbed(), "workdir": "/testbed"}), nodes));
    assert!(with_caveat(&run.succeeds(), "image_copy").is_empty());
    let start = "./.gitignore ./build/forced ./build/tool ./deps/old ./src/lib.o ./src/lib.sh ./was-a-folder\n";
    let log = run.log("edit");
    assert_has(&log, &format!("{start}commit Start\nmore\n"));
    // Neither the deleted file nor the newly ignored one comes back from the image.
    assert_has(&log, &start.replace(" ./build/forced", ""));
    assert_has(&log, "neither has nor ignores them: `notes`, `src/stale.sh`");
    assert_has(&run.log("edit-baseline"), start);
    let patch = run.get("edit", "patch");
    assert_eq!(patch.lines().filter(|line| line.starts_with("diff ")).count(), 3, "{patch}");
    run.verify();
}

#[test]
fn a_workdir_is_made_if_it_is_missing_and_refused_if_it_cannot_be_the_projects() {
    require!(docker);
    let at = |workdir| json!({"workdir": workdir, "run": "touch made outputs/o; git status --short"});
    let nodes = json!({"new": at("/root/a/b"), "system": at("/settings"), "file": at("/testbed/notes/below")});
    let run = user_with("touch file").run(&plan(1, json!({"image": testbed()}), nodes));
    assert_eq!(run.fails()["nodes"]["new"]["status"], "done");
    assert_has(&run.log("new"), "?? made\n");
    for (node, why) in [("system", "the system needs /etc"), ("file", "a file in the way")] {
        assert_eq!(run.code(node), "sandbox_unavailable");
        assert_has(&run.why(node), why);
    }
}
