//! `hollow-workers COUNT SLOTS` runs real workers, each with its own key and connection, whose sandbox does nothing.
//!
//! They seal a success for work that never ran, which is why `baton` itself has no such mode.

use std::{env, error::Error};

use baton_backends::{Blobs, Bus, NatsSettings, S3Settings};
use baton_worker::{Worker, WorkerConfig, WorkerSettings};

/// As in `baton`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Vec<u32> = env::args().skip(1).map(|number| number.parse()).collect::<Result<_, _>>()?;
    let [count, slots] = numbers[..] else { return Err("usage: hollow-workers COUNT SLOTS".into()) };
    let setting = |name: &str| env::var(name).map_err(|_| format!("set {name}"));
    let bucket = setting("BATON_S3__BUCKET")?;
    let endpoint = Some(setting("BATON_S3__ENDPOINT")?);
    baton_backends::install_tls();
    let blobs = Blobs::s3(&S3Settings { bucket, endpoint, ..S3Settings::default() }).await?;
    let mut workers = Vec::new();
    for number in 0..count {
        let settings =
            WorkerSettings { name: Some(format!("hollow-{number}")), slots: Some(slots), ..WorkerSettings::default() };
        let config = WorkerConfig::new(settings, setting("BATON_TOKEN")?, env::temp_dir());
        let bus = Bus::nats(&NatsSettings::new(setting("BATON_NATS__URL")?)).await?;
        workers.push(Worker::start_hollow(config, bus, blobs.clone()).await?);
    }
    println!("ready");
    tokio::signal::ctrl_c().await?;
    for worker in workers {
        worker.stop().await;
    }
    Ok(())
}
