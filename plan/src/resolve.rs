//! Takes a plan from its bytes to its resolved form.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    Blob, HistoryDepth, RelPath,
    plan::{Plan, PlanFile},
};

use crate::{
    attachments::{Attachment, check_sealed},
    decode::{Either, KeyContext, Positioned, decode},
    diagnostic::{Diagnostic, DiagnosticSink, Diagnostics, Position},
    file::PlanDocument,
    graph::Linker,
    options::Options,
    params::Params,
    preflight::ConnectorUse,
    resolver::Resolver,
    settings::budget,
    version::PlanVersion,
    yaml::{self, Shape},
};

#[derive(Debug, Clone, PartialEq)]
pub struct ParsedPlan {
    pub plan: Plan,
    pub source: Option<PlanSource>,
    /// The paths that it names with `{file: PATH}`, sorted.
    pub attachments: Vec<Attachment>,
    pub warnings: Vec<Diagnostic>,
    pub(crate) version: PlanVersion,
    pub(crate) connector_uses: Vec<ConnectorUse>,
}

impl ParsedPlan {
    /// If the plan has a prompt in a file or a `home`, it must be read again: with `sealed` as its [`Options::files`],
    /// and the content of these blobs as its [`Options::texts`].
    pub fn texts(&self, sealed: &BTreeMap<String, PlanFile>) -> Option<BTreeSet<Blob>> {
        let mut wanted = self.attachments.iter().filter(|it| it.is_prompt || it.is_home).peekable();
        wanted.peek()?;
        Some(wanted.filter_map(|it| Some(it.texts(sealed.get(&it.path)?))).flatten().collect())
    }
}

/// The plan's `source`, and where it stands, for errors in sealing it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanSource {
    pub spec: SourceSpec,
    pub history: Option<HistoryDepth>,
    pub at: Position,
}

/// Paths are as written: relative to the plan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SourceSpec {
    Folder(String),
    /// `folder` is the part of the revision that is the source, if not all of it.
    Git {
        url: String,
        rev: Option<String>,
        folder: Option<RelPath>,
    },
}

/// Reads a plan in YAML or JSON, checks it and resolves its defaults.
pub fn parse(text: &[u8], options: &Options) -> Result<ParsedPlan, Diagnostics> {
    let mut report = DiagnosticSink::default();
    let resolved = read(text, &mut report).and_then(|mut file| resolve(&mut file.value, options, &mut report));
    let (parsed, warnings) = report.finish(resolved)?;
    Ok(ParsedPlan { warnings, ..parsed })
}

fn read(text: &[u8], report: &mut DiagnosticSink) -> Option<Positioned<PlanDocument>> {
    let root = yaml::read(text, report)?;
    report.clean()?;
    match &root.shape {
        Shape::Empty | Shape::Null => return empty(Position::START, report),
        // A newer plan has keys that would only be reported as unknown.
        Shape::Map(entries) => {
            if let Some(entry) = entries.iter().find(|entry| &*entry.key == "version") {
                decode::<PlanVersion>(&entry.value, KeyContext { key: "version", at: entry.at }, report)?;
            }
        }
        _ => {}
    }
    let file = decode(&root, KeyContext { key: "plan", at: root.at }, report);
    report.clean().and(file)
}

fn empty<T>(at: Position, report: &mut DiagnosticSink) -> Option<T> {
    report.hinted(at, "the plan is empty", "add a node, such as `nodes: {hello: {run: echo hello}}`");
    None
}

fn resolve(file: &mut PlanDocument, options: &Options, report: &mut DiagnosticSink) -> Option<ParsedPlan> {
    if file.nodes.0.is_empty() {
        return empty(file.nodes.at, report);
    }
    // Each node is freed once it is resolved, as a large plan's are most of a coordinator's peak memory.
    let written = std::mem::take(&mut file.nodes.value.0);
    let file = &*file;
    if file.version.is_none() {
        let message =
            "the plan has no `version`, so it is version 1, where work that was not done or tested can succeed";
        report.warn(Position::START, message, "add `version: 2`, or `version: 1` to keep it as it is");
    }
    let source = source(file, report);
    let params = Params::resolve(file, options, report);
    let mut resolver = Resolver::new(file, options, &params, report);
    let mut linker = Linker::with_capacity(written.len());
    for (name, node) in written {
        let draft = resolver.node(&name, node.at, &node.0);
        linker.add(&name, node.at, draft, resolver.report)?;
    }
    let default_links = resolver.finish(file, options);
    let Resolver { version, attachments, connector_uses, .. } = resolver;
    let mut linked = linker.link(&default_links, report)?;
    linked.warn_of_missed_changes(report);
    linked.refuse_unchecked(report);
    linked.await_testers(version, report)?;
    if version.has_gates() {
        linked.bound_fixers(report)?;
    }
    let nodes = linked.with_baselines(report)?;
    let attachments = attachments.used_by(&nodes);
    if let Some(sealed) = &options.files {
        check_sealed(&attachments, sealed, report);
    }
    if let Some(budget) = file.budget.as_ref().filter(|_| nodes.values().all(|node| node.agent().is_none())) {
        report.warn(budget.at, "the `budget` has no agent to apply to", "it bounds only the use of models");
    }
    let bound = attachments.iter().filter(|attachment| attachment.is_bound);
    let files =
        bound.filter_map(|it| Some((it.path.clone(), options.files.as_ref()?.get(&it.path)?.clone()))).collect();
    let plan = Plan {
        version: version as u32,
        name: file.name.as_ref().map_or(&options.name, |name| &name.0).clone(),
        budget: file.budget.as_ref().map(|file| budget(file, file.at, report)).unwrap_or_default(),
        params: params.values,
        files,
        result: None,
        nodes,
    };
    Some(ParsedPlan { plan, source, attachments, warnings: Vec::new(), version, connector_uses })
}

fn source(file: &PlanDocument, report: &mut DiagnosticSink) -> Option<PlanSource> {
    let Positioned { at, value } = file.source.as_ref()?;
    let keys = match value {
        Either::Short(folder) => {
            return Some(PlanSource { spec: SourceSpec::Folder(folder.0.clone()), history: None, at: *at });
        }
        Either::Long(keys) => keys,
    };
    let spec = match (&keys.git, &keys.path, &keys.rev) {
        (Some(git), path, rev) => {
            let inner = path.as_ref().map(|path| (path.at, path.0.trim_start_matches("./").trim_end_matches('/')));
            let folder = inner.filter(|(_, folder)| !matches!(*folder, "" | ".")).map(|(at, folder)| {
                let hint = "write it from the repository's root, such as `services/api`";
                folder.parse().map_err(|_| (at, "with `git`, `path` is a folder inside the repository", hint))
            });
            let rev = rev.as_ref().map(|rev| rev.0.clone());
            folder.transpose().map(|folder| SourceSpec::Git { url: git.0.clone(), rev, folder })
        }
        (None, Some(folder), None) => Ok(SourceSpec::Folder(folder.0.clone())),
        (None, Some(_), Some(rev)) => {
            Err((rev.at, "a folder is taken as it stands, so it has no `rev`", "write `git` in place of `path`"))
        }
        (None, None, _) => Err((*at, "`source` lacks the key `git` or `path`", "`path: .` is the plan's folder")),
    };
    let spec = spec.map_err(|(at, message, hint)| report.hinted(at, message, hint)).ok()?;
    Some(PlanSource { spec, history: keys.history.as_ref().map(|depth| depth.0), at: *at })
}
