//! `run` attempts through a whole worker, in real sandboxes.

use baton_proto::{
    Blob, Code, File, Gate, Isolation, Outcome, RelPath, StoredOutcome, Task,
    message::Stop,
    plan::{Agent, AgentWork, Command, Fix, Program, Verify, Work},
};
use baton_test_services::{busybox_image, require};

use crate::{
    Worker, WorkerConfig,
    fleet::rig::{Rig, task},
    sandbox::tests::rig::eventually,
};

const SECRET: &str = "correct-horse";

struct WorkerHarness {
    rig: Rig,
    worker: Worker,
}

impl WorkerHarness {
    async fn new() -> Self {
        Self::with(|_| {}).await
    }

    async fn with(change: impl FnOnce(&mut WorkerConfig)) -> Self {
        let rig = Rig::new().await;
        let mut config = rig.config();
        config.allow_host_run = true;
        config.settings.secrets.insert("api_key".into(), SECRET.to_owned().into());
        change(&mut config);
        let worker = Worker::start(config, rig.bus.clone(), rig.blobs.clone()).await.unwrap();
        Self { rig, worker }
    }

    async fn run(&self, task: &Task) -> (StoredOutcome, String) {
        self.rig.offer(task).await;
        self.result(task).await
    }

    fn sandboxes(&self) -> usize {
        std::fs::read_dir(self.rig.folder.path().join("state/scratch")).map_or(0, Iterator::count)
    }

    /// Also shows that no sandbox is left.
    async fn result(&self, task: &Task) -> (StoredOutcome, String) {
        let outcome = StoredOutcome::from(self.rig.outcome(task).await);
        eventually(|| self.sandboxes() == 0).await;
        let log = self.rig.text(outcome.log.blob).await;
        (outcome, log)
    }

    async fn succeeds(&self, task: &Task) -> (StoredOutcome, String) {
        let (outcome, log) = self.run(task).await;
        assert_eq!((&outcome.error, outcome.exit), (&None, Some(0)), "{log}");
        (outcome, log)
    }

    async fn fails(&self, task: &Task, code: Code, words: &str) -> (StoredOutcome, String) {
        let (outcome, log) = self.run(task).await;
        let error = outcome.error.as_ref().unwrap_or_else(|| panic!("it succeeded: {log}"));
        assert!(error.code == code && error.message.contains(words), "{error:?}\n{log}");
        assert!(log.lines().last().unwrap().starts_with(&format!("[baton] {code}: ")), "{log}");
        (outcome, log)
    }
}

fn script(text: &str) -> Option<Command> {
    Some(Command::Script(text.into()))
}

fn checked(mut task: Task, check: &str) -> Task {
    task.node.verify = Some(Verify { run: script(check), timeout_ms: 120_000, ..Verify::default() });
    task
}

fn with_secret(mut task: Task, name: &str) -> Task {
    task.node.secrets.push(name.into());
    task.manifest.secrets.push(name.into());
    task
}

fn path(text: &str) -> RelPath {
    text.parse().unwrap()
}

fn plain(blob: Blob) -> File {
    File { blob, executable: false }
}

#[tokio::test]
async fn a_node_gets_its_setup_and_environment_and_hands_its_patch_on() {
    let harness = WorkerHarness::new().await;
    let says = r#"echo "$GREETING $BATON_PARAM_WHO $BATON_RUN_ID $BATON_NODE $BATON_ATTEMPT" >&2"#;
    let mut first = task("first", &format!("{says}; echo two >> notes; echo out > $BATON_OUTPUTS/o"));
    first.node.setup = script("echo one | tee notes");
    first.node.env.insert("GREETING".into(), "hello {{ params.who }}".into());
    first.params.insert("who".into(), "$you".into());
    let (outcome, log) = harness.succeeds(&first).await;
    assert_eq!(log, "[baton] setup\none\n[baton] work\nhello $you $you r1 first 1\n");
    assert_eq!((&outcome.sandbox, outcome.gate), (&Some(Isolation::None), None));
    assert_eq!(outcome.outputs[&path("o")], plain(Blob::of(b"out\n")));

    let mut second = task("second", "git apply $BATON_INPUTS/patch; cat notes");
    second.manifest.inputs.insert(path("patch"), plain(outcome.patch.unwrap()));
    let (applied, log) = harness.succeeds(&second).await;
    assert_eq!((log.as_str(), applied.tree.unwrap().id), ("one\ntwo\n", outcome.tree.unwrap().id));
}

#[tokio::test]
async fn a_silent_node_that_changes_nothing_needs_no_blob_store() {
    let harness = WorkerHarness::new().await;
    let store = harness.rig.folder.path().join("blobs");
    std::fs::remove_dir_all(&store).unwrap();
    std::fs::write(&store, "not a folder").unwrap();
    let (outcome, _) = harness.succeeds(&task("a", "true")).await;
    assert!(Outcome::try_from(outcome.clone()).unwrap().products().iter().all(|(_, blob)| blob.size == 0));
}

#[tokio::test]
async fn the_host_is_refused_unless_the_operator_allows_it() {
    let harness = WorkerHarness::with(|config| config.allow_host_run = false).await;
    let (outcome, _) = harness.fails(&task("a", "true"), Code::NotGranted, "worker.allow_host").await;
    assert_eq!(outcome.sandbox, None);
    let harness =
        WorkerHarness::with(|config| (config.allow_host_run, config.settings.allow_host) = (false, true)).await;
    harness.succeeds(&task("a", "true")).await;
}

#[tokio::test]
async fn what_the_worker_cannot_give_fails_the_node_before_it_runs() {
    let harness = WorkerHarness::new().await;
    let mut contained = task("contained", "true");
    contained.node.image = Some("some/image".into());
    harness.fails(&contained, Code::SandboxUnavailable, "Docker").await;

    let mut online = task("online", "true");
    online.node.network.push("mirror.example.com".into());
    harness.fails(&online, Code::NotGranted, "worker.network").await;

    let mut agent = task("agent", "");
    let program = Agent::new("coder", Program::Codex);
    let work = AgentWork::new(program, "".into(), Fix::Ask);
    agent.node.work = Work::Agent(work.into());
    harness.fails(&agent, Code::NotGranted, "worker.allow_host").await;

    harness
        .fails(&with_secret(task("secret", "true"), "OTHER"), Code::NotGranted, "worker.secrets, and set OTHER")
        .await;

    let mut starved = task("starved", "true");
    starved.manifest.inputs.insert(path("lost"), plain(Blob::of(b"never stored")));
    harness.fails(&starved, Code::CorruptArtifact, "not in the store").await;
}

#[tokio::test]
async fn failed_work_is_sealed_but_for_the_part_that_cannot_be() {
    let harness = WorkerHarness::new().await;
    let (outcome, _) =
        harness.fails(&task("both", "echo a > a; echo r > outputs/r; exit 1"), Code::Exit, "status 1").await;
    assert_eq!(harness.rig.text(outcome.outputs[&path("r")].blob).await, "r\n");
    assert!(harness.rig.text(outcome.patch.unwrap()).await.contains("+a\n"));

    let leak = with_secret(task("leak", "echo $API_KEY > a; echo r > outputs/r; exit 1"), "API_KEY");
    let (outcome, log) = harness.fails(&leak, Code::Exit, "status 1").await;
    assert_eq!((outcome.outputs.len(), outcome.patch), (1, None));
    assert!(log.contains("the tree of the failed work is not kept") && !log.contains(SECRET), "{log}");

    let (outcome, _) =
        harness.fails(&task("link", "echo a > a; ln -s a outputs/r"), Code::CaptureFailed, "is a link").await;
    assert_eq!((outcome.outputs.len(), outcome.patch.is_some()), (0, true));
}

#[tokio::test]
async fn a_check_seals_no_secret_that_it_came_by() {
    let harness = WorkerHarness::new().await;
    let check = format!("echo '<testsuite name=\"{SECRET}\"/>' > outputs/r.xml");
    let mut task = with_secret(checked(task("outputs", "true"), &check), "API_KEY");
    task.version = baton_proto::Version::V2;
    let (outcome, log) = harness.succeeds(&task).await;
    assert!(outcome.check.unwrap().outputs.is_empty() && log.contains("the check's outputs are not sealed"), "{log}");

    task.id.node = "report".parse().unwrap();
    task.node.verify.as_mut().unwrap().report = vec!["outputs/r.xml".into()];
    harness.fails(&task, Code::SecretLeaked, "a report holds the secret API_KEY").await;
}

#[tokio::test]
async fn each_way_of_ending_has_its_own_code() {
    let harness = WorkerHarness::with(|config| config.settings.limits.disk_mib = 16).await;
    let (outcome, log) = harness.fails(&task("exit", "echo why; exit 3"), Code::Exit, "status 3").await;
    assert_eq!((outcome.exit, log.starts_with("why\n")), (Some(3), true));
    harness.fails(&task("signal", "kill -9 $$"), Code::Exit, "signal 9").await;
    harness.fails(&task("disk", "head -c 30000000 /dev/zero > big"), Code::OutOfDisk, "worker.limits.disk_mib").await;

    let mut absent = task("absent", "");
    absent.node.work = Work::Run(Command::Argv(vec!["no-such-program".into()]));
    harness.fails(&absent, Code::Exit, "could not be started").await;

    let mut setup = task("setup", "echo reached");
    setup.node.setup = script("false");
    assert!(!harness.fails(&setup, Code::SetupFailed, "`setup`").await.1.contains("reached"));

    // Either would fit in the timeout alone.
    let mut slow = task("slow", "sleep 1");
    (slow.node.setup, slow.node.timeout_ms) = (script("sleep 1"), 1900);
    harness.fails(&slow, Code::Timeout, "raise `timeout`").await;
}

#[tokio::test]
async fn a_cancel_or_a_stop_leaves_no_process_by_the_time_of_the_seal() {
    let harness = WorkerHarness::new().await;
    for (name, code) in [("cancelled", Code::Cancelled), ("interrupted", Code::Interrupted)] {
        let task = task(name, "sleep 600 & echo $! begun; wait");
        harness.rig.offer(&task).await;
        let live = harness.rig.await_log(&task, "begun").await;
        let process = format!("/proc/{}/cmdline", live.split(' ').next().unwrap());
        assert!(std::fs::exists(&process).unwrap());
        match code {
            Code::Cancelled => harness.rig.order(&task, Stop::Cancelled).await,
            _ => harness.worker.stop().await,
        }
        harness.rig.outcome(&task).await;
        assert_eq!((std::fs::read(&process).unwrap_or_default(), harness.sandboxes()), (Vec::new(), 0));
        let (outcome, log) = harness.result(&task).await;
        assert_eq!((outcome.error.unwrap().code, log.starts_with(&live)), (code, true));
    }
}

#[tokio::test]
async fn a_lock_is_held_until_its_sandbox_is_gone() {
    let harness = WorkerHarness::new().await;
    let mut task = task("locked", "cd ~; seq 2000 | xargs touch");
    task.manifest.locks = vec!["door".into()];
    harness.rig.offer(&task).await;
    assert_eq!((harness.rig.outcome(&task).await.error, harness.sandboxes()), (None, 0));
}

#[tokio::test]
async fn a_flood_keeps_its_head_and_tail() {
    let harness = WorkerHarness::new().await;
    let (outcome, log) = harness.succeeds(&task("a", "echo first; head -c 9000000 /dev/zero; echo last")).await;
    let cut = outcome.log.cut.unwrap();
    assert_eq!((cut.head, cut.tail, cut.head + cut.dropped + cut.tail), (4 << 20, 4 << 20, 9_000_011));
    assert!(log.starts_with("first\n") && log.ends_with("last\n") && log.contains("bytes are cut here\n"));
}

#[tokio::test]
async fn a_secret_reaches_setup_and_the_work_and_nothing_else() {
    let harness = WorkerHarness::new().await;
    let split = r#"printf %s "${API_KEY%-*}"; sleep 0.1; echo "-${API_KEY#*-}" >&2"#;
    let mut used = with_secret(checked(task("used", split), r#"echo "${API_KEY:-unset}""#), "API_KEY");
    used.node.setup = script("echo $API_KEY");
    let (_, log) = harness.succeeds(&used).await;
    assert_eq!(log, "[baton] setup\n***\n[baton] work\n***\n[baton] verify\nunset\n");
    assert_eq!(harness.succeeds(&task("unasked", r#"echo "${API_KEY:-unset}""#)).await.1, "unset\n");

    for (name, leak) in [("patch", "echo $API_KEY > file"), ("output", "echo $API_KEY > outputs/file")] {
        let (outcome, _) =
            harness.fails(&with_secret(task(name, leak), "API_KEY"), Code::SecretLeaked, "API_KEY").await;
        assert_eq!(Outcome::try_from(outcome.clone()).unwrap().products().len(), 1, "only the log is sealed");
        assert!(!baton_proto::to_json(&outcome).contains(SECRET));
    }
}

#[tokio::test]
async fn a_secret_that_ends_in_a_line_break_is_found_without_it() {
    let harness = WorkerHarness::with(|config| {
        drop(config.settings.secrets.insert("KEY".into(), "from-a-file\n".to_owned().into()))
    });
    let task = with_secret(task("a", "printf %s $KEY | tee file"), "KEY");
    assert!(harness.await.fails(&task, Code::SecretLeaked, "KEY").await.1.starts_with("***\n"));
}

#[tokio::test]
async fn a_change_outside_writes_fails_and_is_sealed_unchecked() {
    let harness = WorkerHarness::new().await;
    let mut task = checked(task("a", "mkdir src; echo a > src/a; echo b > stray"), "true");
    task.node.writes = Some(vec!["src".into()]);
    let (outcome, _) = harness.fails(&task, Code::OutsideWrites, "stray").await;
    assert!(harness.rig.text(outcome.patch.unwrap()).await.contains("stray") && outcome.tree.is_some());
    assert_eq!((outcome.check, outcome.gate), (None, None));
}

#[tokio::test]
async fn the_check_sees_what_was_sealed_and_nothing_else() {
    let harness = WorkerHarness::new().await;
    let mut deps = task("deps", "mkdir vendor; echo restored > vendor/lib");
    deps.node.keep.push(path("vendor"));
    let (deps, _) = harness.succeeds(&deps).await;

    let work = "echo tree > file; echo output > outputs/o; mkdir cache; echo kept > cache/c; \
                echo ignored > .gitignore; touch ignored $HOME/trace";
    let check = "cat file inputs/i outputs/o cache/c vendor/lib; echo $MODE; touch made-by-check; \
                 test ! -e ignored; test ! -e $HOME/trace";
    let mut task = checked(task("a", work), check);
    task.node.keep.push(path("cache"));
    task.node.env.insert("MODE".into(), "env".into());
    task.manifest.restore.push(deps.kept.unwrap());
    task.manifest.inputs.insert(path("i"), plain(harness.rig.blobs.put_bytes("input\n").await.unwrap()));
    let (outcome, log) = harness.succeeds(&task).await;
    assert_eq!(log, "[baton] verify\ntree\ninput\noutput\nkept\nrestored\nenv\n");
    assert_eq!((outcome.gate, outcome.check.unwrap().tree), (Some(Gate::Closed), outcome.tree.unwrap().id));
    assert!(!harness.rig.text(outcome.patch.unwrap()).await.contains("made-by-check"));
}

#[tokio::test]
async fn a_check_that_fails_or_overruns_fails_the_node_with_its_patch_sealed() {
    let harness = WorkerHarness::new().await;
    let mut slow = checked(task("slow", "touch file"), "sleep 600");
    slow.node.verify.as_mut().unwrap().timeout_ms = 100;
    let red = checked(task("red", "touch file"), "exit 4");
    for (task, words, exit) in [(red, "status 4", Some(4)), (slow, "`timeout` in `verify`", None)] {
        let (outcome, _) = harness.fails(&task, Code::VerifyFailed, words).await;
        assert_eq!(
            (outcome.gate, outcome.exit, outcome.check.unwrap().exit),
            (Some(Gate::VerifyFailed), Some(0), exit)
        );
        assert!(outcome.patch.unwrap().size > 0 && outcome.tree.is_some());
    }
}

#[tokio::test]
async fn a_container_is_checked_in_another_and_its_faults_have_their_own_codes() {
    require!(docker);
    let harness = WorkerHarness::with(|config| {
        (config.docker_host, config.allow_host_run) = (std::env::var("DOCKER_HOST").ok(), false);
    })
    .await;
    let inside = |mut task: Task, image: &str| {
        task.node.image = Some(image.into());
        task
    };
    let image = busybox_image();
    let task_with_check = checked(task("a", "touch file /tmp/trace"), "test -e file; test ! -e /tmp/trace");
    let (outcome, _) = harness.succeeds(&inside(task_with_check, &image)).await;
    assert!(matches!(outcome.sandbox, Some(Isolation::Container { .. })));
    assert_eq!((Some(outcome.check.unwrap().sandbox), outcome.gate), (outcome.sandbox, Some(Gate::Closed)));

    let mut greedy = inside(task("greedy", "dd if=/dev/zero of=/dev/null bs=200M count=1"), &image);
    greedy.node.memory_bytes = Some(32 << 20);
    harness.fails(&greedy, Code::OutOfMemory, "`memory`").await;
    harness.fails(&inside(task("lost", "true"), "baton-test/absent"), Code::ImageMissing, "baton-test/absent").await;
    harness.worker.stop().await;
}
