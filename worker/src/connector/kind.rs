//! Turns a connector's settings into its capabilities. This is the one place that matches on a connector's kind.

use std::{path::Path, sync::Arc};

use baton_proto::effect::WriteKind;
use url::Url;

use super::{
    capabilities::Capabilities,
    datahub::{self, Catalogue, DescriptionLimit},
    forge::{Dialect, Forge, ForgeAddress},
    repositories::{GitHost, Repositories},
    secrets::Credentials,
    session::{ListEntries, ToolServer, ToolTransport},
    settings::{ConnectorKind, ConnectorSettings, SettingsError},
};

const SERVER_KEYS: &[&str] = &["command", "url", "env", "secrets", "read_tools"];
const POLICY_KEYS: &[&str] = &["targets", "allow_mutations", "require_approval", "valid_for"];
const GIT_KEYS: &[&str] = &["url", "env", "secrets", "author", "repos", "publish_proof"];

/// Keeps a server from calling anything but its own system, unless the connector's `env` says otherwise.
const NO_TELEMETRY: [(&str, &str); 3] =
    [datahub::NO_TELEMETRY, ("FASTMCP_CHECK_FOR_UPDATES", "off"), ("DO_NOT_TRACK", "1")];

const DEFAULT_AUTHOR: &str = "Baton <baton@localhost>";

/// All that a connector is built from.
pub(super) struct ConnectorSetup<'a> {
    pub name: &'a str,
    pub settings: &'a ConnectorSettings,
    pub credentials: &'a Credentials,
    /// Where relative paths start.
    pub base: &'a Path,
    pub state_dir: &'a Path,
}

/// A connector's endpoint and its capabilities.
type Built = Result<(String, Capabilities), SettingsError>;

pub(super) fn build(setup: &ConnectorSetup<'_>) -> Built {
    let settings = setup.settings;
    match settings.kind {
        ConnectorKind::Datahub => {
            settings.check(&[SERVER_KEYS, POLICY_KEYS, &["description_limit", "ambiguous_terms"]])?;
            datahub_server(setup)
        }
        ConnectorKind::Mcp => {
            settings.check(&[SERVER_KEYS])?;
            mcp_server(setup)
        }
        ConnectorKind::Git => {
            settings.check(&[POLICY_KEYS, GIT_KEYS])?;
            git_remote(setup)
        }
        ConnectorKind::Gitea => {
            settings.check(&[POLICY_KEYS, GIT_KEYS])?;
            forge(setup, Dialect::Gitea)
        }
        ConnectorKind::Github => {
            settings.check(&[POLICY_KEYS, GIT_KEYS, &["app_id"]])?;
            forge(setup, Dialect::GitHub)
        }
        ConnectorKind::Fixture => {
            settings.check(&[POLICY_KEYS, &["data", "ambiguous_terms"]])?;
            fixture(setup)
        }
    }
}

/// The writes that a kind of connector can make.
pub(super) fn writes(kind: ConnectorKind) -> &'static [WriteKind] {
    match kind {
        ConnectorKind::Datahub | ConnectorKind::Fixture => &[WriteKind::Append],
        ConnectorKind::Mcp => &[],
        ConnectorKind::Git => &[WriteKind::Push],
        ConnectorKind::Gitea | ConnectorKind::Github => &[WriteKind::Push, WriteKind::Comment],
    }
}

fn datahub_server(setup: &ConnectorSetup<'_>) -> Built {
    let limit = DescriptionLimit::from_settings(setup.settings)?;
    let transport = setup.transport(datahub::required_environment(limit))?;
    Ok((setup.server_endpoint(), catalogue(setup.server(transport, ListEntries::MayFail), limit)))
}

fn mcp_server(setup: &ConnectorSetup<'_>) -> Built {
    let tools = Some(setup.server(setup.transport(Vec::new())?, ListEntries::AreData));
    Ok((setup.server_endpoint(), Capabilities { tools, ..Capabilities::default() }))
}

fn git_remote(setup: &ConnectorSetup<'_>) -> Built {
    repositories(setup, setup.settings.url.as_ref().ok_or(SettingsError::NoRepository)?, None)
}

fn forge(setup: &ConnectorSetup<'_>, dialect: Dialect) -> Built {
    let ConnectorSettings { url, repos, secrets, app_id, .. } = setup.settings;
    let address = ForgeAddress::new(dialect, url.as_ref().ok_or(SettingsError::ForgeUrl)?)?;
    let can_match = |pattern: &String| match pattern.matches('/').count() {
        0 => pattern.contains('*'),
        slashes => slashes == 1,
    };
    let repos = repos.clone().filter(|repos| !repos.is_empty() && repos.iter().all(can_match));
    let repos = repos.ok_or(SettingsError::ForgeRepos)?;
    if secrets.len() != 1 {
        return Err(SettingsError::ForgeSecret);
    }
    let is_id =
        |id: &String| !id.is_empty() && id.len() <= 64 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    if !app_id.iter().all(is_id) {
        return Err(SettingsError::AppId);
    }
    let url = address.git_template();
    let forge = Forge::new(setup.name, address, setup.credentials.clone(), app_id.clone(), repos);
    repositories(setup, &url, Some(Arc::new(forge)))
}

fn repositories(setup: &ConnectorSetup<'_>, url: &str, forge: Option<Arc<Forge>>) -> Built {
    let ConnectorSettings { repos, env, author, .. } = setup.settings;
    let host = GitHost {
        connector: setup.name.to_owned(),
        repositories: Repositories::new(url, repos.as_deref(), setup.base)?,
        env: env.clone(),
        author: author.as_deref().unwrap_or(DEFAULT_AUTHOR).to_owned(),
        credentials: setup.credentials.clone(),
        forge: forge.clone(),
    };
    Ok((
        without_credentials(&host.repositories.template()),
        Capabilities { git: Some(host), forge, ..Capabilities::default() },
    ))
}

fn fixture(setup: &ConnectorSetup<'_>) -> Built {
    let data = setup.base.join(setup.settings.data.as_ref().ok_or(SettingsError::NoData)?);
    let transport = ToolTransport::Fixture { data, written: setup.state_dir.join("fixtures").join(setup.name) };
    let server = setup.server(transport, ListEntries::MayFail);
    Ok(("FIXTURE (no real system)".to_owned(), catalogue(server, DescriptionLimit::FIXTURE)))
}

fn catalogue(server: ToolServer, limit: DescriptionLimit) -> Capabilities {
    Capabilities {
        tools: Some(server.clone()),
        catalogue: Some(Catalogue { server, limit }),
        ..Capabilities::default()
    }
}

impl ConnectorSetup<'_> {
    fn rooted(&self, path: &str) -> String {
        self.base.join(path).to_string_lossy().into_owned()
    }

    fn server(&self, transport: ToolTransport, list_entries: ListEntries) -> ToolServer {
        ToolServer {
            connector: self.name.to_owned(),
            transport,
            credentials: self.credentials.clone(),
            read_tools: self.settings.read_tools.clone(),
            list_entries,
        }
    }

    /// How to reach an MCP server. A server that Baton starts gets `required_env`, whatever the settings say.
    fn transport(&self, required_env: Vec<(String, String)>) -> Result<ToolTransport, SettingsError> {
        let ConnectorSettings { url, command, env, secrets, .. } = self.settings;
        let is_http = |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        match (url, command.split_first()) {
            (Some(_), Some(_)) | (None, None) => Err(SettingsError::CommandOrUrl),
            (Some(_), None) if !env.is_empty() => Err(SettingsError::EnvWithUrl),
            (Some(_), None) if secrets.len() > 1 => Err(SettingsError::SecretsWithUrl),
            (Some(url), None) if !is_http(url) => Err(SettingsError::NotHttp),
            (Some(url), None) => Ok(ToolTransport::Http { url: url.clone() }),
            (None, Some((program, arguments))) => {
                let defaults = NO_TELEMETRY.map(|(name, value)| (name.to_owned(), value.to_owned()));
                Ok(ToolTransport::Stdio {
                    program: if program.contains('/') { self.rooted(program) } else { program.clone() },
                    arguments: arguments.to_vec(),
                    env: defaults.into_iter().chain(env.clone()).collect(),
                    required_env,
                })
            }
        }
    }

    fn server_endpoint(&self) -> String {
        let ConnectorSettings { url, env, command, .. } = self.settings;
        match url.as_ref().or(env.get(datahub::URL_VARIABLE)) {
            Some(url) => without_credentials(url),
            None => {
                let program = command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
                format!("{program}, as connector {}", self.name)
            }
        }
    }
}

/// A token can stand in a URL as its user, its password or its query.
pub(super) fn without_credentials(address: &str) -> String {
    match Url::parse(address) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
        }
        _ => address.to_owned(),
    }
}
