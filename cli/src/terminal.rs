//! Hands this process's own terminal, or its pipes, to a command in a sandbox.

use std::io::{self, IsTerminal, Read};

use baton_worker::{Terminal, WindowSize};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
};
use tokio_util::task::AbortOnDropHandle;

const CHUNK: usize = 16 << 10;
/// For a terminal that does not know its size.
const USUAL_SIZE: WindowSize = WindowSize { rows: 24, columns: 80 };

/// While this lives, every key goes to the sandbox, Ctrl-C included.
pub struct RawMode {
    before: Termios,
    _resizer: AbortOnDropHandle<()>,
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only for a terminal that has gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}

/// The command gets a terminal if both stdin and stdout are one.
pub fn attach() -> io::Result<(Terminal, Option<RawMode>)> {
    let (window, raw_mode) = (io::stdin().is_terminal() && io::stdout().is_terminal()).then(raw).transpose()?.unzip();
    let (typed, stdin) = mpsc::channel(4);
    // Nothing can interrupt a read of stdin, so this thread ends with the process.
    std::thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(count @ 1..) if typed.blocking_send(buffer[..count].to_vec()).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    })?;
    Ok((
        Terminal { window, stdin, stdout: Box::new(tokio::io::stdout()), stderr: Box::new(tokio::io::stderr()) },
        raw_mode,
    ))
}

fn raw() -> io::Result<(watch::Receiver<WindowSize>, RawMode)> {
    let mut resized = signal(SignalKind::window_change())?;
    let (sizes, window) = watch::channel(size());
    let resizer = AbortOnDropHandle::new(tokio::spawn(async move {
        while resized.recv().await.is_some() {
            sizes.send_replace(size());
        }
    }));
    let before = tcgetattr(io::stdin())?;
    let mut raw = before.clone();
    raw.make_raw();
    tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    Ok((window, RawMode { before, _resizer: resizer }))
}

fn size() -> WindowSize {
    let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(USUAL_SIZE, |size| WindowSize { rows: size.ws_row, columns: size.ws_col })
}
