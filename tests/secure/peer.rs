//! A worker's key on the fleet's own NATS, driven by hand.

use std::time::Duration;

use baton_backends::{Bus, NatsSettings, random};
use baton_proto::{
    Nonce,
    message::{Reply, Request, WorkerInfo, encode},
    seal::WorkerSigner,
    token::{Credential, EnrolmentProof},
};

use super::*;

pub struct Peer {
    runtime: tokio::runtime::Runtime,
    bus: Bus,
    pub signer: WorkerSigner,
    /// To read the replies with.
    pub token: Credential,
}

impl Peer {
    pub fn new(fleet: &Fleet, token: &str) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let bus = runtime.block_on(Bus::nats(&NatsSettings::new(fleet.nats.url()))).unwrap();
        Self { runtime, bus, signer: WorkerSigner::from_seed([1; 32]), token: Credential::new(token) }
    }

    pub fn enrol(&self, proof: EnrolmentProof) -> (Reply, Nonce, Vec<u8>) {
        let worker = WorkerInfo { name: "peer".into(), version: "0".into(), pools: vec![Default::default()], slots: 1 };
        self.ask(&Request::Enrol { worker, proof, abilities: None })
    }

    pub fn send(&self, nonce: Nonce, bytes: &[u8], wait: Duration) -> Option<(Nonce, Reply)> {
        let reply = self.runtime.block_on(self.bus.call_coordinator(bytes.to_vec(), wait)).ok()?;
        Some(self.token.open_reply(self.signer.key(), nonce, &reply).expect("the coordinator signs its replies"))
    }

    /// The reply, and the request as a listener would have recorded it.
    pub fn ask(&self, request: &Request) -> (Reply, Nonce, Vec<u8>) {
        let mut ticket = Nonce([0; 16]);
        loop {
            let nonce = Nonce(random());
            let bytes = self.signer.request(ticket, nonce, &encode(request));
            match self.send(nonce, &bytes, PATIENCE).expect("a reply") {
                (next, Reply::Stale) => ticket = next,
                (_, reply) => return (reply, nonce, bytes),
            }
        }
    }
}
