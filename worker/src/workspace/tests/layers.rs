//! Sandboxes over a layer: they have what a copy would have, see nothing of each other, and leave nothing.

use baton_proto::Tree;

use super::*;
use crate::sandbox::{
    self, FileKind, ListedPath, Search,
    tests::rig::{docker, eventually, import, import_with, script},
};

const SOURCE: &str = "mkdir -p a/deep b vendor; for f in a/1 a/deep/2 b/1 vendor/own top; do echo $f > $f; done
    echo '*.log' > .gitignore";

/// None where Docker is skipped, or `tests/on-engine` has started an engine that mounts no layer.
pub(super) fn engine() -> Option<SandboxRig> {
    SandboxRig::docker().filter(|_| std::env::var_os("BATON_TEST_ENGINE").is_none())
}

async fn layered(source: &str, engine: &SandboxRig) -> Rig {
    let mut rig = Rig::new(source).await;
    rig.use_layers(engine, u64::MAX);
    rig
}

pub(super) async fn assert_same_as_a_copy(rig: &mut Rig, content: StartFiles<'_>) {
    let mut seen = Vec::new();
    let layered = rig.stage_with(content).await.unwrap();
    let layers = rig.layers.take();
    for staged in [layered, rig.stage_with(content).await.unwrap()] {
        seen.push((staged.inventory().await, staged.workspace.warnings().to_vec()));
        seen.push((format!("{:?}", rig.capture(staged).await), Vec::new()));
    }
    rig.layers = layers;
    assert_eq!(seen[..2], seen[2..]);
}

/// The containers that keep a layer.
fn keepers(engine: &SandboxRig) -> Vec<String> {
    let owner = format!("label=baton.owner={}", engine.config.owner);
    docker(&["ps", "-q", "-f", &owner, "-f", "volume=/.baton-uppers"]).lines().map(String::from).collect()
}

async fn tree_after(rig: &Rig, script: &str) -> Tree {
    rig.attempt(script).await.unwrap().tree
}

/// Has later sandboxes restore `deps` and `vendor`.
async fn restore(rig: &mut Rig) {
    rig.keep(&["deps", "vendor"]);
    let kept = rig.attempt("mkdir -p deps/x; echo d > deps/x/d; echo v > vendor/lib").await.unwrap().kept;
    rig.task.manifest.restore.extend(kept);
    rig.keep(&[]);
}

#[tokio::test]
async fn no_sandbox_alters_what_another_sees_and_nothing_is_left() {
    let Some(mut engine) = engine() else { return };
    engine.spec.user = Some("root".into());
    engine.config.prepared = 2;
    let rig = layered(SOURCE, &engine).await;
    let (one, other) = (rig.stage().await, rig.stage().await);
    let before = other.inventory().await;
    one.bare_sh(
        "echo x >> top; chmod 0 a/1; mv b c; rm -r a/deep .git; touch /baton/inputs/i $TMPDIR/t
        for view in /.baton-guest/lower/workspace/top /.baton-guest/guest /.baton-guest/upper/new; do
            if (echo x >> $view); then exit 1; fi
        done
        if mount -o remount,rw /.baton-guest/lower; then exit 1; fi
        test ! -e /.baton-uppers; test \"$(ls /.baton-guest | xargs)\" = 'guest lower upper work'
        mkdir pit; for n in $(seq 20); do
            chain=$(printf 'd/%.0s' $(seq 500)); mkdir -p top.$n/$chain; mv pit top.$n/$chain; mv top.$n pit
        done",
    )
    .await;
    one.close().await;
    let later = rig.stage().await;
    for staged in [&other, &later] {
        assert_eq!(staged.inventory().await, before);
        assert_eq!(staged.bare_sh("find /baton/inputs $TMPDIR -mindepth 1").await, "");
    }
    let [keeper] = &keepers(&engine)[..] else { panic!("one layer serves them all") };
    assert_eq!(docker(&["exec", keeper, "find", "/.baton-uppers", "-maxdepth", "4", "-name", "pit"]), "");

    let inspect = [&["inspect", "-f", "{{range .Mounts}}{{.Name}} {{end}}"][..], &[keeper]].concat();
    let volumes = docker(&inspect);
    rig.sandboxes.close().await;
    assert!(engine.is_clean());
    let left = docker(&["volume", "ls", "-q"]);
    assert_eq!(volumes.split_whitespace().map(|name| left.contains(name)).collect::<Vec<_>>(), [false; 2]);
    assert_eq!(docker(&["volume", "ls", "-q", "-f", &format!("label=baton.owner={}", engine.config.owner)]), "");
}

#[tokio::test]
async fn a_change_that_leaves_no_trace_in_times_or_names_is_captured() {
    let Some(engine) = engine() else { return };
    let rig = layered(SOURCE, &engine).await;
    for (script, changed) in [
        ("touch top; chmod 644 a/1; mv a c; mv c a", &[][..]),
        ("cp -p top $TMPDIR/t; echo TOP > top; touch -r $TMPDIR/t top", &["top"]),
        ("ln a/deep/2 x.log; echo a/DEEP/2 > x.log", &["a/deep/2"]),
        ("mv a t; mv b a; mv t b", &["a/1", "a/deep/2", "b/1", "b/deep/2"]),
        ("rm -r a; mkdir -p a/deep", &["a/1", "a/deep/2"]),
        ("mv a t; mkdir a; mv t/deep a; rm -r t", &["a/1"]),
        ("mv a/deep/2 moved.log", &["a/deep/2", "moved.log"]),
        ("echo '/hidden' >> .gitignore; mv a hidden", &[".gitignore", "a/1", "a/deep/2", "hidden/1", "hidden/deep/2"]),
    ] {
        assert_eq!(rig.changes(script).await, changed, "{script}");
    }
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn restored_and_kept_paths_lie_as_in_a_copy_and_are_older_than_the_tree() {
    let Some(engine) = engine() else { return };
    let mut rig = layered(SOURCE, &engine).await;
    let takes_restored = tree_after(&rig, "mkdir -p deps/x; echo mine > deps/x/d; rm vendor/own").await;
    restore(&mut rig).await;
    let edited = tree_after(&rig, "echo more >> vendor/own; rm -r a top; echo file > a; mkdir top; touch top/1").await;
    rig.keep(&["build"]);
    let built = rig.attempt("mkdir -p build/o; echo o > build/o/1").await.unwrap().kept;
    let layers_so_far = keepers(&engine).len();
    assert_same_as_a_copy(&mut rig, StartFiles { kept: built, ..StartFiles::tree(edited) }).await;
    let blob = rig.trees.blobs().put_bytes(b"input".to_vec()).await.unwrap();
    rig.task.manifest.inputs.insert("i".parse().unwrap(), baton_proto::File { blob, executable: false });
    // Whole seconds, and with equal ones the names would come in another order.
    let in_order = "stat -c '%Y %n' build/o/1 build/o b/1 deps/x/d ../inputs/i | sort -s -n | cut -d' ' -f2 | xargs";
    let mut other = None;
    for _ in ["over the layer", "in a copy"] {
        let staged = rig.stage_with(StartFiles { kept: built, ..StartFiles::tree(edited) }).await.unwrap();
        assert_eq!(staged.bare_sh(in_order).await, "deps/x/d build/o/1 build/o ../inputs/i b/1");
        staged.close().await;
        std::mem::swap(&mut rig.layers, &mut other);
    }
    assert_eq!(keepers(&engine).len(), layers_so_far);

    // These two change what is restored, so each takes a layer of its own.
    rig.keep(&["deps"]);
    let replaced = rig.attempt("rm -r deps/x; echo new > deps/new").await.unwrap().kept;
    assert_same_as_a_copy(&mut rig, StartFiles { kept: replaced, ..StartFiles::tree(edited) }).await;
    rig.keep(&[]);
    assert_same_as_a_copy(&mut rig, StartFiles::tree(takes_restored)).await;
    assert_eq!(keepers(&engine).len(), layers_so_far + 2);
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn a_workdir_has_just_what_a_copy_would_keep_of_the_image() {
    let Some(mut engine) = engine() else { return };
    engine.spec.image = Some(import_with(true, &[], Some("app/a/deep/built.log")));
    engine.spec.workdir = Some("/app".into());
    let mut rig = layered(SOURCE, &engine).await;
    restore(&mut rig).await;
    let emptied = tree_after(&rig, "rm a/deep/2 a/1; test -f /app/a/deep/built.log").await;
    assert_eq!(rig.changes("rm .gitignore").await, [".gitignore", "a/deep/built.log"]);
    let unignored = tree_after(&rig, "rm .gitignore a/deep/built.log").await;
    for tree in [emptied, unignored] {
        assert_same_as_a_copy(&mut rig, StartFiles::tree(tree)).await;
    }
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn a_search_finds_what_the_layer_has_and_what_the_sandbox_has_changed() {
    let Some(engine) = engine() else { return };
    let rig = layered("mkdir a b c; touch a/1.xml a/no b/2.xml c/3.xml", &engine).await;
    let is_wanted = |at: &ListedPath| at.kind != FileKind::Folder && at.path.ends_with(b".xml");
    let search = Search { area: Area::Workspace, root: b"", name: "xml", is_wanted: &is_wanted, most: 10 };
    for (script, paths) in [("", "a/1.xml b/2.xml c/3.xml"), ("rm -r b; touch c/4.xml", "a/1.xml c/3.xml c/4.xml")] {
        let staged = rig.stage().await;
        staged.bare_sh(script).await;
        let found = staged.sandbox.find(&search).await.unwrap();
        let mut found = Vec::from_iter(found.into_iter().map(|at| String::from_utf8(at.path).unwrap()));
        found.sort();
        assert_eq!(found.join(" "), paths);
        staged.close().await;
    }
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn what_a_sandbox_writes_counts_against_its_disk_and_the_layer_does_not() {
    let Some(mut engine) = engine() else { return };
    engine.config.limits.disk_bytes = 16 << 20;
    let rig = layered("head -c 12000000 /dev/zero > big", &engine).await;
    let staged = rig.stage().await;
    staged.bare_sh("head -c 10000000 /dev/zero > one").await;
    let ran = sandbox::tests::rig::run(&staged.sandbox, script("head -c 10000000 /dev/zero > two")).await;
    assert_eq!(ran.exit, ProcessExit::OutOfDisk);
    rig.sandboxes.close().await;

    // The file and git's pack each fit.
    let rig = layered("head -c 12000000 /dev/urandom > big", &engine).await;
    rig.fails("", Code::OutOfDisk, "the tree and the restored paths pass the disk limit").await;
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn a_later_restored_file_replaces_an_earlier_one_however_many_there_are() {
    let Some(engine) = engine() else { return };
    let mut rig = Rig::new(SOURCE).await;
    rig.keep(&["deps"]);
    let mut tars = Vec::new();
    for text in ["old", "new"] {
        let script = format!("mkdir deps; for n in $(seq 600); do echo {text} > deps/$n; done");
        tars.extend(rig.attempt(&script).await.unwrap().kept);
    }
    rig.keep(&[]);
    rig.task.manifest.restore = tars;
    rig.use_layers(&engine, u64::MAX);
    assert_eq!(rig.stage().await.bare_sh("cat deps/* | uniq -c").await, "600 new");
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn a_sandbox_whose_layer_is_lost_gives_no_result_and_the_next_gets_a_new_layer() {
    let Some(engine) = engine() else { return };
    let rig = layered(SOURCE, &engine).await;
    let (running, ended) = (rig.stage().await, rig.stage().await);
    docker(&["rm", "-f", "-v", &keepers(&engine)[0]]);
    let mut process = running.sandbox.exec(script("exit 0")).await.unwrap();
    let failure = Failure::from(bounded(process.next()).await.unwrap_err());
    assert_eq!(failure.code, Code::WorkerFault, "{failure}");
    assert_eq!(rig.capture(ended).await.unwrap_err().code, Code::WorkerFault);
    assert_eq!(rig.changes("echo more >> a/deep/2").await, ["a/deep/2"]);
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn idle_layers_past_the_bound_are_removed_but_for_the_last() {
    let Some(engine) = engine() else { return };
    let mut rig = Rig::new(SOURCE).await;
    rig.use_layers(&engine, 1);
    let in_use = rig.stage().await;
    for user in ["1", "2", "3"] {
        rig.spec.user = Some(user.into());
        rig.stage().await.close().await;
    }
    rig.layers.as_ref().unwrap().trim();
    eventually(|| keepers(&engine).len() == 2).await;
    assert_eq!(in_use.bare_sh("cat top").await, "top");
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn only_a_large_project_gets_a_layer_and_one_that_cannot_be_mounted_is_copied() {
    let Some(mut engine) = engine() else { return };
    let open = async |rig: &Rig| {
        let opened = rig.layers.as_ref().unwrap().open(&rig.spec, &rig.task, StartFiles::work(&rig.task)).await;
        opened.map(|opened| (opened.shared.is_some(), opened.warning)).unwrap()
    };
    let small = layered("seq 999 | xargs touch", &engine).await;
    assert_eq!(open(&small).await, (false, None));
    small.sandboxes.close().await;

    let mut rig = layered("seq 1000 | xargs touch", &engine).await;
    assert_eq!(open(&rig).await, (true, None));
    rig.task.node.overlay = false;
    assert_eq!(open(&rig).await, (false, None));
    rig.sandboxes.close().await;
    rig.use_layers(&engine, 0);
    assert_eq!(open(&rig).await, (false, None));
    rig.sandboxes.close().await;

    // What a command wrote to that volume would never show in the overlay's upper folder.
    engine.spec.image = Some(import(true, &["VOLUME /app/data"]));
    engine.spec.workdir = Some("/app".into());
    rig.use_layers(&engine, u64::MAX);
    for _ in 0..2 {
        let (has_layer, warning) = open(&rig).await;
        assert!(!has_layer && warning.as_ref().unwrap().contains("a volume at /app/data"), "{warning:?}");
    }
    rig.sandboxes.close().await;
}

#[tokio::test]
async fn the_probe_mounts_a_layer_and_leaves_nothing() {
    let Some(engine) = engine() else { return };
    sandbox::probe_layers(engine.config.clone()).await.unwrap();
    assert!(engine.is_clean());
}
