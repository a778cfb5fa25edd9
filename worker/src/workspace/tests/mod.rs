//! Staging and capturing real sandboxes.

mod exact;
mod history;
mod ignored;
mod layers;
mod patch;
mod products;
mod staging;

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use baton_proto::{
    AttemptId, Blob, Code, Digest, Failure, Manifest, Task,
    plan::{Command, Node, Work},
};
use baton_trees::git::{
    Trees,
    fixture::{PRELUDE, TestFolder},
};

use super::*;
use crate::sandbox::tests::rig::{Rig as SandboxRig, bounded};
use crate::sandbox::{Area, Exec, ProcessEvent, ProcessExit, Sandbox, SandboxConfig, SandboxSpec, Sandboxes};

/// A sealed source, and a task on it that a test may alter.
struct Rig {
    task: Task,
    secrets: Secrets,
    spec: SandboxSpec,
    trees: Trees,
    sandboxes: Sandboxes,
    /// If present, every sandbox is over a layer, however small the source.
    layers: Option<Layers>,
    test_folder: TestFolder,
}

struct Staged {
    sandbox: Sandbox,
    workspace: Workspace,
}

impl Rig {
    async fn new(source: &str) -> Self {
        Self::on(TestFolder::new(source)).await
    }

    async fn on(test_folder: TestFolder) -> Self {
        let trees = test_folder.trees(Trees::DEFAULT_BYTES).await;
        let source = test_folder.submit(&trees).await;
        let manifest = Manifest {
            definition: Digest::of(b""),
            merge: None,
            left_out: Vec::new(),
            plan: Digest::of(b""),
            start: source.as_tree(),
            inputs: BTreeMap::new(),
            restore: Vec::new(),
            secrets: Vec::new(),
            locks: Vec::new(),
            step: None,
            check: None,
            feedback: None,
            lists: None,
            cache: None,
            item: None,
        };
        let id = AttemptId { run: "run".parse().unwrap(), node: "node".parse().unwrap(), number: 1 };
        let node = Node::new(Work::Run(Command::Script(String::new())));
        let task = Task { version: baton_proto::Version::CURRENT, id, node, params: BTreeMap::new(), source, manifest };
        let sandboxes = Sandboxes::new(SandboxConfig::new(test_folder.at("sandboxes"), "test"));
        let spec = SandboxSpec::default();
        Self { task, secrets: Secrets::default(), spec, trees, sandboxes, layers: None, test_folder }
    }

    /// From now on, sandboxes are containers of that engine, over layers.
    fn use_layers(&mut self, engine: &SandboxRig, most_bytes: u64) {
        self.spec = engine.spec.clone();
        self.task.node.overlay = true;
        self.task.node.workdir.clone_from(&engine.spec.workdir);
        self.sandboxes = engine.sandboxes();
        self.layers = Some(Layers::new(self.sandboxes.clone(), self.trees.clone(), most_bytes));
    }

    async fn open(&self, content: StartFiles<'_>) -> Result<Opened, Error> {
        let Some(layers) = &self.layers else {
            return Ok(Opened { sandbox: self.sandboxes.create(&self.spec).await?, shared: None, warning: None });
        };
        let image = self.sandboxes.image(self.spec.image.as_ref().unwrap()).await?;
        sendable(layers.open_over_layer(&self.spec, &image, &self.task, content)).await
    }

    async fn stage_with(&self, content: StartFiles<'_>) -> Result<Staged, Failure> {
        let Opened { sandbox, shared, .. } = self.open(content).await?;
        match sendable(stage(&self.trees, &sandbox, &self.task, content, shared)).await {
            Ok(workspace) => Ok(Staged { sandbox, workspace }),
            Err(error) => {
                sandbox.close().await.unwrap();
                Err(error.into())
            }
        }
    }

    async fn stage(&self) -> Staged {
        self.stage_with(StartFiles::work(&self.task)).await.unwrap()
    }

    async fn capture(&self, staged: Staged) -> Result<Captured, Failure> {
        let captured = sendable(staged.workspace.capture(&staged.sandbox, &self.secrets)).await;
        staged.sandbox.close().await.unwrap();
        Ok(captured?)
    }

    async fn attempt(&self, script: &str) -> Result<Captured, Failure> {
        let staged = self.stage_with(StartFiles::work(&self.task)).await?;
        staged.sh(script).await;
        self.capture(staged).await
    }

    async fn changes(&self, script: &str) -> Vec<String> {
        self.attempt(script).await.unwrap().changed.iter().map(|at| String::from_utf8_lossy(at).into()).collect()
    }

    async fn fails(&self, script: &str, code: Code, words: &str) -> String {
        let failure = self.attempt(script).await.expect_err(script);
        assert!(failure.code == code && failure.message.contains(words), "{script}: {failure:?}");
        failure.message
    }

    async fn text(&self, blob: Blob) -> String {
        String::from_utf8_lossy(&self.trees.blobs().get_bytes(blob).await.unwrap()).into()
    }

    fn keep(&mut self, paths: &[&str]) {
        self.task.node.keep = paths.iter().map(|path| path.parse().unwrap()).collect();
    }

    /// Changes the last byte of a stored blob.
    fn damage(&self, blob: Blob) {
        let digits = blob.digest.hex();
        let file = self
            .test_folder
            .sh(&format!("f=$(find \"$PWD/../blobs\" -name '*{}'); chmod u+w $f; echo $f", &digits[8..]));
        let mut bytes = fs::read(&file).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(file, bytes).unwrap();
    }
}

impl Staged {
    fn root(&self) -> PathBuf {
        self.sandbox.path(Area::Workspace).into()
    }

    /// Runs `script` in the workspace, and gives its output, trimmed.
    async fn sh(&self, script: &str) -> String {
        self.bare_sh(&format!("{PRELUDE}OUT='{}'\n{script}", self.sandbox.path(Area::Outputs))).await
    }

    async fn bare_sh(&self, script: &str) -> String {
        let exec = Exec { merge_output: true, ..Exec::new(Command::Script(script.into()), Duration::from_secs(600)) };
        let mut process = self.sandbox.exec(exec).await.unwrap();
        let mut output = Vec::new();
        loop {
            match process.next().await.unwrap() {
                ProcessEvent::Stdout(bytes) | ProcessEvent::Stderr(bytes) => output.extend_from_slice(&bytes),
                ProcessEvent::Exit(exit) => {
                    let output = String::from_utf8_lossy(&output).trim().to_owned();
                    assert_eq!(exit, ProcessExit::Code(0), "{script}\n{output}");
                    return output;
                }
            }
        }
    }

    /// Every path of the workspace with its kind, mode, owner and content. Of `.git`, only the names.
    async fn inventory(&self) -> String {
        let files = "find . -path ./.git -prune -o";
        self.bare_sh(&format!(
            "{{ {files} -exec stat -c '%N %A %u:%g' {{}} +; {files} -type f -exec md5sum {{}} +
            find .git -type f; cat .git/info/exclude; }} | sort"
        ))
        .await
    }

    async fn close(self) {
        self.sandbox.close().await.unwrap();
    }
}

/// Attempts run as tasks, so these futures must be able to move between threads.
fn sendable<F: Future + Send>(future: F) -> F {
    future
}
