//! Which commits a proof covers: the pushed one, and what a squash, a rebase or a merge makes of it.

use super::*;

#[test]
fn a_clone_and_a_key_show_who_made_a_commit_which_tests_it_passed_and_who_approved() {
    let project = Project::new();
    let commit = project.ship("main", &plan(json!({"edit": agent(&format!("{MEND}; echo 19 > tests/new"))})));
    let reviewer = project.reviewer("reviewer", "");
    assert_eq!(reviewer.verdict(&commit), "id");
    let base = project.git("git rev-parse main^{tree}");
    let words = reviewer.ran(&commit[..8], &[]).ok().stdout;
    for part in [
        "Asked by   tester, at ",
        "coder (command) worked on edit",
        "edit: 2 files +2 −1: src/calc, tests/new",
        "edit: `sh check.sh` passed (tests: 3 passed)",
        &format!("edit: 3 passed, against 1 failed, 1 passed on tree {base}; fixed calc::mended; added calc::new"),
        "Cost       no model was metered",
        "approved by tester (only a local user name)",
        "Unchecked  the checks' own reports",
        "Audit passed, with 3 caveats allowed",
    ] {
        assert_has(&words, part);
    }
    reviewer.site.baton(&["audit", &commit, "--key", &reviewer.key]).exits(1).says("--allow not_isolated,");

    let proof = reviewer.proof(&commit);
    assert_eq!(list(&proof["unchecked"]).len(), 1, "{proof:#}");
    let results = text(&proof["tests"][0]["results"]).replace(':', "/");
    assert_has(&reviewer.site.sh(&format!("git show refs/baton/proofs/{commit}:blobs/{results}")), "calc::old");
    assert_eq!(
        reviewer.site.sh(&format!("git fsck --strict; git rev-parse refs/baton/proofs/{commit}^@")).trim(),
        commit
    );
    assert!(!reviewer.site.state().exists());
}

#[test]
fn a_squash_matches_by_its_trees_and_a_rebase_by_its_exact_patch() {
    let project = Project::with("printf '\\0one' > logo; { seq 10; echo broken; seq 11 20; } >> src/calc");
    let change = "sed -i 11s/broken/fixed/ src/calc; printf '\\0two' > logo; echo run > 'é tool'; chmod +x 'é tool'";
    let pushed = project.ship("main", &plan(json!({"edit": edit(change)})));
    let moved = project.commit("main", "sed -i 1izero src/calc; echo more >> notes");
    let picked = |then: &str| format!("git cherry-pick --no-commit {pushed}; {then}");
    let cases = [
        ("main", picked(":"), "trees"),
        (&moved, picked(":"), "patch rebased"),
        ("main", "echo by hand >> notes".to_owned(), "none no_proof"),
        ("main", "git commit --allow-empty -m Nothing".to_owned(), "none no_proof"),
        (&pushed, "echo more >> notes; git commit -a --amend --no-edit".to_owned(), "none no_proof"),
        (&pushed, "git revert --no-edit HEAD".to_owned(), "none no_proof"),
        (&moved, picked("sed -i 's/fixed/fixed /' src/calc"), "none no_proof"),
        (&moved, picked("chmod -x 'é tool'"), "none no_proof"),
        (&moved, picked("printf '\\0six' > logo"), "none no_proof"),
        (&moved, picked("git checkout HEAD logo"), "none no_proof"),
        (&moved, picked("mv 'é tool' tool"), "none no_proof"),
        (&moved, picked("printf run > 'é tool'"), "none no_proof"),
        // The same lines with the same context, in the file's other half.
        (&moved, picked("sed -i '12s/fixed/broken/; 33s/broken/fixed/' src/calc"), "none no_proof"),
    ];
    let commits = cases.each_ref().map(|(start, script, _)| project.commit(start, script));
    let reviewer = project.reviewer("reviewer", "");
    for ((_, script, expected), commit) in cases.iter().zip(&commits) {
        assert_eq!(reviewer.verdict(commit), *expected, "{script}");
    }
    assert_eq!(reviewer.verdict("main"), "none no_proof");
    reviewer.ran(&commits[1], &["--allow=rebased"]).ok().says("it has the patch of a proved commit").says(&pushed);
    reviewer.ran(&commits[2], &[]).exits(1).says(&format!("no_proof at {}", commits[2]));
}

#[test]
fn a_squash_of_several_commits_needs_the_proof_of_each() {
    let project = Project::new();
    let fix = project.ship("main", &plan(json!({"edit": edit(&format!("{MEND}; echo oops > stray"))})));
    let mend = plan(json!({"edit": edit("rm stray; echo 21 >> src/calc")}));
    let mended = project.ship(&fix, &mend);
    let moved = project.commit("main", "echo more >> notes");
    let updated = project.commit(&fix, &format!("git merge --no-edit {moved}"));
    let mended_later = project.ship(&updated, &mend);
    let by_hand = project.commit(&fix, "echo mine > mine");
    let after_a_person = project.ship(&by_hand, &mend);
    let squash = |start, branch| project.commit(start, &format!("git merge --squash {branch}"));
    let squashes = [
        squash("main", &mended),
        squash(&moved, &mended),
        squash(&moved, &mended_later),
        squash("main", &after_a_person),
    ];
    let replayed = project.commit(&moved, &format!("pick {fix}; pick {mended}"));

    let reviewer = project.reviewer("reviewer", "");
    let verdicts = squashes.each_ref().map(|squash| reviewer.verdict(squash));
    assert_eq!(verdicts, ["trees", "patch rebased", "patch rebased", "none no_proof"]);
    let audit = reviewer.audit(&squashes[0], &[]);
    let proved: Vec<_> = list(&audit["summary"]["commits"][0]["proofs"]).iter().map(|it| text(&it["commit"])).collect();
    assert_eq!(proved, [&fix, &mended]);
    assert_eq!(reviewer.verdict(&format!("{moved}..{replayed}")), "patch trees rebased");
    assert_eq!(reviewer.verdict(&format!("main..{after_a_person}")), "id none id no_proof");

    project.sh(&format!("git -C remote.git update-ref -d refs/baton/proofs/{fix}"));
    let reviewer = project.reviewer("later", "");
    assert_eq!(reviewer.verdict(&mended), "id");
    assert_eq!([0, 1].map(|index| reviewer.verdict(&squashes[index])), ["none no_proof"; 2]);
}

#[test]
fn a_merge_passes_only_with_its_commits_and_with_nothing_added() {
    let project = Project::new();
    let pushed = project.ship("main", &plan(json!({"edit": edit(MEND)})));
    let moved = project.commit("main", "echo more >> notes");
    let clashing = project.commit("main", "sed -i s/broken/other/ src/calc");
    let merge = |start, script: &str| project.commit(start, &format!("git merge --no-ff --no-edit {script}"));
    let cases = [
        (merge("main", &pushed), "id merge"),
        (merge(&moved, &pushed), "id merge rebased"),
        (merge("main", &moved), "none merge no_proof"),
        (merge("main", &format!("--no-commit {pushed}; echo more >> notes")), "id none no_proof"),
        (merge(&moved, &format!("--strategy=ours {pushed}")), "id none no_proof"),
        (merge(&clashing, &format!("--strategy-option=theirs {pushed}")), "id none no_proof"),
    ];
    let octopus = merge("main", &format!("{pushed} {moved}"));
    let reviewer = project.reviewer("reviewer", "");
    for (commit, expected) in &cases {
        assert_eq!(reviewer.verdict(commit), *expected);
    }
    reviewer.ran(&cases[3].0, &[]).exits(1).says("differs from the clean merge of its parents, at `notes`");
    assert_has(&reviewer.verdict(&octopus), "merge no_proof rebased");
    assert_has(&reviewer.verdict(&format!("main..{}", cases[1].0)), "merge no_proof rebased");
    assert_eq!(reviewer.verdict(&format!("{pushed}..{}", cases[0].0)), "merge no_commits");
    assert_eq!(reviewer.verdict(&format!("{pushed}..main")), "no_commits");
    assert_eq!(reviewer.verdict("main.."), "no_commits");
}
