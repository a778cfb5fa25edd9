//! The console in headless Chromium. Each test runs one file of scenarios, which start their own `baton serve`.

use std::process::{Command, Stdio};

use baton_test_services::{Certificates, Minio, agents_image, browser, busybox_image, cache};

use crate::{
    agents::model::{ANTHROPIC_KEY, Answer, Model, OPENAI_KEY},
    harness::*,
};

fn scenarios(file: &str) -> Command {
    let mut command = Command::new(cache().join("browser/bin/python"));
    command.args(["-B", "-m", "unittest", file]).current_dir(repository("tests/console")).stdin(Stdio::null());
    command.env("BATON", binary()).env("BATON_TEST_BROWSER", browser());
    command
}

/// Every wait in a scenario has its own bound.
#[track_caller]
fn pass(command: &mut Command) {
    let output = command.output().expect("run Python");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !said.contains("Ran 0 tests"), "{said}");
}

#[test]
fn a_session_has_its_tokens_rights_and_no_more() {
    require!(browser);
    let certificates = Certificates::generate();
    let mut command = scenarios("test_sessions");
    pass(command.env("TLS_CERTIFICATE", certificates.certificate()).env("TLS_KEY", certificates.key()));
}

#[test]
fn a_run_is_followed_live_and_through_a_restart() {
    require!(browser);
    pass(&mut scenarios("test_runs"));
}

#[test]
fn a_person_decides_what_the_page_showed() {
    require!(browser);
    pass(&mut scenarios("test_decisions"));
}

#[test]
fn a_push_is_summed_up_and_caveats_and_tests_are_shown() {
    require!(browser, docker);
    pass(scenarios("test_summary").env("IMAGE", busybox_image()));
}

#[test]
fn a_family_is_listed_and_approved_as_it_was_shown() {
    require!(browser);
    pass(&mut scenarios("test_families"));
}

#[test]
fn real_agents_are_shown_with_their_words_and_their_cost() {
    require!(browser, docker, agents);
    let model = Model::start(|asked| {
        let (command, handoff) = ("echo new | tee word | tr a-z A-Z", json!({"version": 1, "summary": "Wrote it"}));
        match (asked.step(), asked.head.starts_with("POST /v1/messages")) {
            (0, true) => Answer::Call("Bash", json!({"command": command})),
            (0, false) => Answer::Call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
            (1, true) => Answer::Call("mcp__baton__handoff_submit", handoff),
            (1, false) => Answer::Call("mcp__baton.handoff_submit", handoff),
            _ => Answer::Say("The word is <b>new</b>."),
        }
    });
    let mut command = scenarios("test_agents");
    command.env("MODEL", format!("http://127.0.0.1:{}", model.port())).env("IMAGE", agents_image());
    pass(command.env("ANTHROPIC_API_KEY", ANTHROPIC_KEY).env("OPENAI_API_KEY", OPENAI_KEY));
}

#[test]
fn tokens_and_cost_are_drawn() {
    require!(browser);
    let model = Model::start(|_| Answer::Say("hello"));
    let mut command = scenarios("test_usage");
    pass(command.env("MODEL", format!("http://127.0.0.1:{}", model.port())).env("ANTHROPIC_API_KEY", ANTHROPIC_KEY));
}

#[test]
fn an_anchor_is_shown_as_the_coordinators_word() {
    require!(browser, minio);
    let minio = Minio::start_with_object_lock();
    pass(scenarios("test_anchors").envs(minio.env()).env("BUCKET", format!("{}/{}/audit", minio.url(), Minio::BUCKET)));
}

#[test]
fn triggers_are_listed_with_their_runs_and_what_they_passed_over() {
    require!(browser);
    pass(&mut scenarios("test_triggers"));
}

#[test]
fn no_page_scrolls_sideways_on_a_phone() {
    require!(browser);
    pass(&mut scenarios("test_phone"));
}

#[test]
fn text_stays_text_and_a_cut_is_marked() {
    require!(browser);
    pass(&mut scenarios("test_text"));
}
