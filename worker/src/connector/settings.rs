//! A `[connectors.NAME]` section of the worker's settings.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use baton_proto::{
    effect::{Policy, RequiredApproval, WriteKind},
    text,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::kind::writes;

const DEFAULT_VALID_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_VALID_FOR: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectorKind {
    Datahub,
    Mcp,
    Git,
    Gitea,
    Github,
    Fixture,
}

impl fmt::Display for ConnectorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConnectorSettings {
    pub(super) kind: ConnectorKind,
    #[serde(default)]
    pub(super) command: Vec<String>,
    pub(super) url: Option<String>,
    /// The repositories that may stand for `{repo}` in `url`.
    pub(super) repos: Option<Vec<String>>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, String>,
    /// Names of variables in the worker's own environment.
    #[serde(default)]
    pub(super) secrets: Vec<String>,
    /// Tools that only read, though the server does not say so.
    #[serde(default)]
    pub(super) read_tools: Vec<String>,
    /// Where DataHub's MCP server cuts a description, in characters.
    pub(super) description_limit: Option<usize>,
    /// A fixture's catalogue.
    pub(super) data: Option<PathBuf>,
    /// The author of a pushed commit.
    pub(super) author: Option<String>,
    /// A GitHub App's id, or its client id. The one secret is then its private key.
    pub(super) app_id: Option<String>,
    #[serde(default)]
    targets: Vec<String>,
    allow_mutations: Option<bool>,
    /// A flag, or a list of kinds of write.
    require_approval: Option<Value>,
    publish_proof: Option<bool>,
    #[serde(default)]
    ambiguous_terms: Vec<String>,
    valid_for: Option<String>,
}

/// `env`, `command` and `url` can hold credentials.
impl fmt::Debug for ConnectorSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectorSettings").field("kind", &self.kind).finish_non_exhaustive()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("connectors.{}: {why}", text::line(name))]
pub struct BadConnector {
    pub(super) name: String,
    pub(super) why: SettingsError,
}

/// No message repeats a value, since the value may be a credential in the wrong place.
#[derive(Debug, thiserror::Error)]
pub(super) enum SettingsError {
    #[error("a connector's name has up to 128 bytes of letters, digits, `_` and `-`")]
    Name,
    #[error("`{key}` does not apply to kind \"{kind}\"; remove it")]
    UnusedKey { key: &'static str, kind: ConnectorKind },
    #[error("set `data` to the fixture's JSON file")]
    NoData,
    #[error("set `url` to the repository")]
    NoRepository,
    #[error("{{repo}} in `url` needs `repos`: list the repositories that may be read and written, such as \"acme/*\"")]
    NoRepos,
    #[error("`repos` needs {{repo}} in `url`, where the repository's name goes")]
    ReposWithoutPlace,
    #[error("`url` may hold {{repo}} once, in its path, as in \"https://example.com/{{repo}}.git\"")]
    RepoPlace,
    #[error("each of the `repos` is a repository's name, in which `*` stands for any text, such as \"acme/*\"")]
    RepoPattern,
    #[error(
        "set `url` to the address of the forge's front page, such as \"https://github.com\", and name repositories in `repos`"
    )]
    ForgeUrl,
    #[error("set `repos` to the repositories that may be read and written, each as OWNER/NAME, such as \"acme/*\"")]
    ForgeRepos,
    #[error("`secrets` must name one variable, which holds the token, or with `app_id` the App's private key")]
    ForgeSecret,
    #[error("`app_id` must be the App's id or its client id")]
    AppId,
    #[error("`require_approval` must be true, false or a list of the writes that need it, from [{0}]")]
    RequireApproval(String),
    #[error("set one of `command` and `url`")]
    CommandOrUrl,
    #[error("`env` needs `command`: a remote server has its own")]
    EnvWithUrl,
    #[error("with `url`, `secrets` names only the bearer token")]
    SecretsWithUrl,
    #[error("`secrets` and the keys of `env` are names of environment variables")]
    VariableName,
    #[error("`url` is not a URL or a path")]
    Url,
    #[error("`url` must start with http:// or https://")]
    NotHttp,
    #[error("`url` holds a password; put it in an environment variable, and name that in `secrets`")]
    PasswordInUrl,
    #[error("`author` must have the form `NAME <EMAIL>`")]
    Author,
    #[error("each of the `ambiguous_terms` must hold a word")]
    EmptyTerm,
    #[error("`allow_mutations` needs `targets`: list what may be written")]
    NoTargets,
    #[error("env.{0} must be a whole number")]
    LimitNotANumber(&'static str),
    #[error("`description_limit` and env.{0} differ; set only one")]
    LimitsDiffer(&'static str),
    #[error("`description_limit` must be at least 4")]
    LimitTooSmall,
    #[error("`valid_for` must be a duration from 1s to 366d, such as \"24h\"")]
    ValidFor,
}

impl ConnectorSettings {
    /// Refuses a key that is in none of the `allowed` lists, and a value that no kind of connector takes.
    pub(super) fn check(&self, allowed: &[&[&str]]) -> Result<(), SettingsError> {
        match self.keys().find(|key| !allowed.iter().any(|keys| keys.contains(key))) {
            Some(key) => Err(SettingsError::UnusedKey { key, kind: self.kind }),
            None => self.check_values(),
        }
    }

    /// The keys that are set.
    fn keys(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            ("command", !self.command.is_empty()),
            ("url", self.url.is_some()),
            ("repos", self.repos.is_some()),
            ("env", !self.env.is_empty()),
            ("secrets", !self.secrets.is_empty()),
            ("read_tools", !self.read_tools.is_empty()),
            ("description_limit", self.description_limit.is_some()),
            ("data", self.data.is_some()),
            ("author", self.author.is_some()),
            ("app_id", self.app_id.is_some()),
            ("publish_proof", self.publish_proof.is_some()),
            ("targets", !self.targets.is_empty()),
            ("allow_mutations", self.allow_mutations == Some(true)),
            ("require_approval", self.require_approval.is_some()),
            ("ambiguous_terms", !self.ambiguous_terms.is_empty()),
            ("valid_for", self.valid_for.is_some()),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key))
    }

    fn check_values(&self) -> Result<(), SettingsError> {
        let is_variable = |name: &String| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let is_author = |author: &String| {
            let parts = author.strip_suffix('>').and_then(|author| author.split_once(" <"));
            let plain = |part: &str| !part.trim().is_empty() && !part.contains(['<', '>']) && text::line(part) == part;
            parts.is_some_and(|(name, email)| plain(name) && plain(email))
        };
        let url = self.url.as_deref();
        let can_comment = writes(self.kind).contains(&WriteKind::Comment);
        if !self.secrets.iter().chain(self.env.keys()).all(is_variable) {
            Err(SettingsError::VariableName)
        } else if url.is_some_and(|url| url.is_empty() || url.starts_with('-')) {
            Err(SettingsError::Url)
        } else if url.and_then(|url| Url::parse(url).ok()).is_some_and(|url| url.password().is_some()) {
            Err(SettingsError::PasswordInUrl)
        } else if !self.author.iter().all(is_author) {
            Err(SettingsError::Author)
        } else if self.ambiguous_terms.iter().any(|term| !term.chars().any(char::is_alphanumeric)) {
            Err(SettingsError::EmptyTerm)
        } else if self.allow_mutations == Some(true) && self.targets.is_empty() && !can_comment {
            Err(SettingsError::NoTargets)
        } else {
            Ok(())
        }
    }

    /// A list may name only writes that the connector makes, as any other word would waive approval unnoticed.
    fn required_approval(&self) -> Result<RequiredApproval, SettingsError> {
        let possible = writes(self.kind);
        let required = match &self.require_approval {
            None => Some(true.into()),
            Some(Value::Bool(always)) => Some((*always).into()),
            Some(Value::Number(number)) => Some((number.as_f64() != Some(0.0)).into()),
            // As a variable of the environment gives it.
            Some(Value::String(word)) => match word.to_ascii_lowercase().as_str() {
                "true" | "1" | "on" | "yes" => Some(true.into()),
                "false" | "0" | "off" | "no" => Some(false.into()),
                _ => None,
            },
            Some(list) => Deserialize::deserialize(list)
                .ok()
                .map(RequiredApproval)
                .filter(|listed| listed.0.iter().all(|kind| possible.contains(kind))),
        };
        required.ok_or_else(|| {
            let names: Vec<_> = possible.iter().map(|kind| format!("\"{kind:?}\"").to_lowercase()).collect();
            SettingsError::RequireApproval(names.join(", "))
        })
    }

    pub(super) fn policy(&self) -> Result<Policy, SettingsError> {
        let given = self.valid_for.as_deref().map_or(Ok(DEFAULT_VALID_FOR), humantime::parse_duration).ok();
        let valid_for = given.filter(|span| (Duration::from_secs(1)..=MAX_VALID_FOR).contains(span));
        Ok(Policy {
            allow_mutations: self.allow_mutations.unwrap_or(false),
            require_approval: self.required_approval()?,
            publish_proof: self.publish_proof.unwrap_or(false),
            targets: self.targets.clone(),
            ambiguous_terms: self.ambiguous_terms.clone(),
            valid_for: valid_for.ok_or(SettingsError::ValidFor)?,
        })
    }
}
