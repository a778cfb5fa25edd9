//! What every bus must do.

use std::{collections::BTreeSet, time::Duration};

use baton_backends::{Bus, BusError, Connection, MAX_MESSAGE, NatsSettings, Requests};
use baton_proto::{Pool, WorkerKey, message::Notice};
use baton_test_services::{Nats, PATIENCE};
use futures::StreamExt;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::pattern;

/// Long enough to see something that should not happen, on a machine that is not overloaded.
pub const MOMENT: Duration = Duration::from_millis(200);

on_both!(in_process, nats needs nats:
    a_notice_reaches_only_its_pool,
    a_taker_may_come_before_its_pool,
    an_unacknowledged_notice_comes_again,
    a_repeated_notice_is_queued_again,
    cancelled_takes_lose_nothing,
    no_pool_starves_and_no_taker_hoards,
    many_takers_share_many_notices,
    requests_reach_their_address,
    silence_is_a_timeout,
    the_largest_message_passes_and_a_larger_is_refused,
);

/// On NATS, each side has its own connection.
struct Fixture {
    coordinator: Bus,
    worker: Bus,
    _server: Option<Nats>,
}

impl Fixture {
    async fn in_process() -> Self {
        let bus = Bus::in_process();
        Self { coordinator: bus.clone(), worker: bus, _server: None }
    }

    async fn nats() -> Self {
        let server = Nats::start();
        let settings = NatsSettings::new(server.url());
        let (coordinator, worker) = (Bus::nats(&settings).await.unwrap(), Bus::nats(&settings).await.unwrap());
        Self { coordinator, worker, _server: Some(server) }
    }
}

pub fn pool(name: &str) -> Pool {
    name.parse().unwrap()
}

pub fn notice(node: impl ToString) -> Notice {
    Notice { run: "run".parse().unwrap(), node: node.to_string().parse().unwrap() }
}

pub async fn queue(bus: &Bus, name: &str, nodes: impl IntoIterator<Item = impl ToString>) {
    bus.ensure_pool(&pool(name)).await.unwrap();
    bus.publish(nodes.into_iter().map(|node| (pool(name), notice(node))).collect()).await.unwrap();
}

pub async fn spend(bus: &Bus, pools: &[&str]) -> Notice {
    let delivery = bus.take(&pools.iter().copied().map(pool).collect::<Vec<_>>()).await;
    let notice = delivery.notice.clone();
    delivery.ack().await;
    notice
}

pub async fn drained(bus: &Bus, name: &str) {
    while bus.backlog(&pool(name)).await.unwrap() > 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Answers each request with its own bytes after `prefix`.
pub fn echo(mut requests: Requests, prefix: &'static str) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let reply = [prefix.as_bytes(), &request.bytes].concat();
            request.reply(reply).await.unwrap();
        }
    }))
}

async fn a_notice_reaches_only_its_pool(bus: Fixture) {
    assert_eq!(*bus.worker.connection().borrow(), Connection { up: true, generation: 1 });
    assert_eq!(bus.coordinator.backlog(&pool("a")).await, Err(BusError::NoQueue));
    assert_eq!(bus.coordinator.publish(vec![(pool("a"), notice(0))]).await, Err(BusError::NoQueue));
    queue(&bus.coordinator, "a", ["première", "second"]).await;
    queue(&bus.coordinator, "b", ["other"]).await;
    bus.coordinator.ensure_pool(&pool("a")).await.unwrap();
    assert_eq!(bus.coordinator.backlog(&pool("a")).await, Ok(2));
    assert_eq!(spend(&bus.worker, &["a"]).await, notice("première"));
    assert_eq!(spend(&bus.worker, &["a"]).await, notice("second"));
    drained(&bus.coordinator, "a").await;
    assert!(timeout(MOMENT, spend(&bus.worker, &["a"])).await.is_err());
    assert_eq!(bus.coordinator.backlog(&pool("b")).await, Ok(1));
}

async fn a_taker_may_come_before_its_pool(bus: Fixture) {
    let mut taker = Box::pin(spend(&bus.worker, &["never", "late"]));
    assert!(timeout(MOMENT, &mut taker).await.is_err());
    queue(&bus.coordinator, "late", [1]).await;
    assert_eq!(taker.await, notice(1));
}

async fn an_unacknowledged_notice_comes_again(bus: Fixture) {
    queue(&bus.coordinator, "a", ["dropped", "held"]).await;
    drop(bus.worker.take(&[pool("a")]).await);
    let _held = bus.worker.take(&[pool("a")]).await;
    assert_eq!(bus.coordinator.backlog(&pool("a")).await, Ok(2));
    // A bus may repeat a notice, so one can come twice before the other comes.
    let mut again = BTreeSet::new();
    while again.len() < 2 {
        again.insert(spend(&bus.worker, &["a"]).await.node);
    }
    assert_eq!(again, BTreeSet::from([notice("dropped").node, notice("held").node]));
    drained(&bus.coordinator, "a").await;
}

async fn a_repeated_notice_is_queued_again(bus: Fixture) {
    for _ in 0..2 {
        queue(&bus.coordinator, "a", [1]).await;
        assert_eq!(spend(&bus.worker, &["a"]).await, notice(1));
        drained(&bus.coordinator, "a").await;
    }
}

async fn cancelled_takes_lose_nothing(bus: Fixture) {
    bus.coordinator.ensure_pool(&pool("a")).await.unwrap();
    let takes = (0..10).map(|_| timeout(MOMENT, spend(&bus.worker, &["a"])));
    assert!(futures::future::join_all(takes).await.iter().all(Result::is_err));
    queue(&bus.coordinator, "a", 0..5).await;
    let mut seen = BTreeSet::new();
    while seen.len() < 5 {
        seen.insert(spend(&bus.coordinator, &["a"]).await.node);
    }
    drained(&bus.coordinator, "a").await;
}

async fn no_pool_starves_and_no_taker_hoards(bus: Fixture) {
    queue(&bus.coordinator, "a", 0..1).await;
    queue(&bus.coordinator, "b", 1..3).await;
    queue(&bus.coordinator, "a", 3..200).await;
    let mut seen = BTreeSet::new();
    while !seen.contains(&notice(1).node) || !seen.contains(&notice(2).node) {
        seen.insert(spend(&bus.worker, &["a", "b"]).await.node);
    }
    assert!(seen.len() < 200);
    while seen.len() < 200 {
        seen.insert(spend(&bus.coordinator, &["a"]).await.node);
    }
    drained(&bus.coordinator, "a").await;
}

async fn many_takers_share_many_notices(bus: Fixture) {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(64);
    let mut takers = tokio::task::JoinSet::new();
    for bus in [&bus.worker, &bus.coordinator].repeat(8) {
        let (bus, sender) = (bus.clone(), sender.clone());
        takers.spawn(async move { while sender.send(spend(&bus, &["a"]).await.node).await.is_ok() {} });
    }
    queue(&bus.coordinator, "a", 0..3000).await;
    let mut seen = BTreeSet::new();
    while seen.len() < 3000 {
        seen.insert(receiver.recv().await.unwrap());
    }
    assert_eq!(seen, (0..3000).map(|node| notice(node).node).collect());
}

async fn requests_reach_their_address(bus: Fixture) {
    let (one, two, nobody) = (WorkerKey([1; 32]), WorkerKey([2; 32]), WorkerKey([3; 32]));
    assert_eq!(bus.worker.call_coordinator("x", PATIENCE).await, Err(BusError::NobodyListens));
    let coordinator = echo(bus.coordinator.serve_coordinator().await.unwrap(), "coordinator:");
    let _one = echo(bus.worker.serve_worker(one).await.unwrap(), "one:");
    let mut told = bus.worker.serve_worker(two).await.unwrap();
    assert_eq!(bus.worker.call_coordinator("", PATIENCE).await.unwrap(), "coordinator:");
    assert_eq!(bus.coordinator.call_worker(one, "x", PATIENCE).await.unwrap(), "one:x");
    assert_eq!(bus.coordinator.call_worker(nobody, "x", PATIENCE).await, Err(BusError::NobodyListens));
    bus.coordinator.tell_worker(nobody, "unheard").await.unwrap();
    for bytes in [pattern(5), pattern(2 << 20)] {
        bus.coordinator.tell_worker(two, bytes.clone()).await.unwrap();
        let message = told.next().await.unwrap();
        assert!(message.bytes == bytes);
        message.reply("nobody waits for this").await.unwrap();
    }
    drop(coordinator);
    while bus.worker.call_coordinator("x", MOMENT).await != Err(BusError::NobodyListens) {}
}

async fn silence_is_a_timeout(bus: Fixture) {
    let mut requests = bus.coordinator.serve_coordinator().await.unwrap();
    let (reply, ()) = tokio::join!(bus.worker.call_coordinator("x", MOMENT), async { drop(requests.next().await) });
    assert_eq!(reply, Err(BusError::Timeout(MOMENT)));
}

async fn the_largest_message_passes_and_a_larger_is_refused(bus: Fixture) {
    let _echo = echo(bus.coordinator.serve_coordinator().await.unwrap(), "");
    for size in [512 << 10, (512 << 10) + 1, 1 << 20, MAX_MESSAGE] {
        assert!(bus.worker.call_coordinator(pattern(size), PATIENCE).await.unwrap() == pattern(size));
    }
    let refused = BusError::TooLarge(MAX_MESSAGE + 1);
    assert_eq!(bus.worker.call_coordinator(vec![0; MAX_MESSAGE + 1], PATIENCE).await, Err(refused.clone()));
    let key = WorkerKey([1; 32]);
    let mut requests = bus.worker.serve_worker(key).await.unwrap();
    bus.coordinator.tell_worker(key, "x").await.unwrap();
    assert_eq!(requests.next().await.unwrap().reply(vec![0; MAX_MESSAGE + 1]).await, Err(refused));
}
