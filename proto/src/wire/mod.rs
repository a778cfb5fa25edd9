//! Signs and checks every message between a coordinator and a worker, so that neither has to trust the bus.
//!
//! | Message | Bytes | The signature also covers |
//! | --- | --- | --- |
//! | Request | worker's key, signature, ticket, nonce, body | |
//! | Reply | coordinator's key, voucher, signature, ticket, body | The worker's key and the request's nonce |
//! | Ask | coordinator's key, voucher, signature, nonce, body | The worker's key |
//! | Answer | signature, body | The ask's nonce |
//!
//! A ticket is a random value that the leader hands out. It acts on a nonce once under a ticket that it still knows, so
//! a recorded request cannot be played again. A voucher is the administrator's token's signature of the coordinator's
//! key: a worker that has that token, and so no key to expect, goes by it.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Nonce, TokenKey, WorkerKey,
    log::LogSigner,
    message::{Ask, MessageError, Reply, Request, decode, encode},
    seal::{WorkerSigner, is_signed},
    token::Credential,
};

const REQUEST: &str = "application/vnd.baton.request";
const REPLY: &str = "application/vnd.baton.reply";
const ASK: &str = "application/vnd.baton.ask";
const ANSWER: &str = "application/vnd.baton.answer";
const VOUCHER: &str = "application/vnd.baton.voucher";
const TOKEN: &str = "application/vnd.baton.token";

/// How much longer a request is than its body.
pub const REQUEST_HEAD: usize = 32 + 64 + 16 + 16;

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], MessageError> {
    let (head, rest) = bytes.split_first_chunk().ok_or(MessageError::Forged)?;
    *bytes = rest;
    Ok(*head)
}

/// What follows the signature that `bytes` start with, if that holds.
fn signed<'a>(key: WorkerKey, kind: &str, mut bytes: &'a [u8]) -> Result<&'a [u8], MessageError> {
    let signature = take::<64>(&mut bytes)?;
    if is_signed(key, kind, bytes, &signature) { Ok(bytes) } else { Err(MessageError::Forged) }
}

/// A request whose signature holds.
pub struct Heard<'a> {
    pub worker: WorkerKey,
    pub ticket: Nonce,
    pub nonce: Nonce,
    body: &'a [u8],
}

impl<'a> Heard<'a> {
    pub fn open(mut bytes: &'a [u8]) -> Result<Self, MessageError> {
        let worker = WorkerKey(take(&mut bytes)?);
        let mut body = signed(worker, REQUEST, bytes)?;
        let (ticket, nonce) = (Nonce(take(&mut body)?), Nonce(take(&mut body)?));
        Ok(Self { worker, ticket, nonce, body })
    }

    pub fn request(&self) -> Result<Request, MessageError> {
        decode(self.body)
    }
}

/// The key that a fleet's coordinators speak to workers with. It follows from the key that signs checkpoints.
pub struct CoordinatorSigner {
    signer: WorkerSigner,
    voucher: [u8; 64],
}

impl CoordinatorSigner {
    pub fn new(log: &LogSigner, administrator: &Credential) -> Self {
        let signer = WorkerSigner::from_seed(log.bus_seed);
        Self { voucher: administrator.signer.sign(VOUCHER, &signer.key().0), signer }
    }

    pub(crate) fn key(&self) -> WorkerKey {
        self.signer.key()
    }

    /// Signs a token's record, so that being able to write to the database is not enough to make a token.
    pub fn endorse(&self, token: TokenKey, about: &str) -> String {
        const_hex::encode(self.signer.sign(&format!("{TOKEN} {token}"), about.as_bytes()))
    }

    pub fn has_endorsed(&self, token: TokenKey, about: &str, signature: &str) -> bool {
        let holds =
            |signature: Vec<u8>| is_signed(self.key(), &format!("{TOKEN} {token}"), about.as_bytes(), &signature);
        const_hex::decode(signature).is_ok_and(holds)
    }

    pub fn reply(&self, to: &Heard, ticket: Nonce, reply: &Reply) -> Vec<u8> {
        self.sign(&format!("{REPLY} {} {}", to.worker, to.nonce), ticket, reply)
    }

    pub fn ask(&self, worker: WorkerKey, nonce: Nonce, ask: &Ask) -> Vec<u8> {
        self.sign(&format!("{ASK} {worker}"), nonce, ask)
    }

    fn sign(&self, kind: &str, first: Nonce, body: &impl Serialize) -> Vec<u8> {
        let payload = [&first.0[..], &encode(body)].concat();
        [&self.key().0[..], &self.voucher, &self.signer.sign(kind, &payload), &payload].concat()
    }
}

impl Credential {
    /// The next ticket, and the reply, if this token's coordinator gave it to this very request.
    pub fn open_reply(&self, worker: WorkerKey, nonce: Nonce, bytes: &[u8]) -> Result<(Nonce, Reply), MessageError> {
        self.open(&format!("{REPLY} {worker} {nonce}"), bytes)
    }

    /// The ask, and the nonce to answer it with, if this token's coordinator put it to this worker.
    pub fn open_ask(&self, worker: WorkerKey, bytes: &[u8]) -> Result<(Nonce, Ask), MessageError> {
        self.open(&format!("{ASK} {worker}"), bytes)
    }

    fn open<T: DeserializeOwned>(&self, kind: &str, mut bytes: &[u8]) -> Result<(Nonce, T), MessageError> {
        let (key, voucher) = (WorkerKey(take(&mut bytes)?), take::<64>(&mut bytes)?);
        let trusted = match self.coordinator {
            Some(named) => named == key,
            None if self.vouched.get() == Some(&(key, voucher)) => true,
            None => is_signed(self.signer.key(), VOUCHER, &key.0, &voucher),
        };
        if !trusted {
            return Err(MessageError::Stranger);
        }
        self.vouched.get_or_init(|| (key, voucher));
        let mut body = signed(key, kind, bytes)?;
        Ok((Nonce(take(&mut body)?), decode(body)?))
    }
}

impl WorkerSigner {
    /// `body` is an encoded [`Request`]. Every try needs a new `nonce`.
    pub fn request(&self, ticket: Nonce, nonce: Nonce, body: &[u8]) -> Vec<u8> {
        let payload = [&ticket.0[..], &nonce.0, body].concat();
        [&self.key().0[..], &self.sign(REQUEST, &payload), &payload].concat()
    }

    pub fn answer(&self, nonce: Nonce, answer: &impl Serialize) -> Vec<u8> {
        let body = encode(answer);
        [&self.sign(&format!("{ANSWER} {nonce}"), &body)[..], &body].concat()
    }
}

pub fn open_answer<T: DeserializeOwned>(worker: WorkerKey, nonce: Nonce, bytes: &[u8]) -> Result<T, MessageError> {
    decode(signed(worker, &format!("{ANSWER} {nonce}"), bytes)?)
}

#[cfg(test)]
mod tests;
