//! The state that all nodes of a plan are resolved against: its defaults and agents, and which of them were used.

use std::collections::HashSet;

use baton_proto::plan::{Agent, Fix};
use indexmap::IndexMap;

use crate::{
    agents::agents,
    attachments::AttachmentPositions,
    child::Children,
    decode::Positioned,
    default_links::DefaultLinks,
    diagnostic::{DiagnosticSink, Position},
    file::PlanDocument,
    keys::Keys,
    limits::MAX_DEFAULT_RESTORES,
    params::{Params, check_image},
    preflight::ConnectorUse,
    reading::Reading,
    settings::{CheckedSettings, check},
    source::SourceKind,
    version::PlanVersion,
};

pub(crate) struct Resolver<'a> {
    pub version: PlanVersion,
    pub reading: &'a Reading<'a>,
    pub params: &'a Params,
    pub report: &'a mut DiagnosticSink,
    /// An entry that is wrong is `None`, so that the nodes that name it add no errors.
    pub agents: IndexMap<String, Positioned<Option<Agent>>>,
    pub used_agents: HashSet<String>,
    pub source: &'a SourceKind,
    pub defaults: CheckedSettings,
    pub default_fix: Option<Fix>,
    pub used_defaults: HashSet<&'static str>,
    pub attachments: AttachmentPositions,
    pub connector_uses: Vec<ConnectorUse>,
    pub children: Children,
    /// The plan's own text holds something that a `hidden` check of a child uses.
    pub holds_hidden: bool,
}

impl<'a> Resolver<'a> {
    pub fn new(
        file: &PlanDocument,
        reading: &'a Reading<'a>,
        params: &'a Params,
        source: &'a SourceKind,
        report: &'a mut DiagnosticSink,
    ) -> Self {
        let mut defaults = file.defaults.as_ref().map(|file| check(&file.settings, params, report)).unwrap_or_default();
        if let Some(Positioned { value: Some(env), .. }) = &mut defaults.env {
            env.retain(|_, value| value.is_some());
        }
        if let Some(image) = &reading.options.image {
            let at = defaults.image.map_or(Position::START, |image| image.at);
            check_image(image, "--image", at, report);
            defaults.image = Some(Positioned { at, value: Some(image.clone()) });
        }
        let mut attachments = AttachmentPositions::default();
        let agents = agents(file, reading, params, &mut attachments, report);
        Self {
            version: file.version.as_ref().map_or(PlanVersion::V1, |version| version.value),
            reading,
            params,
            report,
            agents,
            used_agents: HashSet::new(),
            source,
            defaults,
            default_fix: file.defaults.as_ref().and_then(|defaults| Some(defaults.fix.as_ref()?.0.as_ref()?.0)),
            used_defaults: HashSet::new(),
            attachments,
            connector_uses: Vec::new(),
            children: Children::default(),
            holds_hidden: false,
        }
    }

    /// Warns of what no node used, and gives the references that the defaults hold.
    pub fn finish(&mut self, file: &PlanDocument) -> DefaultLinks {
        let unused = |key: &str| !self.used_defaults.contains(key);
        for (key, at) in file.defaults.iter().flat_map(|defaults| defaults.given()).filter(|(key, _)| unused(key)) {
            let what = if key == "budget" { "has no agent to apply to" } else { "applies to no node" };
            self.report.warn(at, format!("the default `{key}` {what}"), "each node sets its own, or does not take it");
        }
        if self.reading.options.image.is_some() && unused("image") {
            self.report.warn(Position::START, "--image applies to no node", "it replaces only `defaults.image`");
        }
        for (name, agent) in self.agents.iter().filter(|(name, _)| !self.used_agents.contains(*name)) {
            self.report.warn(agent.at, format!("no node uses the agent `{name}`"), "name it in a node, or remove it");
        }
        let restore = self.defaults.restore.take().and_then(|restore| restore.value).unwrap_or_default();
        if let Some(extra) = restore.get(MAX_DEFAULT_RESTORES) {
            let message = format!("the default `restore` has more than the limit of {MAX_DEFAULT_RESTORES} entries");
            self.report.error(extra.at, message);
        }
        let check = self.defaults.verify.as_ref().and_then(|check| check.value.as_ref());
        DefaultLinks { restore, check: check.map(|check| check.links(None)).unwrap_or_default() }
    }
}
