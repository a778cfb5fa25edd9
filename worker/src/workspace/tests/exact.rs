//! Patches are exact: random changes, applied by plain `git apply`, give the files that the node left.

use std::{
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
};

use baton_trees::git::{
    fixture::{Files, files},
    path,
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config as Cases, RngSeed},
};

use super::*;

/// Few names, so that files, folders and links often take each other's place.
const NAMES: &[&[u8]] = &[
    b"a",
    b"b",
    b"a.b",
    b"A",
    b"two words",
    b" edge ",
    b"-dash",
    b":colon",
    b"q\"uo'te",
    b"back\\slash",
    b"new\nline",
    b"tab\t",
    b"cr\r",
    b"caf\xc3\xa9",
    b"latin\xe9\xff",
    b"*[?]",
    b"dev",
    b"null",
    b"x.log",
    b"build",
];
const TEXTS: &[&[u8]] = &[
    b"",
    b"\n",
    b"one\n",
    b"one",
    b"one\r\n",
    b"\r",
    b"trailing \t\n",
    b"\xef\xbb\xbf",
    b"\xff\xfeh\0i\0",
    b"$Id$\n",
    b"$Id: 1 $\n",
    b"diff --git a/a b/a\n",
    b"-- a/a\n",
    b"@@ -1 +1 @@\n",
    b"\\ No newline at end of file\n",
    b"1\n2\n3\n4\n5\n6\n7\n8\n",
];
const ATTRIBUTES: &[&[u8]] = &[
    b"* text=auto eol=crlf\n",
    b"* text eol=lf\n",
    b"* -diff\n",
    b"* diff\n",
    b"* binary\n",
    b"* ident\n",
    b"* filter=lfs diff=lfs\n",
    b"* working-tree-encoding=UTF-16\n",
    b"* export-ignore whitespace=-cr-at-eol\n",
];
const IGNORES: &[&[u8]] =
    &[b"*.log\n", b"build/\n", b"/a\n", b"!x.log\n", b"*\n", b"*\n!*/\n!b\n", b"latin\xe9*\r\n", b"**/b/*\n", b""];
const TARGETS: &[&[u8]] = &[b"a", b"../a", b".", b"/nowhere", b"a//b/", b"new\nline", b"\xff"];
const REPOSITORY_FATES: &[&str] = &[
    "",
    "rm -rf .git",
    "rm -rf .git; git init -q",
    "commit; git checkout -q -b other",
    "git rm -rq --cached --ignore-unmatch .; git config core.autocrlf true; git config core.fileMode false",
    "echo junk > .git/index; echo junk > .git/HEAD; echo '*' > .git/info/exclude",
    "rm -rf .git; echo 'gitdir: /nowhere' > .git",
    "rm -rf .git; ln -s . .git",
    "git init -q nested; echo n > nested/n; (cd nested; commit); mkdir linked; echo 'gitdir: ..' > linked/.git; touch linked/l",
];

#[derive(Debug, Clone)]
enum Edit {
    Write(Vec<u8>, Vec<u8>, bool),
    Link(Vec<u8>, &'static [u8]),
    /// These pick one of the files that are there.
    Append(Index, Vec<u8>),
    Chmod(Index),
    Delete(Index),
    Rename(Index, Vec<u8>),
    BecomeLink(Index, &'static [u8]),
    BecomeFolder(Index, Vec<u8>),
    FolderBecomes(Index, Option<&'static [u8]>),
    MoveFolder(Index, Vec<u8>),
    SwapFolders(Index, Index),
}

fn edit() -> impl Strategy<Value = Edit> {
    let at = || vec(select(NAMES), 1..4).prop_map(|names| names.join(&b'/'));
    let content =
        || prop_oneof![3 => vec(select(TEXTS), 0..5).prop_map(|texts| texts.concat()), 1 => vec(any::<u8>(), 0..3000)];
    let rules = |name: &'static [u8], texts| {
        (vec(select(NAMES), 0..2), select(texts)).prop_map(move |(folder, text): (_, &[u8])| {
            Edit::Write(path::join(&folder.concat(), name), text.to_vec(), false)
        })
    };
    let pick = any::<Index>;
    prop_oneof![
        6 => (at(), content(), any::<bool>()).prop_map(|(at, content, executable)| Edit::Write(at, content, executable)),
        1 => rules(b".gitattributes", ATTRIBUTES),
        1 => rules(b".gitignore", IGNORES),
        1 => (at(), select(TARGETS)).prop_map(|(at, target)| Edit::Link(at, target)),
        2 => (pick(), content()).prop_map(|(file, more)| Edit::Append(file, more)),
        1 => pick().prop_map(Edit::Chmod),
        1 => pick().prop_map(Edit::Delete),
        1 => (pick(), at()).prop_map(|(file, to)| Edit::Rename(file, to)),
        1 => (pick(), select(TARGETS)).prop_map(|(file, target)| Edit::BecomeLink(file, target)),
        1 => (pick(), content()).prop_map(|(file, content)| Edit::BecomeFolder(file, content)),
        1 => (pick(), proptest::option::of(select(TARGETS))).prop_map(|(file, target)| Edit::FolderBecomes(file, target)),
        1 => (pick(), at()).prop_map(|(file, to)| Edit::MoveFolder(file, to)),
        1 => (pick(), pick()).prop_map(|(one, other)| Edit::SwapFolders(one, other)),
    ]
}

/// The files of a workspace, less Baton's two links.
fn left(root: &Path) -> Files {
    let mut left = files(root);
    left.retain(|at, _| at != b"inputs" && at != b"outputs");
    left
}

/// Changes files, and writes a script that makes the same changes to a copy of them.
struct Editor<'a> {
    root: &'a Path,
    script: String,
}

/// A command that prints the bytes.
fn print(bytes: &[u8]) -> String {
    format!("printf '{}'", bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
}

impl Editor<'_> {
    /// Records a command in which `$a` and `$b` are the two names.
    fn record(&mut self, command: &str, a: &[u8], b: &[u8]) {
        self.script += &format!("a=$({}); b=$({}); {command}\n", print(a), print(b));
    }

    fn place(&self, at: &[u8]) -> PathBuf {
        self.root.join(path::native(at))
    }

    /// Removes whatever is at `at` or in the way of it, following no link.
    fn clear(&mut self, at: &[u8]) -> PathBuf {
        for folder in path::folders(at) {
            if !self.place(folder).symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let _ = fs::remove_file(self.place(folder));
                fs::create_dir(self.place(folder)).unwrap();
                self.record(r#"rm -f "./$a"; mkdir "./$a""#, folder, b"");
            }
        }
        let place = self.place(at);
        let _ = fs::remove_file(&place).or_else(|_| fs::remove_dir_all(&place));
        self.record(r#"rm -rf "./$a""#, at, b"");
        place
    }

    fn write(&mut self, at: &[u8], content: &[u8], executable: bool) {
        let is_in_place = path::folders(at).all(|folder| !self.place(folder).is_symlink())
            && self.place(at).symlink_metadata().is_ok_and(|found| found.is_file());
        let place = if is_in_place { self.place(at) } else { self.clear(at) };
        let mode = if executable { 0o755 } else { 0o644 };
        fs::write(&place, content).unwrap();
        fs::set_permissions(place, fs::Permissions::from_mode(mode)).unwrap();
        self.record(&format!(r#"{} > "./$a"; chmod {mode:o} "./$a""#, print(content)), at, b"");
    }

    fn link(&mut self, at: &[u8], target: &[u8]) {
        symlink(path::native(target), self.clear(at)).unwrap();
        self.record(r#"ln -s -- "$b" "./$a""#, at, target);
    }

    fn rename(&mut self, from: &[u8], to: &[u8]) {
        fs::rename(self.place(from), self.clear(to)).unwrap();
        self.record(r#"mv "./$a" "./$b""#, from, to);
    }
}

/// Gives the script.
fn apply(root: &Path, edits: &[Edit]) -> String {
    let mut editor = Editor { root, script: String::new() };
    for edit in edits {
        let there = Vec::from_iter(left(root));
        let pick = |index: &Index| index.get(&there);
        match edit {
            Edit::Write(at, content, executable) => editor.write(at, content, *executable),
            Edit::Link(at, target) => editor.link(at, target),
            _ if there.is_empty() => {}
            Edit::Append(file, more) => editor.write(&pick(file).0, &[&pick(file).1.1[..], more].concat(), false),
            Edit::Chmod(file) => {
                editor.write(&pick(file).0, &pick(file).1.1, pick(file).1.0 == baton_trees::git::FileMode::File)
            }
            Edit::Delete(file) => drop(editor.clear(&pick(file).0)),
            Edit::Rename(file, to) => {
                editor.rename(&pick(file).0, b"aside");
                editor.rename(b"aside", to);
            }
            Edit::MoveFolder(file, to) => {
                editor.rename(path::folders(&pick(file).0).next_back().unwrap_or(&pick(file).0), b"aside");
                editor.rename(b"aside", to);
            }
            Edit::SwapFolders(one, other) => {
                let [one, other] = [one, other].map(|file| path::names(&pick(file).0).next().unwrap());
                if one != other {
                    editor.rename(one, b"aside");
                    editor.rename(other, one);
                    editor.rename(b"aside", other);
                }
            }
            Edit::BecomeLink(file, target) => editor.link(&pick(file).0, target),
            Edit::BecomeFolder(file, content) => editor.write(&path::join(&pick(file).0, b"inner"), content, false),
            Edit::FolderBecomes(file, target) => match (path::folders(&pick(file).0).next(), target) {
                (Some(folder), Some(target)) => editor.link(folder, target),
                (Some(folder), None) => editor.write(folder, b"was a folder\n", false),
                (None, _) => {}
            },
        }
    }
    editor.script
}

/// With an engine, the same change over a layer must give the same capture, and its result the same sandbox.
async fn check(start: &[Edit], change: &[Edit], fate: &str, engine: Option<SandboxRig>) {
    let test_folder = TestFolder::new("");
    apply(&test_folder.at("src"), start);
    // No patch lets `git apply` put a folder in place of a link that loops, so only the change may make such links.
    for place in files(&test_folder.at("src")).keys().map(|at| test_folder.at("src").join(path::native(at))) {
        if place.metadata().is_err_and(|error| error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())) {
            fs::remove_file(place).unwrap();
        }
    }
    // A tree has no empty folders.
    test_folder.sh("find . -mindepth 1 -type d -empty -delete");
    // Tracked, so that the start tree also has files that its own rules ignore.
    test_folder.sh("cp -a . ../applied; git init -q; echo '* -text -ident !working-tree-encoding' > .git/info/attributes; git add -Af .");
    let before = files(&test_folder.at("src"));
    let mut rig = Rig::on(test_folder).await;
    let staged = rig.stage().await;
    assert_eq!(left(&staged.root()), before);
    assert_eq!(staged.sh("git status --porcelain 2> /dev/null").await, "");
    let identity = |at: &Vec<u8>| {
        let found = staged.root().join(path::native(at)).symlink_metadata().unwrap();
        (found.ino(), found.created().ok())
    };
    let tracked = Vec::from_iter(before.keys().map(identity));
    let script = apply(&staged.root(), change);
    staged.sh(fate).await;

    // Git's own walk, over a copy with no repository in it, says which new files are not ignored.
    let mut expected = left(&staged.root());
    rig.test_folder.sh(&format!(
        "cp -a '{}' ../copy; cd ../copy; find . -name .git -prune -exec rm -rf {{}} +; git init -q
        git ls-files -z --others --exclude-standard > ../visible",
        staged.root().display()
    ));
    let visible = fs::read(rig.test_folder.at("visible")).unwrap();
    // A tracked file stays wherever it is moved.
    expected.retain(|at, _| {
        before.contains_key(at)
            || tracked.contains(&identity(at))
            || visible.split(|&byte| byte == 0).any(|seen| seen == at)
    });

    let captured = rig.capture(staged).await.unwrap();
    let paths = std::collections::BTreeSet::from_iter(before.keys().chain(expected.keys()).cloned());
    assert_eq!(captured.changed, Vec::from_iter(paths.into_iter().filter(|at| before.get(at) != expected.get(at))));
    rig.trees.blobs().get_file(captured.patch, rig.test_folder.at("patch")).await.unwrap();
    if captured.patch.size > 0 {
        rig.test_folder.sh("cd ../applied; git apply ../patch");
    }
    assert_eq!(files(&rig.test_folder.at("applied")), expected);
    let fresh = rig.stage_with(StartFiles::tree(captured.tree)).await.unwrap();
    assert_eq!(left(&fresh.root()), expected);
    fresh.close().await;

    let Some(engine) = engine else { return };
    rig.use_layers(&engine, u64::MAX);
    let layered = rig.attempt(&format!("{script}{fate}")).await.unwrap();
    assert_eq!((layered.tree, layered.patch, &layered.warnings), (captured.tree, captured.patch, &captured.warnings));
    super::layers::assert_same_as_a_copy(&mut rig, StartFiles::tree(captured.tree)).await;
    rig.sandboxes.close().await;
}

proptest! {
    #![proptest_config(Cases {
        cases: 64,
        rng_seed: RngSeed::Fixed(2),
        max_shrink_iters: 100,
        failure_persistence: None,
        ..Cases::default()
    })]

    #[test]
    fn git_apply_of_the_patch_gives_the_files_that_were_left(
        start in vec(edit(), 0..25),
        change in vec(edit(), 0..25),
        fate in select(REPOSITORY_FATES),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(check(&start, &change, fate, None));
    }
}

proptest! {
    #![proptest_config(Cases {
        cases: 24,
        rng_seed: RngSeed::Fixed(3),
        max_shrink_iters: 30,
        failure_persistence: None,
        ..Cases::default()
    })]

    #[test]
    fn a_layer_changes_neither_the_capture_nor_the_files(
        start in vec(edit(), 10..40),
        change in vec(edit(), 0..12),
        // The image has no git.
        fate in select(&["", "rm -rf .git"][..]),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(check(&start, &change, fate, super::layers::engine()));
    }
}
