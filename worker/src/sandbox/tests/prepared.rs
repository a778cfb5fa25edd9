//! Containers that are started ahead of need.

use std::collections::HashSet;
use std::time::Duration;
use std::{env, fs, process, thread};

use super::rig::*;
use crate::sandbox::{ProcessExit, Sandbox, SandboxSpec, Sandboxes};

fn rig(most: usize) -> Option<Rig> {
    let mut rig = Rig::docker()?;
    (rig.config.prepared, rig.config.prepared_for) = (most, 2 * TEST_TIMEOUT);
    Some(rig)
}

/// Uses one container, and gives the id of the one that was prepared meanwhile.
async fn warm(rig: &Rig, sandboxes: &Sandboxes) -> String {
    sandboxes.create(&rig.spec).await.unwrap().close().await.unwrap();
    eventually(|| sandboxes.prepared() == 1).await;
    let [waiting] = rig.containers().try_into().unwrap();
    waiting
}

/// The id of the container that the sandbox is in.
async fn container_of(rig: &Rig, sandbox: &Sandbox) -> String {
    let mark = format!("/baton/home/{}", unique_seconds());
    sh(sandbox, &format!("touch {mark}")).await;
    for id in rig.containers() {
        // The engine answers only once the guest is copied in, which another task of this thread may be doing.
        let copy = tokio::process::Command::new("docker").args(["cp", &format!("{id}:{mark}"), "-"]).output().await;
        if copy.unwrap().status.success() {
            return id;
        }
    }
    panic!("no container has {mark}")
}

#[tokio::test]
async fn each_is_used_once_and_none_outlasts_the_worker() {
    let Some(rig) = rig(1) else { return };
    let sandboxes = rig.sandboxes();
    let mut waiting = warm(&rig, &sandboxes).await;
    let mut used = HashSet::new();
    for _ in 0..3 {
        let sandbox = sandboxes.create(&rig.spec).await.unwrap();
        sh(&sandbox, "test ! -e trace; test ! -e /tmp/trace; touch trace /tmp/trace").await;
        assert_eq!(container_of(&rig, &sandbox).await, waiting);
        assert!(used.insert(waiting));
        sandboxes.close_in_background(sandbox).await.unwrap();
        eventually(|| sandboxes.prepared() == 1 && rig.containers().len() == 1).await;
        waiting = rig.containers().remove(0);
    }
    // One is under way at the close.
    let _sandbox = sandboxes.create(&rig.spec).await.unwrap();
    sandboxes.close().await;
    assert!(rig.is_clean());
}

#[tokio::test]
async fn one_is_as_confined_as_any_and_root_cannot_alter_the_guest_of_the_next() {
    // gVisor runs no command as root.
    let Some(mut rig) = rig(1).filter(|_| !is_on("gvisor")) else { return };
    (rig.spec.user, rig.spec.memory_bytes) = (Some("root".into()), Some(64 << 20));
    let sandboxes = rig.sandboxes();
    let waiting = warm(&rig, &sandboxes).await;
    let format = r#"{{.HostConfig.Memory}} {{range .Mounts}}{{if ne .Type "volume"}}{{.Source}}{{end}}{{end}}"#;
    assert_eq!(docker(&["inspect", "--format", format, &waiting]), "67108864");
    let sandbox = sandboxes.create(&rig.spec).await.unwrap();
    assert_eq!(sh(&sandbox, "id -u; ls /sys/class/net").await, "0\nlo\n");
    for change in ["rm /.baton-guest/guest", "chmod 0 /.baton-guest/guest", "touch /.baton-guest/new"] {
        let ran = run(&sandbox, script(change)).await;
        assert!(ran.exit == ProcessExit::Code(1) && ran.stderr.contains("Read-only"), "{ran:?}");
    }
    sandboxes.close().await;
}

#[tokio::test]
async fn one_serves_only_its_own_user_and_limits() {
    let Some(rig) = rig(1) else { return };
    let sandboxes = rig.sandboxes();
    let waiting = warm(&rig, &sandboxes).await;
    for spec in [
        SandboxSpec { user: Some("app".into()), ..rig.spec.clone() },
        SandboxSpec { millicpus: Some(500), ..rig.spec.clone() },
        SandboxSpec { memory_bytes: Some(64 << 20), ..rig.spec.clone() },
        SandboxSpec { silence: Some(Duration::from_secs(100)), ..rig.spec.clone() },
    ] {
        let sandbox = sandboxes.create(&spec).await.unwrap();
        assert_ne!(container_of(&rig, &sandbox).await, waiting, "{spec:?}");
        sandbox.close().await.unwrap();
    }
    assert_eq!(rig.containers(), [waiting]);
    sandboxes.close().await;
}

#[tokio::test]
async fn a_tag_that_has_moved_gives_the_new_image() {
    let Some(mut rig) = rig(1) else { return };
    let tag = format!("baton-test-sandbox:{}", rig.config.owner);
    docker(&["tag", &image(), &tag]);
    rig.spec.image = Some(tag.clone());
    let sandboxes = rig.sandboxes();
    warm(&rig, &sandboxes).await;

    docker(&["tag", &import(true, &["ENV FROM_IMAGE=newer"]), &tag]);
    let sandbox = sandboxes.create(&rig.spec).await.unwrap();
    let image_id = docker(&["image", "inspect", "--format", "{{.Id}}", &tag]);
    docker(&["rmi", &tag]);
    assert_eq!(image_id_of(&sandbox), image_id);
    assert_eq!(sh(&sandbox, "echo $FROM_IMAGE").await, "newer\n");
    sandboxes.close().await;
}

#[tokio::test]
async fn they_are_bounded_and_another_kind_gets_its_share() {
    let Some(rig) = rig(2) else { return };
    let sandboxes = rig.sandboxes();
    let busy = futures::future::try_join_all((0..5).map(|_| sandboxes.create(&rig.spec))).await.unwrap();
    futures::future::try_join_all(busy.into_iter().map(Sandbox::close)).await.unwrap();
    eventually(|| sandboxes.prepared() == 2).await;
    let before = rig.containers();
    assert_eq!(before.len(), 2);

    let other = SandboxSpec { user: Some("app".into()), ..rig.spec.clone() };
    sandboxes.create(&other).await.unwrap().close().await.unwrap();
    eventually(|| sandboxes.prepared() == 2 && rig.containers().len() == 2).await;
    let (kept, new): (Vec<_>, Vec<_>) = rig.containers().into_iter().partition(|id| before.contains(id));
    assert_eq!(kept.len(), 1);
    assert_eq!(container_of(&rig, &sandboxes.create(&other).await.unwrap()).await, new[0]);
    sandboxes.close().await;
}

#[tokio::test]
async fn one_that_no_node_takes_expires() {
    let Some(mut rig) = rig(1) else { return };
    rig.config.prepared_for = Duration::from_secs(2);
    let sandboxes = rig.sandboxes();
    let sandbox = sandboxes.create(&rig.spec).await.unwrap();
    eventually(|| sandboxes.prepared() == 1).await;
    sandbox.close().await.unwrap();
    eventually(|| rig.is_clean()).await;
    assert_eq!(sh(&sandboxes.create(&rig.spec).await.unwrap(), "echo alive").await, "alive\n");
    sandboxes.close().await;
}

#[tokio::test]
async fn one_that_died_or_froze_while_it_waited_is_passed_over() {
    for mishap in ["kill", "pause"] {
        let Some(rig) = rig(1) else { return };
        let sandboxes = rig.sandboxes();
        let waiting = warm(&rig, &sandboxes).await;
        docker(&[mishap, &waiting]);
        let sandbox = sandboxes.create(&rig.spec).await.unwrap();
        assert_ne!(container_of(&rig, &sandbox).await, waiting);
        eventually(|| !rig.containers().contains(&waiting)).await;
        sandboxes.close().await;
        assert!(rig.is_clean());
    }
}

/// The test runs a copy of itself as the worker.
#[tokio::test]
async fn those_of_a_killed_worker_go_and_a_sweep_takes_their_volume() {
    const AS_WORKER: &str = "BATON_TEST_AS_WORKER";
    let Some(mut rig) = rig(1) else { return };
    let warmed = |rig: &Rig| rig.config.scratch.with_file_name("warmed");
    if let Ok(settings) = env::var(AS_WORKER) {
        (rig.config.scratch, rig.config.owner) = serde_json::from_str(&settings).unwrap();
        fs::remove_dir(rig.folder.path()).unwrap();
        warm(&rig, &rig.sandboxes()).await;
        fs::write(warmed(&rig), "").unwrap();
        return tokio::time::sleep(TEST_TIMEOUT).await;
    }
    let settings = serde_json::to_string(&(&rig.config.scratch, &rig.config.owner)).unwrap();
    let mut worker = tokio::process::Command::new(env::current_exe().unwrap());
    worker.args(["--exact", thread::current().name().unwrap()]).env(AS_WORKER, settings);
    let mut worker = worker.stdout(process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually(|| warmed(&rig).exists()).await;
    assert_eq!((rig.sandboxes().sweep().await.unwrap(), rig.containers().len(), rig.volumes().len()), (0, 1, 1));

    worker.kill().await.unwrap();
    eventually(|| rig.containers().is_empty()).await;
    bounded(async {
        // The engine lets go of a volume a moment after it has forgotten the container.
        while !rig.is_clean() {
            rig.sandboxes().sweep().await.unwrap();
        }
    })
    .await;
}
