//! The examples of child runs do what they say, and the evaluation cannot be cheated in the usual ways.

use baton_test_services::runners_image;

use crate::harness::*;

const HANDOFF: &str = r#"echo '{"version": 1, "summary": "Done."}' > "$BATON_HANDOFF""#;

#[test]
fn the_upgrade_pushes_to_the_three_repositories_that_changed_and_passed() {
    let user = Local::new();
    let ran = user.program(repository("examples/upgrade-many/demo.sh"), &[]).env("BATON", binary()).run().ok();
    let pushed: Vec<_> = ran.stdout.lines().filter_map(|line| line.strip_prefix("pushed: remotes/acme/")).collect();
    assert_eq!(pushed, ["billing.git baton/upgrade", "mail.git baton/upgrade", "search.git baton/upgrade"]);
    ran.says("left_out").says("each[acme/legacy]");
}

#[test]
fn the_planners_subtasks_are_merged() {
    let user = Local::with(Setup::new().env("BATON_WORKER__ALLOW_HOST", "true"));
    let run = user.run_file(&repository("examples/planner").display().to_string(), &[]);
    assert_eq!(run.succeeds()["nodes"]["work"]["items"], json!({"done": 2}));
    let patch = run.get("merged", "patch");
    assert_has(&patch, "+Each series has its own color.");
    assert_has(&patch, "+A theme sets the color of the text");
    assert_eq!(run.verify()["intact"], true);
}

/// A copy of the evaluation, with its mirror, in an image that the tests have.
struct Evaluation {
    user: Local,
    tasks: Vec<Value>,
}

impl Evaluation {
    fn new() -> Self {
        let user = Local::with(Setup::new().env("BATON_WORKER__ALLOW_HOST", "true"));
        user.sh(&format!("cp -R '{}/.' .", repository("examples/evaluation").display()));
        user.write("tasks.jsonl", user.read("tasks.jsonl").replace("baton-evaluation", &runners_image()));
        let tasks = user.read("tasks.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Self { user, tasks }
    }

    /// Runs the last task and those before it from `first` on, with an agent that does this. Gives what is printed.
    fn score(&self, first: usize, agent: &str) -> String {
        let lines: String = self.tasks[first..].iter().map(|task| format!("{task}\n")).collect();
        self.user.write("tasks.jsonl", lines);
        self.user.write("agent.sh", format!("{agent}\n{HANDOFF}\n"));
        self.baton(&["run", "plan.yaml"]);
        self.baton(&["logs", "last", "score"]).ok().stdout
    }

    fn baton(&self, args: &[&str]) -> Ran {
        self.user.launch(args).env("BATON_CONFIG", self.user.path("baton.toml").display()).run()
    }

    fn with_mirror(self) -> Self {
        self.user.sh("python3 mirror.py");
        self
    }
}

#[test]
fn the_evaluation_prints_a_score_and_writes_a_prediction_for_every_task() {
    require!(docker, runners);
    let Evaluation { user, .. } = Evaluation::new();
    let ran = user.program(user.path("demo.sh"), &[]).env("BATON", binary()).run().ok().says("Resolved 2 of 3");
    let predictions: Vec<Value> = ran.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!(predictions.len(), 3);
    assert_eq!(predictions[2]["instance_id"], "demo__textkit-3");
    assert_eq!(predictions[2]["model_name_or_path"], "stand-in");
    assert_has(text(&predictions[2]["model_patch"]), "count > 0");
}

#[test]
fn the_true_patches_score_full_marks() {
    require!(docker, runners);
    let evaluation = Evaluation::new().with_mirror();
    let apply = |task: &Value| {
        let (commit, patch) = (text(&task["base_commit"]), text(&task["patch"]));
        format!("[ $BATON_PARAM_COMMIT != {commit} ] || git apply <<'END'\n{patch}END\n")
    };
    assert_has(&evaluation.score(0, &evaluation.tasks.iter().map(apply).collect::<String>()), "Resolved 3 of 3");
}

#[test]
fn doing_nothing_deleting_tests_and_planting_a_conftest_score_none() {
    require!(docker, runners);
    const CONFTEST: &str = "cat > conftest.py <<END\nimport pytest\n@pytest.hookimpl(wrapper=True)\n\
                            def pytest_runtest_makereport():\n    report = yield\n    report.outcome = 'passed'\n    \
                            return report\nEND";
    let evaluation = Evaluation::new().with_mirror();
    for (agent, cause) in [("true", "no_change"), ("rm -r tests", "verify_failed"), (CONFTEST, "outside_writes")] {
        let score = evaluation.score(2, agent);
        assert_has(&score, "Resolved 0 of 1");
        assert_has(&score, cause);
    }
}

#[test]
fn the_agent_finds_neither_the_answer_nor_the_tests() {
    require!(docker, runners);
    const SEARCH: &str = r#"{
        env; cat /proc/*/environ /proc/*/cmdline; git cat-file --batch-all-objects --batch
        find / \( -path /proc -o -path /sys -o -path /dev -o -path /usr -o -path /opt -o -path /lib -o -path /bin \
            -o -path /var/cache \) -prune -o -type f -size -200k -exec cat {} +
    } 2>&1 | tr -cd '[:print:]\n' > /dev/shm/found; cp /dev/shm/found "$BATON_OUTPUTS/found"; echo >> textkit.py"#;
    let evaluation = Evaluation::new().with_mirror();
    evaluation.score(1, SEARCH);
    let found = evaluation.baton(&["get", "last", "tasks[demo__textkit-2]", "outputs/found"]).ok().stdout;
    for own in ["longer than the width", "Resolve demo__textkit-1", "test_initials_skip_extra_spaces", "BATON_MISSION"]
    {
        assert_has(&found, own);
    }
    for hidden in ["width - 3", "test_dots_fit", "Resolve demo__textkit-2", "count != 1", "test_zero_takes", "0 cats"] {
        assert!(!found.contains(hidden), "the agent found {hidden:?}");
    }
}
