//! `{file: PATH}`: sealed at submit, kept for reruns, and held out of the source of a hidden check.

use super::*;

const PLAN: &str = r#"version: 2
nodes:
  use:
    needs: {note: {file: note.txt}, tools: {file: ../tools/}}
    run: cd $BATON_INPUTS; (cat note "tools/deep/é b"; tools/say) > $BATON_OUTPUTS/all; test ! -e want
    verify:
      run: test "$(cat $BATON_INPUTS/want)" = wanted
      needs: {want: {file: want.txt}}
"#;

const HIDDEN: &str = "version: 2\nsource: app\nnodes:
  edit:
    run: 'true'
    verify: {run: sh $BATON_INPUTS/graders/grade, hidden: true, needs: {graders: {file: graders}}}";

fn assert_files_arrive(site: &Site) {
    site.write("plans/plan.yaml", PLAN);
    site.write("plans/note.txt", "one\r\n");
    site.write("plans/want.txt", "wanted");
    site.write("tools/deep/é b", "two\n");
    site.write("tools/say", "#!/bin/sh\necho three\n");
    site.sh("chmod +x tools/say");
    let run = site.run_file("plans", &[]);
    run.succeeds();
    assert_eq!(run.get("use", "outputs/all"), "one\r\ntwo\nthree\n");
    run.verify();

    site.write("plans/note.txt", "later\n");
    for (args, first) in [(["--from", "use"], "one\r\n"), (["--plan", "plans"], "later\n")] {
        let view = run.baton("rerun", &[&args[..], &["--json"]].concat()).ok().json();
        assert_eq!(site.attach(text(&view["id"])).get("use", "outputs/all"), format!("{first}two\nthree\n"));
    }
}

#[test]
fn files_and_folders_reach_their_nodes_and_a_rerun_seals_them_again_only_with_a_plan() {
    assert_files_arrive(&Local::new());
}

#[test]
fn a_fleet_takes_files_only_as_stored_blobs() {
    require!(minio, nats, postgres);
    let fleet = Fleet::start(1);
    assert_files_arrive(&fleet);

    let plan = "version: 2\nnodes: {a: {run: 'true', needs: {a: {file: absent}}}}";
    let files = json!({"absent": {"file": {"blob": baton_proto::Blob::of(b"never uploaded")}}});
    for (body, why) in
        [(json!({"plan": plan}), "does not bring"), (json!({"plan": plan, "files": files}), "not stored")]
    {
        let (status, answer) = fleet.api("POST", "/v1/runs", Some(&body));
        assert!(status == 400 && answer.contains(why), "{status}: {answer}");
    }
}

#[test]
fn what_cannot_be_sealed_is_refused_by_name() {
    let user = Local::new();
    user.sh("mkdir empty plain linked piped odd; touch plain/a 'odd/a\\b'; ln -s plain link; ln -s ../plain/a linked/b
             mkfifo piped/fifo; truncate -s 2G huge");
    let plan = |path: &str| format!("version: 2\nnodes:\n  a: {{run: 'true', needs: {{a: {{file: '{path}'}}}}}}");
    let cases = [
        ("gone", "there is no \"gone\""),
        ("empty", "a folder with no file"),
        ("link/", "link\" is a link"),
        ("linked", "linked/b\" is a link"),
        ("piped", "piped/fifo\" is neither a file nor a folder"),
        ("odd", "cannot be an input"),
        ("huge", "1 GiB"),
    ];
    for (path, why) in cases {
        for command in ["validate", "run"] {
            refused(&user, command, &plan(path)).says("plan.yaml:3:").says(why);
        }
    }
    user.run(&plan("plain")).succeeds();
    refused(&user, "run", &plan("../state/baton.db")).says("Baton's own state or key");
    assert_eq!(user.runs().len(), 1);
}

#[test]
fn a_hidden_check_may_not_lie_in_the_source() {
    let user = Local::new();
    user.write("graders/grade", "test -f word\n");
    user.write("graders/empty", "");
    user.write("app/empty", "");
    commit(&user);
    let first = user.run(HIDDEN);
    first.succeeds();

    refused(&user, "validate", &HIDDEN.replace("source: app", "source: .")).says("as \"plan.yaml\"");
    refused(&user, "run", &HIDDEN.replace("file: graders", "file: app/empty")).says("as \"empty\"");
    user.sh("cp graders/grade app/copy; git -C app add .; git -C app commit -qm two");
    for source in ["source: app", "source: {git: app}"] {
        refused(&user, "run", &HIDDEN.replace("source: app", source)).says("as \"copy\"; move it out of the source");
    }
    // A rerun is held against the source that it will have.
    user.write("plan.yaml", HIDDEN);
    first.baton("rerun", &["--plan", "plan.yaml"]).ok();
    first.baton("rerun", &["--plan", "plan.yaml", "--new-source"]).exits(2).says("as \"copy\"");
    user.run(&HIDDEN.replace("hidden: true", "hidden: false")).succeeds();
}
