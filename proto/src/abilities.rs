//! What a worker can do, what an attempt requires, and the one comparison of the two.
//!
//! The coordinator routes by that comparison, and a worker repeats it before it starts anything.

mod hosts;
mod resources;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Code, Failure, Level, Step,
    effect::{check_repo, check_write},
    plan::{Action, Node, Program, Values, Work},
    text,
};

pub use self::{
    hosts::{BadHostRule, HostRule},
    resources::{Capacity, Resources},
};

/// The most bytes that a worker's [`Abilities`] may have as JSON.
pub const LARGEST_DECLARATION: usize = 256 << 10;

pub const ANTHROPIC_KEY: &str = "ANTHROPIC_API_KEY";
pub const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
pub const OAUTH_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
pub const OPENAI_KEY: &str = "OPENAI_API_KEY";

/// What a worker declares when it enrols. It holds names, and never a secret's value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Abilities {
    /// Which tasks the worker can read.
    pub level: Level,
    /// Whether a container engine answers, and the worker has a guest for it.
    pub engine: bool,
    /// The CPUs and memory that its nodes may ask for. It is absent until the engine has answered.
    pub capacity: Option<Capacity>,
    /// Whether a command with no image may run on the worker's host.
    pub host_commands: bool,
    /// Whether an agent with no image may run on the worker's host.
    pub host_agents: bool,
    pub secrets: BTreeSet<String>,
    /// The entries of `worker.network`.
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<HostRule>,
    pub connectors: BTreeSet<String>,
    /// The `targets` of each connector that may write.
    pub writes: BTreeMap<String, Vec<String>>,
    /// The `repos` of each connector that has several repositories.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub repos: BTreeMap<String, Vec<String>>,
    /// The connectors that lead to a forge.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub forges: BTreeSet<String>,
    /// The providers that the worker has a key for: `anthropic` and `openai`.
    pub models: BTreeSet<String>,
    /// Why the engine, a connector or a model key cannot be used, by the name of what is missing.
    pub faults: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ModelProvider {
    Anthropic,
    OpenAi,
}

/// One thing that an attempt cannot do without.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Requirement {
    HostCommands,
    HostAgents,
    Host(String),
    Secret(String),
    Model(ModelProvider),
    Connector(String),
    /// With no `repo`, the connector must have a single repository.
    Repo {
        connector: String,
        repo: Option<String>,
    },
    Forge(String),
    Write {
        connector: String,
        target: String,
    },
    /// `targets` are branches, so they do not bound comments.
    Comment(String),
    Engine,
    Cpus {
        millicpus: u64,
    },
    Memory {
        bytes: u64,
    },
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the names of the worker's secrets, hosts and connectors take {0} bytes, and the limit is {LARGEST_DECLARATION}; \
     share them out among several workers"
)]
pub struct DeclarationTooLarge(usize);

impl ModelProvider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
        }
    }

    /// The provider that a program cannot work without. A command may use either, or none.
    pub fn of(program: &Program) -> Option<Self> {
        match program {
            Program::ClaudeCode => Some(Self::Anthropic),
            Program::Codex => Some(Self::OpenAi),
            Program::Command { .. } => None,
        }
    }

    /// The variables that can hold the provider's key.
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &[ANTHROPIC_KEY, OAUTH_TOKEN, AUTH_TOKEN],
            Self::OpenAi => &[OPENAI_KEY],
        }
    }
}

/// All that an attempt at `node` requires, in the order in which a worker finds out. `step` is from its manifest.
pub fn requirements(node: &Node, step: Option<&Step>) -> Vec<Requirement> {
    let runs_own_work = match &node.work {
        Work::Read(read) => return vec![Requirement::Connector(read.connector.clone())],
        Work::Effect(effect) => {
            let mut required = repository(&effect.connector, effect.repo.as_ref());
            if effect.action.needs_forge() {
                required.insert(1, Requirement::Forge(effect.connector.clone()));
            }
            return required;
        }
        Work::Fetch(fetch) => return repository(&fetch.connector, fetch.repo.as_ref()),
        Work::Plan(_) => return Vec::new(),
        // A merge's first attempt only merges and checks. Its fixer runs in later rounds, if at all.
        Work::Merge(_) => matches!(step, Some(Step::Round(_))),
        Work::Baseline => node.setup.is_some(),
        Work::Run(_) | Work::Agent(_) => true,
    };
    let check = node.verify.as_ref();
    let work_image = runs_own_work.then_some(node.image.as_ref());
    let check_image = check.map(|check| check.image.as_ref().or(node.image.as_ref()));
    let mut images = work_image.into_iter().chain(check_image);

    let mut required = Vec::new();
    if images.clone().any(|image| image.is_none()) {
        required.push(if node.agent().is_some() { Requirement::HostAgents } else { Requirement::HostCommands });
    }
    let work_hosts = node.network.iter().filter(|_| runs_own_work);
    required.extend(work_hosts.chain(check.iter().flat_map(|check| &check.network)).cloned().map(Requirement::Host));
    if runs_own_work {
        required.extend(node.secrets.iter().cloned().map(Requirement::Secret));
        if let Some(work) = node.agent() {
            let agents = work.review.iter().map(|review| &review.agent).chain([&work.agent]);
            required.extend(agents.filter_map(|agent| ModelProvider::of(&agent.program)).map(Requirement::Model));
        }
    }
    if images.any(|image| image.is_some()) {
        required.push(Requirement::Engine);
        required.extend(node.millicpus.map(|millicpus| Requirement::Cpus { millicpus: millicpus.into() }));
        required.extend(node.memory_bytes.map(|bytes| Requirement::Memory { bytes }));
    }
    required
}

fn repository(connector: &str, repo: Option<&String>) -> Vec<Requirement> {
    let repo = Requirement::Repo { connector: connector.to_owned(), repo: repo.cloned() };
    vec![Requirement::Connector(connector.to_owned()), repo]
}

/// What an effect also requires until its write has begun. After that it only re-reads.
pub fn write_requirement(node: &Node, values: Values<'_>) -> Option<Requirement> {
    let effect = node.effect()?;
    let connector = effect.connector.clone();
    Some(match &effect.action {
        Action::Comment { .. } => Requirement::Comment(connector),
        action => Requirement::Write { connector, target: action.target().fill(values) },
    })
}

/// The names that a worker may hold a node's secret under. A setting from the environment arrives in lower case.
pub fn secret_spellings(name: &str) -> [String; 2] {
    [name.to_owned(), name.to_ascii_lowercase()]
}

impl Abilities {
    /// A worker of this release that has been granted nothing.
    pub fn none() -> Self {
        Self {
            level: Level::CURRENT,
            engine: false,
            capacity: None,
            host_commands: false,
            host_agents: false,
            secrets: BTreeSet::new(),
            hosts: Vec::new(),
            connectors: BTreeSet::new(),
            writes: BTreeMap::new(),
            repos: BTreeMap::new(),
            forges: BTreeSet::new(),
            models: BTreeSet::new(),
            faults: BTreeMap::new(),
        }
    }

    pub fn check_size(&self) -> Result<(), DeclarationTooLarge> {
        let size = crate::to_json(self).len();
        if size > LARGEST_DECLARATION { Err(DeclarationTooLarge(size)) } else { Ok(()) }
    }

    /// Records why the worker has no usable engine, or that it has one.
    pub fn set_engine_fault(&mut self, fault: Option<String>) {
        self.engine = fault.is_none();
        let name = Requirement::Engine.to_string();
        match fault {
            Some(fault) => self.faults.insert(name, fault),
            None => self.faults.remove(&name),
        };
    }

    /// Why the worker cannot meet a requirement, if it gave a reason.
    pub fn fault(&self, requirement: &Requirement) -> Option<&String> {
        self.faults.get(&requirement.to_string())
    }

    pub fn meets(&self, requirement: &Requirement) -> bool {
        match requirement {
            Requirement::HostCommands => self.host_commands,
            Requirement::HostAgents => self.host_agents,
            Requirement::Host(entry) => entry.parse::<HostRule>().is_ok_and(|rule| rule.is_within(&self.hosts)),
            Requirement::Secret(name) => secret_spellings(name).iter().any(|name| self.secrets.contains(name)),
            Requirement::Model(provider) => self.models.contains(provider.name()),
            Requirement::Connector(name) => self.connectors.contains(name),
            Requirement::Forge(name) => self.forges.contains(name),
            Requirement::Comment(name) => self.writes.contains_key(name),
            Requirement::Repo { .. } | Requirement::Write { .. } => self.check_bounds(requirement).is_ok(),
            Requirement::Engine => self.engine,
            Requirement::Cpus { millicpus } => self.capacity.is_none_or(|it| *millicpus <= it.per_node.millicpus),
            Requirement::Memory { bytes } => self.capacity.is_none_or(|it| *bytes <= it.per_node.memory_bytes),
        }
    }

    /// Holds a requirement against the `repos` and the `targets` of its connector.
    fn check_bounds(&self, requirement: &Requirement) -> Result<(), Failure> {
        match requirement {
            Requirement::Repo { connector, repo } => {
                check_repo(connector, self.repos.get(connector).map(Vec::as_slice), repo.as_deref())
            }
            Requirement::Write { connector, target } => {
                check_write(connector, self.writes.get(connector).map(Vec::as_slice), target)
            }
            _ => Ok(()),
        }
    }

    /// How a node fails on this worker for lack of `requirement`, and how to mend that.
    pub fn refusal(&self, requirement: &Requirement) -> Failure {
        if let Err(refusal) = self.check_bounds(requirement) {
            return refusal;
        }
        let code = match requirement {
            Requirement::Engine => Code::SandboxUnavailable,
            Requirement::Model(_) => Code::ModelAuth,
            _ => Code::NotGranted,
        };
        let cause = self.fault(requirement).cloned().or_else(|| self.cap_passed(requirement));
        Failure::new(code, text::line(&cause.unwrap_or_else(|| requirement.advice())))
    }

    /// Names the cap that a node's `cpus` or `memory` is above.
    fn cap_passed(&self, requirement: &Requirement) -> Option<String> {
        let Capacity { total, per_node } = self.capacity?;
        let (most, is_total, key) = match requirement {
            Requirement::Cpus { .. } => {
                (resources::cpus(per_node.millicpus), per_node.millicpus == total.millicpus, "cpus")
            }
            Requirement::Memory { .. } => {
                (resources::memory(per_node.memory_bytes), per_node.memory_bytes == total.memory_bytes, "memory_mib")
            }
            _ => return None,
        };
        let cap = match is_total {
            true => format!("this worker has {most} in all (its engine's, or worker.capacity.{key})"),
            false => format!("worker.limits.max_{key} caps a node at {most}"),
        };
        Some(format!("{}, as {cap}", requirement.advice()))
    }
}

impl Requirement {
    /// What a worker that lacks this says, with the way to mend it.
    pub fn advice(&self) -> String {
        match self {
            Self::HostCommands | Self::HostAgents => "the node has no `image`, and this worker does not run it on its \
                 host; give the node an `image`, or set worker.allow_host = true on the worker"
                .to_owned(),
            Self::Host(entry) => match entry.parse::<HostRule>() {
                Ok(_) => {
                    format!("the node asks for the host {entry}; the worker's operator can add it to `worker.network`")
                }
                Err(error) => error.to_string(),
            },
            Self::Secret(name) => {
                format!(
                    "this worker does not grant the secret {name}; add it to worker.secrets, and set {name} in the worker's environment"
                )
            }
            Self::Model(provider) => {
                format!(
                    "the worker has no key for this model: set {} in its environment",
                    provider.key_variables().join(" or ")
                )
            }
            Self::Connector(name) => format!(
                "this worker has no connector {name:?}; add [connectors.{name}] to its settings, or set the node's \
                 `pool` to one whose workers have it"
            ),
            Self::Repo { connector, .. } => format!("check `url` and `repos` in [connectors.{connector}]"),
            Self::Forge(name) => format!(
                "a pull request or a comment needs a connector of kind \"gitea\" or \"github\", and {name} is neither"
            ),
            Self::Comment(name) => format!("connector {name} may not write: its `allow_mutations` is off"),
            Self::Write { connector, .. } => {
                format!("check `allow_mutations` and `targets` in [connectors.{connector}]")
            }
            Self::Engine => "a node with an image needs Docker; start Docker, or set DOCKER_HOST".to_owned(),
            Self::Cpus { .. } => format!("there is no {self}; lower the node's `cpus`"),
            Self::Memory { .. } => format!("there is no {self}; lower the node's `memory`"),
        }
    }
}

/// The requirement's name, as a noun for "the worker lacks ...".
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostCommands | Self::HostAgents => f.write_str("worker.allow_host"),
            Self::Host(entry) => write!(f, "host {}", text::line(entry)),
            Self::Secret(name) => write!(f, "secret {}", text::line(name)),
            Self::Model(provider) => write!(f, "{} key", provider.name()),
            Self::Connector(name) => write!(f, "connector {}", text::line(name)),
            Self::Repo { connector, repo: Some(repo) } => {
                write!(f, "repository {repo:?} in connector {}", text::line(connector))
            }
            Self::Repo { connector, repo: None } => {
                write!(f, "single repository in connector {}", text::line(connector))
            }
            Self::Write { connector, target } => {
                write!(f, "right to write {target:?} through {}", text::line(connector))
            }
            Self::Forge(name) => write!(f, "forge in connector {}", text::line(name)),
            Self::Comment(name) => write!(f, "right to comment through {}", text::line(name)),
            Self::Engine => f.write_str("container engine"),
            Self::Cpus { millicpus } => write!(f, "room for {}", resources::cpus(*millicpus)),
            Self::Memory { bytes } => write!(f, "room for {}", resources::memory(*bytes)),
        }
    }
}
