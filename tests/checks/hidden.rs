//! Nothing of a hidden test reaches the agent or its reviewer.

use baton_test_services::runners_image;

use super::{agent, assert_endings, hand, plan, run_long, with};
use crate::harness::{Local, assert_has, json, require};

/// It is in the tests' text, their names, their file's name, their output and the command.
const WORD: &str = "walrus";

/// Prints the environment, the processes' commands, and the name and text of each file that the image does not bring.
const DUMP: &str = r#"env; cat /proc/[0-9]*/cmdline || true; git log --all -p || true
    find /baton /tmp "$HOME" "$BATON_INPUTS" "$BATON_MISSION" -print -type f -size -1000k -exec cat {} + || true"#;

#[test]
fn a_hidden_test_is_in_nothing_that_the_agent_sees_over_two_rounds() {
    require!(docker, runners);
    let local = Local::new();
    local.write("app/calc.py", "def add(a, b): return a - b  # otter\n");
    let tests = "from calc import add\ndef test_walrus():\n    print('walrus')\n    assert add(2, 3) == 5, 'walrus'\n";
    local.write("graders/test_walrus.py", tests);
    let dump =
        format!("{{ {DUMP}; }} 2>&1 | tr -cd '[:print:]\\n' | grep -i -e otter -e wal.us -e 'hidden check' | sort -u");
    let script = format!(
        "{dump}\nif test $BATON_ATTEMPT = 1; then echo '# Soon.' >> calc.py; else sed -i 's/a - b/a + b/' calc.py; fi"
    );
    let node = |hidden: bool, fix: u32| {
        let verify = json!({
            "run": r#"cp "$BATON_INPUTS"/graders/* .; python3 -m pytest test_walrus.py --junitxml="$BATON_OUTPUTS/r.xml""#,
            "report": "outputs/r.xml",
            "must_fix": ["*::test_walrus"],
            "needs": {"graders": {"file": "graders"}},
            "hidden": hidden,
        });
        let review = format!("{dump}\n{}", hand(json!({"verdict": "pass"})));
        with(agent(&script, verify), &json!({"image": runners_image(), "fix": fix, "review": review}))
    };
    let run = run_long(&local, &plan(json!({"mends": node(true, 1), "fails": node(true, 0), "shown": node(false, 1)})));
    let told = "a hidden check, and it failed: 1 test failed";
    assert_endings(&run, &[("mends", "done", ""), ("fails", "verify_failed", told), ("shown", "done", "")]);

    let seen = |node: &str| {
        let products = ["mission", "transcript", "review/mission", "review/transcript", "log"];
        products.map(|product| run.get(node, product)).concat()
    };
    // The dump finds what is there: the source, the mission, and the tests' names where they are not hidden.
    assert_has(&run.get("mends", "transcript"), "# otter");
    assert_has(&run.get("mends", "transcript"), told);
    assert_has(&run.get("mends", "review/transcript"), "# otter");
    assert_has(&run.get("shown", "transcript"), WORD);

    // The node `fails` stands for the first round, whose products the second replaces.
    let first_round = ["mission", "transcript", "log"].map(|product| run.get("fails", product)).concat();
    let for_people = ["mends", "fails"].map(|node| run.node(node).to_string() + &run.why(node)).concat();
    for text in [seen("mends"), first_round, for_people, run.log("fails-baseline")] {
        assert!(!text.to_lowercase().contains(WORD), "{text}");
    }
    assert_has(&run.get("fails", "check/log"), "test_walrus");
    assert_has(&run.get("fails", "check/findings"), "test_walrus");
    run.verify();
}
