//! The workspace with and without its links, and kept paths on the host.

use super::*;
use crate::agents::hand;

#[test]
fn version_2_has_only_the_variables_unless_a_node_asks_for_links() {
    let list = "echo has $(ls)";
    let nodes = json!({
        "make": {"run": format!("{list}; echo made > \"$BATON_OUTPUTS/o\""), "verify": list},
        "linked": {"links": true, "needs": {"o": "make.outputs/o"}, "run": format!("{list}; cp inputs/o outputs")},
        "own": {"run": "mkdir outputs; echo mine > outputs/o"},
        "kept": {"run": "mkdir inputs outputs; touch outputs/o", "keep": ["inputs", "outputs"], "verify": "ls outputs/o"},
        "agent": {
            "needs": {"o": "make.outputs/o"},
            "consumes": [{"path": "inputs/o"}],
            "prompt": "Read it.",
            "script": format!("cat \"$BATON_MISSION\"; {}", hand(json!({}))),
        },
    });
    let run = user_with("touch file").run(&plan(2, json!({}), nodes));
    run.succeeds();
    assert_eq!(run.log("make").matches("has file\n").count(), 2);
    assert_has(&run.log("linked"), "has file inputs outputs\n");
    assert_eq!(run.get("linked", "outputs/o"), "made\n");
    assert_has(&run.get("own", "patch"), "b/outputs/o");
    assert_has(&run.log("own"), "only files in $BATON_OUTPUTS are outputs");
    assert!(!run.log("kept").contains("warning"));
    assert_has(&run.log("agent"), "is in $BATON_INPUTS if its path starts with `inputs/`");
}

#[test]
fn a_kept_virtual_environment_works_on_the_host_and_loads_the_files_of_the_node_that_restores_it() {
    require!(python);
    let install = format!(
        r#"{} -m venv --without-pip env; echo $PWD/src > $(echo env/lib/*/site-packages)/project.pth
        printf '#!%s/env/bin/python -B\nimport word\n' $PWD > env/bin/tool; chmod +x env/bin/tool; ln -s $PWD/src env/src
        (head -c 5000000 /dev/zero; echo $PWD) > env/large"#,
        python().display()
    );
    let uses = ". env/bin/activate; tool; test -e env/src/word.py; test $(tr -d '\\0' < env/large) = $PWD";
    let nodes = json!({
        "deps": {"run": install, "keep": ["env"], "verify": uses},
        "edit": {"restore": ["deps"], "run": "echo 'print(\"new\")' > src/word.py", "verify": uses},
    });
    let run = user_with("mkdir src; echo 'print(\"old\")' > src/word.py").run(&plan(2, json!({}), nodes));
    run.succeeds();
    assert_has(&run.log("deps"), "old\n");
    assert_has(&run.log("edit"), "new\n");
}
