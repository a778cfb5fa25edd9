//! Resolves a `plan` node, and checks its child as far as that can be done before a run.

use std::collections::{BTreeMap, HashMap};

use baton_proto::{
    Blob, NodeId,
    plan::{ChildFile, ChildPlan, MAX_NESTING, Node, Template, Work, given_file_key},
    text::quoted,
};

use crate::{
    attachments::Attachment,
    check_file::FileOr,
    decode::Positioned,
    diagnostic::Position,
    entry,
    file::NodeFile,
    graph::{NodeReference, ReferenceUse},
    kind::WrittenKind,
    limits::{MAX_ARGUMENT_BYTES, MAX_CHILD_BYTES},
    linked::LinkedPlan,
    options::Options,
    params::ItemKind,
    reading::{ParentNode, Reading},
    reference::ChildReference,
    resolve::{ParsedPlan, parse_with},
    resolver::Resolver,
};

/// What a plan gives the node that runs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChildResult {
    /// The child's text is not at hand.
    Unread,
    Absent,
    Node {
        kind: WrittenKind,
        /// Its tree builds on a source that the parent does not have.
        is_fetched: bool,
        may_be_checked: bool,
    },
}

impl ChildResult {
    pub fn has_tree(&self) -> bool {
        matches!(self, Self::Node { kind, is_fetched: false, .. } if kind.has_tree())
    }
}

/// What a plan must know of the plans below it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Children {
    /// One that has this plan's source pushes.
    pub push: bool,
    /// One that has this plan's source merges.
    pub merge: bool,
    pub may_have_agent: bool,
    /// Some node of one has no image.
    pub use_host: bool,
    /// Each with its path.
    pub with_connectors: Vec<(String, ParsedPlan)>,
}

impl Resolver<'_> {
    pub fn child_plan(&mut self, file: &NodeFile, links: &mut Vec<NodeReference>) -> Option<ChildPlan> {
        let path = file.plan.as_ref()?;
        let attachment = self.attachments.mark(&path.0, path.at);
        attachment.is_plan = true;
        attachment.is_bound = true;
        let prefix = entry::prefix_of(&path.0);
        let attached = self.reading.files_below(&prefix).map(|(own, _)| (own.to_owned(), format!("{prefix}{own}")));
        let mut child = ChildPlan { path: path.0.clone(), attached: attached.collect(), ..ChildPlan::default() };
        for (name, value) in file.params.iter().flat_map(|params| &params.0) {
            self.params.check_with_texts(value, value.at, MAX_ARGUMENT_BYTES, self.report);
            child.text_params.extend(self.params.texts_in(value).next().map(|_| name.0.clone()));
            child.params.insert(name.0.clone(), value.value.clone());
        }
        for (name, given) in file.files.iter().flat_map(|files| &files.0) {
            child.files.insert(name.0.clone(), self.child_file(given, links)?);
        }
        Some(child)
    }

    fn child_file(
        &mut self,
        Positioned { at, value }: &Positioned<FileOr<ChildReference>>,
        links: &mut Vec<NodeReference>,
    ) -> Option<ChildFile> {
        match value {
            FileOr::File(key) => {
                self.attachments.mark(key, *at).is_bound = true;
                Some(ChildFile::File(key.clone()))
            }
            FileOr::Other(ChildReference { field: Some(field), .. }) if self.params.item() == ItemKind::Record => {
                Some(ChildFile::Field(field.clone()))
            }
            FileOr::Other(ChildReference { product: Some(need), .. }) => {
                let purpose = ReferenceUse::Product(need.select.clone());
                links.push(NodeReference { at: *at, to: need.from.clone(), purpose });
                Some(ChildFile::Product(need.clone()))
            }
            FileOr::Other(_) => {
                let hint = "write `for_each: {from: LIST, key: FIELD}`";
                self.report.hinted(*at, "`item.FIELD` needs a `for_each` with a `key` on its node", hint);
                None
            }
        }
    }

    /// `node` must have its `for_each` already. `None` means that an error was reported.
    pub fn read_child(&mut self, name: &NodeId, file: &NodeFile, node: &Node) -> Option<ChildResult> {
        let work = node.child()?;
        let at = file.plan.as_ref()?.at;
        let Some(text) = self.reading.text(&work.path).filter(|_| !self.reading.is_start()) else {
            for key in work.attached.values() {
                self.attachments.mark(key, at).is_bound = true;
            }
            self.children.may_have_agent = true;
            return Some(ChildResult::Unread);
        };
        let mut child = self.parse_child(name, work, text, at)?;
        self.report.include(&work.path, Ok(std::mem::take(&mut child.warnings)));
        self.take_files(file, node, &child);
        self.check_image(&work.path, at, &child);
        if let Some(budget) = file.settings.budget.as_ref().filter(|it| it.0.is_some() && !child.has_agent()) {
            self.report.warn(budget.at, "the `budget` has no agent to apply to", "it bounds only the use of models");
        }
        let shares_source = child.plan.fetch().is_none();
        self.children.push |= shares_source && child.pushes();
        self.children.merge |= shares_source && child.merges();
        self.children.may_have_agent |= child.has_agent();
        let result = child.result;
        if child.uses_connectors() {
            self.children.with_connectors.push((work.path.clone(), child));
        }
        Some(result)
    }

    fn parse_child(&mut self, name: &NodeId, work: &ChildPlan, text: &[u8], at: Position) -> Option<ParsedPlan> {
        let above = self.reading;
        let blob = Blob::of(text);
        if above.lineage.contains(&blob) {
            let message = format!("the plans form a cycle: {} is this plan, or one above it", quoted(&work.path));
            self.report.hinted(at, message, "a plan cannot start itself");
            return None;
        }
        if above.lineage.len() > MAX_NESTING {
            let message = format!("`plan` nodes nest deeper than the limit of {MAX_NESTING}");
            self.report.hinted(at, message, "move the child's nodes into this plan");
            return None;
        }
        // The child that passed the limit has reported that.
        if above.effort.children.get() > MAX_CHILD_BYTES {
            self.report.error(Position::START, "not all child plans were read");
            return None;
        }
        let is_known = |value: &Template| self.params.is_fixed(value);
        let known = work.params.iter().filter(|(_, value)| is_known(value));
        let prefix = entry::prefix_of(&work.path);
        let own = above.files_below(&prefix).map(|(path, file)| (path.to_owned(), file.clone()));
        let given = work.files.iter().filter_map(|(name, file)| match file {
            ChildFile::File(key) => Some((given_file_key(name), above.file(key)?.clone())),
            ChildFile::Field(_) | ChildFile::Product(_) => None,
        });
        let options = Options {
            params: known.map(|(name, value)| (name.clone(), value.fill(self.params.as_values()))).collect(),
            text_params: work.text_params.clone(),
            files: Some(own.chain(given).collect()),
            stage: above.options.stage,
            ..Options::default()
        };
        let parent = ParentNode {
            name,
            prefix: format!("{}{prefix}", above.prefix()),
            open_params: work.params.iter().filter(|(_, value)| !is_known(value)).map(|(name, _)| &**name).collect(),
            files: work.files.keys().map(String::as_str).collect(),
            source: self.source,
        };
        let lineage = above.lineage.iter().copied().chain([blob]).collect();
        let reading =
            Reading { options: &options, texts: above.texts, lineage, parent: Some(parent), effort: above.effort };
        parse_with(text, &reading).map_err(|errors| self.report.include(&work.path, Err(errors))).ok()
    }

    /// Makes the child's files this plan's too, and holds what it is given against how it uses that.
    fn take_files(&mut self, file: &NodeFile, node: &Node, child: &ParsedPlan) -> Option<()> {
        let work = node.child()?;
        // A child that fetches its own source cannot find a hidden file in this one.
        let shares_source = child.plan.fetch().is_none();
        let here = |used: &Attachment| Attachment { is_hidden: used.is_hidden && shares_source, ..used.clone() };
        self.attachments.mark(&work.path, file.plan.as_ref()?.at).is_hidden |= child.is_hidden && shares_source;
        let mut given = BTreeMap::new();
        for used in &child.attachments {
            if let Some(name) = used.given_name() {
                given.insert(name, used);
                continue;
            }
            let attachment = self.attachments.mark(&(entry::prefix_of(&work.path) + &used.path), used.at);
            attachment.add_uses(&here(used));
            attachment.is_bound = true;
        }

        let written = file.files.iter().flat_map(|files| &files.0);
        let mut shown = HashMap::new();
        for (name, _) in
            written.clone().filter(|(name, _)| given.get(&*name.0).is_some_and(|used| used.is_shown || used.is_prompt))
        {
            shown.insert(baton_proto::to_json(&work.files[&name.0]), &name.0);
        }
        for (name, Positioned { at, .. }) in written {
            let Some(used) = given.get(&*name.0) else {
                let message = format!("{} does not use `files.{}`", quoted(&work.path), name.0);
                self.report.unknown(*at, message, &name.0, given.keys().copied());
                continue;
            };
            let origin = &work.files[&name.0];
            if let ChildFile::File(key) = origin {
                self.attachments.mark(key, *at).add_uses(&here(used));
            }
            if !used.is_hidden {
                continue;
            }
            let mut other = shown.get(&baton_proto::to_json(origin)).map(|other| format!("the file `{other}`"));
            if let ChildFile::Field(field) = origin {
                let param = work.params.iter().find(|(_, value)| value.fields().any(|it| it == field));
                other = other.or(param.map(|(param, _)| format!("the parameter `{param}`")));
                if shares_source {
                    self.hide_list(node.for_each.as_deref().map(|each| &each.items), *at);
                }
            }
            if let Some(other) = other {
                let message =
                    format!("a `hidden` check uses `files.{}`, and its agent gets the same as {other}", name.0);
                self.report.hinted(*at, message, "give it only as this file");
            }
        }
        Some(())
    }

    /// A child takes nothing from `defaults`, which must not leave its nodes on the host unnoticed.
    fn check_image(&mut self, path: &str, at: Position, child: &ParsedPlan) {
        const HINT: &str = "give the child an image of its own, or one from `params`";
        let has_sandbox =
            |node: &Node| matches!(node.work, Work::Run(_)) || node.agent().is_some() || node.verify.is_some();
        let uses_host =
            child.children.use_host || child.plan.nodes.values().any(|node| has_sandbox(node) && node.image.is_none());
        self.children.use_host |= uses_host;
        let on_host = |what: &str| format!("{what} does not reach {}, which has nodes with no image", quoted(path));
        let has_default = self.defaults.image.as_ref().is_some_and(|image| image.is_some());
        match (self.reading.options.image.is_some(), uses_host) {
            (true, true) => self.report.hinted(at, on_host("--image"), HINT),
            (true, false) => {
                self.report.warn(at, format!("--image does not reach {}", quoted(path)), "it keeps its own")
            }
            (false, true) if has_default => self.report.warn(at, on_host("the default `image`"), HINT),
            (false, _) => {}
        }
    }
}

impl LinkedPlan {
    /// What this plan gives a parent. `result` is its `result` node, with that node's kind.
    pub fn finish_result(&self, result: Option<(&NodeId, WrittenKind)>, fetches: bool) -> ChildResult {
        let Some((name, kind)) = result else { return ChildResult::Absent };
        let may_be_checked = self.may_be_checked()[self.index(name)];
        match self.results.get(name) {
            None => ChildResult::Node { kind, is_fetched: fetches, may_be_checked },
            Some(&ChildResult::Node { kind, is_fetched, .. }) => {
                ChildResult::Node { kind, is_fetched: is_fetched || fetches, may_be_checked }
            }
            Some(other) => *other,
        }
    }
}
