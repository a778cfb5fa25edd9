//! Sources that differ from their commits, and the changes to them that a commit cannot hold.

use baton_proto::{
    Source, Tree,
    effect::{Committed, RemarkKind},
};

use super::*;
use crate::{
    git::{Trees, fixture::TestFolder},
    source::{Purpose, Sealed, seal_folder},
};

const SUBMODULE: &str = "git init -q ../lib; (cd ../lib; echo l > l.c; commit); git init -q; echo a > a; git submodule add -q ../lib lib; commit";
const FILTER: &str = "git init -q; git config filter.x.clean 'tr a-z A-Z'; git config filter.x.smudge 'tr A-Z a-z'
    printf '*.x filter=x\n*.y filter=y\n' > .gitattributes; echo low > a.x; commit";

async fn seal(test_folder: &TestFolder, folder: &str) -> Sealed {
    let purpose = Purpose::Push { plan_files: vec![test_folder.at("src").canonicalize().unwrap().join("plan.yaml")] };
    seal_folder(&test_folder.at(folder), &[], &purpose, &test_folder.at("pack")).await.unwrap()
}

struct Rig {
    test_folder: TestFolder,
    trees: Trees,
    source: Source,
}

impl Rig {
    async fn new(script: &str) -> Self {
        let test_folder = TestFolder::new(script);
        let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
        let source = seal(&test_folder, "src").await.source;
        trees.blobs().put_file(test_folder.at("pack")).await.unwrap();
        Self { test_folder, trees, source }
    }

    /// Stages what the script makes of a copy of the source's files.
    async fn stage(&self, edit: &str) -> Result<Option<Committed>, Error> {
        let copy = "rm -rf ../node; cp -a . ../node; cd ../node; find . -name .git -prune -exec rm -rf {} +";
        self.test_folder.sh(&format!("{copy}; {edit}"));
        let left = self.test_folder.seal("node").await.unwrap().source;
        self.trees.blobs().put_file(self.test_folder.at("pack")).await.unwrap();
        let result = self.trees.load(&self.source, &Tree { id: left.tree, pack: left.pack }).await.unwrap();
        stage(&self.source, &result).await.map(|staged| staged.committed)
    }

    async fn remarks(&self, edit: &str) -> Vec<(RemarkKind, String)> {
        let remarks = self.stage(edit).await.unwrap().unwrap().remarks;
        remarks.into_iter().map(|remark| (remark.kind, remark.paths.join(" "))).collect()
    }

    async fn refuses(&self, edit: &str, words: &str) {
        let error = self.stage(edit).await.unwrap_err().to_string();
        assert!(error.contains(words), "{edit}: {error}");
    }
}

#[tokio::test]
async fn a_submodule_stays_as_it_is_or_goes_whole() {
    let rig = Rig::new(SUBMODULE).await;
    for edit in ["echo more >> lib/l.c", "chmod +x lib/l.c", "mv lib/l.c a; touch lib/l.c"] {
        rig.refuses(edit, "inside a submodule: `lib/l.c`; make them in a run").await;
    }
    rig.refuses("touch lib/new", "inside a submodule: `lib/new`").await;
    rig.refuses("mv lib other", "cannot move a submodule: `lib`").await;
    rig.refuses(
        "mkdir new; touch new/n.c; git config -f .gitmodules submodule.n.path new",
        "add a submodule or move one: `new`",
    )
    .await;
    let edit = "rm -rf lib; echo file > lib";
    let tree = rig.stage(edit).await.unwrap().unwrap().tree;
    assert_eq!(tree.to_string(), rig.test_folder.sh(&format!("{edit}; git add -A; git write-tree")));
}

#[tokio::test]
async fn a_file_behind_a_filter_program_cannot_change() {
    let rig = Rig::new(FILTER).await;
    assert!(!rig.source.dirty);
    rig.refuses("echo more >> a.x", "through a filter program, and Baton runs none: `a.x`").await;
    rig.refuses("mv a.x b.x", "`b.x`").await;
    rig.refuses(": > .gitattributes", "files that no node changed: `a.x`").await;
    let remarks = rig.remarks("chmod +x a.x; echo new > b.y").await;
    assert_eq!(remarks, [(RemarkKind::Filtered, "a.x".into()), (RemarkKind::Unfiltered, "b.y".into())]);
}

#[tokio::test]
async fn a_change_that_would_leave_a_clone_modified_is_refused() {
    let rig = Rig::new(
        r"git init -q; printf '*.t text\n*.u working-tree-encoding=UTF-16\n' > .gitattributes
        echo '*.bin filter=lfs' > .git/info/attributes; printf 'a\r\n' > dos; echo unix > unix; commit",
    )
    .await;
    assert_eq!(rig.stage("echo more >> unix; echo new > new.t").await.unwrap(), None);
    rig.refuses("echo '* text' >> .gitattributes", "no node changed: `dos`; commit it yourself").await;
    rig.refuses("echo 'unix filter=lfs' >> .gitattributes", "no node changed: `unix`").await;
    rig.refuses(r"printf 'a\r\r\n' > twice.t", "would show these files as modified").await;
    rig.refuses("echo odd > odd.u", "odd.u").await;
    rig.refuses(
        "echo version https://git-lfs.github.com/spec/v1 > a.bin",
        "pointer in place of their content: `a.bin`",
    )
    .await;
    assert_eq!(rig.remarks("echo 'unix eol=crlf' >> .gitattributes").await, [(RemarkKind::Converted, "unix".into())]);
}

#[tokio::test]
async fn a_source_that_only_claims_to_be_clean_is_never_committed() {
    for (change, path) in [("echo 2 > a", "`a`"), ("rm a", "`a`"), ("touch new", "`new`"), ("chmod +x a", "`a`")] {
        let mut rig = Rig::new(&format!("git init -q; echo 1 > a; echo 1 > b; commit; {change}")).await;
        assert!(std::mem::take(&mut rig.source.dirty));
        // A dirty source's pack lacks the committed content, so this one is made whole.
        rig.test_folder.sh(
            "git add -A; { git rev-list --objects HEAD $(git write-tree); } | git pack-objects -q --stdout > ../pack",
        );
        rig.source.pack = Some(rig.trees.blobs().put_file(rig.test_folder.at("pack")).await.unwrap());
        rig.refuses("echo 2 > b", &format!("not what git checks out of its commit, at {path};")).await;
    }
}

#[tokio::test]
async fn line_ends_from_an_earlier_setting_are_clean_and_named() {
    let rig = Rig::new("git init -q; echo 1 > a; commit; rm a; git -c core.autocrlf=true checkout -q a").await;
    assert_eq!((rig.source.dirty, rig.remarks("touch b").await), (false, vec![(RemarkKind::Converted, "a".into())]));
}

#[tokio::test]
async fn only_what_git_would_call_changed_is_uncommitted() {
    let test_folder = TestFolder::new(&format!(
        r"git init -q; git config core.fileMode false; printf '*.bat eol=crlf\n*.bin filter=lfs\n' > .gitattributes
        printf '{}' > a.bin; cp a.bin b.bin; echo 1 | tee a.bat b.bat mode gone; commit
        printf '1\r\n' > a.bat; printf '2\r\n' > b.bat; printf abc > a.bin; printf abd > b.bin; chmod +x mode
        rm gone; touch plan.yaml other.yaml",
        lfs::pointer(baton_proto::Blob::of(b"abc"))
    ));
    assert_eq!(seal(&test_folder, "src").await.uncommitted.to_string(), "`b.bat`, `b.bin`, `gone`, `other.yaml`");
    test_folder.sh("cp a.bat b.bat; cp a.bin b.bin; echo 1 > gone; rm other.yaml");
    let Sealed { source, warnings, .. } = seal(&test_folder, "src").await;
    assert!(!source.dirty && warnings[0].ends_with("`plan.yaml`"), "{warnings:?}");
    assert!(test_folder.seal("src").await.unwrap().source.dirty);
    test_folder.sh("rm plan.yaml");
    assert!(!test_folder.seal("src").await.unwrap().source.dirty);

    test_folder.sh("mkdir 'a\\b'; touch 'a\\b/c'; seq 20000 > .git/info/attributes");
    let refusal = async |folder: &str| {
        let sealed = seal_folder(&test_folder.at(folder), &[], &Purpose::Merge, &test_folder.at("pack")).await;
        sealed.unwrap_err().to_string()
    };
    assert!(refusal("src").await.contains("more than 64 KiB of attributes"));
    test_folder.sh("rm .git/info/attributes");
    assert!(refusal("src/a\\b").await.contains("cannot record the folder"));
}
