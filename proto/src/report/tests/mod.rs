//! Reports as real runners wrote them, as files get damaged, and as the judge reads them.

mod judging;
mod lists;
mod reading;
mod runners;

use std::{collections::BTreeMap, fs, path::Path};

use super::{Findings, Judge, ReportReader, TestResults, TestRun};
use crate::{
    Version,
    plan::{ListKey, Template, TestList, Values, Verify},
};

/// The reports in one folder of `recorded`.
fn recorded_files(folder: &str) -> Vec<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/report/tests/recorded").join(folder);
    fs::read_dir(folder).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

fn recorded(folder: &str) -> TestResults {
    read(&recorded_files(folder))
}

fn read(reports: &[impl AsRef<[u8]>]) -> TestResults {
    let mut reader = ReportReader::default();
    reports.iter().for_each(|report| reader.read(report.as_ref()).unwrap());
    reader.finish()
}

/// Each word is a test of the class `c`. It passes, unless `!` (fails), `?` (errors) or `-` (skipped) comes first.
fn results(tests: &str) -> TestResults {
    let case = |word: &str| {
        let child = match &word[..1] {
            "!" => "<failure/>",
            "?" => "<error/>",
            "-" => "<skipped/>",
            _ => "",
        };
        format!("<testcase classname='c' name='{}'>{child}</testcase>", word.trim_start_matches(['!', '?', '-']))
    };
    read(&[format!("<testsuite>{}</testsuite>", tests.split_whitespace().map(case).collect::<String>())])
}

fn with_values<T>(item: Option<&str>, work: impl FnOnce(Values<'_>) -> T) -> T {
    work(Values {
        version: Version::CURRENT,
        run: &"r".parse().unwrap(),
        params: &Default::default(),
        item,
        fields: None,
    })
}

fn with_lists(lists: &[(ListKey, &str)]) -> Verify {
    let patterns = |entries: &str| TestList::Patterns(entries.split_whitespace().map(Template::from).collect());
    Verify { lists: lists.iter().map(|&(key, entries)| (key, patterns(entries))).collect(), ..Verify::default() }
}

fn judge(verify: &Verify, baseline: Option<TestResults>) -> Judge {
    with_values(None, |values| Judge::new(verify, values, &BTreeMap::<_, Vec<u8>>::new(), baseline).unwrap())
}

/// A run that exits as runners do.
fn ran(results: &TestResults) -> TestRun<'_> {
    TestRun { exit: Some((results.counts().not_passed() > 0).into()), results: Some(results) }
}

/// The faults, as in `Failed c::a, Gone c::b`.
fn faults(findings: &Findings) -> String {
    let faults = findings.faults.iter().map(|it| format!("{:?} {}", it.fault, it.test.as_deref().unwrap_or_default()));
    faults.map(|fault| fault.trim_end().to_owned()).collect::<Vec<_>>().join(", ")
}
