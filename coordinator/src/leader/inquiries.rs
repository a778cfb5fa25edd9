//! Tells an effect's attempt what only the coordinator knows.

use baton_backends::Blobs;
use baton_proto::{
    AttemptId, WorkerKey,
    message::{Information, Inquiry, Reply, Request},
};

use super::handle::{LeaderHandle, Unavailable};
use crate::{proofs, store::Store};

pub(super) struct Inquiries {
    store: Store,
    blobs: Blobs,
    leader: LeaderHandle,
}

impl Inquiries {
    pub fn new(store: &Store, blobs: &Blobs, leader: &LeaderHandle) -> Self {
        Self { store: store.clone(), blobs: blobs.clone(), leader: leader.clone() }
    }

    pub async fn answer(&self, key: WorkerKey, attempt: AttemptId, about: Inquiry) -> Result<Reply, Unavailable> {
        let request = Request::Inquire { attempt: attempt.clone(), about: about.clone() };
        let reply = self.leader.call(move |term| term.engine.request(key, request)).await?;
        if reply != Reply::Accepted {
            return Ok(reply);
        }
        Ok(match about {
            Inquiry::Account | Inquiry::OwnCommits(_) => reply,
            Inquiry::Proof => match proofs::build(&self.store, &self.blobs, &attempt.run, &attempt.node).await {
                Ok(proof) => Reply::Informed(Information::Proof(proof)),
                Err(error) if error.may_pass() => {
                    tracing::warn!(%attempt, %error, "cannot gather a proof, and the push waits for it");
                    Reply::Later
                }
                Err(error) => Reply::Refused { reason: format!("the proof cannot be made: {error}") },
            },
        })
    }
}
