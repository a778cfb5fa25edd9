//! `services`, with a real PostgreSQL and with BusyBox's web server.

use baton_test_services::postgres_image;

use super::*;
use crate::agents::{hand, scripted};

fn id_of(site: &Site, image: &str) -> String {
    site.sh(&format!("docker image inspect --format '{{{{.Id}}}}' {image}")).trim().to_owned()
}

fn error_of(run: &Run, node: &str) -> (String, String) {
    let error = &run.node(node)["error"];
    (text(&error["code"]).to_owned(), text(&error["message"]).to_owned())
}

#[test]
fn the_work_the_check_and_blame_each_get_a_fresh_postgresql() {
    require!(docker, postgres, python);
    let local = Local::new();
    let image = postgres_image();
    let database = |init_seconds: &str| {
        let env = json!({"POSTGRES_PASSWORD": "{{ params.password }}", "INIT_SECONDS": init_seconds});
        json!({"db": {"image": image, "env": env, "run": "postgres -c fsync=off", "ready": "pg_isready"}})
    };
    // It fails on a database that an earlier sandbox has used.
    let sql =
        "psql -v ON_ERROR_STOP=1 -At postgres://postgres:sesame@localhost -c 'create table t (x int primary key)'";
    let insert = |number: u32| format!("echo 'insert into t values ({number});' > $BATON_NODE.sql");
    let migrate = format!("{sql} $(for file in *.sql; do test ! -e $file || echo -f $file; done)");
    let plan = json!({"params": {"password": "sesame"}, "nodes": {
        "good": {"image": image, "services": database("1"), "run": format!("{sql}; {}", insert(1)), "verify": migrate},
        "bad": {"run": "echo 'insert into t values (null);' > bad.sql"},
        "both": {"merge": ["good", "bad"], "image": image, "services": database("0"), "verify": migrate},
    }});
    let run = local.start(&plan.to_string());
    // Eight databases are set up in turn, which on a busy machine is too much for one wait.
    run.wait_for("good", "done");
    for step in ["service db is ready", "blame: it fails", "blame: it passes", "the source with bad"] {
        run.wait_until(step, |_| run.baton("logs", &["both"]).stdout.contains(step));
    }
    run.fails();
    assert_has(&run.why("both"), "blame: bad breaks the check");
    assert_has(&run.log("both"), "violates not-null constraint");
    assert!(!run.log("both").contains("already exists"));

    let outcome = run.bundle().outcome("good");
    for sandbox in [&outcome["sandbox"], &outcome["check"]["sandbox"]] {
        assert_eq!(sandbox["services"]["db"]["image_id"], id_of(&local, &image));
    }
    run.verify();
    let verifier = repository("tests/verify_bundle.py").display().to_string();
    local.program(python(), &[&verifier, &run.export(), &local.key()]).run().ok();
    local.assert_clean();
}

#[test]
fn a_baseline_an_agent_and_its_reviewer_get_services_as_their_images_say_with_no_other_network() {
    require!(docker);
    let local = Local::with(Setup::new().set("worker.limits.processes", 99));
    let facts = "{ id -un; pwd; echo $HOME; ls /sys/class/net; cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max \
                 2>/dev/null || :; } | xargs > facts; exec httpd -fp81";
    let mut services = web();
    services["facts"] = json!({"image": server_image(), "run": facts, "ready": "wget -O - http://localhost:81/facts"});
    let report = r#"echo '<testsuite><testcase name="a"/></testsuite>' > report.xml"#;
    let run =
        local.run(&scripted(json!({"defaults": {"image": busybox_image(), "services": services}, "nodes": {"a": {
            "script": format!("wget -q -O - http://localhost:81/facts; touch new; {}", hand(json!({}))),
            "verify": {"run": format!("{ASK_WEB}; {report}"), "report": "report.xml"},
            "review": format!("{ASK_WEB}; {}", hand(json!({"verdict": "pass"}))),
        }}})));
    let nodes = run.succeeds()["nodes"].take();
    assert_has(&run.log("a"), "nobody /srv /nonexistent lo 99\n");
    assert_eq!(run.log("a").matches("served\n").count(), 2);
    let baseline = nodes.as_object().unwrap().keys().find(|name| *name != "a").expect("a baseline");
    assert_has(&run.log(baseline), "served\n");
    local.assert_clean();
}

#[test]
fn a_service_that_fails_or_dies_fails_its_node_with_the_end_of_its_log() {
    require!(docker, postgres);
    let setup = Setup::new().set("worker.limits.memory_mib", 64).set("worker.limits.disk_mib", 16);
    let local = Local::with(setup.set("worker.secrets", "KEY").env("KEY", "the-secret-key"));
    let image = busybox_image();
    let node = |service: Value, run: &str| json!({"services": {"db": service}, "run": run});
    // It logs what it is sent, and exits.
    let listen = "seq 100; nc -lp 81 -e sh -c 'head -1 > /tmp/got'; cat /tmp/got; exit 7";
    let fragile = json!({"image": image, "run": listen, "ready": "netstat -ltn | grep :81"});
    let stop = |words: &str| format!("echo {words} | nc localhost 81; sleep 600");
    let mut nodes = json!({
        "unset": node(json!({"image": postgres_image(), "ready": "pg_isready"}), "echo started"),
        "ends": node(json!({"image": image, "run": "true", "ready": "false"}), "echo started"),
        "typo": node(json!({"image": image, "run": "sleep 600", "ready": ["pg_isredy"]}), "echo started"),
        "absent": node(json!({"image": "baton-test-absent:1"}), "echo started"),
        "greedy": node(json!({"image": image, "run": "tail /dev/zero", "ready": "false"}), "echo started"),
        "full": node(json!({"image": image, "run": "yes | head -c 20000000 > /big || :; sleep 600", "ready": "false"}), "true"),
        "dies": node(fragile.clone(), &stop("$KEY")),
        "hidden": {"services": {"db": fragile}, "run": "true", "verify": {"run": stop("a-hidden-query"), "hidden": true}},
    });
    nodes["dies"]["secrets"] = json!(["KEY"]);
    let run = local.run(&json!({"defaults": {"image": image}, "nodes": nodes}).to_string());
    run.fails();
    for (node, code, said) in [
        ("unset", "setup_failed", "status 1 before it was ready; its log ends:\n| Error: Database is uninitialized"),
        ("ends", "setup_failed", "service db must stay in the foreground"),
        ("typo", "setup_failed", "for `ready`, cannot start \"pg_isredy\""),
        ("absent", "image_missing", "baton-test-absent:1"),
        ("greedy", "out_of_memory", "service db went over worker.limits.memory_mib"),
        ("full", "out_of_disk", "service db went over worker.limits.disk_mib"),
        ("dies", "setup_failed", "service db exited with status 7 while it was in use; its log ends:\n| 82\n"),
        ("dies", "setup_failed", "| 100\n| ***"),
        ("hidden", "setup_failed", "its log is withheld"),
    ] {
        let error = error_of(&run, node);
        assert!(error.0 == code && error.1.contains(said), "{node}: {error:?}");
        assert!(
            !["\nstarted", "the-secret-key", "a-hidden-query"].iter().any(|it| run.log(node).contains(it)),
            "{node}"
        );
    }
    local.assert_clean();
}

#[test]
fn a_check_that_passes_after_its_service_has_ended_does_not_count() {
    require!(docker);
    let local = Local::new();
    let image = busybox_image();
    // The port closes only as the server exits.
    let db = json!({"image": image, "run": "exec nc -llp 81 -e killall -9 nc", "ready": "netstat -ltn | grep :81"});
    let verify = "while nc localhost 81 < /dev/null; do :; done; echo skipped every test";
    let run = local.run(
        &json!({"nodes": {"a": {"image": image, "services": {"db": db}, "run": "true", "verify": verify}}}).to_string(),
    );
    run.fails();
    assert_has(&error_of(&run, "a").1, "service db was killed by signal 9 while it was in use");
}

#[test]
fn the_wait_for_a_service_is_bounded() {
    require!(docker);
    let local = Local::with(Setup::new().set("worker.service_wait", "3s"));
    let node = |service: Value| json!({"image": busybox_image(), "services": {"db": service}, "run": "true"});
    let idle = "echo starting; sleep 600";
    let run = local.run(
        &json!({"nodes": {
            "unready": node(json!({"image": busybox_image(), "run": idle, "ready": "echo not yet; exit 2"})),
            "deaf": node(json!({"image": server_image(), "run": idle, "ready": "true"})),
        }})
        .to_string(),
    );
    run.fails();
    for (node, why) in [("unready", "not yet; `ready` exited with status 2"), ("deaf", "it listens on no TCP port")] {
        let (_, message) = error_of(&run, node);
        for part in ["not ready within 3s, which is worker.service_wait", why, "its log ends:\n| starting"] {
            assert_has(&message, part);
        }
    }
    local.assert_clean();
}

#[test]
fn a_rerun_and_the_cache_notice_a_services_new_image_and_a_killed_worker_leaves_no_service() {
    require!(docker);
    let local = Local::with(Setup::new().set("worker.prepared", 0));
    let tag = format!("baton-test-moving-service:{}", std::process::id());
    local.sh(&format!("docker tag {} {tag}", server_image()));
    let plan = |run: &str| {
        let services = json!({"web": {"image": tag, "run": ["httpd", "-fp80"]}});
        let nodes = json!({"a": {"run": run}, "cached": {"run": "true", "cache": {"paths": ["lock"]}}});
        json!({"source": ".", "defaults": {"image": busybox_image(), "services": services}, "nodes": nodes}).to_string()
    };
    local.write("lock", "1");
    let first = local.run(&plan("true"));
    first.succeeds();
    let reused = || {
        let nodes = first.baton("rerun", &["--json"]).ok().json()["nodes"].take();
        ["a", "cached"].map(|name| !nodes[name]["reused_from"].is_null())
    };
    assert_eq!(reused(), [true; 2]);
    local.sh(&format!("docker tag {} {tag}", busybox_image()));
    assert_eq!(reused(), [false; 2]);

    let mut held = local.start(&plan(&local.hold("gate")));
    held.wait_until_held("a");
    assert_eq!(local.containers().len(), 2);
    held.process().kill();
    local.assert_clean();
    local.sh(&format!("docker rmi {tag}"));
}
