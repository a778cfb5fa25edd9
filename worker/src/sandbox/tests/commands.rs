//! Commands: their input, output, environment and every way in which they end.

use std::time::Duration;

use super::rig::*;
use crate::sandbox::{Area, Error, Exec, ProcessEvent, ProcessExit};

on_both!(
    output_comes_apart_or_merged_in_order,
    input_and_variables_arrive_unchanged,
    codes_signals_and_failures_to_start_differ,
    a_script_of_any_length_stops_at_its_first_failure,
    a_timeout_strikes_even_while_nobody_reads,
    a_cancel_stops_the_command_and_only_one_runs_at_a_time,
    what_a_command_leaves_running_is_killed,
    filling_the_disk_has_its_own_reason,
    a_command_holds_nothing_but_its_own_stdio,
    the_workers_environment_stays_outside,
);

async fn output_comes_apart_or_merged_in_order(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let text = "echo a; echo b >&2; echo c > /dev/stdout; echo d > /dev/stderr";
    let apart = run(&sandbox, script(text)).await;
    assert_eq!((apart.exit, &*apart.stdout, &*apart.stderr), (ProcessExit::Code(0), "a\nc\n", "b\nd\n"));
    let merged = run(&sandbox, Exec { merge_output: true, ..script(text) }).await;
    assert_eq!((&*merged.stdout, &*merged.stderr), ("a\nb\nc\nd\n", ""));
    sandbox.close().await.unwrap();
}

async fn input_and_variables_arrive_unchanged(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let input = "0123456789\n".repeat(300_000);
    assert!(run(&sandbox, Exec { stdin: input.clone().into(), ..argv(&["cat"]) }).await.stdout == input);
    assert_eq!(run(&sandbox, Exec { stdin: input.into(), ..argv(&["true"]) }).await.exit, ProcessExit::Code(0));

    let value = "é $(false) '\"\n";
    let env = vec![("A".into(), "first".into()), ("A".into(), value.into())];
    assert_eq!(run(&sandbox, Exec { env, ..script(r#"cat; printf %s "$A""#) }).await.stdout, value);
    assert_eq!(run(&sandbox, argv(&["printf", "%s", value])).await.stdout, value);
    sandbox.close().await.unwrap();
}

async fn codes_signals_and_failures_to_start_differ(rig: Rig) {
    let sandbox = rig.sandbox().await;
    assert_eq!(run(&sandbox, script("exit 137")).await.exit, ProcessExit::Code(137));
    assert_eq!(run(&sandbox, script("kill -9 $$")).await.exit, ProcessExit::Signal(9));
    for (exec, cause) in [
        (argv(&["no-such-program"]), "no-such-program"),
        (argv(&[]), "empty"),
        (script("true\0false"), "NUL"),
        (Exec { env: vec![("A=B".into(), "c".into())], ..script("true") }, "A=B"),
    ] {
        let exit = run(&sandbox, exec).await.exit;
        assert!(matches!(&exit, ProcessExit::NotStarted(reason) if reason.contains(cause)), "{exit:?}");
    }
    let huge = sandbox.exec(Exec { stdin: vec![0; 64 << 20], ..script("true") }).await;
    assert!(matches!(huge, Err(Error::Refused(reason)) if reason.contains("64 MiB")));
    sandbox.close().await.unwrap();
}

async fn a_script_of_any_length_stops_at_its_first_failure(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let padding = format!("# {}\n", "x".repeat(100)).repeat(10_000);
    for failure in ["false", "false | cat", "(false; true)"] {
        let ran = run(&sandbox, script(&format!("{padding}echo before\n{failure}\necho after"))).await;
        assert_eq!((ran.exit, &*ran.stdout), (ProcessExit::Code(1), "before\n"), "{failure}");
    }
    assert_eq!(run(&sandbox, script("false && true")).await.exit, ProcessExit::Code(1));
    assert!(matches!(run(&sandbox, script("true\nif then")).await.exit, ProcessExit::Code(1..)));
    sandbox.close().await.unwrap();
}

async fn a_timeout_strikes_even_while_nobody_reads(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let seconds = unique_seconds();
    let exec = Exec { timeout: Duration::from_secs(5), ..script(&format!("trap '' TERM; sleep {seconds} & yes")) };
    let process = sandbox.exec(exec).await.unwrap();
    eventually(|| sleepers(&seconds) == 1).await;
    eventually(|| sleepers(&seconds) == 0).await;
    assert_eq!(sandbox.stat(Area::Run, b"a stalled stream stalls no other").await.unwrap(), None);
    let ran = finish(process).await;
    assert_eq!(ran.exit, ProcessExit::TimedOut);
    assert!(ran.stdout.len() < 2 << 20, "{} bytes were buffered", ran.stdout.len());
    sandbox.close().await.unwrap();
}

async fn a_cancel_stops_the_command_and_only_one_runs_at_a_time(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let exec = script("echo up; sleep 1000");
    let mut process = sandbox.exec(exec.clone()).await.unwrap();
    assert_eq!(process.next().await.unwrap(), ProcessEvent::Stdout("up\n".into()));
    assert!(matches!(sandbox.exec(script("true")).await, Err(Error::Refused(_))));
    exec.cancel.cancel();
    assert_eq!(finish(process).await.exit, ProcessExit::Cancelled);

    let late = run(&sandbox, exec).await;
    assert_eq!((late.exit, &*late.stdout), (ProcessExit::Cancelled, ""));
    drop(sandbox.exec(script("sleep 1000")).await.unwrap());
    assert_eq!(sh(&sandbox, "echo next").await, "next\n");
    sandbox.close().await.unwrap();
}

async fn what_a_command_leaves_running_is_killed(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let seconds = unique_seconds();
    let text = format!(
        "sleep {seconds} & (setsid sh -c 'setsid sleep {seconds} & sleep {seconds}; :' &)
         until [ -e go ]; do sleep 0.05; done"
    );
    let process = sandbox.exec(script(&text)).await.unwrap();
    eventually(|| sleepers(&seconds) == 3).await;
    let mut put = sandbox.put(Area::Workspace).unwrap();
    put.folder(b"go").await.unwrap();
    put.finish().await.unwrap();
    assert_eq!(finish(process).await.exit, ProcessExit::Code(0));
    assert_eq!(sleepers(&seconds), 0);
    sandbox.close().await.unwrap();
}

async fn filling_the_disk_has_its_own_reason(mut rig: Rig) {
    // Less than the image, which must not be counted.
    rig.config.limits.disk_bytes = 1 << 20;
    let sandbox = rig.sandbox().await;
    sh(&sandbox, "head -c 400000 /dev/urandom > a; ln a b; ln a c").await;
    assert_eq!(run(&sandbox, script("truncate -s 2M sparse")).await.exit, ProcessExit::OutOfDisk);
    sh(&sandbox, "rm sparse").await;
    let fill = r#"head -c 2000000 /dev/urandom > "${TMPDIR:-/tmp}/big""#;
    assert_eq!(run(&sandbox, script(fill)).await.exit, ProcessExit::OutOfDisk);
    assert_eq!(run(&sandbox, script(&format!("{fill}; sleep 1000"))).await.exit, ProcessExit::OutOfDisk);

    let mut put = sandbox.put(Area::Inputs).unwrap();
    assert!(matches!(put.bytes(b"big", 0o644, &vec![0; 2 << 20]).await, Err(Error::OutOfDisk(_))));
    sandbox.close().await.unwrap();
}

async fn a_command_holds_nothing_but_its_own_stdio(mut rig: Rig) {
    // gVisor keeps only other users out of the guest's descriptors.
    rig.spec.user = rig.spec.image.as_ref().filter(|_| !is_on("gvisor")).map(|_| "root".into());
    let _inheritable = rustix::io::dup(tempfile::tempfile().unwrap()).unwrap();
    let sandbox = rig.sandbox().await;
    // The fourth is the folder that `ls` is reading.
    assert_eq!(run(&sandbox, argv(&["ls", "/proc/self/fd"])).await.stdout, "0\n1\n2\n3\n");
    // The channel is the first two descriptors that the guest opens.
    let reopen = "for fd in 3 4; do if (echo noise > /proc/$PPID/fd/$fd) 2>/dev/null; then echo opened; fi; done";
    assert_eq!(sh(&sandbox, reopen).await, "");
    sandbox.close().await.unwrap();
}

async fn the_workers_environment_stays_outside(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let env = run(&sandbox, argv(&["env"])).await.stdout;
    let mut names: Vec<_> = env.lines().filter_map(|line| line.split('=').next()).collect();
    names.retain(|name| !(is_on("podman") && *name == "container"));
    names.sort_unstable();
    let expected: &[_] = match rig.spec.image {
        Some(_) => &["FROM_IMAGE", "HOME", "HOSTNAME", "LOGNAME", "PATH", "PWD", "TMPDIR", "USER"],
        None => &["GIT_CEILING_DIRECTORIES", "HOME", "PATH", "PWD", "TMPDIR"],
    };
    assert_eq!(names, expected);
    let places = sh(&sandbox, r#"pwd -P; echo "$HOME"; touch ~/a; mktemp > /dev/null"#).await;
    assert_eq!(places, format!("{}\n{}\n", sandbox.path(Area::Workspace), sandbox.path(Area::Home)));
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn git_on_the_host_does_not_find_a_repository_above_the_sandbox() {
    let rig = Rig::host();
    assert!(std::process::Command::new("git").args(["init", "-q"]).arg(rig.folder.path()).status().unwrap().success());
    let sandbox = rig.sandbox().await;
    assert_eq!(run(&sandbox, script("git rev-parse")).await.exit, ProcessExit::Code(128));
    sh(&sandbox, "unset GIT_CEILING_DIRECTORIES; git rev-parse").await;
    sandbox.close().await.unwrap();
}
