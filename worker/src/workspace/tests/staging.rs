//! What a command finds in a staged sandbox.

use baton_proto::{File, RelPath, Round, Step, TreeId};
use baton_trees::git::fixture::files;

use super::*;
use crate::workspace::transfer::CHUNK;

async fn input(rig: &mut Rig, name: &str, content: Vec<u8>, executable: bool) -> Blob {
    let blob = rig.trees.blobs().put_bytes(content).await.unwrap();
    rig.task.manifest.inputs.insert(name.parse().unwrap(), File { blob, executable });
    blob
}

#[tokio::test]
async fn the_work_starts_in_a_clean_repository_whose_head_is_the_tree() {
    let mut rig = Rig::new(
        r"mkdir d; printf 'a\r\n$Id: x $\n' > d/a; echo b > b; chmod +x b; ln -s d/a link
        echo '* text=auto eol=lf ident filter=lfs' > .gitattributes",
    )
    .await;
    input(&mut rig, "deep/tool", b"#!/bin/sh\necho ran\n".to_vec(), true).await;
    let staged = rig.stage().await;
    let mut found = files(&staged.root());
    assert!(found.remove(b"inputs".as_slice()).is_some() && found.remove(b"outputs".as_slice()).is_some());
    assert_eq!(found, files(&rig.test_folder.at("src")));
    assert_eq!(staged.sh("git fsck --strict; git status --porcelain; inputs/deep/tool").await, "ran");
    assert_eq!(staged.sh("git rev-parse HEAD^{tree}").await, rig.task.source.tree.to_string());
    let commit = "echo c > c; touch outputs/o; git add -A; git commit -qm c; git show --format= --name-only";
    assert_eq!(staged.bare_sh(commit).await, "c");
    staged.close().await;
}

#[tokio::test]
async fn a_tree_of_many_parts_is_whole_indexed_and_held_to_the_disk_limit() {
    let mut rig =
        Rig::new("for d in a b c; do mkdir $d; (cd $d; seq 1500 | xargs touch; ln -s 1 link; seq 150000 > big); done")
            .await;
    let staged = rig.stage().await;
    let mut found = files(&staged.root());
    found.retain(|at, _| at.contains(&b'/'));
    assert!(found == files(&rig.test_folder.at("src")));
    // Unlike `git status`, this goes by the index's record of each file alone.
    staged.sh("git diff-index --quiet HEAD").await;
    assert!(rig.capture(staged).await.unwrap().changed.is_empty());

    // No one part has this much, and nor has the pack.
    let mut config = SandboxConfig::new(rig.test_folder.at("sandboxes"), "test");
    config.limits.disk_bytes = 2 << 20;
    rig.sandboxes = Sandboxes::new(config);
    rig.fails("", Code::OutOfDisk, "disk limit").await;
}

#[tokio::test]
async fn a_tree_is_the_same_from_the_unpacked_source_and_from_its_packs() {
    let mut rig =
        Rig::new("for f in a b c d e; do echo $f > $f; done; ln -s a link; seq 200000 > big; touch empty").await;
    let change = "rm a; echo longer > c; chmod +x d; echo new > d.new; ln -sf b link";
    rig.task.manifest.start = rig.attempt(change).await.unwrap().tree;
    rig.test_folder.sh(change);
    for (cache_bytes, unpacked) in [(Trees::DEFAULT_BYTES, "1"), (0, "0")] {
        rig.trees = rig.test_folder.trees(cache_bytes).await;
        let staged = rig.stage().await;
        let mut found = files(&staged.root());
        found.retain(|at, _| !at.ends_with(b"puts"));
        assert!(found == files(&rig.test_folder.at("src")));
        staged.close().await;
        assert_eq!(rig.test_folder.sh("find ../cache -maxdepth 2 -type f | wc -l"), unpacked);
    }
}

#[tokio::test]
async fn a_lost_cache_costs_no_attempt_before_staging_or_after_it() {
    let rig = Rig::new("echo good > a; seq 200000 > big").await;
    let files = "$(find ../cache -type f)";
    let cut = format!("chmod u+w {files}; truncate -s 3 {files}");
    let whole = rig.attempt("grep good a; echo more >> a").await.unwrap();
    for damage in ["rm -r ../cache", &format!("rm -f {files}"), &cut] {
        rig.test_folder.sh(damage);
        let staged = rig.stage().await;
        staged.sh("git fsck; grep good a; echo more >> a").await;
        rig.test_folder.sh(damage);
        assert_eq!(rig.capture(staged).await.unwrap().patch, whole.patch, "{damage}");
        rig.attempt("").await.unwrap();
    }
}

#[tokio::test]
async fn changed_bytes_in_the_cache_are_the_workers_fault_and_are_mended() {
    let rig = Rig::new("echo good > a; seq 200000 > big").await;
    for (file, offset) in [("-maxdepth 2 -type f", 0), ("-name '*.pack'", 9000)] {
        rig.attempt("grep good a").await.unwrap();
        rig.test_folder.sh(&format!("printf evil | dd of=$(find ../cache {file}) bs=1 seek={offset} conv=notrunc"));
        rig.fails("", Code::WorkerFault, "cannot").await;
    }
    rig.attempt("grep good a; git fsck").await.unwrap();
}

#[tokio::test]
async fn the_empty_source_has_a_fixed_commit_and_an_empty_patch() {
    let rig = Rig::new("").await;
    let staged = rig.stage().await;
    let expected = r#"export GIT_AUTHOR_NAME=Baton GIT_COMMITTER_NAME=Baton GIT_AUTHOR_EMAIL=baton@localhost
        export GIT_COMMITTER_EMAIL=baton@localhost GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z
        git commit-tree -m Start 4b825dc642cb6eb9a060e54bf8d69288fbee4904"#;
    assert_eq!(
        staged.sh("git fsck --strict; git status --porcelain; git rev-parse HEAD").await,
        staged.sh(expected).await
    );
    let captured = rig.capture(staged).await.unwrap();
    assert_eq!((captured.tree.id, captured.tree.pack, captured.patch), (TreeId::EMPTY, None, Blob::of(b"")));
}

#[tokio::test]
async fn a_patch_is_an_input_that_git_applies() {
    let mut rig = Rig::new("mkdir src; echo GREETING > src/main.ts").await;
    let first = rig.attempt("echo SALUTATION > src/main.ts").await.unwrap();
    rig.task.manifest.inputs.insert("patch".parse().unwrap(), File { blob: first.patch, executable: false });
    for apply in ["git init -q; git apply", "git apply --index", "git apply --3way"] {
        assert_eq!(rig.attempt(&format!("{apply} inputs/patch")).await.unwrap(), first, "{apply}");
    }
}

#[tokio::test]
async fn a_damaged_input_pack_or_tar_is_a_corrupt_artifact() {
    for size in [10, 3 * CHUNK] {
        let mut rig = Rig::new("").await;
        let blob = input(&mut rig, "data", vec![7; size], false).await;
        rig.damage(blob);
        rig.fails("", Code::CorruptArtifact, &blob.digest.hex()).await;
    }
    let rig = Rig::new("echo a > a").await;
    rig.damage(rig.task.source.pack.unwrap());
    rig.fails("", Code::CorruptArtifact, "corrupt").await;

    let mut rig = Rig::new("").await;
    rig.keep(&["deps"]);
    let kept = rig.attempt("echo a > deps").await.unwrap().kept.unwrap();
    rig.damage(kept);
    rig.task.manifest.restore = vec![kept];
    rig.fails("", Code::CorruptArtifact, &kept.digest.hex()).await;
    for name in ["../out", ".git/config"] {
        let tar =
            [archive::header_blocks(name.as_bytes(), &archive::TarMember::Folder), archive::END.to_vec()].concat();
        rig.task.manifest.restore = vec![rig.trees.blobs().put_bytes(tar).await.unwrap()];
        rig.fails("", Code::CorruptArtifact, name).await;
    }
}

#[tokio::test]
async fn a_blob_store_that_fails_is_the_workers_fault() {
    let rig = Rig::new("").await;
    let staged = rig.stage().await;
    staged.sh("echo a > outputs/a").await;
    rig.test_folder.sh("rm -rf ../blobs; touch ../blobs");
    assert_eq!(rig.capture(staged).await.unwrap_err().code, Code::WorkerFault);
}

#[tokio::test]
async fn a_source_with_its_own_outputs_keeps_them_in_the_patch() {
    let rig = Rig::new("mkdir outputs; echo a > outputs/a").await;
    let staged = rig.stage().await;
    assert!(matches!(staged.workspace.warnings(), [warning] if warning.contains("$BATON_OUTPUTS")));
    assert_eq!(staged.sh("echo b > outputs/b; echo c > $OUT/c; git status --porcelain").await, "?? outputs/b");
    let captured = rig.capture(staged).await.unwrap();
    assert_eq!(captured.changed, [b"outputs/b"]);
    assert_eq!(Vec::from_iter(captured.outputs.keys().map(RelPath::as_str)), ["c"]);
}

#[tokio::test]
async fn a_further_round_goes_on_from_the_last_and_its_patch_is_cumulative() {
    let mut rig = Rig::new("echo 1 > a; echo 1 > b").await;
    rig.keep(&["cache"]);
    let first = rig
        .attempt("echo 2 > a; echo n > new; echo o > outputs/old; touch outputs/gone; echo k > cache")
        .await
        .unwrap();
    let round = Round {
        home: None,
        given: None,
        rejected: Vec::new(),
        objections: Vec::new(),
        blame: None,
        conflicts: Vec::new(),
        tree: first.tree,
        outputs: first.outputs.clone(),
        kept: first.kept,
        handoff: None,
        fix_prompt: None,
        notes: Vec::new(),
    };
    rig.task.manifest.step = Some(Box::new(Step::Round(round)));
    assert_eq!(rig.attempt("").await.unwrap(), first);

    let staged = rig.stage().await;
    assert_eq!(staged.sh("git status --porcelain; cat a outputs/old cache").await, "2\no\nk");
    staged.sh("echo 2 > b; echo new > .gitignore; rm outputs/gone; touch outputs/more").await;
    let second = rig.capture(staged).await.unwrap();
    assert_eq!(second.changed, [&b".gitignore"[..], b"a", b"b", b"new"]);
    assert_eq!(Vec::from_iter(second.outputs.keys().map(RelPath::as_str)), ["more", "old"]);
    assert_eq!(rig.attempt("echo 1 > a; rm new").await.unwrap().patch, Blob::of(b""));
}

#[tokio::test]
async fn a_tree_needs_only_its_own_pack_and_the_sources() {
    let mut rig = Rig::new("echo 0 > source").await;
    for number in 1..=3 {
        rig.task.manifest.start =
            rig.attempt(&format!("mkdir d{number}; echo {number} > d{number}/f")).await.unwrap().tree;
    }
    rig.trees = rig.test_folder.trees(0).await;
    let check = rig.stage_with(StartFiles::tree(rig.task.manifest.start)).await.unwrap();
    assert_eq!(check.sh("git fsck --strict --no-dangling; cat source d*/f").await, "0\n1\n2\n3");
    check.close().await;
    assert_eq!(rig.attempt("rm -r d1 d2 d3").await.unwrap().tree, rig.task.source.as_tree());
    assert_eq!(rig.attempt("rm -r d1 d2 d3 source").await.unwrap().tree.id, TreeId::EMPTY);
}

#[tokio::test]
async fn a_container_needs_no_git_and_one_that_has_it_finds_a_clean_repository() {
    baton_test_services::require!(docker);
    let mut rig = Rig::new("echo 1 > a; ln -s a link").await;
    rig.keep(&["deps"]);
    let script = "echo 2 > a; mkdir deps; echo d > deps/d; echo o > outputs/o";
    let on_host = rig.attempt(script).await.unwrap();
    rig.spec.image = Some(baton_test_services::busybox_image());
    assert_eq!(rig.attempt(&format!("if command -v git; then exit 1; fi; {script}")).await.unwrap(), on_host);

    rig.spec.image = Some(baton_test_services::toolchain_image());
    let content = StartFiles { outputs: &on_host.outputs, kept: on_host.kept, ..StartFiles::tree(on_host.tree) };
    let check = rig.stage_with(content).await.unwrap();
    let script = "git diff-index --quiet HEAD; git status --porcelain; git commit -q --allow-empty -m c; cat link deps/d outputs/o";
    assert_eq!(check.bare_sh(script).await, "2\nd\no");
    check.close().await;
}
