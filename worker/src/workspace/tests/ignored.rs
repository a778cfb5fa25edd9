//! Tracked files that move to ignored paths, and ignored files that a node adds to git.

use super::*;

const SOURCE: &str = r"git init -q; mkdir -p old/deep; echo code > old/code; echo expected > old/deep/a.log
    echo top > top; touch empty; ln -s top link; git add -A; printf 'build/\n*.log\n' > .gitignore";

#[tokio::test]
async fn a_tracked_file_that_moves_to_an_ignored_path_stays() {
    let rig = Rig::new(SOURCE).await;
    let folder = ["new/code", "new/deep/a.log", "old/code", "old/deep/a.log"];
    for (script, changed) in [
        ("git mv old new", &folder[..]),
        ("mv old new; rm -rf .git; touch new/deep/b.log", &folder),
        ("mv old new; sed -i s/e/E/ new/deep/a.log new/code", &folder),
        ("cp -r old new; rm -r old", &folder),
        ("mv top top.log", &["top", "top.log"]),
        ("git mv top top.log; sed -i s/t/T/ top.log", &["top", "top.log"]),
        (
            "mkdir -p build/x; touch build/x/other; mv empty link build/x",
            &["build/x/empty", "build/x/link", "empty", "link"],
        ),
    ] {
        let captured = rig.attempt(script).await.unwrap();
        assert_eq!(captured.changed, Vec::from_iter(changed.iter().map(|at| at.as_bytes())), "{script}");
        assert!(matches!(&captured.warnings[..], [only] if only.contains("stay in the tree")), "{script}");
    }
}

#[tokio::test]
async fn a_copy_or_a_backup_is_no_move() {
    let rig = Rig::new(SOURCE).await;
    let script = "mkdir build; cp -p top empty build; rm top empty; touch build/new; sed -i.log s/c/C/ old/code";
    let captured = rig.attempt(script).await.unwrap();
    assert_eq!(captured.changed, [&b"empty"[..], b"old/code", b"top"]);
    assert!(captured.warnings.is_empty());
}

#[tokio::test]
async fn an_ignored_file_that_was_added_to_git_is_named() {
    let mut rig = Rig::new(SOURCE).await;
    rig.keep(&["deps"]);
    let files = "mkdir build deps; touch build/added build/not added.log not.log deps/added deps/not";
    for git in ["", "git commit -qm added", "git update-index --index-version 4"] {
        let captured = rig.attempt(&format!("{files}; git add -f */added added.log; {git}")).await.unwrap();
        assert!(captured.changed.is_empty());
        assert!(captured.warnings[0].contains(": `added.log`, `build/added`, `deps/added`;"), "{captured:?}");
    }
    for git in ["echo junk > .git/index", "truncate -s 129M .git/index"] {
        let captured = rig.attempt(&format!("{files}; {git}")).await.unwrap();
        assert!(captured.changed.is_empty() && captured.warnings[0].contains("cannot be read"), "{captured:?}");
    }
    for git in ["git add -A", "rm -rf .git; ln -s old .git", "rm .git/index; mkfifo .git/index"] {
        assert!(rig.attempt(&format!("{files}; {git}")).await.unwrap().warnings.is_empty(), "{git}");
    }
}

#[tokio::test]
async fn the_index_cannot_bring_in_what_a_tree_may_not_hold() {
    let rig = Rig::new(SOURCE).await;
    let script =
        "mkdir -p build/.git; echo x > build/.git/config; ln -s ../.git build/link; id=$(git rev-parse :top); rm top
        git update-index --add --cacheinfo 100644,$id,PLACE; sed -i s,build/Xgit,build/.git, .git/index";
    for place in ["build/Xgit/config", "build/link/config"] {
        assert_eq!(rig.changes(&script.replace("PLACE", place)).await, ["top"]);
    }
}

#[tokio::test]
async fn an_ignored_file_that_may_be_a_moved_and_rewritten_one_is_named() {
    let rig = Rig::new(SOURCE).await;
    let captured = rig.attempt("cp old/deep/a.log b.log; rm old/deep/a.log; touch build").await.unwrap();
    assert!(captured.warnings[0].contains("of their kind is gone: `b.log`;"), "{captured:?}");
    assert!(rig.attempt("touch b.log; rm top").await.unwrap().warnings.is_empty());
}
