//! What goes into a patch, what stays out, and what fails the node.

use super::*;

#[tokio::test]
async fn touching_a_file_is_no_change_and_a_disguised_edit_is_one() {
    let rig = Rig::new("echo 1 > a; echo 2 > b").await;
    let captured = rig.attempt("touch a; cp b c; mv c b; mkdir -p empty/folder").await.unwrap();
    assert_eq!((captured.tree, captured.patch), (rig.task.manifest.start, Blob::of(b"")));
    assert_eq!(rig.changes("cp -p a $HOME/a; echo 3 > a; touch -r $HOME/a a").await, ["a"]);
    assert_eq!(rig.changes("mv a c; mv b a; mv c b").await, ["a", "b"]);
}

#[tokio::test]
async fn new_files_are_ignored_by_the_rules_that_the_node_left() {
    let rig = Rig::new(
        r"git init -q; mkdir build; echo 1 > build/tracked; git add -A; printf 'build/\n*.log\n' > .gitignore",
    )
    .await;
    let script = r"echo 2 > build/tracked; touch build/new a.log :b.log; mkfifo build/pipe; mkdir -p x/build x/y/z venv
        touch x/build/f x/y/z/f x/y/z/c.log x/y/z/d.log x/y/build venv/f; echo '!c.log' > x/y/.gitignore; echo '*' > venv/.gitignore
        echo f >> .git/info/exclude; git config core.excludesFile .git/info/exclude";
    assert_eq!(rig.changes(script).await, ["build/tracked", "x/y/.gitignore", "x/y/build", "x/y/z/c.log", "x/y/z/f"]);
    assert_eq!(rig.changes("rm .gitignore; touch a.log").await, [".gitignore", "a.log"]);
    // Git does not follow a `.gitignore` that is a link.
    assert_eq!(
        rig.changes("mv .gitignore rules; ln -s rules .gitignore; touch a.log").await,
        [".gitignore", "a.log", "rules"]
    );
}

#[tokio::test]
async fn what_git_cannot_hold_fails_the_node_by_name() {
    let rig = Rig::new("echo 1 > a").await;
    for (script, words) in [
        ("mkdir d; mkfifo d/pipe", "`d/pipe`"),
        ("rm a; mkfifo a; echo a > .gitignore", "`a`"),
        ("mkdir .GIT; touch .GIT/config", "`.GIT/config`"),
        ("touch git~1", "`git~1`"),
        ("ln -s a .gitmodules", "`.gitmodules`"),
        ("truncate -s 513M big", "`big` has more than 512 MiB"),
        ("for n in 1 2 3 4 5 6 7 8 9; do truncate -s 500M $n; done", "more than 4096 MiB"),
        ("truncate -s 17M .gitignore", "more than 16 MiB"),
    ] {
        rig.fails(script, Code::CaptureFailed, words).await;
    }
}

#[tokio::test]
async fn changes_outside_writes_fail_with_their_paths() {
    let mut rig = Rig::new("mkdir src docs; touch src/a src/gen docs/a").await;
    rig.task.params.insert("name".into(), "*".into());
    rig.task.node.writes = Some(["src", "!src/gen", "docs/{{ params.name }}"].map(Into::into).to_vec());
    assert_eq!(rig.changes("echo 1 > src/a; touch 'docs/*' docs/a outputs/o").await, ["docs/*", "src/a"]);
    for (script, paths) in [
        ("echo 1 > src/gen; touch top", ": `src/gen`, `top`"),
        ("rm docs/a", ": `docs/a`"),
        ("chmod +x docs/a", ": `docs/a`"),
        ("mv docs/a src/b", ": `docs/a`"),
        ("mv src/a docs/b", ": `docs/b`"),
        ("touch $(seq 25)", " and 5 more"),
    ] {
        assert!(rig.fails(script, Code::OutsideWrites, "`writes`").await.ends_with(paths), "{script}");
    }
    rig.task.node.writes = Some(Vec::new());
    let staged = rig.stage().await;
    staged.sh("echo stray > src/b").await;
    let result = staged.workspace.capture(&staged.sandbox, &rig.secrets).await;
    let Err(Error::OutsideWrites { captured, .. }) = result else { panic!("{result:?}") };
    assert!(rig.text(captured.patch).await.contains("+stray"));
    staged.close().await;
}

#[tokio::test]
async fn nothing_that_holds_a_secret_is_stored_or_shown() {
    let mut rig = Rig::new("echo 'old s3cr3t' > old; echo '*.log' > .gitignore").await;
    rig.secrets = Secrets::new([("TOKEN", "s3cr3t")]).unwrap();
    rig.keep(&["deps"]);
    let stored = |rig: &Rig| rig.test_folder.sh("find ../blobs -type f | sort");
    let before = stored(&rig);
    for (script, place) in [
        ("echo s3cr3t > a", "the file `a`"),
        (r"(head -c 1048573 /dev/zero; echo s3cr3t) > a", "the file `a`"),
        ("ln -s s3cr3t a", "the file `a`"),
        ("touch a-s3cr3t", "a path"),
        ("mkfifo s3cr3t", "a path"),
        ("rm old", "the patch"),
        ("(head -c 3145725 /dev/zero; echo s3cr3t) > outputs/a", "the output `a`"),
        ("touch outputs/s3cr3t", "the name of an output"),
        ("echo s3cr3t > deps/a", "the kept file `deps/a`"),
        ("ln -s s3cr3t deps/a", "the kept link `deps/a`"),
        ("mkdir deps/s3cr3t", "the name of a kept path"),
    ] {
        let message = rig.fails(&format!("mkdir deps; {script}"), Code::SecretLeaked, place).await;
        assert!(message.contains("TOKEN") && !message.contains("s3cr3t"), "{message}");
        assert_eq!(stored(&rig), before, "{script}");
    }
    assert_eq!(rig.changes("mkdir deps; touch old new; echo s3cr3t > ignored.log").await, ["new"]);
}

#[tokio::test]
async fn a_sandboxs_configuration_attributes_and_hooks_never_run_on_the_host() {
    let rig =
        Rig::new(r"printf 'one\r\n' > a.txt; echo '* filter=x diff=x merge=x text eol=lf ident' > .gitattributes")
            .await;
    let ran = rig.test_folder.at("ran");
    let staged = rig.stage().await;
    staged
        .sh(&format!(
            r#"trap="$HOME/trap"; printf '#!/bin/sh\ntouch {}\ncat\n' > "$trap"; chmod +x "$trap"
            git init -q sub; rm -f .git/info/attributes; echo ignored > .gitignore; echo '* -diff' > sub/.gitattributes
            for repo in . sub; do
                mkdir -p $repo/.git/hooks
                for hook in post-index-change reference-transaction pre-applypatch; do cp "$trap" $repo/.git/hooks/$hook; done
                for key in filter.x.clean filter.x.smudge diff.x.textconv diff.x.command diff.external core.fsmonitor; do
                    git config -f $repo/.git/config $key "$trap"
                done
            done
            cp .git/config .gitconfig; cp .git/config config; cp .git/config $HOME/.gitconfig
            printf 'two\r\n$Id: x $\r\n' > a.txt; echo text > sub/b"#,
            ran.display()
        ))
        .await;
    let captured = staged.workspace.capture(&staged.sandbox, &rig.secrets).await.unwrap();
    rig.stage_with(StartFiles::tree(captured.tree)).await.unwrap().close().await;
    assert!(!ran.exists());
    let patch = rig.text(captured.patch).await;
    assert!(patch.contains("-one\r\n+two\r\n+$Id: x $\r\n") && patch.contains("+text\n"), "{patch}");
    staged.sh("git status < /dev/null || true").await;
    assert!(ran.exists(), "the trap is armed");
    staged.close().await;
}

#[tokio::test]
async fn a_folder_that_ends_in_a_space_is_quoted_in_headers_and_nowhere_else() {
    let rig = Rig::new("").await;
    // The long line is read in pieces, and one of them starts with what looks like a header.
    let script =
        r"mkdir 'd '; touch 'd /empty'; (head -c 65535 /dev/zero | tr '\0' x; echo 'diff --git a/d /f b/d /f') > long";
    let patch = rig.text(rig.attempt(script).await.unwrap().patch).await;
    assert!(patch.starts_with("diff --git \"a/d /empty\" \"b/d /empty\"\n"));
    assert!(patch.ends_with("xdiff --git a/d /f b/d /f\n"));
}
