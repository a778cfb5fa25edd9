//! Locks across runs. They derive from live attempts and are never stored, so they cannot leak.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use super::{node_key::NodeKey, routing::Demand};

#[derive(Debug, Default)]
pub(super) struct Locks {
    holders: HashMap<String, NodeKey>,
    /// Grouped by demand, because a waiter that no free worker can run must not keep the others waiting.
    waiters: HashMap<String, BTreeMap<Arc<Demand>, VecDeque<NodeKey>>>,
    /// Locks that may be free and have waiters.
    to_check: BTreeSet<String>,
}

impl Locks {
    pub fn first_held(&self, locks: &[String]) -> Option<(&String, &NodeKey)> {
        locks.iter().find_map(|lock| self.holders.get_key_value(lock))
    }

    pub fn acquire(&mut self, locks: &[String], node: &NodeKey) {
        self.holders.extend(locks.iter().map(|lock| (lock.clone(), node.clone())));
    }

    pub fn release(&mut self, locks: &[String]) {
        for lock in locks {
            self.holders.remove(lock);
        }
        self.check_again(locks);
    }

    pub fn wait(&mut self, lock: &str, demand: &Arc<Demand>, node: &NodeKey) {
        self.waiters.entry(lock.to_owned()).or_default().entry(demand.clone()).or_default().push_back(node.clone());
    }

    pub fn check_again(&mut self, locks: &[String]) {
        self.to_check.extend(locks.iter().cloned());
    }

    /// Gives one waiter of each demand for every lock that is free. Waking them all would make a long line quadratic.
    /// `waits_for` says whether a node is still waiting for a lock.
    pub fn poll_woken(&mut self, waits_for: impl Fn(&NodeKey, &str) -> bool) -> Vec<NodeKey> {
        let mut woken = Vec::new();
        for lock in std::mem::take(&mut self.to_check) {
            let Some(lines) = self.waiters.get_mut(&lock).filter(|_| !self.holders.contains_key(&lock)) else {
                continue;
            };
            lines.retain(|_, line| {
                woken.extend(std::iter::from_fn(|| line.pop_front()).find(|node| waits_for(node, &lock)));
                !line.is_empty()
            });
            if lines.is_empty() {
                self.waiters.remove(&lock);
            }
        }
        woken
    }
}
