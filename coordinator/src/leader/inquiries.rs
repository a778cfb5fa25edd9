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
        let id = attempt.clone();
        let asked = self.leader.call(move |term| {
            let branch = term.engine.run(&id.run).and_then(|state| state.branch(state.find(&id.node)?));
            (term.engine.request(key, request), branch)
        });
        let (reply, branch) = asked.await?;
        let (Reply::Accepted, Some(branch)) = (&reply, branch) else { return Ok(reply) };
        Ok(match about {
            Inquiry::Account => reply,
            Inquiry::OwnCommits(commits) => {
                let own =
                    self.store.pushed_among(&branch.connector, branch.repo.as_deref(), &branch.name, &commits).await;
                own.inspect_err(|error| tracing::warn!(%attempt, %error, "cannot read which commits Baton pushed"))
                    .map_or(Reply::Later, |own| Reply::Informed(Information::OwnCommits(own)))
            }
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
