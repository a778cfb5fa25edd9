//! Who leads. A leader writes at least every [`BEAT`]; a standby that sees no write for [`SILENCE`] takes the next epoch.
//!
//! A heartbeat, unlike a session lock, also ends for a leader that is paused or cut off. No two clocks are compared.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Inbox, loading::Loading};
use crate::{
    Mode, Services,
    store::{Epoch, StoreError},
};

pub(super) const BEAT: Duration = Duration::from_secs(1);
/// For this long after a write began, no standby can have taken over.
pub(super) const TRUSTED: Duration = Duration::from_secs(2);
pub(super) const SILENCE: Duration = Duration::from_secs(3);
/// After this much silence a standby begins to load the runs, so that a takeover does not wait for that too.
const DOUBT: Duration = Duration::from_millis(1250);
pub(super) const LOOK: Duration = Duration::from_millis(250);

/// Waits for the lead, and meanwhile turns every job away. `last` is the epoch that this process had before.
///
/// The runs may be loading already. That began after the pulse was seen that the takeover then found unchanged, so no
/// write came in between.
pub(super) async fn win(services: &Arc<Services>, last: Option<Epoch>, inbox: &mut Inbox) -> (Epoch, Option<Loading>) {
    let (mut seen, mut loading) = (None, None);
    let mut reported = false;
    loop {
        let attempt = async {
            let pulse = services.store.pulse().await?;
            let since = match seen {
                Some((earlier, since)) if earlier == pulse => since,
                _ => {
                    loading = None;
                    seen.insert((pulse, Instant::now())).1
                }
            };
            let ours = services.mode != Mode::Fleet || Some(pulse.epoch) == last;
            if ours || pulse.is_vacant() || since.elapsed() >= SILENCE {
                return services.store.take_over(pulse).await;
            }
            if since.elapsed() >= DOUBT && loading.is_none() {
                tracing::info!("the leader is silent; loading the runs");
                loading = Some(Loading::begin(services, None));
            }
            Ok::<_, StoreError>(None)
        };
        match attempt.await {
            Ok(Some(epoch)) => return (epoch, loading),
            Ok(None) if !reported => tracing::info!("standing by: another coordinator leads, or did until just now"),
            Err(error) if !reported => tracing::error!(%error, "cannot take the lead; trying on"),
            _ => {}
        }
        reported = true;
        let turn_away = async { while inbox.0.recv().await.is_some() {} };
        tokio::select! {
            () = sleep(LOOK) => {}
            () = turn_away => sleep(LOOK).await,
        }
    }
}
