//! The gauge of triggers that keep failing.

use super::wait_for_sample;
use crate::{
    harness::*,
    secure::{create, holder, serve},
};

#[test]
fn a_trigger_counts_as_failing_after_three_failures_or_when_its_owner_is_revoked() {
    let local = Local::new();
    let (_serve, url) = serve(&local);
    let mended = local.outside("mended");
    let add = |site: &Site, name: &str| {
        let on = json!({"schedule": {"cron": "0 3 29 2 *", "timezone": "UTC"}});
        let plan = json!({"version": 2, "name": name, "on": on, "nodes": {"a": {"run": format!("test -e {mended}")}}});
        site.write("plan.yaml", plan.to_string());
        site.baton(&["trigger", "add", "plan.yaml"]).ok();
    };
    let token = local.holder().unwrap()["token"].take();
    let fire = |name: &str| {
        let fired = local.http("POST", &format!("{url}/v1/triggers/{name}/fire"), Some(text(&token)), Some(&json!({})));
        local.attach(text(&serde_json::from_str::<Value>(&fired.1).unwrap()["id"]))
    };
    let fail = |name: &str, times: usize| (0..times).for_each(|_| drop(fire(name).fails()));
    ["paused", "twice", "thrice"].into_iter().for_each(|name| add(&local, name));
    add(&holder(&local, &url, "ana", &create(&local, "ana", &["--scope", "admin"])), "orphan");
    local.baton(&["token", "revoke", "ana"]).ok();
    fail("paused", 3);
    local.baton(&["trigger", "pause", "paused"]).ok();
    fail("twice", 2);
    fail("thrice", 3);
    wait_for_sample(&local, &url, "baton_triggers_failing", 2.0);

    std::fs::write(&mended, "").unwrap();
    fire("thrice").succeeds();
    wait_for_sample(&local, &url, "baton_triggers_failing", 1.0);
}
