//! One upgrade over thirty real repositories, from the first run to the last push.

use std::{collections::BTreeSet, fs, ops::RangeInclusive};

use super::sources::{ALLOW_LOCAL, LOCAL_URL, PUBLISH, hub};
use crate::harness::*;

const UNREACHABLE: usize = 1;
const BROKEN: usize = 2;
const UP_TO_DATE: RangeInclusive<usize> = 3..=5;
const REJECTED: usize = 6;
const UPGRADED: RangeInclusive<usize> = 7..=30;

const CAMPAIGN: &str = r#"
version: 2
nodes:
  each:
    for_each: {from: {file: repos.csv}, key: repo}
    max_parallel: 10
    max_failures: 5
    plan: upgrade.yaml
    params: {repo: "{{ item.repo }}"}
"#;

const UPGRADE: &str = r#"
version: 2
params: {repo: null}
source: {connector: hub, repo: "{{ params.repo }}", rev: main}
result: change
nodes:
  change:
    run: |
      echo "$BATON_PARAM_REPO" >> TOP/changes
      test "$BATON_PARAM_REPO" != "$(cat TOP/broken)"
      echo new > logger
    verify: grep -x new logger
  ship:
    effect: {connector: hub, push: change, branch: baton/upgrade, message: Upgrade the logger}
"#;

fn name(number: usize) -> String {
    format!("acme/r{number:02}")
}

fn names(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(name).collect()
}

/// The lines of a file that nodes or hooks add to, sorted. It is emptied.
fn take_lines(user: &Site, file: &str) -> Vec<String> {
    user.sh(&format!("sort {file}; : > {file}")).lines().map(str::to_owned).collect()
}

fn child(user: &Site, view: &Value, number: usize) -> Run {
    user.attach(text(&view["nodes"][format!("each[{}]", name(number))]["run"]))
}

/// Approves all that waits in the family, which must be the pushes to those repositories and no other.
fn approve_once(root: &Run, repos: &[String]) {
    let shown = root.baton("approve", &["--show"]).ok().stdout;
    let offered: Vec<_> = names(1..=30).into_iter().filter(|name| shown.contains(&format!("{name}.git"))).collect();
    assert_eq!(offered, repos, "{shown}");
    let digest = root.baton("approve", &["--show", "--json"]).ok().json()["digest"].take();
    root.baton("approve", &["--digest", text(&digest)]).ok();
}

#[test]
fn thirty_repositories_get_one_approval_and_a_rerun_repeats_only_what_failed() {
    let user = Local::with(hub(LOCAL_URL, ""));
    let top = user.path("").display().to_string();
    user.write("plan.yaml", CAMPAIGN);
    user.write("upgrade.yaml", UPGRADE.replace("TOP", &top));
    user.write("repos.csv", format!("repo\n{}\n", names(1..=30).join("\n")));
    user.write("broken", name(BROKEN));
    user.write("hook", format!("#!/bin/sh\necho \"acme/$(basename \"$PWD\" .git)\" >> {top}/pushes\n"));
    let make = |number| {
        let name = name(number);
        let logger = if UP_TO_DATE.contains(&number) { "new" } else { "old" };
        format!(
            "start {name}; echo {logger} > logger; echo only in {name} > own; publish {name}
             install -D $top/hook $top/repos/{name}.git/hooks/post-receive\n"
        )
    };
    let away = format!("repos/{}.git", name(UNREACHABLE));
    user.sh(&format!("{PUBLISH}{} cd $top; mv {away} away; : > pushes", (1..=30).map(make).collect::<String>()));

    let root = user.run_file("plan.yaml", &[]);
    let view = root.reaches("waiting");
    assert_eq!(take_lines(&user, "changes"), names(BROKEN..=30));
    assert_eq!(child(&user, &view, UNREACHABLE).code("source"), "connector_failed");
    assert_eq!(child(&user, &view, BROKEN).code("change"), "exit");
    child(&user, &view, REJECTED).baton("reject", &["ship"]);
    assert_eq!(user.read("pushes"), "");
    approve_once(&root, &names(UPGRADED));
    let view = root.succeeds();
    assert_eq!(take_lines(&user, "pushes"), names(UPGRADED));

    let branches = || {
        user.sh(
            "for repo in repos/acme/*; do git -C $repo for-each-ref refs/heads/baton --format=\"$repo %(refname:short) \
                 %(objectname) %(trailers:key=Baton-Repo,valueonly,separator=)\"; done",
        )
    };
    let first = branches();
    assert_eq!(first.lines().count(), 24, "{first}");
    for (line, name) in first.lines().zip(names(UPGRADED)) {
        assert!(line.starts_with(&format!("repos/{name}.git baton/upgrade ")) && line.ends_with(&name), "{line}");
        let files = user.sh(&format!("git -C repos/{name}.git show baton/upgrade:logger baton/upgrade:own"));
        assert_eq!(files, format!("new\nonly in {name}\n"));
    }

    let one = child(&user, &view, 17);
    let path = one.export();
    user.beside("auditor", Setup::new()).baton(&["audit", &path, ALLOW_LOCAL, "--key", &user.key()]).ok();
    let tar = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
    assert_has(&tar, &name(17));
    for sibling in (1..=30).filter(|number| *number != 17) {
        let id = child(&user, &view, sibling).id;
        assert!(!tar.contains(&name(sibling)) && !tar.contains(&format!("\"{id}\"")), "{sibling}");
    }
    // A pack is compressed, so a sibling's files are looked for in git's own terms.
    let packs = user.sh(&format!(
        "mkdir unpacked; cd unpacked; tar -xf {path}; git init -q --bare all.git
         for blob in $(grep -rlas ^PACK blobs); do git -C all.git unpack-objects -q < $blob; done
         git -C all.git cat-file --batch-all-objects --batch | grep -a 'only in'"
    ));
    assert_eq!(packs.lines().collect::<BTreeSet<_>>(), [&*format!("only in {}", name(17))].into());

    user.sh(&format!("mv away {away}; : > broken"));
    // The rerun keeps the commit that was fetched, though the branch has moved.
    let broken = format!("git -C repos/{}.git", name(BROKEN));
    user.sh(&format!("{broken} update-ref refs/heads/main $({broken} commit-tree -p main -m later main^{{tree}})"));
    let again = user.attach(text(&root.baton("rerun", &["--json"]).exits(3).json()["id"]));
    let mended = names([UNREACHABLE, BROKEN]);
    assert_eq!(take_lines(&user, "changes"), mended);
    approve_once(&again, &mended);
    again.succeeds();
    assert_eq!((take_lines(&user, "pushes"), take_lines(&user, "changes")), (mended, Vec::new()));
    let second = branches();
    assert!(second.lines().count() == 26 && second.ends_with(&first), "{second}");
    assert_eq!(user.sh(&format!("{broken} rev-parse baton/upgrade~")), user.sh(&format!("{broken} rev-parse main~")));
    user.baton(&["audit", &again.export(), &format!("{ALLOW_LOCAL},no_change,left_out")]).ok();
}
