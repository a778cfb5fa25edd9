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

/// Kills the guest's children and their groups. Their other descendants then become its children.
pub fn kill_children() {
    let guest = process::id() as i32;
    if guest == 1 {
        return sys::kill(-1);
    }
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let Ok(stat) = fs::read(entry.path().join("stat")) else { continue };
        // After the program's name, which can hold anything, come the state, the parent and the group.
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit(')').next().unwrap_or("").split_whitespace().skip(1).map(str::parse::<i32>);
        if let (Some(Ok(parent)), Some(Ok(group))) = (fields.next(), fields.next())
            && parent == guest
        {
            sys::kill(pid);
            // A command starts a session before it runs, so its groups hold nothing else. Until then it is in the
            // guest's group.
            if group > 1 && group != guest {
                sys::kill(-group);
            }
        }
    }
}

/// Returns once no process is left below the guest.
pub fn end_all() -> io::Result<()> {
    let start = Instant::now();
    loop {
        match sys::reap(Wait::Poll) {
            Reaped::NoChildren => return Ok(()),
            Reaped::Child { .. } => {}
            Reaped::NoneEnded if start.elapsed() > KILL_TIMEOUT => {
                return Err(io::Error::other("the command left a process that cannot be killed"));
            }
            Reaped::NoneEnded => {
                kill_children();
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

/// Ends every process, and lets no other start.
pub fn shut_down() {
    mem::forget(lock(&STARTING));
    // The guest exits even if a process survives.
    let _ = end_all();
}
