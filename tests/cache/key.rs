//! A change to any part of the key is a miss, and no other change is.

use super::*;

struct Tag<'a>(&'a Site, String);

impl Drop for Tag<'_> {
    fn drop(&mut self) {
        self.0.program("docker", &["rmi", &self.1]).run();
    }
}

/// Each node but `steady` is named for the one thing that differs between the two runs.
#[test]
fn each_part_of_the_key_makes_a_miss() {
    require!(docker, python);
    let local = Local::new();
    local.sh("mkdir -p app/folder; cd app; touch content mode gone folder/a steady code");
    let tag = Tag(&local, format!("baton-test-cached:{}", std::process::id()));
    let run = |round: &str, items: &[&str]| {
        local.write("given.txt", round);
        let mut nodes = json!({
            "content": {}, "mode": {}, "gone": {}, "folder": {}, "added": {},
            "command": {"run": format!("true {round}")},
            "template": {"env": {"A": "{{ params.moving }}"}},
            "variable": {"run": "true $BATON_PARAM_MOVING"},
            "input": {"needs": {"it": "maker.outputs/it"}},
            "restored": {"restore": ["maker"]},
            "file": {"needs": {"it": {"file": "given.txt"}}},
            "image": {"image": tag.1},
            "check": {"verify": {"run": "true", "image": tag.1}},
            "service": {"services": {"db": {"image": tag.1, "run": ["sleep", "600"], "ready": "true"}}},
            "pool": {"pool": round},
            "each": {"for_each": items},
            "steady": {"run": "true $BATON_PARAM_FIXED", "pool": "own", "needs": {"it": "maker.outputs/same"}},
        });
        for (name, node) in nodes.as_object_mut().unwrap() {
            node["cache"] = json!({"paths": [name]});
            node.as_object_mut().unwrap().entry("run").or_insert("true".into());
        }
        let make = format!("echo {round} | tee kept > $BATON_OUTPUTS/it; touch $BATON_OUTPUTS/same");
        nodes["maker"] = json!({"run": make, "keep": ["kept"]});
        let plan = json!({"version": 2, "source": "app", "params": {"moving": round, "fixed": "same"},
            "defaults": {"image": busybox_image()}, "nodes": nodes});
        local.run(&plan.to_string())
    };
    local.sh(&format!("docker tag {} {}", busybox_image(), tag.1));
    assert_eq!(hits(&run("one", &["a"])), [""; 0]);

    local.sh("cd app; echo more | tee content > code; chmod +x mode; rm gone; touch added folder/b");
    local.sh(&format!("docker tag {} {}", toolchain_image(), tag.1));
    let second = run("two", &["a", "b"]);
    assert_eq!(hits(&second), ["each[a]", "steady"]);
    second_opinion(&local, &second.export()).ok();

    // So each miss came from its change.
    let third = run("two", &["a", "b"]);
    assert_eq!(hits(&third).len(), 18);
    third.verify();
    second_opinion(&local, &third.export()).ok();
}

#[test]
fn a_fleet_keeps_results_apart_by_submitter_and_a_rerun_takes_them_over() {
    require!(docker, minio, nats, postgres);
    let mut fleet = Fleet::start(2);
    let [ana, ben] = ["ana", "ben"].map(|name| {
        let token = fleet.json(&["token", "create", name, "--scope", "submit", "--scope", "read"]);
        let site =
            fleet.beside(name, Setup::new().env("BATON_SERVER", &fleet.url).env("BATON_TOKEN", text(&token["token"])));
        project(&site);
        site
    });
    let plan = plan(json!({"deps": deps()}));
    let first = ana.run(&plan);
    ana.write("app/code", "two");
    let hit = ana.run(&plan);
    assert_eq!(maker(&hit), first.id);
    assert_eq!(maker(&rerun(&ben, &hit, &[])), first.id);
    let own = ben.run(&plan);
    assert_eq!(maker(&own), own.id);

    // A worker that has died is still enrolled for a while.
    fleet.workers[1].kill();
    let hit = ben.run(&plan);
    assert_eq!(maker(&hit), own.id);
    fleet.attach(&hit.id).verify();

    let kept = own.bundle().outcome("deps")["kept"]["digest"].take();
    let object = format!("baton/{}", text(&kept).replace(':', "/"));
    assert_eq!(fleet.minio.request("PUT", &object, &[], b"overwritten").0, 200);
    let mended = ben.run(&plan);
    assert_eq!(maker(&mended), mended.id);
}
