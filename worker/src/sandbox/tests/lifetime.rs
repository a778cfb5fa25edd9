//! However a sandbox or its worker ends, nothing is left behind.

use std::time::Duration;
use std::{env, fs, process, thread};

use baton_proto::Code;
use futures::FutureExt;
use rustix::process::{Pid, Signal, kill_process};

use super::rig::*;
use crate::sandbox::scratch::Scratch;
use crate::sandbox::{Error, Sandbox, SandboxConfig, SandboxSpec, Sandboxes, exec::GuestProcess};

on_both!(
    closing_or_dropping_leaves_nothing,
    retiring_waits_for_a_sandbox_with_a_command_and_leaves_nothing,
    a_creation_that_is_given_up_leaves_nothing,
    a_killed_or_frozen_worker_leaves_nothing,
    a_sweep_takes_only_what_its_dead_owner_left,
);

async fn make_a_mess(sandbox: &Sandbox, seconds: &str) -> GuestProcess {
    let text = format!("mkdir -p a/b; touch a/b/c; chmod 500 a/b a; (setsid sleep {seconds} &); sleep {seconds}");
    let process = sandbox.exec(script(&text)).await.unwrap();
    eventually(|| sleepers(seconds) == 2).await;
    process
}

async fn closing_or_dropping_leaves_nothing(rig: Rig) {
    let seconds = unique_seconds();
    let sandbox = rig.sandbox().await;
    let mut process = make_a_mess(&sandbox, &seconds).await;
    assert!(!rig.is_clean());
    sandbox.close().await.unwrap();
    assert!(rig.is_clean() && sleepers(&seconds) == 0);
    assert!(matches!(process.next().await, Err(Error::Lost(_))));

    let sandbox = rig.sandbox().await;
    let _process = make_a_mess(&sandbox, &seconds).await;
    drop(sandbox);
    eventually(|| rig.is_clean() && sleepers(&seconds) == 0).await;
}

async fn retiring_waits_for_a_sandbox_with_a_command_and_leaves_nothing(rig: Rig) {
    let sandboxes = rig.sandboxes();
    let seconds = unique_seconds();
    let sandbox = sandboxes.create(&rig.spec).await.unwrap();
    drop(make_a_mess(&sandbox, &seconds).await);
    sandboxes.close_in_background(sandbox).await.unwrap();
    assert!(rig.is_clean() && sleepers(&seconds) == 0);

    // No other task runs meanwhile, so none of them is gone before the fifth is retired.
    let mut quiet = futures::future::try_join_all((0..5).map(|_| sandboxes.create(&rig.spec))).await.unwrap();
    sh(&quiet[0], "true").await;
    let fifth = quiet.pop().unwrap();
    for sandbox in quiet {
        sandboxes.close_in_background(sandbox).now_or_never().unwrap().unwrap();
    }
    assert!(sandboxes.close_in_background(fifth).now_or_never().is_none());
    sandboxes.close().await;
    assert!(rig.is_clean());
}

async fn a_creation_that_is_given_up_leaves_nothing(rig: Rig) {
    let sandboxes = rig.sandboxes();
    assert!(sandboxes.create(&rig.spec).now_or_never().is_none());
    for millis in [1, 10, 50, 150] {
        drop(tokio::time::timeout(Duration::from_millis(millis), sandboxes.create(&rig.spec)).await);
    }
    sandboxes.close().await;
    assert!(rig.is_clean());
    assert!(sandboxes.create(&rig.spec).await.is_err());
}

/// The test runs a copy of itself as the worker.
async fn a_killed_or_frozen_worker_leaves_nothing(mut rig: Rig) {
    const AS_WORKER: &str = "BATON_TEST_AS_WORKER";
    if let Ok(settings) = env::var(AS_WORKER) {
        let (scratch, owner, seconds, silence): (_, _, String, _) = serde_json::from_str(&settings).unwrap();
        (rig.config.scratch, rig.config.owner, rig.config.silence) = (scratch, owner, Duration::from_secs(silence));
        fs::remove_dir(rig.folder.path()).unwrap();
        let sandbox = rig.sandbox().await;
        finish(make_a_mess(&sandbox, &seconds).await).await;
        return;
    }
    // After a kill, only the hang-up can end the guest in time.
    for (signal, silence) in [(Signal::KILL, 3600), (Signal::STOP, 10)] {
        let seconds = unique_seconds();
        let settings = serde_json::to_string(&(&rig.config.scratch, &rig.config.owner, &seconds, silence)).unwrap();
        let mut worker = tokio::process::Command::new(env::current_exe().unwrap());
        worker.args(["--exact", thread::current().name().unwrap()]).env(AS_WORKER, settings);
        let mut worker = worker.stdout(process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually(|| sleepers(&seconds) == 2).await;
        kill_process(Pid::from_raw(worker.id().unwrap() as i32).unwrap(), signal).unwrap();
        eventually(|| sleepers(&seconds) == 0 && rig.is_clean()).await;
        worker.kill().await.unwrap();
    }
}

async fn a_sweep_takes_only_what_its_dead_owner_left(mut rig: Rig) {
    if rig.spec.image.is_none() {
        rig.config.docker_host = Some(no_engine(&rig));
    }
    let live = rig.sandbox().await;
    let starting = Scratch::create(&rig.config).await.unwrap();
    let dead = Scratch::create(&rig.config).await.unwrap();
    let others = Scratch::create(&SandboxConfig { owner: "another".into(), ..rig.config.clone() }).await.unwrap().path;
    if let Some(image) = &rig.spec.image {
        let label = format!("baton.owner={}", rig.config.owner);
        for name in [&starting.name, &dead.name] {
            docker(&["create", "--network=none", "--name", name, "--label", &label, image, "true"]);
        }
    }
    let each = 1 + usize::from(rig.spec.image.is_some());
    // A process that another test is starting shares the lock for a moment.
    let release = async |scratch: Scratch| {
        let path = scratch.path.clone();
        drop(scratch);
        eventually(|| fs::File::open(&path).unwrap().try_lock().is_ok()).await;
        path
    };

    let dead = release(dead).await;
    let elsewhere =
        Sandboxes::new(SandboxConfig { scratch: rig.folder.path().join("elsewhere"), ..rig.config.clone() });
    assert_eq!(elsewhere.sweep().await.unwrap(), 0);
    assert_eq!(rig.sandboxes().sweep().await.unwrap(), each);
    assert!(!dead.exists() && starting.path.exists() && others.exists());
    assert_eq!(sh(&live, "echo alive").await, "alive\n");

    live.close().await.unwrap();
    release(starting).await;
    assert_eq!(rig.sandboxes().sweep().await.unwrap(), each);
    fs::remove_dir(others).unwrap();
    assert!(rig.is_clean());
}

fn no_engine(rig: &Rig) -> String {
    format!("unix://{}/absent.sock", rig.folder.path().display())
}

#[tokio::test]
async fn without_an_engine_host_nodes_run_and_an_image_never_falls_back() {
    let mut rig = Rig::host();
    for host in [no_engine(&rig), "ssh://unsupported".into()] {
        rig.config.docker_host = Some(host);
        let error = rig
            .sandboxes()
            .create(&SandboxSpec { image: Some("any".into()), ..SandboxSpec::default() })
            .await
            .unwrap_err();
        assert!(error.code() == Code::SandboxUnavailable && error.to_string().contains("DOCKER_HOST"), "{error}");
        let probe = rig.sandboxes().probe().await;
        assert!(probe.host.is_ok() && probe.docker.is_err(), "{probe:?}");
    }
    assert!(rig.is_clean());
}

#[tokio::test]
async fn the_host_refuses_what_it_cannot_enforce() {
    let mut rig = Rig::host();
    for (key, spec) in [
        ("`user`", SandboxSpec { user: Some("root".into()), ..SandboxSpec::default() }),
        ("`cpus`", SandboxSpec { millicpus: Some(1000), ..SandboxSpec::default() }),
        ("`memory`", SandboxSpec { memory_bytes: Some(1 << 30), ..SandboxSpec::default() }),
    ] {
        let error = rig.sandboxes().create(&spec).await.unwrap_err();
        assert!(matches!(&error, Error::Unavailable(reason) if reason.contains(key)), "{error}");
    }
    rig.config.scratch = rig.folder.path().join("a:b");
    assert!(rig.sandboxes().create(&rig.spec).await.unwrap_err().to_string().contains("colon"));
    assert!(rig.is_clean());
}
