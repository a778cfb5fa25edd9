//! Takes a plan from its bytes to its resolved form.

use std::collections::{BTreeMap, BTreeSet};

use baton_proto::{
    Blob,
    plan::{Plan, PlanFile, Work},
    trigger::On,
};

use crate::{
    attachments::{Attachment, check_sealed},
    child::{ChildResult, Children},
    decode::{Dialect, KeyContext, Positioned, decode},
    diagnostic::{Diagnostic, DiagnosticSink, Diagnostics, Position},
    exposure::refuse_hidden_prompts,
    file::PlanDocument,
    graph::Linker,
    limits::MAX_CHILD_BYTES,
    on::{check_source, read_on},
    options::{Options, Stage},
    params::Params,
    preflight::ConnectorUse,
    reading::{Effort, Reading},
    resolver::Resolver,
    settings::budget,
    source::{PlanSource, WrittenSource, add_fetch},
    version::PlanVersion,
    yaml::{self, Shape, Value},
};

#[derive(Debug, Clone, PartialEq)]
pub struct ParsedPlan {
    pub plan: Plan,
    /// Absent if a worker fetches the source.
    pub source: Option<PlanSource>,
    /// A run's plan does not hold it.
    pub on: Option<On>,
    /// The parameters that have no value yet. A plan that has any must not be run.
    pub unset_params: BTreeSet<String>,
    /// The files that it and the children read so far name, sorted.
    pub attachments: Vec<Attachment>,
    pub warnings: Vec<Diagnostic>,
    /// Its own text holds a `hidden` check, or something that one uses.
    pub is_hidden: bool,
    pub(crate) version: PlanVersion,
    pub(crate) stage: Stage,
    pub(crate) connector_uses: Vec<ConnectorUse>,
    pub(crate) children: Children,
    pub(crate) result: ChildResult,
}

impl ParsedPlan {
    /// If the plan has a prompt, a `home`, a list of items or a child in a file, it must be read again: with `sealed` as
    /// its [`Options::files`], and the content of these blobs as its [`Options::texts`]. A child that is read then can
    /// ask for more, so repeat that until no blob is new.
    pub fn texts(&self, sealed: &BTreeMap<String, PlanFile>) -> Option<BTreeSet<Blob>> {
        let wanted = self.attachments.iter().filter_map(|it| Some(it.texts(sealed.get(&it.path)?, self.stage)));
        Some(wanted.flatten().collect::<BTreeSet<_>>()).filter(|blobs| !blobs.is_empty())
    }

    /// Whether this plan, or a child that has its source, pushes.
    pub fn pushes(&self) -> bool {
        self.children.push || self.plan.nodes.values().any(|node| node.pushes().is_some())
    }

    /// Whether this plan, or a child that has its source, merges.
    pub fn merges(&self) -> bool {
        self.children.merge || self.plan.nodes.values().any(|node| matches!(node.work, Work::Merge(_)))
    }

    pub(crate) fn has_agent(&self) -> bool {
        self.children.may_have_agent || self.plan.nodes.values().any(|node| node.agent().is_some())
    }
}

/// Reads a plan in YAML or JSON, checks it and resolves its defaults.
pub fn parse(text: &[u8], options: &Options) -> Result<ParsedPlan, Diagnostics> {
    let texts = options.texts.as_ref();
    parse_with(
        text,
        &Reading { options, texts, lineage: vec![Blob::of(text)], parent: None, effort: &Effort::default() },
    )
}

pub(crate) fn parse_with(text: &[u8], reading: &Reading<'_>) -> Result<ParsedPlan, Diagnostics> {
    let mut report = DiagnosticSink::default();
    let file = read(text, reading, &mut report);
    let resolved = file.and_then(|(mut file, dialect)| resolve(&mut file.value, dialect, reading, &mut report));
    let (parsed, warnings) = report.finish(resolved)?;
    Ok(ParsedPlan { warnings, ..parsed })
}

fn read(
    text: &[u8],
    reading: &Reading<'_>,
    report: &mut DiagnosticSink,
) -> Option<(Positioned<PlanDocument>, Dialect)> {
    let root = yaml::read(text, report)?;
    report.clean()?;
    if reading.parent.is_some() {
        spend(text.len() + root.expanded_bytes(), reading, report)?;
    }
    let dialect = dialect(&root);
    if matches!(root.shape, Shape::Empty | Shape::Null) {
        return empty(Position::START, report);
    }
    // A newer plan has keys that would only be reported as unknown.
    if let Some(entry) = root.entries().iter().find(|entry| &*entry.key == "version") {
        decode::<PlanVersion>(&entry.value, KeyContext { key: "version", at: entry.at, dialect }, report)?;
    }
    let file = decode(&root, KeyContext { key: "plan", at: root.at, dialect }, report);
    Some((report.clean().and(file)?, dialect))
}

/// Counts a child toward the family's limit. Nodes that each name a child with many such nodes multiply the work.
fn spend(bytes: usize, reading: &Reading<'_>, report: &mut DiagnosticSink) -> Option<()> {
    let spent = &reading.effort.children;
    spent.set(spent.get() + bytes);
    if spent.get() > MAX_CHILD_BYTES {
        let limit = MAX_CHILD_BYTES >> 20;
        let message = format!("counted once for each `plan` node, the child plans pass the limit of {limit} MiB");
        report.hinted(Position::START, message, "use one node with a `for_each`");
        return None;
    }
    Some(())
}

fn dialect(root: &Value) -> Dialect {
    let nodes = root.get("nodes").map_or(&[][..], Value::entries);
    Dialect {
        has_files_node: nodes.iter().any(|node| &*node.key == "files"),
        has_records: nodes.iter().any(|node| node.value.get("for_each").and_then(|each| each.get("key")).is_some()),
    }
}

fn empty<T>(at: Position, report: &mut DiagnosticSink) -> Option<T> {
    report.hinted(at, "the plan is empty", "add a node, such as `nodes: {hello: {run: echo hello}}`");
    None
}

fn resolve(
    file: &mut PlanDocument,
    dialect: Dialect,
    reading: &Reading<'_>,
    report: &mut DiagnosticSink,
) -> Option<ParsedPlan> {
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
    let on = read_on(file, reading, report);
    let params = Params::resolve(file, on.as_ref(), dialect, reading, report);
    let source = WrittenSource::read(file, &params, reading, report);
    check_source(file, &source, reading, report);
    let source_kind = source.kind(reading);
    let mut resolver = Resolver::new(file, reading, &params, &source_kind, report);
    let fetch = resolver.fetch_node(&source);
    let mut linker = Linker::with_capacity(written.len());
    for (name, mut node) in written {
        if let Some(effect) = &mut node.value.0.effect {
            params.admit_texts(&mut effect.value);
        }
        let draft = resolver.node(&name, node.at, &node.0);
        params.forget_text_places();
        linker.add(&name, node.at, draft, resolver.report)?;
    }
    let default_links = resolver.finish(file);
    let Resolver { version, mut attachments, mut connector_uses, children, holds_hidden, .. } = resolver;
    let result = file.result.as_ref().and_then(|name| linker.result(name, report));
    let mut linked = linker.link(&default_links, report)?;
    linked.warn_of_missed_changes(report);
    linked.refuse_unchecked(report);
    linked.await_testers(version, report)?;
    linked.refuse_impossible_conditions(report)?;
    linked.refuse_shown_files(&mut attachments, report)?;
    if version.has_gates() {
        linked.bound_fixers(report)?;
        linked.ask_for_lists(report)?;
    }
    if reading.parent.is_some() {
        spend(linked.size.bytes(), reading, report)?;
    }
    let result = linked.finish_result(file.result.as_deref().zip(result), fetch.is_some());
    let mut nodes = linked.with_baselines(report)?;
    if let Some(fetch) = fetch {
        add_fetch(fetch, &mut nodes, &mut connector_uses, report)?;
    }
    let attachments = attachments.used_by(&nodes);
    refuse_hidden_prompts(&attachments, report);
    check_sealed(&attachments, reading, report);
    let bound = attachments.iter().filter(|attachment| attachment.is_bound);
    let unset_params = params.unset().clone();
    let plan = Plan {
        version: version as u32,
        name: file.name.as_ref().map_or(&reading.options.name, |name| &name.0).clone(),
        budget: file.budget.as_ref().map(|file| budget(file, file.at, report)).unwrap_or_default(),
        params: params.values,
        files: bound.filter_map(|it| Some((it.path.clone(), reading.file(&it.path)?.clone()))).collect(),
        result: file.result.as_ref().map(|name| name.value.clone()),
        nodes,
    };
    let parsed = ParsedPlan {
        is_hidden: holds_hidden || plan.nodes.values().flat_map(|node| &node.verify).any(|verify| verify.hidden),
        plan,
        source: if let WrittenSource::Sealed(source) = source { source } else { None },
        on,
        unset_params,
        attachments,
        warnings: Vec::new(),
        version,
        stage: reading.options.stage,
        connector_uses,
        children,
        result,
    };
    if let Some(budget) = file.budget.as_ref().filter(|_| !parsed.has_agent()) {
        report.warn(budget.at, "the `budget` has no agent to apply to", "it bounds only the use of models");
    }
    Some(parsed)
}
