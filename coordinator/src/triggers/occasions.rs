//! Turns a delivery that is meant for a trigger into an occasion, with what only the forge or the store can tell.

use std::time::Duration;

use baton_proto::{
    CommitId, Time,
    api::PassReason,
    forge::{ChecksQuestion, ChecksReport, LabelAdded, LabelQuestion, PullRequestHead, PullRequestQuestion},
    message::Ask,
    text::{quoted, some_of},
    trigger::EventKind,
};

use super::{
    filter::check_actor,
    forge_client::{ForgeClient, ForgeError},
    payload::{Change, ForgeEvent, Issue, read_time, short},
    rounds::rounds_so_far,
    starter::{Occasion, Pass, Starter},
    values::{EventValues, describe_failures},
};
use crate::store::{InboxRow, PushedCommit, Store, StoreError, TriggerRecord};

/// A forge stamps a label's entry and its issue in separate steps.
const LABEL_STAMP_SLACK: Duration = Duration::from_secs(2);

/// Why there is no occasion, for now or for good.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoOccasion {
    #[error("{}", .0.why)]
    Passed(Pass),
    #[error(transparent)]
    Forge(#[from] ForgeError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn pass<T>(reason: PassReason, why: impl ToString) -> Result<T, NoOccasion> {
    Err(NoOccasion::Passed(Pass::new(reason, why)))
}

/// One delivery, as one trigger sees it.
pub(super) struct Candidate<'a> {
    pub store: &'a Store,
    pub forge: &'a ForgeClient,
    pub starter: &'a Starter,
    pub trigger: &'a TriggerRecord,
    pub row: &'a InboxRow,
    pub event: &'a ForgeEvent,
}

impl Candidate<'_> {
    pub async fn occasion(&self) -> Result<Occasion, NoOccasion> {
        let key = self.row.digest.clone();
        let check_sender = |kind| check_actor(&self.trigger.on, kind, &self.event.actor).map_err(NoOccasion::Passed);
        match &self.event.change {
            Change::Comment { issue, text, .. } => {
                check_sender(EventKind::Comment)?;
                let occasion = self.command(EventKind::Comment, key, issue).await?;
                Ok(Occasion { values: occasion.values.clone().with("comment", text), ..occasion })
            }
            Change::LabelAdded { issue, .. } => {
                check_sender(EventKind::Label)?;
                self.command(EventKind::Label, key, issue).await
            }
            Change::LabelsChanged { issue, at, .. } => {
                check_sender(EventKind::Label)?;
                self.command(EventKind::Label, self.find_label(issue, *at).await?, issue).await
            }
            Change::Check { commit, .. } => self.failed_checks(*commit).await,
            Change::Push { .. } => pass(PassReason::NoTrigger, "a push starts no run"),
        }
    }

    async fn ask<T: serde::de::DeserializeOwned>(&self, ask: Ask) -> Result<T, ForgeError> {
        self.forge.ask(&self.row.connector, &self.event.repo, ask).await
    }

    async fn refuse_repeat(&self, key: &str) -> Result<(), NoOccasion> {
        self.starter.repeat_of(&self.trigger.name, key).await?.map_or(Ok(()), |pass| Err(NoOccasion::Passed(pass)))
    }

    /// A listed person has commented or labelled.
    async fn command(&self, kind: EventKind, key: String, issue: &Issue) -> Result<Occasion, NoOccasion> {
        self.refuse_repeat(&key).await?;
        let ForgeEvent { repo, default_branch, actor, .. } = self.event;
        let connector = &self.row.connector;
        let values = EventValues::default().with("repo", repo).with("number", issue.number);
        let mut values = values.with("title", &issue.title).with("body", &issue.body);
        if issue.is_pull_request {
            let question =
                PullRequestQuestion { connector: connector.clone(), repo: repo.clone(), number: issue.number };
            let head: PullRequestHead = self.ask(Ask::PullRequest(question)).await?;
            if head.is_fork {
                return pass(PassReason::Fork, "the pull request comes from a fork");
            }
            if !head.is_open {
                return pass(PassReason::Closed, "the pull request is closed");
            }
            self.store.reset_branch(connector, repo, &head.branch, self.row.received_at).await?;
            values = values.with("branch", head.branch).with("rev", head.commit);
        } else if let Some(branch) = default_branch {
            values = values.offering("branch", branch).offering("rev", branch);
        }
        Ok(Occasion { actor: Some(actor.clone()), values, ..Occasion::new(kind, key) })
    }

    /// Gitea does not say which label changed. Its timeline does, so that a listed person who changes another label
    /// does not start a run for the one that somebody else added. Gives the occasion's key.
    async fn find_label(&self, issue: &Issue, changed_at: Time) -> Result<String, NoOccasion> {
        let ForgeEvent { repo, actor, .. } = self.event;
        let name = self.trigger.on.label.as_ref().map(|on| on.name.clone()).unwrap_or_default();
        let label = quoted(&name);
        let question =
            LabelQuestion { connector: self.row.connector.clone(), repo: repo.clone(), number: issue.number, name };
        let Some(added) = self.ask::<Option<LabelAdded>>(Ask::Label(question)).await? else {
            return pass(PassReason::OtherLabel, format!("the label {label} has been removed"));
        };
        let is_recent = read_time(&added.at).is_some_and(|at| changed_at.since(at) <= LABEL_STAMP_SLACK);
        if !is_recent || !added.actor.eq_ignore_ascii_case(actor) {
            let why = format!("another label changed; {} added {label} at {}", short(&added.actor), short(&added.at));
            return pass(PassReason::OtherLabel, why);
        }
        Ok(format!("label {} of {}#{}", added.id, repo.to_ascii_lowercase(), issue.number))
    }

    async fn failed_checks(&self, commit: CommitId) -> Result<Occasion, NoOccasion> {
        let repo = &self.event.repo;
        let key = format!("checks of {}@{commit}", repo.to_ascii_lowercase());
        self.refuse_repeat(&key).await?;
        let mut outcome = pass(PassReason::OtherCommit, "Baton did not push the commit");
        for push in self.store.pushes_of(&self.row.connector, Some(repo), commit).await? {
            outcome = self.failed_checks_on(push, &key).await;
            if !matches!(&outcome, Err(NoOccasion::Passed(Pass { reason: PassReason::NotTip, .. }))) {
                break;
            }
        }
        outcome
    }

    async fn failed_checks_on(&self, push: PushedCommit, key: &str) -> Result<Occasion, NoOccasion> {
        let PushedCommit { connector, repo, branch, commit, .. } = push;
        let repo = repo.unwrap_or_default();
        let question =
            ChecksQuestion { connector: connector.clone(), repo: repo.clone(), branch: branch.clone(), commit };
        let ChecksReport { tip, have_ended, failed, number, is_closed } = self.ask(Ask::Checks(question)).await?;
        if tip != Some(commit) {
            return pass(PassReason::NotTip, format!("the commit is not the tip of {}", short(&branch)));
        }
        if is_closed {
            return pass(PassReason::Closed, format!("the pull request of {} is closed", short(&branch)));
        }
        if !have_ended {
            return pass(PassReason::ChecksRunning, "other checks of the commit have not ended");
        }
        if failed.is_empty() {
            return pass(PassReason::ChecksPassed, "no check of the commit has failed");
        }
        let rounds = rounds_so_far(&self.store.pushes_since_reset(&connector, &repo, &branch).await?);
        let most = self.trigger.on.checks_failed.as_ref().map_or(0, |on| on.max_rounds);
        if rounds >= most {
            let branch = short(&branch);
            let why =
                format!("{branch} still fails, and has had its `max_rounds` of {most}; a person must push or command");
            return pass(PassReason::MaxRounds, why);
        }
        let title = format!("Failed checks: {}", some_of(failed.iter().map(|check| short(&check.name))));
        let values = EventValues::default().with("repo", repo).with("branch", branch).with("rev", commit);
        let values = values.with("title", title).with("body", describe_failures(&failed));
        let values = number.into_iter().fold(values, |values, number| values.with("number", number));
        Ok(Occasion { round: Some(rounds + 1), values, ..Occasion::new(EventKind::ChecksFailed, key.to_owned()) })
    }
}
