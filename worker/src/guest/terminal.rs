//! Runs the one command of a sandbox that a person types into, on a terminal or on pipes.

use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, OnceLock};
use std::thread;

use super::channel::{Stream, unexpected_request};
use super::frame::LONGEST_PAYLOAD;
use super::message::{CommandSpec, Ending, GuestReply};
use super::state::SandboxState;
use super::threads::{lock, small_thread};
use super::{exec, ffi, processes, sys};

const IS_POWERPC: bool = cfg!(target_arch = "powerpc64");
const O_NOCTTY: c_int = 0o400;
const TIOCSCTTY: c_ulong = 0x540e;
const TIOCSWINSZ: c_ulong = if IS_POWERPC { 0x8008_7467 } else { 0x5414 };
const TIOCGPTN: c_ulong = if IS_POWERPC { 0x4004_5430 } else { 0x8004_5430 };
const TIOCSPTLCK: c_ulong = if IS_POWERPC { 0x8004_5431 } else { 0x4004_5431 };

/// Where the command's input goes, until a stream takes it.
static INPUT: Mutex<Option<File>> = Mutex::new(None);
static TERMINAL: OnceLock<File> = OnceLock::new();

type Output = (File, fn(Vec<u8>) -> GuestReply);

pub fn run(sandbox: &SandboxState, stream: &Stream, job: &CommandSpec, window: Option<(u16, u16)>) -> io::Result<()> {
    let mut command = exec::command(sandbox, job)?;
    let outputs = match window {
        Some(window) => on_terminal(sandbox, &mut command, window)?,
        None => on_pipes(sandbox, &mut command)?,
    };
    let pid = processes::start(command)?;
    stream.send(&GuestReply::Done)?;
    let replies = &Mutex::new(stream);
    let status = thread::scope(|scope| {
        for output in outputs {
            small_thread().spawn_scoped(scope, move || relay(output, replies))?;
        }
        let status = processes::wait_for(pid);
        processes::end_all().and(status)
    })?;
    stream.send(&GuestReply::Ended { ending: Ending::from(status) })
}

/// Never fails, as a command is free not to read its input.
pub fn feed(stream: &Stream) -> io::Result<()> {
    let input = lock(&INPUT).take();
    if let Some(mut input) = input {
        let _ = io::copy(&mut &*stream, &mut input);
    }
    Ok(())
}

pub fn resize(stream: &Stream, window: (u16, u16)) -> io::Result<()> {
    set_size(TERMINAL.get().ok_or_else(unexpected_request)?, window)?;
    stream.send(&GuestReply::Done)
}

fn on_terminal(sandbox: &SandboxState, command: &mut Command, window: (u16, u16)) -> io::Result<Vec<Output>> {
    let open = |path: &str| File::options().read(true).write(true).custom_flags(O_NOCTTY).open(path);
    let ours = open("/dev/ptmx")?;
    let unlocked: c_int = 0;
    let mut number: c_int = 0;
    // SAFETY: both requests take a pointer to one live integer.
    unsafe {
        checked(ffi::ioctl(ours.as_raw_fd(), TIOCSPTLCK, &raw const unlocked))?;
        checked(ffi::ioctl(ours.as_raw_fd(), TIOCGPTN, &raw mut number))?;
    }
    set_size(&ours, window)?;
    let theirs = open(&format!("/dev/pts/{number}"))?;
    sandbox.chown_to_user(&theirs)?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    // SAFETY: the closure makes one system call, which takes an integer. The command leads a session by then.
    unsafe { command.pre_exec(|| checked(ffi::ioctl(0, TIOCSCTTY, 0 as c_ulong))) };
    *lock(&INPUT) = Some(ours.try_clone()?);
    let output = ours.try_clone()?;
    TERMINAL.set(ours).map_err(|_| unexpected_request())?;
    Ok(vec![(output, |bytes| GuestReply::Stdout { bytes })])
}

fn on_pipes(sandbox: &SandboxState, command: &mut Command) -> io::Result<Vec<Output>> {
    let pipe = || sandbox.account.as_ref().map_or_else(io::pipe, |account| sys::pipe_of(account.uid));
    let (stdin, input) = pipe()?;
    let (stdout, stdout_end) = pipe()?;
    let (stderr, stderr_end) = pipe()?;
    command.stdin(stdin).stdout(stdout_end).stderr(stderr_end);
    *lock(&INPUT) = Some(OwnedFd::from(input).into());
    Ok(vec![
        (OwnedFd::from(stdout).into(), |bytes| GuestReply::Stdout { bytes }),
        (OwnedFd::from(stderr).into(), |bytes| GuestReply::Stderr { bytes }),
    ])
}

/// A terminal that no process has open ends with an error, where a pipe ends with nothing.
fn relay((mut output, reply): Output, replies: &Mutex<&Stream>) {
    let mut buffer = vec![0; LONGEST_PAYLOAD];
    while let Ok(count @ 1..) = output.read(&mut buffer) {
        if lock(replies).send(&reply(buffer[..count].to_vec())).is_err() {
            return;
        }
    }
}

fn set_size(terminal: &File, (rows, columns): (u16, u16)) -> io::Result<()> {
    let size = [rows, columns, 0, 0];
    // SAFETY: the request takes a pointer to four live numbers of 16 bits.
    checked(unsafe { ffi::ioctl(terminal.as_raw_fd(), TIOCSWINSZ, size.as_ptr()) })
}

fn checked(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
