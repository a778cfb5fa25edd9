//! Makes the contract for an append: the gate, then the exact calls that write the note and its record.

use baton_proto::{
    Code, Failure,
    effect::{
        Append, CheckedProposal, Contract, EvidenceInput, Operation, Policy, RecordPlace, WriteCall, WriteScope,
        WriteStep, document_title, marked_note, marker, recorded_note,
    },
    handoff::Proposal,
};
use serde_json::json;

use super::{
    catalogue::Catalogue,
    description::Description,
    glossary::REPLY_FORMAT,
    markup,
    server::{APPEND_TOOL, DOCUMENT_TOOL, HOW_TO_WRITE, arguments},
};

/// Characters kept free for the approver's name, and for the digests that take the place of shorter slots.
const SLOT_ROOM: usize = 300;
/// Characters kept free for white space that ends the stored value, which the server does not show.
const HIDDEN_SPACE_ROOM: usize = 16;

impl Catalogue {
    /// `task` is the proposer's prompt, and `inputs` is the evidence that the proposer was given.
    pub(crate) async fn draft(
        &self,
        scope: WriteScope,
        policy: &Policy,
        task: &str,
        proposal: Option<&Proposal>,
        inputs: &[EvidenceInput],
    ) -> Result<Contract, Failure> {
        let proposal = policy.check_proposal(&scope, task, proposal, inputs, REPLY_FORMAT)?;
        let mut session = self.open().await?;
        let tools = session.tools().await?;
        if !tools.has(APPEND_TOOL) {
            let message = format!("connector {} has no tool {APPEND_TOOL}: {HOW_TO_WRITE}", scope.connector);
            return Err(Failure::new(Code::Refused, message));
        }
        let (place, room) =
            if tools.has(DOCUMENT_TOOL) { (RecordPlace::Document, 0) } else { (RecordPlace::Append, SLOT_ROOM) };
        let before = session.description(&scope.target).await?;
        let contract = contract(scope, policy, proposal, before, place)?;
        if appends(&contract).any(|(step, _)| session.session.holds_secret(&step.expected)) {
            return Err(Failure::new(Code::SecretLeaked, "the proposal holds one of the connector's secrets"));
        }
        session.close().await;
        appends(&contract).try_for_each(|(step, append)| self.check_readable(step, append, room))?;
        Ok(contract)
    }

    /// Refuses an append that no re-read could verify, even if it grows by `room` characters.
    pub(super) fn check_readable(&self, step: &WriteStep, append: &Append, room: usize) -> Result<(), Failure> {
        let length = step.expected.chars().count() + room + HIDDEN_SPACE_ROOM;
        if length > self.limit.chars {
            let advice = self.limit.advice();
            let message =
                format!("the description would grow to about {length} characters, too many to re-read: {advice}");
            return Err(Failure::new(Code::NeedsHuman, message));
        }
        let sent = step.call.arguments.get("description").and_then(|text| text.as_str()).unwrap_or_default();
        match markup::rewritten(if append.repeats_before { "" } else { &append.before }, sent) {
            Some(piece) if !self.server.is_fixture() => {
                let message = format!(
                    "the text to write holds {piece:?}, which DataHub's server takes for markup and would not read back"
                );
                Err(Failure::new(Code::Refused, message))
            }
            _ => Ok(()),
        }
    }
}

fn appends(contract: &Contract) -> impl Iterator<Item = (&WriteStep, &Append)> {
    contract.steps.iter().filter_map(|step| match &step.operation {
        Operation::Append(append) => Some((step, append)),
        _ => None,
    })
}

pub(super) fn contract(
    scope: WriteScope,
    policy: &Policy,
    proposal: CheckedProposal,
    before: Description,
    place: RecordPlace,
) -> Result<Contract, Failure> {
    if let Some(why) = &before.partial {
        let message = format!("the description of {:?} cannot be read whole: {why}", scope.target);
        return Err(Failure::new(Code::NeedsHuman, message));
    }
    let marker = marker(&scope.run, &scope.node);
    if before.text.lines().any(|line| line == marker) {
        return Err(Failure::new(Code::NeedsHuman, format!("the description already holds `{marker}`")));
    }
    let note = proposal.text();
    let record = proposal.record(&scope, APPEND_TOOL);
    let recorded = recorded_note(note, &marker, &record);
    let steps = if place == RecordPlace::Document {
        vec![append_step(&scope, before, note, marked_note(note, &marker)), document_step(&scope, recorded)]
    } else {
        vec![append_step(&scope, before, note, recorded)]
    };
    Ok(Contract::new(scope, policy, steps, record, proposal.into_citations()))
}

/// `added` is the note with all that Baton puts after it.
fn append_step(scope: &WriteScope, before: Description, note: &str, added: String) -> WriteStep {
    let expected = if before.text.is_empty() { added } else { format!("{}\n\n{added}", before.text) };
    // An edited description hides an ingested one, so the first edit must repeat the ingested text.
    let sent = if before.ingested { &expected } else { &expected[before.text.len()..] };
    // Never `replace`: the server strips markup from what it returns, and only it can keep what is stored.
    let arguments = arguments(json!({"entity_urn": scope.target, "operation": "append", "description": sent}));
    let append = Append { before: before.text, note: note.to_owned(), repeats_before: before.ingested };
    WriteStep {
        operation: Operation::Append(append),
        call: WriteCall { tool: APPEND_TOOL.into(), arguments },
        expected,
    }
}

fn document_step(scope: &WriteScope, content: String) -> WriteStep {
    let label = if scope.fixture { "FIXTURE: " } else { "" };
    let arguments = arguments(json!({
        "document_type": "Decision",
        "title": format!("{label}{}", document_title(&scope.run, Some(&scope.node))),
        "content": content,
        "related_assets": [scope.target],
    }));
    let call = WriteCall { tool: DOCUMENT_TOOL.into(), arguments };
    WriteStep { operation: Operation::SaveRecord, call, expected: content }
}
