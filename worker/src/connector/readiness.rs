//! Finds out whether a connector can read and write, without writing.

use baton_proto::Failure;
use serde::Serialize;

use super::{datahub::Catalogue, git::GitRemote, registry::Connector, session::ToolServer, settings::ConnectorKind};

#[derive(Debug, Clone, Serialize)]
pub struct Readiness {
    pub kind: ConnectorKind,
    pub fixture: bool,
    pub read_ready: bool,
    pub write_ready: bool,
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
        let ProbedAccess { read, mut write, tools } = self.probe().await.unwrap_or_else(|failure| ProbedAccess {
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
            allow_mutations,
            read: format!("{label}{}", read.detail),
            write: format!("{label}{}", write.detail),
            tools,
        }
    }

    async fn probe(&self) -> Result<ProbedAccess, Failure> {
        if let Some(catalogue) = &self.capabilities.catalogue {
            probe_catalogue(catalogue).await
        } else if let Some(remote) = &self.capabilities.remote {
            probe_remote(remote).await
        } else {
            probe_tools(self.tools()?, self.kind).await
        }
    }
}

async fn probe_remote(remote: &GitRemote) -> Result<ProbedAccess, Failure> {
    let count = remote.open()?.refs().await?.len();
    Ok(ProbedAccess {
        read: ready(format!("the remote lists {count} refs")),
        write: ready("pushes are allowed here; only a push shows whether the remote takes it"),
        tools: Vec::new(),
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
