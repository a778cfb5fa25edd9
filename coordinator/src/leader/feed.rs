//! What all readers of one live run share: the pages of its view, and its latest updates.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use baton_proto::run::{NodeIx, RunState};
use tokio::sync::watch;

use crate::view_text::{PAGE_NODES, Page, Snapshot, Update};

/// A watcher that falls further behind is sent the whole run again. The latest update is kept whatever its size.
const MOST_UPDATES: usize = 1024;
const MOST_UPDATE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Feed {
    /// A page is absent if one of its nodes has changed since a reader asked.
    pages: Vec<Option<Arc<Page>>>,
    backlog: watch::Sender<Backlog>,
}

#[derive(Default)]
struct Backlog {
    updates: VecDeque<Arc<Update>>,
    bytes: usize,
    /// How many updates came before the first of `updates`.
    dropped: usize,
}

impl Feed {
    pub fn on_change(&mut self, changed: &BTreeSet<NodeIx>) {
        for node in changed {
            if let Some(page) = self.pages.get_mut(node.position() / PAGE_NODES) {
                *page = None;
            }
        }
    }

    /// Writes at most `most` of the pages that are absent, and gives the whole run if that was all of them.
    pub fn snapshot(&mut self, state: &RunState, most: usize) -> Option<Snapshot> {
        self.pages.resize(Page::count(state), None);
        for (number, page) in self.pages.iter_mut().enumerate().filter(|(_, page)| page.is_none()).take(most) {
            *page = Some(Arc::new(Page::numbered(state, number)));
        }
        let pages = self.pages.iter().cloned().collect::<Option<_>>()?;
        Some(Snapshot { summary: state.summary(), pages })
    }

    pub fn subscribe(&self) -> Updates {
        let backlog = self.backlog.subscribe();
        let next = backlog.borrow().end();
        Updates { backlog, next }
    }

    pub fn on_commit(&mut self, state: &RunState, changed: BTreeSet<NodeIx>) {
        self.on_change(&changed);
        if self.backlog.is_closed() {
            self.backlog.send_replace(Backlog::default());
        } else {
            let update = Update::of(state, changed);
            self.backlog.send_modify(|backlog| backlog.push(update));
        }
    }
}

impl Backlog {
    fn end(&self) -> usize {
        self.dropped + self.updates.len()
    }

    fn push(&mut self, update: Update) {
        self.bytes += update.size();
        while (self.bytes > MOST_UPDATE_BYTES || self.updates.len() >= MOST_UPDATES)
            && let Some(oldest) = self.updates.pop_front()
        {
            self.bytes -= oldest.size();
            self.dropped += 1;
        }
        self.updates.push_back(Arc::new(update));
    }
}

/// One watcher's place among a run's updates.
pub struct Updates {
    backlog: watch::Receiver<Backlog>,
    next: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoUpdate {
    /// The next update is no longer kept.
    Lagged,
    /// The run or the leader's term has ended.
    Closed,
}

impl Updates {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Arc<Update>, NoUpdate> {
        let next = self.next;
        let backlog = self.backlog.wait_for(|backlog| backlog.end() > next).await.map_err(|_| NoUpdate::Closed)?;
        let update = next.checked_sub(backlog.dropped).and_then(|index| backlog.updates.get(index));
        self.next += 1;
        update.cloned().ok_or(NoUpdate::Lagged)
    }
}

#[cfg(test)]
mod tests {
    use baton_proto::{Code, Failure, Time, log::Event};

    use super::*;
    use crate::engine::tests::submitted;

    const ITEMS: usize = 3 * PAGE_NODES;

    fn fanned_out() -> RunState {
        let items: Vec<String> = (0..ITEMS).map(|item| item.to_string()).collect();
        let plan = format!("nodes: {{each: {{run: x, for_each: {items:?}, max_failures: {ITEMS}}}}}");
        let (mut state, _) = submitted("r", &plan, Time(0));
        state
            .apply(Event::Expanded { node: "each".parse().unwrap(), from: None, items, records: Vec::new() }, Time(0))
            .unwrap();
        state
    }

    fn fail(feed: &mut Feed, state: &mut RunState, item: usize, message: &str) {
        let node = format!("each[{item}]").parse().unwrap();
        state.apply(Event::Unrunnable { node, error: Failure::new(Code::Refused, message) }, Time(0)).unwrap();
        feed.on_commit(state, state.changed().iter().copied().collect());
    }

    #[test]
    fn a_view_is_written_in_steps_and_then_only_where_it_has_changed() {
        let (mut feed, mut state) = (Feed::default(), fanned_out());
        assert!(feed.snapshot(&state, 3).is_none());
        let before = feed.snapshot(&state, 1).unwrap();
        fail(&mut feed, &mut state, 2 * PAGE_NODES, "");
        let after = feed.snapshot(&state, 2).unwrap();
        let shared: Vec<_> = before.pages.iter().zip(&after.pages).map(|(old, new)| Arc::ptr_eq(old, new)).collect();
        assert_eq!(shared, [false, true, false, true]);
    }

    #[tokio::test]
    async fn watchers_share_updates_and_one_that_falls_behind_holds_none() {
        let (mut feed, mut state) = (Feed::default(), fanned_out());
        let [mut fast, mut other, mut slow] = [(); 3].map(|()| feed.subscribe());
        for item in 0..ITEMS - 1 {
            fail(&mut feed, &mut state, item, &"x".repeat(8000));
            assert!(Arc::ptr_eq(&fast.next().await.unwrap(), &other.next().await.unwrap()));
            assert!(feed.backlog.borrow().updates.iter().map(|it| it.size()).sum::<usize>() <= MOST_UPDATE_BYTES);
        }
        assert_eq!(slow.next().await.err(), Some(NoUpdate::Lagged));

        fail(&mut feed, &mut state, ITEMS - 1, "");
        drop(feed);
        assert!(fast.next().await.is_ok());
        assert_eq!(fast.next().await.err(), Some(NoUpdate::Closed));
    }
}
