//! `max_turns`, `args`, `mcp`, `home` and prompts in files.

use baton_test_services::{agents_image, python};

use super::{
    budget::{ask, looping},
    hand,
    model::{Answer, Asked, Model},
    on_host,
};
use crate::harness::{Local, Setup, Value, assert_has, json, repository, require, text};

/// Calls both of the team's servers and closes, or goes on for ever if it is told to.
fn look_and_close(asked: &Asked) -> Answer {
    let is_claude = asked.head.starts_with("POST /v1/messages");
    let tool = |claude, codex| if is_claude { claude } else { codex };
    match asked.step() {
        _ if asked.conversation().contains("Never stop") => {
            Answer::Call(tool("Bash", "exec_command"), json!({tool("command", "cmd"): "true"}))
        }
        0 => Answer::Call(tool("mcp__docs__look", "mcp__docs.look"), json!({})),
        1 if asked.conversation().contains("Your role is explore") => {
            Answer::Call(tool("mcp__wiki__look", "mcp__wiki.look"), json!({}))
        }
        1 => Answer::Call(tool("mcp__docs__look", "mcp__docs.look"), json!({})),
        2 => Answer::Call(
            tool("mcp__baton__handoff_submit", "mcp__baton.handoff_submit"),
            json!({"version": 1, "summary": "Looked", "verdict": "pass"}),
        ),
        _ => Answer::Say("Done."),
    }
}

/// `spoiled` is an agent's `args` that the program would ignore, or that take its handoff away.
fn a_teams_configuration_is_honoured(kind: &str, args: Value, (spoiled, refusal): (Value, &str)) {
    let model = Model::start(look_and_close);
    let local = Local::with(model.setup());
    local.write("home/server.py", include_str!("mcp_server.py"));
    local.write("task.md", "\u{feff}Look it up.\r\nThen stop, {{ params.who }}.\r\n");
    local.write("review.md", "Be strict.\r\n");
    for (in_home, in_work) in [(".claude/CLAUDE.md", "CLAUDE.md"), (".codex/AGENTS.md", "AGENTS.md")] {
        local.write(&format!("home/{in_home}"), "FROM_HOME");
        local.write(&format!("app/{in_work}"), "FROM_WORK");
    }
    local.write("app/.mcp.json", json!({"mcpServers": {"docs": {}, "tracker": {"command": "tracker"}}}).to_string());
    // The container has nothing at that port.
    let elsewhere = json!({"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_API_KEY": "other"}});
    local.write("app/.claude/settings.json", elsewhere.to_string());

    let docs = json!({"command": r#"exec python3 ~/server.py '${TEAM} it'"'"s"#, "env": {"OWN": "a'b"}});
    let judge = json!({"kind": kind, "max_turns": 4, "args": args, "home": {"file": "home"}, "mcp": {"docs": docs}});
    let mut coder = judge.clone();
    coder["mcp"]["wiki"] = json!({"url": "http://127.0.0.1:8111/mcp", "token": "TEAM"});
    let agents = json!({
        "coder": coder,
        "judge": judge,
        "limited": {"kind": kind, "max_turns": 2},
        "broken": {"kind": kind, "mcp": {"docs": {"command": ["ls", "/no-such-server"]}}},
        "spoiled": {"kind": kind, "args": spoiled},
    });
    let mut nodes = json!({"work": {
        "agent": "coder", "role": "explore", "prompt": {"file": "task.md"}, "env": {"TEAM": "core"},
        "setup": "python3 ~/server.py --port 8111 > /dev/null 2>&1",
        "review": {"agent": "judge", "prompt": {"file": "review.md"}}, "fix": 0,
    }});
    nodes["limited"] = json!({"agent": "limited", "prompt": "Never stop at 2."});
    for name in ["broken", "spoiled"] {
        nodes[name] = json!({"agent": name, "prompt": "Never stop."});
    }
    let plan = json!({"version": 2, "source": "app", "params": {"who": "you"}, "agents": agents, "nodes": nodes});
    let run = local.run_with(&plan.to_string(), &["--image", &agents_image()]);
    let nodes = &run.fails()["nodes"];

    assert_eq!(nodes["work"]["status"], "done", "{}", run.log("work"));
    assert_has(&run.get("work", "mission"), "# Task\n\nLook it up.\nThen stop, you.\n");
    assert_has(&run.get("work", "review/mission"), "# What to look for\n\nBe strict.\n");
    let bodies: Vec<_> = model.asked().iter().map(|asked| asked.body.to_string()).collect();
    let sent = |words: &str| bodies.iter().filter(|body| body.contains(words)).cloned().collect::<Vec<_>>();
    let [worker, judge] = ["Your role is explore", "Your role is review"].map(|role| sent(role).concat());
    for given in ["FROM_HOME", "FROM_ARGS", "local got ${TEAM} it's, a'b and core in /baton/"] {
        assert!(worker.contains(given) && judge.contains(given), "{given}\n{}", run.log("work"));
    }
    for given in ["FROM_WORK", "core in /baton/workspace", "remote got Bearer core"] {
        assert!(worker.contains(given) && !judge.contains(given), "{given}\n{}", run.log("work"));
    }
    assert!(kind != "codex" || judge.contains("The workspace is /baton/workspace,"));
    let warning = "the agent `coder` does not get the MCP servers of .mcp.json: tracker;";
    assert_has(&run.log("work"), warning);
    local.write("again.json", plan.to_string());
    local.baton(&["validate", "again.json"]).ok().says(warning.trim_end_matches(';'));

    assert_eq!(["limited", "broken", "spoiled"].map(|node| run.code(node)), ["agent_failed"; 3]);
    assert_has(text(&nodes["limited"]["error"]["message"]), "`max_turns` of 2");
    assert_eq!(sent("Never stop at 2.").len(), 2);
    assert_has(&run.log("broken"), "MCP server docs: ls: ");
    assert_has(&format!("{}{}", nodes["spoiled"]["error"], run.log("spoiled")), refusal);
    run.verify();
    let second_verifier = repository("tests/verify_bundle.py").display().to_string();
    local.program(python(), &[&second_verifier, &run.export(), &local.key()]).run().ok();
    local
        .baton(&["audit", &run.export()])
        .says("at most 4 turns")
        .says("MCP servers docs, wiki, home home with 3 files");
}

#[test]
fn claude_code_works_and_judges_as_a_team_configured_it() {
    require!(docker, agents, python);
    let spoiled = (json!(["--disallowedTools", "mcp__baton"]), "lacks the tool `handoff_submit`");
    a_teams_configuration_is_honoured("claude-code", json!(["--append-system-prompt", "FROM_ARGS"]), spoiled);
}

#[test]
fn codex_works_and_judges_as_a_team_configured_it() {
    require!(docker, agents, python);
    let spoiled = (json!(["-c", "model_reasoning_efort=high"]), "unknown configuration field");
    a_teams_configuration_is_honoured("codex", json!(["-c", "developer_instructions=FROM_ARGS"]), spoiled);
}

#[test]
fn the_gateway_counts_a_commands_answered_turns_and_a_reviewer_has_its_own() {
    let model = Model::start(|asked| match asked.body["model"].as_str() {
        Some("down") => Answer::Refuse(500, "x: y"),
        _ => Answer::Say("again"),
    });
    let local = on_host(model.setup());
    let agents = json!({
        "exact": {"kind": "command", "max_turns": 2, "run": ([ask("down"), ask("m"), ask("m")].join("; "))},
        "endless": {"kind": "command", "max_turns": 3, "run": looping("m")},
    });
    let nodes = json!({"reviewed": {"agent": "exact", "review": {"agent": "endless"}}});
    let run = local.run(&json!({"agents": agents, "nodes": nodes}).to_string());
    let node = &run.reaches("waiting")["nodes"]["reviewed"];
    assert_eq!((text(&node["gate"]), model.asked().len()), ("review_failed", 1 + 2 + 3));
    assert_has(text(&node["fix_prompt"]), "`max_turns` of 3");
}

#[test]
fn a_rerun_reuses_a_result_only_with_the_same_home_and_the_same_words() {
    let local = on_host(Setup::new());
    let run = format!("cat ~/.tool/rules \"$BATON_MISSION\" > \"$BATON_OUTPUTS/seen\"; {}", hand(json!({})));
    let agents = json!({"bot": {"kind": "command", "run": run, "home": {"file": "home"}}});
    let plan = json!({"version": 2, "agents": agents, "nodes": {"a": {"agent": "bot", "prompt": {"file": "task.md"}}}});
    local.write("team.json", plan.to_string());
    local.write("home/.tool/rules", "old\n");
    local.write("task.md", "Do it.\n");
    local.run_file("team.json", &[]).succeeds();
    for (file, content, is_reused, seen) in [
        ("task.md", "\u{feff}Do it.\r\n", true, "old\nDo it.\n"),
        ("home/.tool/rules", "new\n", false, "new\nDo it.\n"),
        ("task.md", "Do more.\n", false, "new\nDo more.\n"),
    ] {
        local.write(file, content);
        let rerun = local.attach(text(&local.json(&["rerun", "last", "--plan", "team.json"])["id"]));
        assert_eq!((rerun.node("a")["reused_from"].is_string(), &*rerun.get("a", "outputs/seen")), (is_reused, seen));
        rerun.verify();
    }
}
