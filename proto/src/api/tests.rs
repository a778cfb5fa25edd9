//! What is shown of a patch, of the checks behind a push, and of a node's tests.

use std::collections::BTreeMap;

use super::*;
use crate::{
    Blob, Check, Code, CommitId, EffectReport, Offer, Source, StoredOutcome, TestCounts, Tests, TreeId,
    log::Event,
    plan::Verify,
    report::{Judge, ReportReader, TestResults, TestRun},
    run::tests::{Script, blob, submission},
};

fn read(patch: &[u8], chunk: usize) -> ChangedFiles {
    let mut reader = PatchReader::default();
    patch.chunks(chunk).for_each(|bytes| reader.feed(bytes).unwrap());
    reader.finish().unwrap()
}

fn new_file(path: &str, lines: usize, line: &str) -> String {
    let header = format!("diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n");
    format!("{header}@@ -0,0 +1,{lines} @@\n{}", format!("+{line}\n").repeat(lines))
}

#[test]
fn every_file_is_listed_with_its_counts_and_marks_however_the_patch_arrives() {
    let patch = concat!(
        "diff --git a/Makefile b/Makefile\nindex 1..2 100644\n--- a/Makefile\n+++ b/Makefile\n@@ -1,2 +1,2 @@\n",
        "--- a\n+++ b\0\n diff --git a/x b/x\n",
        "diff --git a/a b/c b/a b/c\nold mode 100644\nnew mode 100755\n",
        "diff --git \"a/\\303\\251\\n\\\"\\377\" \"b/\\303\\251\\n\\\"\\377\"\nnew file mode 100755\n",
        "GIT binary patch\nliteral 3\nKcmZQz<pKZz\n\n",
        "diff --git a/turned b/turned\ndeleted file mode 100644\n--- a/turned\n+++ /dev/null\n@@ -1 +0,0 @@\n-text\n",
        "diff --git a/turned b/turned\nnew file mode 120000\n--- /dev/null\n+++ b/turned\n@@ -0,0 +1 @@\n+/etc\n",
        "diff --git a/tests/t.py b/tests/t.py\ndeleted file mode 100644\n@@ -1 +0,0 @@\n-assert x\n",
    );
    let change = read(patch.as_bytes(), patch.len());
    let row = |file: &ChangedFile| format!("{} +{} -{} {:?}", file.path, file.added, file.removed, file.marks);
    assert_eq!(
        change.files.iter().map(row).collect::<Vec<_>>(),
        [
            "Makefile +1 -1 [Harness]",
            "a b/c +0 -0 [ModeChanged]",
            "é\n\"\\xff +0 -0 [New, Binary, Executable]",
            "turned +1 -1 [ModeChanged, Link]",
            "tests/t.py +0 -1 [Deleted]",
        ]
    );
    assert_eq!(change.total.to_string(), "5 files +2 −3");
    assert_eq!(change.files[0].diff, "@@ -1,2 +1,2 @@\n--- a\n+++ b\0\n diff --git a/x b/x\n");
    let last = &change.files[4];
    assert!(patch[last.offset as usize..].starts_with("diff --git a/tests"));
    assert_eq!(last.offset + last.size, patch.len() as u64);
    assert_eq!(read(patch.as_bytes(), 1), change);
    assert_eq!(PatchReader::default().feed(b"+no header\n"), Err(BadPatch { offset: 0 }));
}

#[test]
fn a_long_file_is_cut_by_itself_and_a_short_one_stays_whole() {
    let mut patch = new_file("lock", 60_000, "1") + &new_file("minified", 1, &"x".repeat(1 << 20));
    let alone = read(patch.as_bytes(), 4096);
    assert_eq!((alone.files[0].diff.lines().count(), alone.files[1].diff.len()), (500, 32 << 10));
    patch.extend((0..300).map(|number| new_file(&format!("wide{number}"), 400, &"y".repeat(60))));
    patch += &new_file("short", 2, "seen");
    let change = read(patch.as_bytes(), 4096);
    let (short, long) = change.files.split_last().unwrap();
    assert!(!short.cut && short.diff.ends_with("+seen\n+seen\n"));
    assert!(long.iter().all(|file| file.cut && !file.diff.is_empty()));
    assert!(change.files.iter().map(|file| file.diff.len()).sum::<usize>() <= 1 << 20);
    assert_eq!(change.total.added, 60_000 + 1 + 300 * 400 + 2);
}

const SHIP: &str = "ship: {effect: {connector: c, push: last, branch: b, message: m}}";

/// The plan's node `last` is pushed.
fn script(nodes: &str) -> Script {
    let source = Source { commit: Some(CommitId([1; 20])), commit_tree: Some(TreeId::EMPTY), ..Source::EMPTY };
    Script::of(submission(&format!("source: .\nnodes:\n  {}\n  {SHIP}", nodes.replace('\n', "\n  ")), source))
}

fn offered(run: &mut Script, change: Option<Blob>) -> PushSummary {
    let contract = blob("contract");
    let offer = Offer {
        contract,
        target: "b".into(),
        requires_approval: true,
        valid_for_ms: 9,
        commit: None,
        change,
        committed_tree: None,
        uncommitted: None,
        steps: Vec::new(),
        proof: false,
    };
    let effect = Some(Box::new(EffectReport::Proposed(offer)));
    assert_eq!(run.state.approval(run.node("ship")), None);
    run.start("ship").unwrap();
    run.finish("ship", StoredOutcome { effect, ..StoredOutcome::default() }).unwrap();
    run.state.approval(run.node("ship")).unwrap().push.unwrap()
}

fn findings(push: &PushSummary) -> Vec<String> {
    let row =
        |found: &Assessment| format!("{} {:?} {} x{}", found.by.first[0], found.tone, found.result, found.by.count);
    push.checks.iter().map(row).collect()
}

#[test]
fn a_check_of_an_earlier_tree_is_not_green_and_a_tester_that_failed_or_runs_is_named() {
    let mut run = script(
        "first: {run: x, verify: t}\nlast: {run: x, base: first}\nbroken: {run: t, base: last}\n\
         slow: {run: t, needs: {p: last.patch}}\naside: {run: x, verify: t}",
    );
    ["first", "last", "aside"].into_iter().for_each(|node| run.succeed(node));
    run.fail("broken", Code::Exit);
    let push = offered(&mut run, None);
    assert_eq!(
        findings(&push),
        ["broken Bad failed: exit x1", "last Warn no check x1", "slow Warn ready x1", "first Idle passed x1"]
    );
    assert!(push.checks[2].message.starts_with("Starts from the source"), "{}", push.checks[2].message);
    assert_eq!((push.checked, push.patch.from_source, push.patch.blob), (false, false, blob("last")));
}

#[test]
fn items_are_summed_up_and_the_one_that_differs_stands_alone() {
    let items: Vec<String> = (0..12).map(|item| item.to_string()).collect();
    let mut run =
        script(&format!("each: {{for_each: {items:?}, run: x, verify: t}}\nlast: {{merge: [each], verify: t}}"));
    run.apply(Event::Expanded { node: "each".parse().unwrap(), from: None, items: items.clone(), records: Vec::new() })
        .unwrap();
    for item in items {
        let name = format!("each[{item}]");
        run.start(&name).unwrap();
        let mut outcome = run.success(&name);
        let counts = TestCounts { passed: if item == "7" { 1 } else { 30 }, ..TestCounts::default() };
        let tests = Some(Tests { reports: Vec::new(), results: blob("tests"), counts });
        outcome.check = outcome.check.map(|check| Box::new(Check { tests, ..*check }));
        run.finish(&name, outcome).unwrap();
    }
    run.succeed("last");
    let push = offered(&mut run, Some(blob("whole")));
    assert_eq!(findings(&push), ["last Good passed x1", "each[0] Idle passed x12"]);
    let tests = push.checks[1].tests.iter().map(|it| (it.of.first[0].as_str(), it.of.count, it.tests.counts.passed));
    assert_eq!(tests.collect::<Vec<_>>(), [("each[0]", 11, 30), ("each[7]", 1, 1)]);
    assert_eq!((push.checked, push.patch.from_source, push.patch.blob), (true, true, blob("whole")));
}

fn results(cases: &[(&str, &str)]) -> TestResults {
    let case = |(name, inside): &(&str, &str)| format!(r#"<testcase classname="t" name="{name}">{inside}</testcase>"#);
    let mut reader = ReportReader::default();
    reader.read(format!("<testsuite>{}</testsuite>", cases.iter().map(case).collect::<String>()).as_bytes()).unwrap();
    reader.finish()
}

#[test]
fn tests_are_listed_failures_first_and_those_that_are_gone_among_them() {
    let (fails, skips) = ("<failure/>", "<skipped/>");
    let before = results(&[("a", ""), ("fixed", fails), ("gone", ""), ("off", ""), ("old", fails), ("z", "")]);
    let now = results(&[("a", ""), ("added", ""), ("fixed", ""), ("off", skips), ("old", fails), ("z", fails)]);
    let run = script("last: {run: x}");
    let files = BTreeMap::<_, Vec<u8>>::new();
    let judge =
        Judge::new(&Verify::default(), run.state.values(run.node("last")), &files, Some(before.clone())).unwrap();
    let list = TestList::new(&now, &judge.judge(TestRun { exit: Some(1), results: Some(&now) }, None), &before);
    let rows: Vec<_> = list.rows.iter().map(|row| format!("{} {} {}", row.id, row.fault, row.note)).collect();
    assert_eq!(
        rows,
        [
            "t::z true passed in the baseline",
            "t::old true failed in the baseline too",
            "t::gone true passed in the baseline",
            "t::off true passed in the baseline",
            "t::fixed false fixed: failed in the baseline",
            "t::added false new",
            "t::a false ",
        ]
    );
    assert_eq!((list.notable(), list.rows[2].status), (6, None));

    let none = TestResults::default();
    let baseline = TestList::new(&before, &Default::default(), &none);
    assert_eq!((baseline.notable(), baseline.rows[0].id.as_str(), baseline.rows[0].fault), (2, "t::fixed", false));
    let unread = TestList::new(&none, &judge.judge(TestRun { exit: Some(0), results: None }, None), &before);
    assert_eq!((unread.problems, unread.rows), (vec!["there is no report that can be read".to_owned()], vec![]));
}
