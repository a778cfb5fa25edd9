//! Carries out an approved contract, step by step: precondition, intent, one write, re-read.

use std::time::{Duration, Instant};

use baton_proto::{
    Code, Failure, Intent, Mandate,
    effect::{Contract, Operation, PullRequestWrite, WriteStep},
};
use baton_trees::git::Trees;

use super::{
    forge_steps::{ForgeStep, ForgeWriter},
    pull_request::open_ones,
    push::PushWriter,
};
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
    /// The state of [`Intent::Write`]. The mandate has those of the others.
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
    /// The page of the pull request or the comment.
    pub url: Option<String>,
}

impl ContractAttempt<'_> {
    pub async fn carry_out(&self) -> Result<Verification, Failure> {
        let Self { context, trees, connector, contract, .. } = *self;
        let mut sessions = CatalogueSessions::default();
        let mut observed = None;
        let mut unverified = None;
        let mut was_refused = false;
        let mut url = None;
        if self.write_intent == IntentState::Unspent {
            self.check_pull_request().await?;
        }
        for step in &contract.steps {
            let mut writer: Box<dyn StepWriter + '_> = match &step.operation {
                Operation::Append(append) => sessions.append(connector.catalogue()?, contract, step, append),
                Operation::SaveRecord => sessions.save_record(connector.catalogue()?, contract, step),
                Operation::Push(push) => {
                    let remote = connector.remote("push", contract.repo.as_deref())?;
                    Box::new(PushWriter::new(context, trees, remote, contract, push))
                }
                Operation::EarlierPush(push) => {
                    let is_planned =
                        context.task.node.effect().is_some_and(|effect| effect.action.pull_request().is_some());
                    let pull_request = is_planned && self.pull_request().is_none();
                    Box::new(self.on_forge(ForgeStep::EarlierPush { commit: push.commit, pull_request }))
                }
                Operation::PullRequest(write) => Box::new(self.on_forge(ForgeStep::PullRequest(write))),
                Operation::Status(write) => {
                    let commit = contract
                        .commit()
                        .ok_or_else(|| Failure::new(Code::CorruptArtifact, "a status has no commit"))?;
                    Box::new(self.on_forge(ForgeStep::Status(write, commit)))
                }
                &Operation::Comment { issue } => {
                    Box::new(self.on_forge(ForgeStep::Comment { issue, text: &step.expected }))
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
            url = url.or_else(|| writer.url());
            if let Some(mismatch) = reread.mismatch {
                unverified = Some(match &sent {
                    SendResult::Failed(failure) if writer.is_refusal(failure) => {
                        was_refused = true;
                        let advice = if step.intent() == Intent::Write {
                            "; mend that, and start a new run"
                        } else {
                            "; mend that, and `baton rerun` makes the steps that are left"
                        };
                        format!("{}{mismatch}, as {failure}{advice}", after_push(step))
                    }
                    _ => preface + &mismatch,
                });
                break;
            }
        }
        sessions.close().await;
        let observed =
            observed.ok_or_else(|| Failure::new(Code::CorruptArtifact, "no step of the contract reads its target"))?;
        Ok(Verification { observed, unverified, was_refused, url })
    }

    fn on_forge<'s>(&'s self, step: ForgeStep<'s>) -> ForgeWriter<'s> {
        ForgeWriter::new(self.connector, self.trees, self.contract, step)
    }

    fn pull_request(&self) -> Option<&PullRequestWrite> {
        self.contract.steps.iter().find_map(|step| match &step.operation {
            Operation::PullRequest(write) => Some(write),
            _ => None,
        })
    }

    /// A branch is not pushed for a pull request that is gone, or that already cannot be written.
    async fn check_pull_request(&self) -> Result<(), Failure> {
        if let Some(number) = self.contract.push().and_then(|push| push.onto) {
            let forge = self.connector.forge("push", self.contract.repo.as_deref())?;
            if open_ones(&forge, &self.contract.target).await?.iter().all(|open| open.number != number) {
                let message = format!("pull request {number} has been merged or closed, so nothing was pushed");
                return Err(Failure::new(Code::Drifted, message));
            }
        }
        let Some(write) = self.pull_request() else { return Ok(()) };
        self.on_forge(ForgeStep::PullRequest(write)).prepare().await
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
            Intent::Write if matches!(step.operation, Operation::EarlierPush(_)) => return Ok(SendResult::Earlier),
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
    let sending = match sent {
        _ if step.intent() == Intent::Record => return "the append is verified, and its record is not: ".to_owned(),
        SendResult::Earlier => "a write was begun, and ".to_owned(),
        SendResult::Accepted(_) => "the write reported success, but ".to_owned(),
        SendResult::Failed(failure) => format!("the write reported a failure ({failure}), and "),
    };
    after_push(step).to_owned() + &sending
}

fn after_push(step: &WriteStep) -> &'static str {
    match step.intent() {
        Intent::Write | Intent::Record => "",
        Intent::PullRequest => "the push is verified, and its pull request is not: ",
        Intent::Status => "all is verified but the commit's status: ",
    }
}
