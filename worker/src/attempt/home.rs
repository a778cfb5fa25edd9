//! Seals what an agent changed in `HOME`, if a further round may need it.

use baton_proto::{AgentOutcome, Code, Failure, Gate};

use super::{AttemptContext, capture::Capture, outage};
use crate::workspace::{self, PackedHome};

/// `HOME` as the work left it. Whether a round follows is known only once the sandbox is gone, so it waits on disk.
pub(super) struct LeftHome(Result<Option<PackedHome>, workspace::Error>);

impl LeftHome {
    pub async fn pack(capture: &Capture<'_>) -> Result<Self, Failure> {
        let packed = Box::pin(capture.staged.workspace.pack_home(&capture.staged.sandbox, capture.secrets));
        capture.context.stop.unless_raised(packed).await.map(Self)
    }

    /// Call it once the outcome has its gate or its question.
    pub async fn seal(self, context: &AttemptContext, outcome: &mut AgentOutcome) -> Result<(), Failure> {
        if matches!(outcome.workspace.gate, Some(Gate::Closed | Gate::NoHandoff)) {
            return Ok(());
        }
        let packed = match self.0 {
            Ok(Some(packed)) => packed,
            Ok(None) => return Ok(()),
            // The work stands without it.
            Err(error) => {
                context.log.note(format_args!("warning: a further round starts with the image's HOME: {error}"));
                return Ok(());
            }
        };
        if !packed.left_out.is_empty() {
            let paths = &packed.left_out;
            context
                .log
                .note(format_args!("warning: these hold a secret, so a further round's HOME lacks them: {paths}"));
        }
        let stored =
            context.stop.unless_raised(outage::retry(|| Box::pin(context.blobs.put_file(packed.file())))).await?;
        outcome.home = Some(stored.map_err(|error| Failure::new(Code::WorkerFault, error.to_string()))?);
        Ok(())
    }
}
