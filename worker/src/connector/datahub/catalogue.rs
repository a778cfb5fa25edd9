//! A catalogue behind the tools of DataHub's server, and a session that looks up its entities.

use baton_proto::Failure;
use serde_json::{Value, json};

use super::{
    description::Description,
    limit::DescriptionLimit,
    server::{APPEND_TOOL, DOCUMENT_TOOL, HOW_TO_WRITE, LOOKUP_TOOL, READ_TOOLS, arguments},
};
use crate::connector::{
    mcp::ToolList,
    session::{ToolServer, ToolSession},
};

#[derive(Clone)]
pub(crate) struct Catalogue {
    pub(in crate::connector) server: ToolServer,
    pub(in crate::connector) limit: DescriptionLimit,
}

pub(in crate::connector) struct CatalogueSession<'a> {
    pub(super) session: ToolSession<'a>,
    pub(super) catalogue: &'a Catalogue,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::connector) enum CatalogueNotReady {
    #[error("it lacks the read tools {}", .0.join(", "))]
    ReadTools(Vec<&'static str>),
    #[error("it lacks {APPEND_TOOL}: {HOW_TO_WRITE}")]
    AppendTool,
    #[error("{0}")]
    Search(Failure),
}

impl Catalogue {
    pub(in crate::connector) async fn open(&self) -> Result<CatalogueSession<'_>, Failure> {
        Ok(CatalogueSession { session: self.server.open().await?, catalogue: self })
    }

    /// Says how a server with these tools would write a note and its record.
    pub(in crate::connector) fn describe_writes(tools: &ToolList) -> Result<String, CatalogueNotReady> {
        match (tools.has(APPEND_TOOL), tools.has(DOCUMENT_TOOL)) {
            (false, _) => Err(CatalogueNotReady::AppendTool),
            (true, true) => Ok(format!("{APPEND_TOOL}; records go to {DOCUMENT_TOOL}")),
            (true, false) => Ok(format!("{APPEND_TOOL}; it lacks {DOCUMENT_TOOL}, so records go into the append")),
        }
    }
}

impl CatalogueSession<'_> {
    pub async fn tools(&mut self) -> Result<ToolList, Failure> {
        self.session.tools().await
    }

    pub async fn check_reads(&mut self, tools: &ToolList) -> Result<(), CatalogueNotReady> {
        let readers = tools.readers();
        let lacking: Vec<_> = READ_TOOLS.into_iter().filter(|name| !readers.contains(name)).collect();
        if !lacking.is_empty() {
            return Err(CatalogueNotReady::ReadTools(lacking));
        }
        // The server lists its tools even when DataHub is down or refuses its token.
        self.session.call("search", arguments(json!({"query": "*"}))).await.map(drop).map_err(CatalogueNotReady::Search)
    }

    pub(super) async fn entity(&mut self, urn: &str) -> Result<Value, Failure> {
        let entity = self.session.call(LOOKUP_TOOL, arguments(json!({"urns": urn}))).await?.value;
        match entity["urn"] == urn {
            true => Ok(entity),
            false => Err(self.session.failure(format!("{LOOKUP_TOOL} gave something other than {urn:?}"))),
        }
    }

    pub(super) async fn description(&mut self, urn: &str) -> Result<Description, Failure> {
        let entity = self.entity(urn).await?;
        Description::of(urn, &entity, self.catalogue.limit)
    }

    pub async fn close(self) {
        self.session.close().await;
    }
}
