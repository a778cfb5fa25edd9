//! What only a container offers: users, limits, no network, and independence from how the image was built.

use std::fs;

use baton_proto::Code;

use super::rig::*;
use crate::sandbox::{Error, ProcessExit, SandboxSpec, guest_program::GUEST};

fn inspect(rig: &Rig, format: &str) -> String {
    docker(&["inspect", "--format", format, &rig.containers()[0]])
}

#[tokio::test]
async fn a_container_is_unprivileged_limited_and_cut_off() {
    let Some(mut rig) = Rig::docker() else { return };
    (rig.spec.millicpus, rig.spec.memory_bytes, rig.config.limits.pids) = (Some(1500), Some(64 << 20), 32);
    if is_on("gvisor") {
        rig.config.limits.pids = 400;
    }
    let sandbox = rig.sandbox().await;
    let image_id = docker(&["image", "inspect", "--format", "{{.Id}}", &image()]);
    assert_eq!(image_id_of(&sandbox), image_id);
    let facts = sh(&sandbox, "id; ls /sys/class/net; grep -E 'CapEff|NoNewPrivs' /proc/self/status").await;
    let no_new_privileges = if is_on("gvisor") { "" } else { "NoNewPrivs:\t1\n" };
    assert_eq!(facts, format!("uid=10001(baton) gid=10001(baton)\nlo\nCapEff:\t0000000000000000\n{no_new_privileges}"));
    let format = "{{len .Mounts}} {{with .HostConfig}}{{.LogConfig.Type}} {{.CpuQuota}} {{.MemorySwap}}{{end}}";
    assert_eq!(inspect(&rig, format), "0 none 150000 67108864");

    if is_on("gvisor") {
        // The limit is on gVisor's own threads, so passing it would end the sandbox.
        assert!(sh(&sandbox, "dmesg").await.contains("gVisor"));
        return sandbox.close().await.unwrap();
    }
    let ran = run(&sandbox, script("for n in $(seq 64); do sleep 1000 & done")).await;
    assert!(ran.exit != ProcessExit::Code(0) && ran.stderr.contains("fork"), "{ran:?}");
    assert_eq!(sh(&sandbox, "echo alive").await, "alive\n");
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn only_the_limit_that_the_operator_names_is_dropped() {
    let Some(mut rig) = Rig::docker() else { return };
    rig.config.unenforced.insert(baton_proto::ContainerLimit::Cpus);
    let sandbox = rig.sandbox().await;
    assert_eq!(
        inspect(&rig, "{{with .HostConfig}}{{.CpuQuota}} {{.Memory}} {{.PidsLimit}}{{end}}"),
        "0 4294967296 4096"
    );
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn the_nodes_user_is_obeyed_or_refused() {
    let Some(mut rig) = Rig::docker() else { return };
    for (user, ids) in [("root", "0\n0\n"), ("app", "1234\n1235\n"), ("77:88", "77\n88\n")] {
        rig.spec.user = Some(user.into());
        if user == "root" && is_on("gvisor") {
            let error = rig.sandboxes().create(&rig.spec).await.unwrap_err();
            assert!(error.to_string().contains("could forge"), "{error}");
            continue;
        }
        let sandbox = rig.sandbox().await;
        assert_eq!(sh(&sandbox, "id -u; id -g; whoami > ~/name").await, ids);
        sandbox.close().await.unwrap();
    }
    rig.spec.user = Some("stranger".into());
    let error = rig.sandboxes().create(&rig.spec).await.unwrap_err();
    assert!(matches!(&error, Error::Unavailable(reason) if reason.contains("stranger")), "{error}");
    assert!(rig.is_clean());
}

#[tokio::test]
async fn running_out_of_memory_is_reported_even_when_only_a_child_dies() {
    let Some(mut rig) = Rig::docker() else { return };
    rig.spec.memory_bytes = Some(if is_on("gvisor") { 128 << 20 } else { 32 << 20 });
    let sandbox = rig.sandbox().await;
    let hog = "dd if=/dev/zero of=/dev/null bs=200M count=1";
    if is_on("gvisor") {
        let mut process = sandbox.exec(script(&format!("{hog} || true"))).await.unwrap();
        assert_eq!(process.next().await.unwrap_err().code(), Code::OutOfMemory);
        return sandbox.close().await.unwrap();
    }
    for text in [format!("exec {hog}"), format!("{hog} || true"), format!("{hog} || sleep 1000")] {
        assert_eq!(run(&sandbox, script(&text)).await.exit, ProcessExit::OutOfMemory, "{text}");
    }
    assert_eq!(run(&sandbox, script("kill -9 $$")).await.exit, ProcessExit::Signal(9));
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn the_images_entrypoint_health_check_and_volumes_do_not_interfere() {
    let Some(mut rig) = Rig::docker() else { return };
    let changes =
        [r#"ENTRYPOINT ["false"]"#, r#"CMD ["x"]"#, "HEALTHCHECK CMD false", "VOLUME /data", "WORKDIR /x", "USER app"];
    // Podman cannot import an image with a health check.
    let changes: Vec<_> = changes.into_iter().filter(|it| !(is_on("podman") && it.starts_with("HEALTH"))).collect();
    rig.spec.image = Some(import(true, &changes));
    let sandbox = rig.sandbox().await;
    assert_eq!(sh(&sandbox, "whoami; pwd").await, "app\n/baton/workspace\n");
    assert_eq!(inspect(&rig, "{{.Config.Healthcheck.Test}}"), "[NONE]");
    let volume = format!("name={}", inspect(&rig, "{{range .Mounts}}{{.Name}}{{end}}"));
    assert_eq!(docker(&["volume", "ls", "-q", "--filter", &volume]).lines().count(), 1);
    sandbox.close().await.unwrap();
    eventually(|| docker(&["volume", "ls", "-q", "--filter", &volume]).is_empty()).await;
}

#[tokio::test]
async fn the_disk_limit_holds_with_and_without_a_volume_which_goes_with_its_container() {
    let Some(mut rig) = Rig::docker() else { return };
    for volume in [true, false] {
        (rig.config.volume, rig.config.limits.disk_bytes) = (volume, 1 << 20);
        let sandbox = rig.sandbox().await;
        let name = inspect(&rig, "{{range .Mounts}}{{.Name}}{{end}}");
        assert_eq!(name.is_empty(), !volume);
        sh(&sandbox, "head -c 600000 /dev/urandom > /tmp/a").await;
        assert_eq!(run(&sandbox, script("cp /tmp/a b")).await.exit, ProcessExit::OutOfDisk);
        sandbox.close().await.unwrap();
        eventually(|| !docker(&["volume", "ls", "-q"]).lines().any(|listed| listed == name)).await;
    }
}

#[tokio::test]
async fn an_image_that_has_the_root_of_the_areas_is_refused() {
    let Some(mut rig) = Rig::docker() else { return };
    for (path, volume) in [("baton", true), ("baton/file", true), ("baton", false), ("baton/file", false)] {
        (rig.spec.image, rig.config.volume) = (Some(import_with(false, &[], Some(path))), volume);
        let error = rig.sandboxes().create(&rig.spec).await.unwrap_err();
        assert!(matches!(&error, Error::Unavailable(reason) if reason.contains("must not have")), "{path}: {error}");
    }
    assert!(rig.is_clean());
}

#[tokio::test]
async fn an_image_with_no_shell_runs_argument_lists_and_explains_scripts() {
    let Some(mut rig) = Rig::docker() else { return };
    rig.spec.image = Some(import(false, &[]));
    let sandbox = rig.sandbox().await;
    assert_eq!(run(&sandbox, argv(&["busybox", "whoami"])).await.stdout, "baton\n");
    let exit = run(&sandbox, script("true")).await.exit;
    assert!(matches!(&exit, ProcessExit::NotStarted(reason) if reason.contains("list of arguments")), "{exit:?}");
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn a_missing_image_and_limits_that_would_mean_none_are_refused() {
    let Some(rig) = Rig::docker() else { return };
    let named = |image: &str| SandboxSpec { image: Some(image.into()), ..SandboxSpec::default() };
    for (spec, code) in [
        (named("baton-test-sandbox:absent"), Code::ImageMissing),
        (named("not a/../name?"), Code::ImageMissing),
        (named(""), Code::ImageMissing),
        (SandboxSpec { millicpus: Some(0), ..rig.spec.clone() }, Code::SandboxUnavailable),
        (SandboxSpec { memory_bytes: Some(0), ..rig.spec.clone() }, Code::SandboxUnavailable),
    ] {
        assert_eq!(rig.sandboxes().create(&spec).await.unwrap_err().code(), code, "{spec:?}");
    }
    assert!(rig.is_clean());
}

#[tokio::test]
async fn a_named_guest_must_fit_the_engine() {
    let Some(mut rig) = Rig::docker() else { return };
    let path = rig.folder.path().join("guest");
    rig.config.guest = Some(path.clone());
    assert!(matches!(rig.sandboxes().probe().await.docker, Err(Error::Unavailable(_))));

    let mut foreign = GUEST.to_vec();
    foreign[18] = if foreign[18] == 183 { 62 } else { 183 };
    fs::write(&path, foreign).unwrap();
    let error = rig.sandboxes().create(&rig.spec).await.unwrap_err();
    assert!(matches!(&error, Error::Unavailable(reason) if reason.contains("worker.guest")), "{error}");

    fs::write(&path, &*GUEST).unwrap();
    rig.sandbox().await.close().await.unwrap();
}

#[tokio::test]
async fn a_container_removed_under_a_command_is_the_workers_fault() {
    let Some(rig) = Rig::docker() else { return };
    let sandbox = rig.sandbox().await;
    let mut process = sandbox.exec(script("sleep 1000")).await.unwrap();
    docker(&["kill", &rig.containers()[0]]);
    assert_eq!(process.next().await.unwrap_err().code(), Code::WorkerFault);
    sandbox.close().await.unwrap();
    assert!(rig.is_clean());
}
