//! What git answers in a sandbox whose source has a history, held against what it answers in the source.

use baton_proto::HistoryDepth::{self, All, Commits};
use baton_trees::source::{self, HistoryOrigin, Sealed};

use super::*;

/// Six commits with a merge and three tags. All that must stay behind has the word `private` in it.
const REPOSITORY: &str = r"git init -q -b trunk; mkdir other; echo 0 > other/f; commit; mkdir app
    step() { echo $1 >> app/f; echo sibling$1 >> other/f; git add -A; git commit -qm step$1; }
    step 1; git tag -a v1.0 -m first; git tag -a nested -m nested v1.0 2> /dev/null
    git checkout -qb side; echo side > app/g; commit; git checkout -q trunk
    step 2; git tag light; git merge -q side -m merge; step 3
    git checkout -qb private; echo private >> app/f; git commit -qam private; git tag -a private -m private
    git update-ref refs/remotes/origin/private HEAD; git checkout -q trunk; git notes add -m private
    echo private > app/f; git stash -q; git remote add origin ../private; git tag private-blob private:app/f
    git repack -adq";

const ANSWERS: &str = "git log --format='%H %P %an %ct %s'; git describe --dirty --match 'v*'; git describe --tags
    git log --format=%H -- f; git blame f; git tag --merged; git status --porcelain";
const EVERY_OBJECT: &str = "git cat-file --batch-all-objects --batch | tr -d '\\0'; git for-each-ref; cat .git/config";

impl Rig {
    /// Gives the warnings.
    async fn take(&mut self, mut sealed: Sealed, from: HistoryOrigin<'_>, depth: HistoryDepth) -> Vec<String> {
        let pack = self.test_folder.at("pack");
        source::add_history(&mut sealed, from, depth, &pack).await.unwrap();
        for file in source::history_files(&pack).into_iter().chain([pack]) {
            self.trees.blobs().put_file(file).await.unwrap();
        }
        self.task.manifest.start = sealed.source.as_tree();
        self.task.source = sealed.source;
        sealed.warnings
    }

    async fn take_folder(&mut self, name: &str, depth: HistoryDepth) -> Vec<String> {
        let sealed = self.test_folder.seal(name).await.unwrap();
        self.take(sealed, HistoryOrigin::Folder(&self.test_folder.at(name)), depth).await
    }

    async fn says(&self, script: &str) -> String {
        let staged = self.stage().await;
        let said = staged.sh(script).await;
        staged.close().await;
        said
    }

    /// `folder` is from `src`, and `within` leads from there, and from the workspace, to the file `f`.
    async fn answers_as(&self, folder: &str, within: &str) {
        let real = self.test_folder.sh(&format!("cd {folder}/{within}; {ANSWERS}"));
        assert_eq!(self.says(&format!("cd {within}; {ANSWERS}")).await, real);
        assert!(!self.says(EVERY_OBJECT).await.contains("private"));
    }
}

#[tokio::test]
async fn git_gives_the_real_answers_and_has_nothing_but_ancestors_and_their_tags() {
    let mut rig = Rig::new(REPOSITORY).await;
    assert_eq!(rig.take_folder("src", All).await, [""; 0]);
    rig.answers_as(".", "app").await;
    let rest = "git fsck --strict; git rev-parse --is-shallow-repository; git for-each-ref --format='%(refname:short)'";
    assert_eq!(rig.says(rest).await, "false\nmain\nlight\nnested\nv1.0");
    assert!(rig.changes("git gc -q").await.is_empty());

    let history = rig.task.source.history;
    rig.test_folder.sh("git worktree add -q --detach ../linked trunk");
    rig.take_folder("linked", Commits(99)).await;
    assert_eq!(rig.task.source.history, history);

    let sealed = rig.test_folder.seal("src").await.unwrap();
    let base = rig.test_folder.at("");
    rig.take(sealed, HistoryOrigin::Git { url: "src", rev: None, base: &base, folder: b"" }, All).await;
    assert_eq!(rig.task.source.history.map(|it| it.id()), history.map(|it| it.id()));
    rig.answers_as(".", "app").await;
}

#[tokio::test]
async fn a_depth_is_that_of_git_clone_and_a_shallow_clone_says_what_it_lacks() {
    let mut rig = Rig::new(&format!("{REPOSITORY}; git clone -q --depth 3 file://$PWD ../shallow")).await;
    let script = "git fsck --strict; git log --format='%H %P'; git tag --merged; git blame app/f";
    let cloned = rig.test_folder.sh(&format!("cd ../shallow; {}", script.replace("git fsck --strict;", "")));
    assert_eq!(rig.take_folder("src", Commits(3)).await, [""; 0]);
    assert_eq!(rig.says(script).await, cloned);
    assert_eq!(rig.take_folder("shallow", Commits(3)).await, [""; 0]);
    assert!(rig.take_folder("shallow", All).await[0].contains("only 4 of its commits"));
    assert_eq!(rig.says(script).await, cloned);
    assert!(rig.take_folder("src", Commits(1)).await[0].contains("before the latest tag"));
    assert_eq!(rig.says("git fsck --strict; git log --format=%s; git tag").await, "step3");
}

#[tokio::test]
async fn a_subfolder_has_the_real_commits_and_no_file_from_beside_it() {
    let mut rig = Rig::new(REPOSITORY).await;
    rig.take_folder("src/app", All).await;
    rig.answers_as("app", ".").await;
    assert!(!rig.says(EVERY_OBJECT).await.contains("sibling"));
    let work = "echo 4 >> f; git stash -q; git stash pop -q; git commit -qam four; git show --format= --name-only";
    assert_eq!(rig.says(work).await, "f");
    rig.take_folder("src/app", Commits(2)).await;
    assert_eq!(rig.says("git log --format=%s; git log --all --oneline > /dev/null").await, "step3\nmerge");
}

#[tokio::test]
async fn changes_since_the_commit_are_commits_on_top_of_it() {
    let mut rig = Rig::new(&format!("{REPOSITORY}; echo untracked > plan")).await;
    let head = rig.test_folder.sh("git rev-parse HEAD");
    rig.take_folder("src", All).await;
    assert_eq!(rig.says("git rev-parse HEAD; git status --porcelain").await, format!("{head}\n?? plan"));
    assert_eq!(rig.changes("echo more >> plan").await, ["plan"]);

    let on_top = format!("git fsck --strict; git status --porcelain; git log --format=%s --name-only {head}..");
    rig.test_folder.sh("git add plan");
    rig.take_folder("src", All).await;
    assert_eq!(rig.says(&on_top).await, "Uncommitted changes\n\nplan");
    rig.test_folder.sh("git rm -qf plan; echo dirty >> app/f");
    rig.take_folder("src", All).await;
    rig.task.manifest.start = rig.attempt("echo base >> app/g").await.unwrap().tree;
    assert_eq!(rig.says(&on_top).await, "Changes of this run\n\napp/g\nUncommitted changes\n\napp/f");
    assert!(rig.says("git describe --match 'v*'").await.starts_with("v1.0-6-g"));
    let blame = "git blame -L1,3 app/f";
    assert_eq!(rig.says(blame).await, rig.test_folder.sh(blame));
}

#[tokio::test]
async fn a_checkout_that_differs_from_its_commit_is_still_that_commit() {
    let crlf = "git config core.autocrlf true; rm app/f; git checkout -q app/f; grep -q \"$(printf '\\r')\" app/f";
    let mut rig = Rig::new(&format!("{REPOSITORY}; {crlf}")).await;
    rig.take_folder("src", All).await;
    rig.answers_as(".", "app").await;
    assert_eq!(rig.says("touch app/f; git status --porcelain").await, "");
    assert!(rig.changes("rm app/f; git checkout -q app/f").await.is_empty());
    rig.test_folder.sh(r"printf 'dirty\r\n' >> app/f");
    rig.take_folder("src", All).await;
    rig.task.manifest.start = rig.attempt(r"printf 'base\r\n' >> app/f").await.unwrap().tree;
    let on_top = "git fsck --strict --no-dangling; touch app/f; git status --porcelain; git log -2 --format= --numstat";
    assert_eq!(rig.says(on_top).await, "1\t0\tapp/f\n1\t0\tapp/f");

    rig.test_folder.sh("git config core.autocrlf false; rm app/f; git checkout -q app/f
        git init -q ../part; (cd ../part; echo 1 > p; commit); git submodule -q add \"$PWD/../part\" part; commit");
    rig.take_folder("src", All).await;
    rig.answers_as(".", "app").await;
}

#[tokio::test]
async fn a_history_that_cannot_be_had_is_refused_and_a_damaged_one_is_corrupt() {
    let partial = "git config uploadpack.allowFilter true; git clone -q --filter=blob:none file://$PWD ../partial";
    let mut rig = Rig::new(&format!("{REPOSITORY}; {partial}; mkdir ../plain; touch ../plain/a")).await;
    for (name, words) in [("partial", "partial clone"), ("partial/app", "partial clone"), ("plain", "needs a commit")] {
        let mut sealed = rig.test_folder.seal(name).await.unwrap();
        let [folder, pack] = [name, "pack"].map(|name| rig.test_folder.at(name));
        let error = source::add_history(&mut sealed, HistoryOrigin::Folder(&folder), All, &pack).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    rig.take_folder("src", All).await;
    rig.damage(rig.task.source.history.unwrap().pack);
    rig.fails("", Code::CorruptArtifact, "").await;
}
