//! Resolves `verify`: first by itself, as `defaults` may hold it, and then for the node that has it.

use std::collections::BTreeMap;

use baton_proto::{
    NodeId, RelPath,
    plan::{CheckInput, Command, ListKey, Need, Node, Product, Template, TestList, Verify},
};

use crate::{
    check_file::{FileOr, ListFile, VerifyFile},
    decode::{Either, List, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::CommandFile,
    graph::{NodeReference, ReferenceUse},
    inputs::{long_need, refuse_overlaps},
    keys::Keys,
    limits::MAX_LINE_BYTES,
    params::Params,
    reference::CheckReference,
    resolver::Resolver,
    scalar::{MustFix, is_line},
    settings::{command, distinct, glob},
};

/// A check that has yet to take what depends on its node: the image, the timeout and `needs`.
#[derive(Clone, Default)]
pub(crate) struct CheckSettings {
    pub verify: Verify,
    pub timeout_ms: Option<u64>,
    needs: Vec<(RelPath, Positioned<WrittenInput>)>,
    /// Where each of `verify.lists` stands.
    list_positions: BTreeMap<ListKey, Position>,
}

#[derive(Clone)]
enum WrittenInput {
    Product(Need),
    File(String),
    Kept(NodeId),
}

/// Where a node's check was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckOrigin {
    Node,
    Defaults,
}

impl CheckSettings {
    pub fn read(
        file: &Either<CommandFile, VerifyFile>,
        at: Position,
        params: &Params,
        report: &mut DiagnosticSink,
    ) -> Self {
        let long = match file {
            Either::Short(run) => return Self::of_command(command(run, at, report)),
            Either::Long(long) => long,
        };
        if long.run.is_some() == long.from.is_some() {
            report.error(at, "`verify` needs exactly one of `run` and `from`");
            // A check with no `run` would get a second error, as `from: agent`.
            return Self::of_command(Command::Argv(Vec::new()));
        }
        refuse_combinations(long, report);
        let verify = Verify {
            run: long.run.as_ref().map(|run| command(run, run.at, report)),
            image: long.image.as_ref().map(|image| params.image(image, image.at, report)),
            network: distinct(long.network.iter().flat_map(|list| &list.0).map(|host| host.0.clone())),
            report: reports(long, params, report),
            must_fix_command: must_fix_command(long),
            new_tests: long.new_tests.as_ref().map_or_else(Vec::new, |paths| {
                entries("new_tests", paths.at, paths, report, |path, report| glob("new_tests", path, params, report))
            }),
            hidden: long.hidden.as_ref().is_some_and(|hidden| hidden.0),
            retries: long.retries.as_ref().map_or(0, |count| count.0),
            ..Verify::default()
        };
        let timeout_ms = long.timeout.as_ref().map(|millis| millis.0);
        let mut check = Self { verify, timeout_ms, needs: needs(long, report), ..Self::default() };
        check.add_list(ListKey::MustFix, long.must_fix.as_ref(), |value| value.0.clone(), params, report);
        let others = [
            (ListKey::MustPass, &long.must_pass),
            (ListKey::MayFail, &long.may_fail),
            (ListKey::MayDrop, &long.may_drop),
        ];
        for (key, list) in others {
            check.add_list(key, list.as_ref(), |product| Some(product.0.clone()), params, report);
        }
        check
    }

    fn of_command(run: Command) -> Self {
        Self { verify: Verify { run: Some(run), ..Verify::default() }, ..Self::default() }
    }

    fn add_list<S>(
        &mut self,
        key: ListKey,
        file: Option<&Positioned<ListFile<S>>>,
        product: impl Fn(&S) -> Option<Need>,
        params: &Params,
        report: &mut DiagnosticSink,
    ) {
        let Some(Positioned { at, value }) = file else { return };
        let list = match value {
            FileOr::File(path) => TestList::File(path.clone()),
            FileOr::Other(Either::Short(scalar)) => match product(scalar) {
                Some(need) => TestList::Product(need),
                None => return,
            },
            FileOr::Other(Either::Long(list)) => {
                TestList::Patterns(entries(&key.to_string(), *at, list, report, |pattern, report| {
                    let filled = params.preview(pattern, MAX_LINE_BYTES, report);
                    if filled.is_some_and(|filled| !is_line(&filled, MAX_LINE_BYTES)) {
                        report.error(pattern.at, format!("an entry of `{key}` must be one line, and not empty"));
                    }
                    pattern.value.clone()
                }))
            }
        };
        self.verify.lists.insert(key, list);
        self.list_positions.insert(key, *at);
    }

    /// The names of the check's inputs, and where each stands.
    pub fn input_names(&self) -> impl Iterator<Item = (&RelPath, Position)> + Clone {
        self.needs.iter().map(|(name, input)| (name, input.at))
    }

    /// The references to other nodes than `own`.
    pub fn links(&self, own: Option<&NodeId>) -> Vec<NodeReference> {
        let inputs = self.needs.iter().filter_map(|(_, Positioned { at, value })| match value {
            WrittenInput::Product(Need { from, select }) if Some(from) != own => {
                Some(NodeReference { at: *at, to: from.clone(), purpose: ReferenceUse::Product(select.clone()) })
            }
            _ => None,
        });
        let lists = self.verify.lists.iter().filter_map(|(key, list)| match list {
            TestList::Product(Need { from, select }) => Some(NodeReference {
                at: self.list_positions[key],
                to: from.clone(),
                purpose: ReferenceUse::List(select.clone()),
            }),
            _ => None,
        });
        inputs.chain(lists).collect()
    }
}

fn must_fix_command(file: &VerifyFile) -> bool {
    matches!(file.must_fix.as_deref(), Some(FileOr::Other(Either::Short(MustFix(None)))))
}

fn refuse_combinations(file: &VerifyFile, report: &mut DiagnosticSink) {
    for (key, at) in file.given() {
        let is_command = key == "must_fix" && must_fix_command(file);
        let names_tests = ["must_fix", "must_pass", "may_fail", "may_drop", "new_tests"].contains(&key) && !is_command;
        let hides = key == "hidden" && file.hidden.as_ref().is_some_and(|hidden| hidden.0);
        if file.from.is_some() && (key == "report" || is_command || names_tests || hides) {
            let message = format!("`{key}` cannot go with `from: agent`, where the agent chooses the command");
            report.hinted(at, message, "give the command as `run`");
        } else if names_tests && file.report.is_none() {
            let hint = "have the command write JUnit XML, and name that file as `report`";
            report.hinted(at, format!("`{key}` needs a `report`, which tells which tests ran"), hint);
        } else if is_command && file.report.is_some() {
            report.hinted(at, "`must_fix: true` is for a check with no `report`", "list the tests that must be fixed");
        }
    }
}

/// Resolves each entry of a list that may not be empty.
fn entries(
    key: &str,
    at: Position,
    list: &List<Template>,
    report: &mut DiagnosticSink,
    resolve: impl Fn(&Positioned<Template>, &mut DiagnosticSink) -> Template,
) -> Vec<Template> {
    if list.0.is_empty() {
        report.hinted(at, format!("`{key}` is empty"), "give it an entry, or remove it");
    }
    list.0.iter().map(|entry| resolve(entry, report)).collect()
}

fn reports(file: &VerifyFile, params: &Params, report: &mut DiagnosticSink) -> Vec<Template> {
    let resolve = |entry: &Positioned<Template>, report: &mut DiagnosticSink| {
        if entry.0.starts_with('$') {
            report.hinted(entry.at, "`report` expands no variable", "for $BATON_OUTPUTS/PATH, write outputs/PATH");
        } else if entry.0.starts_with('!') {
            report.hinted(entry.at, "`report` takes no exclusion", "name only the files that the command writes");
        }
        glob("report", entry, params, report)
    };
    match &file.report {
        None => Vec::new(),
        Some(Positioned { at, value: Either::Short(one) }) => {
            vec![resolve(&Positioned { at: *at, value: one.clone() }, report)]
        }
        Some(Positioned { at, value: Either::Long(list) }) => entries("report", *at, list, report, resolve),
    }
}

fn needs(file: &VerifyFile, report: &mut DiagnosticSink) -> Vec<(RelPath, Positioned<WrittenInput>)> {
    let named = file.needs.iter().flat_map(|needs| &needs.0);
    refuse_overlaps("needs", named.clone().map(|(name, input)| (&name.0, input.at)), report);
    let inputs = named.filter_map(|(name, Positioned { at, value })| {
        let value = match value {
            FileOr::File(path) => WrittenInput::File(path.clone()),
            FileOr::Other(Either::Short(CheckReference::Kept(node))) => WrittenInput::Kept(node.clone()),
            FileOr::Other(Either::Short(CheckReference::Product(need))) => WrittenInput::Product(need.clone()),
            FileOr::Other(Either::Long(long)) => WrittenInput::Product(long_need(long, report)?),
        };
        Some((name.0.clone(), Positioned { at: *at, value }))
    });
    inputs.collect()
}

impl Resolver<'_> {
    /// The check of the node `name`, which must have its settings, its inputs and its `keep` already.
    pub fn check(&mut self, name: &NodeId, node: &Node, check: &CheckSettings, origin: CheckOrigin) -> Verify {
        let mut verify = Verify {
            image: check.verify.image.clone().or_else(|| node.image.clone()),
            timeout_ms: check.timeout_ms.unwrap_or(node.timeout_ms),
            tree_only: self.version.has_gates() && node.agent().is_some(),
            ..check.verify.clone()
        };
        for (key, list) in &verify.lists {
            if let TestList::File(path) = list {
                self.attachments.note(path, check.list_positions[key]);
            }
        }
        // In `defaults`, a name means that one node, which the check then passes over.
        let own = Some(name).filter(|_| origin == CheckOrigin::Node);
        for (input, written) in &check.needs {
            verify.needs.extend(self.check_input(own, node, written).map(|resolved| (input.clone(), resolved)));
        }
        if verify.hidden && node.agent().is_some() {
            self.refuse_shown(name, node, check);
        }
        verify
    }

    fn check_input(
        &mut self,
        own: Option<&NodeId>,
        node: &Node,
        input: &Positioned<WrittenInput>,
    ) -> Option<CheckInput> {
        let (message, hint) = match &input.value {
            WrittenInput::File(path) => {
                self.attachments.note(path, input.at);
                return Some(CheckInput::File(path.clone()));
            }
            WrittenInput::Product(need) if Some(&need.from) != own => return Some(CheckInput::Product(need.clone())),
            WrittenInput::Product(Need { from, select }) => match select {
                Product::Output { path } if node.work.kind() != "merge" => {
                    return Some(CheckInput::OwnOutput(path.clone()));
                }
                _ => (
                    format!("the check of `{from}` cannot need that node's own {select}"),
                    "of its own node, a check can need the outputs and the kept paths of a `run` or an `agent`".into(),
                ),
            },
            WrittenInput::Kept(from) if Some(from) != own => (
                format!("only the node's own `verify` can need `{from}.kept`"),
                format!("elsewhere, write `restore: [{from}]`"),
            ),
            WrittenInput::Kept(from) if node.keep.is_empty() => {
                (format!("`{from}` keeps nothing for its check"), format!("give `{from}` a `keep`"))
            }
            WrittenInput::Kept(_) => return Some(CheckInput::OwnKept),
        };
        self.report.hinted(input.at, message, hint);
        None
    }

    /// Refuses a hidden check whose input or list is also among the agent's own inputs.
    fn refuse_shown(&mut self, name: &NodeId, node: &Node, check: &CheckSettings) {
        let has_file = |path: &String| node.files.values().any(|given| given == path);
        let has_product = |need: &Need| node.needs.values().any(|given| given == need);
        let inputs = check.needs.iter().filter(|(_, input)| match &input.value {
            WrittenInput::File(path) => has_file(path),
            WrittenInput::Product(need) => has_product(need),
            WrittenInput::Kept(_) => false,
        });
        let lists = check.verify.lists.iter().filter(|(_, list)| match list {
            TestList::File(path) => has_file(path),
            TestList::Product(need) => has_product(need),
            TestList::Patterns(_) => false,
        });
        for at in inputs.map(|(_, input)| input.at).chain(lists.map(|(key, _)| check.list_positions[key])) {
            let message = format!("the check is `hidden`, and `{name}` gives this to its agent too");
            self.report.hinted(at, message, "remove it from the node's own `needs`");
        }
    }
}

/// Every template of a check.
pub(crate) fn templates(verify: &Verify) -> impl Iterator<Item = &Template> {
    let patterns = verify.lists.values().flat_map(|list| match list {
        TestList::Patterns(patterns) => patterns.as_slice(),
        TestList::Product(_) | TestList::File(_) => &[],
    });
    verify.report.iter().chain(&verify.new_tests).chain(patterns)
}
