//! Shows a run as it moves, on stderr: a few live lines on a terminal, and a line for each change elsewhere.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use baton_proto::{
    NodeId, Time,
    api::{NodeStatus, NodeView, RunView},
    text,
};
use console::Term;

use crate::output;

const MAX_ROWS: usize = 20;
/// Off a terminal, the least time between two lines with the counts of one `for_each`.
const BETWEEN_COUNTS: Duration = Duration::from_secs(5);

pub struct ProgressDisplay {
    /// Each node's index in the plan, with the most interesting nodes first. Only a terminal needs it.
    order: Option<BTreeSet<(u8, usize)>>,
    /// When the counts of the `for_each` at each index were last said.
    counted: HashMap<usize, Instant>,
}

impl ProgressDisplay {
    pub fn start() -> Self {
        let is_live = Term::stderr().is_term() && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb");
        Self { order: is_live.then(BTreeSet::new), counted: HashMap::new() }
    }

    /// `before` is absent at the first sight of a node.
    pub fn changed(&mut self, index: usize, name: &NodeId, before: Option<&NodeView>, node: &NodeView) {
        let is_instance = name.item().is_some();
        if let Some(order) = self.order.as_mut().filter(|_| !is_instance) {
            if let Some(before) = before {
                order.remove(&(rank(before.status), index));
            }
            order.insert((rank(node.status), index));
        }
        // On a terminal only setbacks get a line of their own, as the rows will soon show something else.
        let is_setback = matches!(node.status, NodeStatus::Ready | NodeStatus::Failed) && node.error.is_some();
        let is_setback = is_setback || node.is_rejected_item();
        let is_wanted = if is_instance { node.status == NodeStatus::Waiting } else { self.order.is_none() };
        if node.items.is_some() && !node.status.has_ended() {
            let is_due = self.counted.get(&index).is_none_or(|said| said.elapsed() >= BETWEEN_COUNTS);
            if is_wanted && is_due && before.is_none_or(|before| before.items != node.items) {
                self.counted.insert(index, Instant::now());
                output::note(format_args!("{name}: {}", super::report::items(node).unwrap_or_default()));
            }
        } else if let Some(line) = change(name, before, node).filter(|_| is_wanted || is_setback) {
            output::note(line);
        }
    }

    pub fn draw(&self, run: &RunView) {
        let Some(order) = &self.order else { return };
        let (height, width) = Term::stderr().size();
        output::set_live(frame(run, order, baton_backends::now(), height.into(), width.into()));
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        output::set_live(String::new());
    }
}

fn rank(status: NodeStatus) -> u8 {
    match status {
        NodeStatus::Running => 0,
        NodeStatus::Waiting => 1,
        NodeStatus::Failed => 2,
        NodeStatus::Ready => 3,
        NodeStatus::Pending => 4,
        NodeStatus::Done | NodeStatus::Skipped | NodeStatus::Cancelled => 5,
    }
}

pub(super) fn change(name: &NodeId, before: Option<&NodeView>, node: &NodeView) -> Option<String> {
    if before.is_some_and(|before| (before.status, before.attempts) == (node.status, node.attempts)) {
        return None;
    }
    let error = node.error.as_ref().map(|error| format!(" ({}): {}", error.code, super::headline(&error.message, 200)));
    let status = node.status;
    let attempts = node.attempts;
    let worker = node.worker.as_deref().unwrap_or_default();
    let line = match status {
        NodeStatus::Pending => return None,
        NodeStatus::Ready => format!("attempt {attempts} ended{}; it will be tried again", error?),
        NodeStatus::Running if let Some(child) = &node.run => format!("running as run {child}"),
        NodeStatus::Running if attempts > 1 => format!("running on {worker}, attempt {attempts}"),
        NodeStatus::Running => format!("running on {worker}"),
        // The node was already in this state when watching began, and the report shows it.
        _ if before.is_none() => return None,
        NodeStatus::Waiting => "waiting for a person".to_owned(),
        NodeStatus::Skipped if node.is_rejected_item() => "rejected, and left out".to_owned(),
        NodeStatus::Failed if node.failure_allowed => format!("failed, which is allowed{}", error.unwrap_or_default()),
        NodeStatus::Done if node.items.is_some() => format!("done, {}", super::report::items(node)?),
        NodeStatus::Done if node.cached => "cached".to_owned(),
        NodeStatus::Done if node.reused_from.is_some() => "reused".to_owned(),
        NodeStatus::Done | NodeStatus::Skipped if error.is_none() => {
            [status.to_string()].into_iter().chain(super::report::work(node)).collect::<Vec<_>>().join(", ")
        }
        _ => format!("{status}{}", error.unwrap_or_default()),
    };
    let has_caveats = status == NodeStatus::Done && !node.caveat_codes.is_empty();
    let line = if has_caveats { format!("{line}, caveats: {}", super::caveat_codes(&node.caveat_codes)) } else { line };
    Some(format!("{name}: {line}{}", if node.fixture { " [fixture]" } else { "" }))
}

pub(super) fn frame(run: &RunView, order: &BTreeSet<(u8, usize)>, now: Time, height: usize, width: usize) -> String {
    let room = height.saturating_sub(4).min(MAX_ROWS);
    let mut indices: Vec<usize> = order.iter().take(room).map(|(_, index)| *index).collect();
    indices.sort_unstable();
    let weakened = super::report::weakened(run);
    let rows = indices.iter().filter_map(|index| run.nodes.get_index(*index)).map(|(name, node)| {
        let running = node.status == NodeStatus::Running;
        let end = if running { Some(now) } else { node.ended_at };
        let time = end.zip(node.started_at).map(|(end, start)| super::duration(end.since(start)));
        let mut notes = super::report::notes(node);
        notes.extend(node.worker.as_ref().filter(|_| running).map(|worker| format!("on {}", text::line(worker))));
        let status = super::report::look(node, weakened.contains(name)).for_stderr().apply_to(node.status);
        [name.to_string(), status.to_string(), time.unwrap_or_default(), notes.join(", ")]
    });
    let mut lines = super::table("  ", &rows.collect::<Vec<_>>());
    if order.len() > indices.len() {
        lines += &format!("  and {} more\n", order.len() - indices.len());
    }
    lines +=
        &format!("{}  {}", super::duration(now.since(run.summary.submitted_at)), super::counts(&run.summary.counts));
    lines.extend(run.summary.usage.map(|usage| format!("; {}", super::usage(&usage))));
    let fitted = lines.lines().map(|line| console::truncate_str(line, width.saturating_sub(1).max(1), "…"));
    fitted.map(|line| format!("{line}\n")).collect()
}
