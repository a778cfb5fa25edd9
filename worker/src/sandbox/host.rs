//! A guest as a child process of the worker, in a scratch folder.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use futures::StreamExt;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;
use tokio_util::io::ReaderStream;

use super::channel::GuestTransport;
use super::guest_program::GUEST;
use super::scratch::Scratch;
use super::{Error, SandboxConfig, SandboxSpec};
use crate::guest::frame::LONGEST_PAYLOAD;

/// How long the guest may take to kill what is running and remove its folder.
const LONGEST_EXIT: Duration = Duration::from_secs(120);

/// The guest as a file in memory, so that it needs no folder that allows programs, and leaves nothing behind.
static PROGRAM: OnceCell<File> = OnceCell::const_new();

pub(super) struct HostGuest {
    child: Child,
    scratch: Scratch,
}

impl HostGuest {
    /// Starts the guest. The last value returned is the folder that holds the areas.
    pub async fn start(config: &SandboxConfig, spec: &SandboxSpec) -> Result<(Self, GuestTransport, String), Error> {
        let asked = [
            ("user", spec.user.is_some()),
            ("workdir", spec.workdir.is_some()),
            ("cpus", spec.millicpus.is_some()),
            ("memory", spec.memory_bytes.is_some()),
        ];
        if let Some((key, _)) = asked.iter().find(|(_, asked)| *asked) {
            return Err(Error::Unavailable(format!(
                "`{key}` can be enforced only in a container; give the node an `image`, or remove `{key}`"
            )));
        }
        let scratch = Scratch::create(config).await?;
        // Git splits its list of ceilings at colons, and has no way to escape one.
        let started = match scratch.path.to_str().filter(|root| !root.contains(':')) {
            Some(root) => match spawn(&config.guest_silence(spec).as_millis().to_string(), root).await {
                Ok((child, transport)) => Ok((child, transport, root.to_owned())),
                Err(cause) => Err(Error::io("start the guest")(cause)),
            },
            None => Err(Error::Unavailable(format!(
                "the scratch folder {:?} needs a path in UTF-8 with no colon",
                config.scratch
            ))),
        };
        match started {
            Ok((child, transport, root)) => Ok((HostGuest { child, scratch }, transport, root)),
            Err(error) => scratch.remove().await.and(Err(error)),
        }
    }

    /// Waits for the guest to exit. The transport must have been dropped, which is what tells the guest to do so.
    pub async fn end(mut self) -> Result<(), Error> {
        if tokio::time::timeout(LONGEST_EXIT, self.child.wait()).await.is_err() {
            self.child.kill().await.map_err(Error::io("kill the guest"))?;
        }
        self.scratch.remove().await
    }
}

async fn spawn(silence: &str, root: &str) -> io::Result<(Child, GuestTransport)> {
    let program = PROGRAM
        .get_or_try_init(|| async {
            let mut file = File::from(memfd_create("baton-guest", MemfdFlags::CLOEXEC)?);
            file.write_all(&GUEST).map(|()| file)
        })
        .await?;
    // Unlike a pipe, a socket cannot be opened through /proc, even by root.
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let (from_guest, to_guest) = tokio::net::UnixStream::from_std(ours)?.into_split();
    let child = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
        .arg0("baton-guest")
        .args([silence, root])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .current_dir("/")
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        // A signal to the worker's group must not take the guest before it has cleaned up.
        .process_group(0)
        .spawn()?;
    let from_guest = ReaderStream::with_capacity(from_guest, 2 * LONGEST_PAYLOAD).boxed();
    Ok((child, GuestTransport { from_guest, to_guest: Box::pin(to_guest) }))
}
