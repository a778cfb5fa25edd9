//! Mistakes that show before a run has spent anything.

use baton_proto::abilities::Abilities;

use super::*;

/// The warnings about `it`, on line 4, which comes after `edit`.
fn about(edit: &str, it: &str) -> Vec<Diagnostic> {
    let text = format!("version: 2\nagents: {{bot: {{kind: codex}}}}\nnodes:\n  it: {{{it}}}\n  edit: {{{edit}}}");
    warnings(&format!("{text}\n  other: {{agent: bot, prompt: p}}"))
}

#[test]
fn a_test_that_waits_for_a_change_and_runs_on_the_source_earns_a_warning() {
    let implement = "agent: bot, role: implement, verify: x";
    let cases = [
        ("run: sed -i s/a/b/ f", "needs: [edit], run: pytest -q", "add `base: edit`"),
        (implement, "depends_on: [edit], run: [npm, test]", "add `base: edit`"),
        (implement, "depends_on: [edit], run: ./test.sh", "add `base: edit`"),
        (implement, "needs: {said: edit.handoff}, agent: bot, role: verify", "add `base: edit`"),
        ("merge: [other]", "needs: [edit], agent: bot, role: verify", "add `base: edit`"),
        ("run: x, base: other, writes: []", "needs: [edit], run: make", "add `base: edit`"),
        ("run: x, for_each: [a]", "needs: [edit], run: make", "with a `merge` node"),
    ];
    for (edit, it, remedy) in cases {
        assert_eq!(mismatch(&about(edit, it), 4, remedy), None, "{it}");
    }
}

#[test]
fn honest_plans_earn_none() {
    let cases = [
        ("run: x", "base: edit, needs: [edit], run: pytest"),
        ("run: x", "needs: {p: edit.patch}, depends_on: [edit], run: pytest"),
        ("run: x", "needs: {o: edit.outputs/o}, depends_on: [edit], run: pytest"),
        ("run: x, keep: [k]", "restore: [edit], needs: [edit], run: pytest"),
        ("run: x, writes: []", "needs: [edit], run: pytest"),
        ("agent: bot, role: explore", "needs: [edit], run: pytest"),
        ("read: {connector: c, calls: {e: {tool: t}}}", "needs: [edit], run: pytest"),
        ("agent: bot, role: implement, verify: x", "needs: [edit], run: test -f done && notify"),
    ];
    for (edit, it) in cases {
        assert_eq!(about(edit, it), [], "{edit}; {it}");
    }
    assert_eq!(warnings("version: 2\nnodes: {lint: {run: ruff check}, unit: {needs: [lint], run: pytest}}"), []);
}

fn worker(targets: Option<&str>) -> Abilities {
    let writes = targets.map(|targets| ("origin".to_owned(), vec![targets.to_owned()]));
    Abilities { connectors: ["origin".to_owned()].into(), writes: writes.into_iter().collect(), ..Abilities::none() }
}

fn preflight(version: u32, branch: &str, workers: &[Abilities]) -> Result<Vec<Diagnostic>, Diagnostics> {
    let text = format!(
        "version: {version}\nparams: {{b: null}}\nnodes:\n  a: {{run: x, verify: x}}\n  ship:\n    effect:
      connector: origin\n      branch: '{branch}'\n      push: a\n      message: m"
    );
    let parsed = parse(text.as_bytes(), &Options { allow_missing_params: true, ..Options::default() }).unwrap();
    parsed.preflight(&"r1".parse().unwrap(), |_| workers.iter().collect())
}

#[test]
fn a_connector_or_a_target_that_no_worker_has_is_an_error_in_version_2_and_else_a_warning() {
    let cases = [
        (vec![Abilities::none()], 7, "there is no connector \"origin\""),
        (vec![Abilities::none(), worker(Some("baton/*"))], 8, "targets"),
        (vec![worker(None)], 8, "allow_mutations"),
    ];
    for (workers, line, words) in cases {
        assert_eq!(mismatch(&preflight(2, "main", &workers).unwrap_err().0, line, words), None);
        assert_eq!(mismatch(&preflight(1, "main", &workers).unwrap(), line, words), None);
    }
}

#[test]
fn one_able_worker_is_enough_and_what_cannot_be_known_is_not_judged() {
    let workers = [Abilities::none(), worker(None), worker(Some("baton/r*"))];
    assert_eq!(preflight(2, "baton/{{ run.id }}", &workers), Ok(Vec::new()));
    assert_eq!(preflight(2, "{{ params.b }}", &workers), Ok(Vec::new()));
    assert_eq!(preflight(2, "main", &[]), Ok(Vec::new()));
}
