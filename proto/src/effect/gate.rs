//! The deterministic gate, which an effect passes before any person is asked.
//!
//! What policy forbids is `refused`. What the evidence does not support is `needs_human`.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{
    approval::RequiredApproval,
    evidence::{Citation, EvidenceInput, EvidenceItem},
    record,
    scope::WriteScope,
    terms,
};
use crate::{Code, Failure, handoff::Proposal, text};

const MAX_TEXT_BYTES: usize = 64 * 1024;
const MAX_CITATIONS: usize = 100;
const MAX_BRANCH_BYTES: usize = 200;

/// What the operator allows a connector to write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    pub allow_mutations: bool,
    pub require_approval: RequiredApproval,
    pub publish_proof: bool,
    /// Patterns, in which `*` stands for any text.
    pub targets: Vec<String>,
    pub ambiguous_terms: Vec<String>,
    pub valid_for: Duration,
}

/// What the gate must know of a catalogue's replies. The connector supplies it.
#[derive(Debug, Clone, Copy)]
pub struct ReplyFormat {
    /// The tool that returns an entity as a subject of the evidence.
    pub lookup_tool: &'static str,
    /// Finds the glossary's definitions in a reply.
    pub definitions: fn(&Value) -> Vec<TermDefinition<'_>>,
}

/// A glossary's definition of a term.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TermDefinition<'a> {
    pub term: &'a str,
    pub text: &'a str,
}

/// A proposal that passed the gate. Only the gate makes one.
#[derive(Debug, Clone)]
pub struct CheckedProposal {
    text: String,
    citations: Vec<Citation>,
}

impl CheckedProposal {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The continuity record of writing this proposal with `tool`, with its slots open.
    pub fn record(&self, scope: &WriteScope, tool: &str) -> String {
        record::template(scope, tool, &self.text, &self.citations)
    }

    pub fn into_citations(self) -> Vec<Citation> {
        self.citations
    }
}

fn refused(message: String) -> Failure {
    Failure::new(Code::Refused, message)
}

fn needs_human(message: String) -> Failure {
    Failure::new(Code::NeedsHuman, message)
}

fn read_only(connector: &str) -> Failure {
    refused(format!("connector {connector} may not write: its `allow_mutations` is off"))
}

/// `targets` is what [`Policy::writable_targets`] gives.
pub(crate) fn check_write(connector: &str, targets: Option<&[String]>, target: &str) -> Result<(), Failure> {
    let targets = targets.ok_or_else(|| read_only(connector))?;
    if !targets.iter().any(|pattern| matches(pattern, target)) {
        return Err(refused(format!("{target:?} is outside the `targets` of connector {connector}")));
    }
    Ok(())
}

impl Policy {
    pub fn allows(&self, connector: &str, target: &str) -> Result<(), Failure> {
        check_write(connector, self.writable_targets(), target)
    }

    /// `targets` are branches, so they do not bound comments.
    pub fn allows_comments(&self, connector: &str) -> Result<(), Failure> {
        if self.allow_mutations { Ok(()) } else { Err(read_only(connector)) }
    }

    /// The patterns of the targets that may be written, unless `allow_mutations` is off.
    pub fn writable_targets(&self) -> Option<&[String]> {
        self.allow_mutations.then_some(&self.targets)
    }

    /// The part of an append's gate that needs no call to the catalogue.
    pub fn check_proposal(
        &self,
        scope: &WriteScope,
        task: &str,
        proposal: Option<&Proposal>,
        inputs: &[EvidenceInput],
        replies: ReplyFormat,
    ) -> Result<CheckedProposal, Failure> {
        let WriteScope { connector, endpoint, target, fixture, .. } = scope;
        self.allows(connector, target)?;
        let proposal = proposal.ok_or_else(|| needs_human("the handoff holds no `proposal`".into()))?;
        let text = plain_text("the proposal", &proposal.text)?;
        let cited = resolve(&proposal.cites, inputs)?;
        if let Some((citation, _)) = cited.iter().find(|(citation, _)| citation.fixture && !fixture) {
            let id = &citation.id;
            return Err(refused(format!("evidence {id:?} comes from a fixture, so it cannot carry a real write")));
        }
        let here = inputs.iter().map(|input| &input.evidence).filter(|evidence| evidence.endpoint == *endpoint);
        if !here.flat_map(|evidence| evidence.items.values()).any(|item| item.subjects.contains(target)) {
            return Err(needs_human(format!(
                "no read of connector {connector} returned {target:?} itself; read it with `{}`, in a node \
                 whose evidence the proposer needs",
                replies.lookup_tool
            )));
        }
        for term in self.ambiguous_terms.iter().filter(|term| terms::uses(task, term) || terms::uses(&text, term)) {
            let definitions = cited.iter().flat_map(|(_, item)| item.replies()).flat_map(replies.definitions);
            let found: BTreeSet<&str> = definitions
                .filter(|definition| terms::are_same(definition.term, term))
                .map(|definition| definition.text.trim())
                .filter(|text| !text.is_empty())
                .collect();
            let fault = match found.len() {
                1 => continue,
                0 => "no cited evidence holds a glossary term that defines it".to_owned(),
                count => format!("the cited evidence defines it in {count} different ways"),
            };
            return Err(needs_human(format!("the task or the proposal uses the ambiguous term {term:?}, and {fault}")));
        }
        Ok(CheckedProposal { text, citations: cited.into_iter().map(|(citation, _)| citation).collect() })
    }
}

pub(super) fn matches(pattern: &str, target: &str) -> bool {
    let Some((first, after)) = pattern.split_once('*') else { return pattern == target };
    let (middle, last) = after.rsplit_once('*').unwrap_or(("", after));
    let inner = target.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// Trims `text`, and refuses it if it could pass for Baton's own words or show as other than it is.
pub(super) fn plain_text(what: &str, text: &str) -> Result<String, Failure> {
    let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
    let fault = if text.is_empty() {
        "is empty"
    } else if text.len() > MAX_TEXT_BYTES {
        "is longer than 64 KiB"
    } else if text::block(&text) != text {
        "holds a control or direction character"
    } else if record::imitates_marker(&text) {
        "holds `Baton-Run:` or `Baton-Record:`, which only Baton may write"
    } else {
        return Ok(text);
    };
    Err(refused(format!("{what} {fault}")))
}

/// Finds each cited item. An id is as the plan's `calls` have it, or `INPUT.ID` where two inputs share it.
fn resolve<'a>(cites: &[String], inputs: &'a [EvidenceInput]) -> Result<Vec<(Citation, &'a EvidenceItem)>, Failure> {
    if cites.is_empty() {
        return Err(needs_human("the proposal cites no evidence".into()));
    }
    if cites.len() > MAX_CITATIONS {
        return Err(refused(format!("the proposal cites more than {MAX_CITATIONS} items of evidence")));
    }
    let mut cited = Vec::<(Citation, &EvidenceItem)>::new();
    for cite in cites {
        let mut found = inputs.iter().filter_map(|input| {
            let items = &input.evidence.items;
            let qualified = || items.get_key_value(cite.strip_prefix(&input.name)?.strip_prefix('.')?);
            Some((input, items.get_key_value(cite).or_else(qualified)?))
        });
        let Some((input, (id, item))) = found.next() else {
            let known: Vec<_> = inputs.iter().flat_map(|input| input.evidence.items.keys()).collect();
            return Err(needs_human(format!("the proposal cites {cite:?}, and the evidence has only {known:?}")));
        };
        if found.any(|(other, _)| other.blob != input.blob) {
            let name = &input.name;
            return Err(needs_human(format!("more than one input has evidence {id:?}; cite it as \"{name}.{id}\"")));
        }
        let citation = Citation {
            id: id.clone(),
            node: input.node.clone(),
            blob: input.blob,
            connector: input.evidence.connector.clone(),
            tool: item.tool.clone(),
            args: item.args.clone(),
            gaps: item.gaps.clone(),
            fixture: input.evidence.fixture,
        };
        if cited.iter().all(|(earlier, _)| *earlier != citation) {
            cited.push((citation, item));
        }
    }
    Ok(cited)
}

/// Refuses what git would refuse, and what it could take for an option, a refspec or another kind of ref.
pub fn check_branch(branch: &str) -> Result<(), Failure> {
    let part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    let valid = branch.len() <= MAX_BRANCH_BYTES
        && branch.split('/').all(part)
        && !matches!(branch, "@" | "HEAD")
        && !branch.ends_with('.')
        && !["-", "+", "refs/"].iter().any(|start| branch.starts_with(start))
        && !["..", "@{"].iter().any(|piece| branch.contains(piece))
        && !branch.contains([' ', '~', '^', ':', '?', '*', '[', '\\'])
        && text::line(branch) == branch;
    match valid {
        true => Ok(()),
        false => Err(refused(format!("{branch:?} is not a plain branch name of up to {MAX_BRANCH_BYTES} bytes"))),
    }
}
