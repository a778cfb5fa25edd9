//! A coordinator that a test scripts, on the in-process bus.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use baton_backends::{Blobs, Bus};
use baton_proto::{
    Amount, AttemptId, Blob, Digest, Manifest, NodeId, Nonce, Outcome, Pool, Source, Task, WorkerKey,
    log::LogSigner,
    message::{Ask, Directions, LogChunk, Notice, Reply, Request, Stop},
    plan::{Command, Node, Work},
    seal::Seal,
    token::Credential,
    wire::{self, CoordinatorSigner, SignedRequest},
};
use futures::StreamExt;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{WorkerConfig, WorkerSettings};

/// So long that no renewal comes unasked during a test.
const LEASE: Duration = Duration::from_secs(3600);
const TOKEN: &str = "test-token";
const NONCE: Nonce = Nonce([1; 16]);
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Gets the usual reply, and gives the one to send, if any.
type Twist = Box<dyn FnMut(&Request, Reply) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct Script {
    pub lease: Option<Duration>,
    pub enrolled: HashSet<WorkerKey>,
    pub stops: HashMap<AttemptId, Stop>,
    /// Signs the replies to the requests that it picks, in the coordinator's place.
    pub impostor: Option<fn(&Request) -> bool>,
    /// The coordinator is of a release that takes one request in a message, and gives no directions.
    pub is_old: bool,
    pub directions: Directions,
    pub shared_messages: usize,
    twist: Option<Twist>,
    tasks: HashMap<NodeId, Task>,
}

pub struct Rig {
    pub bus: Bus,
    pub blobs: Blobs,
    pub folder: TempDir,
    probe: Blob,
    script: Arc<Mutex<Script>>,
    heard: watch::Sender<Vec<(WorkerKey, Request)>>,
    listener: Mutex<Option<AbortOnDropHandle<()>>>,
}

pub fn signer(token: &str) -> CoordinatorSigner {
    CoordinatorSigner::new(&LogSigner::generate([1; 32]).parse().unwrap(), &Credential::new(token))
}

pub fn task(name: &str, script: &str) -> Task {
    Task {
        version: baton_proto::Version::CURRENT,
        id: AttemptId { run: "r1".parse().unwrap(), node: name.parse().unwrap(), number: 1 },
        node: Node::new(Work::Run(Command::Script(script.into()))),
        params: BTreeMap::new(),
        source: Source::EMPTY,
        manifest: Manifest {
            definition: Digest::of(b""),
            merge: None,
            left_out: Vec::new(),
            plan: Digest::of(b"plan"),
            start: Source::EMPTY.as_tree(),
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
        },
    }
}

impl Script {
    fn answer(&mut self, key: WorkerKey, request: &Request, probe: Blob) -> Option<Reply> {
        let refused = |reason: &str| Reply::Refused { reason: reason.into() };
        let reply = match request {
            Request::Enrol { proof, .. } if proof.token_for(key) == Some(Credential::new(TOKEN).key()) => {
                self.enrolled.insert(key);
                Reply::Enrolled { lease_ms: self.lease.unwrap_or(LEASE).as_millis() as u64, probe }
            }
            Request::Enrol { .. } => refused("the token is unknown"),
            Request::Finish { .. } => Reply::Accepted,
            _ if !self.enrolled.contains(&key) => Reply::NotEnrolled,
            Request::Claim { notice, .. } => match self.tasks.get(&notice.node) {
                Some(task) => {
                    self.directions.offers.retain(|offer| offer != notice);
                    Reply::Granted { task: task.clone().into(), allowance: Amount::default(), traceparent: None }
                }
                None => refused("it is not ready"),
            },
            Request::Renew { attempts, .. } => Reply::Renewed {
                directions: (!self.is_old).then(|| self.directions.clone()),
                stop: attempts.iter().filter_map(|id| Some((id.clone(), *self.stops.get(id)?))).collect(),
            },
            Request::Extend { .. } => refused("the budget is used up"),
            Request::Lists { .. } | Request::Inquire { .. } => refused("there are none"),
            Request::Intend { .. } | Request::Leave => Reply::Accepted,
            Request::Several(_) => refused("the message is malformed"),
        };
        match &mut self.twist {
            Some(twist) => twist(request, reply),
            None => Some(reply),
        }
    }
}

impl Rig {
    pub async fn new() -> Self {
        let (bus, folder) = (Bus::in_process(), tempfile::tempdir().unwrap());
        let blobs = Blobs::directory(folder.path().join("blobs")).await.unwrap();
        let probe = blobs.put_bytes("probe").await.unwrap();
        bus.ensure_pool(&Pool::default()).await.unwrap();
        let (script, heard, listener) = Default::default();
        let rig = Self { bus, blobs, folder, probe, script, heard, listener };
        rig.come_up().await;
        rig
    }

    /// Two slots, and no Docker engine.
    pub fn config(&self) -> WorkerConfig {
        let settings = WorkerSettings { slots: Some(2), pull: false, ..WorkerSettings::default() };
        let mut config = WorkerConfig::new(settings, TOKEN.into(), self.folder.path().join("state"));
        config.docker_host = Some(format!("unix://{}/absent.sock", self.folder.path().display()));
        config
    }

    pub async fn come_up(&self) {
        let mut requests = self.bus.serve_coordinator().await.unwrap();
        let (script, heard, probe) = (self.script.clone(), self.heard.clone(), self.probe);
        let listener = tokio::spawn(async move {
            while let Some(incoming) = requests.next().await {
                let bytes = incoming.bytes.clone();
                let opened = SignedRequest::open(&bytes).unwrap();
                let (key, request) = (opened.worker, opened.request().unwrap());
                let mut forged = false;
                let mut answer = |request: Request| {
                    forged |= script.lock().unwrap().impostor.is_some_and(|picks| picks(&request));
                    let reply = script.lock().unwrap().answer(key, &request, probe);
                    heard.send_modify(|heard| heard.push((key, request)));
                    reply
                };
                let reply = match request {
                    Request::Several(requests) if !script.lock().unwrap().is_old => {
                        script.lock().unwrap().shared_messages += 1;
                        let replies: Vec<_> = requests.into_iter().map(&mut answer).collect();
                        replies.into_iter().collect::<Option<_>>().map(Reply::Several)
                    }
                    request => answer(request),
                };
                if let Some(reply) = reply {
                    incoming
                        .reply(signer(if forged { "other" } else { TOKEN }).reply(&opened, NONCE, &reply))
                        .await
                        .unwrap();
                }
            }
        });
        *self.listener.lock().unwrap() = Some(AbortOnDropHandle::new(listener));
    }

    /// Like a real one, it forgets who had enrolled.
    pub async fn go_down(&self) {
        let listener = self.listener.lock().unwrap().take().unwrap();
        listener.abort();
        listener.await.unwrap_err();
        self.script().enrolled.clear();
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    pub fn twist(&self, twist: impl FnMut(&Request, Reply) -> Option<Reply> + Send + 'static) {
        self.script().twist = Some(Box::new(twist));
    }

    pub async fn offer(&self, task: &Task) {
        self.script().tasks.insert(task.id.node.clone(), task.clone());
        self.announce(&task.id).await;
    }

    pub async fn announce(&self, id: &AttemptId) {
        let notice = Notice { run: id.run.clone(), node: id.node.clone() };
        self.bus.publish(vec![(Pool::default(), notice)]).await.unwrap();
    }

    /// What `pick` takes from each request so far.
    pub fn heard<T>(&self, pick: impl Fn(&Request) -> Option<T>) -> Vec<T> {
        self.heard.borrow().iter().filter_map(|(_, request)| pick(request)).collect()
    }

    /// The same, once there are `count` of them.
    pub async fn hear<T>(&self, count: usize, pick: impl Fn(&Request) -> Option<T>) -> Vec<T> {
        let mut heard = self.heard.subscribe();
        let enough = heard.wait_for(|heard| heard.iter().filter_map(|(_, request)| pick(request)).count() >= count);
        tokio::time::timeout(PATIENCE, enough).await.expect("the worker sends the request").unwrap();
        self.heard(pick)
    }

    pub async fn outcome(&self, task: &Task) -> Outcome {
        let ours = |request: &Request| match request {
            Request::Finish { seal } => Some(Seal::open(seal.as_bytes()).unwrap()).filter(|seal| seal.id == task.id),
            _ => None,
        };
        let seal = self.hear(1, ours).await.remove(0);
        assert_eq!((seal.signer, &seal.manifest), (self.worker_key(), &task.manifest));
        seal.outcome
    }

    pub async fn text(&self, blob: Blob) -> String {
        String::from_utf8(self.blobs.get_bytes(blob).await.unwrap().into()).unwrap()
    }

    /// The key of the worker that spoke last.
    pub fn worker_key(&self) -> WorkerKey {
        self.heard.borrow().last().unwrap().0
    }

    pub async fn order(&self, task: &Task, stop: Stop) {
        self.script().stops.insert(task.id.clone(), stop);
        self.nudge().await;
    }

    /// Offers the task to the worker itself, and not on the pool's queue.
    pub async fn offer_directly(&self, task: &Task) {
        self.script().tasks.insert(task.id.node.clone(), task.clone());
        self.script().directions.offers.push(Notice { run: task.id.run.clone(), node: task.id.node.clone() });
        self.nudge().await;
    }

    pub async fn nudge(&self) {
        self.bus
            .tell_worker(self.worker_key(), signer(TOKEN).ask(self.worker_key(), NONCE, &Ask::Renew))
            .await
            .unwrap();
    }

    pub async fn read_log(&self, task: &Task, offset: u64) -> LogChunk {
        self.ask(&Ask::Log { attempt: task.id.clone(), offset }).await
    }

    pub async fn ask<T: serde::de::DeserializeOwned>(&self, ask: &Ask) -> T {
        let worker = self.worker_key();
        let answer = self.bus.call_worker(worker, signer(TOKEN).ask(worker, NONCE, ask), PATIENCE).await;
        wire::open_answer(worker, NONCE, &answer.unwrap()).unwrap()
    }

    /// Follows the live log until it holds `text`.
    pub async fn await_log(&self, task: &Task, text: &str) -> String {
        let follow = async {
            let mut seen = Vec::new();
            while !String::from_utf8_lossy(&seen).contains(text) {
                match self.read_log(task, seen.len() as u64).await {
                    LogChunk::Bytes { bytes, .. } => seen.extend(bytes),
                    LogChunk::Gone => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
            String::from_utf8(seen).unwrap()
        };
        self.hear(1, |_| Some(())).await;
        tokio::time::timeout(PATIENCE, follow).await.expect("the log shows the text")
    }
}
