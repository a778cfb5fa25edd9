//! Baton's own account of a run, as a pull request or a comment gives it.

use super::{Assessment, AssessmentKind, NodeGroup, Tone};
use crate::{
    Caveat,
    effect::{Account, CommitState},
    forge::code,
    plan::Command,
    run::{NodeIx, Phase, RunState},
    to_json,
};

/// A forge takes 65,536 characters. Past these, the account says how much it leaves out.
const MOST_ENTRIES: usize = 20;
const LONGEST_QUOTE: usize = 300;

impl RunState {
    /// For an effect that is drafting its contract.
    pub fn account(&self, node: NodeIx) -> Account {
        let mut lines = vec!["### Baton's account".to_owned(), String::new()];
        lines.push(format!("Baton wrote this part from the log of run {}. {}", code(self.id().as_str()), self.asker()));
        let pushed = self.spec(node).pushes().and_then(|from| self.find(from)).zip(self.pushed_tree(node));
        let checks = pushed.map(|(from, tree)| self.assessments(from, tree)).unwrap_or_default();
        let state = match pushed {
            _ if checks.iter().any(|found| found.tone == Tone::Bad) => CommitState::Failure,
            Some((_, tree)) if self.nodes().any(|node| self.has_passed_on(node, tree)) => CommitState::Success,
            _ => CommitState::Pending,
        };
        if pushed.is_some() {
            let none = (state == CommitState::Pending).then(|| "**No check has passed on this tree.**".to_owned());
            section(
                &mut lines,
                "Checks",
                none.into_iter().chain(checks.iter().map(|found| assessment(found, self.is_hidden(found)))).collect(),
            );
        }
        let failed = self.nodes().filter(|&node| *self.phase(node) == Phase::Failed);
        let failed =
            failed.filter_map(|node| Some(format!("{}: {}", code(self.name(node).as_str()), self.error(node)?.code)));
        section(&mut lines, "Failed nodes", failed.collect());
        let pushes =
            self.nodes().filter(|&node| self.spec(node).effect().is_none_or(|it| it.action.pull_request().is_some()));
        section(&mut lines, "Pull requests", pushes.filter_map(|node| Some(link(self.url(node)?))).collect());
        section(&mut lines, "Agents", self.agents());
        lines.extend([String::new(), format!("**Cost:** {}", self.cost())]);
        let mut caveats = self.all_caveats();
        // The run has these only once the contract is made.
        caveats.extend(self.contract_caveats(node).into_iter().map(|(code, message)| Caveat {
            code,
            node: Some(self.name(node).clone()),
            message,
        }));
        let mut codes: Vec<_> = caveats.iter().map(|caveat| caveat.code).collect();
        codes.sort_unstable();
        codes.dedup();
        let listed = codes.iter().map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ");
        match caveats.is_empty() {
            true => lines.extend([String::new(), "**Caveats of the work:** none".to_owned()]),
            false => section(&mut lines, &format!("Caveats: {listed}"), caveats.iter().map(caveat).collect()),
        }
        Account { text: lines.join("\n"), state, caveats: codes }
    }

    /// A later agent may read the pull request.
    fn is_hidden(&self, found: &Assessment) -> bool {
        let node = found.by.first.first().and_then(|name| self.find(name));
        found.kind == AssessmentKind::Check
            && node.and_then(|node| self.spec(node).verify.as_ref()).is_some_and(|it| it.hidden)
    }

    fn asker(&self) -> String {
        let Some(trigger) = &self.submission().trigger else {
            return format!("It was submitted by {}.", quote(self.submitted_by()));
        };
        let actor = trigger.actor.as_ref().map(|actor| format!(", for {}", quote(actor))).unwrap_or_default();
        format!("The trigger {} of {} started it{actor}.", quote(&trigger.name), quote(&trigger.owner))
    }

    fn agents(&self) -> Vec<String> {
        let mut seen = indexmap::IndexSet::new();
        for node in self.nodes() {
            let round = self.sealed(node).and_then(|outcome| outcome.round()).filter(|round| round.session.is_some());
            let Some((round, work)) = round.zip(self.spec(node).agent()) else { continue };
            let models: Vec<_> = round.models.keys().map(|model| quote(model)).collect();
            let models = if models.is_empty() { String::new() } else { format!(", with {}", models.join(", ")) };
            let name = self.name(node).plan_node();
            seen.insert(format!("{} worked on {}{models}", quote(&work.agent.name), code(name.as_str())));
        }
        seen.into_iter().collect()
    }

    fn cost(&self) -> String {
        let reused = self.nodes().any(|node| self.reused_from(node).is_some() && self.spec(node).may_run_agent());
        let reused = if reused { "; work that is reused from an earlier run is not counted" } else { "" };
        let Some(usage) = self.usage() else { return format!("no model was metered{reused}") };
        let unpriced = match usage.unpriced_requests {
            0 => String::new(),
            count => format!(", of which {count} had no price"),
        };
        let dollars = usage.micro_usd as f64 / 1e6;
        format!("USD {dollars:.4}, for {} tokens in {} requests{unpriced}{reused}", usage.tokens(), usage.requests)
    }
}

fn section(lines: &mut Vec<String>, heading: &str, entries: Vec<String>) {
    if entries.is_empty() {
        return;
    }
    lines.extend([String::new(), format!("**{heading}**"), String::new()]);
    let more = entries.len().saturating_sub(MOST_ENTRIES);
    lines.extend(entries.into_iter().take(MOST_ENTRIES).map(|entry| format!("- {entry}")));
    lines.extend((more > 0).then(|| format!("- and {more} more, which the run itself lists")));
}

fn quote(words: &str) -> String {
    match words.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{} (cut)", code(&words[..end])),
        None => code(words),
    }
}

/// A forge gave the address, and Markdown must read it as nothing else.
fn link(url: &str) -> String {
    let is_plain = url.starts_with("http") && url.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>".contains(&byte));
    if is_plain { format!("<{url}>") } else { quote(url) }
}

fn nodes(group: &NodeGroup) -> String {
    let first = group.first.first().map(|node| quote(node.as_str())).unwrap_or_default();
    if group.count > 1 { format!("{first} and {} more", group.count - 1) } else { first }
}

fn assessment(found: &Assessment, is_hidden: bool) -> String {
    let what = match found.kind {
        AssessmentKind::Check => "check of",
        AssessmentKind::Review => "review of",
        AssessmentKind::Verdict => "verdict of",
        AssessmentKind::Node => "node",
    };
    let mut entry =
        format!("**{}**: {what} {}. {}", found.result, nodes(&found.by), crate::forge::prose(&found.message));
    entry.extend(found.command.iter().map(|command| match command {
        _ if is_hidden => "\n  - The command is hidden from agents".to_owned(),
        Command::Script(script) => format!("\n  - Command: {}", quote(script.trim())),
        Command::Argv(words) => format!("\n  - Command: {}", quote(&to_json(words))),
    }));
    entry.extend(found.tests.iter().take(1).map(|group| format!("\n  - Tests: {}", group.tests.message)));
    entry.extend((found.tests.len() > 1).then(|| format!(", and {} other results", found.tests.len() - 1)));
    entry
}

fn caveat(caveat: &Caveat) -> String {
    let node = caveat.node.as_ref().map(|node| format!(" in {}", quote(node.as_str()))).unwrap_or_default();
    format!("`{}`{node}: {}", caveat.code, quote(&caveat.message))
}
