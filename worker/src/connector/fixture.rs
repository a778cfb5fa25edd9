//! A made-up catalogue in a JSON file, which stands in for DataHub's server. It needs no credential and reaches nothing.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use baton_proto::{Digest, effect::Arguments, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::mcp::{OfferedTool, ToolList};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum FixtureError {
    #[error("cannot read the fixture {}: {error}", path.display())]
    Data { path: PathBuf, error: io::Error },
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("cannot write in {}: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },
    #[error("it needs the text `{0}`")]
    MissingArgument(&'static str),
    #[error("the fixture has no entity {0:?}")]
    NoEntity(String),
    #[error("the fixture does not offer that")]
    Unsupported,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entity {
    name: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    fields: Vec<Value>,
    /// URNs of glossary terms.
    #[serde(default)]
    terms: Vec<String>,
    #[serde(default)]
    upstream: Vec<String>,
}

pub(super) struct Fixture {
    /// The entities, by URN.
    entities: BTreeMap<String, Entity>,
    /// A folder with a file for each edited description, so that the data file is never changed.
    written: PathBuf,
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)?.len() {
        ..=MAX_FILE_BYTES => fs::read(path),
        _ => Err(io::Error::other("it is larger than 16 MiB")),
    }
}

impl Fixture {
    pub fn open(data: &Path, written: &Path) -> Result<Self, FixtureError> {
        let parse =
            |bytes: Vec<u8>| io::Result::Ok(serde_json::from_str(&text::decode(&bytes).map_err(io::Error::other)?)?);
        let entities =
            read(data).and_then(parse).map_err(|error| FixtureError::Data { path: data.to_owned(), error })?;
        Ok(Self { entities, written: written.to_owned() })
    }

    pub fn tools() -> ToolList {
        let readers = ["search", "get_entities", "list_schema_fields", "get_lineage"];
        let mut tools = Vec::from(readers.map(|name| OfferedTool { name: name.to_owned(), read_only: true }));
        tools.push(OfferedTool { name: "update_description".to_owned(), read_only: false });
        ToolList(tools)
    }

    pub fn call(&self, tool: &str, arguments: &Arguments) -> Result<Value, FixtureError> {
        let text =
            |name: &'static str| arguments.get(name).and_then(Value::as_str).ok_or(FixtureError::MissingArgument(name));
        match tool {
            "get_entities" => match arguments.get("urns") {
                Some(Value::Array(urns)) => {
                    urns.iter().map(|urn| self.show(urn.as_str().unwrap_or_default())).collect()
                }
                _ => self.show(text("urns")?),
            },
            "list_schema_fields" => {
                let fields = &self.entity(text("urn")?)?.fields;
                Ok(json!({"urn": text("urn")?, "fields": fields, "totalFields": fields.len(), "remainingCount": 0}))
            }
            "search" => {
                let query = text("query").unwrap_or("*").replace('*', "").to_lowercase();
                self.hits(|_, entity| entity.name.to_lowercase().contains(&query))
            }
            "get_lineage" => {
                let own = text("urn")?;
                let upstream = &self.entity(own)?.upstream;
                Ok(match arguments.get("upstream") != Some(&json!(false)) {
                    true => json!({"upstreams": self.hits(|urn, _| upstream.contains(urn))?}),
                    false => json!({"downstreams": self.hits(|_, other| other.upstream.iter().any(|urn| urn == own))?}),
                })
            }
            "update_description" if text("operation")? == "append" => {
                self.append(text("entity_urn")?, text("description")?)
            }
            _ => Err(FixtureError::Unsupported),
        }
    }

    fn entity(&self, urn: &str) -> Result<&Entity, FixtureError> {
        self.entities.get(urn).ok_or_else(|| FixtureError::NoEntity(urn.to_owned()))
    }

    fn file(&self, urn: &str) -> PathBuf {
        self.written.join(Digest::of(urn.as_bytes()).hex())
    }

    fn description(&self, urn: &str) -> Result<String, FixtureError> {
        // Baton wrote this file itself, so it is UTF-8 and every character of it counts.
        match read(&self.file(urn)).and_then(|bytes| String::from_utf8(bytes).map_err(io::Error::other)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(self.entity(urn)?.description.trim().to_owned())
            }
            other => other.map_err(|error| FixtureError::Read { path: self.file(urn), error }),
        }
    }

    fn summary(&self, urn: &str) -> Result<Value, FixtureError> {
        let name = &self.entity(urn)?.name;
        let description = self.description(urn)?;
        Ok(match urn.starts_with("urn:li:dataset:") {
            true => json!({"urn": urn, "name": name, "editableProperties": {"description": description}}),
            false => json!({"urn": urn, "properties": {"name": name, "description": description}}),
        })
    }

    fn show(&self, urn: &str) -> Result<Value, FixtureError> {
        let mut shown = self.summary(urn)?;
        let terms = self.entity(urn)?.terms.iter().map(|term| Ok(json!({"term": self.summary(term)?})));
        shown["glossaryTerms"] = json!({"terms": terms.collect::<Result<Vec<_>, FixtureError>>()?});
        Ok(shown)
    }

    fn hits(&self, wanted: impl Fn(&String, &Entity) -> bool) -> Result<Value, FixtureError> {
        let hits = self.entities.iter().filter(|(urn, entity)| wanted(urn, entity));
        let hits =
            hits.map(|(urn, _)| Ok(json!({"entity": self.summary(urn)?}))).collect::<Result<Vec<_>, FixtureError>>()?;
        Ok(json!({"total": hits.len(), "searchResults": hits}))
    }

    fn append(&self, urn: &str, text: &str) -> Result<Value, FixtureError> {
        let whole = self.description(urn)? + text;
        let store = || {
            fs::create_dir_all(&self.written)?;
            let draft = tempfile::NamedTempFile::new_in(&self.written)?;
            fs::write(&draft, &whole)?;
            draft.persist(self.file(urn)).map_err(|failed| failed.error)
        };
        store().map_err(|error| FixtureError::Write { path: self.written.clone(), error })?;
        Ok(json!({"success": true, "urn": urn}))
    }
}
