//! Says whether the coordinator can reach its services.

use std::sync::Arc;

use baton_backends::{
    Blobs, Bus, BusError,
    telemetry::{CheckFailure, HealthCheck, Monitored},
};
use baton_proto::{Blob, Pool};
use futures::FutureExt as _;

use super::gauges::Gauges;
use crate::store::Store;

pub struct ReadinessChecks {
    pub store: Store,
    pub bus: Bus,
    pub blobs: Blobs,
    pub probe: Blob,
    pub gauges: Arc<Gauges>,
}

impl Monitored for ReadinessChecks {
    /// Each check is one round trip, and none writes.
    fn checks(&self) -> Vec<HealthCheck<'_>> {
        let database = async { self.store.leader_row().await.map(drop).map_err(CheckFailure::from) };
        let bus = async {
            match self.bus.backlog(&Pool::default()).await {
                Ok(_) | Err(BusError::NoQueue) => Ok(()),
                Err(error) => Err(error.into()),
            }
        };
        let blobs = async { self.blobs.get_bytes(self.probe).await.map(drop).map_err(CheckFailure::from) };
        vec![("database", database.boxed()), ("bus", bus.boxed()), ("blobs", blobs.boxed())]
    }

    fn leads(&self) -> Option<bool> {
        Some(self.gauges.leads())
    }
}
