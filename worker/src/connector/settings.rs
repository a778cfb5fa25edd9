//! A `[connectors.NAME]` section of the worker's settings.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use baton_proto::{effect::Policy, text};
use serde::{Deserialize, Serialize};
use url::Url;

const DEFAULT_VALID_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_VALID_FOR: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectorKind {
    Datahub,
    Mcp,
    Git,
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
    #[serde(default)]
    targets: Vec<String>,
    allow_mutations: Option<bool>,
    require_approval: Option<bool>,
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
        } else if self.allow_mutations == Some(true) && self.targets.is_empty() {
            Err(SettingsError::NoTargets)
        } else {
            Ok(())
        }
    }

    pub(super) fn policy(&self) -> Result<Policy, SettingsError> {
        let given = self.valid_for.as_deref().map_or(Ok(DEFAULT_VALID_FOR), humantime::parse_duration).ok();
        let valid_for = given.filter(|span| (Duration::from_secs(1)..=MAX_VALID_FOR).contains(span));
        Ok(Policy {
            allow_mutations: self.allow_mutations.unwrap_or(false),
            require_approval: self.require_approval.unwrap_or(true).into(),
            publish_proof: false,
            targets: self.targets.clone(),
            ambiguous_terms: self.ambiguous_terms.clone(),
            valid_for: valid_for.ok_or(SettingsError::ValidFor)?,
        })
    }
}
