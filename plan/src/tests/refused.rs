//! Each mistake gives one error, on its line.

use super::*;

/// Nodes of each kind for a case to refer to. The case's own node starts on line 9.
const OTHERS: &str = "source: .
params: {p: v, blank: ''}
agents: {bot: {kind: codex}}
nodes:
  build: {run: make}
  think: {agent: bot, prompt: Think}
  look: {read: {connector: c, calls: {e: {tool: t}}}}
  it:
";

/// Each case is one more key for a node that has the key `first`, and words of the error that it earns.
#[track_caller]
fn assert_keys_refused(first: &str, cases: &[(&str, &'static str)]) {
    assert_all_refused(cases.iter().map(|(key, words)| (format!("{OTHERS}    {first}\n    {key}\n"), 10, *words)));
}

#[test]
fn text_that_is_not_one_plain_document() {
    assert_all_refused([
        ("", 1, "the plan is empty"),
        ("# nothing\n---\n", 1, "the plan is empty"),
        ("name: x\nnodes: {}", 2, "the plan is empty"),
        ("name: x", 1, "lacks the key `nodes`"),
        ("- a", 1, "expected a mapping, found a list"),
        ("nodes:\n  a: {run: x}\n  a: {run: y}", 3, "duplicate key `a` (see line 2)"),
        ("{\"nodes\": {\"a\": {\"run\": \"x\",\n\"run\": \"y\"}}}", 2, "duplicate key `run`"),
        ("nodes:\n  a: {run: !!str x}", 2, "tags such as `!!str`"),
        ("nodes:\n  a: !include\n    run: x", 2, "tags such as `!include`"),
        ("nodes:\n  a:\n    run: ! grep x y", 3, "starts with `!` in quotes"),
        ("nodes: {a: {run: x}}\n---\nnodes: {}", 2, "a second YAML document"),
        ("name:\u{a0}x\nnodes: {}", 2, "line 1 has a no-break space"),
        ("nodes:\n  a: {run: x, \u{a0}pool: p}", 2, "no-break space"),
        ("// about\nnodes: {}", 2, "line 1 starts with `//`"),
        ("```yaml\nnodes: {}\n```", 1, "Markdown fence"),
        ("nodes:\n\ta: {run: x}", 2, "tab"),
        ("nodes:\n  a:\n    run: echo a: b", 3, "in quotes"),
        ("nodes:\n  a:\n    run: \"x\\0\"", 3, "NUL"),
        ("nodes:\n  a: {run: x}\n\0b: c", 3, "NUL"),
        ("nodes:\n  a: {run: x, writes: [*.rs]}", 2, "starts with `*` in quotes"),
        ("nodes: &all\n  a: *all", 2, "inside the value that it names"),
        ("nodes:\n  a: {run: x, <<: y}", 2, "`<<` takes a mapping"),
        ("nodes:\n  a:\n    run: {{ params.x }}", 3, "starts with `{{` in quotes"),
    ]);
    assert_refused(b"nodes:\n  a: {run: caf\xe9}", &Options::default(), 2, "not valid UTF-8");
    assert_refused(b"\xff\xfea\0\n\0\0\xd8", &Options::default(), 2, "not valid UTF-16");
    assert_refused(b"n\0o\0", &Options::default(), 1, "UTF-16");
}

#[test]
fn keys_of_the_plan() {
    let cases = [
        ("version: 3\nnovelty: 1", "version 3 is unsupported"),
        ("version: one", "not a version"),
        ("defualts: {}", "unknown key `defualts` in `plan` (did you mean `defaults`?)"),
        ("defaults: {keep: [a]}", "unknown key `keep` in `defaults` (use one of: fix, setup,"),
        ("defaults: {restore: [b]}", "unknown node `b`"),
        ("defaults: {restore: [a]}", "`a` keeps nothing"),
        ("defaults: {cpus: 2}", "`a` has no image"),
        ("name: \"a\\nb\"", "not a line of text"),
        ("source: {git: --upload-pack=x}", "does not start with `-`"),
        ("source: {rev: main}", "lacks the key `git`"),
        ("source: {path: ., rev: main}", "has no `rev`"),
        ("source: {git: x, path: ../y}", "a folder inside the repository"),
        ("source: {path: ., history: 0}", "from 1 to"),
        ("source: {git: x, history: true}", "`all`"),
        ("source: {git: x, rev: '{{ params.r }}'}", "unknown template variable"),
        ("params: {a.b: x}", "not a parameter's name"),
        ("params: {p: [x]}", "expected text or null"),
        ("params: {p: '{{ run.id }}'}", "is not filled here"),
        ("params: {p: null}", "`p` is required (pass --param p=VALUE)"),
        ("params: {dry-run: a, DRY_RUN: b}", "both $BATON_PARAM_DRY_RUN"),
        ("budget: {}", "needs `usd` or `tokens`"),
        ("budget: {usd: 0}", "not an amount of dollars"),
        ("budget: {usd: 0.0000001}", "not an amount of dollars"),
        ("budget: {tokens: 1e99}", "not a number of tokens"),
        ("budget: {tokens: 1.5}", "not a number of tokens"),
        ("budget: {tokens: 100.000}", "not a number of tokens"),
        ("agents: {x: {kind: claude}}", "use claude-code or codex or command"),
        ("agents: {x: {kind: command}}", "needs `run`"),
        ("agents: {x: {kind: codex, run: y}}", "`run` means nothing"),
        ("agents: {x: {kind: codex, model: --flag}}", "not starting with `-`"),
    ];
    assert_all_refused(cases.map(|(key, words)| (format!("nodes: {{a: {{run: x}}}}\n{key}"), 2, words)));
}

#[test]
fn values_from_the_command_line() {
    let text = "nodes: {a: {run: x}}\nparams: {style: a}";
    assert_refused(
        text,
        &with_params(&[("stlye", "b")]),
        2,
        "--param `stlye` is not among the plan's `params` (did you",
    );
    assert_refused(text, &with_params(&[("style", "a\0")]), 2, "NUL");
    assert_refused(text, &Options { image: Some("a b".into()), ..Options::default() }, 1, "--image: `a b`");
}

#[test]
fn keys_of_a_run_node() {
    assert_keys_refused(
        "run: x",
        &[
            ("timout: 1m", "did you mean `timeout`?"),
            ("depends-on: [build]", "did you mean `depends_on`?"),
            ("max_parallel: 1", "`max_parallel` means nothing without `for_each`"),
            ("max_failures: 1", "`max_failures` means nothing without `for_each`"),
            ("merge: [build]", "has both `run` and `merge`"),
            ("agent: bot", "has both `run` and `agent`"),
            ("prompt: x", "`prompt` means nothing on `run` nodes"),
            ("fix: 2", "`fix` means nothing"),
            ("budget: {usd: 1}", "`budget` means nothing"),
            ("verify: {from: agent}", "`from: agent` means nothing"),
            ("verify:", "found nothing"),
            ("verify: ''", "the command is empty"),
            ("verify: {timeout: 1m}", "exactly one of `run` and `from`"),
            ("setup: []", "the command is empty"),
            ("setup: echo {{ params.dry-run }}", "read \"$BATON_PARAM_DRY_RUN\""),
            ("setup: [echo, '{{{run.id}}}']", "pass the value through `env`"),
            ("verify: echo {{ item }}", "is not filled here"),
            ("depends_on: build", "write a list as [a, b]"),
            ("depends_on: [biuld]", "unknown node `biuld` (did you mean `build`?)"),
            ("needs: [it]", "cycle: it -> it"),
            ("needs: {a: build}", "names no product"),
            ("needs: {a: build.handoff}", "the `run` node `build` has no handoff"),
            ("needs: {a: think.evidence}", "has no evidence"),
            ("needs: {a: look.patch}", "has no patch"),
            ("needs: {a: look.outputs/x}", "has no outputs/x"),
            ("needs: {a: build.outputs/../x}", "not a valid relative path"),
            ("needs: {../a: build.log}", "not a valid relative path"),
            ("needs: {a: build.log, a-b: build.log, a/b/c: build.log}", "`a/b/c` lies inside `a`"),
            ("needs: {a: build.log, ./a: build.patch}", "has `a` twice"),
            ("needs: {a: {from: build, select: {kind: output}}}", "`select` has a `path` if"),
            ("needs: {a: {from: build, select: {kind: log, path: x}}}", "`select` has a `path` if"),
            ("base: look", "has no tree"),
            ("restore: [build]", "`build` keeps nothing"),
            ("keep: [/opt]", "not a valid relative path"),
            ("keep: ['*.o']", "not globs"),
            ("keep: [.git/hooks]", "`.git`"),
            ("keep: [a, a/b]", "lies inside"),
            ("env: {A-B: x}", "not a variable's name"),
            ("env: {1A: x}", "not a variable's name"),
            ("env: {BATON_INPUTS: x}", "`BATON_`"),
            ("env: {A: '{{ params.q }}'}", "unknown template variable `{{ params.q }}`"),
            ("env: {A: '{{ home }}'}", "for two braces"),
            ("env: {A: '{{ item }}'}", "needs `for_each`"),
            ("env: {A: '{{ params.p }'}", "not closed"),
            ("locks: ['{{ params.blank }}']", "not empty"),
            ("writes: ['src/[a']", "not a valid entry of `writes`"),
            ("writes: [../x]", "inside the workspace"),
            ("writes: ['src/{{ params.blank }}']", "an empty value"),
            ("timeout: 30", "a number with a unit"),
            ("timeout: 0s", "not a duration"),
            ("timeout: 1M", "the limit of 30d"),
            ("retries: -1", "not a count"),
            ("retries: 101", "the limit of 100"),
            ("retries: {backoff: 1s}", "lacks the key `count`"),
            ("retries: {count: 1, backoff: 2s, max_backoff: 1s}", "shorter than `backoff`"),
            ("cpus: 0", "not a number of CPUs"),
            ("cpus: 1,5", "not a number of CPUs"),
            ("memory: 512", "not a size"),
            ("memory: 2 gigs", "not a size"),
            ("memory: 8MiB\n    image: a", "at least 16MiB"),
            ("user: 'a:b:c'", "not a user"),
            ("user: 99999999999", "not a user"),
            ("cpus: 2", "`cpus` applies to a container, and `it` has no image"),
            ("memory: 1g", "`memory` applies to a container"),
            ("user: me", "`user` applies to a container"),
            ("image: My/Image", "not an image"),
            ("image: 'a:{{ params.blank }}'", "`a:` is not an image"),
            ("image: 'a:{{ run.id }}'", "params only"),
            ("pool: a.b", "not a valid pool name"),
            ("secrets: [a-b]", "not a variable's name"),
            ("network: ['https://a.example']", "not a host"),
            ("network: ['*']", "not a host"),
            ("network: ['a.example:65536']", "not a host"),
        ],
    );
    assert_all_refused([
        ("nodes:\n  a: {timeout: 1m}", 2, "`a` has nothing to do"),
        ("nodes:\n  a.b: {run: x}", 2, "not a valid node name"),
        ("nodes:\n  a:\n    run: x\n    env: {T: x}\n    secrets: [T]", 5, "both `env` and `secrets`"),
    ]);
}

#[test]
fn keys_of_an_agent_node() {
    assert_keys_refused(
        "agent: bot",
        &[
            ("role: boss", "use explore or implement or verify or fix"),
            ("prompt: Use {{ params.pp }}", "did you mean `p`?"),
            ("fix: always", "not `ask` or a number of rounds"),
            ("verify: {from: plan}", "use agent"),
        ],
    );
    assert_keys_refused(
        "<<: {agent: bot, prompt: x}",
        &[
            ("agent: bott", "did you mean `bot`?"),
            ("review: {agent: critic}", "`critic` is not among"),
            ("review: {agent: bot, prompt: '{{ x }}'}", "unknown template variable"),
            ("consumes: [{path: ../x}]", "`path` must be relative"),
            ("consumes: [{path: x, rev: HEAD~1}]", "`rev` must be a plain"),
            ("verify: {from: agent, run: x}", "exactly one of"),
        ],
    );
    assert_all_refused([(format!("{OTHERS}    agent: bot"), 9, "told nothing to do")]);
}

#[test]
fn keys_of_read_and_effect_nodes() {
    assert_keys_refused(
        "read: {connector: c, calls: {e: {tool: t}}}",
        &[
            ("image: x", "`image` means nothing on `read` nodes"),
            ("base: build", "`base` means nothing"),
            ("needs: {a: build.log}", "use `depends_on`"),
        ],
    );
    assert_keys_refused(
        "timeout: 1m",
        &[
            ("read: {connector: c, calls: {}}", "`calls` is empty"),
            ("read: {connector: c, calls: {e: {tool: t, args: {a: [{b: '{{ x }}'}]}}}}", "unknown template variable"),
            ("read: {connector: c, calls: {e: {tool: t, args: {'{{ params.p }}': 1}}}}", "is not filled here"),
            ("read: {connector: c, calls: {e: {tool: t, args: {a: 123456789012345678901}}}}", "would lose digits"),
            ("effect: {connector: c}", "exactly one of `append`, `push` and `comment`"),
            ("effect: {connector: c, append: think.handoff}", "`append` needs `target`"),
            ("effect: {connector: c, append: think.log, target: t}", "write think.handoff"),
            ("effect: {connector: c, append: build.handoff, target: t}", "has no handoff"),
            ("effect: {connector: c, append: think.handoff, target: ''}", "not valid as a target"),
            ("effect: {connector: c, append: think.handoff, target: t, branch: b}", "`branch` means nothing"),
            ("effect: {connector: c, push: build, branch: b}", "`push` needs `message`"),
            ("effect: {connector: c, push: look, branch: b, message: m}", "has no tree"),
            ("effect: {connector: c, push: build, branch: a..b, message: m}", "not valid as a branch"),
            ("effect: {connector: c, push: build, branch: refs/tags/v, message: m}", "not valid as a branch"),
            ("effect: {connector: c, push: build, branch: b, message: ''}", "not valid as a commit message"),
        ],
    );
}

#[test]
fn a_cycle_through_any_kind_of_reference_shows_its_path() {
    let text = "nodes:
  first: {run: x, depends_on: [a]}
  a: {run: x, base: b}
  b: {run: x, restore: [c]}
  c: {run: x, keep: [k], needs: {p: a.patch}}";
    assert_refused(text, &Options::default(), 5, "cycle: a -> b -> c -> a");
}

#[test]
fn errors_come_together_in_order_and_cannot_act_on_a_terminal() {
    let found = errors("nodes:\n  é: {run: x, timeout: 1}\n  b: {run: x, \"\\e[2J\": 1}\nnmae: x", &Options::default());
    let places: Vec<_> = found.iter().map(|error| (error.line, error.column)).collect();
    assert_eq!(places, [(2, 15), (3, 15), (4, 1)]);
    assert_eq!(found[1].message, "unknown key `\\u{1b}[2J` in `b`");
}

#[test]
fn what_would_have_no_effect_earns_a_warning() {
    let bot = "agents: {bot: {kind: codex}}";
    let cases = [
        (format!("{bot}\nnodes:\n  a: {{agent: bot, role: implement}}"), 3, "can never close"),
        (format!("{bot}\nnodes:\n  a: {{agent: bot, role: fix}}"), 3, "can never close"),
        (format!("nodes: {{a: {{run: x}}}}\n{bot}"), 2, "no node uses the agent `bot`"),
        ("nodes: {a: {run: x}}\nbudget: {usd: 1}".into(), 2, "no agent to apply to"),
        ("nodes: {a: {run: x}}\ndefaults: {budget: {tokens: 1}}".into(), 2, "no agent to apply to"),
        ("nodes: {a: {run: x}}\ndefaults: {verify: {from: agent}}".into(), 2, "applies to no node"),
        ("nodes:\n  a: {run: x, network: [a.example]}".into(), 2, "does not confine"),
        (
            "nodes:\n  a: {run: x}\n  b: {effect: {connector: c, push: a, branch: b, message: m}}".into(),
            3,
            "no `source`",
        ),
        (format!("{OTHERS}    effect: {{connector: c, append: think.handoff, target: t}}"), 9, "needs no evidence"),
    ];
    for (text, line, words) in cases {
        assert_eq!(mismatch(&warnings(&format!("{text}\nversion: 1")), line, words), None);
    }
    let options = Options { image: Some("b".into()), ..Options::default() };
    let warnings = parse(b"version: 2\nnodes: {a: {run: x, image: a}}", &options).unwrap().warnings;
    assert_eq!(mismatch(&warnings, 1, "--image applies to no node"), None);
}
