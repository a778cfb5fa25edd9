//! Does all that a dishonest coordinator and worker could do to make a changed bundle verify.

use std::collections::{HashMap, HashSet};

use baton_proto::{
    AttemptId, Blob, Manifest,
    log::{LogSigner, Merkle, Record},
    run::RunState,
    seal::WorkerSigner,
};
use serde_json::{Value, json};

use super::{Bundle, text};

impl Bundle {
    /// Changes the outcome of the node's last sealed attempt.
    #[track_caller]
    pub fn edit_outcome(&mut self, node: &str, change: impl FnOnce(&mut Value)) {
        let last = (0..self.lines.len()).rfind(|index| self.record(*index)["event"]["finished"]["node"] == node);
        self.edit(last.expect("the node sealed something"), |it| change(&mut it["event"]["finished"]["outcome"]));
    }

    /// Gives a blob other content, and has the log name that wherever it named the blob.
    #[track_caller]
    pub fn swap(&mut self, blob: &Value, change: impl FnOnce(String) -> String) {
        let changed = change(String::from_utf8_lossy(self.blob(blob)).into_owned());
        let new = self.add_blob(changed);
        assert_ne!(new, *blob, "the change changes nothing");
        for line in &mut self.lines {
            *line = line.replace(&blob.to_string(), &new.to_string());
            *line = line.replace(text(&blob["digest"]), text(&new["digest"]));
        }
    }

    /// Gives each attempt the manifest that the changed log binds, for as long as that replays, and seals it anew.
    /// Then it drops the blobs that the log does not name, and signs.
    pub fn forge(&mut self, signer: &LogSigner) {
        self.seal_anew();
        self.drop_unnamed_blobs();
        self.sign(signer);
    }

    /// The same for a child, whose parent's log stays as it is.
    pub fn forge_child(&mut self, run: &str, signer: &LogSigner, forgery: impl FnOnce(&mut Self)) {
        let blobs = std::mem::take(&mut self.blobs);
        let child = self.child(run);
        child.blobs = blobs;
        forgery(child);
        child.seal_anew();
        child.sign(signer);
        self.blobs = std::mem::take(&mut child.blobs);
        self.drop_unnamed_blobs();
    }

    fn seal_anew(&mut self) {
        let worker = WorkerSigner::from_seed([7; 32]);
        let mut state = RunState::open(self.lines[0].as_bytes()).ok();
        let run = self.record(0)["event"]["submitted"]["run"].take();
        let mut manifests: HashMap<String, Manifest> = HashMap::new();
        let mut tree = Merkle::default();
        for index in 1..self.lines.len() {
            let mut record = self.record(index);
            if let Some(start) = record["event"].get_mut("started") {
                let node = text(&start["node"]).to_owned();
                let bound = state.as_ref().and_then(|state| state.manifest(state.find(&node.parse().ok()?)?).ok());
                let manifest = bound.unwrap_or_else(|| read(&start["manifest"]));
                start["manifest"] = json!(manifest);
                start["key"] = json!(worker.key());
                manifests.insert(node, manifest);
            } else if let Some(end) = record["event"].get_mut("finished") {
                let id: AttemptId = read(&json!({"run": run, "node": end["node"], "number": end["attempt"]}));
                if let Ok(outcome) = serde_json::from_value(end["outcome"].clone()) {
                    end["seal"] = self.add_blob(worker.seal(&id, &manifests[id.node.as_str()], &outcome));
                }
            }
            tree.push(self.lines[index - 1].as_bytes());
            record["seq"] = json!(index);
            record["prev"] = json!(tree.last_leaf());
            self.lines[index] = record.to_string();
            state.take_if(|state| state.replay(self.lines[index].as_bytes()).is_err());
        }
    }

    pub fn drop_unnamed_blobs(&mut self) {
        let lines = self.children.iter().flat_map(|(_, child)| &child.lines).chain(&self.lines);
        let records = lines.filter_map(|line| Record::parse(line.as_bytes()).ok());
        let blobs = records.flat_map(|record| record.event.blobs());
        let mut named: HashSet<String> = blobs.map(|(_, Blob { digest, .. })| digest.to_string()).collect();
        self.blobs.retain(|(digest, _)| named.remove(digest));
    }
}

fn read<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).expect("the log's own form")
}
