//! A connector's credentials: taken from the worker's environment, and kept out of all that the connector returns.

use baton_proto::{Code, Failure};
use serde_json::Value;
use url::Url;

use super::settings::ConnectorSettings;
use crate::masking::{Purpose, SecretFinder};

pub(super) const REDACTED: &str = "[secret removed]";

/// A shorter secret is not removed from replies, as it would turn up in ordinary text.
const MIN_SECRET_BYTES: usize = 6;

/// Where a connector's credentials are.
#[derive(Clone)]
pub(super) struct Credentials {
    connector: String,
    /// Names of variables in the worker's environment.
    variables: Vec<String>,
    /// Credentials that the operator wrote into the settings.
    inline: Vec<String>,
}

/// The values of a connector's credentials.
pub(super) struct ConnectorSecrets {
    /// The variables that `secrets` names, in its order, with their values.
    pub named: Vec<(String, String)>,
    /// What to remove from replies.
    hidden: SecretFinder,
}

impl Credentials {
    pub fn new(connector: &str, settings: &ConnectorSettings) -> Self {
        let sounds_secret = |name: &str| ["TOKEN", "SECRET", "PASSWORD", "KEY"].iter().any(|end| name.ends_with(end));
        let mut inline: Vec<String> =
            settings.env.iter().filter(|(name, _)| sounds_secret(name)).map(|(_, value)| value.clone()).collect();
        for url in settings.url.iter().chain(settings.env.values()).filter_map(|url| Url::parse(url).ok()) {
            inline.extend(url.password().into_iter().chain(url.query()).map(str::to_owned));
            inline.extend(url.scheme().starts_with("http").then(|| url.username().to_owned()));
        }
        Self { connector: connector.to_owned(), variables: settings.secrets.clone(), inline }
    }

    /// Reads the worker's environment.
    pub fn load(&self) -> Result<ConnectorSecrets, Failure> {
        let named = self.values()?;
        let hidden = self.finder(&named)?;
        Ok(ConnectorSecrets { named, hidden })
    }

    /// A token that was got with these credentials. They stay hidden, and only the token is passed on.
    pub fn exchanged_for(&self, token: &str) -> Result<ConnectorSecrets, Failure> {
        let named = vec![("BATON_FORGE_TOKEN".to_owned(), token.to_owned())];
        let hidden = self.finder(&[self.values()?, named.clone()].concat())?;
        Ok(ConnectorSecrets { named, hidden })
    }

    fn values(&self) -> Result<Vec<(String, String)>, Failure> {
        let value = |name: &String| match std::env::var(name) {
            Ok(value) if !value.trim().is_empty() => {
                Ok((name.clone(), value.trim_end_matches(['\r', '\n']).to_owned()))
            }
            _ => {
                let connector = &self.connector;
                let message =
                    format!("connector {connector} needs the secret {name}; set it in the worker's environment");
                Err(Failure::new(Code::NotGranted, message))
            }
        };
        self.variables.iter().map(value).collect()
    }

    fn finder(&self, named: &[(String, String)]) -> Result<SecretFinder, Failure> {
        let values = named.iter().map(|(_, value)| value).chain(&self.inline).map(String::as_str);
        SecretFinder::new(values.filter(|value| value.len() >= MIN_SECRET_BYTES), Purpose::Mask)
            .map_err(|error| Failure::new(Code::WorkerFault, format!("cannot mask a connector's secrets: {error}")))
    }
}

impl ConnectorSecrets {
    pub fn are_in(&self, text: &str) -> bool {
        self.hidden.is_in(text.as_bytes())
    }

    pub fn scrub(&self, text: &str) -> String {
        self.hidden.replace(text, REDACTED)
    }

    /// Removes the secrets from `value`, and says whether there were any.
    pub fn scrub_value(&self, value: &mut Value) -> bool {
        let mut found = false;
        match value {
            Value::String(text) if self.are_in(text) => {
                *text = self.scrub(text);
                found = true;
            }
            Value::Number(number) if self.are_in(&number.to_string()) => {
                *value = REDACTED.into();
                found = true;
            }
            Value::Array(values) => values.iter_mut().for_each(|value| found |= self.scrub_value(value)),
            Value::Object(fields) => {
                for (name, mut value) in std::mem::take(fields) {
                    found |= self.are_in(&name) | self.scrub_value(&mut value);
                    fields.insert(self.scrub(&name), value);
                }
            }
            _ => {}
        }
        found
    }
}
