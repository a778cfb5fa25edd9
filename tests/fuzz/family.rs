//! Makes the bundle of a family by hand, with records, children and stored results.

use std::collections::BTreeMap;

use baton_proto::{
    Amount, Blob, File, Isolation, Nonce, Outcome, Source, Time, Tree, TreeId, Version, WorkOutcome, WorkspaceOutcome,
    items,
    log::{Event, LogSigner, Start, Submission},
    plan::{ChildPlan, Items, Plan, PlanFile, Work},
    run::{NodeIx, RunState},
    seal::WorkerSigner,
    to_json,
};

use crate::bundles::{Entries, pack};

#[derive(Default)]
struct Blobs(BTreeMap<String, Vec<u8>>);

impl Blobs {
    fn add(&mut self, bytes: impl Into<Vec<u8>>) -> Blob {
        let bytes = bytes.into();
        let blob = Blob::of(&bytes);
        self.0.insert(format!("blobs/sha256/{}", blob.digest.hex()), bytes);
        blob
    }
}

struct Log {
    state: RunState,
    text: String,
}

impl Log {
    fn new(submission: Submission) -> Self {
        let (state, line) = RunState::submit(submission, Time(1)).unwrap();
        Self { state, text: line + "\n" }
    }

    fn apply(&mut self, event: Event) {
        self.text += &(self.state.apply(event, Time(1)).unwrap() + "\n");
    }

    fn find(&self, name: &str) -> NodeIx {
        self.state.find(&name.parse().unwrap()).unwrap()
    }

    /// Runs the last node of the run.
    fn end_with(&mut self, name: &str, blobs: &mut Blobs) {
        let worker = WorkerSigner::from_seed([1; 32]);
        let index = self.find(name);
        let manifest = self.state.manifest(index).unwrap();
        let start = Start {
            node: name.parse().unwrap(),
            attempt: 1,
            worker: "w".into(),
            key: worker.key(),
            nonce: Nonce([0; 16]),
            deadline: Time(2),
            allowance: Amount::default(),
            manifest: manifest.clone(),
        };
        self.apply(Event::Started(start.into()));
        let outcome = Outcome::from(WorkOutcome::Run(Box::new(WorkspaceOutcome {
            sandbox: Some(Isolation::None),
            exit: Some(0),
            tree: Some(Tree { id: TreeId::EMPTY, pack: None }),
            patch: Some(blobs.add("")),
            ..Default::default()
        })));
        let seal = blobs.add(worker.seal(&self.state.attempt_id(index), &manifest, &outcome));
        self.apply(Event::Finished { node: name.parse().unwrap(), attempt: 1, seal, outcome: outcome.into() });
        self.apply(Event::Ended { status: self.state.due_end().unwrap() });
    }

    fn entries(self, folder: &str, signer: &LogSigner) -> Entries {
        let note = signer.sign(&self.state.checkpoint());
        vec![(format!("{folder}checkpoint"), note.into()), (format!("{folder}log.jsonl"), self.text.into())]
    }
}

fn plan(text: &str) -> Plan {
    baton_plan::parse(text.as_bytes(), &baton_plan::Options { name: "plan".into(), ..Default::default() }).unwrap().plan
}

pub fn bundle(children: usize, signer: &LogSigner) -> Vec<u8> {
    let mut blobs = Blobs::default();
    let task = "result: work\nnodes: {work: {run: ls}}";
    let list: Vec<_> = (0..children).map(|number| serde_json::json!({"id": format!("n{number}")})).collect();
    let mut parent = plan(&format!(
        "nodes:\n  each: {{for_each: {{from: {}, key: id}}, run: ls}}\n  last: {{needs: {{all: each.results}}, run: ls}}",
        to_json(&list)
    ));
    parent.nodes[0].work = Work::Plan(Box::new(ChildPlan { path: "task.yaml".into(), ..Default::default() }));
    parent.files.insert("task.yaml".into(), PlanFile::File(File { blob: blobs.add(task), executable: false }));
    let each = parent.nodes[0].for_each.clone().unwrap();
    let Items::Text(list) = &each.items else { panic!("the plan lists its records") };
    let store = |_, bytes: Vec<u8>| _ = blobs.add(bytes);
    let listed = items::read(Version::CURRENT, each.records.as_ref(), list.as_bytes(), store).unwrap();

    let mut root = Log::new(Submission {
        run: "r".parse().unwrap(),
        by: "me".into(),
        labels: [].into(),
        source: Source::EMPTY,
        rerun: None,
        parent: None,
        trigger: None,
        plan: parent,
    });
    let name = || "each".parse().unwrap();
    root.apply(Event::Expanded { node: name(), from: None, items: listed.items.clone(), records: listed.records });
    let task = plan(task);
    let mut below = Entries::new();
    for node in listed.items.iter().map(|item| format!("each[{item}]")) {
        let submission = root.state.child_terms(root.find(&node)).unwrap().submission(task.clone());
        let folder = format!("children/{}/", submission.run);
        root.apply(Event::ChildStarted { node: node.parse().unwrap(), child: submission.clone().into() });
        let mut child = Log::new(submission);
        child.end_with("work", &mut blobs);
        root.apply(Event::ChildEnded { node: node.parse().unwrap(), ending: child.state.ending().unwrap().into() });
        below.extend(child.entries(&folder, signer));
    }
    root.apply(Event::Tallied { node: name(), results: blobs.add(root.state.results_text(root.find("each"))) });
    root.end_with("last", &mut blobs);
    pack(&root.entries("", signer).into_iter().chain(below).chain(blobs.0).collect())
}
