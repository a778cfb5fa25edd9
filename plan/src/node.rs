//! Resolves one node: its own values over the defaults, and its references to other nodes.

use std::{collections::BTreeMap, sync::Arc};

use baton_proto::{
    NodeId,
    plan::{AgentWork, HARNESS, Node, Work},
};

use crate::{
    check::{CheckOrigin, CheckSettings},
    conditions::condition,
    decode::{Either, Positioned},
    diagnostic::{DiagnosticSink, Position},
    each::item_kind,
    file::NodeFile,
    graph::{NodeReference, ReferenceUse, UnlinkedNode},
    kind::WrittenKind,
    resolver::Resolver,
    sandbox,
    settings::{CheckedSettings, Setting, check, distinct},
};

impl Resolver<'_> {
    /// `None` means that an error was reported.
    pub fn node(&mut self, name: &NodeId, at: Position, file: &NodeFile) -> Option<UnlinkedNode> {
        let kind = WrittenKind::of(name, at, file, &self.defaults, self.report)?;
        self.params.start_node(item_kind(file));
        let mut links = Vec::new();
        let mut node = Node::new(self.work(name, kind, file, &mut links)?);
        let own = check(&file.settings, self.params, self.report);
        self.apply_settings(&mut node, kind, name, &own);
        let check = self.pick_check(kind, &own);
        self.inputs(&mut node, kind, file, check.as_ref(), &mut links);
        node.keep = self.keep(file);
        let origin = if own.verify.is_some() { CheckOrigin::Node } else { CheckOrigin::Defaults };
        node.verify = check.as_ref().map(|check| self.check(name, &node, check, origin));
        if origin == CheckOrigin::Node {
            links.extend(check.iter().flat_map(|check| check.links(Some(name))));
        }
        let fixer = file.fix.as_ref().filter(|_| kind != WrittenKind::Agent);
        report_no_check(name, fixer.map_or(at, |fix| fix.at), &node, "give it a `verify`", self.report);
        if node.agent().is_some_and(|work| work.require_change) && node.writes.as_ref().is_some_and(Vec::is_empty) {
            let message = format!("`{name}` must change a file, and its `writes` allow none");
            self.report.hinted(at, message, "name what it may change, or set `allow_no_change: true`");
        }
        if self.version.has_gates() && node.agent().is_some() {
            node.harness = HARNESS.map(String::from).into();
        }
        let cache = file.cache.as_ref().filter(|_| kind.takes("cache"));
        node.cache = cache.map(|cache| sandbox::cache(name, &node, cache, self.report));
        if node.no_links && own.links.is_none() && self.defaults.links.is_none() {
            sandbox::warn_of_missing_links(name, at, &node, self.report);
        }
        if kind.takes("for_each") {
            node.for_each = self.for_each(file, &node, &mut links).map(Arc::new);
        }
        self.refuse_inherited_item(name, at, file, &node);
        node.when = file.when.as_ref().and_then(|when| condition(when, &mut links, self.report));
        node.allow_failure = file.allow_failure.as_ref().is_some_and(|allow| allow.0);
        let result = if kind == WrittenKind::Plan { self.read_child(name, file, &node) } else { None };

        let mut link = |to: &Positioned<NodeId>, purpose| {
            links.push(NodeReference { at: to.at, to: to.value.clone(), purpose });
            to.value.clone()
        };
        let listed = file.needs.as_ref().and_then(|needs| match &needs.value {
            Either::Short(list) => Some(list),
            Either::Long(_) => None,
        });
        let order = listed.into_iter().chain(file.depends_on.as_deref()).flat_map(|list| &list.0);
        node.depends_on = distinct(order.map(|to| link(to, ReferenceUse::Order)));
        node.base = file.base.as_ref().map(|to| link(to, ReferenceUse::Tree));
        let restore = own.restore.iter().flat_map(|restore| restore.iter().flatten());
        node.restore = distinct(restore.map(|to| link(to, ReferenceUse::Kept)));

        let takes_default_restore = kind.has_sandbox() && own.restore.is_none();
        if takes_default_restore {
            self.used_defaults.insert("restore");
        }
        let takes_default_check = check.is_some() && origin == CheckOrigin::Defaults;
        Some(UnlinkedNode { node, kind, result, links, takes_default_restore, takes_default_check })
    }

    /// The node's own check, or else the default one if that has meaning for it.
    fn pick_check(&mut self, kind: WrittenKind, own: &CheckedSettings) -> Option<CheckSettings> {
        let fits = |check: &CheckSettings| kind == WrittenKind::Agent || check.verify.run.is_some();
        if let Some(Positioned { at, value }) = &own.verify {
            if kind.has_tree() && !value.iter().all(fits) {
                let message = format!("`from: agent` means nothing on `{}` nodes", kind.key());
                self.report.hinted(*at, message, "give the check as a script");
            }
            return value.clone();
        }
        let default = self.defaults.verify.as_ref().filter(|default| kind.has_tree() && default.iter().all(fits))?;
        self.used_defaults.insert("verify");
        default.value.clone()
    }

    /// Gives a node its own settings, or else the defaults that have meaning for it.
    fn apply_settings(&mut self, node: &mut Node, kind: WrittenKind, name: &NodeId, own: &CheckedSettings) {
        let Self { defaults, used_defaults, report, version, .. } = self;
        macro_rules! pick {
            ($key:ident) => {
                pick!($key if true)
            };
            ($key:ident if $applies:expr) => {{
                let inherits = own.$key.is_none() && $applies && kind.takes(stringify!($key));
                if inherits && defaults.$key.is_some() {
                    used_defaults.insert(stringify!($key));
                }
                let setting = if inherits { &defaults.$key } else { &own.$key };
                setting.as_ref().and_then(|setting| setting.value.clone())
            }};
        }
        node.setup = pick!(setup);
        // A merge takes no default `writes`, because each node that it joins was held to its own.
        node.writes = pick!(writes if kind.has_command());
        node.locks = pick!(locks).unwrap_or_default();
        node.retries = pick!(retries).filter(|retries| retries.count > 0);
        node.timeout_ms = pick!(timeout).unwrap_or(node.timeout_ms);
        node.pool = pick!(pool).unwrap_or_default();
        node.secrets = pick!(secrets).unwrap_or_default();
        node.network = pick!(network).unwrap_or_default();
        node.budget = pick!(budget).unwrap_or_default();
        node.image = pick!(image);
        // With `image: null` there is no container, so the defaults that describe one do not apply.
        let contained = own.image.as_ref().is_none_or(|image| image.is_some());
        node.user = pick!(user if contained);
        node.millicpus = pick!(cpus if contained);
        node.memory_bytes = pick!(memory if contained);
        node.workdir = pick!(workdir if contained);
        node.services = pick!(services if contained).unwrap_or_default();

        if !kind.has_sandbox() {
            return;
        }

        let is_plain = version.keeps_workspace_plain();
        node.no_links = pick!(links).map_or(is_plain, |links| !links);
        node.image_home = is_plain;
        node.refuse_image_copy = is_plain;
        node.overlay = pick!(overlay).unwrap_or(is_plain);
        node.setup_lives = is_plain && node.setup.is_some();

        let mut env = BTreeMap::new();
        if own.env.as_ref().is_none_or(|env| env.is_some()) {
            used_defaults.insert("env");
            env.extend(defaults.env.iter().chain(&own.env).flat_map(|env| env.iter().flatten()));
        }
        node.env = env.into_iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
        if let Some(secret) = node.secrets.iter().find(|secret| node.env.contains_key(*secret)) {
            let message = format!("`{secret}` is in both `env` and `secrets` of `{name}`");
            report.hinted(position(&own.secrets, &defaults.secrets), message, "remove one");
        }

        if node.image.is_none() {
            let bounds = [
                ("user", node.user.is_some(), position(&own.user, &defaults.user)),
                ("workdir", node.workdir.is_some(), position(&own.workdir, &defaults.workdir)),
                ("services", !node.services.is_empty(), position(&own.services, &defaults.services)),
                ("cpus", node.millicpus.is_some(), position(&own.cpus, &defaults.cpus)),
                ("memory", node.memory_bytes.is_some(), position(&own.memory, &defaults.memory)),
            ];
            for (key, _, at) in bounds.into_iter().filter(|(_, set, _)| *set) {
                let message = format!("`{key}` applies to a container, and `{name}` has no image");
                report.hinted(at, message, format!("give it an `image`, or remove `{key}`"));
            }
            if !node.network.is_empty() {
                let message = format!("`network` does not confine `{name}`, which has no image");
                report.warn(position(&own.network, &defaults.network), message, "it can reach all that its host can");
            }
        }
    }
}

/// Reports an agent that is to change code and has no check.
pub(crate) fn report_no_check(name: &NodeId, at: Position, node: &Node, hint: &str, report: &mut DiagnosticSink) {
    if node.agent().is_some_and(AgentWork::changes_code) && node.verify.is_none() {
        let message = format!("`{name}` has no check, so its gate can never close");
        match node.work {
            Work::Merge(_) => report.hinted(at, message, hint),
            _ => report.warn(at, message, hint),
        }
    }
}

fn position<T>(own: &Setting<T>, default: &Setting<T>) -> Position {
    own.as_ref().or(default.as_ref()).map_or(Position::START, |setting| setting.at)
}
