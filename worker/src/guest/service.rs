//! Runs a service as the engine would run its image, finds out when it is ready, and says why it ended.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::channel::{Stream, unexpected_request};
use super::disk::Disk;
use super::frame::LONGEST_PAYLOAD;
use super::message::{CommandLine, Ending, GuestReply, GuestRequest};
use super::state::{add_line, read_text};
use super::sys::{self, Reaped, Wait};
use super::users::{UnixUser, UserDatabase};
use super::{exec, processes};

const TICK: Duration = Duration::from_millis(25);
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(200);
const LONGEST_TRY: Duration = Duration::from_secs(30);

/// How often the service has been seen running.
static SIGHTINGS: AtomicU64 = AtomicU64::new(0);
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

pub fn run(stream: &Stream, request: GuestRequest) -> io::Result<()> {
    let ending = start_and_watch(stream, request);
    HAS_ENDED.store(true, Ordering::Relaxed);
    stream.send(&GuestReply::Ended { ending: ending? })?;
    processes::end_all()
}

pub fn check(stream: &Stream) -> io::Result<()> {
    // The next sighting may have begun before the request came.
    let enough = SIGHTINGS.load(Ordering::Relaxed) + 2;
    while SIGHTINGS.load(Ordering::Relaxed) < enough {
        if HAS_ENDED.load(Ordering::Relaxed) || stream.at_eof() {
            return Err(io::Error::other("the service has ended"));
        }
        thread::sleep(TICK / 10);
    }
    stream.send(&GuestReply::Done)
}

fn start_and_watch(stream: &Stream, request: GuestRequest) -> io::Result<Ending> {
    let GuestRequest::Serve { entrypoint, run, ready, env, user, folder, others_ports, disk_bytes } = request else {
        return Err(unexpected_request());
    };
    // The engine writes no hosts file for a container without a network.
    add_line("/etc/hosts", &format!("127.0.0.1 localhost {}", read_text("/proc/sys/kernel/hostname")?.trim()))?;
    let hosts = fs::metadata("/etc/hosts")?;
    let mut disk = Disk::new(Path::new("/"), None, Some((hosts.ctime(), hosts.ctime_nsec())), disk_bytes)?;
    let launcher = match Launcher::new(&user, folder, env) {
        Ok(launcher) => launcher,
        Err(error) => return Ok(Ending::NotStarted { reason: error.to_string() }),
    };
    let mut log = Output::new(&launcher, |bytes| GuestReply::Stdout { bytes })?;
    let kills_before = exec::oom_kills();
    let service = match launcher.start(&entrypoint, &run, &log) {
        Ok(pid) => pid,
        Err(error) => return Ok(Ending::NotStarted { reason: error.to_string() }),
    };
    let output = Output::new(&launcher, |bytes| GuestReply::Stderr { bytes })?;
    let mut readiness = Readiness { ready, others_ports, output, state: ReadyState::Due(Instant::now()) };
    loop {
        sys::readable(&[log.reader.as_fd(), readiness.output.reader.as_fd()], TICK)?;
        let mut ended = None;
        while let Reaped::Child { pid, status } = sys::reap(Wait::Poll) {
            let status = ExitStatus::from_raw(status);
            if pid == service { ended = Some(status) } else { readiness.on_exit(stream, pid, status)? }
        }
        log.relay(stream)?;
        if exec::oom_kills() > kills_before {
            return Ok(Ending::OutOfMemory);
        } else if let Some(status) = ended {
            return Ok(Ending::from(status));
        } else if stream.at_eof() {
            return Ok(Ending::Cancelled);
        } else if disk.exceeded_while_running(&|| stream.at_eof()) {
            return Ok(Ending::OutOfDisk);
        }
        SIGHTINGS.fetch_add(1, Ordering::Relaxed);
        if let Err(reason) = readiness.poll(stream, &launcher)? {
            return Ok(Ending::NotStarted { reason });
        }
    }
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or(Self::Signal { signal: status.signal().unwrap_or_default() }, |code| Self::Code { code })
    }
}

/// Starts programs with the image's user, folder and home, and the plan's variables over the image's.
struct Launcher {
    user: UnixUser,
    folder: String,
    env: Vec<(String, String)>,
}

impl Launcher {
    fn new(user: &str, folder: String, mut env: Vec<(String, String)>) -> io::Result<Self> {
        let passwd = read_text("/etc/passwd")?;
        let group = read_text("/etc/group")?;
        let user = if user.is_empty() { "root" } else { user };
        let users = UserDatabase { passwd: &passwd, group: &group };
        let home_of = |user| users.home_of(user).unwrap_or("/");
        // The engine gave the guest the home of root, unless the image names one.
        if env::var_os("HOME").is_none_or(|home| home == home_of("root")) {
            env.insert(0, ("HOME".into(), home_of(user).into()));
        }
        let user = users.choose(Some(user), "").map_err(io::Error::other)?;
        let folder = if folder.is_empty() { "/".into() } else { folder };
        fs::create_dir_all(&folder)?;
        Ok(Self { user, folder, env })
    }

    fn start(&self, entrypoint: &[String], line: &CommandLine, output: &Output) -> io::Result<u32> {
        let argv = match line {
            CommandLine::Argv { argv } => argv.clone(),
            CommandLine::Script { text } => {
                let options: &[&str] = match exec::find("bash") {
                    Some(_) => &["bash", "-e", "-o", "pipefail", "-c", text],
                    None => &["sh", "-e", "-c", text],
                };
                options.iter().map(|word| word.to_string()).collect()
            }
        };
        let mut words = entrypoint.iter().chain(&argv);
        let program = words.next().ok_or_else(|| io::Error::other("its image has no command; give it a `run`"))?;
        let mut command = Command::new(program);
        command.args(words).envs(self.env.iter().cloned()).current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(output.writer.try_clone()?).stderr(output.writer.try_clone()?);
        let UnixUser { uid, gid, .. } = self.user;
        let groups = self.user.groups.clone();
        let enter = move || {
            sys::new_session()?;
            // When memory runs out, the kernel then takes the service before the guest.
            File::options().write(true).open("/proc/self/oom_score_adj")?.write_all(b"1000")?;
            sys::become_user(uid, gid, &groups)
        };
        // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
        unsafe { command.pre_exec(enter) };
        processes::start(command).map_err(|error| io::Error::other(format!("cannot start {program:?}: {error}")))
    }
}

/// A pipe that never ends, as the guest keeps its writing end too.
struct Output {
    reader: PipeReader,
    writer: PipeWriter,
    reply: fn(Vec<u8>) -> GuestReply,
    buffer: Vec<u8>,
}

impl Output {
    fn new(launcher: &Launcher, reply: fn(Vec<u8>) -> GuestReply) -> io::Result<Self> {
        let (reader, writer) = sys::pipe_of(launcher.user.uid)?;
        Ok(Self { reader, writer, reply, buffer: vec![0; LONGEST_PAYLOAD] })
    }

    /// Sends what the pipe holds now. A flood does not keep it from returning.
    fn relay(&mut self, stream: &Stream) -> io::Result<()> {
        for _ in 0..16 {
            if sys::readable(&[self.reader.as_fd()], Duration::ZERO)? != [true] {
                break;
            }
            let count = self.reader.read(&mut self.buffer)?;
            stream.send(&(self.reply)(self.buffer[..count].to_vec()))?;
        }
        Ok(())
    }
}

struct Readiness {
    ready: Option<CommandLine>,
    others_ports: Option<Vec<u16>>,
    output: Output,
    state: ReadyState,
}

#[derive(Clone, Copy)]
enum ReadyState {
    Due(Instant),
    Trying { pid: u32, since: Instant },
    Ready,
}

impl Readiness {
    /// The inner error says why `ready` can never run.
    fn poll(&mut self, stream: &Stream, launcher: &Launcher) -> io::Result<Result<(), String>> {
        self.output.relay(stream)?;
        match self.state {
            ReadyState::Due(at) if Instant::now() >= at => match &self.ready {
                // Images such as PostgreSQL's first run a server on a socket alone, which would pass `ready`.
                _ if !self.has_port()? => self.try_later(stream, "it listens on no TCP port")?,
                None => self.succeed(stream)?,
                Some(ready) => match launcher.start(&[], ready, &self.output) {
                    Ok(pid) => self.state = ReadyState::Trying { pid, since: Instant::now() },
                    Err(error) => return Ok(Err(format!("for `ready`, {error}"))),
                },
            },
            ReadyState::Trying { pid, since } if since.elapsed() > LONGEST_TRY => sys::kill(-(pid as i32)),
            _ => {}
        }
        Ok(Ok(()))
    }

    fn on_exit(&mut self, stream: &Stream, ended: u32, status: ExitStatus) -> io::Result<()> {
        if !matches!(self.state, ReadyState::Trying { pid, .. } if pid == ended) {
            return Ok(());
        }
        self.output.relay(stream)?;
        match status.code() {
            Some(0) => self.succeed(stream),
            Some(code) => self.try_later(stream, &format!("`ready` exited with status {code}")),
            None => self.try_later(stream, "`ready` was killed, or did not end within 30 s"),
        }
    }

    fn succeed(&mut self, stream: &Stream) -> io::Result<()> {
        self.state = ReadyState::Ready;
        stream.send(&GuestReply::Done)
    }

    fn try_later(&mut self, stream: &Stream, why: &str) -> io::Result<()> {
        self.state = ReadyState::Due(Instant::now() + PAUSE_BETWEEN_TRIES);
        stream.send(&GuestReply::Stderr { bytes: format!("\n{why}\n").into_bytes() })
    }

    fn has_port(&self) -> io::Result<bool> {
        let Some(others) = &self.others_ports else { return Ok(true) };
        let tables = read_text("/proc/net/tcp")? + &read_text("/proc/net/tcp6")?;
        Ok(tables.lines().filter_map(listening_port).any(|port| !others.contains(&port)))
    }
}

/// A row of the kernel's table is `N: ADDRESS:PORT ADDRESS:PORT STATE ...`, in hexadecimal.
fn listening_port(row: &str) -> Option<u16> {
    const LISTEN: &str = "0A";
    let mut fields = row.split_whitespace().skip(1);
    let (_, port) = fields.next()?.split_once(':')?;
    u16::from_str_radix(port, 16).ok().filter(|_| fields.nth(1) == Some(LISTEN))
}

#[cfg(test)]
mod tests {
    use super::listening_port;

    #[test]
    fn only_a_listening_socket_gives_its_port() {
        assert_eq!(listening_port("   0: 00000000:1538 00000000:0000 0A 00000000:00000000"), Some(5432));
        assert_eq!(listening_port("   1: 0100007F:9C40 0100007F:1538 06 00000000:00000000"), None);
        assert_eq!(listening_port("  sl  local_address rem_address   st tx_queue"), None);
    }
}
