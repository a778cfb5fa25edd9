//! Applying changes to folders that the user has changed too.

use super::*;
use crate::git::fixture::{TestFolder, files};

/// The source is in `src`, what the node left in `node`, and the user's copy in `mine`.
struct Rig {
    folder: TestFolder,
    change: NodeChange,
}

impl Rig {
    async fn new(source: &str, node: &str, user: &str) -> Self {
        let folder = TestFolder::new(source);
        folder.sh(&format!("cp -a . ../node; cp -a . ../mine; cd ../node; {node}\ncd ../mine; {user}"));
        let source = folder.seal("src").await.unwrap().source;
        folder.sh("mv ../pack ../source");
        let left = folder.seal("node").await.unwrap().source;
        let [source_pack, tree_pack] = ["source", "pack"].map(|name| folder.at(name));
        let packs = Packs { source: Some(&source_pack), tree: Some(&tree_pack) };
        let change = NodeChange::open(&source, &Tree { id: left.tree, pack: left.pack }, packs).await.unwrap();
        Self { folder, change }
    }

    /// Applies the change, and shows that doing so again alters nothing.
    async fn conflicts(&self) -> Vec<(String, Conflict)> {
        let mine = self.folder.at("mine");
        let applied = self.change.apply(&mine).await.unwrap();
        let once = files(&mine);
        let again = self.change.apply(&mine).await.unwrap();
        assert!(again.changed.is_empty() && files(&mine) == once, "{again:?}");
        assert!(again.conflicts.keys().eq(applied.conflicts.keys()), "{again:?}");
        applied.conflicts.into_iter().map(|(at, why)| (String::from_utf8(at).unwrap(), why)).collect()
    }

    fn sh(&self, script: &str) -> String {
        self.folder.sh(&format!("cd ../mine; {script}"))
    }
}

#[tokio::test]
async fn an_untouched_copy_becomes_the_nodes_tree() {
    let rig = Rig::new(
        r"mkdir -p gone/deep to-file to-link; seq 9 > text; printf '\0\1' > binary; seq 20 > old; seq 30 > inside
        for f in gone/deep/a to-file/b to-link/c to-folder script; do echo $f > $f; done; ln -s text link
        printf 'a\r\n' > dos; chmod 600 script",
        r#"rm -r gone to-* link; seq 10 > text; printf '\0\2' > binary; mv old new; chmod +x script; echo a > dos
        mv inside i; mkdir inside to-folder; mv i inside/i; echo 1 > to-folder/d; echo 2 > to-file; ln -s . to-link
        echo 3 > link; echo 4 > c; echo 5 > "$(printf ':odd\n\377')""#,
        "",
    )
    .await;
    assert_eq!(rig.conflicts().await, []);
    assert_eq!(files(&rig.folder.at("mine")), files(&rig.folder.at("node")));
    assert_eq!(rig.sh("test ! -e gone; stat -c %a script"), "700");
}

#[tokio::test]
async fn the_users_edits_are_merged_and_follow_a_rename() {
    let rig = Rig::new(
        "seq 9 > text; seq 20 > old; seq 3 > mode; echo 1 > notes; echo 'notes merge=union' > .gitattributes",
        "sed -i s/^1/one/ text; mv old new; echo 21 >> new; echo 4 >> mode; echo node >> notes; echo same > both",
        "sed -i s/^9/nine/ text old; chmod +x mode; echo user >> notes; echo same > both; echo mine > own",
    )
    .await;
    assert_eq!(rig.conflicts().await, []);
    assert_eq!(
        rig.sh("test -x mode -a ! -e old; echo $(cat text mode notes own)"),
        "one 2 3 4 5 6 7 8 nine 1 2 3 4 1 user node mine"
    );
    assert_eq!(rig.sh("echo $(sed -n '9p;$p' new)"), "nine 21");
}

#[tokio::test]
async fn a_checkout_keeps_its_line_ends() {
    let dos = r"sed -i 's/$/\r/' *";
    let source = "seq 5 > edited; seq 6 > plain; seq 100 200 > gone";
    let node = "sed -i s/1/one/ edited plain; rm gone";
    let rig = Rig::new(source, node, &format!("sed -i s/5/five/ edited; {dos}")).await;
    assert_eq!(rig.conflicts().await, []);
    assert_eq!(rig.sh(r"cat * | tr '\r\n' rn"), "onern2rn3rn4rnfivernonern2rn3rn4rn5rn6rn");

    let rig = Rig::new(&format!("{source}; {dos}"), node, r"sed -i 's/\r//' *").await;
    assert_eq!(rig.conflicts().await, []);
    assert_eq!(rig.sh(r"cat * | tr '\r\n' rn"), "onen2n3n4n5nonen2n3n4n5n6n");
}

#[tokio::test]
async fn a_conflict_loses_nothing_of_the_users_and_no_link_is_followed() {
    let rig = Rig::new(
        r"mkdir linked ../elsewhere; printf '\0' > binary; ln -s a link; seq 9 > lock; seq 50 > moved
        for f in text dropped missing clean linked/a linked/b; do echo $f > $f; done; echo 'lock -merge' > .gitattributes",
        r"printf 1 >> binary; ln -sf b link; echo 10 >> lock; rm dropped linked/b; mv moved moved-to; mkdir blocked
        for f in text missing clean added folder linked/a blocked/a; do echo node >> $f; done",
        r"printf 2 >> binary; ln -sf c link; sed -i 1d lock; rm missing moved; mkdir folder
        mv linked/* ../elsewhere; rmdir linked; ln -s ../elsewhere linked
        for f in text dropped added folder/own blocked; do echo user >> $f; done",
    )
    .await;
    let mut before = files(&rig.folder.at("mine"));
    let expected = [
        ("added", Conflict::Marked),
        ("binary", Conflict::Binary),
        ("blocked/a", Conflict::InTheWay),
        ("dropped", Conflict::DeletedByNode),
        ("folder", Conflict::InTheWay),
        ("link", Conflict::Link),
        ("linked/a", Conflict::InTheWay),
        ("linked/b", Conflict::InTheWay),
        ("lock", Conflict::Binary),
        ("missing", Conflict::DeletedByUser),
        ("moved", Conflict::DeletedByUser),
        ("text", Conflict::Marked),
    ];
    assert_eq!(rig.conflicts().await, expected.map(|(at, why)| (at.to_owned(), why)));
    assert_eq!(rig.sh("cat text"), "text\n<<<<<<< yours\nuser\n=======\nnode\n>>>>>>> baton");
    assert_eq!(rig.sh("echo $(cat clean ../elsewhere/*)"), "clean node linked/a linked/b");
    let mut after = files(&rig.folder.at("mine"));
    for written in [&b"added"[..], b"clean", b"text"] {
        assert_ne!(before.remove(written), after.remove(written));
    }
    assert_eq!(before, after);
}

#[test]
fn a_file_that_is_saved_during_the_merge_is_not_replaced() {
    let folder = TestFolder::new("echo 1 > a");
    let root = folder.at("src");
    let user = UserFolder(&root);
    let old = user.look(b"a").unwrap();
    folder.sh("echo 2 > a");
    let new = Version { mode: crate::git::FileMode::File, content: Vec::new() };
    assert!(matches!(user.write(b"a", &old, &new), Err(Error::Edited(_))));
    assert!(matches!(user.remove(b"a", &old), Err(Error::Edited(_))));
    assert_eq!(folder.sh("ls -A; cat a"), "a\n2");
}
