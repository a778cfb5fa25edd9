//! Reads the `[connectors.NAME]` sections, whose names the user chooses.

use std::{collections::BTreeMap, path::Path};

use baton_proto::text;
use baton_worker::connector::{ConnectorSettings, Connectors};
use config::ConfigError;

use super::reader::Reader;
use crate::error::{Error, Result};

const HINT: &str = "docs/effects.md and docs/forges.md list a connector's settings";

pub(super) fn read(from: &mut Reader, file: Option<&Path>, home: Option<&Path>) -> Result<Connectors> {
    let sections = from.get("connectors", "sections such as [connectors.NAME]", |value| value.into_table().ok())?;
    let mut settings = BTreeMap::new();
    for (name, section) in sections.unwrap_or_default() {
        let bad = |error| Error::settings(format!("connectors.{}: {}", text::line(&name), describe(error))).hint(HINT);
        let section: ConnectorSettings = section.try_deserialize().map_err(bad)?;
        settings.insert(name, section);
    }
    let base = match file.filter(|_| !settings.is_empty()) {
        Some(file) => std::path::absolute(file).map_err(Error::io("find the settings file"))?,
        None => "/".into(),
    };
    Connectors::new(settings, base.parent().unwrap_or(&base), home.unwrap_or(&std::env::temp_dir()))
        .map_err(|error| Error::settings(error).hint(HINT))
}

/// Describes the error. The library's own message would quote the value, which may be a secret.
fn describe(error: ConfigError) -> String {
    match error {
        ConfigError::Type { key: Some(key), expected, .. } => format!("`{key}` must be {expected}"),
        ConfigError::At { error, key: Some(key), .. } => format!("`{key}`: {}", describe(*error)),
        ConfigError::At { error, .. } => describe(*error),
        ConfigError::NotFound(key) => format!("`{key}` is missing"),
        ConfigError::Message(message)
            if message.starts_with("unknown field") || message.starts_with("missing field") =>
        {
            message
        }
        ConfigError::Message(message) if message.contains("variant") => {
            "it must be datahub, mcp, git, gitea, github or fixture".into()
        }
        _ => "a value has the wrong type".into(),
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::tests::settings;

    #[test]
    fn a_mistake_names_its_key_and_never_its_value() {
        for (section, words) in [
            ("kind = \"hunter2\"", "datahub, mcp, git, gitea, github or fixture"),
            ("url = \"hunter2\"", "kind"),
            ("kind = \"mcp\"\ncommand = \"hunter2\"", "`command`"),
            ("kind = \"git\"\nurl = \"r\"\nallow_mutations = \"hunter2\"", "`allow_mutations`"),
            ("kind = \"git\"\nurl = \"r\"\ntoken = \"hunter2\"", "`token`"),
        ] {
            let message = settings(&format!("[connectors.Ours]\n{section}"), &[]).err().unwrap().message;
            assert!(message.starts_with("connectors.Ours") && message.contains(words), "{message}");
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
