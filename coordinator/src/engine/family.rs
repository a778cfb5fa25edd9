//! Keeps the logs of a parent and its child in step. Both sides of each step go into one batch, and so into one commit.

use baton_proto::{
    Code, Failure, NodeId, NodeStatus, RunId,
    family::ChildTerms,
    log::{Event, Submission},
    run::{NodeIx, Phase, RunState},
};

use super::{Engine, Reusable, node_key::NodeKey};

/// How many of a node's children may be under way, for each slot of the fleet and at the least. More would only wait in
/// memory. Children that wait for a person do not count.
const CHILDREN_PER_SLOT: u64 = 4;
const LEAST_CHILDREN: u64 = 64;

/// A child to prepare. The engine reads no plan, so its caller does that and calls [`Engine::start_child`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChildRequest {
    pub node: NodeIx,
    pub terms: ChildTerms,
}

impl Engine {
    /// The parent's state and its node, for as long as that waits for this child.
    pub(super) fn parent_of(&self, id: &RunId) -> Option<(&RunState, NodeIx)> {
        let link = self.run(id)?.started_by()?;
        let parent = self.run(&link.run)?;
        let node = parent.find(&link.node).filter(|&node| parent.open_child(node) == Some(id))?;
        Some((parent, node))
    }

    /// Whether this is a child that its parent does not wait for.
    pub fn is_orphan(&self, id: &RunId) -> bool {
        self.run(id).and_then(RunState::started_by).is_some() && self.parent_of(id).is_none()
    }

    /// The run above this one that has no place for it, as after a wait for a person.
    pub(super) fn held_by_parent(&self, id: &RunId) -> Option<RunId> {
        let state = self.run(id)?;
        let link = state.started_by()?;
        match self.parent_of(id) {
            // Its parent is gone. All that is left to do is to see through a write that has begun.
            None if state.is_cancelled() => None,
            Some((parent, node)) if *parent.phase(node) == Phase::Delegated => self.held_by_parent(parent.id()),
            _ => Some(link.run.clone()),
        }
    }

    /// Places the held nodes of this run and of those below it again.
    pub(super) fn release_held(&mut self, id: &RunId) {
        for node in self.child_queues.release(id) {
            // Placing a running node again would lengthen its lease.
            if self.runs.live(&node).is_none() {
                self.place(&node);
            }
        }
    }

    /// The id that the run had, or would have had, in the family that its root reruns. The marks of writes go by it,
    /// as the database may have lost that run, or the end of that family before it came to start the run.
    pub fn earlier_id(&self, id: &RunId) -> Option<RunId> {
        let earlier_root = &self.run(&id.root())?.rerun()?.of;
        let repeated = self.run(id).and_then(RunState::rerun).map(|rerun| &rerun.of);
        repeated.filter(|run| run.is_within(earlier_root)).cloned().or_else(|| {
            let parent = id.parent()?;
            format!("{}{}", self.earlier_id(&parent)?, id.as_str().strip_prefix(parent.as_str())?).parse().ok()
        })
    }

    /// Asks for the children that there is room for.
    pub(super) fn request_children(&mut self) {
        while self.child_queues.has_queued() && self.request_some_children() {}
    }

    /// Says whether it took any node, as one that fails at once leaves room for another.
    fn request_some_children(&mut self) -> bool {
        let slots: u64 = self.workers.all().map(|(_, worker)| u64::from(worker.info.slots)).sum();
        let window = (slots * CHILDREN_PER_SLOT).max(LEAST_CHILDREN);
        let runs = &self.runs;
        let room = |(id, planned): &NodeKey| {
            let counts = runs.get(id).and_then(|state| state.instance_counts(*planned));
            window.saturating_sub(counts.and_then(|counts| counts.get(&NodeStatus::Running)).copied().unwrap_or(0))
        };
        let is_ready = |(id, node): &NodeKey| runs.get(id).is_some_and(|state| state.awaits_child(*node));
        let taken = self.child_queues.poll(room, is_ready);
        let took_any = !taken.is_empty();
        for (id, node) in taken {
            match self.run(&id).map(|state| state.child_terms(node)) {
                Some(Ok(terms)) => self.batch.child_requests.push(ChildRequest { node, terms }),
                Some(Err(error)) => self.start_child(&id, node, Err(error)),
                None => {}
            }
        }
        took_any
    }

    /// Does nothing if the node was cancelled or skipped meanwhile.
    pub fn start_child(&mut self, id: &RunId, node: NodeIx, prepared: Result<(Submission, Reusable), Failure>) {
        let Some(state) = self.runs.get(id) else { return };
        self.child_queues.on_prepared(&(id.clone(), state.parent(node).unwrap_or(node)), node);
        if !state.awaits_child(node) {
            return;
        }
        let name = state.name(node).clone();
        if let Err(error) = prepared.and_then(|(child, reusable)| self.submit_child(id, &name, child, reusable)) {
            self.record(id, Event::ChildRefused { node: name, error });
        }
    }

    fn submit_child(
        &mut self,
        id: &RunId,
        node: &NodeId,
        child: Submission,
        reusable: Reusable,
    ) -> Result<(), Failure> {
        let refused = |why| Failure::new(Code::ChildFailed, format!("its run cannot start: {why}"));
        let child_id = child.run.clone();
        let (state, line) = RunState::submit(child.clone(), self.runs.clock(id).to_other(self.now)).map_err(refused)?;
        self.append(id, Event::ChildStarted { node: node.clone(), child: Box::new(child) }, None).map_err(refused)?;
        self.submit(state, line, None, reusable);
        // The database may have lost an earlier start of this very child, and its write with it.
        if self.runs.was_adopted(&id.root()) {
            self.look_for_marks(&child_id);
        }
        Ok(())
    }

    /// Fails the node that started this child, whose log cannot be used.
    pub fn lose_child(&mut self, child: &RunId, reason: String) {
        let Some(parent) = child.parent().and_then(|parent| self.run(&parent)) else { return };
        let Some((node, _)) = parent.children().find(|(_, it)| it.is_open && it.run == *child) else { return };
        let event = Event::ChildLost { node: parent.name(node).clone(), reason };
        self.record(&parent.id().clone(), event);
    }

    pub(super) fn queue_cancels(&mut self, id: &RunId, nodes: impl IntoIterator<Item = NodeIx>) {
        let Some(state) = self.runs.get(id) else { return };
        for child in nodes.into_iter().filter_map(|node| state.child_to_cancel(node)) {
            self.child_queues.push_cancel(child.clone(), state.cancelled_by().unwrap_or("baton").to_owned());
        }
    }

    /// The parent may have given the run up while the runs of its family were still being adopted.
    pub(super) fn cancel_if_given_up(&mut self, id: &RunId) {
        if let Some((parent, node)) = self.parent_of(id) {
            self.queue_cancels(&parent.id().clone(), [node]);
            self.cancel_queued();
        }
    }

    /// Tells the parent if the run has ended, begun to wait or ceased to.
    pub(super) fn report_to_parent(&mut self, id: &RunId) {
        let (Some(child), Some((parent, index))) = (self.run(id), self.parent_of(id)) else { return };
        let node = parent.name(index).clone();
        let known = if let Phase::Waiting(reason) = parent.phase(index) { Some(*reason) } else { None };
        let event = match (child.ending(), child.waits_for()) {
            (Some(ending), _) => Event::ChildEnded { node, ending: Box::new(ending) },
            (None, waits) if waits == known => return,
            (None, Some(reason)) => Event::ChildWaits { node, reason, overview: child.overview() },
            (None, None) => Event::ChildResumed { node },
        };
        if let Err(violation) = self.append_and_report(&parent.id().clone(), event, None) {
            tracing::error!(run = %id, %violation, "the rules refused the engine's own report of a child");
        }
    }
}
