//! An attempt's outcome, typed by the kind of work that it did.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    change::Change,
    check::Check,
    isolation::Isolation,
    parts::{EffectReport, FixPrompt, Gate, Given, Log, SealedHandoff, Session, SomePaths},
};
use crate::{Blob, Failure, File, RelPath, Source, Tree, Usage, Version, merge::MergeReport, plan::Product};

/// What an attempt did. With no `error`, it holds every product that the node's kind must have.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Outcome {
    pub error: Option<Failure>,
    pub log: Log,
    /// A connector or an executor that only pretends gave this result.
    pub fixture: bool,
    pub work: WorkOutcome,
}

/// How far the work came. The stored form names no kind, so a failed attempt reads back as the simplest kind that
/// holds what it left: an agent that never started is a `Run`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum WorkOutcome {
    /// The attempt failed before it made anything.
    #[default]
    Nothing,
    Run(Box<WorkspaceOutcome>),
    Agent(Box<AgentOutcome>),
    Merge(Box<MergeOutcome>),
    Read {
        evidence: Blob,
    },
    Effect(Box<EffectReport>),
    Fetch(Box<Source>),
}

/// What any work on files leaves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WorkspaceOutcome {
    /// Absent if no sandbox was made.
    pub sandbox: Option<Isolation>,
    pub exit: Option<i32>,
    pub tree: Option<Tree>,
    pub patch: Option<Blob>,
    /// Keyed by the path below `outputs/`.
    pub outputs: BTreeMap<RelPath, File>,
    /// A tar of the paths in `keep`.
    pub kept: Option<Blob>,
    pub check: Option<Box<Check>>,
    /// What [`crate::gate`] gives. A `run` node whose check failed has an `error` too; an agent node does not.
    pub gate: Option<Gate>,
    /// The size of a patch that is not empty. Version 1 does not record it, nor the fields that follow.
    pub change: Option<Change>,
    /// Absent if the work began on the start tree itself.
    pub given: Option<Given>,
    /// The harness files that an agent changed.
    pub harness: Option<SomePaths>,
    /// What an agent changed outside `writes`, where that costs a round and not the attempt.
    pub strays: Option<SomePaths>,
}

impl WorkspaceOutcome {
    /// Whether the work itself, and not only `setup`, left a change.
    pub fn has_own_change(&self) -> bool {
        let is_as_given = self.given.zip(self.tree).is_some_and(|(given, tree)| given.tree.id == tree.id);
        self.patch.is_some_and(|patch| patch.size > 0) && !is_as_given
    }

    /// The size of the patch, if the outcome tells it.
    pub fn change(&self) -> Option<Change> {
        self.change.clone().or_else(|| self.patch.filter(|patch| patch.size == 0).map(|_| Change::default()))
    }

    fn is_plain(&self) -> bool {
        let Self { sandbox, check, gate, change, given, harness, strays, .. } = self;
        (change, given, harness, strays) == (&None, &None, &None, &None)
            && sandbox.as_ref().is_none_or(Isolation::is_plain)
            && check.as_deref().is_none_or(Check::is_plain)
            && !matches!(gate, Some(Gate::NoChange | Gate::OutsideWrites | Gate::BadList))
    }
}

/// What one round of an agent leaves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AgentOutcome {
    pub workspace: WorkspaceOutcome,
    pub session: Option<Box<Session>>,
    pub review: Option<Box<Session>>,
    /// Present when the gate is not `closed`.
    pub fix_prompt: Option<FixPrompt>,
    /// The agent's and the reviewer's usage together. Failed attempts report it too.
    pub usage: Option<Usage>,
    /// The same, by the model that each request named. Version 1 does not record it.
    pub models: BTreeMap<String, Usage>,
    /// With `rate_limited`: how long the provider asked to wait.
    pub retry_after_ms: Option<u64>,
    /// The names in the worker's `gateway.allow` without which a request to a model would have been refused.
    pub gateway_allowed: BTreeSet<String>,
    /// A tar of what the rounds so far have changed in `HOME`. Only the next round gets it.
    pub home: Option<Blob>,
    /// What is wrong with the outputs from which other nodes take their items.
    pub bad_list: Option<String>,
}

/// What a merge leaves. With no `fix`, a conflict or a failed check is also an `error`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MergeOutcome {
    pub report: MergeReport,
    /// The merged tree and its gate. Only a fix round has a `session`.
    pub round: AgentOutcome,
}

impl AgentOutcome {
    pub fn handoff(&self) -> Option<&SealedHandoff> {
        self.session.as_ref()?.handoff.as_ref()
    }
}

/// A worker begins the kind that its node has, and fills it in as the work goes on.
impl WorkOutcome {
    pub fn begin_run(&mut self) -> &mut WorkspaceOutcome {
        *self = Self::Run(Box::default());
        let Self::Run(outcome) = self else { unreachable!("it was just set") };
        outcome
    }

    pub fn begin_agent(&mut self) -> &mut AgentOutcome {
        *self = Self::Agent(Box::default());
        let Self::Agent(outcome) = self else { unreachable!("it was just set") };
        outcome
    }

    pub fn begin_merge(&mut self) -> &mut MergeOutcome {
        *self = Self::Merge(Box::default());
        let Self::Merge(outcome) = self else { unreachable!("it was just set") };
        outcome
    }

    pub fn workspace_mut(&mut self) -> Option<&mut WorkspaceOutcome> {
        match self {
            Self::Run(workspace) => Some(workspace),
            Self::Agent(round) => Some(&mut round.workspace),
            Self::Merge(merge) => Some(&mut merge.round.workspace),
            Self::Nothing | Self::Read { .. } | Self::Effect(_) | Self::Fetch(_) => None,
        }
    }
}

impl From<WorkOutcome> for Outcome {
    fn from(work: WorkOutcome) -> Self {
        Self { work, ..Self::default() }
    }
}

impl From<Failure> for Outcome {
    fn from(error: Failure) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl Outcome {
    pub fn workspace(&self) -> Option<&WorkspaceOutcome> {
        match &self.work {
            WorkOutcome::Run(workspace) => Some(workspace),
            _ => self.round().map(|round| &round.workspace),
        }
    }

    /// The round of an agent node or a merge.
    pub fn round(&self) -> Option<&AgentOutcome> {
        match &self.work {
            WorkOutcome::Agent(round) => Some(round),
            WorkOutcome::Merge(merge) => Some(&merge.round),
            _ => None,
        }
    }

    pub fn merge(&self) -> Option<&MergeReport> {
        if let WorkOutcome::Merge(merge) = &self.work { Some(&merge.report) } else { None }
    }

    pub fn effect(&self) -> Option<&EffectReport> {
        if let WorkOutcome::Effect(report) = &self.work { Some(report) } else { None }
    }

    pub fn evidence(&self) -> Option<Blob> {
        if let WorkOutcome::Read { evidence } = self.work { Some(evidence) } else { None }
    }

    /// What a fetch sealed.
    pub fn source(&self) -> Option<&Source> {
        if let WorkOutcome::Fetch(source) = &self.work { Some(source) } else { None }
    }

    pub fn tree(&self) -> Option<Tree> {
        self.workspace()?.tree
    }

    pub fn patch(&self) -> Option<Blob> {
        self.workspace()?.patch
    }

    pub fn kept(&self) -> Option<Blob> {
        self.workspace()?.kept
    }

    pub fn gate(&self) -> Option<Gate> {
        self.workspace()?.gate
    }

    pub fn check(&self) -> Option<&Check> {
        self.workspace()?.check.as_deref()
    }

    pub fn handoff(&self) -> Option<&SealedHandoff> {
        self.round()?.handoff()
    }

    pub fn fix_prompt(&self) -> Option<&FixPrompt> {
        self.round()?.fix_prompt.as_ref()
    }

    pub fn usage(&self) -> Option<Usage> {
        self.round()?.usage
    }

    /// The same attempt as a failure that seals only its log, and what it ran and used.
    pub fn without_products(&self, error: Failure) -> Self {
        let gateway_allowed = self.round().map(|round| round.gateway_allowed.clone()).unwrap_or_default();
        let models = self.round().map(|round| round.models.clone()).unwrap_or_default();
        let mut round = AgentOutcome { usage: self.usage(), models, gateway_allowed, ..AgentOutcome::default() };
        if let Some(workspace) = self.workspace() {
            round.workspace.sandbox.clone_from(&workspace.sandbox);
            round.workspace.exit = workspace.exit;
        }
        Self { error: Some(error), log: self.log, fixture: self.fixture, work: WorkOutcome::Agent(Box::new(round)) }
    }

    /// The lowest version whose format can hold this outcome.
    pub fn least_version(&self) -> Version {
        let is_plain = self.workspace().is_none_or(WorkspaceOutcome::is_plain)
            && self.round().is_none_or(|round| {
                round.gateway_allowed.is_empty()
                    && round.home.is_none()
                    && round.models.is_empty()
                    && round.bad_list.is_none()
            })
            && self.merge().is_none_or(MergeReport::is_plain)
            && self.effect().is_none_or(EffectReport::is_plain)
            && self.source().is_none();
        if is_plain { self.fix_prompt().map_or(Version::V1, FixPrompt::least_version) } else { Version::V2 }
    }

    /// The product, if it is one file.
    pub fn product(&self, product: &Product) -> Option<File> {
        let blob = match product {
            Product::Patch => self.patch(),
            Product::Handoff => self.handoff().map(|handoff| handoff.blob),
            Product::Evidence => self.evidence(),
            Product::Log => Some(self.log.blob),
            Product::Results => None,
            Product::Output { path } => return self.workspace()?.outputs.get(path).copied(),
        };
        blob.map(|blob| File { blob, executable: false })
    }

    /// Every blob that the outcome names, with the name that it has as a seal's subject and in `baton get`. The order
    /// is part of the seal's format.
    pub fn products(&self) -> Vec<(String, Blob)> {
        let mut named = vec![
            ("patch", self.patch()),
            ("log", Some(self.log.blob)),
            ("tree", self.tree().and_then(|tree| tree.pack)),
            ("kept", self.kept()),
            ("evidence", self.evidence()),
        ];
        if let Some(round) = self.round() {
            for (session, names) in [
                (&round.session, ["mission", "transcript", "handoff"]),
                (&round.review, ["review/mission", "review/transcript", "review/handoff"]),
            ] {
                if let Some(session) = session {
                    let handoff = session.handoff.as_ref().map(|handoff| handoff.blob);
                    named.extend(names.into_iter().zip([Some(session.mission), Some(session.transcript), handoff]));
                }
            }
            named.push(("fix_prompt", round.fix_prompt.as_ref().and_then(FixPrompt::blob)));
        }
        named.extend(self.effect().map(|report| match report {
            EffectReport::Proposed(offer) => ("contract", Some(offer.contract)),
            EffectReport::Verified { observed, .. } | EffectReport::Refused { observed, .. } => {
                ("observed", Some(*observed))
            }
            EffectReport::Unknown { observed, .. } => ("observed", *observed),
            EffectReport::UpToDate { .. } => ("observed", None),
        }));
        let given = self.workspace().and_then(|workspace| workspace.given);
        named.extend([
            ("given/tree", given.and_then(|given| given.tree.pack)),
            ("given/kept", given.and_then(|given| given.kept)),
            ("home", self.round().and_then(|round| round.home)),
            ("blame", self.merge().and_then(|merge| merge.blame.as_ref()?.findings)),
        ]);
        if let Some(EffectReport::Proposed(offer)) = self.effect() {
            named.push(("change", offer.change));
        }
        if let Some(Source { pack, history, .. }) = self.source() {
            named.push(("source", *pack));
            named.push(("history", history.map(|history| history.pack)));
            named.push(("history/refs", history.map(|history| history.refs)));
        }
        let named = named.into_iter().filter_map(|(name, blob)| Some((name.to_owned(), blob?)));
        let others = self.merge().into_iter().flat_map(|merge| &merge.blame).flat_map(|blame| &blame.others);
        let named = named.chain(others.zip(2..).map(|(set, number)| (format!("blame/{number}"), set.findings)));
        let outputs = self.workspace().into_iter().flat_map(|workspace| &workspace.outputs);
        let outputs = outputs.map(|(path, file)| (format!("outputs/{path}"), file.blob));
        named.chain(outputs).chain(self.check().into_iter().flat_map(Check::products)).collect()
    }
}
