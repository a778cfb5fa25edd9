//! The guest: the program inside a sandbox that moves files, runs commands and pipes connections for the worker.
//!
//! This file is also the root of a crate of its own, which the build script compiles with nothing but `std`. So the
//! modules below name each other through `super`, and use no other crate.

mod channel;
mod disk;
mod exec;
mod ffi;
mod files;
pub mod folder;
pub mod frame;
mod keeper;
mod layout;
mod listing;
pub mod message;
mod moves;
mod overlay;
mod processes;
mod search;
mod service;
mod stamps;
mod state;
mod sys;
mod terminal;
mod thread_pool;
mod threads;
mod tunnel;
mod users;

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, process};

use channel::{Stream, WorkerChannel, unexpected_request};
use message::{GuestReply, GuestRequest};
use state::SandboxState;
use thread_pool::StreamThreadPool;

/// Arguments: the milliseconds of silence after which to give up, then the scratch folder if this is not a container.
#[allow(dead_code, reason = "the entry point of the embedded program")]
fn main() {
    let mut arguments = env::args_os().skip(1);
    let silence = arguments.next().and_then(|millis| millis.to_str()?.parse().ok()).map(Duration::from_millis);
    let scratch = arguments.next().map(PathBuf::from);
    // A container's guest rewrites /etc and kills every process, which must never happen to a real machine.
    let Some(silence) = silence.filter(|_| scratch.is_some() || process::id() == 1) else {
        eprintln!("this program is started by a Baton worker");
        process::exit(2);
    };

    let outcome = serve(silence, scratch.clone());
    processes::shut_down();
    let removal = scratch.map_or(Ok(()), |scratch| folder::remove_tree(&scratch));
    if let Err(error) = outcome.and(removal) {
        eprintln!("{error}");
        process::exit(1);
    }
    process::exit(0);
}

fn serve(silence: Duration, scratch: Option<PathBuf>) -> io::Result<()> {
    let (input, output) = sys::isolate_stdio()?;
    let sandbox = OnceLock::new();
    let pool = StreamThreadPool::new(move |stream: &Stream| stream.finish(answer(stream, &sandbox, scratch.clone())));
    WorkerChannel::serve(input, output, silence, move |stream| {
        if let Err(error) = pool.assign(stream.clone()) {
            stream.finish(Err(io::Error::other(format!("the sandbox is at its limit of processes: {error}"))));
        }
    })
}

fn answer(stream: &Stream, sandbox: &OnceLock<SandboxState>, scratch: Option<PathBuf>) -> io::Result<()> {
    match (stream.receive()?, sandbox.get()) {
        (GuestRequest::Hello, _) => stream.send(&GuestReply::Ready { version: message::VERSION }),
        (
            GuestRequest::Prepare { user, image_user, disk_bytes, storage, keeps_file_times, workdir, home, layer },
            None,
        ) => {
            let wishes =
                layout::Wishes { user: user.as_deref(), image_user: &image_user, workdir: workdir.as_deref(), home };
            let prepared = match scratch {
                Some(root) => SandboxState::on_host(root, disk_bytes)?,
                None => SandboxState::in_container(&wishes, disk_bytes, storage, layer)?,
            };
            if !keeps_file_times {
                threads::lock(&prepared.stamps).distrust();
            }
            let layout = &sandbox.get_or_init(|| prepared).layout;
            let home = layout.home.as_ref().map(|home| home.named.clone());
            let unix_seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            stream.send(&GuestReply::Prepared { home, warning: layout.warning.clone(), unix_seconds })
        }
        (GuestRequest::OwnWorkspace, Some(sandbox)) => {
            layout::own_workspace(sandbox).and_then(|()| stream.send(&GuestReply::Done))
        }
        (GuestRequest::Remember { area, except }, Some(sandbox)) => listing::remember(sandbox, stream, area, except),
        (GuestRequest::Search { sets }, Some(sandbox)) => search::search(sandbox, stream, &sets),
        (GuestRequest::AwaitIdle, Some(sandbox)) => {
            drop(threads::lock(&sandbox.disk));
            stream.send(&GuestReply::Done)
        }
        (GuestRequest::Put { area, after }, Some(sandbox)) => files::put(sandbox, stream, area, after),
        (GuestRequest::List { area, path, recurse, except, untouched }, Some(sandbox)) => {
            listing::list(sandbox, stream, area, &path, listing::Descent::new(recurse, except, untouched))
        }
        (GuestRequest::Stat { area, path }, Some(sandbox)) => listing::stat(sandbox, stream, area, path),
        (GuestRequest::FindMoved, Some(sandbox)) => moves::find(sandbox, stream),
        (GuestRequest::Read { area, paths }, Some(sandbox)) => files::read(sandbox, stream, area, paths),
        (GuestRequest::Exec { job }, Some(sandbox)) => exec::run(sandbox, stream, &job),
        (GuestRequest::Listen, Some(sandbox)) => sandbox.tunnel.listen(stream),
        (GuestRequest::Accept { connection }, Some(sandbox)) => sandbox.tunnel.pipe(stream, connection),
        (request @ GuestRequest::Serve { .. }, None) if scratch.is_none() => service::run(stream, request),
        (GuestRequest::CheckService, None) => service::check(stream),
        (GuestRequest::Interact { job, window }, Some(sandbox)) => terminal::run(sandbox, stream, &job, window),
        (GuestRequest::Input, Some(_)) => terminal::feed(stream),
        (GuestRequest::Resize { window }, Some(_)) => terminal::resize(stream, window),
        (GuestRequest::FinishLayer, Some(sandbox @ SandboxState { keeper: Some(keeper), .. })) => {
            keeper.finish(sandbox).and_then(|(put, of_image)| stream.send(&GuestReply::LayerSize { put, of_image }))
        }
        (GuestRequest::AddUpper { name }, Some(SandboxState { keeper: Some(keeper), .. })) => {
            keeper.add_upper(&name).and_then(|()| stream.send(&GuestReply::Done))
        }
        (GuestRequest::RemoveUpper { name }, Some(SandboxState { keeper: Some(keeper), .. })) => {
            keeper.remove_upper(&name).and_then(|()| stream.send(&GuestReply::Done))
        }
        _ => Err(unexpected_request()),
    }
}
