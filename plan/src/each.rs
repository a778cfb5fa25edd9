//! Resolves a node's `for_each`, and checks the node's use of `{{ item }}`.

use baton_proto::{
    NodeId, items,
    plan::{ForEach, Items, Node, Product, Template, Values, globs},
};

use crate::{
    check::templates,
    decode::Either,
    diagnostic::Position,
    file::NodeFile,
    graph::{NodeReference, ReferenceUse},
    resolver::Resolver,
};

impl Resolver<'_> {
    /// `node` must have its settings already.
    pub fn for_each(&mut self, file: &NodeFile, node: &Node, links: &mut Vec<NodeReference>) -> Option<ForEach> {
        let Some(each) = &file.for_each else {
            let bounds = [
                ("max_parallel", file.max_parallel.as_ref().map(|key| key.at)),
                ("max_failures", file.max_failures.as_ref().map(|key| key.at)),
                ("min_items", file.min_items.as_ref().map(|key| key.at)),
            ];
            for (key, at) in bounds.into_iter().filter_map(|(key, at)| Some((key, at?))) {
                self.report.error(at, format!("`{key}` means nothing without `for_each`"));
            }
            return None;
        };
        let min_items = file.min_items.as_ref().map_or(self.version.has_gates().into(), |least| least.0);
        let items = match &each.value {
            Either::Short(reference) => {
                let need = reference.0.clone();
                if !matches!(need.select, Product::Output { .. } | Product::Log) {
                    let hint = format!("name a file that the node writes, as {}.outputs/PATH", need.from);
                    self.report.hinted(each.at, format!("a node's {} is not a list of items", need.select), hint);
                    return None;
                }
                links.push(NodeReference {
                    at: each.at,
                    to: need.from.clone(),
                    purpose: ReferenceUse::List(need.select.clone()),
                });
                Items::Product(need)
            }
            Either::Long(list) => {
                let items: Vec<String> = list.0.iter().map(|item| item.0.clone()).collect();
                match items::check(&items, |index| format!("item {}", index + 1)) {
                    Ok(()) => list.0.iter().for_each(|item| self.check_globs(node, &item.0, item.at)),
                    Err(why) => self.report.error(each.at, format!("`for_each`: {why}")),
                }
                if items.len() < min_items as usize {
                    let message = format!("`for_each` lists {} items, and `min_items` is {min_items}", items.len());
                    self.report.hinted(each.at, message, format!("list more, or set `min_items: {}`", items.len()));
                }
                Items::List(items)
            }
        };
        Some(ForEach {
            min_items,
            require_done: self.version.has_gates(),
            items,
            records: None,
            max_parallel: file.max_parallel.as_ref().map(|width| width.0),
            max_failures: file.max_failures.as_ref().map_or(0, |tolerance| tolerance.0),
        })
    }

    /// Refuses now a listed item whose instance could only fail.
    fn check_globs(&mut self, node: &Node, item: &str, at: Position) {
        let placeholders = self.params.as_values();
        let writes = node.writes.iter().flatten().map(|entry| ("writes", entry));
        let checked = node.verify.iter().flat_map(|verify| {
            let reports = verify.report.iter().map(|entry| ("report", entry));
            reports.chain(verify.new_tests.iter().map(|entry| ("new_tests", entry)))
        });
        for (key, entry) in writes.chain(checked).filter(|(_, entry)| entry.has_item()) {
            if let Err(error) = globs(entry, Values { item: Some(item), ..placeholders })
                && globs(entry, placeholders).is_ok()
            {
                return self.report.error(at, error.in_key(key));
            }
        }
    }

    /// Refuses a default that uses `{{ item }}` on a node with no `for_each`. The node's own templates are checked
    /// where they stand.
    pub fn refuse_inherited_item(&mut self, name: &NodeId, at: Position, file: &NodeFile, node: &Node) {
        let own = &file.settings;
        let own_env = own.env.iter().flat_map(|env| &env.0).flat_map(|env| &env.0);
        let mut env = node.env.iter().filter(|(variable, _)| own_env.clone().all(|(own, _)| own.0 != **variable));
        let mut of_services = node.services.values().flat_map(|service| service.env.values());
        let uses = [
            ("services", own.services.is_none() && of_services.any(Template::has_item)),
            ("writes", own.writes.is_none() && node.writes.iter().flatten().any(Template::has_item)),
            ("locks", own.locks.is_none() && node.locks.iter().any(Template::has_item)),
            ("verify", own.verify.is_none() && node.verify.iter().flat_map(templates).any(Template::has_item)),
            ("env", env.any(|(_, value)| value.has_item())),
        ];
        for (key, _) in uses.into_iter().filter(|(_, used)| *used) {
            let message = format!("the default `{key}` uses `{{{{ item }}}}`, and `{name}` has no `for_each`");
            self.report.hinted(at, message, format!("give `{name}` its own `{key}`, or null"));
        }
    }
}
