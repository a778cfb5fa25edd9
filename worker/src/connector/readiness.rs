//! Finds out whether a connector can read and write, without writing.

use baton_proto::Failure;
use futures::{StreamExt as _, stream};
use serde::Serialize;

use super::{
    datahub::Catalogue,
    failure::connector_failed,
    forge::{self, Forge, ForgeAccess},
    registry::Connector,
    repositories::GitHost,
    session::ToolServer,
    settings::ConnectorKind,
};

const REPOS_AT_ONCE: usize = 8;

#[derive(Debug, Clone, Serialize)]
pub struct Readiness {
    pub kind: ConnectorKind,
    pub fixture: bool,
    pub read_ready: bool,
    pub write_ready: bool,
    /// Nothing could be tried, as the settings name no whole repository. So the connector may yet work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub untried: bool,
    /// The operator means the connector to write.
    pub allow_mutations: bool,
    /// What the connector can read, or what it lacks.
    pub read: String,
    pub write: String,
    pub tools: Vec<String>,
}

/// Whether reading or writing works, with the words that say how, or why not.
struct Ability {
    ready: bool,
    detail: String,
}

fn ready(detail: impl Into<String>) -> Ability {
    Ability { ready: true, detail: detail.into() }
}

fn not_ready(detail: impl ToString) -> Ability {
    Ability { ready: false, detail: detail.to_string() }
}

struct ProbedAccess {
    read: Ability,
    write: Ability,
    tools: Vec<String>,
}

impl Connector {
    pub async fn readiness(&self) -> Readiness {
        let probed = self.probe().await;
        let untried = self.capabilities.git.is_some() && probed.as_ref().is_ok_and(|probed| !probed.read.ready);
        let ProbedAccess { read, mut write, tools } = probed.unwrap_or_else(|failure| ProbedAccess {
            read: not_ready(failure),
            write: not_ready("the connector cannot be reached"),
            tools: Vec::new(),
        });
        let allow_mutations = self.policy().allow_mutations;
        if write.ready && !allow_mutations {
            write = not_ready("`allow_mutations` is off");
        }
        let label = if self.is_fixture() { "FIXTURE: " } else { "" };
        Readiness {
            kind: self.kind,
            fixture: self.is_fixture(),
            read_ready: read.ready,
            write_ready: write.ready,
            untried,
            allow_mutations,
            read: format!("{label}{}", read.detail),
            write: format!("{label}{}", write.detail),
            tools,
        }
    }

    async fn probe(&self) -> Result<ProbedAccess, Failure> {
        if let Some(catalogue) = &self.capabilities.catalogue {
            probe_catalogue(catalogue).await
        } else if let (Some(forge), Some(host)) = (&self.capabilities.forge, &self.capabilities.git) {
            probe_forge(forge, host, &self.policy().targets).await
        } else if let Some(host) = &self.capabilities.git {
            probe_git(host).await
        } else {
            probe_tools(self.tools()?, self.kind).await
        }
    }
}

async fn probe_git(host: &GitHost) -> Result<ProbedAccess, Failure> {
    let read = match host.repositories.patterns() {
        None => ready(format!("the remote lists {} refs", count_refs(host, None).await?)),
        Some(patterns) => probe_repos(host, patterns).await?,
    };
    let write = match read.ready {
        true => ready("pushes are allowed here; only a push shows whether the remote takes it"),
        false => not_ready("no repository was tried"),
    };
    Ok(ProbedAccess { read, write, tools: Vec::new() })
}

/// A connector with no `targets` only comments, and so need not be able to push.
async fn probe_forge(forge: &Forge, host: &GitHost, targets: &[String]) -> Result<ProbedAccess, Failure> {
    let ForgeAccess { login, cannot_push, cannot_comment } = forge.access().await?;
    let mut read = probe_repos(host, host.repositories.patterns().unwrap_or_default()).await?;
    read.detail = format!("signed in as {}; {}", baton_proto::text::line(&login), read.detail);
    let mut obstacles = cannot_comment;
    obstacles.extend(cannot_push.into_iter().filter(|_| !targets.is_empty()));
    obstacles.sort();
    obstacles.dedup();
    let write = if !read.ready {
        not_ready("no repository was tried")
    } else if !obstacles.is_empty() {
        not_ready(baton_proto::text::some_of(obstacles.iter().map(|why| baton_proto::text::line(why))))
    } else if targets.is_empty() {
        ready("only a comment shows whether the token may write one; it only comments, as it has no `targets`")
    } else {
        ready(
            "the token may push; only a write shows whether a branch's rules allow it, and whether the token may comment",
        )
    };
    Ok(ProbedAccess { read, write, tools: forge::TOOLS.map(str::to_owned).into() })
}

async fn count_refs(host: &GitHost, repo: Option<&str>) -> Result<usize, Failure> {
    Ok(host.remote(repo)?.open().await?.refs().await?.len())
}

/// Tries each of the `repos` that is a whole name. Git cannot ask a server which repositories it has.
async fn probe_repos(host: &GitHost, patterns: &[String]) -> Result<Ability, Failure> {
    host.credentials.load()?;
    if let Some(folder) = host.repositories.folder().filter(|folder| !folder.is_dir()) {
        return Err(connector_failed(&host.connector, format!("there is no folder {}", folder.display())));
    }
    let (untried, names): (Vec<_>, Vec<_>) = patterns.iter().map(String::as_str).partition(|it| it.contains('*'));
    let probes: Vec<_> = names.iter().map(|name| count_refs(host, Some(name))).collect();
    let mut probes = stream::iter(probes).buffered(REPOS_AT_ONCE).zip(stream::iter(&names));
    while let Some((listed, name)) = probes.next().await {
        listed.map_err(|failure| Failure::new(failure.code, format!("{name}: {}", failure.message)))?;
    }
    let list = |names: &[&str]| baton_proto::text::some_of(names.iter().map(|name| (*name).to_owned()));
    Ok(match (names.is_empty(), untried.is_empty()) {
        (true, _) => not_ready(format!("no repository was tried, as `repos` has only patterns: {}", list(&untried))),
        (false, true) => ready(format!("these answer: {}", list(&names))),
        (false, false) => ready(format!("these answer: {}; not tried: {}", list(&names), list(&untried))),
    })
}

async fn probe_tools(server: &ToolServer, kind: ConnectorKind) -> Result<ProbedAccess, Failure> {
    let mut session = server.open().await?;
    let tools = session.tools().await?;
    session.close().await;
    let read = match &tools.readers()[..] {
        [] => not_ready("no tool is marked read-only; list them in `read_tools`"),
        readers => ready(format!("read tools: {}", readers.join(", "))),
    };
    Ok(ProbedAccess { read, write: not_ready(format!("kind \"{kind}\" only reads")), tools: tools.names() })
}

async fn probe_catalogue(catalogue: &Catalogue) -> Result<ProbedAccess, Failure> {
    let mut session = catalogue.open().await?;
    let tools = session.tools().await?;
    let read = match session.check_reads(&tools).await {
        Ok(()) => ready(format!("read tools: {}", tools.readers().join(", "))),
        Err(why) => not_ready(why),
    };
    session.close().await;
    let write = match Catalogue::describe_writes(&tools) {
        Err(why) => not_ready(why),
        Ok(_) if !read.ready => not_ready("a write needs reading to work"),
        Ok(detail) => ready(detail),
    };
    Ok(ProbedAccess { read, write, tools: tools.names() })
}
