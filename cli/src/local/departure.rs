//! How a holder whose own command is over leaves without harm to other runs.
//!
//! Their sandboxes end with this process, and no other process can work beside it. So it serves them as usual until the
//! first moment at which no attempt is running, and starts none after that.

use std::time::Duration;

use baton_proto::{RunId, RunStatus};
use tokio::time::{Instant, sleep};

use super::LocalServer;
use crate::{output, show};

/// How often a holder that wants to leave asks whether it may.
const IDLE_POLL: Duration = Duration::from_millis(50);

impl LocalServer {
    /// How many attempts of runs outside the family of `own` are running here.
    pub fn running_beside(&self, own: Option<&RunId>) -> usize {
        let own = self.workers.as_ref().zip(own).map_or(0, |(workers, run)| workers.running_in(&run.root()));
        self.running().saturating_sub(own)
    }

    /// Works until the family of a child that a command has followed can go no further. Safe to cancel.
    pub async fn carry_family_on(&mut self, child: &RunId, patience: Duration) {
        let root = child.root();
        let mut answered = Instant::now();
        let mut announced = false;
        while self.workers.is_some() && *child != root {
            match self.coordinator.live_status(root.clone()).await {
                Ok(Some(RunStatus::Running)) => answered = Instant::now(),
                Ok(Some(RunStatus::Waiting)) => {
                    return output::note(format_args!("its family waits for a person; see `baton status {root}`"));
                }
                Ok(_) => return output::note(format_args!("for its family, see `baton status {root}`")),
                Err(_) if answered.elapsed() > patience => {
                    return output::warn(format_args!("its family is not done; carry it on with: baton resume {root}"));
                }
                Err(_) => {}
            }
            if !std::mem::replace(&mut announced, true) {
                output::note(format_args!(
                    "carrying on the rest of run {root}; after Ctrl-C, `baton resume {root}` does"
                ));
            }
            tokio::select! {
                () = sleep(IDLE_POLL) => {}
                error = self.failed() => return output::warn(error.message),
            }
        }
    }

    /// `interrupted` is a run whose family stops at once, as if this process had gone.
    ///
    /// It gives up if the coordinator fails, or does not answer for `patience`. Safe to cancel.
    pub async fn serve_until_idle(&mut self, interrupted: Option<&RunId>, patience: Duration) {
        if let Some(run) = interrupted
            && self.coordinator.pause(run.clone()).await.is_err()
        {
            return;
        }
        let mut answered = Instant::now();
        let mut announced = false;
        while let Some(workers) = &self.workers {
            // Each time, since an attempt that was granted before the pause may reach its worker after it.
            if let Some(run) = interrupted
                && matches!(self.coordinator.is_paused(run.clone()).await, Ok(true))
            {
                workers.hand_back(&run.root());
            }
            match self.coordinator.close_when_idle().await {
                Ok(true) => return self.drain().await,
                Ok(false) => answered = Instant::now(),
                Err(_) if self.running() == 0 || answered.elapsed() > patience => return,
                Err(_) => {}
            }
            let others = self.running_beside(interrupted);
            if others > 0 && !std::mem::replace(&mut announced, true) {
                output::note(format_args!(
                    "this process runs {} of other runs, and serves them until none is running; {} hands them back. \
                     With `baton serve`, no command has to wait for others",
                    show::count(others as u64, "attempt"),
                    if interrupted.is_some() { "a second Ctrl-C" } else { "Ctrl-C" }
                ));
            }
            tokio::select! {
                () = sleep(IDLE_POLL) => {}
                error = self.failed() => return output::warn(error.message),
            }
        }
    }
}
