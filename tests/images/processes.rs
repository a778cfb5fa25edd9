//! What `setup` leaves running, and how a command is stopped.

use super::*;

/// A shell that SIGTERM ends at once, and its child, which needs a moment.
const TIDIES: &str = r#"sh -c 'trap "sleep 0.2; echo tidied; exit" TERM; echo ready; sleep 600 & wait'; echo went on"#;

fn on_both(node: &Value) -> Value {
    let mut nodes = json!({"host": node, "container": node});
    nodes["container"]["image"] = json!(toolchain_image());
    nodes
}

#[test]
fn what_setup_left_running_serves_the_work_and_ends_with_it() {
    require!(docker);
    let user = user_with("touch file");
    let server = "mkfifo ~/asked ~/answered; (read word < ~/asked; echo serving; echo $word > ~/answered; sleep 600) &
                  echo $! > pid; echo started";
    let node = json!({"setup": server, "run": "kill -0 $(cat pid); echo 42 > ~/asked; cp ~/answered answer"});
    let run = user.run(&plan(2, json!({}), on_both(&node)));
    run.succeeds();
    for name in ["host", "container"] {
        assert_has(&run.log(name), "started\n[baton] what `setup` left running lives until this work ends");
        assert_has(&run.log(name), "[baton] work\nserving\n");
        assert_has(&run.get(name, "patch"), "+42\n");
    }
    let patch = run.get("host", "patch");
    let pid = patch.lines().last().unwrap().trim_start_matches('+');
    assert!(pid.parse::<u32>().is_ok() && !std::path::Path::new("/proc").join(pid).exists(), "{patch}");

    let run = user.run(&plan(1, json!({}), json!({"host": node})));
    assert_eq!(run.code("host"), "exit");
    assert_has(&run.log("host"), "what `setup` left running was killed");
}

#[test]
fn a_command_at_its_timeout_gets_sigterm_and_fails_however_it_then_ends() {
    require!(docker);
    let mut nodes = on_both(&json!({"timeout": "2s", "run": TIDIES}));
    nodes["exits-with-0"] = json!({"timeout": "2s", "run": "trap 'echo tidied; exit 0' TERM; sleep 600"});
    nodes["agent"] = json!({"timeout": "2s", "script": TIDIES});
    let run = user_with("touch file").run(&plan(2, json!({}), nodes));
    for name in ["host", "container", "exits-with-0", "agent"] {
        assert_eq!(run.code(name), "timeout");
        assert_has(&run.log(name), "tidied\n");
    }
}

#[test]
fn a_cancelled_command_gets_sigterm_and_its_lock_outlasts_the_grace() {
    require!(docker);
    let user = user_with("touch file");
    let _server = user.serve();
    let pid = user.outside("pid");
    let mut nodes = on_both(&json!({"run": TIDIES}));
    nodes["deaf"] =
        json!({"locks": ["db"], "run": format!("trap '' TERM; echo $$ > {pid}; echo ready; exec sleep 600")});
    let run = user.start(&plan(2, json!({}), nodes));
    ["host", "container", "deaf"].iter().for_each(|name| run.wait_for_log(name, "ready"));
    let next = user.start(&plan(
        2,
        json!({}),
        json!({"next": {"locks": ["db"], "run": format!("test ! -e /proc/$(cat {pid})")}}),
    ));
    run.baton("cancel", &[]).ok();
    next.succeeds();
    run.reaches("cancelled");
    for name in ["host", "container"] {
        assert_has(&run.log(name), "tidied\n");
    }
}
