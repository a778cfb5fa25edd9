//! Child processes that cannot outlive their test, and what they printed.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{LazyLock, mpsc},
};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait_until;

/// All that it takes to start a process, and to start it again.
#[derive(Debug, Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The whole environment.
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
}

impl Launch {
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    pub fn spawn(self) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::with_prefix("baton-output-").expect("make a file"));
        Process { child: self.start(stdout.path(), stderr.path()), launch: self, stdout, stderr, since: 0 }
    }

    #[track_caller]
    pub fn run(self) -> Ran {
        self.spawn().wait()
    }

    fn start(&self, stdout: &Path, stderr: &Path) -> Child {
        let append = |path| File::options().append(true).open(path).expect("open a file for output");
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env).current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(append(stdout)).stderr(append(stderr));
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        spawn_from_a_lasting_thread(command).unwrap_or_else(|error| panic!("cannot run {self}: {error}"))
    }
}

/// To the death signal, a parent is a thread. This one ends only with the test process.
fn spawn_from_a_lasting_thread(command: Command) -> io::Result<Child> {
    type Order = (Command, mpsc::SyncSender<io::Result<Child>>);
    static ORDERS: LazyLock<mpsc::SyncSender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::sync_channel::<Order>(0);
        std::thread::spawn(move || {
            orders.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn())))
        });
        sender
    });
    let (reply, child) = mpsc::sync_channel(1);
    ORDERS.send((command, reply)).expect("the spawning thread lasts");
    child.recv().expect("the spawning thread answers")
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{} {}`", self.program.file_name().unwrap_or_default().display(), self.args.join(" "))
    }
}

/// Dropping it kills the process, and prints its output if the test is failing.
pub struct Process {
    /// What [`Self::restart`] will run.
    pub launch: Launch,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// How much of stderr is from before the latest start.
    since: usize,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("ask after a process").is_none()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&read(&self.stdout)).into_owned()
    }

    /// From all of its starts.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&read(&self.stderr)).into_owned()
    }

    /// Waits until stderr has had `part` since the latest start.
    #[track_caller]
    pub fn wait_for_log(&mut self, part: &str) {
        let launch = self.launch.clone();
        wait_until(&format!("{launch} to say {part:?}"), || {
            let running = self.is_running();
            let found = String::from_utf8_lossy(&read(&self.stderr)[self.since..]).contains(part);
            assert!(found || running, "{launch} ended without saying {part:?}");
            found
        });
    }

    fn signal(&mut self, signal: Signal) {
        // Once it is reaped, its id may be another's.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a process");
        }
    }

    /// `kill -9`. It returns once the process is gone.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().expect("wait for a killed process");
    }

    /// Ctrl-C.
    pub fn interrupt(&mut self) {
        self.signal(Signal::INT);
    }

    /// Asks it to stop, as a service manager would.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Freezes the process, whose connections stay open.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Kills it if it runs, and starts it again. It does not wait for it to be ready.
    pub fn restart(&mut self) {
        self.kill();
        self.since = read(&self.stderr).len();
        self.child = self.launch.start(self.stdout.path(), self.stderr.path());
    }

    /// Waits for a long job, which must print something in each period that [`Self::wait`] would allow it in all.
    #[track_caller]
    pub fn wait_while_it_prints(&mut self) -> Ran {
        while self.is_running() {
            let printed = read(&self.stdout).len();
            let what = format!("{} to print or end", self.launch);
            wait_until(&what, || !self.is_running() || read(&self.stdout).len() > printed);
        }
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Ran {
        wait_until(&format!("{} to end", self.launch), || !self.is_running());
        let status = self.child.wait().expect("wait for a process");
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap_or(0));
        let (command, bytes) = (self.launch.to_string(), read(&self.stdout));
        Ran { command, code, stdout: self.stdout(), stderr: self.stderr(), bytes }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let (launch, stdout, stderr) = (&self.launch, self.stdout(), self.stderr());
            eprintln!("==== {launch} in {}\n{}{}", launch.folder.display(), end_of(&stdout), end_of(&stderr));
        }
    }
}

fn read(file: &NamedTempFile) -> Vec<u8> {
    fs::read(file.path()).expect("read a process's output")
}

pub(super) fn end_of(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(8000))..]
}

/// A process that has ended. Each assertion gives it back, so that they chain.
pub struct Ran {
    command: String,
    /// Minus the signal, if one ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    /// Stdout, exactly.
    pub bytes: Vec<u8>,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code} from {self}");
        self
    }

    /// Asserts that stdout or stderr has `part`.
    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(self.stdout.contains(part) || self.stderr.contains(part), "expected {part:?} from {self}");
        self
    }

    /// Stdout, which must be exactly one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_else(|error| panic!("not one JSON value ({error}) from {self}"))
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr, .. } = self;
        write!(f, "{command}, which exited {code}\n-- stdout:\n{}\n-- stderr:\n{}", end_of(stdout), end_of(stderr))
    }
}
