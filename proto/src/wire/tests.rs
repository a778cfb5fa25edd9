//! Each message opens only as it was sent, from the right party, to the right party.

use super::*;
use crate::{log::LogSigner, token::pool_token};

const ONE: Nonce = Nonce([1; 16]);
const TWO: Nonce = Nonce([2; 16]);

fn coordinator(seed: u8, token: &str) -> CoordinatorSigner {
    CoordinatorSigner::new(&LogSigner::generate([seed; 32]).parse().unwrap(), &Credential::new(token))
}

fn worker(seed: u8) -> WorkerSigner {
    WorkerSigner::from_seed([seed; 32])
}

fn accepted(by: &CoordinatorSigner) -> Vec<u8> {
    let request = worker(1).request(TWO, ONE, &encode(&Request::Leave));
    by.reply(&SignedRequest::open(&request).unwrap(), TWO, &Reply::Accepted)
}

/// Every way to change one byte, or to cut the message short.
fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).flat_map(|at| [[&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat(), bytes[..at].to_vec()])
}

#[test]
fn a_request_opens_only_as_its_signer_sent_it() {
    let body = encode(&Request::Leave);
    let bytes = worker(1).request(TWO, ONE, &body);
    let heard = SignedRequest::open(&bytes).unwrap();
    assert_eq!((heard.worker, heard.ticket, heard.nonce), (worker(1).key(), TWO, ONE));
    assert_eq!((heard.request().unwrap(), bytes.len()), (Request::Leave, body.len() + REQUEST_HEAD));
    assert!(damaged(&bytes).all(|bytes| SignedRequest::open(&bytes).is_err()));
}

#[test]
fn a_reply_serves_one_request_of_one_worker() {
    let (token, bytes) = (Credential::new("admin"), accepted(&coordinator(1, "admin")));
    assert_eq!(token.open_reply(worker(1).key(), ONE, &bytes).unwrap(), (TWO, Reply::Accepted));
    assert!(token.open_reply(worker(1).key(), TWO, &bytes).is_err());
    assert!(token.open_reply(worker(2).key(), ONE, &bytes).is_err());
    assert!(damaged(&bytes).all(|bytes| token.open_reply(worker(1).key(), ONE, &bytes).is_err()));
}

#[test]
fn not_even_another_holder_of_a_pools_token_passes_for_the_coordinator() {
    let ours = coordinator(1, "admin");
    let text = pool_token([7; 32], &ours);
    let open = |token: &str, by| Credential::new(token).open_reply(worker(1).key(), ONE, &accepted(&by));
    assert!(open(&text, ours).is_ok());
    assert!(open(&text, coordinator(1, "the administrator's next token")).is_ok());
    assert!(matches!(open(&text, coordinator(2, &text)), Err(MessageError::Stranger)));
    assert!(matches!(open("admin", coordinator(2, &text)), Err(MessageError::Stranger)));
}

#[test]
fn an_ask_is_for_one_worker_and_its_answer_for_one_ask() {
    let (token, key) = (Credential::new("admin"), worker(1).key());
    let ask = coordinator(1, "admin").ask(key, ONE, &Ask::Renew);
    assert_eq!(token.open_ask(key, &ask).unwrap(), (ONE, Ask::Renew));
    assert!(token.open_ask(worker(2).key(), &ask).is_err());
    assert!(token.open_ask(key, &coordinator(1, "other").ask(key, ONE, &Ask::Renew)).is_err());
    assert_eq!(open_answer::<u8>(key, ONE, &worker(1).answer(ONE, &5)).unwrap(), 5);
    assert!(open_answer::<u8>(key, ONE, &worker(1).answer(TWO, &5)).is_err());
    assert!(open_answer::<u8>(key, ONE, &worker(2).answer(ONE, &5)).is_err());
}
