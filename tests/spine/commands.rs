//! The command line's contract: exit codes, one JSON value, and logs as they are written.

use crate::harness::*;

#[test]
fn every_command_prints_one_json_value_and_exits_as_documented() {
    let local = Local::new();
    let digest = format!("sha256:{}", "0".repeat(64));
    local.write("red.yaml", "nodes: {a: {run: 'false'}}");
    let cases: &[(&[&str], i32)] = &[
        (&["runs"], 0),
        (&["status", "last"], 2),
        (&["run"], 2),
        (&["init"], 0),
        (&["init"], 2),
        (&["validate"], 0),
        (&["run", "red.yaml"], 1),
        (&["status", "last"], 0),
        (&["watch", "last"], 1),
        (&["run"], 0),
        (&["watch", "last"], 0),
        (&["resume", "last"], 0),
        (&["cancel", "last"], 0),
        (&["status", "20200101-000000-00000000"], 2),
        (&["why", "last", "shout"], 0),
        (&["why", "last", "nobody"], 2),
        (&["logs", "last", "write"], 0),
        (&["logs", "last", "write", "-f"], 0),
        (&["logs", "last", "write", "--attempt", "2"], 2),
        (&["get", "last", "shout", "outputs/loud.txt"], 0),
        (&["get", "last", "shout", "handoff"], 2),
        (&["diff", "last", "shout"], 0),
        (&["checkout", "last", "shout", "tree"], 0),
        (&["fix", "last", "shout"], 2),
        (&["answer", "last", "shout", "-m", "yes"], 2),
        (&["approve", "last", "shout", "--digest", &digest], 2),
        (&["reject", "last", "shout"], 2),
        (&["resolve", "last", "shout"], 2),
        (&["export", "last", "--out", "run.tar"], 0),
        (&["export", "last", "--out", "no/such/folder/run.tar"], 2),
        (&["verify", "run.tar"], 0),
        (&["verify", "red.yaml"], 1),
        (&["verify", "absent.tar"], 2),
        (&["verify", "run.tar", "--key", "nonsense"], 2),
        (&["key"], 0),
        (&["doctor"], 0),
        (&["schema"], 0),
        (&["completions", "bash"], 0),
        (&["coordinator"], 2),
        (&["worker"], 2),
        (&["serve", "--listen", "nowhere"], 2),
        (&["runs", "--config", "absent.toml"], 2),
        (&["runs", "--no-such-flag"], 2),
        (&["no-such-command"], 2),
        (&["--version"], 0),
        (&["--help"], 0),
    ];
    for (args, code) in cases {
        let ran = local.baton(&[&["--json"], *args].concat()).exits(*code);
        assert_eq!(ran.json().get("error").is_some(), *code == 2, "{ran}");
        assert!(!ran.stderr.contains('\x1b') && (*code != 2 || !ran.stderr.is_empty()), "{ran}");
    }
    assert_eq!(local.read("tree/greeting.txt"), "Hello, world!\n");
}

#[test]
fn a_service_that_is_out_of_reach_exits_4() {
    let closed = format!("127.0.0.1:{}", free_port());
    let local =
        Local::with(Setup::new().env("BATON_SERVER", format!("http://{closed}")).env("BATON_TOKEN", Fleet::TOKEN));
    assert_eq!(local.baton(&["runs", "--json"]).exits(4).says(&closed).json()["error"]["kind"], "unreachable");
    local.baton(&["doctor"]).exits(4).says(&closed);

    let setup = Setup::new().set("nats.url", format!("nats://{closed}")).set("blobs.directory", local.outside("blobs"));
    local.beside("worker", setup.set("worker.token", Fleet::TOKEN)).baton(&["worker"]).exits(4).says(&closed);
}

#[test]
fn settings_come_from_the_user_and_never_from_the_working_folder() {
    let local = Local::with(Setup::new().toml("[worker]\nname = 'from-the-file'"));
    local.write("baton.toml", "[worker]\nname = 'from-the-folder'");
    local.write("plan.yaml", "nodes: {a: {run: ls}}");
    let worker = |launch: Launch| launch.run().ok().json()["nodes"]["a"]["worker"].take();
    let run = local.launch(&["run", "--json"]);
    assert_eq!(worker(run.clone()), "from-the-file");
    assert_eq!(worker(run.clone().env("BATON_WORKER__NAME", "from-the-variable")), "from-the-variable");
    assert_eq!(worker(local.launch(&["run", "--json", "--config", "baton.toml"])), "from-the-folder");
    run.env("BATON_WORKER__SLOT", 1).run().exits(2).says("BATON_WORKER__SLOTS");
}

#[test]
fn an_idempotency_key_gives_the_first_run_again_and_refuses_another_plan() {
    let local = Local::new();
    let plan = format!("nodes: {{a: {{run: echo ran >> {}}}}}", local.outside("count"));
    let [first, again] = [(); 2].map(|()| local.run_with(&plan, &["--idempotency-key", "k"]));
    assert_eq!(first.id, again.id);
    again.succeeds();
    assert_eq!(local.read("../count"), "ran\n");

    local.write("plan.yaml", "nodes: {b: {run: ls}}");
    local.baton(&["run", "--idempotency-key", "k"]).exits(2).says("idempotency key");
    assert_eq!(local.runs().len(), 1);
}

#[test]
fn runs_lists_the_newest_first_and_filters() {
    let local = Local::new();
    let green = local.run_with("nodes: {a: {run: ls}}", &["--label", "team=a b&c"]).id;
    let red = local.run("nodes: {a: {run: 'false'}}").id;
    let listed = |args: &[&str]| {
        let runs = local.json(&[&["runs"], args].concat());
        runs.as_array().unwrap().iter().map(|run| text(&run["id"])).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(listed(&[]), format!("{red} {green}"));
    assert_eq!(listed(&["--limit", "1"]), red);
    assert_eq!(listed(&["--status", "succeeded"]), green);
    assert_eq!(listed(&["--label", "team=a b&c"]), green);
}

/// Follows a node from before it starts to its end.
pub fn assert_logs_are_live(site: &Site) {
    let run = site.start(&format!(
        "nodes:
           before: {{run: '{}'}}
           talk: {{needs: [before], run: 'echo early; {}; echo late >&2'}}",
        site.hold("start"),
        site.hold("middle")
    ));
    let mut follow = run.spawn("logs", &["talk", "-f"]);
    site.release("start");
    wait_until("the first line to be shown", || follow.stdout().contains("early\n"));
    assert!(!follow.stdout().contains("late\n") && run.node("talk")["status"] == "running");
    site.release("middle");
    assert_eq!(follow.wait().ok().says("late\n").stdout, run.log("talk"));
    run.succeeds();
}

#[test]
fn logs_are_shown_as_they_are_written() {
    assert_logs_are_live(&Local::new());
}

#[test]
fn a_terminal_gets_live_progress_and_a_pipe_gets_plain_lines() {
    let local = Local::new();
    local.write("plan.yaml", format!("nodes:\n  work:\n    run: {}", local.hold("work")));
    let command = format!("stty cols 100 rows 30; '{BATON}' run");
    let mut terminal = local.program("script", &["-qec", &command, "/dev/null"]).env("TERM", "xterm").spawn();
    wait_until("the node's row to be drawn again", || terminal.stdout().matches("1 running").count() > 1);
    local.release("work");
    terminal.wait().ok().says("\x1b[");

    let piped = local.baton(&["run"]).ok().says("work: done, no change\n");
    assert!(!format!("{}{}", piped.stdout, piped.stderr).contains(['\x1b', '\r']));
}
