//! `{file: PATH}`, and what a submission must bring for it.

use std::collections::BTreeMap;

use baton_proto::{Blob, File};

use super::*;

const PLAN: &str = "version: 2
defaults: {verify: {run: t, needs: {unused: {file: unused}}}}
nodes:
  a:
    run: x
    needs: {data: {file: ../data}}
    verify: {run: t, report: r, hidden: true, must_pass: {file: ids.txt}}
";

fn file(size: u64) -> File {
    File { blob: Blob { size, ..Blob::of(b"") }, executable: false }
}

fn folder(files: usize, size: u64) -> PlanFile {
    PlanFile::Folder((0..files).map(|name| (name.to_string().parse().unwrap(), file(size))).collect())
}

fn bringing(files: &[(&str, PlanFile)]) -> Options {
    let files: BTreeMap<_, _> = files.iter().map(|(path, file)| (path.to_string(), file.clone())).collect();
    Options { files: Some(files), ..Options::default() }
}

#[test]
fn a_plan_tells_which_files_its_nodes_use_and_takes_them_from_its_options() {
    let told = parse(PLAN.as_bytes(), &Options::default()).unwrap().attachments;
    let told: Vec<_> = told.iter().map(|it| (it.path.as_str(), it.is_list, it.is_hidden, it.at.line)).collect();
    assert_eq!(told, [("../data", false, false, 6), ("ids.txt", true, true, 7)]);

    let options = bringing(&[("../data", folder(2, 1)), ("ids.txt", PlanFile::File(file(1)))]);
    let plan = parse(PLAN.as_bytes(), &options).unwrap().plan;
    assert_eq!(Some(&plan.files), options.files.as_ref());
    assert_eq!(resolved(&plan, "a")["files"], serde_json::json!({"data": "../data"}));
}

#[test]
fn an_input_may_still_be_named_file() {
    let plan = plan("nodes: {a: {run: x}, b: {run: x, needs: {file: a.log}}}");
    let b = node(&plan, "b");
    assert!(b.files.is_empty() && b.needs.keys().map(|name| name.as_str()).eq(["file"]));
}

#[test]
fn a_submission_must_bring_just_those_files_within_their_limits() {
    let data = ("../data", folder(1, 1));
    let ids = ("ids.txt", PlanFile::File(file(1)));
    let cases = [
        (vec![ids.clone()], 6, "does not bring the file `../data`"),
        (vec![data.clone(), ids.clone(), ("unused", folder(1, 1))], 1, "`unused`, which no node uses"),
        (vec![("../data", folder(0, 1)), ids.clone()], 6, "a folder with no file"),
        (vec![data.clone(), ("ids.txt", folder(1, 1))], 7, "a list of tests is one file"),
        (vec![data, ("ids.txt", PlanFile::File(file(65 << 20)))], 7, "the limit of 64 MiB"),
        (vec![("../data", folder(10_000, 1)), ids.clone()], 7, "the limit of 10000 files"),
        (vec![("../data", folder(2, u64::MAX)), ids], 6, "and 1 GiB"),
    ];
    for (files, line, words) in cases {
        assert_refused(PLAN, &bringing(&files), line, words);
    }
}
