//! Starts, reaps and kills the sandbox's processes. Every orphan falls to the guest, so none can slip away.

use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, ExitStatus};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io, mem, thread};

use super::sys::{self, Reaped, Wait};
use super::threads::lock;

const KILL_TIMEOUT: Duration = Duration::from_secs(30);

static STARTING: Mutex<()> = Mutex::new(());

/// Takes the command, so that the guest's copies of its pipes are closed.
pub fn start(mut command: Command) -> io::Result<u32> {
    let _starting = lock(&STARTING);
    command.spawn().map(|child| child.id())
}

/// Reaps orphans until `pid` itself ends.
pub fn wait_for(pid: u32) -> io::Result<ExitStatus> {
    loop {
        match sys::reap(Wait::Block) {
            Reaped::Child { pid: ended, status } if ended == pid => return Ok(ExitStatus::from_raw(status)),
            Reaped::NoChildren => return Err(io::Error::other("the command's exit status was lost")),
            _ => {}
        }
    }
}

struct Process {
    pid: i32,
    parent: i32,
    group: i32,
}

fn all_on_host() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // After the program's name, which can hold anything, come the state, the parent and the group.
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit(')').next()?.split_whitespace().skip(1).map(|field| field.parse().ok());
        Some(Process { pid, parent: fields.next()??, group: fields.next()?? })
    })
}

/// Kills the guest's children and their groups. Their other descendants then become its children.
pub fn kill_children() {
    let guest = process::id() as i32;
    if guest == 1 {
        return sys::kill(-1);
    }
    for Process { pid, group, .. } in all_on_host().filter(|process| process.parent == guest) {
        sys::kill(pid);
        // A command starts a session before it runs, so its groups hold nothing else. Until then it is in the guest's
        // group.
        if group > 1 && group != guest {
            sys::kill(-group);
        }
    }
}

/// Sends SIGTERM once to every process below the guest. Parents come first, so that a shell runs its trap before it
/// finds that its child has failed.
pub fn terminate_all() {
    let guest = process::id() as i32;
    if guest == 1 {
        return sys::terminate(-1);
    }
    let mut others: Vec<_> = all_on_host().collect();
    let mut parents = vec![guest];
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            sys::terminate(child.pid);
            parents.push(child.pid);
        }
    }
}

/// Reaps what has ended, and says whether any process is left below the guest.
pub fn any_left() -> bool {
    loop {
        match sys::reap(Wait::Poll) {
            Reaped::Child { .. } => {}
            Reaped::NoneEnded => return true,
            Reaped::NoChildren => return false,
        }
    }
}

/// Gives every process up to `longest` to end.
pub fn wait_for_all(longest: Duration) {
    let start = Instant::now();
    while any_left() && start.elapsed() < longest {
        thread::sleep(Duration::from_millis(2));
    }
}

/// Returns once no process is left below the guest.
pub fn end_all() -> io::Result<()> {
    let start = Instant::now();
    while any_left() {
        if start.elapsed() > KILL_TIMEOUT {
            return Err(io::Error::other("the command left a process that cannot be killed"));
        }
        kill_children();
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Ends every process, and lets no other start.
pub fn shut_down() {
    mem::forget(lock(&STARTING));
    // The guest exits even if a process survives.
    let _ = end_all();
}
