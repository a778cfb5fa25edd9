//! Takes an agent's handoff, from the tool or from the file, and checks it against the sandbox.

use baton_proto::{
    Code, Failure,
    handoff::{Artifact, Handoff, MAX_HANDOFF_BYTES},
    text,
};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{
    agent::{Assignment, HandoffSubmission, InvalidHandoff},
    log::AttemptLog,
    sandbox::{self, Area, Sandbox},
    workspace::Secrets,
};

pub(super) const FILE: &str = "handoff.json";

/// A document, or what to mend in it.
pub(super) type CheckedHandoff = Result<Handoff, InvalidHandoff>;

pub(super) struct HandoffReceiver<'a> {
    pub sandbox: &'a Sandbox,
    pub log: &'a AttemptLog,
    pub secrets: &'a Secrets,
    pub assignment: Assignment,
    /// The tool's last call, valid or not: an agent that tried to take a verdict back does not stand by it.
    pub submitted: Option<Vec<u8>>,
}

impl HandoffReceiver<'_> {
    /// Answers the tool's calls. It returns only if the sandbox fails.
    pub async fn serve(&mut self, mut submissions: mpsc::Receiver<HandoffSubmission>) -> Failure {
        while let Some(HandoffSubmission { document, answer }) = submissions.recv().await {
            self.submitted = Some(document.clone());
            match self.validate(&document).await {
                // The caller may have hung up.
                Ok(given) => drop(answer.send(given.map(drop))),
                Err(failure) => return failure,
            }
        }
        std::future::pending().await
    }

    /// The handoff as it stands once the agent has ended, which may have removed an artifact since.
    pub async fn close(&self) -> Result<Option<CheckedHandoff>, Failure> {
        let submitted = match &self.submitted {
            Some(document) => Some(self.validate(document).await?),
            None => None,
        };
        let written = match self.sandbox.read_small(Area::Run, FILE.as_bytes(), MAX_HANDOFF_BYTES as u64).await {
            Ok(Some(document)) => Some(self.validate(&document).await?),
            Ok(None) => None,
            Err(sandbox::Error::Refused(why)) => Some(Err(InvalidHandoff::Unreadable(why))),
            Err(error) => return Err(error.into()),
        };
        let given = match (submitted, written) {
            (Some(Ok(submitted)), Some(written)) if written.as_ref() != Ok(&submitted) => {
                Some(Err(InvalidHandoff::Ambiguous))
            }
            (submitted, written) => written.or(submitted),
        };
        if let Some(Ok(handoff)) = &given
            && self.holds_secret(&serde_json::to_value(handoff).unwrap_or_default())
        {
            return Err(Failure::new(Code::SecretLeaked, "the handoff holds a secret, so it was not sealed"));
        }
        Ok(given)
    }

    fn holds_secret(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.secrets.find(text.as_bytes()).is_some(),
            Value::Array(items) => items.iter().any(|item| self.holds_secret(item)),
            Value::Object(fields) => fields.values().any(|field| self.holds_secret(field)),
            _ => false,
        }
    }

    async fn validate(&self, document: &[u8]) -> Result<CheckedHandoff, Failure> {
        let handoff = match Handoff::parse(document) {
            Ok(handoff) => handoff,
            // A parse error may quote part of the document, and a secret that is cut could not be masked.
            Err(_) if text::decode(document).is_ok_and(|text| self.holds_secret(&text.into())) => {
                return Ok(Err(InvalidHandoff::MalformedWithSecret));
            }
            Err(bad) => return Ok(Err(InvalidHandoff::Problems(vec![bad.to_string()]))),
        };
        let absent = absent(self.sandbox, &handoff.artifacts).await?;
        let lacks =
            |path| format!("the artifact {path:?} does not exist in the workspace: name one that does, or none");
        let mut problems: Vec<_> = absent.into_iter().map(|path| lacks(self.log.mask(path))).collect();
        if self.assignment == Assignment::Review && (handoff.verdict.is_none() || handoff.question.is_some()) {
            problems.push(r#"a review must have the `verdict` "pass" or "fail", and no `question`"#.into());
        }
        Ok(if problems.is_empty() { Ok(handoff) } else { Err(InvalidHandoff::Problems(problems)) })
    }
}

/// The paths of the artifacts that are not in the sandbox.
pub(super) async fn absent<'a>(sandbox: &Sandbox, artifacts: &'a [Artifact]) -> Result<Vec<&'a str>, Failure> {
    let exists = async |area, path: &str| match sandbox.stat(area, path.as_bytes()).await {
        Ok(kind) => Ok(kind.is_some()),
        Err(sandbox::Error::Refused(_)) => Ok(false),
        Err(error) => Err(error),
    };
    let mut absent = Vec::new();
    for Artifact { path, .. } in artifacts {
        // These two names stand for their areas, with or without links in the workspace.
        let linked = match path.split_once('/') {
            Some(("inputs", rest)) => exists(Area::Inputs, rest).await?,
            Some(("outputs", rest)) => exists(Area::Outputs, rest).await?,
            _ => false,
        };
        if !linked && !exists(Area::Workspace, path).await? {
            absent.push(path.as_str());
        }
    }
    Ok(absent)
}
