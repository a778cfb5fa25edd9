//! Starts the git program with an environment and settings that only Baton chose.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{Read, Seek, Write},
    path::Path,
    process::Stdio,
    time::Duration,
};

use baton_proto::text;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use super::Error;

const TIMEOUT: Duration = Duration::from_secs(60 * 60);
const LONGEST_STDERR: u64 = 4 * 1024;
const LONGEST_OUTPUT: u64 = 256 * 1024 * 1024;
const LONGEST_RECORD: u64 = 64 * 1024;

/// These settings are given on the command line, which outranks every configuration file.
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.attributesFile=/dev/null",
    "core.fsync=none",
    "index.skipHash=true",
    "gc.auto=0",
    "maintenance.auto=false",
    // These keep git's own memory flat for large files.
    "core.bigFileThreshold=32m",
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
    // One level everywhere, so that the same files give the same pack.
    "core.compression=1",
    "pack.compression=1",
    "fastimport.unpackLimit=0",
];

/// One call of git, not yet started.
pub struct Git {
    command: Command,
    verb: &'static str,
    /// What follows the verb. Settings go before it, so it is added last.
    arguments: Vec<OsString>,
    input: Option<Vec<u8>>,
    leads_group: bool,
}

impl Git {
    /// Git on the repository `git_dir`, with none of the caller's environment or settings and no network.
    pub fn new(git_dir: &Path, verb: &'static str) -> Self {
        let mut command = Command::new("git");
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_ALLOW_PROTOCOL", "");
        Self::with(command, git_dir, verb)
    }

    /// Git with the user's own environment and settings, for their credentials and their list of ignored files.
    pub(crate) fn as_user(git_dir: &Path, verb: &'static str) -> Self {
        const THEIRS: &[&str] =
            &["GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_CONFIG_", "GIT_HTTP_", "GIT_PROXY_", "GIT_TERMINAL_"];
        let mut command = Command::new("git");
        // Inside a hook or an alias, the other variables point at some other repository.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("GIT_") && !THEIRS.iter().any(|prefix| text.starts_with(prefix)) {
                command.env_remove(&name);
            }
        }
        command.env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
        Self::with(command, git_dir, verb)
    }

    fn with(mut command: Command, git_dir: &Path, verb: &'static str) -> Self {
        command.env("GIT_DIR", git_dir).current_dir(git_dir).env("LC_ALL", "C").env("GIT_OPTIONAL_LOCKS", "0");
        command.envs(["GIT_ATTR_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS", "GIT_NO_LAZY_FETCH"].map(|name| (name, "1")));
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        Self { command, verb, arguments: Vec::new(), input: None, leads_group: false }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.arguments.push(arg.as_ref().to_owned());
        self
    }

    pub fn args<const N: usize>(mut self, args: [&str; N]) -> Self {
        self.arguments.extend(args.map(OsString::from));
        self
    }

    /// Sets a key of git's configuration, over all others.
    pub fn setting(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg("-c").arg(OsString::from_iter([key.as_ref(), "=".as_ref(), value.as_ref()]));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn within(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub(crate) fn work_tree(self, root: &Path) -> Self {
        self.env("GIT_WORK_TREE", root).within(root)
    }

    /// Dropping the call then also kills git's helpers, which would go on waiting for a remote. They lose the terminal.
    pub fn in_own_group(mut self) -> Self {
        self.command.process_group(0);
        Self { leads_group: true, ..self }
    }

    pub fn input(mut self, bytes: Vec<u8>) -> Self {
        self.input = Some(bytes);
        self
    }

    pub(crate) fn piped_input(mut self) -> Self {
        self.command.stdin(Stdio::piped());
        self
    }

    pub(crate) fn spawn(mut self) -> Result<GitProcess, Error> {
        // Stdin and stderr are files, not pipes, so that nothing has to be fed or drained while the output is read.
        let mut redirect = || {
            if let Some(bytes) = self.input.take() {
                let mut file = tempfile::tempfile()?;
                file.write_all(&bytes)?;
                file.rewind()?;
                self.command.stdin(file);
            }
            let stderr = tempfile::tempfile()?;
            self.command.stderr(stderr.try_clone()?);
            Ok(stderr)
        };
        let stderr = redirect().map_err(Error::io("write a temporary file for git"))?;
        tracing::trace!(verb = self.verb, "starting git");
        let mut child = self.command.arg(self.verb).args(&self.arguments).spawn().map_err(Error::NoGit)?;
        let stdout = child.stdout.take().ok_or_else(|| Error::unreadable(self.verb))?;
        let stdout = BufReader::with_capacity(128 * 1024, stdout);
        Ok(GitProcess { child, stdout, stderr, verb: self.verb, leads_group: self.leads_group })
    }

    pub async fn output(self) -> Result<Vec<u8>, Error> {
        self.spawn()?.collect(ExitOne::Failure).await
    }

    /// For `merge-file`, whose exit status counts the conflicts, up to 127.
    pub(crate) async fn has_conflicts(self) -> Result<bool, Error> {
        let mut git = self.spawn()?;
        let Err(error) = git.finish().await else { return Ok(false) };
        let code = git.child.try_wait().ok().flatten().and_then(|status| status.code());
        if code.is_some_and(|code| code < 128) { Ok(true) } else { Err(error) }
    }

    /// The output even if git fails, and how it ended.
    pub async fn output_and_end(self) -> Result<(Vec<u8>, Result<(), Error>), Error> {
        let mut git = self.spawn()?;
        Ok((git.read_all().await?, git.finish().await))
    }

    /// Like [`Self::output`], for the commands whose exit status 1 means that nothing matched.
    pub(crate) async fn matches(self) -> Result<Vec<u8>, Error> {
        self.spawn()?.collect(ExitOne::NoMatch).await
    }
}

/// What the exit status 1 of a git command means.
#[derive(PartialEq, Eq)]
enum ExitOne {
    Failure,
    NoMatch,
}

/// A git process, which is killed when this is dropped.
pub(crate) struct GitProcess {
    child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: File,
    verb: &'static str,
    leads_group: bool,
}

impl Drop for GitProcess {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, so the group cannot be another's.
        let leader = self.child.id().filter(|_| self.leads_group).and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Some(leader) = leader {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl GitProcess {
    pub(crate) fn take_input(&mut self) -> Result<ChildStdin, Error> {
        self.child.stdin.take().ok_or_else(|| Error::unreadable(self.verb))
    }

    /// Reads the output up to the next `end`, which is left out. Returns false once there is no more.
    pub(crate) async fn record(&mut self, end: u8, record: &mut Vec<u8>) -> Result<bool, Error> {
        record.clear();
        self.append_until(end, record).await?;
        match record.pop() {
            None => Ok(false),
            Some(last) if last == end => Ok(true),
            Some(_) => Err(Error::unreadable(self.verb)),
        }
    }

    /// Appends the output up to and with the next `end`, or the first 64 KiB of it, and counts the bytes.
    pub(super) async fn append_until(&mut self, end: u8, bytes: &mut Vec<u8>) -> Result<usize, Error> {
        (&mut self.stdout).take(LONGEST_RECORD).read_until(end, bytes).await.map_err(Error::io("read from git"))
    }

    /// Output that has not been consumed yet. Empty once there is no more.
    pub(super) async fn peek(&mut self) -> Result<&[u8], Error> {
        self.stdout.fill_buf().await.map_err(Error::io("read from git"))
    }

    pub(crate) fn take(&mut self, count: u64) -> impl AsyncRead + Unpin {
        (&mut self.stdout).take(count)
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.stdout.consume(count);
    }

    pub(crate) async fn finish(&mut self) -> Result<(), Error> {
        self.wait(ExitOne::Failure).await
    }

    async fn collect(mut self, exit_one: ExitOne) -> Result<Vec<u8>, Error> {
        let output = self.read_all().await?;
        self.wait(exit_one).await.map(|()| output)
    }

    async fn read_all(&mut self) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        let read = timeout(TIMEOUT, (&mut self.stdout).take(LONGEST_OUTPUT).read_to_end(&mut output)).await;
        if read.map_err(|_| self.overdue())?.map_err(Error::io("read from git"))? as u64 == LONGEST_OUTPUT {
            return Err(Error::unreadable(self.verb));
        }
        Ok(output)
    }

    async fn wait(&mut self, exit_one: ExitOne) -> Result<(), Error> {
        let status = timeout(TIMEOUT, self.child.wait()).await.map_err(|_| self.overdue())?;
        let status = status.map_err(Error::io("wait for git"))?;
        if status.success() || (exit_one == ExitOne::NoMatch && status.code() == Some(1)) {
            return Ok(());
        }
        let mut message = Vec::new();
        let read = self.stderr.rewind().and_then(|()| (&self.stderr).take(LONGEST_STDERR).read_to_end(&mut message));
        read.map_err(Error::io("read git's error"))?;
        let message = text::block(String::from_utf8_lossy(&message).trim());
        let resource_errors =
            ["No space left", "Out of memory", "Cannot allocate", "Too many open files", "Input/output error"];
        let refused = status.code().is_some()
            && !message.is_empty()
            && !resource_errors.iter().any(|sign| message.contains(sign));
        Err(Error::Git {
            verb: self.verb,
            message: if message.is_empty() { status.to_string() } else { message },
            refused,
        })
    }

    fn overdue(&self) -> Error {
        Error::Git { verb: self.verb, message: "it did not end within an hour".into(), refused: false }
    }
}
