//! The tutorial's commands, as written, with a real Gitea and the real Claude Code. Only the model is scripted.

use baton_test_services::agents_image;

use super::*;
use crate::{
    agents::model::{Answer, Model},
    effects::approval::TYPIST,
    forges::rig::{ALICE, BOT, Forge},
};

const PAGE: &str = "docs/tutorial.md";
const BUG: &str = r#"re.sub(r"[^a-z0-9]", "-", title.lower())"#;
const MENDED: &str = r#"re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")"#;

#[test]
fn the_tutorial_leads_from_a_repository_to_an_audited_pull_request() {
    require!(agents, docker, gitea, python);
    let model = Model::start(|asked| match asked.step() {
        0 => Answer::Call("Read", json!({"file_path": "slug.py"})),
        1 => Answer::Call("Edit", json!({"file_path": "slug.py", "old_string": BUG, "new_string": MENDED})),
        2 => Answer::Call("mcp__baton__handoff_submit", json!({"version": 1, "summary": "No stray dash is left."})),
        _ => Answer::Say("It is mended."),
    });
    let forge = Forge::gitea();
    let read = |name| (name, page(&format!("examples/fix-a-test/project/{name}")));
    let files = ["junit.py", "slug.py", "test_slug.py"].map(read);
    let repo = forge.create_repo("acme/app", &files.each_ref().map(|(name, content)| (*name, content.as_str())));

    // In place of the first two blocks, which build an image from the internet and hold the reader's own values.
    let values = [
        ("FORGE", "gitea".to_owned()),
        ("FORGE_URL", forge.proxy.url()),
        ("REPO", repo.name.clone()),
        ("HUB_TOKEN", forge.token(BOT)),
        ("IMAGE", agents_image()),
        ("TESTS", r#"python3 junit.py "$BATON_OUTPUTS/junit.xml""#.to_owned()),
        ("TASK", "Leave no stray dash in a slug".to_owned()),
    ];
    for (name, _) in &values {
        assert_has(&commands_in(PAGE, "Describe your project"), &format!("export {name}="));
    }
    let user = Local::with(model.setup().envs(values));
    user.sh(&format!("git clone -q {} .", repo.clone_url(ALICE)));
    let mut blocks = 2;
    let mut step = |heading: &str| {
        blocks += 1;
        let path = shell(&user, "").env["PATH"].clone();
        let typed = ["-c", TYPIST, "y", "/bin/sh", "-ec", &commands_in(PAGE, heading)];
        user.program(python(), &typed).env("PATH", path).env("NO_COLOR", 1).env("GIT_PAGER", "cat").run()
    };

    step("Connect to the forge").ok();
    step("Write the plan").ok();
    step("Run it").exits(3);
    step("Read the change").ok().says(MENDED).says("test_punctuation_leaves_no_stray_dash");
    assert!(repo.pull_requests().is_empty());
    step("Approve the pull request").ok();
    let pull = repo.pull_requests().remove(0);
    assert_has(text(&pull["body"]), "No stray dash is left.");
    step("Audit the pull request").ok().says("Audit passed");
    repo.merge(pull["number"].as_u64().unwrap(), "squash");
    step("Audit the merged commit").ok().says("Audit passed");
    assert_has(&user.read("slug.py"), MENDED);
    assert_eq!(page(PAGE).matches("```sh\n").count(), blocks, "the tutorial has commands that this test does not run");
}
