//! The guest: the program inside a sandbox that moves files, runs commands and pipes connections for the worker.
//!
//! This file is also the root of a crate of its own, which the build script compiles with nothing but `std`. So the
//! modules below name each other through `super`, and use no other crate.

mod account;
mod channel;
mod crew;
mod disk;
mod exec;
mod files;
pub mod folder;
pub mod frame;
pub mod message;
mod processes;
mod site;
mod stamps;
mod sys;
mod tunnel;

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{env, process, thread};

use channel::{Channel, Stream};
use crew::Crew;
use message::{Fault, Reply, Request};
use site::Site;

/// The folder that holds the areas in a container.
pub const CONTAINER_ROOT: &str = "/baton";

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
    processes::end_for_good();
    let removal = scratch.map_or(Ok(()), |scratch| folder::remove_tree(&scratch));
    if let Err(error) = outcome.and(removal) {
        eprintln!("{error}");
        process::exit(1);
    }
    process::exit(0);
}

fn serve(silence: Duration, scratch: Option<PathBuf>) -> io::Result<()> {
    let (input, output) = sys::seclude()?;
    let site = OnceLock::new();
    let crew = Crew::new(move |stream: &Stream| conclude(stream, answer(stream, &site, scratch.clone())));
    Channel::serve(input, output, silence, move |stream| {
        if let Err(error) = crew.assign(stream.clone()) {
            conclude(&stream, Err(io::Error::other(format!("the sandbox is at its limit of processes: {error}"))));
        }
    })
}

fn answer(stream: &Stream, site: &OnceLock<Site>, scratch: Option<PathBuf>) -> io::Result<()> {
    match (stream.receive()?, site.get()) {
        (Request::Hello, _) => stream.send(&Reply::Ready { version: message::VERSION }),
        (Request::Prepare { user, image_user, disk_bytes, mounted }, None) => {
            let prepared = match scratch {
                Some(root) => Site::on_host(root, disk_bytes)?,
                None => Site::in_container(user.as_deref(), &image_user, disk_bytes, mounted)?,
            };
            site.get_or_init(|| prepared);
            stream.send(&Reply::Done)
        }
        (Request::Put { area, after }, Some(site)) => files::put(site, stream, area, after),
        (Request::List { area, path, recurse, except }, Some(site)) => {
            files::list(site, stream, area, &path, recurse, except)
        }
        (Request::Stat { area, path }, Some(site)) => files::stat(site, stream, area, path),
        (Request::Read { area, paths }, Some(site)) => files::read(site, stream, area, paths),
        (Request::Exec { job }, Some(site)) => exec::run(site, stream, &job),
        (Request::Listen, Some(site)) => site.tunnel.listen(stream),
        (Request::Accept { connection }, Some(site)) => site.tunnel.pipe(stream, connection),
        _ => Err(out_of_turn()),
    }
}

fn conclude(stream: &Stream, outcome: io::Result<()>) {
    if let Err(error) = outcome {
        // If this fails too, the worker has stopped listening.
        let _ = stream.send(&failure(&error));
    }
    stream.close();
}

fn failure(error: &io::Error) -> Reply {
    let fault = match error.kind() {
        io::ErrorKind::NotFound => Fault::Missing,
        io::ErrorKind::FileTooLarge => Fault::Full,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Fault::NoSpace,
        _ => Fault::Other,
    };
    Reply::Failed { fault, text: error.to_string() }
}

fn out_of_turn() -> io::Error {
    io::Error::other("a request came out of turn")
}

fn small_thread() -> thread::Builder {
    thread::Builder::new().stack_size(1 << 20)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
