//! Resolves a node's named `needs` and its `keep`.

use std::collections::HashMap;

use baton_proto::{
    RelPath,
    plan::{Need, Node, Product},
    text::quoted,
};

use crate::{
    check::CheckSettings,
    check_file::FileOr,
    decode::{Either, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::{NeedFile, NodeFile},
    graph::{NodeReference, ReferenceUse},
    kind::WrittenKind,
    resolver::Resolver,
    scalar::ProductKind,
};

impl Resolver<'_> {
    /// Fills the node's `needs` and `files`. Their names share `inputs/` with those of the check.
    pub fn inputs(
        &mut self,
        node: &mut Node,
        kind: WrittenKind,
        file: &NodeFile,
        check: Option<&CheckSettings>,
        links: &mut Vec<NodeReference>,
    ) {
        let Some(Positioned { at, value: Either::Long(named) }) = &file.needs else { return };
        if !kind.has_sandbox() {
            let which = if kind.has_tree() { " with no `verify`" } else { "" };
            let message = format!("named `needs` mean nothing on `{}` nodes{which}, which have no inputs", kind.key());
            self.report.hinted(
                *at,
                message,
                if kind == WrittenKind::Plan { "use `files`" } else { "use `depends_on`" },
            );
        }
        let names = named.0.iter().map(|(name, need)| (&name.0, need.at));
        refuse_overlaps("needs", names.chain(check.into_iter().flat_map(CheckSettings::input_names)), self.report);
        for (name, Positioned { at, value }) in &named.0 {
            let need = match value {
                FileOr::File(path) => {
                    self.attachments.note(path, *at);
                    node.files.insert(name.0.clone(), path.clone());
                    continue;
                }
                FileOr::Other(Either::Short(reference)) => Some(reference.0.clone()),
                FileOr::Other(Either::Long(long)) => long_need(long, self.report),
            };
            let Some(need) = need else { continue };
            let purpose = ReferenceUse::Product(need.select.clone());
            links.push(NodeReference { at: *at, to: need.from.clone(), purpose });
            node.needs.insert(name.0.clone(), need);
        }
    }

    pub fn keep(&mut self, file: &NodeFile) -> Vec<RelPath> {
        let paths = file.keep.iter().flat_map(|keep| &keep.0);
        refuse_overlaps("keep", paths.clone().map(|path| (&path.0, path.at)), self.report);
        refuse_globs("keep", paths.clone().map(|path| (&path.0, path.at)), self.report);
        paths.map(|path| path.0.clone()).collect()
    }
}

pub(crate) fn long_need(file: &NeedFile, report: &mut DiagnosticSink) -> Option<Need> {
    let select = match (&file.select.kind.value, &file.select.path) {
        (ProductKind::Whole(product), None) => product.clone(),
        (ProductKind::Output, Some(path)) => Product::Output { path: path.0.clone() },
        _ => {
            report.error(file.select.at, "`select` has a `path` if, and only if, its kind is `output`");
            return None;
        }
    };
    Some(Need { from: file.from.value.clone(), select })
}

/// Refuses a glob, and a path in `.git`.
pub(crate) fn refuse_globs<'p>(
    key: &str,
    paths: impl Iterator<Item = (&'p RelPath, Position)>,
    report: &mut DiagnosticSink,
) {
    for (path, at) in paths {
        if path.as_str().contains(['*', '?']) {
            report.error(at, format!("`{key}` takes paths, not globs such as {}", quoted(path.as_str())));
        } else if path.as_str().split('/').next().is_some_and(|first| first.eq_ignore_ascii_case(".git")) {
            report.error(at, format!("`{key}` cannot hold the workspace's `.git`"));
        }
    }
}

/// Refuses two paths that are the same, or of which one lies inside the other.
pub(crate) fn refuse_overlaps<'p>(
    key: &str,
    paths: impl Iterator<Item = (&'p RelPath, Position)> + Clone,
    report: &mut DiagnosticSink,
) {
    let mut lines = HashMap::new();
    for (path, at) in paths.clone() {
        if let Some(line) = lines.insert(path.as_str(), at.line) {
            report.hinted(at, format!("`{key}` has `{path}` twice"), format!("see line {line}"));
        }
    }
    for (path, at) in paths {
        let mut folders = path.as_str().match_indices('/').map(|(slash, _)| &path.as_str()[..slash]);
        if let Some((folder, line)) = folders.find_map(|folder| lines.get_key_value(folder)) {
            report.hinted(at, format!("in `{key}`, `{path}` lies inside `{folder}`"), format!("see line {line}"));
        }
    }
}
