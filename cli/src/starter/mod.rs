//! The plan that `baton init` writes for a project: cached dependencies, an agent, and a check with a report.

mod go;
mod node;
mod project;
mod python;
mod recipe;
mod rust;

use std::path::Path;

use baton_proto::to_json;
use clap::ValueEnum;
use serde::Serialize;

pub use self::project::Project;
use self::recipe::Recipe;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    Rust,
    Go,
    Node,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::Rust => "Rust",
            Self::Go => "Go",
            Self::Node => "Node",
        }
    }

    /// A project has one of these files.
    pub fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"],
            Self::Rust => &["Cargo.toml"],
            Self::Go => &["go.mod"],
            Self::Node => &["package.json"],
        }
    }

    /// The likeliest comes first: many projects have a `package.json` only for their tools.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let is_there = |language: &Self| language.marks().iter().any(|file| folder.join(file).is_file());
        Self::value_variants().iter().copied().filter(is_there).collect()
    }
}

pub struct Starter {
    pub plan: String,
    /// What a person must do before the plan can run.
    pub fill_in: Vec<String>,
}

impl Starter {
    pub fn new(language: Language, project: &Project) -> Self {
        let recipe = match language {
            Language::Python => python::recipe(project),
            Language::Rust => rust::recipe(project),
            Language::Go => go::recipe(project),
            Language::Node => node::recipe(project),
        };
        let image = format!("baton-agent-{}", language.name().to_lowercase());
        let mut fill_in = vec![
            format!(
                "`image` needs {} and Claude Code. Name yours, or in Baton's repository run: docker build -t {image} \
                 --build-arg TOOLCHAIN={} - < deploy/agent.Dockerfile",
                language.name(),
                recipe.toolchain
            ),
            format!("Let the worker reach the registry: export BATON_WORKER__NETWORK={}", recipe.hosts.join(",")),
            "Give the worker a key: export ANTHROPIC_API_KEY=KEY".to_owned(),
        ];
        fill_in.extend(recipe.fill_in.iter().cloned());
        Self { plan: plan(&recipe, &image, &fill_in), fill_in }
    }
}

fn plan(recipe: &Recipe, image: &str, fill_in: &[String]) -> String {
    let Recipe { paths, keep, hosts, install, env, check, report, .. } = recipe;
    let fill_in: String = fill_in.iter().map(|step| format!("# - {step}\n")).collect();
    let [paths, keep] = [paths, keep].map(|list| flow(list));
    let hosts = hosts.join(", ");
    let [install, check] = [(install, 6), (check, 8)].map(|(script, depth)| indented(script.trim_end(), depth));
    let env: String = env.iter().map(|(name, value)| format!("    {name}: {}\n", to_json(value))).collect();
    format!(
        r#"# Fill in:
{fill_in}# Then: baton run --param task='What to change'
version: 2
source: .

params:
  task: null

defaults:
  image: {image}
  env:
{env}
agents:
  coder: {{kind: claude-code, max_turns: 100}}

nodes:
  # It sees only these paths. Later runs reuse what it kept, until one of them changes.
  deps:
    cache: {{paths: {paths}, for: 7d}}
    keep: {keep}
    network: [{hosts}]
    run: |
{install}

  change:
    agent: coder
    role: implement
    prompt: "{{{{ params.task }}}}"
    restore: [deps]
    budget: {{usd: 10}}
    fix: 2
    # Baton runs this before and after the change. A test that fails, or is deleted or skipped, sends the work back.
    verify:
      run: |
{check}
      report: {report}
"#
    )
}

/// A list on one line. A path that is not plainly a word is quoted.
fn flow(paths: &[String]) -> String {
    let is_plain = |path: &str| {
        path.contains(['.', '_', '/']) && path.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
    };
    let items: Vec<_> = paths.iter().map(|path| if is_plain(path) { path.clone() } else { to_json(path) }).collect();
    format!("[{}]", items.join(", "))
}

fn indented(script: &str, depth: usize) -> String {
    script.lines().map(|line| format!("{:depth$}{line}", "")).collect::<Vec<_>>().join("\n")
}
