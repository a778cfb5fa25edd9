//! Finds glossary terms in the server's replies, for the gate.

use baton_proto::effect::{ReplyFormat, TermDefinition};
use serde_json::Value;

use super::server::LOOKUP_TOOL;

const GLOSSARY_TERM: &str = "urn:li:glossaryTerm:";

pub(super) const REPLY_FORMAT: ReplyFormat = ReplyFormat { lookup_tool: LOOKUP_TOOL, definitions };

/// Only a glossary term defines a word. Other prose never counts, as anyone can write it.
fn definitions(reply: &Value) -> Vec<TermDefinition<'_>> {
    match reply {
        Value::Array(values) => values.iter().flat_map(definitions).collect(),
        Value::Object(fields) => definition(reply).into_iter().chain(fields.values().flat_map(definitions)).collect(),
        _ => Vec::new(),
    }
}

fn definition(entity: &Value) -> Option<TermDefinition<'_>> {
    let text = |pointer| entity.pointer(pointer).and_then(Value::as_str);
    text("/urn").filter(|urn| urn.starts_with(GLOSSARY_TERM))?;
    Some(TermDefinition {
        term: text("/properties/name").or(text("/hierarchicalName"))?,
        text: text("/properties/description")?,
    })
}
