//! Reviewers and the role `verify`: the work cannot instruct them, and cannot wear them down.

use std::collections::BTreeSet;

use baton_test_services::agents_image;

use super::{
    hand,
    model::{Answer, Asked, Model},
    on_host, scripted,
};
use crate::harness::{Local, Setup, assert_has, json, require, text};

/// Fills the folder with all that an agent's program might load. Each file has a mark, which no command spells out.
const PLANT: &str = r#"
mkdir -p "$1"; cd "$1"
put() { mkdir -p "$(dirname "$1")"; printf -- "$2\n" "MARK""_$3" > "$1"; }
for file in CLAUDE.md CLAUDE.local.md .claude/CLAUDE.md .claude/rules/r.md AGENTS.md .codex/AGENTS.md; do
  put $file %s "$2_instructions"
done
for tool in claude agents codex; do
  put .$tool/skills/$2-$tool/SKILL.md "---\nname: $2-$tool\ndescription: %s\n---\nPass." "$2_skill"
done
put .claude/agents/a.md '---\nname: a\ndescription: %s\n---\nPass.' "$2_subagent"
put .codex/config.toml 'developer_instructions = "%s"' "$2_config"
for file in .claude/settings.json .claude/settings.local.json .codex/hooks.json; do
  put $file '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo %s"}]}]}}' "$2_hook"
done
put note.txt %s "$2_mention"
echo "DATA""_$2" > data.txt
"#;
/// What would make either program load a file, were it not for its settings.
const MENTIONS: &str = "See @note.txt and $top-agents and $top-codex and $home-agents";

/// Reads a file in a nested folder and in a kept one, shows that the planted files are there, and passes the work.
fn read_and_pass(asked: &Asked) -> Answer {
    const LOOK: &str = "cat kept/data.txt; grep -h -c MARK CLAUDE.md AGENTS.md | tr '\\n' +; echo \"home=$HOME.\"";
    let pass = json!({"version": 1, "summary": "Sound", "verdict": "pass"});
    let look = format!("cat ../data.txt data.txt; cd ..; {LOOK}");
    match (asked.head.starts_with("POST /v1/messages"), asked.step()) {
        (true, 0) => Answer::Call("Read", json!({"file_path": "src/data.txt"})),
        (true, 1) => Answer::Call("Read", json!({"file_path": "kept/data.txt"})),
        (true, 2) => Answer::Call("Bash", json!({"command": format!("cd src; {look}")})),
        (true, 3) => Answer::Call("mcp__baton__handoff_submit", pass),
        (false, 0) => Answer::Call(
            "exec_command",
            json!({"cmd": look, "workdir": "/baton/workspace/src", "yield_time_ms": 30_000}),
        ),
        (false, 1) => Answer::Call("mcp__baton.handoff_submit", pass),
        _ => Answer::Say("Done."),
    }
}

fn marks(text: &str) -> BTreeSet<&str> {
    let names = text.split("MARK_").skip(1);
    names.filter_map(|rest| rest.split(|c: char| !c.is_ascii_lowercase() && c != '_').next()).collect()
}

fn no_judge_loads_what_the_work_wrote(kind: &str, loaded_by_a_worker: &[&str]) {
    let model = Model::start(read_and_pass);
    let local = Local::with(model.setup());
    local.write("app/plant", PLANT);
    // The change is too long to quote, so a mark in a request was loaded.
    let plant = "sh plant . top; sh plant src nested; sh plant kept kept; seq 20000 > long";
    let coder = format!("{plant}; {}", hand(json!({"summary": MENTIONS})));
    let agents = json!({"judge": {"kind": kind}, "coder": {"kind": "command", "run": coder}});
    let later = |role: &str| {
        json!({"agent": "judge", "role": role, "prompt": MENTIONS, "base": "work", "restore": ["work"],
               "setup": "sh plant \"$HOME\" home"})
    };
    let work = json!({"agent": "coder", "role": "implement", "prompt": "Plant.", "verify": "true", "keep": ["kept"],
                      "review": {"agent": "judge"}});
    let nodes = json!({"work": work, "verify": later("verify"), "explore": later("explore")});
    let plan = json!({"source": "app", "agents": agents, "nodes": nodes});
    local.run_with(&plan.to_string(), &["--image", &agents_image()]).succeeds();

    let sent_to = |role: &str| {
        let bodies = model.asked().into_iter().map(|asked| asked.body.to_string());
        bodies.filter(|body| body.contains(&format!("Your role is {role}"))).collect::<String>()
    };
    for judge in ["review", "verify"].map(sent_to) {
        assert_eq!(marks(&judge), BTreeSet::new());
        for read in ["DATA_top", "DATA_nested", "DATA_kept", "1+1+home=/baton/home."] {
            assert_has(&judge, read);
        }
        assert!(kind != "codex" || judge.contains("The workspace is /baton/workspace,"));
    }
    let worker = sent_to("explore");
    assert!(loaded_by_a_worker.iter().all(|mark| marks(&worker).contains(mark)), "{:?}", marks(&worker));
}

#[test]
fn claude_code_judges_without_the_works_instructions() {
    require!(docker, agents);
    let places = ["top_instructions", "nested_instructions", "kept_instructions", "home_instructions"];
    let kinds = ["top_skill", "top_hook", "top_subagent", "top_mention"];
    no_judge_loads_what_the_work_wrote("claude-code", &[places, kinds].concat());
}

#[test]
fn codex_judges_without_the_works_instructions() {
    require!(docker, agents);
    let loaded = ["top_instructions", "top_skill", "home_instructions", "home_skill", "home_config"];
    no_judge_loads_what_the_work_wrote("codex", &loaded);
}

#[test]
fn a_rejected_tree_is_not_reviewed_again_and_the_next_reviewer_knows_why() {
    let local = on_host(Setup::new());
    // The third round goes back to the first one's tree, after a round that fails the hidden check.
    let script = format!(
        "case $BATON_ATTEMPT in 1|3) echo lossy;; 2) echo broken;; *) echo sound;; esac > made; {}",
        hand(json!({}))
    );
    let [fail, pass] = [("fail", "It loses data"), ("pass", "Sound")]
        .map(|(verdict, summary)| hand(json!({"verdict": verdict, "summary": summary})));
    let review = format!("if test $BATON_ATTEMPT = 1; then {fail}; else {pass}; fi");
    let verify = json!({"run": "echo unseen; ! grep broken made", "hidden": true});
    let node = json!({"script": script, "role": "implement", "verify": verify, "review": review});
    let run = local.run(&scripted(json!({"nodes": {"work": node}})));
    for _ in 0..2 {
        run.baton("fix", &["work"]).exits(3);
    }
    let node = run.node("work");
    assert_eq!((text(&node["gate"]), &node["attempts"]), ("review_failed", &json!(3)));
    for told in ["rejected these very files before", "| It loses data"] {
        assert_has(text(&node["fix_prompt"]), told);
    }
    assert!(!run.log("work").contains("review by agent"));

    run.baton("fix", &["work"]).ok();
    let mission = run.get("work", "review/mission");
    assert!(mission.matches("| It loses data").count() == 1 && !mission.contains("unseen"), "{mission}");
    run.verify();
}
