//! Patches and merges of long texts, held against a real git.

use std::fs;

use super::{apply::apply_hunks, unified::write_hunks, *};
use crate::git::{fixture::TestFolder, ls_tree};

/// A seeded source of numbers below a bound.
fn numbers(mut seed: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % bound
    }
}

fn applied(old: &[u8], hunks: &[u8]) -> Option<Vec<u8>> {
    let mut new = Vec::new();
    apply_hunks(old, hunks, |bytes| new.extend_from_slice(bytes)).unwrap().then_some(new)
}

#[test]
fn git_applies_the_hunks_of_any_two_texts_and_so_does_baton() {
    let folder = TestFolder::new("");
    let mut below = numbers(1);
    let mut patch = Vec::new();
    let mut expected = Vec::new();
    for case in 0..300 {
        let kinds = [1, 2, 20, 100_000][case % 4];
        let length = below([8, 3000][usize::from(case % 3 == 0)]);
        let mut text: Vec<String> = (0..length).map(|_| format!("{}\n", below(kinds))).collect();
        let whole = |text: &[String], cut: usize| {
            text.concat()
                .as_bytes()
                .split_last()
                .map_or(Vec::new(), |(last, rest)| rest.iter().chain((cut > 0).then_some(last)).copied().collect())
        };
        let old = whole(&text, below(4));
        for _ in 0..=below(30) {
            let at = below(text.len() + 1);
            let end = text.len().min(at + below(4));
            let added: Vec<_> = (0..below(4)).map(|_| format!("{}\n", below(kinds + 1))).collect();
            text.splice(at..end, added);
        }
        let new = whole(&text, below(4));
        let mut hunks = Vec::new();
        write_hunks(&old, &new, &mut hunks).unwrap();
        assert_eq!(applied(&old, &hunks).as_ref(), Some(&new), "case {case}");
        if old != new {
            patch.extend(format!("diff --git a/{case} b/{case}\n--- a/{case}\n+++ b/{case}\n").bytes().chain(hunks));
            fs::write(folder.at(&format!("src/{case}")), old).unwrap();
            expected.push((case, new));
        }
    }
    fs::write(folder.at("patch"), patch).unwrap();
    folder.sh("git init -q; git apply --whitespace=nowarn ../patch");
    for (case, new) in expected {
        assert!(fs::read(folder.at(&format!("src/{case}"))).unwrap() == new, "case {case}");
    }
}

#[test]
fn a_hunk_that_does_not_fit_exactly_is_not_confirmed() {
    let old = b"1\n2\n3\n4\n";
    assert_eq!(applied(old, b"@@ -2,2 +2,2 @@ note\n-2\n+x\n 3\n").unwrap(), b"1\nx\n3\n4\n");
    for hunks in [
        "@@ -1,2 +1,2 @@\n-2\n+x\n 3\n",
        "@@ -2,2 +3,2 @@\n-2\n+x\n 3\n",
        "@@ -2,2 +2,1 @@\n-2\n+x\n 3\n",
        "@@ -2 +2 @@\n-2\n+x\n",
        "@@ -2,2 +2,2 @@\n-2\n+x\n",
        "@@ -2,2 +2,2 @@\n-2\n+x\n 3\n+more\n",
        "@@ -4 +4 @@\n-4\n+x",
        "@@ -9,0 +9 @@\n+x\n",
    ] {
        assert_eq!(applied(old, hunks.as_bytes()), None, "{hunks}");
    }
}

/// Records that differ only in a number must not be matched with their neighbours, or a merge would edit the wrong one.
#[test]
fn an_edit_stays_with_its_own_record_among_many_alike() {
    let record = |id: usize, state: &str| format!("{{\n id: {id},\n kind: usual,\n state: {state},\n}}\n");
    let text = |added: usize, closed: usize| {
        let ids = (0..100).chain(50_000..50_000 + added).chain(100..20_000 - added);
        ids.map(|id| record(id, if id == closed { "closed" } else { "open" })).collect::<String>().into_bytes()
    };
    let merged = merge(&text(0, usize::MAX), [&text(500, usize::MAX), &text(0, 7000)], Clash::Mark(["a", "b"]));
    assert!(!merged.has_conflict && merged.text == text(500, 7000));
}

#[test]
fn changes_merge_unless_they_touch_and_differ() {
    for (base, ours, theirs, expected) in [
        ("1,2,3,", "x,2,3,", "1,2,y,", "x,2,y,"),
        ("1,2,3,", "1,x,3,", "1,x,3,", "1,x,3,"),
        ("1,1,2,3,4,", "1,1,1,2,3,4,", "1,1,1,2,3,y,", "1,1,1,2,3,y,"),
        ("1,2,3,4,", "1,x,3,4,", "1,2,y,4,", "1,<<<<<<< a,x,3,=======,2,y,>>>>>>> b,4,"),
        ("1,2,3,", "1,3,", "1,y,3,", "1,<<<<<<< a,=======,y,>>>>>>> b,3,"),
        ("1,", "1,x", "1,y", "1,<<<<<<< a,x,=======,y,>>>>>>> b,"),
        ("", "x,", "y,", "<<<<<<< a,x,=======,y,>>>>>>> b,"),
    ] {
        let [base, ours, theirs, expected] = [base, ours, theirs, expected].map(|text| text.replace(',', "\n"));
        let merged = merge(base.as_bytes(), [ours.as_bytes(), theirs.as_bytes()], Clash::Mark(["a", "b"]));
        assert_eq!((str::from_utf8(&merged.text).unwrap(), merged.has_conflict), (&*expected, expected.contains('<')));
    }
    assert!(merge(b"1\n2\n3\n", [b"x\n2\n3\n", b"1\n2\n\0"], Clash::Mark(["a", "b"])).has_conflict);
}

#[tokio::test]
async fn a_patch_with_long_files_is_one_that_git_applies_and_is_proved_without_git_reading_them() {
    let folder = TestFolder::new(
        r#"git init -q; mkdir 'd '; yes '' | head -n 250001 > long; echo 1 > short
        cp long 'd /é"'; cp long gone; cp long 'a b'; commit
        sed -i '7s/^/x/' long 'd /é"'; chmod +x long; echo 2 > short; rm gone; mkdir gone; mv 'a b' gone/new; commit"#,
    );
    let repo = Repo::new(&folder.at(""), [folder.at("src/.git/objects").as_path()]).unwrap();
    let list = async |rev: &str| {
        let tree = folder.sh(&format!("git rev-parse {rev}^{{tree}}")).parse().unwrap();
        Listing::new(ls_tree(&repo, tree).await.unwrap().0).unwrap()
    };
    let (from, to) = (list("HEAD~").await, list("HEAD").await);
    let mut patch = repo.diff(&from, &to).await.unwrap();
    let mut bytes = Vec::new();
    while let Some(chunk) = patch.chunk().await.unwrap() {
        bytes.extend_from_slice(chunk);
    }
    let file = folder.at("patch");
    fs::write(&file, &bytes).unwrap();
    let by_git = folder.sh("git read-tree HEAD~; git apply --cached --whitespace=nowarn ../patch; git write-tree");
    assert_eq!(by_git, to.id().hex());

    repo.prove(&from, &file, &to).await.unwrap();
    let left_to_git = fs::read_to_string(repo.file("patch-rest")).unwrap();
    assert!(left_to_git.starts_with("diff --git a/short") && left_to_git.ends_with("-1\n+2\n"), "{left_to_git:.300}");
    fs::write(&file, String::from_utf8(bytes).unwrap().replace("+x\n", "+y\n")).unwrap();
    assert!(repo.prove(&from, &file, &to).await.unwrap_err().to_string().contains("the patch gives tree"));
}
