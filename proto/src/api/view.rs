//! A run's state as clients see it.

use super::bodies::{Awaited, Cause, FetchView, NodeDetail, NodeView, RunSummary, RunView, Waiting, Why};
use crate::{
    Caveat, FixPrompt, NodeId, Outcome, WaitReason,
    merge::MergeReport,
    plan::{Product, Work},
    run::{NodeIx, Phase, RunState},
    text::some_of,
};

impl RunState {
    pub fn summary(&self) -> RunSummary {
        RunSummary {
            id: self.id().clone(),
            status: self.status(),
            name: self.plan().name.clone(),
            labels: self.labels().clone(),
            rerun_of: self.rerun().map(|rerun| rerun.of.clone()),
            parent: self.started_by().map(|parent| parent.run.clone()),
            parent_node: self.started_by().map(|parent| parent.node.clone()),
            result_node: self.started_by().and_then(|_| self.result_node()).cloned(),
            trigger: self.submission().trigger.clone(),
            submitted_at: self.submitted_at(),
            ended_at: self.ended_at(),
            counts: self.counts().clone(),
            usage: self.usage(),
            fixture: self.has_fixture(),
            caveats: Some(self.caveats()),
            anchor: None,
            set_aside: None,
        }
    }

    pub fn view(&self, nodes: impl IntoIterator<Item = NodeIx>) -> RunView {
        let nodes = nodes.into_iter().map(|node| (self.name(node).clone(), self.node_view(node))).collect();
        RunView { summary: self.summary(), nodes }
    }

    /// The latest sealed outcome. While an attempt runs, that of the one before would read as this attempt's.
    pub(super) fn latest(&self, node: NodeIx) -> Option<&Outcome> {
        self.sealed(node).filter(|_| self.live(node).is_none())
    }

    pub fn node_view(&self, node: NodeIx) -> NodeView {
        let status = self.phase(node).status();
        let attempt = self.history(node).last();
        let sealed = self.latest(node);
        let patches = self.spec(node).needs.values().filter(|need| need.select == Product::Patch);
        let result = sealed.filter(|_| *self.phase(node) == Phase::Done);
        let (change, tests) = self.change_and_tests(node);
        let left_out = self.left_out(node);
        let is_rejected = |item: &&NodeId| self.find(item).is_some_and(|item| *self.phase(item) == Phase::Skipped);
        let rejected = left_out.iter().filter(is_rejected).cloned().collect();
        NodeView {
            status,
            attempts: self.attempts(node),
            result_ref: result.and_then(Outcome::patch).map(|patch| patch.digest),
            tree: result.and_then(Outcome::tree).map(|tree| tree.id),
            change,
            tests,
            plan: self.spec(node).child().is_some(),
            unexpanded: self.for_each(node).is_some() && self.instance_counts(node).is_none(),
            run: self.child(node).map(|child| child.run.clone()),
            caveat_codes: if self.child(node).is_some() { self.caveat_codes_of(node) } else { Default::default() },
            skipped: self.needless(node).map(str::to_owned),
            failure_allowed: *self.phase(node) == Phase::Failed && self.spec(node).allow_failure,
            fetch: self.fetch_view(node).map(Box::new),
            checked: sealed.and_then(Outcome::check).is_some(),
            baseline: self.spec(node).work == Work::Baseline,
            patches_from: patches.map(|need| need.from.clone()).collect(),
            gate: sealed.and_then(Outcome::gate),
            fix_prompt: sealed.and_then(Outcome::fix_prompt).and_then(FixPrompt::text).map(str::to_owned),
            fix_prompt_blob: sealed.and_then(Outcome::fix_prompt).and_then(FixPrompt::blob),
            waiting: self.waiting(node),
            error: self.error(node).cloned(),
            worker: attempt.map(|attempt| attempt.worker.clone()),
            started_at: attempt.map(|attempt| attempt.started_at),
            ended_at: status.has_ended().then_some(self.since(node)),
            usage: self.usage_of(node),
            fixture: self.sealed(node).is_some_and(|outcome| outcome.fixture),
            items: self.instance_counts(node).cloned(),
            left_out,
            rejected,
            reused_from: self.reused_from(node).cloned(),
            cached: self.spec(node).cache.is_some() && self.reused_from(node).is_some(),
            url: self.url(node).cloned(),
            approver: self.approver(node).cloned().map(Box::new),
        }
    }

    fn fetch_view(&self, node: NodeIx) -> Option<FetchView> {
        let Work::Fetch(fetch) = &self.spec(node).work else { return None };
        Some(FetchView {
            connector: fetch.connector.clone(),
            repo: fetch.repo.clone(),
            rev: fetch.rev.clone(),
            commit: self.source().commit,
        })
    }

    fn waiting(&self, node: NodeIx) -> Option<Waiting> {
        let Phase::Waiting(reason) = *self.phase(node) else { return None };
        let message = match reason {
            _ if self.child(node).is_some() => None,
            WaitReason::Question => self.sealed(node)?.handoff()?.document.question.clone(),
            _ => self.error(node).map(|error| error.message.clone()),
        };
        let digest = self.offer(node).map(|offer| offer.contract.digest);
        Some(Waiting { reason, digest, message, since: self.since(node), expires_at: self.expires_at(node) })
    }

    /// `held_back` is what keeps a ready node, or one of its child, from starting, which only the coordinator knows.
    pub fn detail(&self, node: NodeIx, held_back: Cause) -> NodeDetail {
        let sealed = self.sealed(node);
        let products = sealed.map(|outcome| outcome.products()).unwrap_or_default().into_iter();
        let offered = self.offer(node).into_iter();
        let offered = offered.flat_map(|offer| [("contract", Some(offer.contract)), ("change", offer.change)]);
        let view = self.node_view(node);
        NodeDetail {
            why: self.why(node, &view, held_back),
            node: view,
            caveats: self.caveats_naming(node),
            role: self.spec(node).agent().and_then(|work| work.role),
            products: products.chain(offered.filter_map(|(name, blob)| Some((name.to_owned(), blob?)))).collect(),
            source: self.source().clone(),
            sealed_tree: sealed.and_then(Outcome::tree),
            check: sealed.and_then(|outcome| outcome.workspace()?.check.as_deref().cloned()),
            handoff: sealed.and_then(|outcome| outcome.handoff()).map(|handoff| handoff.document.clone()),
            offer: self.offer(node).cloned(),
            mandate: self.mandate(node).cloned(),
            merge: sealed.and_then(|outcome| outcome.merge().cloned()),
            history: self.history(node).to_vec(),
        }
    }

    fn caveats_naming(&self, node: NodeIx) -> Vec<Caveat> {
        let names = [node, self.parent(node).unwrap_or(node)].map(|node| Some(self.name(node)));
        // A caveat that sums up other children says nothing of this one.
        let own = self.child(node).map(|_| self.caveat_codes_of(node));
        let named = self.all_caveats().into_iter().filter(|caveat| names.contains(&caveat.node.as_ref()));
        named.filter(|caveat| own.as_ref().is_none_or(|own| own.contains(&caveat.code))).collect()
    }

    fn why(&self, node: NodeIx, view: &NodeView, held_back: Cause) -> Why {
        let cause = match self.phase(node) {
            Phase::Pending if self.parent(node).is_some() => {
                let each = self.spec(node).for_each.as_ref();
                Cause::Width { max_parallel: each.and_then(|each| each.max_parallel).unwrap_or(u32::MAX) }
            }
            Phase::FanningOut => Cause::Items,
            Phase::Delegated => match held_back {
                Cause::Dormant | Cause::NoWorker { .. } | Cause::Queued { .. } | Cause::Lock { .. } | Cause::Budget => {
                    held_back
                }
                _ => Cause::Child { run: self.open_child(node).cloned() },
            },
            Phase::Ready { .. } if self.awaits_child(node) && held_back != Cause::Dormant => Cause::Child { run: None },
            Phase::Pending => {
                let open = self.dependencies(node).iter().filter(|&&other| *self.phase(other) != Phase::Done);
                Cause::Dependencies { nodes: open.map(|&other| self.name(other).clone()).collect() }
            }
            Phase::Running(live) if held_back != Cause::Dormant => Cause::Running { worker: live.start.worker.clone() },
            Phase::Ready { .. } | Phase::Running(_) => held_back,
            Phase::Waiting(reason) => Cause::Person { reason: *reason },
            Phase::Done | Phase::Failed | Phase::Skipped | Phase::Cancelled => Cause::Ended,
        };
        let within = match (&view.run, &cause) {
            (None, _) | (_, Cause::Child { .. } | Cause::Person { .. }) => String::new(),
            (Some(run), Cause::Ended | Cause::Dormant | Cause::Width { .. }) => format!("stands for run {run}, and "),
            (Some(run), _) => format!("stands for run {run}, in which a node "),
        };
        let mut message = format!("{} {within}{}", self.name(node), self.explain(node, &cause));
        if !view.caveat_codes.is_empty() {
            message +=
                &format!("\nits run has caveats: {}", some_of(view.caveat_codes.iter().map(ToString::to_string)));
        }
        if let Some(commit) = view.fetch.as_ref().and_then(|fetch| fetch.commit) {
            message += &format!(", and has fixed the source at commit {commit}");
        }
        // A worker's error holds the merge's report already. The error for used-up fix rounds does not.
        if let Some(run) = self.reused_from(node) {
            message += &format!(", with the result that it had in run {run}");
            message.extend(self.cache_entry(node).map(|entry| format!(", cached since {}", entry.finished_at)));
        }
        let report = self.sealed(node).filter(|outcome| outcome.error.is_none()).and_then(Outcome::merge);
        let lacks_some = |report: &MergeReport| !report.left_out.is_empty() || !report.dropped.is_empty();
        for line in
            report.filter(|it| *self.phase(node) != Phase::Done || lacks_some(it)).iter().flat_map(|it| it.lines())
        {
            message += &format!("\n{line}");
        }
        // A merge's own report has named the members that it left out.
        let own = self.sealed(node).and_then(Outcome::merge).map_or(&[][..], |report| &report.left_out);
        let items: Vec<_> = view.left_out.iter().filter(|item| !own.contains(item)).collect();
        if !items.is_empty() && *self.phase(node) == Phase::Done {
            let named = some_of(items.into_iter().map(NodeId::to_string));
            message += &format!("\nleft out, as they {}: {named}", view.why_left_out());
        }
        Why { message, cause }
    }

    fn explain(&self, node: NodeIx, cause: &Cause) -> String {
        let error = self.error(node).map(|error| format!(" ({}): {error}", error.code)).unwrap_or_default();
        match cause {
            Cause::Dependencies { nodes } => {
                let status =
                    |name| self.find(name).map(|node| format!(" ({})", self.phase(node).status())).unwrap_or_default();
                format!("waits for {}", some_of(nodes.iter().map(|name: &NodeId| format!("{name}{}", status(name)))))
            }
            Cause::Backoff { until } => format!("will be tried again at {until}; its last attempt failed{error}"),
            Cause::Lock { lock, run, node } => format!("waits for the lock {lock:?}, held by node {node} of run {run}"),
            Cause::Width { max_parallel } => format!("waits its turn: max_parallel is {max_parallel}"),
            Cause::Items => {
                let counts = self.instance_counts(node).into_iter().flatten();
                format!(
                    "waits for its items: {}",
                    counts.map(|(status, count)| format!("{count} {status}")).collect::<Vec<_>>().join(", ")
                )
            }
            Cause::Child { run: Some(run) } => format!("ends when run {run} does"),
            Cause::Child { run: None } => "is ready, and starts its run when fewer of the others are under way".into(),
            Cause::Parent { run } => format!("is ready, and waits its turn by the max_parallel of run {run}"),
            Cause::Person { .. } if let Some(run) = self.open_child(node) => {
                format!("waits for a person, in run {run}")
            }
            Cause::Budget => "waits for budget: running nodes hold all that is left of it".to_owned(),
            Cause::NoWorker { pool } => format!("is ready, but pool {pool} has no worker"),
            Cause::Queued { pool, slots, excluded, awaited } => {
                let slots = if *slots == 1 { "the 1 slot".to_owned() } else { format!("one of the {slots} slots") };
                let what = match awaited {
                    None if excluded.is_empty() => format!("{slots} in pool {pool}"),
                    None => format!("{slots} in pool {pool} that may take it"),
                    Some(Awaited::Worker { name, until: None }) => format!("worker {name} to drain and come back"),
                    Some(Awaited::Worker { name, until: Some(until) }) => {
                        format!("worker {name}, which could run it lately; it fails after {until} if no worker can")
                    }
                    Some(Awaited::Enrolment { until }) => format!("workers of pool {pool} to enrol, until {until}"),
                    Some(Awaited::Reread) => format!("a worker in pool {pool} that can re-read its write"),
                    Some(Awaited::Upgrade) => format!("an upgrade of a worker in pool {pool}"),
                };
                let excluded: Vec<String> = excluded.iter().map(ToString::to_string).collect();
                let excluded = if excluded.is_empty() { String::new() } else { format!(" ({})", excluded.join("; ")) };
                format!("is ready, and waits for {what}{excluded}")
            }
            Cause::Dormant => format!("waits for a process to carry the run on: baton resume {}", self.id().root()),
            Cause::Running { worker } if self.must_stop(node) => format!("is being stopped on worker {worker}"),
            Cause::Running { worker } => format!("is running on worker {worker}"),
            Cause::Person { reason: WaitReason::Approval } => {
                "waits for a person to approve or reject its contract".into()
            }
            Cause::Person { reason: WaitReason::Question } => "waits for a person to answer its question".into(),
            Cause::Person { reason: WaitReason::Fix } => format!("waits for a person to start a fix{error}"),
            Cause::Person { reason: WaitReason::Unknown } => format!("waits for a person to resolve its write{error}"),
            Cause::Ended if *self.phase(node) == Phase::Failed && self.spec(node).allow_failure => {
                format!("failed, which is allowed{error}")
            }
            Cause::Ended if *self.phase(node) == Phase::Failed => format!("failed{error}"),
            Cause::Ended if let Some(why) = self.needless(node) => format!("is skipped, as {why}"),
            Cause::Ended => format!("is {}{error}", self.phase(node).status()),
        }
    }
}
