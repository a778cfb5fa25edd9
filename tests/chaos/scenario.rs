//! A whole fleet works through a stream of runs under a seeded schedule of faults.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use baton_test_services::FlakyS3;

use super::{
    audit::{Tally, audit},
    dice::setting,
    faults::{Fault, ONE_OF_EACH, Targets, schedule},
    hosts::{Host, apart},
    remote::Remote,
    workload::{NODES_PER_RUN, User},
};
use crate::harness::*;

const HOSTS: usize = 4;

#[test]
fn no_run_is_lost_and_no_result_counts_twice() {
    require!(docker, faketime, minio, namespaces, nats, postgres);
    apart("chaos::scenario::no_run_is_lost_and_no_result_counts_twice", scenario);
}

fn scenario() {
    let (seed, lease) = (setting("CHAOS_SEED", 1), setting("CHAOS_LEASE", 12));
    let faults = schedule(seed as u64, setting("CHAOS_FAULTS", ONE_OF_EACH));
    let [first, mut second, mut third] = nats_cluster();
    let nats_urls = [&first, &second, &third].map(Nats::url).join(",");
    let mut fleet = Fleet::on(Postgres::start(), first, Minio::start());
    let s3_proxy = FlakyS3::start(fleet.minio.port(), seed as u64);
    let shared = Setup::new()
        .set("nats.url", nats_urls)
        .set("nats.replicas", 3)
        .set("s3.endpoint", s3_proxy.url())
        .set("s3.timeout", "15s");
    let clock = WallClock::right();
    let coordinator = shared.clone().envs(clock.env()).set("coordinator.lease", format!("{lease}s"));
    let servers = [(); 2].map(|()| fleet.add_coordinator(coordinator.clone())).join(",");
    let site = fleet.beside("submitter", Setup::new().env("BATON_SERVER", servers).env("BATON_TOKEN", Fleet::TOKEN));
    let remote = Remote::create(&site, "sleep 1");
    let user = User { site, accepted: Mutex::default() };
    let pusher = shared.clone().and(remote.connector(false));
    let mut hosts: Vec<_> = (0..HOSTS).map(|number| Host::start(&fleet, number, pusher.clone())).collect();
    let misconfigured = misconfigured_machines(&fleet, &shared);
    let uploader = Host::start(&fleet, HOSTS, shared.set("worker.pools", "bulk"));
    uploader.slow_uploads();

    let began = Instant::now();
    let Fleet { coordinators, postgres, nats, minio, .. } = &mut fleet;
    let targets = Targets {
        hosts: hosts.iter_mut().map(Mutex::new).collect(),
        coordinators: Mutex::new(coordinators),
        postgres: Mutex::new(postgres),
        nats: Mutex::new([nats, &mut second, &mut third]),
        s3: Mutex::new((minio, &uploader)),
        s3_proxy: Mutex::new(&s3_proxy),
        clock: Mutex::new(&clock),
        misconfigured,
        user: &user,
        lease: Duration::from_secs(lease as u64),
    };
    work_under(&faults, &targets);
    drop(targets);
    let took = began.elapsed();

    let mut tally = audit_all(&user, &remote);
    let stored = fleet.postgres.query("select count(*) from runs");
    assert_eq!(stored, user.accepted.lock().unwrap().len().to_string());
    for (name, words) in [("restorations", "stored every lost event again"), ("losses", "has lost commits")] {
        tally.insert(name.into(), fleet.coordinators.iter().map(|member| member.stderr().matches(words).count()).sum());
    }
    assert!(fleet.coordinators.iter_mut().all(|member| member.is_running()), "a coordinator ended by itself");

    let mut kinds = BTreeMap::<Fault, usize>::new();
    faults.iter().for_each(|(fault, _)| *kinds.entry(*fault).or_default() += 1);
    eprintln!("chaos: seed {seed}, {took:.0?}, {} faults {kinds:?}: {tally:?}, {:?}", faults.len(), s3_proxy.counts());
    assert!(tally.contains_key("lost"), "no fault met a running attempt");
    fleet.assert_clean();
    hosts.into_iter().chain([uploader]).for_each(Host::remove);
}

fn misconfigured_machines(fleet: &Fleet, shared: &Setup) -> Vec<Mutex<Site>> {
    fleet.write("broken/git", "#!/bin/sh\ntest \"$1\" = --version && exec /usr/bin/git --version\nexit 128\n");
    fleet.sh("chmod +x broken/git");
    let mistakes = [
        ("no-host", Setup::new().set("worker.allow_host", false)),
        ("no-engine", Setup::new().env("DOCKER_HOST", format!("unix://{}", fleet.outside("absent.sock")))),
        // It takes its nodes, and faults on each that has a source.
        ("broken-git", Setup::new().env("PATH", format!("{}:/usr/bin:/bin", fleet.path("broken").display()))),
    ];
    let machine = |(name, mistake)| fleet.beside(name, fleet.worker_setup(name).and(shared.clone()).and(mistake));
    mistakes.map(machine).map(Mutex::new).into()
}

/// A failover may have lost the end of a run that was seen to end, so each is followed once more.
fn audit_all(user: &User, remote: &Remote) -> Tally {
    let names: Vec<String> = user.accepted.lock().unwrap().keys().cloned().collect();
    let ended: Vec<Value> = names.iter().map(|name| user.follow(name)).collect();
    let arrivals = remote.arrivals();
    let pushed: BTreeSet<&str> = arrivals.iter().map(String::as_str).collect();
    assert_eq!(pushed.len(), arrivals.len(), "a write was repeated: {arrivals:?}");
    let (key, mut tally) = (user.site.key(), Tally::new());
    for run in &ended {
        let id = text(&run["id"]);
        assert!(run["nodes"]["ship"]["status"] != "done" || pushed.contains(id), "run {id} pushed nothing");
        audit(&user.site.attach(id), &user.site, &key, &mut tally);
        *tally.entry(format!("runs {}", text(&run["status"]))).or_default() += 1;
    }
    tally.insert("pushes".into(), pushed.len());
    tally.insert("runs lost whole".into(), user.accepted.lock().unwrap().values().map(|ids| ids.len() - 1).sum());
    tally
}

fn nats_cluster() -> [Nats; 3] {
    let routes = [(); 3].map(|()| format!("nats://127.0.0.1:{}", free_port()));
    [0, 1, 2].map(|index| {
        let (name, all) = (format!("nats-{index}"), routes.join(","));
        Nats::start_with(&["--name", &name, "--cluster_name", "chaos", "--cluster", &routes[index], "--routes", &all])
    })
}

/// Faults keep pace with the runs, and runs keep coming until the last fault is over.
fn work_under(faults: &[(Fault, usize)], targets: &Targets) {
    let runs = setting("CHAOS_NODES", 100).div_ceil(NODES_PER_RUN);
    let (overlap, image, began) = (setting("CHAOS_OVERLAP", 2), busybox_image(), Instant::now());
    let [next_run, next_fault, faults_over] = [(); 3].map(|()| AtomicUsize::new(0));
    let failed = AtomicBool::new(false);
    let repeat = |step: &(dyn Fn() -> bool + Sync)| {
        let steps =
            catch_unwind(AssertUnwindSafe(|| std::iter::repeat_with(step).any(|more| !more || failed.load(SeqCst))));
        if let Err(panic) = steps {
            failed.store(true, SeqCst);
            resume_unwind(panic);
        }
    };
    let one_run = || {
        let number = next_run.fetch_add(1, SeqCst);
        let is_wanted = number < runs || faults_over.load(SeqCst) < faults.len();
        if is_wanted {
            let user = targets.user;
            let plans = [("mixed", user.mixed_plan(number, &image)), ("push", Remote::plan())];
            let names = plans.map(|(kind, plan)| (format!("{kind}-{number}"), plan));
            names.iter().for_each(|(name, plan)| user.submit(name, plan));
            names.iter().for_each(|(name, _)| drop(user.follow(name)));
        }
        is_wanted
    };
    let one_fault = || {
        let index = next_fault.fetch_add(1, SeqCst);
        let Some(&(fault, pick)) = faults.get(index) else { return false };
        // The wait is bounded by that of each run.
        while !failed.load(SeqCst)
            && (targets.user.accepted.lock().unwrap().is_empty() || next_run.load(SeqCst) < index * runs / faults.len())
        {
            thread::sleep(Duration::from_millis(50));
        }
        eprintln!("chaos: {:.0?}, run {}, fault {index}: {fault:?}", began.elapsed(), next_run.load(SeqCst));
        targets.inflict(fault, pick);
        faults_over.fetch_add(1, SeqCst);
        true
    };
    thread::scope(|scope| {
        for _ in 0..overlap {
            scope.spawn(|| repeat(&one_fault));
        }
        for _ in 0..overlap * overlap {
            scope.spawn(|| repeat(&one_run));
        }
    });
}
