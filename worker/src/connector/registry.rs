//! The connectors of one worker, and access to what each can do.

use std::{collections::BTreeMap, fmt, path::Path};

use baton_proto::{
    AttemptId, Code, Failure,
    abilities::Abilities,
    effect::{Policy, WriteScope, check_repo},
};

use super::{
    capabilities::Capabilities,
    datahub::Catalogue,
    forge::ForgeRepo,
    git::GitRemote,
    kind::{self, ConnectorSetup},
    secrets::Credentials,
    session::ToolServer,
    settings::{BadConnector, ConnectorKind, ConnectorSettings, SettingsError},
};

/// The connectors of one worker, by name.
#[derive(Debug, Clone, Default)]
pub struct Connectors(BTreeMap<String, Connector>);

#[derive(Clone)]
pub struct Connector {
    name: String,
    /// Only shown to people. `capabilities` decides what the connector does.
    pub(super) kind: ConnectorKind,
    endpoint: String,
    policy: Policy,
    pub(super) credentials: Credentials,
    pub(super) capabilities: Capabilities,
}

/// The capabilities hold commands, URLs and variables, which can hold credentials.
impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("name", &self.name).field("kind", &self.kind).finish_non_exhaustive()
    }
}

impl Connectors {
    /// Checks the settings, and starts nothing. Relative paths in the settings start at `base`.
    pub fn new(
        settings: BTreeMap<String, ConnectorSettings>,
        base: &Path,
        state_dir: &Path,
    ) -> Result<Self, BadConnector> {
        let connector =
            |(name, settings): (String, ConnectorSettings)| match Connector::new(&name, &settings, base, state_dir) {
                Ok(connector) => Ok((name, connector)),
                Err(why) => Err(BadConnector { name, why }),
            };
        settings.into_iter().map(connector).collect::<Result<_, _>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&Connector> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connector> {
        self.0.values()
    }
}

impl Connector {
    fn new(name: &str, settings: &ConnectorSettings, base: &Path, state_dir: &Path) -> Result<Self, SettingsError> {
        if name.is_empty() || name.len() > 128 || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) {
            return Err(SettingsError::Name);
        }
        let credentials = Credentials::new(name, settings);
        let (endpoint, capabilities) =
            kind::build(&ConnectorSetup { name, settings, credentials: &credentials, base, state_dir })?;
        let policy = settings.policy()?;
        Ok(Self { name: name.to_owned(), kind: settings.kind, endpoint, policy, credentials, capabilities })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Fails if the environment lacks a secret that the connector needs.
    pub fn check_secrets(&self) -> Result<(), Failure> {
        self.credentials.load().map(drop)
    }

    /// Adds its `repos`, and its `targets` if it may write, to what a worker declares.
    pub fn declare_bounds(&self, abilities: &mut Abilities) {
        let entry = |patterns: &[String]| (self.name.clone(), patterns.to_vec());
        abilities.writes.extend(self.policy.writable_targets().map(entry));
        abilities.repos.extend(self.repos().map(entry));
        abilities.forges.extend(self.is_forge().then(|| self.name.clone()));
    }

    fn repos(&self) -> Option<&[String]> {
        self.capabilities.git.as_ref()?.repositories.patterns()
    }

    /// Refuses a repository that the connector does not have, and the lack of one where it has several.
    pub(crate) fn check_repo(&self, repo: Option<&str>) -> Result<(), Failure> {
        match &self.capabilities.forge {
            Some(forge) => forge.check_repo(repo).map(drop),
            None => check_repo(&self.name, self.repos(), repo),
        }
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn is_fixture(&self) -> bool {
        self.capabilities.tools.as_ref().is_some_and(ToolServer::is_fixture)
    }

    /// Where the connector leads, in words that are the same on every worker and hold no credential.
    pub(crate) fn endpoint(&self) -> &str {
        &self.endpoint
    }

    pub(crate) fn scope(&self, attempt: &AttemptId, target: String) -> WriteScope {
        WriteScope {
            run: attempt.run.clone(),
            node: attempt.node.clone(),
            connector: self.name.clone(),
            repo: None,
            endpoint: self.endpoint.clone(),
            fixture: self.is_fixture(),
            target,
        }
    }

    pub(super) fn tools(&self) -> Result<&ToolServer, Failure> {
        self.capabilities.tools.as_ref().ok_or_else(|| {
            Failure::new(
                Code::Refused,
                format!("connector {} is a {} remote, which has no tools", self.name, self.kind),
            )
        })
    }

    pub(crate) fn catalogue(&self) -> Result<&Catalogue, Failure> {
        self.capabilities.catalogue.as_ref().ok_or_else(|| self.cannot("append", ConnectorKind::Datahub))
    }

    /// One of its repositories. `key` is the key of the plan that asks for it.
    pub(crate) fn remote(&self, key: &str, repo: Option<&str>) -> Result<GitRemote<'_>, Failure> {
        self.capabilities.git.as_ref().ok_or_else(|| self.cannot(key, ConnectorKind::Git))?.remote(repo)
    }

    pub(crate) fn is_forge(&self) -> bool {
        self.capabilities.forge.is_some()
    }

    /// The API of one of its repositories, on connections of its own. `key` is the key of the plan that asks for it.
    pub(crate) fn forge(&self, key: &str, repo: Option<&str>) -> Result<ForgeRepo<'_>, Failure> {
        let Self { name, kind, .. } = self;
        let forge = self.capabilities.forge.as_ref().ok_or_else(|| {
            let message =
                format!("`{key}` needs a connector of kind \"gitea\" or \"github\", and {name} is \"{kind}\"");
            Failure::new(Code::Refused, message)
        })?;
        forge.repo(repo)
    }

    fn cannot(&self, action: &str, suggested: ConnectorKind) -> Failure {
        let Self { name, kind, .. } = self;
        let message = format!("`{action}` needs a connector of kind \"{suggested}\", and {name} is \"{kind}\"");
        Failure::new(Code::Refused, message)
    }
}
