//! What valid plans resolve to.

use serde_json::json;

use super::*;

const PIPELINE: &str = r#"version: 1
name: café
source: {git: ../app, rev: 1.10}
params: {style: brief}
defaults: {image: my/toolchain, timeout: 30m, restore: [deps]}
budget: {usd: 20.5}
agents:
  coder: {kind: claude-code, model: m-1}
nodes:
  deps:
    run: |
      npm ci
      npm ls
    network: [Mirror.example.com]
    secrets: [NPM_TOKEN]
    keep: [node_modules/]
  tidy:
    agent: coder
    role: implement
    prompt: Make it {{ params.style }}.
    consumes: [{path: README.md, rev: 0012345}]
    writes: [src]
    verify: npm test
    review: {agent: coder, prompt: Be strict.}
    fix: 2
    budget: {tokens: 5000}
  notes:
    needs:
      patch: {from: tidy, select: {kind: patch}}
      more/list: deps.outputs/a.b/c.txt
    run: [git, apply, inputs/patch]
    cpus: 0.5
    memory: 1.5GiB
    user: 1000:1000
    retries: 2
  ship:
    needs: [notes]
    effect: {connector: origin, push: tidy, branch: "baton/{{ run.id }}", message: Tidy up}
"#;

#[test]
fn a_pipeline_resolves_with_its_defaults() {
    let ParsedPlan { plan, source, warnings, .. } =
        parse(PIPELINE.as_bytes(), &with_params(&[("style", "plain")])).unwrap();
    assert_eq!(warnings, []);
    let spec = SourceSpec::Git { url: "../app".into(), rev: Some("1.10".into()), folder: None };
    assert_eq!(source, Some(PlanSource { spec, history: None, at: Position { line: 3, column: 1 } }));
    let coder = json!({"name": "coder", "program": {"kind": "claude-code"}, "model": "m-1"});
    let expected = json!({
        "version": 1, "name": "café", "params": {"style": "plain"}, "budget": {"micro_usd": 20_500_000},
        "nodes": {
            "deps": {
                "work": {"run": "npm ci\nnpm ls\n"}, "keep": ["node_modules"], "secrets": ["NPM_TOKEN"],
                "network": ["mirror.example.com"], "image": "my/toolchain", "timeout_ms": 1_800_000, "pool": "default",
            },
            "tidy": {
                "work": {"agent": {
                    "agent": coder, "role": "implement", "prompt": "Make it {{ params.style }}.", "fix": {"rounds": 2},
                    "consumes": [{"path": "README.md", "rev": "0012345"}],
                    "review": {"agent": coder, "prompt": "Be strict."},
                }},
                "verify": {"run": "npm test", "image": "my/toolchain", "timeout_ms": 1_800_000},
                "restore": ["deps"], "writes": ["src"], "budget": {"tokens": 5000},
                "image": "my/toolchain", "timeout_ms": 1_800_000, "pool": "default",
            },
            "notes": {
                "work": {"run": ["git", "apply", "inputs/patch"]},
                "needs": {
                    "patch": {"from": "tidy", "select": {"kind": "patch"}},
                    "more/list": {"from": "deps", "select": {"kind": "output", "path": "a.b/c.txt"}},
                },
                "retries": {"count": 2, "backoff_ms": 1000, "max_backoff_ms": 60_000},
                "restore": ["deps"], "millicpus": 500, "memory_bytes": 3u64 << 29, "user": "1000:1000",
                "image": "my/toolchain", "timeout_ms": 1_800_000, "pool": "default",
            },
            "ship": {
                "work": {"effect": {
                    "connector": "origin",
                    "action": {"kind": "push", "branch": "baton/{{ run.id }}", "message": "Tidy up"},
                }},
                "base": "tidy", "depends_on": ["notes"], "timeout_ms": 1_800_000, "pool": "default",
            },
        },
    });
    assert_eq!(serde_json::to_value(&plan).unwrap(), expected);
    assert_eq!(serde_json::from_str::<Plan>(&baton_proto::to_json(&plan)).unwrap(), plan);
}

#[test]
fn an_append_takes_its_proposers_handoff_evidence_and_prompt() {
    let text = r#"
params: {urn: null, task: }
agents: {analyst: {kind: command, run: ./analyse}}
nodes:
  write:
    effect: {connector: catalogue, append: propose.handoff, target: "{{ params.urn }}"}
  facts:
    read:
      connector: catalogue
      calls:
        entity: {tool: get, args: {urn: "{{ params.urn }}", more: [1, 1.5, true, null, "2", 007, no, {a: b}]}}
  propose: {agent: analyst, role: explore, needs: {facts: facts.evidence, log: facts.log}, prompt: "{{ params.task }}"}
"#;
    assert_eq!(errors(text, &Options::default()).len(), 2);
    assert_eq!(errors(text, &Options { allow_missing_params: true, ..Options::default() }), []);
    let plan = parse(text.as_bytes(), &with_params(&[("urn", "u"), ("task", "t")])).unwrap().plan;
    let write = resolved(&plan, "write");
    let needs = json!({
        "handoff": {"from": "propose", "select": {"kind": "handoff"}},
        "evidence/facts": {"from": "facts", "select": {"kind": "evidence"}},
    });
    assert_eq!(write["needs"], needs);
    assert_eq!(write["work"]["effect"]["action"]["task"], "{{ params.task }}");
    let args = json!({"urn": "{{ params.urn }}", "more": [1, 1.5, true, null, "2", "007", "no", {"a": "b"}]});
    assert_eq!(resolved(&plan, "facts")["work"]["read"]["calls"]["entity"]["args"], args);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{PIPELINE}").encode_utf16().flat_map(unit).collect();
    let forms: [Vec<u8>; 7] = [
        format!("\u{feff}{PIPELINE}").into(),
        PIPELINE.replace('\n', "\r\n").into(),
        PIPELINE.replace('\n', "\r").into(),
        PIPELINE.trim_end().into(),
        format!("---\n{PIPELINE}...\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for bytes in forms {
        assert_eq!(parse(&bytes, &Options::default()).unwrap().plan, plan(PIPELINE));
    }
    let json = "{\n\t\"nodes\":{\n\t\t\"a\":\t{\"run\":\"\\u00e9 \\ud83d\\ude00 a\\/b\",\"retries\":1}\n\t}\n}";
    assert_eq!(plan(json), plan("nodes: {a: {run: é 😀 a/b, retries: 1}}"));
}

#[test]
fn scalars_keep_their_spelling_and_other_tools_their_braces() {
    let plan = plan(
        "params: {v: 1.10}
nodes:
  007: {run: true, env: {A: no, B: 0x10, C: 1e3, D: 'null', NULL: ''}}
  null: {run: \"docker inspect -f '{{ .Id }} {{ items }}'\", needs: [007]}",
    );
    assert_eq!(plan.params["v"], "1.10");
    assert_eq!(resolved(&plan, "007")["work"]["run"], "true");
    assert_eq!(resolved(&plan, "007")["env"], json!({"A": "no", "B": "0x10", "C": "1e3", "D": "null", "NULL": ""}));
    assert_eq!(resolved(&plan, "null")["work"]["run"], "docker inspect -f '{{ .Id }} {{ items }}'");
}

#[test]
fn numbers_are_exact_in_any_of_jsons_spellings() {
    let plan = plan("budget: {usd: 7e-05, tokens: 1.5e6}\nnodes: {a: {run: x, image: i, cpus: 5E-01, retries: 2.0}}");
    assert_eq!(json!(plan.budget), json!({"micro_usd": 70, "tokens": 1_500_000}));
    assert_eq!((node(&plan, "a").millicpus, node(&plan, "a").retries.unwrap().count), (Some(500), 2));
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_over_later() {
    let plan = plan(
        "nodes:
  a: &a {run: a, pool: a}
  b: &b {run: b, pool: b, timeout: 1s}
  c: {run: c, <<: [*a, *b]}
  d: *b",
    );
    assert_eq!(resolved(&plan, "c"), json!({"work": {"run": "c"}, "pool": "a", "timeout_ms": 1000}));
    assert_eq!(node(&plan, "d"), node(&plan, "b"));
}

#[test]
fn a_node_merges_replaces_or_sets_aside_the_defaults() {
    let text = "
params: {tag: '3.12'}
defaults: {image: one, cpus: 2, env: {A: a, B: b}, verify: check, retries: 3, writes: [src]}
nodes:
  plain: {run: x, env: {B: null, C: c}}
  own: {run: x, image: 'localhost:5000/py:{{ params.tag }}', writes: [], verify: {run: y, image: v, timeout: 2s}}
  bare: {run: x, image: null, env: null, verify: null, retries: 0, writes: null}";
    let options = Options { name: "file".into(), image: Some("two".into()), ..Options::default() };
    let plan = parse(text.as_bytes(), &options).unwrap().plan;
    assert_eq!(plan.name, "file");
    let (plain, own) = (resolved(&plan, "plain"), resolved(&plan, "own"));
    assert_eq!((&plain["image"], &plain["verify"]["image"]), (&json!("two"), &json!("two")));
    assert_eq!((&plain["env"], &plain["millicpus"]), (&json!({"A": "a", "C": "c"}), &json!(2000)));
    assert_eq!((&own["image"], &own["writes"]), (&json!("localhost:5000/py:3.12"), &json!([])));
    assert_eq!(own["verify"], json!({"run": "y", "image": "v", "timeout_ms": 2000}));
    assert_eq!(*node(&plan, "bare"), Node::new(Work::Run(Command::Script("x".into()))));
}

#[test]
fn a_default_restore_never_makes_a_cycle() {
    let plan = plan(
        "defaults: {restore: [npm, pip]}
nodes:
  fetch: {run: x}
  npm: {run: x, keep: [a], depends_on: [fetch]}
  pip: {run: x, keep: [b]}
  test: {run: x}
  lint: {run: x, restore: []}",
    );
    let restores: Vec<_> = plan.nodes.values().map(|node| &node.restore).collect();
    assert_eq!(json!(restores), json!([[], [], ["npm"], ["npm", "pip"], []]));
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_damaged_plan_is_read_or_refused_with_a_reason(
        edits in proptest::collection::vec((0..PIPELINE.len(), proptest::sample::select(&b"\n\t :,-#&*!{}[]\"\\x0\xc3"[..])), 1..4),
    ) {
        let mut bytes = PIPELINE.as_bytes().to_vec();
        for (index, byte) in edits {
            bytes[index] = byte;
        }
        match parse(&bytes, &Options::default()) {
            Ok(ParsedPlan { plan, .. }) => assert_eq!(serde_json::from_str::<Plan>(&baton_proto::to_json(&plan)).unwrap(), plan),
            Err(errors) => assert!(errors.0.first().is_some_and(|error| (1..45).contains(&error.line))),
        }
    }
}
