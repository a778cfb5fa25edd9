//! The protocol against a scripted coordinator.

mod attempts;
mod claiming;
mod enrolment;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use baton_backends::Blobs;
use baton_proto::{
    Amount, AttemptId, Blob, Code, Failure, File, Gate, Intent, Nonce, Outcome, Pool, Spend, Task,
    abilities::Abilities,
    message::{Ask, LogChunk, Reply, Request, Stop, WorkerStatus},
    plan::{Command, Work},
    seal::Seal,
};
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{
    link::CoordinatorLink,
    rig::{PATIENCE, Rig, signer, task},
    sync::lock,
    worker::Worker,
};
use crate::{
    Error, WorkerConfig,
    attempt::{AttemptContext, Executor, Hollow},
};

/// A lease under which renewals come often, so that a test can count them to let time pass.
const SHORT: Option<Duration> = Some(Duration::from_millis(600));

/// Does what the node's script names.
struct Actor {
    /// An attempt that waits ends when it gets a permit.
    turns: Semaphore,
    stopped: Mutex<Vec<Code>>,
}

impl Actor {
    async fn act(&self, context: &AttemptContext, outcome: &mut Outcome) -> Result<(), Failure> {
        let Work::Run(Command::Script(script)) = &context.task.node.work else { panic!("not a script") };
        match script.as_str() {
            "wait" => {
                context.log.stream().write(b"begun\n");
                let turn = context.stop.unless_raised(self.turns.acquire()).await;
                let stopped = |failure: &Failure| lock(&self.stopped).push(failure.code);
                turn.inspect_err(stopped)?.unwrap().forget();
            }
            "deaf" => {
                context.log.stream().write(b"begun\n");
                std::future::pending().await
            }
            "fault" => return Err(Failure::new(Code::WorkerFault, "the disk is broken")),
            "panic" => {
                outcome.work.begin_run().gate = Some(Gate::Closed);
                panic!("planted")
            }
            "huge" => {
                let file = File { blob: Blob::of(b""), executable: false };
                outcome.work.begin_run().outputs =
                    (0..16_000).map(|n| (format!("{n:01000}").parse().unwrap(), file)).collect();
                return Ok(());
            }
            "spend" => {
                assert!(context.allowance.is_unlimited());
                context.intend(Intent::Write).await?;
                context.log.note(format_args!("{:?}", context.extend(Spend::default()).await?.tokens));
                context.extend(Spend { tokens: 7, micro_usd: 0 }).await?;
            }
            _ => {}
        }
        Hollow.execute(context, outcome).await
    }
}

impl Executor for Actor {
    fn execute<'a>(
        &'a self,
        context: &'a AttemptContext,
        outcome: &'a mut Outcome,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        self.act(context, outcome).boxed()
    }
}

async fn fleet(lease: Option<Duration>) -> (Rig, Worker, Arc<Actor>) {
    let rig = Rig::new().await;
    rig.script().lease = lease;
    let actor = Arc::new(Actor { turns: Semaphore::new(0), stopped: Mutex::default() });
    let config = rig.config();
    let link = CoordinatorLink::new(
        config.describe().unwrap(),
        Abilities::none(),
        &config.token,
        rig.bus.clone(),
        rig.blobs.clone(),
    );
    let worker = Worker::launch(link, Duration::from_millis(200), actor.clone(), Default::default()).await.unwrap();
    (rig, worker, actor)
}

async fn begin(rig: &Rig, task: Task) -> Task {
    rig.offer(&task).await;
    rig.await_log(&task, "begun").await;
    task
}

#[tokio::test]
async fn lists_are_fetched_once_and_count_only_with_the_manifests_digest() {
    let (rig, _worker, _) = fleet(None).await;
    let text = baton_proto::to_json(&baton_proto::ManifestLists::default()).into_bytes();
    let named = Blob::of(&text);
    rig.twist(move |request, reply| match request {
        Request::Lists { offset, .. } => Some(Reply::Lists(text[*offset..].iter().copied().take(40).collect())),
        _ => Some(reply),
    });
    let other = Blob { digest: Blob::of(b"other").digest, ..named };
    for (name, lists, ending, pages) in
        [("a", named, None, 2), ("b", named, None, 2), ("c", other, Some(Code::WorkerFault), 4)]
    {
        let mut task = task(name, "");
        task.manifest.lists = Some(lists);
        rig.offer(&task).await;
        assert_eq!(code(&rig, &task).await, ending);
        assert_eq!(rig.heard(|request| matches!(request, Request::Lists { .. }).then_some(())).len(), pages);
    }
}

fn locked(mut task: Task) -> Task {
    task.manifest.locks.push("database".into());
    task
}

async fn code(rig: &Rig, task: &Task) -> Option<Code> {
    rig.outcome(task).await.error.map(|error| error.code)
}

async fn backlog(rig: &Rig) -> u64 {
    rig.bus.backlog(&Pool::default()).await.unwrap()
}

fn claims(request: &Request) -> Option<Nonce> {
    if let Request::Claim { nonce, .. } = request { Some(*nonce) } else { None }
}

fn renewals(request: &Request) -> Option<Vec<AttemptId>> {
    if let Request::Renew { attempts, .. } = request { Some(attempts.clone()) } else { None }
}

fn seals(request: &Request) -> Option<String> {
    if let Request::Finish { seal } = request { Some(seal.clone()) } else { None }
}

fn enrolments(request: &Request) -> Option<()> {
    matches!(request, Request::Enrol { .. }).then_some(())
}

async fn until(holds: impl Fn() -> bool) {
    let poll = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, poll).await.unwrap();
}

/// Gives the worker the time to do what it should not, and returns the last renewal.
async fn settle(rig: &Rig) -> Vec<AttemptId> {
    rig.hear(rig.heard(renewals).len() + 3, renewals).await.pop().unwrap()
}
