//! Drafts an append to a description in a catalogue, from the proposal and the evidence among a node's inputs.

use baton_proto::{
    Code, Failure, NodeId, RelPath,
    effect::{Contract, Evidence, EvidenceInput},
    handoff::Handoff,
};

use crate::{attempt::context::AttemptContext, connector::Connector};

pub(super) async fn draft(
    context: &AttemptContext,
    connector: &Connector,
    target: String,
    task: &str,
) -> Result<Contract, Failure> {
    let catalogue = connector.catalogue()?;
    let (handoff, evidence) = inputs(context).await?;
    let scope = connector.scope(&context.task.id, target);
    catalogue.draft(scope, connector.policy(), task, handoff.proposal.as_ref(), &evidence).await
}

/// The proposer's handoff, and the evidence that it was given.
async fn inputs(context: &AttemptContext) -> Result<(Handoff, Vec<EvidenceInput>), Failure> {
    let mut handoff = None;
    let mut given = Vec::new();
    for (path, file) in &context.task.manifest.inputs {
        let unusable = |why: String| Failure::new(Code::CorruptArtifact, format!("input {path} cannot be used: {why}"));
        if path.as_str() == "handoff" {
            handoff = Some(Handoff::parse(&context.load(file.blob).await?).map_err(|why| unusable(why.to_string()))?);
        } else if let (Some(name), Some(node)) = (path.as_str().strip_prefix("evidence/"), reader(context, path)) {
            let evidence = Evidence::parse(&context.load(file.blob).await?).map_err(|why| unusable(why.to_string()))?;
            given.push(EvidenceInput { name: name.to_owned(), node, blob: file.blob, evidence });
        }
    }
    Ok((handoff.ok_or_else(|| Failure::new(Code::MissingInput, "the node has no handoff to append"))?, given))
}

/// The node that sealed an input, which for a `for_each` is one of its instances.
fn reader(context: &AttemptContext, input: &RelPath) -> Option<NodeId> {
    let needs = &context.task.node.needs;
    let instance = || {
        let (item, need) = needs.iter().find_map(|(name, need)| Some((input.below(name)?, need)))?;
        Some(format!("{}[{item}]", need.from).parse().unwrap_or_else(|_| need.from.clone()))
    };
    needs.get(input).map(|need| need.from.clone()).or_else(instance)
}
