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
//! key: a worker that has that token, and so no key to expect, trusts the key for its voucher.

use serde::{Serialize, de::DeserializeOwned};

pub use crate::token::CoordinatorSigner;
use crate::{
    Nonce, WorkerKey,
    message::{Ask, MessageError, Reply, Request, decode, encode},
    seal::{WorkerSigner, is_signed},
    token::{Credential, VOUCHER_TYPE},
};

const REQUEST: &str = "application/vnd.baton.request";
const REPLY: &str = "application/vnd.baton.reply";
const ASK: &str = "application/vnd.baton.ask";
const ANSWER: &str = "application/vnd.baton.answer";

/// How much longer a request is than its body.
pub const REQUEST_HEAD: usize = 32 + 64 + 16 + 16;

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], MessageError> {
    let (head, rest) = bytes.split_first_chunk().ok_or(MessageError::Forged)?;
    *bytes = rest;
    Ok(*head)
}

/// What follows the signature that `bytes` start with, if that signature is valid.
fn signed<'a>(key: WorkerKey, kind: &str, mut bytes: &'a [u8]) -> Result<&'a [u8], MessageError> {
    let signature = take::<64>(&mut bytes)?;
    if is_signed(key, kind, bytes, &signature) { Ok(bytes) } else { Err(MessageError::Forged) }
}

/// A request whose signature is valid.
pub struct SignedRequest<'a> {
    pub worker: WorkerKey,
    pub ticket: Nonce,
    pub nonce: Nonce,
    body: &'a [u8],
}

impl<'a> SignedRequest<'a> {
    pub fn open(mut bytes: &'a [u8]) -> Result<Self, MessageError> {
        let worker = WorkerKey(take(&mut bytes)?);
        let mut body = signed(worker, REQUEST, bytes)?;
        let ticket = Nonce(take(&mut body)?);
        let nonce = Nonce(take(&mut body)?);
        Ok(Self { worker, ticket, nonce, body })
    }

    pub fn request(&self) -> Result<Request, MessageError> {
        decode(self.body)
    }
}

impl CoordinatorSigner {
    pub fn reply(&self, to: &SignedRequest, ticket: Nonce, reply: &Reply) -> Vec<u8> {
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
        let key = WorkerKey(take(&mut bytes)?);
        let voucher = take::<64>(&mut bytes)?;
        let trusted = match self.coordinator {
            Some(named) => named == key,
            None if self.vouched.get() == Some(&(key, voucher)) => true,
            None => is_signed(self.signer.key(), VOUCHER_TYPE, &key.0, &voucher),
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
