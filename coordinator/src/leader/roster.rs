//! Which token each worker of this term enrolled with, so that revoking it reaches them.

use std::collections::{HashMap, HashSet};

use baton_proto::{
    TokenName, WorkerKey,
    abilities::Abilities,
    message::{Reply, WorkerInfo},
};

use crate::engine::Engine;

/// Workers that have gone are dropped each time the roster has doubled and grown by this much.
const SLACK: usize = 1024;

pub(super) const UNKNOWN_TOKEN: &str = "its token is unknown or revoked, or is not a pool's";

#[derive(Default)]
pub struct Roster {
    /// The administrator's token has no name.
    tokens: HashMap<WorkerKey, Option<TokenName>>,
    /// Kept because an enrolment may have read the database just before the revocation.
    revoked: HashSet<TokenName>,
    /// How many workers were left after the latest clean-up.
    kept: usize,
}

impl Roster {
    pub(super) fn enrol(
        &mut self,
        engine: &mut Engine,
        key: WorkerKey,
        worker: WorkerInfo,
        abilities: Option<Abilities>,
        token: Option<TokenName>,
    ) -> Reply {
        if token.as_ref().is_some_and(|token| self.revoked.contains(token)) {
            return Reply::Refused { reason: UNKNOWN_TOKEN.to_owned() };
        }
        if self.tokens.get(&key).is_some_and(|first| *first != token) {
            return Reply::Refused { reason: "its key has enrolled with another token".to_owned() };
        }
        if self.tokens.len() > 2 * self.kept + SLACK {
            let present: HashSet<WorkerKey> = engine.workers().map(|(key, _)| key).collect();
            self.tokens.retain(|key, _| present.contains(key));
            self.kept = self.tokens.len();
        }
        let reply = engine.enrol(key, worker, abilities);
        if matches!(reply, Reply::Enrolled { .. }) {
            self.tokens.insert(key, token);
        }
        reply
    }

    pub(super) fn has(&self, key: WorkerKey) -> bool {
        self.tokens.contains_key(&key)
    }

    pub fn revoke(&mut self, engine: &mut Engine, name: TokenName) {
        let workers = self.tokens.extract_if(|_, token| token.as_ref() == Some(&name)).map(|(key, _)| key).collect();
        engine.dismiss(&workers, &format!("the worker's token, {name}, was revoked"));
        self.revoked.insert(name);
    }
}
