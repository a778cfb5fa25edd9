//! The run on the README's first screen.

use super::*;

/// Each line's words, with placeholders for what differs between runs.
fn steady(output: &str) -> Vec<String> {
    let mask = |word: &str| {
        if word.parse::<baton_proto::RunId>().is_ok() && word.starts_with(|first: char| first.is_ascii_digit()) {
            "RUN".to_owned()
        } else if word.strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok()) {
            "SECONDS".to_owned()
        } else {
            word.to_owned()
        }
    };
    output.trim().lines().map(|line| line.split_whitespace().map(mask).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn the_readme_shows_what_baton_prints_when_an_agent_deletes_a_failing_test() {
    let user = Local::new();
    user.sh(&format!("mkdir examples; cp -R '{}' examples", repository("examples/cut-corner").display()));
    let readme = page("README.md");
    let session = readme.split("```console").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let mut codes = Vec::new();
    for step in session.split("\n$ ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap();
        let ran = shell(&user, command).run();
        assert_eq!(steady(&ran.stdout), steady(shown), "{ran}");
        codes.push(ran.code);
    }
    assert_eq!(codes.first(), Some(&3));

    // The tests' own exit code would have let the change through, and an honest change does pass.
    user.baton(&["checkout", "last", "mend", "left"]).ok();
    user.sh("cd left; sh test.sh ../junit.xml");
    let plan = "examples/cut-corner/plan.yaml";
    user.write(plan, user.read(plan).replace("rm tests/rounds_up.sh", "echo 'echo $((($1 + 9) / 10))' > pages.sh"));
    user.launch(&["run", plan]).env("BATON_WORKER__ALLOW_HOST", true).run().ok();
}
