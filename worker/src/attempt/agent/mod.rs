//! An attempt at an `agent` node: setup, the agent, capture, the check, the review, then the gate.

mod briefing;
mod configuration;
mod handoff;
mod invocation;
mod lists;
mod review;
mod session;
mod state;

use baton_proto::{
    AgentOutcome, Chooser, Code, Failure, Gate, Tree, Usage,
    abilities::ModelProvider,
    gate,
    merge::MergeReport,
    plan::{Agent, AgentWork, Command, Role},
};
use futures::FutureExt;

use self::{session::AgentSession, state::AgentAttempt};
use super::{
    AttemptContext, Machine, capture::Capture, check::Checker, command, conflicts, grants, home::LeftHome,
    staged::StagedSandbox,
};
use crate::{
    agent::{
        Assignment,
        mission::{GateFindings, fix_prompt},
    },
    gateway::{Gateway, SpendAccount},
    workspace::StartFiles,
};

/// Puts the usage into the outcome however the attempt ends, even if it is dropped or panics.
struct UsageGuard<'a> {
    outcome: &'a mut AgentOutcome,
    account: &'a SpendAccount,
    has_second_version: bool,
}

impl Drop for UsageGuard<'_> {
    fn drop(&mut self) {
        let models = self.account.models().clone();
        self.outcome.usage = Some(models.values().sum::<Usage>()).filter(|usage| usage.requests > 0);
        if self.has_second_version {
            self.outcome.models = models;
            self.outcome.gateway_allowed.clone_from(&self.account.allowed());
        }
        let wait = self.account.halt().and_then(|halt| halt.retry_after);
        self.outcome.retry_after_ms = wait.map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX));
    }
}

/// `merge` is the report of the merge that the agent mends, if it mends one.
pub(super) async fn attempt(
    machine: &Machine,
    context: &AttemptContext,
    work: &AgentWork,
    outcome: &mut AgentOutcome,
    merge: Option<&mut MergeReport>,
) -> Result<(), Failure> {
    let granted = grants::admit(machine, context)?;
    let account = SpendAccount::new(context.allowance);
    let extend = Box::new(|used| context.extend(used).boxed());
    let gateway = Gateway::new(&machine.upstreams, account.clone(), extend, context.log.clone());
    let attempt = AgentAttempt { machine, context, granted, gateway };
    for agent in work.review.iter().map(|review| &review.agent).chain([&work.agent]) {
        attempt.check_model(agent)?;
    }
    let usage_guard = UsageGuard { outcome, account: &account, has_second_version: context.has_second_version() };
    attempt.run(work, usage_guard.outcome, merge).await
}

impl AgentAttempt<'_> {
    /// Refuses before anything has started what the gateway would refuse at the first request.
    fn check_model(&self, agent: &Agent) -> Result<(), Failure> {
        let Some(provider) = ModelProvider::of(&agent.program) else { return Ok(()) };
        self.gateway.upstreams.get(provider)?;
        // Only the program knows which model an alias such as `sonnet` or `opus[1m]` stands for.
        let model = agent.model.as_deref().filter(|model| model.contains('-') && !model.contains('['));
        model.map_or(Ok(()), |model| self.gateway.check_price(model))
    }

    async fn run(
        &self,
        work: &AgentWork,
        outcome: &mut AgentOutcome,
        mut merge: Option<&mut MergeReport>,
    ) -> Result<(), Failure> {
        let Self { machine, context, .. } = self;
        let node = &context.task.node;
        let checker = Checker::admitted(machine, context).await?;
        let staged =
            StagedSandbox::open(machine, context, node.image.as_ref(), StartFiles::work(&context.task)).await?;
        outcome.workspace.sandbox = Some(staged.sandbox.isolation().clone());
        let mut found = GateFindings::default();
        let capture = Capture { machine, context, staged: &staged, secrets: &self.granted.hidden };
        let left =
            async { Ok((self.work(&capture, work, outcome, &mut found).await?, LeftHome::pack(&capture).await?)) };
        let left: Result<_, Failure> = left.await;
        if let Err(failure) = &left {
            capture.failed_work(failure, &mut outcome.workspace).await;
        }
        staged.close(context).await;
        let (tree, home) = left?;
        if let Some(report) = &mut merge {
            context.stop.unless_raised(conflicts::review_resolution(machine, context, tree, report)).await??;
            found.merge = conflicts::findings(report);
        }

        if let Some(question) = outcome.handoff().and_then(|handoff| handoff.document.question.as_ref()) {
            context.log.note(format_args!("question: {question}"));
            return home.seal(context, outcome).await;
        }
        outcome.bad_list = context.stop.unless_raised(lists::faults(context, work, &outcome.workspace)).await??;
        outcome.bad_list.iter().for_each(|why| context.log.note(why));
        let gate = gate::of_round(node, outcome, merge.as_deref());
        // A check of such a tree would prove nothing, however it ended.
        if let Some(checker) =
            checker.filter(|_| !matches!(gate, Some(Gate::Conflict | Gate::OutsideWrites | Gate::NoChange)))
        {
            found.check = self.check(&checker, outcome).await?;
        }
        // With no review yet, this gate says that nothing else stands in the way.
        if let (Some(review), Some(Gate::ReviewFailed)) =
            (&work.review, gate::of_round(node, outcome, merge.as_deref()))
        {
            found.review = self.review((work, review), tree, outcome, merge.as_deref()).await?;
        }
        outcome.workspace.gate = gate::of_round(node, outcome, merge.as_deref());
        if let Some(gate) = outcome.workspace.gate {
            context.log.note(format_args!("gate: {gate}"));
            if gate != Gate::Closed {
                let prompt = fix_prompt(gate, &context.task, work, outcome, &found);
                outcome.fix_prompt = Some(context.seal_fix_prompt(&prompt).await?);
            }
        }
        home.seal(context, outcome).await
    }

    async fn work(
        &self,
        capture: &Capture<'_>,
        work: &AgentWork,
        outcome: &mut AgentOutcome,
        found: &mut GateFindings,
    ) -> Result<Tree, Failure> {
        let Self { machine, context, gateway, .. } = self;
        let staged = capture.staged;
        let sandbox = &staged.sandbox;
        let agent = &work.agent;
        let (mut env, _egress) = self.environment(staged).await?;
        context.stop.unless_raised(conflicts::put_marked(machine, context, sandbox, &mut env)).await??;
        context.stop.unless_raised(configuration::put_home(context, sandbox, agent)).await??;
        context.stop.unless_raised(configuration::warn_of_unused_mcp(context, sandbox, agent)).await?;
        let timeout = context.stop.unless_raised(staged.set_up(context, &env)).await??;
        context.stop.unless_raised(capture.given(&mut outcome.workspace)).await??;
        let mission = context.stop.unless_raised(briefing::mission(context, sandbox, work)).await??;
        context.log.note(format_args!("agent {}", agent.name));
        let assignment = if work.role == Some(Role::Verify) { Assignment::Verify } else { Assignment::Work };
        let secrets = capture.secrets;
        let session = AgentSession { context, gateway, sandbox, secrets, agent, assignment, mission, env, timeout };
        let ended = session.run(&mut outcome.session).await?;
        outcome.workspace.exit = command::status(&ended.exit);
        ended.result?;
        // With no role the gate asks for no handoff, and would close on one that may have said `fail`.
        if let (None, Some(why)) = (work.role, &ended.bad_handoff) {
            return Err(Failure::new(Code::AgentFailed, format!("the agent's handoff is not valid: {why}")));
        }
        found.handoff = ended.bad_handoff;
        context.stop.unless_raised(capture.result(&mut outcome.workspace)).await?
    }

    /// Runs the check, if there is a command for it, and gives what the agent may be told of its failure.
    async fn check(&self, checker: &Checker<'_>, outcome: &mut AgentOutcome) -> Result<String, Failure> {
        let claim = outcome.handoff().and_then(|handoff| handoff.document.verify.as_ref());
        let (command, chooser) = match (&checker.verify.run, claim) {
            (Some(command), _) => (command.clone(), Chooser::Plan),
            (None, Some(claim)) => (Command::Script(claim.command.clone()), Chooser::Agent),
            (None, None) => return Ok(String::new()),
        };
        let checked = checker.run(&command, chooser, &outcome.workspace).await?;
        outcome.workspace.check = Some(checked.check);
        if let Err(failure) = checked.verdict {
            self.context.log.note(failure);
        }
        Ok(checked.feedback)
    }
}
