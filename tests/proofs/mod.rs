//! The proof in the repository, and its audit.
//!
//! The remote is a bare repository. The agent is a script on the host, and so is the runner of its tests.

mod clones;
mod contents;
mod forgeries;
mod lineages;
mod matching;

use std::ops::Deref;

use crate::harness::*;

/// Each file in `tests` is a test, which passes if `src/calc` has its word.
const CHECK: &str = r#"for test in tests/*; do
    grep -qf "$test" src/calc && failure= || failure='<failure message="absent"/>'
    echo "<testcase classname='calc' name='${test#tests/}'>$failure<system-out>$NOISE</system-out></testcase>"
done | { echo '<testsuite>'; cat; echo '</testsuite>'; } > "$BATON_OUTPUTS/junit.xml""#;

const MEND: &str = "sed -i s/broken/fixed/ src/calc";
const HAND_OFF: &str = r#"echo '{"version": 1, "summary": "Done"}' > "$BATON_HANDOFF""#;
/// The caveats of any run on the host and on local state.
const ALLOW: &str = "--allow=not_isolated,self_approved,approver_unproven";

/// A user with the repository `app`, whose test `calc::mended` fails, and its remote.
struct Project(Local);

impl Deref for Project {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

/// An agent's node that runs the script and hands off.
fn agent(script: &str) -> Value {
    json!({
        "agent": "coder",
        "role": "implement",
        "prompt": "Mend it",
        "env": {"SCRIPT": format!("{script}\n{HAND_OFF}")},
        "verify": {"run": "sh check.sh", "report": "outputs/junit.xml"},
    })
}

/// A node with no agent and no tests, which is quicker.
fn edit(script: &str) -> Value {
    json!({"run": script, "verify": "true"})
}

/// The nodes, and a push of the one that is called `edit`.
fn plan(mut nodes: Value) -> Value {
    let push = json!({"connector": "origin", "push": "edit", "branch": "baton/{{ run.id }}", "message": "Mend it"});
    nodes["ship"] = json!({"effect": push});
    let coder = json!({"kind": "command", "run": "eval \"$SCRIPT\""});
    json!({"version": 2, "source": "app", "agents": {"coder": coder}, "nodes": nodes})
}

impl Project {
    fn new() -> Self {
        Self::with(":")
    }

    /// `more` runs in `app` before its first commit.
    fn with(more: &str) -> Self {
        let origin = "[connectors.origin]\nkind = \"git\"\nurl = \"../../../project/remote.git\"\n\
                      allow_mutations = true\ntargets = [\"baton/*\"]\npublish_proof = true";
        let project = Self(Local::with(Setup::new().toml(origin).set("worker.allow_host", true)));
        project.write("app/check.sh", CHECK);
        project.sh(&format!(
            "cd app; git init -q -b main; mkdir src tests; {{ seq 10; echo broken; seq 11 20; }} > src/calc
             echo fixed > tests/mended; echo 20 > tests/old; seq 20 > notes; {more}
             git add .; git commit -qm one; git clone -q --bare . ../remote.git; git remote add origin ../remote.git"
        ));
        project
    }

    /// Runs a script in `app`, and gives what it prints. There, `pick COMMIT` makes that commit's change again.
    #[track_caller]
    fn git(&self, script: &str) -> String {
        let pick = "pick() { git cherry-pick --no-commit \"$@\"; git commit -qm Picked; }";
        self.sh(&format!("cd app; {pick}; {script}")).trim().to_owned()
    }

    /// Makes a commit on `start` with what the script leaves, and gives it. The remote gets it too.
    #[track_caller]
    fn commit(&self, start: &str, script: &str) -> String {
        self.git(&format!(
            "git checkout -q --detach {start}; {{ {script}; }} >&2; git add -A; git diff --cached --quiet || git commit -qm Edit
             git push -q origin HEAD:refs/heads/at-$(git rev-parse HEAD); git rev-parse HEAD"
        ))
    }

    /// Runs the plan on the commit `start`, approves its push, and gives the pushed commit.
    #[track_caller]
    fn ship(&self, start: &str, plan: &Value) -> String {
        self.git(&format!("git checkout -q --detach {start}"));
        self.approve(&self.run(&plan.to_string()))
    }

    #[track_caller]
    fn approve(&self, run: &Run) -> String {
        let waiting = run.wait_for("ship", "waiting");
        run.baton("approve", &["ship", "--digest", text(&waiting["waiting"]["digest"])]);
        run.wait_for("ship", "done");
        self.git(&format!("git fetch -q origin; git rev-parse origin/baton/{}", run.id))
    }

    /// Someone with an empty home, the public key, and a fresh clone of the remote as their folder.
    fn reviewer(&self, name: &str, clone_flags: &str) -> Reviewer {
        let site = self.beside(name, Setup::new());
        site.sh(&format!("git clone -q {clone_flags} file://{} .", self.path("remote.git").display()));
        Reviewer { site, key: self.baton(&["key", "--all"]).ok().stdout }
    }
}

struct Reviewer {
    site: Site,
    key: String,
}

impl Reviewer {
    #[track_caller]
    fn ran(&self, commits: &str, more: &[&str]) -> Ran {
        self.site.baton(&[&["audit", commits, "--key", &self.key, ALLOW], more].concat())
    }

    /// What `audit --json` prints. The exit code must agree with it.
    #[track_caller]
    fn audit(&self, commits: &str, more: &[&str]) -> Value {
        let ran = self.ran(commits, &[more, &["--json"]].concat());
        let audit = ran.json();
        ran.exits(if audit["ok"] == true { 0 } else { 1 });
        audit
    }

    /// How each commit matched, then the codes of the problems and of the caveats that [`ALLOW`] leaves.
    #[track_caller]
    fn verdict(&self, commits: &str) -> String {
        let audit = self.audit(commits, &[]);
        let matches = list(&audit["summary"]["commits"]).iter().map(|it| it["matched"].as_str().unwrap_or("none"));
        let caveats = list(&audit["caveats"]).iter().filter(|it| !ALLOW.contains(text(&it["code"])));
        let codes: Vec<_> = list(&audit["problems"]).iter().chain(caveats).map(|it| text(&it["code"])).collect();
        assert_eq!(audit["ok"], codes.is_empty(), "{audit:#}");
        matches.chain(codes).collect::<Vec<_>>().join(" ")
    }

    /// The summary of the one proof of a commit, which must have no problem.
    #[track_caller]
    fn proof(&self, commit: &str) -> Value {
        let mut audit = self.audit(commit, &[]);
        assert_eq!(audit["problems"], json!([]));
        audit["summary"]["commits"][0]["proofs"][0].take()
    }
}

#[track_caller]
fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}
