//! Saves, finds and reads the documents that hold continuity records.

use baton_proto::{
    Failure, RunId,
    effect::{WriteCall, document_title},
};
use serde_json::{Value, json};

use super::{
    catalogue::CatalogueSession,
    server::{DOCUMENT_TOOL, arguments, list},
};

const MAX_DOCUMENTS: usize = 50;

impl CatalogueSession<'_> {
    /// The URN and whole text of each document whose title says that it holds a record of `run` about `target`.
    pub(super) async fn documents(&mut self, target: &str, run: &RunId) -> Result<Vec<(String, String)>, Failure> {
        let title = document_title(run, None);
        let titled = |document: &Value| {
            let ours = document["info"]["title"].as_str().is_some_and(|name| name.starts_with(&title));
            document["urn"].as_str().filter(|_| ours).map(str::to_owned)
        };
        let related = self.entity(target).await?["relatedDocuments"].take();
        let mut urns: Vec<String> = list(&related["documents"]).iter().filter_map(titled).collect();
        // An entity lists only ten of its documents, and none if the server failed to fetch them.
        let all_listed = related["total"].as_u64() == Some(list(&related["documents"]).len() as u64);
        if (urns.is_empty() || !all_listed) && !self.catalogue.server.is_fixture() {
            let query = arguments(json!({"query": format!("\"{run}\""), "num_results": MAX_DOCUMENTS}));
            match self.session.call("search_documents", query).await {
                Ok(found) => {
                    urns.extend(list(&found.value["searchResults"]).iter().filter_map(|hit| titled(&hit["entity"])))
                }
                // The search may fail if the entity's own list is whole, or if the catalogue keeps no documents.
                Err(_) if all_listed || !self.tools().await?.has(DOCUMENT_TOOL) => {}
                Err(failure) => return Err(failure),
            }
        }
        urns.sort();
        urns.dedup();
        let mut documents = Vec::new();
        for urn in urns {
            let text = self.document(&urn).await?;
            documents.push((urn, text));
        }
        Ok(documents)
    }

    pub(super) async fn document(&mut self, urn: &str) -> Result<String, Failure> {
        // Only DataHub Cloud gives a document's text with the entity, and cuts it. A match of `.+` is the whole text.
        let everything = json!({"urns": [urn], "pattern": "(?s).+", "context_chars": 0, "max_matches_per_doc": 1});
        let failure = match self.session.call("grep_documents", arguments(everything)).await {
            Ok(reply) => match reply.value["results"][0]["matches"][0]["excerpt"].as_str() {
                Some(text) if reply.value["results"][0]["urn"] == urn => return Ok(text.to_owned()),
                _ => self.session.failure(format!("the document {urn:?} is missing or empty")),
            },
            Err(failure) => failure,
        };
        let contents = self.entity(urn).await.unwrap_or_default()["info"]["contents"].take();
        contents["text"].as_str().filter(|_| contents["_truncated"] != true).map(str::to_owned).ok_or(failure)
    }

    /// Saves a document once, and gives its URN.
    pub(super) async fn save_document(&mut self, call: &WriteCall) -> Result<String, Failure> {
        let tool = &call.tool;
        let reply = self.session.call(tool, call.arguments.clone()).await?.value;
        reply["urn"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| self.session.failure(format!("{tool} named no document")))
    }
}
