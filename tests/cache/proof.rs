//! The bundle of a run with a hit.

use baton_proto::Time;

use super::*;

fn installs_and_uses() -> String {
    let test = json!({"restore": ["deps"], "run": "cat code modules/stamp"});
    plan(json!({"deps": deps(), "test": test}))
}

#[test]
fn a_hit_verifies_alone_after_gc_has_removed_the_first_run() {
    require!(docker, faketime, python);
    let clock = WallClock::right();
    let local = Local::with(Setup::new().envs(clock.env()));
    project(&local);
    let first = local.run(&installs_and_uses());
    let stamp = first.log("test").lines().last().unwrap().to_owned();
    let first_source = first.bundle().events("submitted")[0]["source"]["pack"]["digest"].take();

    clock.set(10 * 24 * 3600);
    local.write("app/code", "two\n");
    let hit = local.run(&installs_and_uses());
    assert_eq!(hits(&hit), ["deps"]);
    hit.baton("status", &[]).ok().says("cached");
    assert_has(&hit.why("deps"), &format!("in run {}, cached since", first.id));
    assert_has(&hit.log("test"), &format!("two\none\n{stamp}"));

    let gc = |age: &str| {
        local.sh("find \"$BATON_HOME/blobs/sha256\" -type f -exec touch -d 2020-01-01 {} +");
        local.json(&["gc", "--older-than", age])["runs"].take()
    };
    assert_eq!(gc("5d"), json!([first.id]));
    assert!(!local.blob_file(text(&first_source)).exists());
    let (bundle, key) = (hit.export(), local.key());
    let auditor = local.beside("auditor", Setup::new());
    auditor.baton(&["verify", &bundle, "--key", &key]).ok();
    assert_eq!(auditor.json(&["audit", &bundle, "--key", &key])["summary"]["reused"], 1);
    second_opinion(&local, &bundle).ok();

    // The hit now holds the result for later runs, until it is removed too.
    let later = local.run(&installs_and_uses());
    assert_eq!(maker(&later), first.id);
    later.verify();

    let partial = local.outside("partial.tar");
    later.baton("export", &["--out", &partial, "--withhold", "kept,logs"]).ok();
    assert!(!String::from_utf8_lossy(&std::fs::read(&partial).unwrap()).contains(&stamp));
    local.baton(&["verify", &partial]).exits(1).says("kept of node deps, attempt 1 is withheld");
    local.baton(&["verify", &partial, "--allow-withheld"]).ok().says("leaves out the kept paths");
    assert_eq!(local.baton(&["audit", &partial, "--json"]).exits(1).json()["problems"][0]["code"], "withheld");

    assert_eq!(gc("0s").as_array().unwrap().len(), 2);
    assert_eq!(hits(&local.run(&plan(json!({"deps": deps()})))), [""; 0]);
}

#[test]
fn both_verifiers_refuse_a_forged_hit() {
    require!(docker, python);
    let local = Local::new();
    project(&local);
    let mut deps = deps();
    deps["cache"]["for"] = "1h".into();
    let plan = plan(json!({"deps": deps}));
    local.run(&plan).succeeds();
    local.write("app/code", "two");
    let honest = local.run(&plan).bundle();
    let hit = honest.find("reused", "deps");
    local.write("app/lock", "two");
    let mut other = local.run(&plan).bundle();
    let other_source = other.events("submitted")[0]["source"].take();
    let other_pack = other.blob(&other_source["pack"]).clone();
    let other_folders = local.run(&plan).bundle().events("reused")[0]["folders"].take();

    let path = local.outside("forged.tar");
    let forged = |change: &dyn Fn(&mut Bundle)| {
        let mut bundle = honest.clone();
        change(&mut bundle);
        bundle.forge(&local.signer());
        bundle.write(&path);
        bundle
    };
    assert_eq!(forged(&|_| {}).verify(&local)["intact"], true);
    second_opinion(&local, &path).ok();
    let refused = |said: &str, change: &dyn Fn(&mut Bundle)| {
        assert_has(&forged(change).fails(&local, "handoff"), said);
        second_opinion(&local, &path).exits(1).says("handoff: ");
    };
    let replace = |bundle: &mut Bundle, from: &str, to: &str| {
        assert_has(&bundle.lines[0], from);
        bundle.lines[0] = bundle.lines[0].replace(from, to);
    };
    let move_source = |bundle: &mut Bundle| {
        let source = bundle.events("submitted")[0]["source"].take();
        replace(bundle, text(&source["tree"]), text(&other_source["tree"]));
        let pack = |source: &Value| format!(r#"{},"size":{}"#, source["pack"]["digest"], source["pack"]["size"]);
        replace(bundle, &pack(&source), &pack(&other_source));
        bundle.add_blob(other_pack.clone());
    };
    let show = |bundle: &mut Bundle, folders: &Value| {
        bundle.edit(hit, |record| record["event"]["reused"]["folders"] = folders.clone());
    };
    refused("not shown to be of the files", &move_source);
    refused("not shown to be of the files", &|it| {
        move_source(it);
        show(it, &other_folders);
    });
    refused("not shown to be of the files", &|it| show(it, &json!([])));
    refused("another definition", &|it| replace(it, "mkdir modules", "mkdir -p modules"));
    refused("another definition", &|it| replace(it, r#""pool":"default""#, r#""pool":"trusted""#));
    refused("another submitter's", &|it| replace(it, r#""by":""#, r#""by":"not "#));
    refused("older than", &|it| {
        let late = Time(it.record(hit)["at"].as_u64().unwrap() + 3_600_000);
        (hit..it.lines.len()).for_each(|line| it.edit(line, |record| record["at"] = json!(late)));
    });
}
