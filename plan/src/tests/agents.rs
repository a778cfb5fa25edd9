//! The keys of an agent, and prompts in files.

use std::collections::BTreeMap;

use baton_proto::{Blob, File, Version};

use super::*;

fn with_agent(keys: &str) -> String {
    format!("version: 1\nagents:\n  bot: {{{keys}}}\nnodes: {{a: {{agent: bot, prompt: p}}}}")
}

/// A path with a `/` is a file in a folder.
fn bringing(contents: &[(&str, &[u8])]) -> Options {
    let mut files = BTreeMap::new();
    for (path, content) in contents {
        let file = File { blob: Blob::of(content), executable: false };
        let sealed = match path.split_once('/') {
            Some((folder, rest)) => (folder.to_owned(), PlanFile::Folder([(rest.parse().unwrap(), file)].into())),
            None => (path.to_string(), PlanFile::File(file)),
        };
        files.insert(sealed.0, sealed.1);
    }
    let texts = contents.iter().map(|(_, content)| (Blob::of(content), content.to_vec())).collect();
    Options { files: Some(files), texts: Some(texts), ..Options::default() }
}

#[test]
fn each_key_needs_a_task_of_version_2() {
    assert_eq!(node(&plan(&with_agent("kind: codex, args: [], mcp: {}")), "a").least_version(), Version::V1);
    for keys in ["max_turns: 1", "args: [--trust]", "mcp: {d: {command: d}}", "home: {file: h}"] {
        let plan = plan(&with_agent(&format!("kind: codex, {keys}")));
        assert_eq!(node(&plan, "a").least_version(), Version::V2, "{keys}");
    }
}

#[test]
fn what_a_program_cannot_honour_or_would_undo_the_wiring_is_refused() {
    let cases = [
        ("command, run: x, args: [-x]", "cannot pass `args`"),
        ("command, run: x, mcp: {d: {command: d}}", "cannot pass `mcp`"),
        ("codex, max_turns: 0", "a number of turns"),
        ("codex, mcp: {baton: {command: d}}", "takes the handoff"),
        ("codex, mcp: {a.b: {command: d}}", "a server's name"),
        ("codex, mcp: {d: {}}", "exactly one of"),
        ("codex, mcp: {d: {command: d, token: T}}", "`token` means nothing"),
        ("codex, mcp: {d: {command: d, env: {A: '${B}'}}}", "is not filled"),
        ("codex, mcp: {d: {url: 'https://me:word@a.example'}}", "no password"),
        ("claude-code, args: [update]", "it takes flags"),
        ("claude-code, args: [--output-format=text]", "`--output-format`"),
        ("claude-code, args: [--effort, low, --settings, s.json]", "`--settings`"),
        ("claude-code, args: [--max-turns, 3]", "`max_turns`"),
        ("claude-code, args: [-pc]", "`-p`"),
        ("claude-code, args: [--bare], home: {file: h}", "skip the agent's `home`"),
        ("codex, args: [-mgpt]", "`model`"),
        ("codex, args: [--trust, --]", "`--`"),
        ("codex, args: [-c, ' model_provider = x']", "the gateway"),
        ("codex, args: [--config=model_providers.baton.base_url=x]", "the gateway"),
        ("codex, args: ['-cmcp_servers={}']", "`mcp`"),
        ("codex, args: [-c, mcp_servers.baton.enabled=false]", "`mcp`"),
        ("codex, args: [-c, mcp_servers.d.required=false], mcp: {d: {command: d}}", "`mcp`"),
        ("codex, args: [--enable, apps]", "Baton sets it"),
    ];
    assert_all_refused(cases.map(|(keys, words)| (with_agent(&format!("kind: {keys}")), 3, words)));
    plan(&with_agent("kind: codex, args: [-c, model_reasoning_effort=high, -c, mcp_servers.d.tool_timeout_sec=9]"));
    plan(&with_agent("kind: claude-code, args: [--append-system-prompt, '- Be brief.', --bare]"));
}

#[test]
fn a_home_is_refused_for_what_would_leak_be_ignored_or_undo_the_wiring() {
    let plan = |kind: &str| with_agent(&format!("kind: {kind}, home: {{file: h}}"));
    for (kind, path, content, words) in [
        ("codex", "h", "", "`home` is a folder"),
        ("claude-code", "h/.codex/auth.json", "{}", "holds a key"),
        ("claude-code", "h/.claude.json", "{}", "would not read"),
        ("claude-code", "h/.claude/settings.json", "{\"model\": 1,}", "trailing comma"),
        ("claude-code", "h/.claude/settings.json", r#"{"env": {"ANTHROPIC_BASE_URL": "x"}}"#, "env.ANTHROPIC_BASE_URL"),
        ("claude-code", "h/.claude/settings.json", r#"{"apiKeyHelper": "x"}"#, "apiKeyHelper"),
        ("codex", "h/.codex/config.toml", "model = ", "cannot be read"),
        ("codex", "h/.codex/config.toml", "\u{feff}model_provider = 'x'\r\n", "`model_provider`"),
        ("codex", "h/.codex/config.toml", "[mcp_servers.baton]\nenabled = false", "`mcp_servers.baton`"),
    ] {
        assert_refused(plan(kind), &bringing(&[(path, content.as_bytes())]), 3, words);
    }
    let misplaced = parse(plan("claude-code").as_bytes(), &bringing(&[("h/CLAUDE.md", b"x")])).unwrap();
    assert_eq!(mismatch(&misplaced.warnings, 3, "move it into .claude/"), None);

    let hidden = plan("codex").replace("prompt: p", "prompt: p, verify: {run: t, hidden: true, needs: {t: {file: t}}}");
    assert_refused(hidden, &bringing(&[("h/copy", b"test"), ("t", b"test")]), 3, "a file of a hidden check");
}

const PROMPTED: &str = "version: 2\nparams: {who: you}\nagents: {bot: {kind: codex}}\nnodes:\n  \
                        a: {agent: bot, prompt: {file: p}, review: {agent: bot, prompt: {file: p}}}";

#[test]
fn a_prompt_in_a_file_gives_the_plan_that_its_text_would_however_it_was_saved() {
    let inline = plan(&PROMPTED.replace("{file: p}", r#""é\n{{ params.who }}\n""#));
    let windows = "\u{feff}é\r\n{{ params.who }}\r\n";
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in ["é\n{{ params.who }}\n".as_bytes(), windows.as_bytes(), &wide] {
        let options = bringing(&[("p", content)]);
        let parsed = parse(PROMPTED.as_bytes(), &options).unwrap();
        assert_eq!(parsed.plan, inline);
        assert_eq!(parsed.texts(options.files.as_ref().unwrap()), Some([Blob::of(content)].into()));
    }
}

#[test]
fn a_file_that_is_no_prompt_is_refused() {
    let plan = PROMPTED.replace(", review: {agent: bot, prompt: {file: p}}", "");
    let long = vec![b'x'; (256 << 10) + 1];
    for (path, content, words) in [
        ("p", &b"\xef\xbb\xbf \r\n"[..], "it is empty"),
        ("p", b"a\ncaf\xe9", "line 2 is not valid UTF-8"),
        ("p", b"a\0b\0", "it is not text"),
        ("p", b"{{ params.what }}", "unknown template variable"),
        ("p", &long, "longer than the limit"),
        ("p/task.md", b"x", "a prompt is one file"),
    ] {
        assert_refused(&plan, &bringing(&[(path, content)]), 5, words);
    }
    assert_refused(&plan, &bringing(&[]), 5, "does not bring");
}
