//! Turns SIGINT and SIGTERM into steps: stop, stop now, and exit without cleaning up.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::error::{Error, Exit, Result};

/// How long the process may linger after the second signal, for instance in a write to a full pipe.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Interrupts {
    first: CancellationToken,
    second: CancellationToken,
    _listener: AbortOnDropHandle<()>,
}

impl Interrupts {
    pub fn listen() -> Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::io("listen for signals"))?;
        let mut terminate = signal(SignalKind::terminate()).map_err(Error::io("listen for signals"))?;
        let first = CancellationToken::new();
        let second = CancellationToken::new();
        let steps = [first.clone(), second.clone()];
        let listener = tokio::spawn(async move {
            for step in steps {
                tokio::select! {
                    _ = interrupt.recv() => step.cancel(),
                    _ = terminate.recv() => step.cancel(),
                }
            }
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                () = tokio::time::sleep(EXIT_TIMEOUT) => {}
            }
            std::process::exit(Exit::Interrupted.code().into());
        });
        Ok(Self { first, second, _listener: AbortOnDropHandle::new(listener) })
    }

    pub async fn first(&self) {
        self.first.cancelled().await;
    }

    pub async fn second(&self) {
        self.second.cancelled().await;
    }
}
