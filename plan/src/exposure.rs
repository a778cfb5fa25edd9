//! Refuses a file of a `hidden` check that could reach the checked agent by way of the plan itself.

use std::collections::HashSet;

use baton_proto::{
    NodeId,
    plan::{ChildFile, Items, Node},
    text::quoted,
};

use crate::{
    attachments::{Attachment, AttachmentPositions, check_files},
    diagnostic::{DiagnosticSink, Position},
    entry,
    linked::{LinkedPlan, SearchBudget},
    resolver::Resolver,
};

/// The nodes whose files or products the node's work gets.
fn feeders(node: &Node) -> impl Iterator<Item = &NodeId> {
    let needs = node.needs.values().chain(node.child().into_iter().flat_map(|child| child.needs()));
    needs.map(|need| &need.from).chain(node.tree_parents()).chain(&node.restore)
}

/// The plan's files that the node's work gets.
fn inputs(node: &Node) -> impl Iterator<Item = &String> {
    let given = node.child().into_iter().flat_map(|child| child.files.values());
    node.files.values().chain(given.filter_map(|file| if let ChildFile::File(key) = file { Some(key) } else { None }))
}

impl LinkedPlan {
    /// Also marks each file that such an agent can get, so that a parent does not give one file in both roles.
    pub fn refuse_shown_files(&self, attachments: &mut AttachmentPositions, report: &mut DiagnosticSink) -> Option<()> {
        let mut budget = SearchBudget::default();
        for (index, (name, node)) in self.nodes.iter().enumerate().filter(|(_, (_, node))| node.agent().is_some()) {
            let hidden = node.verify.iter().filter(|verify| verify.hidden).flat_map(check_files);
            let hidden: HashSet<_> = hidden.map(|(key, _)| key).collect();
            if hidden.is_empty() {
                continue;
            }
            for other in self.reach(index, feeders, &mut budget, report)? {
                let at = self.positions[other];
                for key in inputs(&self.nodes[other]) {
                    budget.spend(1, at, report)?;
                    attachments.mark(key, at).is_shown = true;
                    if hidden.contains(key) {
                        let (file, other) = (quoted(&entry::shown(key)), &self.nodes.keys()[other]);
                        let message = format!(
                            "{file} belongs to the `hidden` check of `{name}`, whose agent gets what `{other}` makes of it"
                        );
                        report.hinted(
                            at,
                            message,
                            format!("do not give it to `{other}`, or let only the check need that node"),
                        );
                    }
                }
            }
        }
        Some(())
    }
}

pub(crate) fn refuse_hidden_prompts(attachments: &[Attachment], report: &mut DiagnosticSink) {
    for prompt in attachments.iter().filter(|it| it.is_hidden && it.is_prompt && it.plan().is_none()) {
        let message =
            format!("{} belongs to a `hidden` check, and is a prompt too", quoted(&entry::shown(&prompt.path)));
        report.hinted(prompt.at, message, "keep the task and its tests in two files");
    }
}

impl Resolver<'_> {
    /// Notes that a `hidden` check uses a field of these records, so that the source may not hold them.
    pub fn hide_list(&mut self, items: Option<&Items>, at: Position) {
        match items {
            Some(Items::File(key)) => self.attachments.mark(key, at).is_hidden = true,
            Some(Items::Text(_)) => self.holds_hidden = true,
            Some(Items::List(_) | Items::Product(_)) | None => {}
        }
    }
}
