//! The blobs that an event brings into its run.

use super::event::Event;
use crate::{Blob, History, records::Item};

impl Event {
    /// The seal of the result that this event brings, if it brings one.
    pub fn seal(&self) -> Option<Blob> {
        match self {
            Self::Finished { seal, .. } => Some(*seal),
            Self::Reused(reuse) => Some(reuse.origin()?.seal),
            _ => None,
        }
    }

    /// The blobs that this event brings into the run, each with a name that a person can find it by.
    pub fn blobs(&self) -> Vec<(String, Blob)> {
        match self {
            Self::Submitted(submission) => {
                let mut blobs = Vec::from_iter(submission.source.pack.map(|pack| ("the source".to_owned(), pack)));
                let history = submission.source.history.iter().flat_map(History::blobs);
                blobs.extend(history.map(|blob| ("the source's history".to_owned(), blob)));
                for (path, file) in &submission.plan.files {
                    blobs.extend(file.blobs().into_iter().map(|blob| (format!("the plan's file {path}"), blob)));
                }
                let blamed = submission.rerun.iter().flat_map(|rerun| &rerun.blamed);
                blobs.extend(blamed.map(|(node, blob)| (format!("the blame of node {node}"), *blob)));
                blobs
            }
            Self::Finished { node, attempt, seal, outcome } => {
                let blobs = outcome.products().into_iter().chain([("seal".to_owned(), *seal)]);
                blobs.map(|(name, blob)| (format!("{name} of node {node}, attempt {attempt}"), blob)).collect()
            }
            Self::Reused(reuse) => reuse.origin().map_or_else(Vec::new, |origin| {
                let (node, attempt) = (reuse.node.clone(), origin.start.attempt);
                Self::Finished { node, attempt, seal: origin.seal, outcome: origin.outcome }.blobs()
            }),
            Self::Expanded { node, items, records, .. } => {
                let named = |(key, item): (&String, &Item)| {
                    item.blobs().map(|blob| (format!("the record of {node}[{key}]"), blob)).collect::<Vec<_>>()
                };
                items.iter().zip(records).flat_map(named).collect()
            }
            Self::Tallied { node, results } => vec![(format!("results of node {node}"), *results)],
            Self::ChildEnded { node, ending } => {
                let products = ending.result.iter().flat_map(|outcome| outcome.products());
                products.map(|(name, blob)| (format!("{name} of node {node}"), blob)).collect()
            }
            _ => Vec::new(),
        }
    }
}
