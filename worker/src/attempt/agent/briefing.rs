//! Gathers what an agent's mission is made from.

use baton_proto::{
    Blob, Code, Failure, RelPath, Step,
    handoff::Handoff,
    plan::{AgentWork, Product},
    text,
};

use super::handoff::absent;
use crate::{
    agent::mission::{self, MissionInputs, ReceivedHandoff},
    attempt::AttemptContext,
    sandbox::Sandbox,
};

/// How much of other agents' handoffs a mission quotes.
const MOST_QUOTED_BYTES: u64 = 256 << 10;

/// Writes the agent's mission. Call it after `setup`, which may make the files that `consumes` names.
pub(super) async fn mission(context: &AttemptContext, sandbox: &Sandbox, work: &AgentWork) -> Result<String, Failure> {
    let task = &context.task;
    let mut material = MissionInputs::default();
    if let Some(Step::Round(round)) = task.manifest.step.as_deref() {
        material.round = Some(round);
        if let Some(prompt) = &round.fix_prompt {
            material.fix_prompt = Some(context.load_fix_prompt(prompt).await?);
        }
        if let Some(blob) = round.handoff {
            material.earlier = Some(read(context, blob).await?);
        }
    } else if let Some(path) = absent(sandbox, &work.consumes).await?.first() {
        let message = format!("`consumes` names {}, which is not in the node's workspace", text::line(path));
        return Err(Failure::new(Code::MissingInput, message));
    }
    if let Some(blob) = task.manifest.feedback.as_ref().and_then(|feedback| feedback.blame) {
        material.blame = Some(String::from_utf8_lossy(&context.load(blob).await?).into_owned());
    }
    let is_handoff = |input: &RelPath| {
        let mut names = task.node.needs.iter().filter(|(_, need)| need.select == Product::Handoff);
        names.any(|(name, _)| input == name || input.below(name).is_some())
    };
    let mut size = 0;
    for (input, file) in task.manifest.inputs.iter().filter(|(input, _)| is_handoff(input)) {
        size += file.blob.size;
        if size > MOST_QUOTED_BYTES {
            material.unread += 1;
            continue;
        }
        let handoff = read(context, file.blob).await?;
        material.absent.extend(absent(sandbox, &handoff.artifacts).await?.into_iter().map(str::to_owned));
        material.received.push(ReceivedHandoff { input: input.clone(), handoff });
    }
    Ok(mission::mission(task, work, &material))
}

pub(super) async fn read(context: &AttemptContext, blob: Blob) -> Result<Handoff, Failure> {
    let bytes = context.load(blob).await?;
    Handoff::parse(&bytes)
        .map_err(|bad| Failure::new(Code::CorruptArtifact, format!("the handoff {} is not valid: {bad}", blob.digest)))
}
