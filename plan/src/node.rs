//! Resolves one node: its own values over the defaults, and its references to other nodes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use baton_proto::{
    NodeId, RelPath,
    plan::{Need, Node, Product, Role, Verify},
    text::quoted,
};

use crate::{
    decode::{Either, Positioned},
    diagnostic::Position,
    file::{NeedsFile, NodeFile},
    graph::{NodeReference, ReferenceUse, UnlinkedNode},
    kind::WrittenKind,
    resolver::Resolver,
    scalar::ProductKind,
    settings::{CheckSettings, CheckedSettings, Setting, check, distinct},
};

impl Resolver<'_> {
    /// `None` means that an error was reported.
    pub fn node(&mut self, name: &NodeId, at: Position, file: &NodeFile) -> Option<UnlinkedNode> {
        let kind = WrittenKind::of(name, at, file, &self.defaults, self.report)?;
        self.params.start_node(file);
        let mut links = Vec::new();
        let mut node = Node::new(self.work(kind, file, &mut links)?);
        let own = check(&file.settings, self.params, self.report);
        self.apply_settings(&mut node, kind, name, &own);
        if matches!(node.agent().and_then(|work| work.role), Some(Role::Implement | Role::Fix)) && node.verify.is_none()
        {
            let message = format!("`{name}` has no check, so its gate can never close");
            let hint = "give it a `verify`";
            match file.fix.as_ref().filter(|_| kind != WrittenKind::Agent) {
                Some(fix) => self.report.hinted(fix.at, message, hint),
                None => self.report.warn(at, message, hint),
            }
        }
        if kind.takes("for_each") {
            node.for_each = self.for_each(file, &node, &mut links).map(Arc::new);
        }
        if file.for_each.is_none() {
            self.refuse_inherited_item(name, at, file, &node);
        }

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
        if let Some(needs) = &file.needs {
            node.needs = self.needs(kind, needs, &mut links);
        }
        node.keep = self.keep(file);

        let takes_default_restore = kind.has_sandbox() && own.restore.is_none();
        if takes_default_restore {
            self.used_defaults.insert("restore");
        }
        Some(UnlinkedNode { node, kind, links, takes_default_restore })
    }

    /// Gives a node its own settings, or else the defaults that have meaning for it.
    fn apply_settings(&mut self, node: &mut Node, kind: WrittenKind, name: &NodeId, own: &CheckedSettings) {
        let Self { defaults, used_defaults, report, .. } = self;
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

        let from_agent = |verify: &Setting<CheckSettings>| {
            verify.as_ref().filter(|verify| verify.as_ref().is_some_and(|check| check.run.is_none())).map(|set| set.at)
        };
        if let Some(at) = from_agent(&own.verify).filter(|_| kind.has_tree() && kind != WrittenKind::Agent) {
            let message = format!("`from: agent` means nothing on `{}` nodes", kind.key());
            report.hinted(at, message, "give the check as a script");
        }
        node.verify =
            pick!(verify if kind == WrittenKind::Agent || from_agent(&defaults.verify).is_none()).map(|check| Verify {
                run: check.run,
                image: check.image.or_else(|| node.image.clone()),
                network: check.network,
                timeout_ms: check.timeout_ms.unwrap_or(node.timeout_ms),
                ..Verify::default()
            });
        if !kind.has_sandbox() {
            return;
        }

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

    fn needs(
        &mut self,
        kind: WrittenKind,
        needs: &Positioned<NeedsFile>,
        links: &mut Vec<NodeReference>,
    ) -> BTreeMap<RelPath, Need> {
        let mut resolved = BTreeMap::new();
        let Either::Long(named) = &needs.value else { return resolved };
        if !kind.has_sandbox() {
            let which = if kind.has_tree() { " with no `verify`" } else { "" };
            let message = format!("named `needs` mean nothing on `{}` nodes{which}, which have no inputs", kind.key());
            self.report.hinted(needs.at, message, "use `depends_on`");
        }
        self.refuse_overlaps("needs", named.0.iter().map(|(name, need)| (&name.0, need.at)));
        for (name, Positioned { at, value }) in &named.0 {
            let need = match value {
                Either::Short(reference) => reference.0.clone(),
                Either::Long(long) => {
                    let select = match (&long.select.kind.value, &long.select.path) {
                        (ProductKind::Whole(product), None) => product.clone(),
                        (ProductKind::Output, Some(path)) => Product::Output { path: path.0.clone() },
                        _ => {
                            self.report
                                .error(long.select.at, "`select` has a `path` if, and only if, its kind is `output`");
                            continue;
                        }
                    };
                    Need { from: long.from.value.clone(), select }
                }
            };
            links.push(NodeReference {
                at: *at,
                to: need.from.clone(),
                purpose: ReferenceUse::Product(need.select.clone()),
            });
            resolved.insert(name.0.clone(), need);
        }
        resolved
    }

    fn keep(&mut self, file: &NodeFile) -> Vec<RelPath> {
        let paths = file.keep.iter().flat_map(|keep| &keep.0);
        self.refuse_overlaps("keep", paths.clone().map(|path| (&path.0, path.at)));
        for path in paths.clone() {
            if path.0.as_str().contains(['*', '?']) {
                self.report
                    .error(path.at, format!("`keep` takes paths, not globs such as {}", quoted(path.0.as_str())));
            } else if path.0.as_str().split('/').next().is_some_and(|first| first.eq_ignore_ascii_case(".git")) {
                self.report.error(path.at, "`keep` cannot hold the workspace's `.git`");
            }
        }
        paths.map(|path| path.0.clone()).collect()
    }

    /// Refuses two paths that are the same, or of which one lies inside the other.
    fn refuse_overlaps<'p>(&mut self, key: &str, paths: impl Iterator<Item = (&'p RelPath, Position)> + Clone) {
        let mut lines = HashMap::new();
        for (path, at) in paths.clone() {
            if let Some(line) = lines.insert(path.as_str(), at.line) {
                self.report.hinted(at, format!("`{key}` has `{path}` twice"), format!("see line {line}"));
            }
        }
        for (path, at) in paths {
            let mut folders = path.as_str().match_indices('/').map(|(slash, _)| &path.as_str()[..slash]);
            if let Some((folder, line)) = folders.find_map(|folder| lines.get_key_value(folder)) {
                self.report.hinted(
                    at,
                    format!("in `{key}`, `{path}` lies inside `{folder}`"),
                    format!("see line {line}"),
                );
            }
        }
    }
}

fn position<T>(own: &Setting<T>, default: &Setting<T>) -> Position {
    own.as_ref().or(default.as_ref()).map_or(Position::START, |setting| setting.at)
}
