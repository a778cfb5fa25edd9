//! An attempt at an `agent` node: setup, the agent, capture, the check, the review, then the gate.

mod briefing;
mod handoff;
mod invocation;
mod review;
mod session;

use baton_proto::{
    AgentOutcome, Chooser, Code, Failure, Gate, Tree, gate,
    merge::MergeReport,
    plan::{Agent, AgentWork, Command},
};
use futures::FutureExt;

use self::session::Sitting;
use super::{
    Context, Machine, check,
    command::{self, Env},
    grants::{self, Granted},
    merge,
    network::{self, Egress},
    site::Site,
};
use crate::{
    agent::{
        self,
        mission::{Findings, fix_prompt},
    },
    gateway::{Account, Gateway},
    workspace::Content,
};

/// How much of the check's output a fix prompt quotes.
const QUOTED_OUTPUT: u64 = 4 << 10;

struct Attempt<'a> {
    machine: &'a Machine,
    context: &'a Context,
    granted: Granted,
    gateway: Gateway<'a>,
}

/// Puts the usage into the outcome however the attempt ends, even if it is dropped or panics.
struct Metered<'a> {
    outcome: &'a mut AgentOutcome,
    account: &'a Account,
}

impl Drop for Metered<'_> {
    fn drop(&mut self) {
        self.outcome.usage = Some(self.account.usage()).filter(|usage| usage.requests > 0);
        let wait = self.account.halt().and_then(|halt| halt.retry_after);
        self.outcome.retry_after_ms = wait.map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX));
    }
}

/// `merge` is the report of the merge that the agent mends, if it mends one.
pub(super) async fn attempt(
    machine: &Machine,
    context: &Context,
    work: &AgentWork,
    outcome: &mut AgentOutcome,
    merge: Option<&mut MergeReport>,
) -> Result<(), Failure> {
    let granted = grants::admit(machine, context)?;
    let account = Account::new(context.allowance);
    let extend = Box::new(|used| context.extend(used).boxed());
    let gateway = Gateway::new(&machine.upstreams, account.clone(), extend, context.log.clone());
    let attempt = Attempt { machine, context, granted, gateway };
    for agent in work.review.iter().map(|review| &review.agent).chain([&work.agent]) {
        attempt.check_model(agent)?;
    }
    let metered = Metered { outcome, account: &account };
    attempt.run(work, metered.outcome, merge).await
}

impl Attempt<'_> {
    /// Refuses before anything has started what the gateway would refuse at the first request.
    fn check_model(&self, agent: &Agent) -> Result<(), Failure> {
        let Some(provider) = agent::provider(&agent.program) else { return Ok(()) };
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
        let site = Site::open(machine, context, node.image.as_ref(), Content::work(&context.task)).await?;
        outcome.workspace.sandbox = Some(site.sandbox.isolation().clone());
        let mut found = Findings::default();
        let tree = self.work(&site, work, outcome, &mut found).await;
        site.close(context).await;
        let tree = tree?;
        if let Some(report) = &mut merge {
            context.stop.unless_raised(merge::look_again(machine, context, tree, report)).await??;
            found.merge = merge::findings(report);
        }

        if let Some(question) = outcome.handoff().and_then(|handoff| handoff.document.question.as_ref()) {
            context.log.note(format_args!("question: {question}"));
            return Ok(());
        }
        if gate::of_round(node, outcome, merge.as_deref()) != Some(Gate::Conflict) {
            found.check = self.check(tree, outcome).await?;
        }
        // With no review yet, this gate says that nothing else stands in the way.
        if let (Some(review), Some(Gate::ReviewFailed)) =
            (&work.review, gate::of_round(node, outcome, merge.as_deref()))
        {
            found.review = self.review((work, review), tree, outcome).await?;
        }
        outcome.workspace.gate = gate::of_round(node, outcome, merge.as_deref());
        if let Some(gate) = outcome.workspace.gate {
            context.log.note(format_args!("gate: {gate}"));
            if gate != Gate::Closed {
                let prompt = fix_prompt(gate, &context.task, work, outcome, &found);
                outcome.fix_prompt = Some(context.seal_fix_prompt(&prompt).await?);
            }
        }
        Ok(())
    }

    /// What the agent, its `setup` and its reviewer are given.
    async fn environment(&self, site: &Site) -> Result<(Env, Egress), Failure> {
        let Self { machine, context, granted, .. } = self;
        let mut env = command::environment(&context.task, &site.sandbox);
        env.extend(granted.secrets().map(|(name, value)| (name.to_owned(), value.to_owned())));
        let egress = network::open(machine, context, &site.sandbox, &context.task.node.network, &mut env).await?;
        Ok((env, egress))
    }

    async fn work(
        &self,
        site: &Site,
        work: &AgentWork,
        outcome: &mut AgentOutcome,
        found: &mut Findings,
    ) -> Result<Tree, Failure> {
        let Self { context, gateway, granted, .. } = self;
        let (sandbox, agent) = (&site.sandbox, &work.agent);
        let (env, _egress) = self.environment(site).await?;
        let timeout = context.stop.unless_raised(site.set_up(context, &env)).await??;
        let mission = context.stop.unless_raised(briefing::mission(context, sandbox, work)).await??;
        context.log.note(format_args!("agent {}", agent.name));
        let sitting = Sitting { context, gateway, sandbox, agent, is_review: false, mission, env, timeout };
        let ended = sitting.run(&mut outcome.session).await?;
        outcome.workspace.exit = command::status(&ended.exit);
        ended.result?;
        // With no role the gate asks for no handoff, and would close on one that may have said `fail`.
        if let (None, Some(why)) = (work.role, &ended.bad_handoff) {
            return Err(Failure::new(Code::AgentFailed, format!("the agent's handoff is not valid: {why}")));
        }
        found.handoff = ended.bad_handoff;
        context.stop.unless_raised(site.capture(&granted.hidden, &mut outcome.workspace)).await?
    }

    /// Runs the check, if there is one, and gives the end of its output.
    async fn check(&self, tree: Tree, outcome: &mut AgentOutcome) -> Result<String, Failure> {
        let Self { machine, context, .. } = self;
        let Some(verify) = &context.task.node.verify else { return Ok(String::new()) };
        let claim = outcome.handoff().and_then(|handoff| handoff.document.verify.as_ref());
        let (command, chooser) = match (&verify.run, claim) {
            (Some(command), _) => (command.clone(), Chooser::Plan),
            (None, Some(claim)) => (Command::Script(claim.command.clone()), Chooser::Agent),
            (None, None) => return Ok(String::new()),
        };
        let (before, result) =
            (context.log.size(), Content { tree, outputs: &outcome.workspace.outputs, kept: outcome.workspace.kept });
        let checked = check::run(machine, context, verify, (&command, chooser), result).await?;
        outcome.workspace.check = Some(checked.check);
        if let Err(failure) = checked.verdict {
            context.log.note(failure);
        }
        Ok(printed_since(context, before))
    }
}

/// The end of what the log has gained since it had the size `before`.
pub(super) fn printed_since(context: &Context, before: u64) -> String {
    context.log.since(before.max(context.log.size().saturating_sub(QUOTED_OUTPUT)))
}
