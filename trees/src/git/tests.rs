//! The cache refuses packs that do not hold their trees, and stays within its bounds.

use std::fs;

use baton_proto::{Code, Failure, Source, Tree, TreeId};

use super::{ContentReader, Error, Importer, Repo, Trees, fixture::TestFolder};

async fn refusal(trees: &Trees, source: &Source, tree: &Tree) -> String {
    let failure = Failure::from(trees.load(source, tree).await.unwrap_err());
    assert_eq!(failure.code, Code::CorruptArtifact, "{failure}");
    failure.message
}

/// A source whose pack holds just the objects that `objects` prints, the first being its tree.
async fn forged(test_folder: &TestFolder, trees: &Trees, objects: &str) -> Source {
    let tree = test_folder
        .sh(&format!("({objects}) > ../ids; git pack-objects -q --stdout < ../ids > ../forged; head -1 ../ids"));
    let pack = Some(trees.blobs().put_file(test_folder.at("forged")).await.unwrap());
    Source { tree: tree.parse().unwrap(), pack, ..Source::EMPTY }
}

#[tokio::test]
async fn packs_must_hold_the_tree_that_they_claim() {
    let test_folder = TestFolder::new("git init -q; mkdir d; echo a > d/a; commit");
    let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
    let source = test_folder.submit(&trees).await;
    assert_eq!(trees.load(&source, &source.as_tree()).await.unwrap().listing.files().len(), 1);

    assert!(
        refusal(&trees, &source, &Tree { id: TreeId([7; 20]), pack: None }).await.contains("do not hold tree 0707")
    );
    // That the cache has the tree from another pack does not excuse this source.
    refusal(&trees, &Source { pack: None, ..source.clone() }, &source.as_tree()).await;
    let no_blob = forged(&test_folder, &trees, "git rev-parse HEAD^{tree} HEAD:d").await;
    refusal(&trees, &no_blob, &no_blob.as_tree()).await;
    let no_folder = forged(&test_folder, &trees, "git rev-parse HEAD^{tree} HEAD:d/a").await;
    refusal(&trees, &no_folder, &no_folder.as_tree()).await;

    let junk = Source { pack: Some(trees.blobs().put_bytes("junk").await.unwrap()), ..source.clone() };
    assert!(refusal(&trees, &junk, &junk.as_tree()).await.contains("not a git pack"));
    let absent = Source { pack: Some(baton_proto::Blob::of(b"never stored")), ..source };
    refusal(&trees, &absent, &absent.as_tree()).await;
}

#[tokio::test]
async fn a_tree_that_could_write_outside_its_folder_is_refused() {
    let test_folder = TestFolder::new("git init -q; mkdir d; echo a > d/a; commit");
    let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
    for (entries, why) in [
        (r"040000 tree $d\t..\n", "does not stay inside"),
        (r"040000 tree $d\t.git\n", "stand for `.git`"),
        (r"120000 blob $a\tx\n100644 blob $a\tx.y\n040000 tree $d\tx\n", "two things"),
        (r"100644 blob $a\tx\n160000 commit $d\tsub\n", "not made of files"),
    ] {
        let objects = format!(
            r#"d=$(git rev-parse HEAD:d) a=$(git rev-parse HEAD:d/a); printf "{}" | git mktree --missing; echo $d; echo $a"#,
            entries.replace("commit $d", &format!("commit {}", "1".repeat(40)))
        );
        let source = forged(&test_folder, &trees, &objects).await;
        let message = refusal(&trees, &source, &source.as_tree()).await;
        assert!(message.contains(why), "{message}");
    }
}

#[tokio::test]
async fn the_cache_drops_idle_packs_and_keeps_those_in_use() {
    let test_folder = TestFolder::new("echo 0 > a");
    let trees = test_folder.trees(0).await;
    let packs = || test_folder.sh("find ../cache -name '*.pack' | wc -l");
    let first = test_folder.submit(&trees).await;
    let start = first.as_tree();
    let held = futures::future::try_join_all((0..8).map(|_| trees.load(&first, &start))).await.unwrap();
    assert_eq!(packs(), "1");
    for number in 1..5 {
        test_folder.sh(&format!("echo {number} > a"));
        let source = test_folder.submit(&trees).await;
        trees.load(&source, &source.as_tree()).await.unwrap();
        assert_eq!(packs(), "2");
    }
    assert!(held[0].packs[0].file("pack").exists());
}

#[tokio::test]
async fn what_the_cache_loses_is_fetched_again_and_stays_locked() {
    let test_folder = TestFolder::new("echo a > a");
    let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
    let source = test_folder.submit(&trees).await;
    let held = trees.load(&source, &source.as_tree()).await.unwrap();
    let read = async || {
        let (repo, file) = (held.repo()?, &held.listing.files()[0]);
        ContentReader::start(&repo, [file])?.whole(file).await
    };
    for damage in ["rm -r ../cache", "rm -r ../cache/*/*", "rm -f $pack", "rm -f $index", ": > $pack", ": > $index"] {
        let names = "pack=$(find ../cache -name '*.pack'); index=${pack%pack}idx; chmod u+w $pack $index";
        test_folder.sh(&format!("{names}; {damage}"));
        assert!(read().await.is_err(), "{damage}");
        trees.load(&source, &source.as_tree()).await.unwrap();
        // Another process that starts must not take the new folder for a leftover.
        test_folder.trees(0).await;
        assert_eq!(read().await.unwrap(), b"a\n", "{damage}");
    }

    let before = trees.restore(&held.packs).await.unwrap();
    let unrelated = Error::Corrupt(String::new());
    assert!(!trees.was_damaged(before, &held.packs, &unrelated).await.unwrap());
    let pack = held.packs[0].file("pack");
    fs::write(&pack, vec![0; source.pack.unwrap().size as usize]).unwrap();
    assert!(trees.was_damaged(before, &held.packs, &read().await.unwrap_err()).await.unwrap());
    assert_eq!(read().await.unwrap(), b"a\n");

    let before = trees.repairs();
    assert!(!trees.has_lost_files(before).await);
    fs::remove_file(&pack).unwrap();
    assert!(trees.has_lost_files(before).await && !trees.has_lost_files(trees.repairs()).await);
}

#[tokio::test]
async fn a_trim_drops_the_packs_that_attempts_have_let_go_of() {
    let test_folder = TestFolder::new("");
    let trees = test_folder.trees(0).await;
    let mut held = Vec::new();
    for number in 0..5 {
        test_folder.sh(&format!("echo {number} > a"));
        let source = test_folder.submit(&trees).await;
        held.push(trees.load(&source, &source.as_tree()).await.unwrap());
    }
    let files = Vec::from_iter(held.iter().map(|tree| tree.packs[0].file("pack")));
    held.truncate(1);
    trees.trim();
    assert_eq!(Vec::from_iter(files.iter().map(|file| file.exists())), [true, false, false, true, true]);
}

#[tokio::test]
async fn unpacked_sources_keep_to_a_quarter_of_the_cache() {
    let test_folder = TestFolder::new("");
    let trees = test_folder.trees(4 << 20).await;
    for (number, files) in [(1, 1), (2, 1), (3, 1), (4, 5)] {
        test_folder.sh(&format!("for f in $(seq {files}); do yes {number} | head -c 200000 > $f; done"));
        let source = test_folder.submit(&trees).await;
        let tree = trees.load(&source, &source.as_tree()).await.unwrap();
        assert_eq!(trees.unpacked_source(&tree).await.unwrap().is_some(), files == 1);
        trees.trim();
    }
    assert_eq!(test_folder.sh("find ../cache -maxdepth 2 -type f | xargs -n1 head -1 | sort"), "2\n3");
}

#[tokio::test]
async fn a_source_that_cannot_be_unpacked_is_left_in_its_pack() {
    let test_folder = TestFolder::new("echo a > a");
    let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
    let source = test_folder.submit(&trees).await;
    for (writable, scratch) in [(false, "missing"), (true, ".")] {
        let mut tree = trees.load(&source, &source.as_tree()).await.unwrap();
        tree.scratch.push(scratch);
        assert_eq!(trees.unpacked_source(&tree).await.unwrap().is_some(), writable);
    }
}

#[tokio::test]
async fn a_new_cache_removes_a_dead_one_and_leaves_a_live_one() {
    let test_folder = TestFolder::new("echo a > a; mkdir -p ../cache/trees-dead/pack ../cache/other");
    let first = test_folder.trees(Trees::DEFAULT_BYTES).await;
    assert!(!test_folder.at("cache/trees-dead").exists());
    let source = test_folder.submit(&first).await;
    let snapshot = first.load(&source, &source.as_tree()).await.unwrap();
    let second = test_folder.trees(Trees::DEFAULT_BYTES).await;
    assert!(snapshot.packs[0].file("idx").exists());
    drop((snapshot, first, second));
    assert_eq!(test_folder.sh("ls ../cache"), "other");
}

#[tokio::test]
async fn a_patch_that_gives_another_tree_fails_its_proof() {
    let test_folder =
        TestFolder::new("git init -q; for n in 1 2 3; do echo $n > a; commit; done; git diff HEAD~2 HEAD~1 > ../patch");
    let repo = Repo::new(&test_folder.at(""), [test_folder.at("src/.git/objects").as_path()]).unwrap();
    let tree = async |rev: &str| {
        let id = test_folder.sh(&format!("git rev-parse {rev}^{{tree}}")).parse().unwrap();
        super::Listing::new(super::ls_tree(&repo, id).await.unwrap().0).unwrap()
    };
    let patch = test_folder.at("patch");
    repo.prove(&tree("HEAD~2").await, &patch, &tree("HEAD~1").await).await.unwrap();
    for (from, why) in [("HEAD~2", "the patch gives tree"), ("HEAD", "cannot apply")] {
        let failure = Failure::from(repo.prove(&tree(from).await, &patch, &tree("HEAD").await).await.unwrap_err());
        assert!(failure.code == Code::CaptureFailed && failure.message.contains(why), "{failure}");
    }
}

#[tokio::test]
async fn a_large_tree_that_is_read_and_proved_by_its_changes_is_held_to_the_same_rules() {
    let test_folder = TestFolder::new("git init -q; mkdir d; seq 1000 | sed s,^,d/, | xargs touch; commit");
    let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
    let source = test_folder.submit(&trees).await;
    test_folder.sh("echo new > d/1; rm d/2; commit; git diff --binary HEAD~ > ../patch");
    let objects = "git rev-parse HEAD^{tree} HEAD:d";
    let as_tree = async |objects: &str| {
        let Source { tree: id, pack, .. } = forged(&test_folder, &trees, objects).await;
        Tree { id, pack }
    };
    assert!(refusal(&trees, &source, &as_tree(objects).await).await.contains("do not hold the file"));
    let to = trees.load(&source, &as_tree(&format!("{objects} HEAD:d/1")).await).await.unwrap();
    assert_eq!(to.source.differences(&to.listing), [b"d/1", b"d/2"]);

    let repo = to.repo().unwrap();
    repo.prove(&to.source, &test_folder.at("patch"), &to.listing).await.unwrap();
    test_folder.sh("echo more > d/3; git diff --binary HEAD~ > ../patch");
    let error = repo.prove(&to.source, &test_folder.at("patch"), &to.listing).await.unwrap_err();
    assert!(error.to_string().contains("the patch gives tree"), "{error}");
}

#[tokio::test]
async fn content_of_another_size_than_announced_never_reaches_git_as_commands() {
    let test_folder = TestFolder::new("");
    let repo = Repo::new(&test_folder.at("src"), []).unwrap();
    let mut importer = Importer::start(&repo).unwrap();
    importer.begin(2).await.unwrap();
    assert!(importer.write(b"abreset refs/heads/x\n").await.is_err());
    importer.write(b"a").await.unwrap();
    assert!(importer.finish().await.is_err());
    assert_eq!(fs::read_dir(repo.file("refs")).unwrap().count(), 0);
}
