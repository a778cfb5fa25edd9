//! Sealing real folders and repositories, and reading them back.

use std::{fs, time::Duration};

use baton_proto::{Source, Tree};

use super::*;
use crate::git::fixture::{Files, TestFolder, files, names};

const POINTER: &str = r"printf 'version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 3\n'";

/// The files of the source whose pack is in the file `pack`.
async fn unpacked(test_folder: &TestFolder, source: &Source) -> Files {
    let out = tempfile::tempdir().unwrap();
    let pack = test_folder.at("pack");
    checkout(source, &source.as_tree(), Packs { source: Some(&pack), tree: None }, out.path()).await.unwrap();
    files(out.path())
}

async fn sealed_names(test_folder: &TestFolder, folder: &str) -> (Vec<String>, Sealed) {
    let sealed = test_folder.seal(folder).await.unwrap();
    (names(&unpacked(test_folder, &sealed.source).await), sealed)
}

async fn revision(test_folder: &TestFolder, rev: Option<&str>) -> Result<Sealed, Error> {
    let revision = Revision { url: "src", rev, base: &test_folder.at(""), folder: None };
    seal_revision(&revision, &Purpose::Work, &test_folder.at("pack")).await
}

#[tokio::test]
async fn a_clean_repository_gives_its_commits_tree_and_is_not_written_to() {
    let test_folder = TestFolder::new(
        r#"git init -q; mkdir -p a/b a.b; echo 1 > a/b/c; echo 1 > a.b/c; : > a-; printf 'x\r\n\0' > "$(printf 'odd\377\n:')"
        echo 2 > :colon; chmod +x :colon; ln -s /nowhere link; seq 100000 > long; commit"#,
    );
    let state = || test_folder.sh("find . -exec ls -ld --full-time {} +");
    let before = state();
    let Sealed { source, warnings, .. } = test_folder.seal("src").await.unwrap();
    assert_eq!(state(), before);
    assert_eq!(source.tree.to_string(), test_folder.sh("git rev-parse HEAD^{tree}"));
    assert_eq!(source.commit.unwrap().to_string(), test_folder.sh("git rev-parse HEAD"));
    assert_eq!((source.commit_tree, source.dirty, warnings.len()), (Some(source.tree), false, 0));
    assert_eq!(unpacked(&test_folder, &source).await, files(&test_folder.at("src")));

    test_folder.sh("git gc -q; cp -a . ../copy; rm -rf ../copy/.git");
    assert_eq!(
        test_folder.seal("copy").await.unwrap().source,
        Source { commit: None, commit_tree: None, ..source.clone() }
    );
    assert_eq!(revision(&test_folder, None).await.unwrap().source, source);
}

#[tokio::test]
async fn ignored_files_stay_out_unless_tracked() {
    let test_folder = TestFolder::new(
        r"git init -q; mkdir build deep gone state; printf '*.log\r\nbuild/\n!keep.log\n' > .gitignore
        echo gone > .git/info/exclude; echo '*' > deep/.gitignore
        touch a.log keep.log build/new build/old deep/x gone/x state/db; git add -f build/old; mkfifo pipe",
    );
    let sealed =
        seal_folder(&test_folder.at("src"), &[test_folder.at("src/state")], &Purpose::Work, &test_folder.at("pack"))
            .await
            .unwrap();
    assert_eq!(names(&unpacked(&test_folder, &sealed.source).await), [".gitignore", "build/old", "keep.log"]);
    assert_eq!((sealed.source.commit, sealed.source.dirty), (None, true));
    assert!(matches!(&sealed.warnings[..], [warning] if warning.contains("`pipe`")), "{:?}", sealed.warnings);
}

#[tokio::test]
async fn every_kind_of_uncommitted_change_is_dirty() {
    for change in [
        "echo 2 > a",
        "rm a",
        "touch new",
        "chmod +x a",
        "echo 2 > a; git add a",
        "git update-index --assume-unchanged a; echo 22 > a",
    ] {
        let test_folder =
            TestFolder::new(&format!("git init -q; echo 1 > a; touch -t 200001010000 a; commit; {change}"));
        let source = test_folder.seal("src").await.unwrap().source;
        assert!(source.dirty, "{change}");
        assert_eq!(unpacked(&test_folder, &source).await, files(&test_folder.at("src")));
    }
}

#[tokio::test]
async fn a_checkout_with_converted_line_ends_is_clean_and_keeps_them() {
    let test_folder = TestFolder::new(
        "git init -q; echo '*.bat eol=crlf' > .gitattributes; echo a > a.bat; commit; rm a.bat; git checkout -q a.bat",
    );
    let source = test_folder.seal("src").await.unwrap().source;
    assert!(!source.dirty && source.commit_tree != Some(source.tree));
    assert_eq!(unpacked(&test_folder, &source).await[b"a.bat".as_slice()].1, b"a\r\n");
}

#[tokio::test]
async fn subfolders_worktrees_and_plain_folders_seal() {
    let test_folder = TestFolder::new(
        "git init -q; mkdir 's*b' skip; printf '*.o\nskip\n' > .gitignore; touch top 's*b/a' 's*b/a.o' skip/b; commit
        git worktree add -q ../linked; echo changed > top; mkdir ../plain ../empty; cp .gitignore 's*b'/* ../plain",
    );
    let (found, sub) = sealed_names(&test_folder, "src/s*b").await;
    assert_eq!((found, sub.source.dirty, sub.source.commit.is_some()), (vec!["a".to_owned()], false, true));
    let (found, linked) = sealed_names(&test_folder, "linked").await;
    assert_eq!(found, [".gitignore", "s*b/a", "top"]);
    assert_eq!((linked.source.commit, linked.source.dirty), (sub.source.commit, false));
    let (found, ignored) = sealed_names(&test_folder, "src/skip").await;
    assert_eq!((found, ignored.source.commit), (vec!["b".to_owned()], None));
    assert_eq!(sealed_names(&test_folder, "plain").await.0, [".gitignore", "a"]);
    assert_eq!(test_folder.seal("empty").await.unwrap().source, Source::EMPTY);
    assert!(matches!(test_folder.seal("src/top").await, Err(Error::NotAFolder(_))));
}

#[tokio::test]
async fn submodules_and_nested_repositories_go_in_as_plain_files() {
    let test_folder = TestFolder::new(
        "git init -q ../lib; (cd ../lib; echo '*.o' > .gitignore; touch code.c; commit)
        git init -q; echo '*.c' > .gitignore; git submodule add -q ../lib lib; commit; touch lib/code.o",
    );
    let (found, sealed) = sealed_names(&test_folder, "src").await;
    assert_eq!(found, [".gitignore", ".gitmodules", "lib/.gitignore", "lib/code.c"]);
    assert!(!sealed.source.dirty && sealed.warnings.is_empty());
    assert_eq!(revision(&test_folder, None).await.unwrap().source, sealed.source);

    test_folder.sh("echo edit > lib/code.c");
    assert!(test_folder.seal("src").await.unwrap().source.dirty);
    test_folder.sh("git init -q nested; touch nested/file");
    let (found, sealed) = sealed_names(&test_folder, "src").await;
    assert!(found.contains(&"nested/file".into()) && sealed.warnings[0].contains("`nested`"));

    test_folder.sh("git clone -q . ../clone");
    let error = test_folder.seal("clone").await.unwrap_err().to_string();
    assert!(error.contains("not checked out: `lib`"), "{error}");
}

#[tokio::test]
async fn content_that_is_not_in_the_folder_is_an_error() {
    let test_folder = TestFolder::new(&format!(
        "git init -q; echo '*.bin filter=lfs' > .gitattributes; {POINTER} > a.bin; {POINTER} > example.txt; commit"
    ));
    for result in [test_folder.seal("src").await, revision(&test_folder, None).await] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains("no content here: `a.bin`;"), "{error}");
    }
    test_folder.sh("echo abc > a.bin");
    assert_eq!(sealed_names(&test_folder, "src").await.0, [".gitattributes", "a.bin", "example.txt"]);
    test_folder.sh("git update-index --skip-worktree example.txt; rm example.txt");
    assert!(matches!(test_folder.seal("src").await, Err(Error::Sparse(_))));
}

#[tokio::test]
async fn reserved_names_warn_and_refused_names_fail() {
    let test_folder = TestFolder::new("mkdir inputs; touch inputs/a outputs inputs.txt");
    assert_eq!(test_folder.seal("src").await.unwrap().warnings.len(), 2);
    test_folder.sh("touch git~1");
    assert!(test_folder.seal("src").await.unwrap_err().to_string().contains("`git~1`"));
}

#[tokio::test]
async fn the_sources_configuration_attributes_and_hooks_never_run() {
    let test_folder = TestFolder::new(
        r#"git init -q; printf 'a\r\n$Id$\n' > a.txt; commit
        printf '#!/bin/sh\ntouch %s/../ran\ncat\n' "$PWD" > ../trap; chmod +x ../trap; trap="$PWD/../trap"
        echo '* filter=x diff=x text eol=lf ident working-tree-encoding=UTF-16' > .gitattributes
        for key in filter.x.clean filter.x.smudge diff.x.textconv diff.external core.fsmonitor core.pager \
            core.alternateRefsCommand uploadpack.packObjectsHook; do git config $key "$trap"; done
        for hook in post-index-change reference-transaction post-checkout pre-auto-gc; do cp ../trap .git/hooks/$hook; done
        touch a.txt"#,
    );
    let source = test_folder.seal("src").await.unwrap().source;
    assert_eq!(unpacked(&test_folder, &source).await, files(&test_folder.at("src")));
    revision(&test_folder, None).await.unwrap();
    assert!(!test_folder.at("ran").exists());
    test_folder.sh("git status > /dev/null 2>&1 < /dev/null || true");
    assert!(test_folder.at("ran").exists(), "the trap is armed");
}

#[tokio::test]
async fn a_revision_is_a_branch_a_tag_or_a_commit() {
    let test_folder = TestFolder::new(
        "git init -q -b main; echo 1 > a; commit; git tag -a -m one v1; git branch old; echo 2 > a; commit; echo 3 > a",
    );
    let first = test_folder.sh("git rev-parse HEAD~1");
    for rev in ["old", "v1", &first, &first[..8], "main~1", "HEAD^"] {
        let source = revision(&test_folder, Some(rev)).await.unwrap_or_else(|error| panic!("{rev}: {error}")).source;
        assert_eq!((source.commit.unwrap().to_string(), source.dirty), (first.clone(), false), "{rev}");
        assert_eq!(unpacked(&test_folder, &source).await[b"a".as_slice()].1, b"1\n");
    }
    assert!(revision(&test_folder, Some("nope")).await.unwrap_err().to_string().contains("no such branch"));
    for rev in ["", "--upload-pack=x", "a:b", "refs/*"] {
        assert!(matches!(revision(&test_folder, Some(rev)).await, Err(Error::BadRevision(_))), "{rev}");
    }
}

#[tokio::test]
async fn a_failed_fetch_does_not_show_the_password() {
    let test_folder = TestFolder::new("");
    let server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://me:hunter2@{}/app.git", server.local_addr().unwrap());
    let hang_up = async {
        loop {
            drop(server.accept().await);
        }
    };
    let base = test_folder.at("");
    let pack = test_folder.at("pack");
    let revision = Revision { url: &url, rev: None, base: &base, folder: None };
    let fetch = tokio::time::timeout(Duration::from_secs(300), seal_revision(&revision, &Purpose::Work, &pack));
    let error =
        tokio::select! { result = fetch => result.unwrap().unwrap_err().to_string(), () = hang_up => unreachable!() };
    assert!(error.contains("/app.git") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_diff_applies_and_a_checkout_never_overwrites() {
    let test_folder = TestFolder::new(r"echo 1 > a; echo gone > b; cp -a . ../before");
    let source = test_folder.seal("src").await.unwrap().source;
    fs::rename(test_folder.at("pack"), test_folder.at("source-pack")).unwrap();
    test_folder.sh(r"echo 2 > a; rm b; printf '\0\1' > c; echo '* -diff' > .gitattributes");
    let after = test_folder.seal("src").await.unwrap().source;
    let tree = Tree { id: after.tree, pack: after.pack };
    let source_pack = test_folder.at("source-pack");
    let tree_pack = test_folder.at("pack");
    let packs = Packs { source: Some(&source_pack), tree: Some(&tree_pack) };

    let mut patch = Vec::new();
    diff(&source, &tree, packs, &mut patch).await.unwrap();
    assert!(String::from_utf8_lossy(&patch).contains("-1\n+2\n"));
    fs::write(test_folder.at("patch"), patch).unwrap();
    test_folder.sh("cd ../before; git apply ../patch");
    assert_eq!(files(&test_folder.at("before")), files(&test_folder.at("src")));

    checkout(&source, &tree, packs, &test_folder.at("new/folder")).await.unwrap();
    assert_eq!(files(&test_folder.at("new/folder")), files(&test_folder.at("src")));
    assert!(matches!(checkout(&source, &tree, packs, &test_folder.at("new")).await, Err(Error::NotEmpty(_))));
    let swapped = Packs { source: packs.tree, tree: packs.source };
    assert!(diff(&source, &tree, swapped, &mut Vec::new()).await.unwrap_err().to_string().contains("has the digest"));
}
