//! One run of an agent's program in a sandbox, with the gateway and the handoff tool beside it.

use std::{convert::Infallible, time::Duration};

use baton_proto::{
    Code, Failure, Isolation, Nonce, SealedHandoff, Session,
    abilities::{ModelProvider, OAUTH_TOKEN},
    plan::{Agent, Program},
    text, to_json,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    configuration,
    handoff::{self, HandoffReceiver},
    invocation::Invocation,
};
use crate::{
    agent::{self, Assignment, HandoffTool, JudgeFolder, Launch, LaunchOptions, ProgramFailure, Transcript},
    attempt::{
        AttemptContext,
        command::{CommandPhase, Env},
        item_file,
    },
    gateway::{Gateway, TurnLimit},
    sandbox::{Area, Exec, ProcessEvent, ProcessExit, Sandbox},
    workspace::Secrets,
};

const MISSION: &str = "mission.md";

pub(super) struct AgentSession<'a, 'g> {
    pub context: &'a AttemptContext,
    pub gateway: &'a Gateway<'g>,
    pub sandbox: &'a Sandbox,
    pub secrets: &'a Secrets,
    pub agent: &'a Agent,
    pub assignment: Assignment,
    pub mission: String,
    pub env: Env,
    pub timeout: Duration,
}

/// How a program ended by itself, or at a limit of its sandbox.
pub(super) struct SessionEnd {
    pub exit: ProcessExit,
    /// Whether the program did its work, by its own account.
    pub result: Result<(), Failure>,
    /// What was wrong with a handoff that it gave.
    pub bad_handoff: Option<String>,
}

impl AgentSession<'_, '_> {
    /// Runs the program, and fails if the attempt cannot go on. Even then, `sealed` has the mission and the transcript
    /// so far.
    #[tracing::instrument(name = "invoke_agent", skip_all, fields(gen_ai.agent.name = %self.agent.name))]
    pub async fn run(self, sealed: &mut Option<Box<Session>>) -> Result<SessionEnd, Failure> {
        let invocation = Invocation::begin(self.agent, self.gateway.account.clone());
        let ended = self.run_and_seal(sealed).await;
        if let Err(failure) | Ok(SessionEnd { result: Err(failure), .. }) = &ended {
            invocation.fail(failure.code);
        }
        ended
    }

    async fn run_and_seal(self, sealed: &mut Option<Box<Session>>) -> Result<SessionEnd, Failure> {
        let Self { context, gateway, sandbox, secrets, agent, assignment, .. } = self;
        let mission = context.stop.unless_raised(context.store(context.log.mask(&self.mission))).await??;
        let mut transcript = Transcript::new(&agent.program, &context.log);
        let mut handoffs = HandoffReceiver { sandbox, log: &context.log, secrets, assignment, submitted: None };
        // Claude Code counts its turns itself.
        let turns = TurnLimit::new(agent.max_turns.filter(|_| agent.program != Program::ClaudeCode));
        let mut fault = None;
        let exit = self.run_program(&mut transcript, &mut handoffs, &turns, &mut fault);
        let exit = context.stop.unless_raised(exit).await;
        let is_out_of_turns = turns.exceeded.is_cancelled() || transcript.is_out_of_turns();
        let fault = fault.or(agent.max_turns.filter(|_| is_out_of_turns).map(ProgramFailure::OutOfTurns));
        let (printed, result) = transcript.finish();
        let transcript = context.store(printed).await?;
        let session = sealed.insert(Session { mission, transcript, handoff: None }.into());
        let exit = exit??;
        // A program may ignore the gateway's last refusal, and exit before it is stopped.
        if let Some(halt) = gateway.account.halt() {
            return Err(halt.failure.clone());
        }
        let result = match fault {
            Some(fault) => Err(self.failure(&fault.to_string())),
            None => self.judge(&exit, result),
        };
        if result.is_err() {
            context.stop.unless_raised(configuration::show_server_errors(context, sandbox, agent)).await?;
        }
        // A program that gave up on an overloaded provider is not at fault.
        if let (Some(refusal), Err(failure @ Failure { code: Code::AgentFailed, .. })) =
            (gateway.account.take_overload(), &result)
        {
            return Err(Failure::new(Code::RateLimited, format!("{refusal}; then {}", failure.message)));
        }
        let mut bad_handoff = None;
        if result.is_ok() {
            match context.stop.unless_raised(handoffs.close()).await?? {
                Some(Ok(document)) => {
                    context.log.note(format_args!("handoff: {}", document.summary));
                    session.handoff = Some(SealedHandoff { blob: context.store(to_json(&document)).await?, document });
                }
                Some(Err(why)) => {
                    context.log.note(format_args!("the handoff is not valid: {why}"));
                    bad_handoff = Some(why.to_string());
                }
                None => {}
            }
        }
        Ok(SessionEnd { exit, result, bad_handoff })
    }

    /// Runs the program and serves its requests. Once this returns or is dropped, the program is killed and all its
    /// requests are charged. `fault` gets the reason if the program is stopped for what it says at its start.
    async fn run_program(
        &self,
        transcript: &mut Transcript,
        handoffs: &mut HandoffReceiver<'_>,
        turns: &TurnLimit,
        fault: &mut Option<ProgramFailure>,
    ) -> Result<ProcessExit, Failure> {
        let Self { context, gateway, sandbox, agent, .. } = self;
        let mut judge = None;
        if self.assignment != Assignment::Work && ModelProvider::of(&agent.program).is_some() {
            let name = format!("judge-{}", Nonce(baton_backends::random()).hex());
            configuration::put_home_in(context, sandbox, agent, Area::Run, &format!("{name}/")).await?;
            judge = Some(JudgeFolder(format!("{}/{name}", sandbox.path(Area::Run))));
        }
        let (models, tools) = tokio::try_join!(sandbox.listen(), sandbox.listen())?;
        let (tool, submissions) = HandoffTool::new();
        let address = format!("http://127.0.0.1:{}", models.port());
        let launch = self.launch(&address, &tool.url(tools.port()), judge.as_ref());
        let mut put = sandbox.put(Area::Run)?;
        put.bytes(MISSION.as_bytes(), 0o644, self.mission.as_bytes()).await?;
        for (name, content) in &launch.files {
            put.bytes(name.as_bytes(), 0o600, content.as_bytes()).await?;
        }
        put.finish().await?;
        let mut exec = self.exec(launch);
        if agent.program.reads_record() {
            item_file::give(context, sandbox, &mut exec.env).await?;
        }
        let stopped = exec.cancel.clone();
        let mut process = sandbox.exec(exec).await?;
        let mut errors = context.log.stream();
        let read = async {
            loop {
                match process.next().await? {
                    ProcessEvent::Stdout(bytes) => {
                        transcript.write(&bytes);
                        if let Some(lack) = transcript.startup_fault(agent) {
                            *fault = Some(lack);
                            stopped.cancel();
                        }
                    }
                    ProcessEvent::Stderr(bytes) => errors.write(&bytes),
                    ProcessEvent::Exit(ProcessExit::Cancelled) if stopped.is_cancelled() => {
                        return Ok(ProcessExit::TimedOut);
                    }
                    ProcessEvent::Exit(exit) => return Ok(exit),
                }
            }
        };
        tokio::select! {
            exit = read => exit,
            never = self.stop_at_limit(&stopped, turns) => match never {},
            halt = gateway.account.halted() => Err(halt.failure.clone()),
            failure = handoffs.serve(submissions) => Err(failure),
            lost = models.serve(|connection| gateway.serve(connection, turns)) => Err(lost.into()),
            lost = tools.serve(|connection| tool.serve(connection)) => Err(lost.into()),
        }
    }

    /// Stops the program at its timeout, or after its last turn. Time in which its requests wait for an overloaded
    /// provider does not count.
    async fn stop_at_limit(&self, program: &CancellationToken, turns: &TurnLimit) -> Infallible {
        let account = &self.gateway.account;
        let began = Instant::now();
        let waited_before = account.waited();
        let deadline = || began + self.timeout + (account.waited() - waited_before);
        while Instant::now() < deadline() && !turns.exceeded.is_cancelled() {
            turns.exceeded.run_until_cancelled(tokio::time::sleep_until(deadline())).await;
        }
        program.cancel();
        std::future::pending().await
    }

    fn launch(&self, gateway: &str, mcp: &str, judge: Option<&JudgeFolder>) -> Launch {
        let anthropic = || self.gateway.upstreams.key_name(ModelProvider::Anthropic);
        let options = LaunchOptions {
            agent: self.agent,
            gateway,
            mcp,
            key: self.gateway.placeholder(),
            workspace: self.sandbox.path(Area::Workspace),
            home: self.sandbox.path(Area::Home),
            scratch: self.sandbox.path(Area::Run),
            variables: self.env.iter().map(|(name, _)| name.as_str()).collect(),
            has_oauth_token: anthropic() == Some(OAUTH_TOKEN),
            longest_silence: self.gateway.upstreams.longest_silence(),
            judge,
            is_confined: *self.sandbox.isolation() != Isolation::None,
        };
        agent::launch(&options, &self.mission)
    }

    fn exec(&self, launch: Launch) -> Exec {
        for (name, _) in launch.env.iter().filter(|(name, _)| self.env.iter().any(|(given, _)| given == name)) {
            self.context.log.note(format_args!("the agent gets Baton's own {name}, and not the node's"));
        }
        let run = self.sandbox.path(Area::Run);
        let files = [("BATON_MISSION", MISSION), ("BATON_HANDOFF", handoff::FILE)];
        let files = files.map(|(name, file)| (name.to_owned(), format!("{run}/{file}")));
        // An image may name a proxy of its own, which programs would use even for the gateway.
        let direct = ["no_proxy", "NO_PROXY"].map(|name| (name.to_owned(), "localhost,127.0.0.1,::1".to_owned()));
        Exec {
            env: direct.into_iter().chain(self.env.clone()).chain(launch.env).chain(files).collect(),
            stdin: launch.stdin.into_bytes(),
            merge_output: matches!(self.agent.program, Program::Command { .. }),
            // This is only the last resort: `stop_at_limit` keeps the node's timeout.
            ..Exec::new(launch.command, self.timeout + self.gateway.upstreams.overload_wait())
        }
    }

    fn failure(&self, what: &str) -> Failure {
        Failure::new(Code::AgentFailed, format!("agent {} {what}", text::line(&self.agent.name)))
    }

    fn judge(&self, exit: &ProcessExit, result: Option<Result<(), ProgramFailure>>) -> Result<(), Failure> {
        let failed = |what: &str| Err(self.failure(what));
        match (exit, result) {
            (ProcessExit::NotStarted(why), _) => {
                failed(&format!("could not be started: {why}; install it in the node's image"))
            }
            (ProcessExit::Code(_), Some(Err(what))) => failed(&what.to_string()),
            (ProcessExit::Code(0), None) => failed("exited with 0, but reported no result; the log has its output"),
            (exit, _) => CommandPhase::Agent.judge(exit, self.context.timeout()),
        }
    }
}
