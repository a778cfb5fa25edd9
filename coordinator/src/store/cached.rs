//! Finds the runs that hold results of nodes with `cache`, and proves those results from their logs.

use std::collections::HashMap;

use baton_proto::{
    Digest, NodeId, RunId, TreeId,
    log::{Checkpoint, Event, Merkle, Prover, Record, Reuse},
};

use super::{
    database::Store,
    error::{StoreError, bounded, decode},
    read::ROOT_MISMATCH,
};

/// Each node's proof, and the sequence number of the event that has its seal.
pub type CachedResults = HashMap<NodeId, (Reuse, u64)>;

impl Store {
    /// Whether any run holds a result with this key, on whatever tree.
    pub async fn has_cached(&self, key: Digest) -> Result<bool, StoreError> {
        let find = sqlx::query_scalar::<_, String>("SELECT run_id FROM cached_results WHERE cache_key = $1 LIMIT 1");
        Ok(bounded(find.bind(key.to_string()).fetch_optional(&self.pool)).await?.is_some())
    }

    /// The earliest run that holds the latest result. That is the run that did the work, for as long as it is stored.
    pub async fn holder_of_cached(&self, key: Digest, tree: TreeId) -> Result<Option<RunId>, StoreError> {
        let sql = "SELECT run_id FROM cached_results JOIN runs ON runs.id = run_id WHERE cache_key = $1 AND tree = $2 \
                   ORDER BY finished_at DESC, submitted_at LIMIT 1";
        let find = sqlx::query_scalar(sql).bind(key.to_string()).bind(tree.to_string());
        let id: Option<String> = bounded(find.fetch_optional(&self.pool)).await?;
        id.map(|id| decode(id.parse())).transpose()
    }

    /// The latest result of each node with `cache`, in the log that `note` signs.
    pub async fn cached_results(&self, note: &str, checkpoint: &Checkpoint) -> Result<CachedResults, StoreError> {
        let run = &checkpoint.run;
        let mut tree = Merkle::default();
        let mut prover = Prover::default();
        let mut starts = HashMap::new();
        let mut attempts = HashMap::new();
        let mut results = CachedResults::new();
        for page in self.pages(checkpoint).await? {
            for (seq, line) in page.clone().zip(self.lines(run, page).await?) {
                tree.push(line.as_bytes());
                prover.push(line.as_bytes());
                // Parsing is most of the cost, and most lines of a large run are about other nodes.
                let may_matter = seq > 0 && (!starts.is_empty() || line.contains("cache"));
                let record = may_matter.then(|| Record::parse(line.as_bytes()).ok()).flatten();
                match record.map(|record| record.event) {
                    Some(Event::Started(start)) if start.manifest.cache.is_some() => {
                        starts.insert(start.node, (seq, line));
                    }
                    Some(Event::Finished { node, .. }) => {
                        attempts.extend(starts.remove(&node).map(|started| (node, (started, (seq, line)))));
                    }
                    Some(Event::Reused(reuse)) => drop(results.insert(reuse.node.clone(), (*reuse, seq))),
                    _ => {}
                }
            }
        }
        if tree.root() != checkpoint.root {
            return Err(StoreError::damaged(run, ROOT_MISMATCH));
        }
        for (node, (started, (seq, finished))) in attempts {
            if let (Some(started), Some(finished)) = (prover.prove(started.0, started.1), prover.prove(seq, finished)) {
                let checkpoint = note.to_owned();
                results.insert(node.clone(), (Reuse { node, checkpoint, started, finished, folders: Vec::new() }, seq));
            }
        }
        Ok(results)
    }
}
