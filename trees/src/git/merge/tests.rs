//! Merges of trees that a real git made, held against the plain way: one `git merge-tree` for each.

use baton_proto::{Tree, merge::Ancestor};

use super::*;
use crate::git::{ContentReader, fixture::TestFolder};

const SOURCE: &str = r#"git init -q
    mkdir dir other
    for name in text dir/a dir/b other/c; do seq 20 | sed "s,^,$name ," > $name; done
    printf '\0one' > binary; ln -s text link
    printf '* merge=ours text eol=crlf conflict-marker-size=3\n*.u merge=union\n*.b binary\n*.m -merge\n' > .gitattributes
    echo '* -text !eol' > .git/info/attributes
    commit; git tag source"#;

struct Rig {
    test_folder: TestFolder,
    trees: Trees,
    source: Source,
    lineage: Lineage,
}

impl Rig {
    /// Each node is a script, and the nodes that it descends from. It starts from the first one's tree.
    async fn new(nodes: &[(&str, &[usize])]) -> Self {
        let test_folder = TestFolder::new(SOURCE);
        let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
        let source = test_folder.submit(&trees).await;
        let mut lineage = Lineage::default();
        for (index, (script, parents)) in nodes.iter().enumerate() {
            let from = parents.first().map_or("source".into(), |parent| format!("n{parent}"));
            let id = test_folder.sh(&format!(
                "git checkout -qf {from}; {script}; commit; git tag n{index}
                 git rev-list --objects HEAD^{{tree}} | git pack-objects -q --window=0 --stdout > ../part; git rev-parse HEAD^{{tree}}"
            ));
            let tree = Tree {
                id: id.parse().unwrap(),
                pack: Some(trees.blobs().put_file(test_folder.at("part")).await.unwrap()),
            };
            lineage.trees.push(Ancestor {
                fields: Default::default(),
                node: format!("n{index}").parse().unwrap(),
                tree,
                parents: parents.to_vec(),
            });
        }
        Self { test_folder, trees, source, lineage }
    }

    async fn of(scripts: &[&str]) -> Self {
        Self::new(&scripts.iter().map(|script| (*script, &[][..])).collect::<Vec<_>>()).await
    }

    async fn open(&self) -> Merger<'_> {
        Merger::open(&self.trees, &self.source, &self.lineage).await.unwrap()
    }

    /// The tree that a script makes of the source.
    fn expect(&self, script: &str) -> TreeId {
        self.test_folder
            .sh(&format!("git checkout -qf source; {script}; commit; git rev-parse HEAD^{{tree}}"))
            .parse()
            .unwrap()
    }
}

fn said(merged: &Merged) -> Vec<String> {
    merged.conflicts.iter().map(Conflict::to_string).collect()
}

#[tokio::test]
async fn renames_binaries_modes_and_separate_lines_merge() {
    let scripts = [
        "sed -i '1s/$/ first/' text dir/a",
        "sed -i '20s/$/ last/' text; chmod +x binary",
        "mv dir/a 'é moved'",
        r"printf '\0two' > binary; ln -sf binary link",
        "rm -r other; echo file > other",
        "true",
    ];
    let rig = Rig::of(&scripts).await;
    let merger = rig.open().await;
    let all = rig.expect(&scripts.join("; "));
    for heads in [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0]] {
        let merged = merger.merge(&heads, OnConflict::Omit).await.unwrap();
        assert_eq!((said(&merged), merged.listing.id()), (vec![], all));
    }
    assert_eq!(merger.merge(&[], OnConflict::Omit).await.unwrap().listing.id(), rig.source.tree);
}

#[tokio::test]
async fn each_pair_is_merged_from_its_own_base() {
    let undo = "sed -i 's/ base//' text";
    let both = "sed -i '1s/$/ base/;20s/$/ side/' text";
    let rig = Rig::new(&[
        ("sed -i '1s/$/ base/' text", &[]),
        (undo, &[0]),
        ("echo new > new", &[0]),
        ("sed -i '20s/$/ side/' text", &[]),
        ("sed -i '20s/$/ side/' text", &[0, 3]),
        ("sed -i '1s/$/ base/' text", &[3, 0]),
        (undo, &[4]),
        ("sed -i 's/ side//' text", &[5]),
    ])
    .await;
    let merger = rig.open().await;
    let cases: [(&[usize], &str); 5] = [
        (&[1, 2], "echo new > new"),
        (&[2, 1], "echo new > new"),
        (&[1, 0], "true"),
        (&[4, 5], both),
        (&[6, 7], "true"),
    ];
    for (heads, script) in cases {
        let merged = merger.merge(heads, OnConflict::Omit).await.unwrap();
        assert_eq!((said(&merged), merged.listing.id()), (vec![], rig.expect(script)), "{heads:?}");
    }
}

#[tokio::test]
async fn a_conflict_names_both_sides_and_is_left_out_or_marked() {
    let cases = [
        ("sed -i '1s/$/ a/' text", "sed -i '1s/$/ b/' text", "text", None),
        ("sed -i '1s/$/ a/' text", "sed -i '1s/$/ b/' text; mv text moved", "moved", None),
        (r"printf '\0a' > binary", r"printf '\0b' > binary", "binary", Some(&b"\0b"[..])),
        ("echo more >> text", "rm text", "text", Some(b"")),
        ("mkdir new; echo a > new/a", "echo b > new", "new", Some(b"b\n")),
        ("mv dir moved", "echo b > dir/new", "moved/new", Some(b"b\n")),
    ];
    for (first, second, path, note) in cases {
        let rig = Rig::of(&[first, &format!("{second}; echo b > extra"), "echo c > last"]).await;
        let merger = rig.open().await;
        let omitted = merger.merge(&[0, 1, 2], OnConflict::Omit).await.unwrap();
        assert_eq!(said(&omitted), [format!("in {path}, n1 against n0")]);
        assert_eq!(
            (omitted.listing.id(), &omitted.taken[..]),
            (rig.expect(&format!("{first}; echo c > last")), &[0, 2][..])
        );

        let Merged { listing, conflicts, .. } = merger.merge(&[0, 1, 2], OnConflict::Mark).await.unwrap();
        assert!(conflicts == omitted.conflicts && listing.has(b"extra") && listing.has(b"last"));
        let mut noted = None;
        if let Some(file) = listing.get(format!("{path}{NOTE}2").as_bytes()) {
            noted = Some(ContentReader::start(&merger.repo, [file]).unwrap().whole(file).await.unwrap());
        }
        assert_eq!(noted.as_deref(), note, "{second}");
        let pack = merger.repo.pack(&listing, None, crate::git::Stored::ByOthers, &merger.repo.file("pack")).await;
        let tree = Tree { id: listing.id(), pack: pack.unwrap() };
        let _held = rig.trees.adopt(tree.pack.unwrap(), &merger.repo.file("pack")).await.unwrap();
        assert_eq!(
            unresolved(&rig.trees.load(&rig.source, &tree).await.unwrap(), &conflicts).await.unwrap(),
            conflicts
        );
    }
}

#[tokio::test]
async fn only_a_marker_that_was_left_is_still_a_conflict() {
    let scripts = [
        ("echo '<<<<<<< HEAD' >> text", true),
        ("printf '>>>>>>>' >> text", true),
        ("echo '>>>>>>> baton-incoming' > elsewhere", true),
        ("echo '<<<<<<< HEAD' > elsewhere; echo ======= >> text", false),
        ("rm text", false),
    ];
    let rig = Rig::of(&scripts.map(|(script, _)| script)).await;
    let given = [Conflict { path: "text".into(), node: "n1".parse().unwrap(), against: vec![] }];
    for (ancestor, (script, remains)) in rig.lineage.trees.iter().zip(scripts) {
        let tree = rig.trees.load(&rig.source, &ancestor.tree).await.unwrap();
        assert_eq!(unresolved(&tree, &given).await.unwrap().len(), usize::from(remains), "{script}");
    }
}

#[tokio::test]
async fn the_shortcut_gives_what_git_gives() {
    let rig = Rig::of(&[
        "echo more >> dir/a",
        "rm dir/a",
        "rm dir/b",
        "mv dir moved",
        "mkdir dir/deep; echo x > dir/deep/x",
        "mkdir moved; echo y > moved/y",
        "rm -r dir; echo file > dir",
        "rm text; mkdir text; echo z > text/z",
        "mv other/c dir/c",
        "chmod +x text other/c",
        "echo file > moved",
    ])
    .await;
    let merger = rig.open().await;
    let count = rig.lineage.trees.len();
    for (a, b) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
        let heads = [a, b, (a * 3 + b * 5 + 1) % count];
        let [quick, plain] = [Shortcut::Allowed, Shortcut::Forbidden]
            .map(|shortcut| merger.merge_with(&heads, OnConflict::Omit, shortcut));
        let quick = quick.await.unwrap();
        let plain = plain.await.unwrap();
        assert_eq!((quick.listing.id(), quick.conflicts), (plain.listing.id(), plain.conflicts), "{heads:?}");
    }
}

#[tokio::test]
async fn a_tree_that_its_pack_lacks_is_never_passed_over() {
    let mut rig = Rig::of(&["echo a > a", "echo b > b", "echo c > c"]).await;
    rig.lineage.trees[1].tree.pack = None;
    for heads in [&[0, 1, 2][..], &[0, 1]] {
        assert!(rig.open().await.merge(heads, OnConflict::Omit).await.is_err());
    }
    rig.lineage.trees[1].tree.pack = Some(rig.trees.blobs().put_bytes(vec![0u8; 64]).await.unwrap());
    assert!(matches!(Merger::open(&rig.trees, &rig.source, &rig.lineage).await, Err(Error::Corrupt(_))));
}

/// For each script, what is lost if it settles the merge of `sides`. It starts from the source.
async fn losses<const N: usize>(sides: &[&str], settlements: [&str; N]) -> Vec<Option<Lost>> {
    let rig = Rig::of(&[sides, &settlements].concat()).await;
    let merger = rig.open().await;
    let merged = merger.merge(&Vec::from_iter(0..sides.len()), OnConflict::Mark).await.unwrap();
    assert!(!merged.conflicts.is_empty());
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(600);
    let mut losses = Vec::new();
    for settled in &rig.lineage.trees[sides.len()..] {
        let result = rig.trees.load(&rig.source, &settled.tree).await.unwrap();
        losses.push(merger.dropped(&merged, &result, deadline).await.unwrap().into_iter().map(|(_, lost)| lost).max());
    }
    losses
}

#[tokio::test]
async fn a_dropped_side_is_found_in_every_kind_of_conflict() {
    const ONE: Option<Lost> = Some(Lost::OneSide);
    const BOTH: Option<Lost> = Some(Lost::BothSides);
    let [a, b, c] = ["echo a >> text", "echo b >> text", "echo c >> text"];
    let settlements = ["true", "rm text", "mv text new", a, "echo ab >> text; mv text new", r"printf 'a\nb\n' > new"];
    assert_eq!(losses(&[a, b], settlements).await, [BOTH, BOTH, BOTH, ONE, None, None]);
    assert_eq!(losses(&[a, b, c], ["true", c, r"printf 'c\nb\na\n' >> text"]).await, [BOTH, ONE, None]);
    assert_eq!(losses(&[a, "rm text"], ["true", a, "rm text", "echo less > text"]).await, [BOTH, ONE, ONE, None]);

    let [a, b, c] = [r"printf '\0a' > binary", r"printf '\0b' > binary", r"printf '\0c' > binary"];
    let beside = r"printf '\0a' > binary; printf '\0b' > binary2";
    assert_eq!(
        losses(&[a, b], ["true", "rm binary", ": > binary", b, c, beside]).await,
        [BOTH, BOTH, BOTH, ONE, None, None]
    );
    assert_eq!(losses(&[a, b, c], [c]).await, [ONE]);

    assert_eq!(losses(&["mv text x", "mv text y"], ["true", "rm text", "mv text x"]).await, [BOTH, BOTH, ONE]);
    let [file, folder] = ["echo file > new", "mkdir new; echo inner > new/f"];
    let apart = "echo file > newer; mkdir new; echo inner > new/f";
    assert_eq!(losses(&[file, folder], ["true", file, folder, apart]).await, [BOTH, ONE, ONE, None]);
}

#[tokio::test]
async fn long_texts_merge_as_git_merges_them() {
    let edit = |line: u32, mark: &str| format!("sed -i '{line}s/$/ {mark}/' long");
    let undo_first = "sed -i '9s/ a//' long";
    let rig = Rig::new(&[
        ("seq 250200 > long", &[]),
        (&edit(9, "a"), &[0]),
        (&format!("{}; sed -i 100,200d long; mv long 'é moved'; chmod +x 'é moved'", edit(200_000, "b")), &[0]),
        (&edit(9, "c"), &[0]),
        (&edit(90, "d"), &[0]),
        // Each of these has both 1 and 4 as its bases.
        (&format!("{}; {undo_first}", edit(90, "d")), &[1, 4]),
        (&format!("{}; {}", edit(9, "a"), edit(900, "e")), &[4, 1]),
    ])
    .await;
    let merger = rig.open().await;
    let cases: [(&[usize], &[&str]); 3] = [(&[2, 1], &[]), (&[1, 3], &["in long, n3 against n1"]), (&[5, 6], &[])];
    for (heads, conflicts) in cases {
        let own = merger.merge(heads, OnConflict::Mark).await.unwrap();
        assert!(!std::fs::read(merger.repo.file("deferred-merges")).unwrap().is_empty(), "{heads:?}");
        let by_git = merger.merge_by_git_alone(heads, OnConflict::Mark).await.unwrap();
        assert_eq!(said(&own), conflicts);
        assert_eq!((own.listing.id(), &own.clashes), (by_git.listing.id(), &by_git.clashes), "{heads:?}");
    }
}

#[tokio::test]
async fn built_in_merge_attributes_count_as_they_do_in_git_merge() {
    let both = |name: &str| [format!("sed -i '2s/$/ a/' {name}"), format!("sed -i '2s/$/ b/; 9s/$/ b/' {name}")];
    let apart = |name: &str| [format!("sed -i '1s/$/ a/' {name}"), format!("sed -i '9s/$/ b/' {name}")];
    let [moved, edited] = both("text");
    let cases = [
        (both("'é [x].u'"), true),
        (both("long.u"), true),
        (both("text"), false),
        (apart("text"), true),
        (apart("a.b"), false),
        (apart("a.m"), false),
        (apart("long.m"), false),
        ([format!("{moved}; mv text text.u"), edited.clone()], true),
        // The attributes are those of the merge so far.
        ([format!("{moved}; echo 'text merge=union' >> .gitattributes"), edited.clone()], true),
        ([moved, format!("{edited}; echo 'text merge=union' >> .gitattributes")], false),
    ];
    let starts = ["seq 20 | tee 'é [x].u' a.b > a.m", "seq 250200 | tee long.u > long.m"].map(|it| (it, &[][..]));
    let edits = cases.iter().flat_map(|(sides, _)| sides);
    let edits = edits.map(|side| (side.as_str(), if side.contains("long") { &[1][..] } else { &[0][..] }));
    let rig = Rig::new(&starts.into_iter().chain(edits).collect::<Vec<_>>()).await;
    let merger = rig.open().await;
    for (index, (sides, is_clean)) in cases.iter().enumerate() {
        let [ours, theirs] = [2 * index + 2, 2 * index + 3];
        let merged = merger.merge(&[ours, theirs], OnConflict::Omit).await.unwrap();
        let by_git = rig.test_folder.sh(&format!(
            "git checkout -qf n{ours}; if git merge -q --no-edit n{theirs} >&2; then git rev-parse HEAD^{{tree}}; fi"
        ));
        let own = merged.conflicts.is_empty().then(|| merged.listing.id().to_string());
        assert_eq!((own.is_some(), own.unwrap_or_default()), (*is_clean, by_git), "{sides:?}");
    }
}
