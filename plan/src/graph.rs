//! Joins resolved nodes: each reference must name a node that can serve it, and none may lead back to its start.

use std::collections::HashMap;

use baton_proto::{
    NodeId, RelPath,
    plan::{Action, Need, Node, Product, QUOTED_INPUT, Work},
};
use indexmap::IndexMap;

use crate::{
    child::ChildResult,
    decode::Positioned,
    default_links::DefaultLinks,
    diagnostic::{DiagnosticSink, Position},
    kind::WrittenKind,
    linked::LinkedPlan,
    size::SizeCounter,
};

const WITH_TREES: &str = "`run`, `agent` and `merge`";

/// A node that lacks only what depends on other nodes.
pub(crate) struct UnlinkedNode {
    pub node: Node,
    pub kind: WrittenKind,
    /// For a `plan` node, unless its child is wrong.
    pub result: Option<ChildResult>,
    pub links: Vec<NodeReference>,
    pub takes_default_restore: bool,
    pub takes_default_check: bool,
}

/// A reference to a node.
pub(crate) struct NodeReference {
    pub at: Position,
    pub to: NodeId,
    pub purpose: ReferenceUse,
}

pub(crate) enum ReferenceUse {
    Order,
    Product(Product),
    /// The product is one file that lists items or tests.
    List(Product),
    Tree,
    Merged,
    Kept,
    Proposal,
    /// A pull request or a comment quotes the product.
    Quoted(Product),
    Push,
    Changed,
}

#[derive(Default)]
pub(crate) struct Linker {
    /// A node that is wrong is `None`, so that references to it add no errors.
    pub drafts: IndexMap<NodeId, Positioned<Option<UnlinkedNode>>>,
    pub size: SizeCounter,
    /// The evidence that each proposer needs, found once however many effects name it.
    evidence: HashMap<NodeId, Vec<(String, Need)>>,
}

/// For each node, the nodes that it depends on and where it says so.
pub(crate) type Edges = Vec<Vec<(usize, Position)>>;

impl Linker {
    pub fn with_capacity(nodes: usize) -> Self {
        Self { drafts: IndexMap::with_capacity(nodes), ..Self::default() }
    }

    /// `None` means that there is no point in going on.
    pub fn add(
        &mut self,
        name: &NodeId,
        at: Position,
        draft: Option<UnlinkedNode>,
        report: &mut DiagnosticSink,
    ) -> Option<()> {
        self.size.add_node(name, draft.as_ref().map(|draft| &draft.node), at, report)?;
        self.drafts.insert(name.clone(), Positioned { at, value: draft });
        (!report.is_full()).then_some(())
    }

    pub fn link(mut self, defaults: &DefaultLinks, report: &mut DiagnosticSink) -> Option<LinkedPlan> {
        let mut edges: Edges = Vec::with_capacity(self.drafts.len());
        for draft in self.drafts.values() {
            let links = draft.iter().flat_map(|draft| &draft.links);
            edges.push(links.filter_map(|link| Some((self.follow(link, report)?, link.at))).collect());
        }
        let kept = defaults.restore.iter().map(|to| NodeReference {
            at: to.at,
            to: to.value.clone(),
            purpose: ReferenceUse::Kept,
        });
        let kept: Vec<_> = kept.filter_map(|link| Some((self.follow(&link, report)?, link.at))).collect();
        let needed = defaults.check.iter().filter_map(|link| self.follow(link, report)).collect();
        self.refuse_cycle(&edges, report);
        report.clean()?;
        for (keeper, at) in kept {
            self.restore_by_default(keeper, at, &mut edges, report)?;
        }
        self.withdraw_default_check(needed, &edges, report);
        for index in 0..self.drafts.len() {
            self.bind_effect(index, report)?;
        }
        let positions = self.drafts.values().map(|draft| draft.at).collect();
        let results = self.drafts.iter().filter_map(|(name, draft)| Some((name.clone(), draft.as_ref()?.result?)));
        let results = results.collect();
        let nodes = self.drafts.into_iter().map(|(name, draft)| Some((name, draft.value?.node)));
        Some(LinkedPlan { nodes: nodes.collect::<Option<_>>()?, positions, size: self.size, results })
    }

    /// The index of the node that a link names.
    fn follow(&self, link: &NodeReference, report: &mut DiagnosticSink) -> Option<usize> {
        let NodeReference { at, to, purpose } = link;
        let Some((index, _, target)) = self.drafts.get_full(to) else {
            report.unknown(*at, format!("unknown node `{to}`"), to.as_str(), self.drafts.keys().map(NodeId::as_str));
            return None;
        };
        if let Some((message, hint)) = target.as_ref().and_then(|target| target.refusal(to, purpose)) {
            report.hinted(*at, message, hint);
        }
        Some(index)
    }

    /// The kind of the plan's `result` node.
    pub fn result(&self, name: &Positioned<NodeId>, report: &mut DiagnosticSink) -> Option<WrittenKind> {
        let link = NodeReference { at: name.at, to: name.value.clone(), purpose: ReferenceUse::Order };
        let draft = self.drafts[self.follow(&link, report)?].as_ref()?;
        if draft.node.for_each.is_some() {
            let message = format!("`{}` has a `for_each`, so it cannot be the one `result`", name.value);
            report.hinted(name.at, message, "join its items with a `merge` node, or in a node that `needs` them");
        }
        if draft.node.allow_failure {
            let message = format!("`{}` has `allow_failure`, so a run could succeed with no `result`", name.value);
            report.hinted(
                name.at,
                message,
                "remove that, and tolerate failed children with the parent's `max_failures`",
            );
        }
        Some(draft.kind)
    }

    /// Walks depth first on a stack of its own, as a chain can be as long as the plan.
    fn refuse_cycle(&self, edges: &Edges, report: &mut DiagnosticSink) {
        #[derive(Clone, Copy)]
        enum Mark {
            New,
            OnPath(usize),
            Done,
        }
        let mut marks = vec![Mark::New; edges.len()];
        for start in 0..edges.len() {
            let mut path = vec![(start, edges[start].iter())];
            marks[start] = Mark::OnPath(0);
            while let Some((node, rest)) = path.last_mut() {
                let Some(&(next, at)) = rest.next() else {
                    marks[*node] = Mark::Done;
                    path.pop();
                    continue;
                };
                match marks[next] {
                    Mark::Done => {}
                    Mark::New => {
                        marks[next] = Mark::OnPath(path.len());
                        path.push((next, edges[next].iter()));
                    }
                    Mark::OnPath(depth) => {
                        let cycle = path[depth..].iter().map(|step| step.0).chain([next]);
                        let message = format!("the nodes form a cycle: {}", self.describe_path(cycle));
                        return report.hinted(at, message, "each waits for the next: remove one reference");
                    }
                }
            }
        }
    }

    fn describe_path(&self, path: impl Iterator<Item = usize>) -> String {
        /// A long cycle is named by this many nodes from each of its ends.
        const SHOWN: usize = 20;
        let mut names: Vec<_> = path.map(|index| self.drafts.keys()[index].to_string()).collect();
        if names.len() > 2 * SHOWN + 1 {
            let hidden = SHOWN..names.len() - SHOWN;
            names.splice(hidden.clone(), [format!("({} more)", hidden.len())]);
        }
        names.join(" -> ")
    }

    /// Gives an effect what it takes from the node that it names.
    fn bind_effect(&mut self, index: usize, report: &mut DiagnosticSink) -> Option<()> {
        let UnlinkedNode { node, links, .. } = self.drafts[index].value.as_mut()?;
        for link in &*links {
            if let ReferenceUse::Quoted(select) = &link.purpose {
                node.needs.insert(QUOTED_INPUT.parse().ok()?, Need { from: link.to.clone(), select: select.clone() });
            }
        }
        let Some(link) = links.iter().find(|link| matches!(link.purpose, ReferenceUse::Proposal | ReferenceUse::Push))
        else {
            return Some(());
        };
        let at = link.at;
        let from = link.to.clone();
        if matches!(link.purpose, ReferenceUse::Push) {
            self.drafts[index].value.as_mut()?.node.base = Some(from);
            return Some(());
        }
        let proposer = &self.drafts[&from].as_ref()?.node;
        let prompt = proposer.agent().map(|work| work.prompt.clone()).unwrap_or_default();
        let evidence = proposer.needs.iter().filter(|(_, need)| need.select == Product::Evidence);
        let find = || evidence.map(|(name, need)| (format!("evidence/{name}"), need.clone())).collect();
        let mut named = self.evidence.entry(from.clone()).or_insert_with(find).clone();
        if named.is_empty() {
            let message = format!("`{from}` needs no evidence, so its proposal can cite none and will be refused");
            report.warn(at, message, "have it need the evidence of a `read` node");
        }
        let fans_out = |name| self.drafts.get(name).and_then(|draft| draft.as_ref()?.node.for_each.as_ref()).is_some();
        if let Some((_, Need { from: read, .. })) = named.iter().find(|(_, need)| fans_out(&need.from)) {
            let message = format!("a proposal cannot cite the evidence of `{read}`, which has a `for_each`");
            report.hinted(at, message, "make the calls in one `read` node");
        }
        named.push(("handoff".to_owned(), Need { from, select: Product::Handoff }));
        self.size.add(&(&named, &prompt), at, report)?;
        let node = &mut self.drafts[index].value.as_mut()?.node;
        for (name, need) in named {
            node.needs.insert(name.parse::<RelPath>().map_err(|error| report.error(at, error.to_string())).ok()?, need);
        }
        if let Work::Effect(effect) = &mut node.work
            && let Action::Append { task, .. } = &mut effect.action
        {
            *task = prompt;
        }
        Some(())
    }
}

impl UnlinkedNode {
    /// Why this node, which is called `to`, cannot serve a reference, and what to do about that.
    fn refusal(&self, to: &NodeId, purpose: &ReferenceUse) -> Option<(String, String)> {
        use ReferenceUse::{Changed, Kept, List, Merged, Order, Proposal, Push, Quoted, Tree};
        let has_items = self.node.for_each.is_some();
        let single = match purpose {
            Order => return None,
            ReferenceUse::Product(Product::Results) | List(Product::Results) | Quoted(Product::Results) => {
                let message = format!("`{to}` has no `for_each`, so it has no results");
                return (!has_items).then(|| (message, "name its log, patch, handoff or outputs".into()));
            }
            Tree | Push => Some(("tree", "join its trees with a `merge` node, and name that")),
            Kept => Some(("set of kept paths", "keep them in a node that runs once")),
            List(_) | Proposal | Quoted(_) => Some(("product", "gather its products in a node that `needs` them")),
            ReferenceUse::Product(_) | Merged | Changed => None,
        };
        if let Some((what, hint)) = single.filter(|_| has_items) {
            return Some((format!("`{to}` has a `for_each`, so it has no one {what}"), hint.into()));
        }
        let (kind, subject) = match self.kind {
            WrittenKind::Plan => match self.child_kind(to, purpose)? {
                Ok(kind) => (kind, format!("the `{}` node that is the `result` of `{to}`", kind.key())),
                Err(refusal) => return Some(refusal),
            },
            kind => (kind, format!("the `{}` node `{to}`", kind.key())),
        };
        let (lacks, makers) = match purpose {
            Kept if self.node.keep.is_empty() => {
                return Some((format!("`{to}` keeps nothing to restore"), format!("give `{to}` a `keep`")));
            }
            Changed if self.node.base.is_none() && self.node.writes.as_ref().is_some_and(Vec::is_empty) => {
                return Some((format!("`{to}` may change no file, so this never holds"), "see its `writes`".into()));
            }
            ReferenceUse::Product(Product::Handoff) | Quoted(Product::Handoff) | Proposal
                if kind != WrittenKind::Agent =>
            {
                ("handoff".to_owned(), "`agent`")
            }
            ReferenceUse::Product(Product::Evidence) | Quoted(Product::Evidence) if kind != WrittenKind::Read => {
                ("evidence".to_owned(), "`read`")
            }
            ReferenceUse::Product(product @ Product::Output { .. })
            | List(product @ Product::Output { .. })
            | Quoted(product @ Product::Output { .. })
                if !kind.has_command() =>
            {
                (product.to_string(), "`run` and `agent`")
            }
            ReferenceUse::Product(Product::Patch) | Quoted(Product::Patch) | Changed if !kind.has_tree() => {
                ("patch".to_owned(), WITH_TREES)
            }
            Tree | Merged | Push if !kind.has_tree() => ("tree".to_owned(), WITH_TREES),
            _ => return None,
        };
        Some((format!("{subject} has no {lacks}"), format!("only {makers} nodes do")))
    }

    /// The kind of the child's `result` node, or why no kind could serve. `None` means that the child was not read.
    fn child_kind(&self, to: &NodeId, purpose: &ReferenceUse) -> Option<Result<WrittenKind, (String, String)>> {
        let (why, hint) = match (self.result.as_ref()?, purpose) {
            (_, ReferenceUse::Kept) => ("kept paths do not leave a child", "pass them as outputs"),
            (_, ReferenceUse::Proposal) => ("a proposal's evidence does not leave a child", "append in the child plan"),
            (ChildResult::Unread, _) => return None,
            (ChildResult::Absent, _) => ("its plan has no `result`, so it has no products", "add `result: NODE` there"),
            (
                ChildResult::Node { is_fetched: true, .. },
                ReferenceUse::Tree | ReferenceUse::Merged | ReferenceUse::Push,
            ) => {
                ("its plan fetches its own source, so it has no tree here", "push in the child plan, or need its patch")
            }
            (ChildResult::Node { kind, .. }, _) => return Some(Ok(*kind)),
        };
        Some(Err((format!("`{to}` is a `plan` node, and {why}"), hint.into())))
    }
}
