//! Real projects from their source packages, each from its dependencies to an audited push. Only the model is scripted.

mod python;
mod rust;

use std::{
    thread,
    time::{Duration, Instant},
};

use baton_test_services::projects;

use crate::{
    agents::model::{Answer, Model},
    harness::*,
};

const ORIGIN: &str = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../remote.git\"\n\
                      allow_mutations = true\ntargets = [\"baton/*\"]";
/// The last node of every plan.
const SHIP: &str = "  ship: {effect: {connector: origin, push: change, branch: baton/mend, message: Mend it}}\n";

#[derive(Clone, Copy)]
struct Bug {
    file: &'static str,
    right: &'static str,
    wrong: &'static str,
    /// How the agent runs the tests, and what they print once it has mended the bug.
    test: &'static str,
    passed: &'static str,
}

/// A user whose folder is the repository of a source package, with one commit, tagged as its release.
struct Project {
    user: Local,
    image: String,
    tag: String,
    bug: Bug,
    _model: Model,
}

impl Project {
    /// `unpacked` is a script that turns the package's files into those of a repository.
    fn new(package: &str, unpacked: &str, image: String, bug: Bug) -> Self {
        let model = Model::start(move |asked| match asked.step() {
            0 => Answer::Call("Read", json!({"file_path": bug.file})),
            1 => Answer::Call("Edit", json!({"file_path": bug.file, "old_string": bug.wrong, "new_string": bug.right})),
            2 => Answer::Call("Bash", json!({"command": bug.test})),
            3 => Answer::Call("mcp__baton__handoff_submit", json!({"version": 1, "summary": "Mended it"})),
            _ => Answer::Say("It is mended."),
        });
        let user = Local::with(model.setup().toml(ORIGIN));
        let (_, version) = package.trim_end_matches(".tar.gz").trim_end_matches(".crate").rsplit_once('-').unwrap();
        user.sh(&format!(
            "tar -xzf '{}' --strip-components=1 --no-same-owner; {unpacked}
             git init -q -b main; git add -A; git commit -qm Release; git tag v{version}",
            projects().join(package).display()
        ));
        Self { user, image, tag: format!("v{version}"), bug, _model: model }
    }

    /// The plan lies in the repository, untracked.
    fn run(&self, plan: &str) -> Run {
        let mut run = self.user.start_with(plan, &["--image", &self.image, "--param", "task=Make the tests pass."]);
        // A run starts up to four sandboxes in turn, and installs or builds in each.
        let start = Instant::now();
        while run.process().is_running() {
            assert!(start.elapsed() < 8 * PATIENCE, "the run does not stop: {:#}", run.view());
            thread::sleep(Duration::from_millis(100));
        }
        run
    }

    /// Runs only the plan's first node, `deps`, on the release. Then commits the bug, and makes the remote.
    fn install_and_plant_bug(&self, plan: &str) -> Run {
        let (only_deps, _) = plan.split_once("\n  change:").unwrap();
        let run = self.run(only_deps);
        assert_eq!(run.succeeds()["nodes"]["deps"]["attempts"], 1);

        let code = self.user.read(self.bug.file);
        assert_eq!(code.matches(self.bug.right).count(), 1);
        self.user.write(self.bug.file, code.replace(self.bug.right, self.bug.wrong));
        self.user.sh("git commit -qam Tidy; git clone -q --bare . ../remote.git");
        run
    }

    /// Runs the plan, whose agent is the node `change`, up to an audited push. The bug fails `broken` of `all` tests.
    fn mend(&self, plan: &str, installed: &Run, broken: usize, all: usize) -> Run {
        let run = self.run(&format!("{plan}{SHIP}"));
        let waiting = run.wait_for("ship", "waiting");
        run.baton("approve", &["ship", "--digest", text(&waiting["waiting"]["digest"])]).ok();
        run.wait_for("ship", "done");
        let nodes = &run.succeeds()["nodes"];

        let deps = &nodes["deps"];
        assert!(deps["cached"] == true && deps["attempts"] == 0 && deps["reused_from"] == installed.id, "{deps:#}");
        assert_has(&run.get("change", "transcript"), self.bug.passed);
        let counts = |node: &str| json!([nodes[node]["tests"]["passed"], nodes[node]["tests"]["failed"]]);
        assert_eq!([counts("change-baseline"), counts("change")], [json!([all - broken, broken]), json!([all, 0])]);
        let findings: Value = serde_json::from_str(&run.get("change", "check/findings")).unwrap();
        assert_eq!(findings["fixed"].as_array().unwrap().len(), broken, "{findings:#}");

        // The push has the release's files again, so no build product or dependency came with it.
        let pushed = self.user.sh("git -C ../remote.git rev-parse baton/mend^ baton/mend^{tree}");
        assert_eq!(pushed, self.user.sh(&format!("git rev-parse HEAD {}^{{tree}}", self.tag)));
        let commit = self.user.sh("git -C ../remote.git rev-parse baton/mend");
        let allow = "--allow=self_approved,approver_unproven";
        self.user.baton(&["audit", &run.export(), "--commit", commit.trim(), allow]).ok();
        run
    }
}
