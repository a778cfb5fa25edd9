//! Carries out an approved contract, step by step: precondition, intent, one write, re-read.

use std::time::{Duration, Instant};

use baton_proto::{
    Code, Failure, Intent, Mandate,
    effect::{Contract, Operation, WriteStep},
};
use baton_trees::git::Trees;

use super::push::PushWriter;
use crate::{
    attempt::context::AttemptContext,
    connector::{
        Connector,
        datahub::CatalogueSessions,
        writer::{SendResult, StepWriter, WriteReply},
    },
};

/// After waiting longer than this for an intent, the step's precondition is checked once more.
const STALE_AFTER: Duration = Duration::from_secs(1);

/// Whether the log already holds an intent. A step whose intent is spent is only ever re-read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IntentState {
    Unspent,
    Spent,
}

/// One attempt at an approved contract.
pub(super) struct ContractAttempt<'a> {
    pub context: &'a AttemptContext,
    pub trees: &'a Trees,
    pub connector: &'a Connector,
    /// The contract, with the approval filled in.
    pub contract: &'a Contract,
    pub mandate: &'a Mandate,
    /// The state of [`Intent::Write`]. The mandate has that of [`Intent::Record`].
    pub write_intent: IntentState,
}

/// What the re-reads of a contract's steps found.
pub(super) struct Verification {
    /// The value of the contract's target.
    pub observed: String,
    /// Why a step is not verified. No later step was begun.
    pub unverified: Option<String>,
    /// Whether that is because the target said no to the write.
    pub was_refused: bool,
}

impl ContractAttempt<'_> {
    pub async fn carry_out(&self) -> Result<Verification, Failure> {
        let Self { context, trees, connector, contract, .. } = *self;
        let mut sessions = CatalogueSessions::default();
        let mut observed = None;
        let mut unverified = None;
        let mut was_refused = false;
        for step in &contract.steps {
            let mut writer: Box<dyn StepWriter + '_> = match &step.operation {
                Operation::Append(append) => sessions.append(connector.catalogue()?, contract, step, append),
                Operation::SaveRecord => sessions.save_record(connector.catalogue()?, contract, step),
                Operation::EarlierPush(_)
                | Operation::PullRequest(_)
                | Operation::Status(_)
                | Operation::Comment { .. } => return Err(Failure::new(Code::Refused, "no connector is a forge")),
                Operation::Push(push) => {
                    let remote = connector.remote("push", contract.repo.as_deref())?;
                    Box::new(PushWriter::new(context, trees, remote, contract, step, push))
                }
            };
            let sent = match self.state_of(step.intent()) {
                IntentState::Unspent => self.write_once(step, &mut *writer).await?,
                IntentState::Spent => SendResult::Earlier,
            };
            let preface = preface(step, &sent);
            let reread = writer.reread(&sent).await;
            let reread = reread.map_err(|why| Failure::new(why.code, format!("{preface}the re-read failed: {why}")))?;
            observed = observed.or(reread.observed);
            if let Some(mismatch) = reread.mismatch {
                unverified = Some(match &sent {
                    SendResult::Failed(failure) if writer.is_refusal(failure) => {
                        was_refused = true;
                        format!("{mismatch}, as {failure}")
                    }
                    _ => preface + &mismatch,
                });
                break;
            }
        }
        sessions.close().await;
        let observed =
            observed.ok_or_else(|| Failure::new(Code::CorruptArtifact, "no step of the contract reads its target"))?;
        Ok(Verification { observed, unverified, was_refused })
    }

    fn state_of(&self, intent: Intent) -> IntentState {
        match intent {
            Intent::Write => self.write_intent,
            Intent::Record if self.mandate.record_intended => IntentState::Spent,
            _ if self.mandate.intended.contains(&intent) => IntentState::Spent,
            Intent::Record | Intent::PullRequest | Intent::Status => IntentState::Unspent,
        }
    }

    async fn write_once(&self, step: &WriteStep, writer: &mut (dyn StepWriter + '_)) -> Result<SendResult, Failure> {
        let context = self.context;
        self.contract.check_allowed(self.connector.policy(), self.mandate)?;
        writer.prepare().await?;
        let asked = Instant::now();
        context.intend(step.intent()).await?;
        if asked.elapsed() > STALE_AFTER {
            writer.recheck().await?;
        }
        let reply = context.stop.unless_raised(writer.write()).await?;
        let what = match step.intent() {
            Intent::Write => "the write",
            Intent::Record => "the record",
            Intent::PullRequest => "the pull request",
            Intent::Status => "the status",
        };
        let result = match &reply {
            Ok(WriteReply { created: Some(id) }) => format!("saved as {id:?}"),
            Ok(WriteReply { created: None }) => "reported success".to_owned(),
            Err(failure) => format!("reported a failure: {failure}"),
        };
        context.log.note(format_args!("{what} was sent once, and {result}"));
        Ok(reply.map_or_else(SendResult::Failed, SendResult::Accepted))
    }
}

/// The start of the sentence that says why a step is not verified.
fn preface(step: &WriteStep, sent: &SendResult) -> String {
    match (step.intent(), sent) {
        (Intent::Record, _) => "the append is verified, and its record is not: ".to_owned(),
        (_, SendResult::Earlier) => "a write was begun, and ".to_owned(),
        (_, SendResult::Accepted(_)) => "the write reported success, but ".to_owned(),
        (_, SendResult::Failed(failure)) => format!("the write reported a failure ({failure}), and "),
    }
}
