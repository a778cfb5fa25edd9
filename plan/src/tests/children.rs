//! `plan` nodes, their children, and `files.NAME`.

use baton_proto::{
    Source,
    abilities::Abilities,
    family::{ChildTerms, Parent},
};

use super::*;

const CHILD: &str = "version: 2\nresult: w\nnodes: {w: {run: x}}";
const GRADED: &str = "version: 2\nagents: {bot: {kind: codex}}\nnodes:\n  w: {agent: bot, prompt: files.task, \
                      verify: {run: t, hidden: true, needs: {t: files.tests}}}";

fn root(keys: &str, rest: &str) -> String {
    format!("version: 2\nnodes:\n  c: {{plan: sub/c.yaml, {keys}}}\n{rest}")
}

fn with_child(child: &str) -> Options {
    with_texts(&[("sub/c.yaml", child)])
}

/// `place` is the start of the one finding: its file, if that is not the root, and its line.
#[track_caller]
fn assert_only(findings: &[Diagnostic], place: &str, words: &str) {
    let shown = Diagnostics(findings.to_vec()).to_string();
    assert!(findings.len() == 1 && shown.starts_with(place) && shown.contains(words), "{place} {words}: {shown}");
}

#[test]
fn a_family_is_read_level_by_level_and_a_child_starts_with_just_its_own_files() {
    let child = "version: 2\nparams: {p: null}\nagents: {bot: {kind: codex}}\nnodes:\n  \
                 w: {agent: bot, prompt: {file: task.md}, needs: {d: files.data}}\n  g: {plan: ../g.yaml}";
    let all = with_texts(&[
        ("sub/c.yaml", child),
        ("sub/c.yaml//task.md", "Do {{ params.p }}"),
        ("sub/c.yaml//../g.yaml", "version: 2\nnodes: {n: {run: x, needs: {f: {file: f}}}}"),
        ("sub/c.yaml//../g.yaml//f", "deep"),
        ("data", "given"),
    ]);
    let text = root("params: {p: '{{ run.id }}'}, files: {data: {file: data}}", "");
    let mut options = Options { texts: Some([].into()), ..all.clone() };
    let mut readings = 0;
    let read = loop {
        let read = parsed(&text, &options);
        readings += 1;
        let wanted = read.texts(all.files.as_ref().unwrap()).unwrap();
        let texts = options.texts.as_mut().unwrap();
        if wanted.iter().all(|blob| texts.contains_key(blob)) {
            break read;
        }
        texts.extend(wanted.into_iter().map(|blob| (blob, all.texts.as_ref().unwrap()[&blob].clone())));
    };
    assert_eq!((readings, Some(&read.plan.files)), (3, all.files.as_ref()));
    assert_eq!(read.attachments[3].local_path(), "sub/../f");

    let attached = node(&read.plan, "c").child().unwrap().attached.iter();
    let files = attached.map(|(path, key)| (path.clone(), read.plan.files[key].clone()));
    let terms = ChildTerms {
        text_params: Default::default(),
        trigger: None,
        refetch: false,
        run: "r_1".parse().unwrap(),
        parent: Parent {
            run: "r".parse().unwrap(),
            node: "c".parse().unwrap(),
            grant: Default::default(),
            message: None,
        },
        by: "me".into(),
        labels: [].into(),
        path: "sub/c.yaml".into(),
        text: Blob::of(child.as_bytes()),
        params: [("p".into(), "it".into())].into(),
        files: files.chain([(given_file_key("data"), read.plan.files["data"].clone())]).collect(),
        source: Source::EMPTY,
        predecessor: None,
        wrote_before: false,
        is_forced: false,
        message: None,
    };
    let options = Options::for_child(&terms);
    assert_eq!(parsed(child, &options).texts(&terms.files), Some([Blob::of(b"Do {{ params.p }}")].into()));
    let plan = parsed(child, &Options { texts: all.texts, ..options }).plan;
    assert_eq!((plan.name.as_str(), &node(&plan, "w").agent().unwrap().prompt.0[..]), ("c", "Do {{ params.p }}"));
    assert!(plan.files.keys().eq(["../g.yaml", "../g.yaml//f", "files:data"]));
    assert!(plan.files.iter().all(|(key, file)| terms.files[key] == *file));
    assert_eq!(node(&plan, "g").child().unwrap().attached, [("f".into(), "../g.yaml//f".into())].into());
}

#[test]
fn a_submission_must_bring_just_the_files_of_its_children() {
    let child = "version: 2\nnodes: {w: {run: x, needs: {f: {file: f}}}}";
    assert_only(&errors(root("", ""), &with_child(child)), "sub/c.yaml:2:", "bring the file `sub/c.yaml//f`");
    let extra = with_texts(&[("sub/c.yaml", CHILD), ("sub/c.yaml//f", "x")]);
    assert_only(&errors(root("", ""), &extra), "1:", "which no node uses");
}

#[test]
fn a_child_takes_only_the_fields_that_its_node_names() {
    let keys =
        "for_each: {key: id, from: [{id: a, n: 1, t: x, u: y}]}, params: {p: '{{ item.n }}'}, files: {f: item.t}";
    let child = "version: 2\nparams: {p: null}\nnodes: {w: {run: x, image: '{{ params.p }}', needs: {f: files.f}}}";
    let plan = parsed(&root(keys, ""), &with_child(child)).plan;
    let records = serde_json::json!({"key": "id", "format": "json", "fields": ["n"], "files": ["t"]});
    assert_eq!(resolved(&plan, "c")["for_each"]["records"], records);
}

#[test]
fn a_mistake_in_a_child_or_in_what_it_is_given_is_refused_at_submit() {
    let with = |top: &str| format!("{CHILD}\n{top}");
    let push =
        "version: 2\nnodes:\n  w: {run: x, verify: t}\n  p: {effect: {connector: hub, push: w, branch: b, message: m}}";
    let cases = [
        ("", "", "version: 2\nnodes: {w: {rnu: x}}", "sub/c.yaml:2:", "did you mean `run`"),
        ("", "", &with("params: {p: null}"), "sub/c.yaml:4:", "`c` does not give it"),
        ("params: {q: x}", "", &with("params: {p: x}"), "sub/c.yaml:4:", "`c` gives the parameter `q`"),
        ("params: {q: '{{ run.id }}'}", "", CHILD, "sub/c.yaml:1:", "`c` gives the parameter `q`"),
        (
            "params: {p: UP}",
            "",
            &with("params: {p: x}\ndefaults: {image: '{{ params.p }}'}"),
            "sub/c.yaml:5:",
            "not an image",
        ),
        ("", "", "version: 2\nnodes: {w: {run: x, needs: {f: files.f}}}", "sub/c.yaml:2:", "`files.f` is required"),
        ("files: {f: o.log}", "  o: {run: x}", CHILD, "3:", "does not use `files.f`"),
        ("files: {f: item.x}", "", CHILD, "3:", "with a `key`"),
        ("files: {f: '{{ item.x }}'}", "", CHILD, "3:", "with no braces"),
        ("", "", &with("source: ."), "sub/c.yaml:4:", "cannot have a folder or `git`"),
        ("", "", push, "sub/c.yaml:4:", "no commit to build on"),
        ("", "source: {connector: hub, repo: a/b}", push, "sub/c.yaml:4:", "needs a `repo`"),
        ("", "", "version: 2\nresult: x\nnodes: {w: {run: x}}", "sub/c.yaml:2:", "unknown node `x`"),
        ("", "", "version: 2\nresult: w\nnodes: {w: {run: x, for_each: [a]}}", "sub/c.yaml:2:", "the one `result`"),
        ("", "", "version: 2\nresult: w\nnodes: {w: {run: x, allow_failure: true}}", "sub/c.yaml:2:", "no `result`"),
        ("locks: [l]", "", CHILD, "3:", "set it in the child plan"),
        ("retries: 1", "", CHILD, "3:", "set it in the child plan"),
        ("image: i", "", CHILD, "3:", "set it in the child plan"),
        ("needs: {l: o.log}", "  o: {run: x}", CHILD, "3:", "use `files`"),
        ("", "  o: {run: x, params: {a: b}}", CHILD, "4:", "only `plan` nodes"),
    ];
    for (keys, rest, child, place, words) in cases {
        assert_only(&errors(root(keys, rest), &with_child(child)), place, words);
    }
}

#[test]
fn a_plan_node_has_only_what_the_result_of_its_child_can_have() {
    let fetching = format!("{CHILD}\nsource: {{connector: hub}}");
    let push = "{effect: {connector: hub, push: c, branch: b, message: m}}";
    let cases = [
        ("{run: x, needs: {p: c.patch}}", "version: 2\nnodes: {w: {run: x}}", "has no `result`"),
        ("{run: x, when: {changed: c}}", "version: 2\nnodes: {w: {run: x}}", "has no `result`"),
        ("{run: x, needs: {h: c.handoff}}", CHILD, "the `result` of `c` has no handoff"),
        ("{run: x, restore: [c]}", CHILD, "do not leave a child"),
        ("{effect: {connector: hub, append: c.handoff, target: t}}", CHILD, "append in the child"),
        ("{run: x, base: c}", &fetching, "fetches its own source"),
        ("{merge: [c]}", &fetching, "fetches its own source"),
        (push, &fetching, "fetches its own source"),
        (push, CHILD, "give the `result` of `c` a `verify`"),
    ];
    for (other, child, words) in cases {
        assert_only(&errors(root("", &format!("  o: {other}\nsource: .")), &with_child(child)), "4:", words);
    }
    let needs = root("", "  o: {run: x, needs: {p: c.patch, o: c.outputs/o}}");
    assert_eq!(parsed(&needs, &with_child(&fetching)).warnings, []);
    let checked = with_child(&CHILD.replace("run: x", "run: x, verify: t"));
    assert_eq!(parsed(&root("", &format!("  o: {push}\nsource: .")), &checked).warnings, []);
}

#[test]
fn a_push_waits_for_a_child_that_is_given_its_patch() {
    let rest =
        "  a: {run: x, verify: t}\n  ship: {effect: {connector: hub, push: a, branch: b, message: m}}\nsource: .";
    let child = with_child("version: 2\nnodes: {w: {run: x, needs: {p: files.p}}}");
    let plan = parsed(&root("files: {p: a.patch}", rest), &child).plan;
    assert_eq!(resolved(&plan, "ship")["depends_on"], serde_json::json!(["c"]));
}

#[test]
fn cycles_deep_nesting_and_a_family_that_multiplies_are_refused() {
    let level = |name: &str| format!("version: 2\nnodes: {{{name}: {{plan: p}}}}");
    let [top, a, b, c] = ["top", "a", "b", "c"].map(level);
    assert_only(&errors(&top, &with_texts(&[("p", &a), ("p//p", &a)])), "p:2:", "form a cycle");
    assert_eq!(errors(&top, &with_texts(&[("p", &a), ("p//p", &b), ("p//p//p", CHILD)])), []);
    let deep = with_texts(&[("p", &a), ("p//p", &b), ("p//p//p", &c), ("p//p//p//p", CHILD)]);
    assert_only(&errors(&top, &deep), "p:2:", "the limit of 3");

    let wide = (0..100).fold("version: 2\nnodes:\n".to_owned(), |text, n| text + &format!("  n{n}: {{plan: p}}\n"));
    let long = format!("version: 2\nnodes: {{w: {{run: {}}}}}", "x".repeat(90_000));
    let found = errors(&wide, &with_texts(&[("p", &format!("{wide}name: p")), ("p//p", &long)]));
    assert!(found.iter().any(|it| it.message.contains("the limit of 64 MiB")), "{found:?}");
}

#[test]
fn the_warnings_of_a_child_and_of_what_does_not_reach_it_are_given() {
    let warnings = |text: String, options: &Options| parsed(&text, options).warnings;
    assert_only(&warnings(root("", ""), &with_child("nodes: {w: {run: x}}")), "sub/c.yaml:1:", "no `version`");
    assert_only(&warnings(root("budget: {usd: 1}", ""), &with_child(CHILD)), "3:", "no agent");
    let own = "  o: {run: x}\ndefaults: {image: i}";
    assert_only(&warnings(root("", own), &with_child(CHILD)), "3:", "the default `image` does not reach");

    let imaged = |child: &str| Options { image: Some("j".into()), ..with_child(child) };
    assert_only(&errors(root("", own), &imaged(CHILD)), "3:", "--image does not reach");
    assert_only(&warnings(root("", own), &imaged(&format!("{CHILD}\ndefaults: {{image: k}}"))), "3:", "keeps its own");
}

#[test]
fn the_preflight_covers_children() {
    let family = parsed(&root("", ""), &with_child(&format!("{CHILD}\nsource: {{connector: hub}}")));
    let none = Abilities::none();
    assert!(family.uses_connectors());
    assert_only(&family.preflight(&"r".parse().unwrap(), |_| vec![&none]).unwrap_err().0, "sub/c.yaml:4:", "\"hub\"");
}

#[test]
fn what_a_hidden_check_uses_reaches_its_agent_by_no_other_way() {
    let each = |keys: &str| root(&format!("for_each: {{key: id, from: [{{id: a, x: b, y: c}}]}}, {keys}"), "");
    let apart = each("files: {task: item.x, tests: item.y}");
    let read = parsed(&apart, &with_child(GRADED));
    assert!(read.is_hidden && read.attachments[0].is_hidden);
    let read = parsed(&apart, &with_child(&format!("{GRADED}\nsource: {{connector: hub}}")));
    assert!(!read.is_hidden && !read.attachments[0].is_hidden);

    assert_only(&errors(each("files: {task: item.y, tests: item.y}"), &with_child(GRADED)), "3:", "as the file `task`");
    let as_param = each("files: {task: item.x, tests: item.y}, params: {p: '{{ item.y }}'}");
    assert_only(&errors(as_param, &with_child(&format!("{GRADED}\nparams: {{p: x}}"))), "3:", "the parameter `p`");
    let twice = GRADED.replace("files.task", "files.tests");
    assert_only(&errors(each("files: {tests: item.y}"), &with_child(&twice)), "sub/c.yaml:4:", "is a prompt too");

    let prepared = format!("{GRADED}\n  p: {{run: x, needs: {{t: files.tests}}}}");
    assert_eq!(errors(&apart, &with_child(&prepared)), []);
    let built_on = prepared.replace("agent: bot,", "agent: bot, base: p,");
    assert_only(&errors(&apart, &with_child(&built_on)), "sub/c.yaml:5:", "what `p` makes of it");
}

#[test]
fn a_given_file_stands_where_a_file_can_and_its_text_stays_text() {
    let text = "version: 2\nparams: {p: x}\nagents: {bot: {kind: codex}}\nnodes:\n  w: {agent: bot, prompt: files.task, \
                for_each: files.items, needs: {d: files.log}, verify: {run: t, report: r, must_fix: files.ids}}";
    let task = "{{{ a }}} {{ params.p }} {{";
    let given = [("files:task", task), ("files:items", "i"), ("files:log", "d"), ("files:ids", "t")];
    let ParsedPlan { plan, warnings, .. } = parsed(text, &with_texts(&given));
    assert!(plan.files.keys().eq(["files:ids", "files:items", "files:log"]));
    let run = "r".parse().unwrap();
    let values =
        Values { version: baton_proto::Version::CURRENT, run: &run, params: &plan.params, item: None, fields: None };
    assert_eq!(node(&plan, "w").agent().unwrap().prompt.fill(values), task);
    assert_only(&warnings, "5:", "is not filled");

    assert_refused(text, &with_texts(&given[1..]), 5, "pass --file task=PATH");
    assert_eq!(errors(text, &Options { allow_missing_params: true, ..with_texts(&[]) }), []);
    assert_refused(CHILD, &with_texts(&given[..1]), 1, "no node uses `files.task`");
    assert_refused("nodes: {a: {run: x, needs: {f: {file: 'files:f'}}}}", &Options::default(), 1, "no `files:`");
}

#[test]
fn an_old_plan_keeps_its_node_called_files_and_its_prompt() {
    let plan = plan(
        "agents: {bot: {kind: codex}}\nnodes:\n  files: {run: x}\n  \
         b: {agent: bot, prompt: files.txt, for_each: files.log, needs: {p: files.patch}}",
    );
    let b = node(&plan, "b");
    assert_eq!((b.needed_products().count(), b.agent().unwrap().prompt.0.as_str()), (2, "files.txt"));
}
