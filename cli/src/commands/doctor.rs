//! `baton doctor`: tries everything that the settings lead to, and says how to fix what fails.

use std::{collections::BTreeMap, time::Duration};

use baton_backends::telemetry::Telemetry;
use baton_proto::{api::ServerInfo, text};
use baton_worker::connector::{Connector, Readiness};
use console::style;
use rustix::fs::Access;
use serde::Serialize;
use serde_json::json;

use super::Context;
use crate::{
    error::{Error, Exit, Kind, Result},
    keyfile, services, session,
    settings::Settings,
    show, suggest,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// The result of one check.
#[derive(Serialize)]
struct Diagnosis {
    name: String,
    ok: bool,
    /// Whether a failure stops Baton, as it is set up here, from working.
    needed: bool,
    detail: String,
    fix: Option<String>,
}

impl Diagnosis {
    /// `fix` is shown where the error has no hint of its own.
    fn new(name: &str, found: Result<String>, fix: &str) -> Self {
        let name = name.to_owned();
        match found {
            Ok(detail) => Self { name, ok: true, needed: true, detail, fix: None },
            Err(error) => {
                let fix = Some(error.hint.unwrap_or_else(|| fix.to_owned()));
                Self { name, ok: false, needed: true, detail: error.message, fix }
            }
        }
    }

    async fn with_timeout(name: &'static str, probe: impl Future<Output = Result<String>>, fix: &str) -> Self {
        let silent = |_| unreachable(format!("no answer within {}", show::duration(PROBE_TIMEOUT)));
        Self::new(name, tokio::time::timeout(PROBE_TIMEOUT, probe).await.map_err(silent).flatten(), fix)
    }

    fn rows(&self) -> Vec<[String; 3]> {
        let mark = match (self.ok, self.needed) {
            (true, _) => style("ok").green(),
            (false, true) => style("FAILED").red().bold(),
            (false, false) => style("warning").yellow(),
        };
        let fix = self.fix.iter().map(|fix| [String::new(), String::new(), format!("fix: {}", text::line(fix))]);
        [[self.name.clone(), mark.to_string(), text::line(&self.detail)]].into_iter().chain(fix).collect()
    }
}

fn unreachable(message: impl std::fmt::Display) -> Error {
    Error::new(Kind::Unreachable, message)
}

pub(super) async fn doctor(cx: &mut Context) -> Result<Exit> {
    let mut connectors = BTreeMap::new();
    let (mut checks, failure) = match cx.settings() {
        Ok(settings) => {
            let probe = async |connector: &Connector| (connector.name().to_owned(), connector.readiness().await);
            connectors.extend(futures::future::join_all(settings.connectors.iter().map(probe)).await);
            (examine(settings).await?, Exit::Unreachable)
        }
        Err(error) => (vec![Diagnosis::new("settings", Err(error), "see docs/settings.md")], Exit::BadInput),
    };
    checks.extend(connectors.iter().flat_map(|(name, found)| connector(name, found)));
    let ok = checks.iter().all(|check| check.ok || !check.needed);
    let render = || show::table("", &checks.iter().flat_map(Diagnosis::rows).collect::<Vec<_>>());
    cx.out.result(&json!({"ok": ok, "checks": checks, "connectors": connectors}), render)?;
    Ok(if ok { Exit::Success } else { failure })
}

async fn examine(settings: &Settings) -> Result<Vec<Diagnosis>> {
    let is_remote = !settings.servers.is_empty();
    let is_coordinator = settings.database_url.is_some();
    let in_fleet =
        is_coordinator || settings.nats.is_some() || settings.s3.is_some() || settings.blob_directory.is_some();
    let is_local = !is_remote && !in_fleet;
    let is_worker = in_fleet && !is_coordinator;

    let from = settings.file.as_ref().map_or("no file".to_owned(), |file| file.display().to_string());
    let mode = if is_remote { "commands go to a server" } else { "commands use the local state" };
    let mut checks = vec![Diagnosis::new("settings", Ok(format!("{from}; {mode}")), "")];
    if let Err(cause) = Telemetry::check_variables() {
        let fix = "see docs/observability.md, or set OTEL_SDK_DISABLED=true";
        checks.push(Diagnosis { needed: in_fleet, ..Diagnosis::new("telemetry", Err(Error::settings(cause)), fix) });
    }
    if is_local || in_fleet {
        checks.push(Diagnosis::new("home", home(settings), "set BATON_HOME to a folder you can write"));
        if let Some(home) = settings.home().ok().filter(|home| home.database().exists() && home.is_open_to_others()) {
            let open = Err(Error::settings("other users may read the local state"));
            checks.push(Diagnosis {
                needed: false,
                ..Diagnosis::new("privacy", open, &format!("chmod 700 {}", home.0.display()))
            });
        }
    }
    if is_local || is_coordinator {
        checks.push(Diagnosis::new("key", key(settings), "check coordinator.key_file"));
    }

    let scratch = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
    let (config, unset) = services::worker_config(settings, &"unused".to_owned().into(), scratch.path().into());
    let machine = baton_worker::probe(&config).await;
    checks.push(Diagnosis {
        needed: !is_coordinator,
        ..Diagnosis::new("git", machine.git.map_err(|error| unreachable(error.to_string())), "install git")
    });
    if is_local || in_fleet {
        let fix = "only nodes with an image need it";
        let runs_containers = machine.docker.is_ok() && !is_coordinator;
        let needed = is_worker && !settings.worker.allow_host;
        checks.push(Diagnosis {
            needed,
            ..Diagnosis::new("docker", machine.docker.map_err(|error| unreachable(error.to_string())), fix)
        });
        if runs_containers {
            let fix = "see docs/engines.md for what an engine needs, or set worker.layers_mib to 0";
            let layers = baton_worker::probe_layers(&config).await.map_err(|error| unreachable(error.to_string()));
            checks.push(Diagnosis { needed: false, ..Diagnosis::new("layers", layers, fix) });
        }
        if is_local || (is_worker && settings.worker.allow_host) {
            let fix = "only nodes with no image need it";
            checks.push(Diagnosis::new("host", machine.host.map_err(|error| unreachable(error.to_string())), fix));
        }
        if !unset.is_empty() {
            let unset = Err(Error::settings(format!("worker.secrets lists {}, not set here", unset.join(", "))));
            checks.push(Diagnosis {
                needed: is_worker,
                ..Diagnosis::new("secrets", unset, "set each in the environment")
            });
        }
    }
    if is_local {
        checks
            .push(Diagnosis::with_timeout("database", local_state(settings), "restore BATON_HOME from a backup").await);
    }
    if (is_local || is_coordinator) && (settings.tls.is_some() || settings.anchor.is_some()) {
        checks.push(
            Diagnosis::with_timeout("security", security(settings), "check anchor.url and the AWS_* credentials").await,
        );
    }
    if in_fleet {
        checks.extend(fleet(settings).await);
    }
    if is_remote {
        checks.extend(server(settings).await);
    }
    Ok(checks)
}

/// A connector that is not meant to write need not be able to.
fn connector(name: &str, found: &Readiness) -> [Diagnosis; 2] {
    let check = |what: &str, ok, needed: bool, detail: &str| Diagnosis {
        name: format!("{name} {what}"),
        ok,
        needed: needed && !found.untried,
        detail: match found.untried {
            true => detail.to_owned(),
            false => format!("{}{what}-ready: {detail}", if ok { "" } else { "not " }),
        },
        fix: (!ok && needed).then(|| match found.untried {
            true => format!("to have one tried, add its whole name to `repos` in [connectors.{name}]"),
            false => format!("check [connectors.{name}] in the settings"),
        }),
    };
    [
        check("read", found.read_ready, true, &found.read),
        check("write", found.write_ready, found.allow_mutations, &found.write),
    ]
}

/// Checks that the home folder can be written, and creates nothing.
fn home(settings: &Settings) -> Result<String> {
    settings.home()?.check_writable()?;
    let path = &settings.home()?.0;
    let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
    if !nearest.is_dir() || rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK).is_err() {
        return Err(Error::settings(format!("{} is not a folder that can be written", nearest.display())));
    }
    Ok(format!("{}{}", path.display(), if nearest == path { "" } else { ", to be made at first use" }))
}

fn key(settings: &Settings) -> Result<String> {
    let ring = keyfile::load(&settings.key_file()?)?;
    Ok(ring.map_or("to be made at first use".to_owned(), |ring| ring.key().to_string()))
}

async fn local_state(settings: &Settings) -> Result<String> {
    let home = settings.home()?;
    if let Some(holder) = home.holder() {
        if !holder.client()?.answers().await {
            return Err(unreachable(format!("process {} holds it and does not answer", holder.pid))
                .hint("if it is suspended, continue it or end it"));
        }
        return Ok(format!("held by process {} at {}", holder.pid, holder.url));
    } else if !home.database().exists() {
        return Ok("to be made at first use".into());
    }
    baton_coordinator::probe_database(&home.database_url_to_read()).await?;
    Ok(home.database().display().to_string())
}

async fn security(settings: &Settings) -> Result<String> {
    let security = services::security(settings, services::Audience::Public).await?;
    let mut found = Vec::from_iter(security.tls.map(|_| "the certificate fits its key".to_owned()));
    if let Some(anchors) = security.anchors {
        anchors.bucket.probe().await?;
        found.push(format!("{} enforces locks", anchors.bucket.url()));
    }
    Ok(found.join("; "))
}

async fn fleet(settings: &Settings) -> Vec<Diagnosis> {
    let database = async {
        baton_coordinator::probe_database(services::database_url(settings)?.expose()).await?;
        Ok("it answers".to_owned())
    };
    let nats = async {
        let bus = services::bus(settings).await?;
        // Only a coordinator makes the queue.
        if settings.database_url.is_some() {
            bus.check_limits().await?;
        }
        Ok("it answers".to_owned())
    };
    let mut may_list = true;
    let blobs = async {
        let blobs = services::blobs(settings).await?;
        blobs.probe().await?;
        may_list = blobs.may_list().await?;
        Ok(format!("{blobs} can be written and read"))
    };
    let (database, nats, blobs) = tokio::join!(
        Diagnosis::with_timeout("database", database, "check database.url, and that the server runs"),
        Diagnosis::with_timeout("nats", nats, "check nats.url, and that nats-server runs with JetStream"),
        Diagnosis::with_timeout("blobs", blobs, "check s3.endpoint, s3.bucket and the AWS_* credentials"),
    );
    let listing = (!may_list).then(|| {
        let denied = Error::settings(
            "the bucket may not be listed, so `gc` fails, and a missing blob may look like a denied one",
        );
        Diagnosis { needed: false, ..Diagnosis::new("listing", Err(denied), "grant s3:ListBucket on the bucket") }
    });
    settings.database_url.is_some().then_some(database).into_iter().chain([nats, blobs]).chain(listing).collect()
}

/// One server that answers is enough, since the others may be standing by.
async fn server(settings: &Settings) -> Vec<Diagnosis> {
    let mut checks = Vec::new();
    let mut active = None;
    for at in 0..settings.servers.len() {
        let probe = async {
            let client = session::remote_client(settings, at)?;
            let info = active.insert(client.info().await?);
            Ok(format!("{} runs version {} and accepts the token", client.address(), info.version))
        };
        checks
            .push(Diagnosis::with_timeout("server", probe, "check BATON_SERVER, and that the coordinator runs").await);
    }
    if let Some(info) = active {
        checks.iter_mut().for_each(|check| check.needed = check.ok);
        checks.push(Diagnosis::new("workers", workers(&info), "start one with `baton worker`"));
    }
    checks
}

fn workers(info: &ServerInfo) -> Result<String> {
    if info.workers.is_empty() {
        return Err(unreachable("the coordinator has no worker, so no node would start"));
    }
    let mut pools: Vec<&str> = info.workers.iter().flat_map(|worker| &worker.pools).map(|pool| pool.as_str()).collect();
    pools.sort_unstable();
    pools.dedup();
    let slots = show::count(info.workers.iter().map(|worker| u64::from(worker.slots)).sum(), "slot");
    Ok(format!(
        "{} with {slots}, in pools: {}",
        show::count(info.workers.len() as u64, "worker"),
        suggest::list(&pools)
    ))
}
