//! Resolves what a node does: its command, agent, merge or reads.

use baton_proto::{
    NodeId,
    handoff::Artifact,
    plan::{Agent, AgentWork, Call, Fix, Merge, Program, Read, Review, Role, Template, Work},
    text::quoted,
};
use indexmap::IndexSet;
use serde_json::Value as Json;

use crate::{
    check_file::FileOr,
    decode::{Either, Positioned},
    diagnostic::Position,
    file::{NodeFile, ReadFile},
    graph::{NodeReference, ReferenceUse},
    kind::WrittenKind,
    limits::MAX_PROMPT_BYTES,
    preflight::ConnectorUse,
    resolver::Resolver,
    scalar::{Fillable, Word, unfilled},
    settings::command,
    yaml::{MapEntry, Shape, Value},
};

/// The task of the agent that fixes a merge. Each round adds what is wrong.
const MERGE_FIX_PROMPT: &str = "The workspace holds the merge of several changes, and it has a conflict or fails its check. Mend it, \
    and keep what each change was meant to do.";

impl Resolver<'_> {
    /// `None` means that an error was reported.
    pub fn work(
        &mut self,
        name: &NodeId,
        kind: WrittenKind,
        file: &NodeFile,
        links: &mut Vec<NodeReference>,
    ) -> Option<Work> {
        Some(match kind {
            WrittenKind::Run => Work::Run(file.run.as_ref().map(|run| command(run, run.at, self.report))?),
            WrittenKind::Agent => Work::Agent(Box::new(self.agent_work(file.agent.as_ref()?, file)?)),
            WrittenKind::Merge { .. } => Work::Merge(Box::new(self.merge(file, links)?)),
            WrittenKind::Read => Work::Read(Box::new(self.read(name, file.read.as_ref()?))),
            WrittenKind::Effect => Work::Effect(Box::new(self.effect(name, file.effect.as_ref()?, links)?)),
            WrittenKind::Plan => Work::Plan(Box::new(self.child_plan(file, links)?)),
        })
    }

    fn agent(&mut self, name: &Positioned<Word>) -> Option<Agent> {
        let Some(agent) = self.agents.get(&name.0) else {
            let message = format!("the agent `{}` is not among the plan's `agents`", name.0);
            self.report.unknown(name.at, message, &name.0, self.agents.keys().map(String::as_str));
            return None;
        };
        self.used_agents.insert(name.0.clone());
        agent.value.clone()
    }

    fn review(&mut self, file: &NodeFile) -> Option<Review> {
        let review = file.review.as_ref()?;
        let prompt = self.prompt(review.prompt.as_ref());
        Some(Review { agent: self.agent(&review.agent)?, prompt })
    }

    fn agent_work(&mut self, name: &Positioned<Word>, file: &NodeFile) -> Option<AgentWork> {
        let prompt = self.prompt(file.prompt.as_ref());
        let mut consumes = Vec::new();
        for file in file.consumes.iter().flat_map(|list| &list.0) {
            let artifact = Artifact {
                path: file.path.0.clone(),
                rev: file.rev.as_ref().map(|rev| rev.0.clone()),
                note: file.note.as_ref().map(|note| note.0.clone()),
            };
            for problem in artifact.validate().err().into_iter().flat_map(|problems| problems.0) {
                self.report.error(file.at, format!("`consumes`: {problem}"));
            }
            consumes.push(artifact);
        }
        let review = self.review(file);
        let agent = self.agent(name)?;
        let role = file.role.as_ref().map(|role| role.value);
        let is_in_file = matches!(file.prompt.as_deref(), Some(FileOr::File(_)));
        if prompt.0.trim().is_empty()
            && !is_in_file
            && role.is_none()
            && !matches!(agent.program, Program::Command { .. })
        {
            self.report.hinted(name.at, "the agent is told nothing to do", "give the node a `prompt`");
        }
        let fix = match file.fix.as_ref().map(|fix| (fix.at, &fix.0)) {
            None => {
                self.used_defaults.insert("fix");
                self.default_fix.unwrap_or(Fix::Ask)
            }
            Some((_, None)) => Fix::Ask,
            Some((_, Some(Either::Short(rule)))) => rule.0,
            Some((at, Some(Either::Long(_)))) => {
                self.report.hinted(at, "an agent node mends its own work", "write `fix: ask`, or a number of rounds");
                return None;
            }
        };
        let has_gates = self.version.has_gates();
        let mut work =
            AgentWork { role, consumes, review, fix_strays: has_gates, ..AgentWork::new(agent, prompt, fix) };
        work.require_verdict = has_gates && role == Some(Role::Verify);
        work.require_change = file.allow_no_change.as_ref().map_or(has_gates && work.changes_code(), |allow| !allow.0);
        if let Some(allow) = file.allow_no_change.as_ref().filter(|_| role.is_some() && !work.changes_code()) {
            self.report.hinted(
                allow.at,
                "`allow_no_change` means nothing for a role that changes no file",
                "remove it",
            );
        }
        Some(work)
    }

    fn merge(&mut self, file: &NodeFile, links: &mut Vec<NodeReference>) -> Option<Merge> {
        let list = file.merge.as_ref()?;
        let mut nodes = IndexSet::new();
        if list.0.is_empty() {
            self.report.error(list.at, "`merge` is empty");
        }
        for node in &list.0 {
            if !nodes.insert(node.value.clone()) {
                self.report.error(node.at, format!("`merge` has `{}` twice", node.value));
            }
            links.push(NodeReference { at: node.at, to: node.value.clone(), purpose: ReferenceUse::Merged });
        }
        let fix = match file.fix.as_ref().and_then(|fix| Some((fix.at, fix.0.as_ref()?))) {
            None => None,
            Some((_, Either::Long(fix))) => {
                if fix.rounds.0 == 0 {
                    self.report.hinted(
                        fix.rounds.at,
                        "with no round the agent never runs",
                        "give it one, or remove `fix`",
                    );
                }
                let agent = self.agent(&fix.agent)?;
                let fix = Fix::Rounds(fix.rounds.0);
                Some(AgentWork {
                    role: Some(Role::Fix),
                    review: self.review(file),
                    fix_strays: self.version.has_gates(),
                    ..AgentWork::new(agent, MERGE_FIX_PROMPT.into(), fix)
                })
            }
            Some((at, Either::Short(_))) => {
                self.report.hinted(at, "a merge has no agent of its own", "write `fix: {agent: NAME, rounds: N}`");
                return None;
            }
        };
        Some(Merge {
            nodes: nodes.into_iter().collect(),
            refuse_dropped: self.version.has_gates() && fix.is_some(),
            fix,
            max_failures: file.max_failures.as_ref().map_or(0, |tolerance| tolerance.0),
            member_writes: None,
        })
    }

    fn read(&mut self, name: &NodeId, file: &ReadFile) -> Read {
        let connector = self.connector(name, &file.connector, None);
        if file.calls.0.is_empty() {
            self.report.error(file.calls.at, "`calls` is empty");
        }
        let calls = file.calls.0.iter().map(|(id, call)| {
            let args = match call.args.as_ref().map(|args| &args.0.shape) {
                Some(Shape::Map(entries)) => self.object(entries),
                _ => serde_json::Map::new(),
            };
            (id.0.clone(), Call { tool: call.tool.0.clone(), args })
        });
        Read { connector: connector.unwrap_or_default(), calls: calls.collect() }
    }

    /// The connector's name, if it is known. Only then can a preflight look for it.
    pub fn connector(
        &mut self,
        node: &NodeId,
        file: &Positioned<Fillable<Word>>,
        target_at: Option<Position>,
    ) -> Option<String> {
        let name = self.params.value("connector", file, self.report)?;
        self.connector_uses.push(ConnectorUse { node: node.clone(), at: file.at, target_at });
        Some(name.0)
    }

    fn object(&mut self, entries: &[MapEntry]) -> serde_json::Map<String, Json> {
        let members = entries.iter().map(|MapEntry { at, key, value }| {
            if let Err(why) = unfilled(key) {
                self.report.error(*at, why.to_string());
            }
            (key.to_string(), self.json(value))
        });
        members.collect()
    }

    /// Only what JSON spells as a number or a boolean is one, so `007` and `no` stay text.
    fn json(&mut self, value: &Value) -> Json {
        match &value.shape {
            Shape::Empty | Shape::Null => Json::Null,
            Shape::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Shape::Map(entries) => self.object(entries).into(),
            Shape::Scalar { text, plain } => match plain.then(|| serde_json::from_str(text)) {
                Some(Ok(Json::Number(number))) if number.is_f64() && !text.contains(['.', 'e', 'E']) => {
                    self.report.hinted(value.at, format!("{} would lose digits", quoted(text)), "put it in quotes");
                    Json::Null
                }
                Some(Ok(typed @ (Json::Bool(_) | Json::Number(_)))) => typed,
                _ => {
                    let template = Template::from(&**text);
                    self.params.check(&template, value.at, MAX_PROMPT_BYTES, self.report);
                    template.0.into()
                }
            },
        }
    }
}
