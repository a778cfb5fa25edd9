//! An audit of commits in words: what proves each, then the caveats and problems, and the verdict last.

use baton_proto::{Approver, CaveatCode, TestCounts, text};

use super::{agent, capped, change, check, labelled, rows, section, triggered, verdict};
use crate::{
    audit::{CommitAccount, CommitsAudit, CommitsSummary, Match, ProofSummary, RunAccount, TestsAccount, Write},
    show::{count, usage},
};

pub fn render(audit: &CommitsAudit) -> String {
    let CommitsSummary { commits, allowed } = &audit.summary;
    let mut lines: String = commits.iter().map(commit).collect();
    let is_allowed = |code: &CaveatCode| allowed.contains(code);
    let caveats = audit.caveats.iter().map(|it| {
        let place = if commits.len() > 1 { format!("{:.12} ", it.commit.to_string()) } else { String::new() };
        format!("{place}{}{}", it.caveat, if is_allowed(&it.caveat.code) { " [allowed]" } else { "" })
    });
    lines += &section("Caveats", caveats);
    lines += &section("Problems", capped(&audit.problems, ToString::to_string).into_iter());
    if commits.len() > 1 {
        let passed = commits.iter().filter(|commit| commit.ok).count();
        lines += &format!("{passed} of {} passed\n", count(commits.len() as u64, "commit"));
    }
    let codes: Vec<_> = audit.caveats.iter().map(|it| it.caveat.code).collect();
    format!("{lines}{}\n", verdict(audit.problems.len(), &codes, is_allowed).bold())
}

fn commit(CommitAccount { commit, subject, matched, proofs, .. }: &CommitAccount) -> String {
    let proved =
        if proofs.len() == 1 { "a proved commit".to_owned() } else { format!("{} proved commits", proofs.len()) };
    let how = match matched {
        Some(Match::Id) => "it is the very commit that was pushed".to_owned(),
        Some(Match::Trees) => format!("it has the trees of {proved}; its own message and author are not proved"),
        Some(Match::Patch) => format!("it has the patch of {proved}; its own message and author are not proved"),
        Some(Match::Merge) => "it adds nothing to the clean merge of its parents".to_owned(),
        None => "NONE".to_owned(),
    };
    let heading = labelled([("Commit", vec![format!("{commit} {}", text::quoted(subject))]), ("Proof", vec![how])]);
    match proofs.is_empty() {
        true => heading,
        false => format!("{}\n{}", heading.trim_end(), proofs.iter().map(|it| proof(it)).collect::<String>()),
    }
}

fn proof(summary: &ProofSummary) -> String {
    let ProofSummary { commit, own, submitted_by, submitted_at, children, .. } = summary;
    let RunAccount { run, name, .. } = own;
    let rerun = own.rerun_of.as_ref().map(|of| format!(", a rerun of {of}")).unwrap_or_default();
    let mut cost = own.usage.as_ref().map_or("no model was metered".to_owned(), usage);
    cost.extend((own.reused > 0).then(|| format!(", not counting {}", count(own.reused, "reused result"))));
    let parent = own.parent.as_ref().map(|parent| format!("run {}, as its node {}", parent.run, parent.node));
    let trigger = summary.trigger.as_ref().map(triggered);
    let below = |row: fn(&RunAccount) -> Vec<String>| {
        let rows =
            children.iter().flat_map(|child| row(child).into_iter().map(|row| format!("in {}, {row}", child.run)));
        capped(&Vec::from_iter(rows), String::clone)
    };
    labelled([
        ("Run", vec![format!("{run} ({name}){rerun}")]),
        ("Child of", Vec::from_iter(parent)),
        ("Signed by", Vec::from_iter(summary.key.clone())),
        ("Asked by", [format!("{submitted_by}, at {submitted_at}")].into_iter().chain(trigger).collect()),
        ("Agents", rows(&own.agents, agent, below(|it| it.agents.iter().map(agent).collect()), "none ran")),
        ("Changes", rows(&own.changes, change, below(|it| it.changes.iter().map(change).collect()), "none")),
        ("Checks", rows(&own.checks, check, below(|it| it.checks.iter().map(check).collect()), "none ran")),
        ("Tests", capped(&summary.tests, tests)),
        ("Cost", vec![cost]),
        ("Pushed", own.writes.iter().map(|write| format!("{commit} {}", pushed(write))).collect()),
        ("Unchecked", summary.unchecked.clone()),
    ])
}

fn tests(TestsAccount { own, baseline, fixed, added, .. }: &TestsAccount) -> String {
    let counted =
        |counts: Option<TestCounts>| counts.map_or("no tests counted".to_owned(), |counts| counts.to_string());
    let mut words = format!("{}: {}", own.node, counted(own.counts));
    words.extend(baseline.as_ref().map(|it| format!(", against {} on tree {}", counted(it.counts), it.tree)));
    words.extend(fixed.as_ref().map(|tests| format!("; fixed {tests}")));
    words.extend(added.as_ref().map(|tests| format!("; added {tests}")));
    words
}

fn pushed(Write { target, approved_by, approver_proof, .. }: &Write) -> String {
    let target = target.as_deref().unwrap_or_default();
    match approved_by {
        Some(by) => format!("to {target}; approved by {}", Approver { by: by.clone(), proof: *approver_proof }),
        None => format!("to {target}; NO PERSON approved it"),
    }
}
