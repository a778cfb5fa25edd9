//! Proofs that were changed, cut, moved or signed by another, and refs that are no proofs.

use std::fs;

use super::*;

type Forgery<'a> = &'a dyn Fn(&mut Bundle);

impl Project {
    /// Checks the proof out in the folder `proof`, as the remote first had it.
    pub(super) fn open_proof(&self, commit: &str) {
        self.git(&format!(
            "git rev-parse -q --verify refs/kept/{commit} || git fetch -q origin refs/baton/proofs/{commit}:refs/kept/{commit}
             rm -rf ../proof; mkdir ../proof; git archive refs/kept/{commit} | tar -xC ../proof"
        ));
    }

    /// Pushes that folder as the proof of `commit`.
    pub(super) fn push_proof(&self, commit: &str) {
        self.git(&format!(
            "export GIT_INDEX_FILE=$PWD/../index; rm -f ../index; git --work-tree=../proof add -A
             git push -qf origin $(git commit-tree -p {commit} -m Proof $(git write-tree)):refs/baton/proofs/{commit}"
        ));
    }

    /// Has the key's holder sign whatever `change` makes of the proof in that folder.
    fn forge_proof(&self, change: impl FnOnce(&mut Bundle)) {
        self.sh("cd proof; tar -cf ../proof.tar checkpoint log.jsonl blobs/sha256/*");
        let mut proof = Bundle::read(&self.path("proof.tar").display().to_string());
        change(&mut proof);
        proof.forge(&self.signer());
        proof.write(&self.path("proof.tar").display().to_string());
        self.sh("rm -r proof/*; tar -xf proof.tar -C proof");
    }
}

#[test]
fn a_proof_fails_if_any_file_is_changed_or_dropped_or_if_another_key_signed_it() {
    let project = Project::new();
    let commit = project.ship("main", &plan(json!({"edit": agent(MEND)})));
    let reviewer = project.reviewer("reviewer", "");
    let verdict_after = |script: &str| {
        project.open_proof(&commit);
        project.sh(&format!("cd proof; {script}"));
        project.push_proof(&commit);
        reviewer.verdict(&commit)
    };
    assert_eq!(verdict_after(":"), "id");
    let files = project.sh("cd proof; find . -type f");
    // Three seals, the patch, the handoff, the contract, two lists of tests and the findings.
    assert_eq!(files.lines().filter(|file| file.contains("blobs")).count(), 9, "{files}");
    for file in files.lines() {
        assert_has(&verdict_after(&format!("rm {file}")), "none no_proof not_intact");
    }
    for script in [
        "sed -i s/tester/nobody/ log.jsonl",
        "sed -i '$d' log.jsonl",
        "sed -i s/+fixed/+other/ blobs/sha256/*",
        "echo more > more",
        "mv log.jsonl real; ln -s real log.jsonl",
    ] {
        assert_has(&verdict_after(script), "none no_proof not_intact");
    }
    assert_has(&verdict_after("sed -i '2s/^/1/' checkpoint"), "bad_signature");

    assert_eq!(verdict_after(":"), "id");
    let stranger = Local::new();
    stranger.run("nodes: {a: {run: 'true'}}").succeeds();
    let misled = Reviewer { key: stranger.key(), site: reviewer.site };
    assert_eq!(misled.verdict(&commit), "none no_proof unknown_key");
    misled.site.baton(&["audit", &commit]).exits(2).says("there is no key to trust");
}

#[test]
fn a_ref_with_the_right_name_proves_nothing_and_hides_no_other_proof() {
    let project = Project::new();
    let pushed = project.ship("main", &plan(json!({"edit": edit(MEND)})));
    let by_hand = project.commit("main", "echo by hand >> notes");
    let on_top = project.commit(&pushed, "echo by hand >> notes");
    let squash = project.commit("main", &format!("pick {pushed}"));
    let twin = project.commit("main", MEND);
    let moved = project.commit("main", "echo more >> notes");
    let rebased = project.commit(&moved, &format!("pick {pushed}"));
    let both = project.commit("main", &format!("git merge --squash {on_top}"));
    project.open_proof(&pushed);
    for commit in [&by_hand, &on_top, &squash, &twin] {
        project.push_proof(commit);
    }
    let absent = "1".repeat(40);
    project.git(&format!(
        "git push -q origin main:notes:refs/baton/proofs/{rebased} main:refs/baton/proofs/{moved} \
         main:refs/baton/proofs/{absent} main:refs/baton/proofs/no/id main:refs/baton/proofs/$(git rev-parse main:notes)"
    ));
    let reviewer = project.reviewer("reviewer", "");
    assert_has(&reviewer.verdict(&both), "none no_proof commit");
    let verdicts = [&pushed, &squash, &rebased, &by_hand, &on_top, &moved].map(|commit| reviewer.verdict(commit));
    let refused = ["none no_proof commit", "none no_proof commit", "none no_proof not_intact"];
    assert_eq!(verdicts[..], [["id", "trees", "patch rebased"], refused].concat());
    reviewer.ran(&by_hand, &[]).exits(1).says(&format!("has the commit {by_hand}"));
}

#[test]
fn the_signed_log_of_a_push_that_nobody_approved_proves_nothing() {
    let project = Project::new();
    let run = project.run(&plan(json!({"edit": edit(MEND)})).to_string());
    let contract: Value = serde_json::from_str(&run.get("ship", "contract")).unwrap();
    project.write("commit", text(&contract["change"]["commit"]));
    project.commit("main", MEND);
    let commit = project.git("git hash-object -w -t commit ../commit");
    assert_eq!(contract["expected"], commit);
    project.commit(&commit, ":");
    let reviewer = project.reviewer("reviewer", "");
    for status in ["waiting", "failed"] {
        project.sh(&format!("mkdir -p proof; tar -xf {} -C proof", run.export()));
        project.push_proof(&commit);
        reviewer.ran(&commit, &[]).exits(1).says("no_proof").says(&format!("the node is {status}"));
        run.baton("reject", &["ship", "-m", "No"]);
    }
}

#[test]
fn a_signed_proof_must_also_be_true_to_itself() {
    let project = Project::new();
    let mut node = agent(&format!("{MEND}; echo more >> notes"));
    node["writes"] = json!(["src", "notes"]);
    let commit = project.ship("main", &plan(json!({"edit": node})));
    let reviewer = project.reviewer("reviewer", "");
    let swapped = |product: &'static str, from: &'static str, to: &'static str| {
        move |proof: &mut Bundle| {
            let blob = proof.outcome("edit").pointer(product).unwrap().clone();
            proof.swap(&blob, |content| content.replace(from, to));
        }
    };
    let cases: [(Forgery<'_>, &str); 8] = [
        (&|_| {}, "id"),
        (&swapped("/patch", "+fixed", "+other"), "id patch"),
        (&swapped("/patch", "-broken", "-absent"), "id patch"),
        (&swapped("/agent/handoff/blob", "Done", "Else"), "id handoff"),
        (&swapped("/check/tests/results", "calc::old", "calc::other"), "id tests"),
        (&|proof| proof.edit_outcome("edit", |outcome| outcome["change"]["added"] = json!(9)), "id change"),
        (&|proof| proof.lines[0] = proof.lines[0].replace(r#"["src","notes"]"#, r#"["src"]"#), "id writes"),
        (
            &|proof| {
                let shown = proof.add_blob(fs::read(project.path("harmless")).unwrap());
                proof.edit_outcome("ship", |outcome| outcome["effect"]["proposed"]["change"] = shown);
            },
            "id patch",
        ),
    ];
    project.git(&format!("git diff --full-index main {commit} -- notes > ../harmless"));
    for (change, expected) in cases {
        project.open_proof(&commit);
        project.forge_proof(change);
        project.push_proof(&commit);
        assert_eq!(reviewer.verdict(&commit), expected, "{}", reviewer.ran(&commit, &[]));
    }
}
