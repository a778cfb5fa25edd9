//! Runs one command: feeds it, relays its output, holds it to its limits and says why it ended.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use super::channel::Stream;
use super::disk::Disk;
use super::frame::LONGEST_PAYLOAD;
use super::message::{Area, CommandLine, CommandSpec, Ending, GuestReply};
use super::state::SandboxState;
use super::threads::{lock, small_thread};
use super::{processes, sys};

const TICK: Duration = Duration::from_millis(100);
/// The most that a pipe holds, unless root has raised the limit.
const FULLEST_PIPE: usize = 1 << 20;
/// The script is a file, named by `$0`, because an argument has a limit on its length and stdin is the command's.
const SHELLS: [(&str, &str); 2] = [
    ("bash", r#"set -eo pipefail; shopt -s inherit_errexit 2>/dev/null || :; . "$0""#),
    ("sh", r#"if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi; set -e; . "$0""#),
];

pub fn run(sandbox: &SandboxState, stream: &Stream, job: &CommandSpec) -> io::Result<()> {
    let mut disk = lock(&sandbox.disk);
    disk.charge(sandbox.staged.swap(0, Ordering::Relaxed));
    let ending = match command(sandbox, job) {
        Ok(_) if stream.at_eof() => Ok(Ending::Cancelled),
        Ok(command) => {
            lock(&sandbox.stamps).command_starts();
            supervise(sandbox, stream, job, command, &mut disk)
        }
        Err(error) => Ok(Ending::NotStarted { reason: error.to_string() }),
    };
    if !(job.leave_running && matches!(ending, Ok(Ending::Code { code: 0 })) && processes::any_left()) {
        processes::end_all()?;
        lock(&sandbox.left_running).clear();
        lock(&sandbox.stamps).command_ended();
    }
    let ending = ending?;
    // A node that is within its disk limit is not to blame for a full disk, and may succeed on another worker.
    let failed = matches!(ending, Ending::Code { code: 1.. } | Ending::Signal { .. } | Ending::NotStarted { .. });
    if failed && disk.is_full() {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "a command failed with no space left"));
    }
    stream.send(&GuestReply::Ended { ending })
}

pub fn command(sandbox: &SandboxState, job: &CommandSpec) -> io::Result<Command> {
    let mut command = match &job.program {
        CommandLine::Argv { argv } => {
            let (program, arguments) = argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        CommandLine::Script { text } if text.contains('\0') => return Err(io::Error::other("the script holds a NUL")),
        CommandLine::Script { text } => {
            let (shell, prelude) =
                SHELLS.iter().find_map(|(name, prelude)| Some((find(name)?, prelude))).ok_or_else(|| {
                    io::Error::other(
                        "a script needs bash or sh, and the sandbox has neither; \
                         give the command as a list of arguments, or use an image with a shell",
                    )
                })?;
            let script = sandbox.root.join("script");
            fs::write(&script, text)?;
            let mut command = Command::new(shell);
            command.arg("-c").arg(prelude).arg(script);
            command
        }
    };
    let bad_name = |name: &str| name.is_empty() || name.contains(['=', '\0']);
    if let Some((name, _)) = job.env.iter().find(|(name, value)| bad_name(name) || value.contains('\0')) {
        return Err(io::Error::other(format!("the variable {name:?} has a name or a value that cannot be set")));
    }
    command.envs(sandbox.env.iter().cloned()).envs(job.env.iter().cloned());
    command.current_dir(sandbox.area_path(Area::Workspace));

    let user = sandbox.account.as_ref().map(|account| (account.uid, account.gid, account.groups.clone()));
    let enter = move || {
        sys::new_session()?;
        let Some((uid, gid, groups)) = &user else { return Ok(()) };
        // When memory runs out, the kernel then takes any command before the guest.
        File::options().write(true).open("/proc/self/oom_score_adj")?.write_all(b"1000")?;
        sys::become_user(*uid, *gid, groups)
    };
    // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}

pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/bin".into(), "/usr/bin".into()]);
    folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(program)).find(|candidate| {
        fs::metadata(candidate).is_ok_and(|stat| stat.is_file() && stat.permissions().mode() & 0o111 != 0)
    })
}

fn supervise(
    sandbox: &SandboxState,
    stream: &Stream,
    job: &CommandSpec,
    mut command: Command,
    disk: &mut Disk,
) -> io::Result<Ending> {
    // A pipe that is not the user's own cannot be opened again as /dev/stdout, and gVisor lets none change hands.
    let pipe = || sandbox.account.as_ref().map_or_else(io::pipe, |account| sys::pipe_of(account.uid));
    let (stdin, mut feed) = pipe()?;
    let (stdout, stdout_end) = pipe()?;
    let mut outputs: Vec<OutputPipe> = vec![(stdout, |bytes| GuestReply::Stdout { bytes })];
    if job.merge_output {
        command.stderr(stdout_end.try_clone()?);
    } else {
        let (stderr, stderr_end) = pipe()?;
        command.stderr(stderr_end);
        outputs.push((stderr, |bytes| GuestReply::Stderr { bytes }));
    }
    command.stdin(stdin).stdout(stdout_end);
    // This command's stdout may be a stream of events, which nothing else must write to.
    for pipe in mem::take(&mut *lock(&sandbox.left_running)) {
        outputs.push((pipe, |bytes| GuestReply::Stderr { bytes }));
    }
    let (detached, attached) = io::pipe()?;

    let program = command.get_program().to_owned();
    let kills_before = sandbox.account.as_ref().and_then(|_| oom_kills());
    let out_of_memory = || kills_before.is_some() && oom_kills() > kills_before;
    let started = Instant::now();
    let timeout = Duration::from_millis(job.timeout_ms);
    let grace = Duration::from_millis(job.grace_ms);
    let has_started = AtomicBool::new(false);
    // Whichever comes first sets it: a reason to stop the command, or the command's own end, with `None`.
    let forced_ending = OnceLock::new();
    let watch = || {
        let interrupted = || stream.is_released() || stream.at_eof() || started.elapsed() >= timeout;
        let reason = loop {
            stream.pause(TICK.min(timeout.saturating_sub(started.elapsed())));
            if stream.is_released() {
                return;
            } else if stream.at_eof() {
                break Ending::Cancelled;
            } else if out_of_memory() {
                break Ending::OutOfMemory;
            } else if started.elapsed() >= timeout {
                break Ending::TimedOut;
            } else if disk.exceeded_while_running(&interrupted) {
                break Ending::OutOfDisk;
            }
        };
        let has_grace = matches!(reason, Ending::Cancelled | Ending::TimedOut);
        if forced_ending.set(Some(reason)).is_err() {
            return;
        }
        if has_grace {
            let deadline = Instant::now() + grace;
            let is_over = || stream.is_released() || Instant::now() >= deadline;
            while !has_started.load(Ordering::Acquire) && !is_over() {
                thread::sleep(Duration::from_millis(2));
            }
            processes::terminate_all();
            while !is_over() && !out_of_memory() && !disk.exceeded_while_running(&is_over) {
                thread::sleep(Duration::from_millis(5));
            }
        }
        // The kill is repeated because the command may not have started yet.
        while !stream.is_released() {
            processes::kill_children();
            thread::sleep(Duration::from_millis(2));
        }
    };

    // The threads come first: once the command runs, it may use up the limit of processes.
    let (status, has_left_some) = thread::scope(|scope| {
        let relay = small_thread().spawn_scoped(scope, || relay(stream, outputs, &detached))?;
        if job.stdin.is_empty() {
            drop(feed);
        } else {
            // A command is free not to read its input.
            small_thread().spawn_scoped(scope, move || drop(feed.write_all(&job.stdin)))?;
        }
        small_thread().spawn_scoped(scope, watch)?;
        let pid = processes::start(command);
        has_started.store(true, Ordering::Release);
        let status = pid.map(processes::wait_for);
        let is_own_end = forced_ending.set(None).is_ok();
        if !is_own_end {
            // A shell dies of SIGTERM at once, while the program that it started is still tidying up.
            processes::wait_for_all(grace);
        }
        stream.release();
        let has_left_some = is_own_end && processes::any_left();
        if has_left_some && job.leave_running && matches!(&status, Ok(Ok(status)) if status.success()) {
            drop(attached);
        } else if let Err(error) = processes::end_all() {
            // The survivor may hold the pipes, so the threads may never end: tell the worker now.
            stream.finish(Err(error));
        }
        let open = relay.join().unwrap_or_else(|_| Err(io::Error::other("the relay of output failed")))?;
        *lock(&sandbox.left_running) = open;
        io::Result::Ok((status, has_left_some))
    })?;
    if has_left_some {
        stream.send(&GuestReply::LeftRunning)?;
    }

    let status = match status {
        Ok(status) => status?,
        Err(error) => return Ok(Ending::NotStarted { reason: format!("cannot start {program:?}: {error}") }),
    };
    Ok(match (forced_ending.into_inner().flatten(), status.code()) {
        (Some(forced_ending), _) => forced_ending,
        _ if out_of_memory() => Ending::OutOfMemory,
        _ if disk.exceeded() => Ending::OutOfDisk,
        (None, Some(code)) => Ending::Code { code },
        (None, None) => Ending::Signal { signal: status.signal().unwrap_or_default() },
    })
}

type OutputPipe = (PipeReader, fn(Vec<u8>) -> GuestReply);

/// Sends what the pipes hold until all have ended. The pipes are not read while the worker does not read. Once
/// `detached` ends, it sends only what they hold by then, and gives back those that are still open.
fn relay(stream: &Stream, mut outputs: Vec<OutputPipe>, detached: &PipeReader) -> io::Result<Vec<PipeReader>> {
    let mut buffer = vec![0; LONGEST_PAYLOAD];
    let mut since_detached = 0;
    while !outputs.is_empty() && since_detached < FULLEST_PIPE {
        let pipes: Vec<_> =
            [detached].into_iter().chain(outputs.iter().map(|(pipe, _)| pipe)).map(AsFd::as_fd).collect();
        let ready = sys::readable(&pipes, Duration::from_secs(60))?;
        let (is_detached, ready) = (ready[0], &ready[1..]);
        if is_detached && !ready.contains(&true) {
            break;
        }
        for index in (0..outputs.len()).rev().filter(|&index| ready[index]) {
            let (pipe, reply) = &mut outputs[index];
            let count = pipe.read(&mut buffer)?;
            since_detached += if is_detached { count } else { 0 };
            if count == 0 {
                outputs.remove(index);
            } else {
                // The worker may have stopped listening. A command that is tidying up must not die of a closed pipe.
                let _ = stream.send(&reply(buffer[..count].to_vec()));
            }
        }
    }
    Ok(outputs.into_iter().map(|(pipe, _)| pipe).collect())
}

/// How many processes the kernel has killed for the container's memory limit, under cgroup v2 or v1.
pub fn oom_kills() -> Option<u64> {
    ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
        .iter()
        .find_map(|path| parse_oom_kills(&fs::read_to_string(path).ok()?))
}

fn parse_oom_kills(counters: &str) -> Option<u64> {
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::parse_oom_kills;

    #[test]
    fn the_kill_counter_is_read_from_both_cgroup_versions() {
        assert_eq!(parse_oom_kills("oom_kill_disable 0\nunder_oom 0\noom_kill 3\n"), Some(3));
        assert_eq!(parse_oom_kills("low 0\nhigh 0\nmax 9\noom 4\noom_kill 2\noom_group_kill 0\n"), Some(2));
        assert_eq!(parse_oom_kills("oom_kill_disable 0\n"), None);
    }
}
