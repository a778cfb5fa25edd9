//! The worker against a guest that says anything at all.

use std::sync::Arc;
use std::time::Duration;

use baton_proto::Isolation;
use bytes::Bytes;
use futures::{StreamExt, stream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::rig::{TEST_TIMEOUT, bounded};
use crate::guest::frame::{Frame, LONGEST_PAYLOAD, WINDOW};
use crate::guest::message::{self, GuestReply};
use crate::sandbox::channel::{GuestChannel, GuestTransport};
use crate::sandbox::sandboxes::handshake;
use crate::sandbox::{Area, Descend, Error, FileKind, Sandbox};

/// A sandbox whose guest sends these bytes and then nothing. It starts once the test first waits.
fn scripted(bytes: Vec<u8>, silence: Duration) -> Sandbox {
    let from_guest = stream::iter([Ok(Bytes::from(bytes))]).chain(stream::pending()).boxed();
    let (channel, pump) =
        GuestChannel::new(GuestTransport { from_guest, to_guest: Box::pin(tokio::io::sink()) }, silence, silence);
    let supervisor = tokio::spawn(async { Err(Error::Lost(pump.await.to_string())) });
    let stop = CancellationToken::new().drop_guard();
    Sandbox {
        channel,
        isolation: Isolation::None,
        container: None,
        root: String::new(),
        layout: Default::default(),
        layer: None,
        disk_bytes: 0,
        stop_grace: Duration::ZERO,
        command_permit: Arc::new(Semaphore::new(1)),
        services: Default::default(),
        stop,
        supervisor,
    }
}

fn replies(replies: impl IntoIterator<Item = GuestReply>) -> Vec<u8> {
    let mut bytes = Vec::new();
    replies.into_iter().for_each(|reply| message::encode(&reply, &mut bytes));
    Frame::Data(&bytes).encode(1)
}

async fn listing_error(bytes: Vec<u8>, silence: Duration) -> String {
    let sandbox = scripted(bytes, silence);
    let mut listing = sandbox.list(Area::Outputs, b"in", Descend::All).await.unwrap();
    loop {
        match bounded(listing.next()).await {
            Ok(entry) => assert!(entry.is_some(), "the listing was accepted"),
            Err(error) => return error.to_string(),
        }
    }
}

#[tokio::test]
async fn each_breach_of_the_protocol_is_refused_by_name() {
    let entries = |paths: &[&str]| {
        let entries =
            paths.iter().map(|path| GuestReply::Entry { path: path.as_bytes().into(), kind: FileKind::Folder });
        replies(entries.chain([GuestReply::Done]))
    };
    for (bytes, cause) in [
        (vec![2, 0, 0, 0, 1, 255, 255, 255, 255], "frame is too long"),
        (vec![99, 0, 0, 0, 1, 0, 0, 0, 0], "no known kind"),
        (Frame::Open.encode(7), "opened a stream"),
        (Frame::Credit(WINDOW as u32).encode(1), "credit unearned"),
        (Frame::Data(&[255; 4]).encode(1), "reply is too long"),
        (Frame::Data(&[0, 0, 0, 2, 3, 0]).encode(1), "left over"),
        (Frame::Eof.encode(1), "did not finish"),
        (Frame::Close.encode(1), "broke off"),
        (replies([GuestReply::Listening { port: 1 }]), "out of turn"),
        (entries(&["in/../../x"]), "out of place"),
        (entries(&["inner"]), "out of place"),
        (entries(&["in/a", "in/a"]), "out of place"),
        (replies([GuestReply::Failed { fault: message::FaultKind::Other, text: "a\x1b[2Jb".into() }]), "a [2Jb"),
    ] {
        let error = listing_error(bytes, TEST_TIMEOUT).await;
        assert!(error.contains(cause), "{error} does not say {cause}");
    }
    assert!(listing_error(Vec::new(), Duration::from_secs(1)).await.contains("fell silent"));
}

#[tokio::test]
async fn a_guest_of_another_version_is_refused() {
    let ready = |version| GuestReply::Ready { version };
    let first = GuestReply::Failed { fault: message::FaultKind::Other, text: "a message is of no known kind".into() };
    for (reply, fits) in [(ready(message::VERSION), true), (ready(message::VERSION + 1), false), (first, false)] {
        match bounded(handshake(&scripted(replies([reply]), TEST_TIMEOUT).channel)).await {
            Ok(()) => assert!(fits),
            Err(error) => {
                assert!(!fits && matches!(&error, Error::Unavailable(why) if why.contains("another version")))
            }
        }
    }
}

#[tokio::test]
async fn a_part_must_be_answered_with_an_identity_for_each_file() {
    let sandbox = scripted(replies([GuestReply::Identities { fields: vec![0; 8] }]), TEST_TIMEOUT);
    let part = sandbox.put_part(Area::Workspace, 0).unwrap().finish_part(2).await.unwrap();
    assert!(matches!(bounded(part).await, Err(Error::Lost(_))));
}

#[tokio::test]
async fn a_guest_cannot_make_the_worker_hold_more_than_a_window() {
    let sandbox =
        scripted(Frame::Data(&[0; LONGEST_PAYLOAD]).encode(1).repeat(WINDOW / LONGEST_PAYLOAD + 1), TEST_TIMEOUT);
    let _unread = sandbox.put(Area::Run).unwrap();
    assert!(bounded(sandbox.close()).await.unwrap_err().to_string().contains("overran a window"));
}

#[tokio::test]
async fn streams_are_limited_and_given_back() {
    let sandbox = scripted(Vec::new(), TEST_TIMEOUT);
    let open: Vec<_> = (0..256).map(|_| sandbox.put(Area::Run).unwrap()).collect();
    assert!(matches!(sandbox.put(Area::Run), Err(Error::Refused(_))));
    drop(open);
    assert!(sandbox.put(Area::Run).is_ok());
}

/// Mostly zeros and small numbers, so that lengths and tags are often valid.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![6 => Just(0), 3 => 0..12u8, 1 => any::<u8>()], 0..24)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn noise_is_refused_or_decodes_to_exactly_what_it_says(bytes in noise()) {
        if let Ok(Some((stream, frame, length))) = Frame::decode(&bytes) {
            prop_assert_eq!(&frame.encode(stream), &bytes[..length]);
            prop_assert_eq!(Frame::decode(&bytes[..length - 1]), Ok(None));
        }
        if let Ok(reply) = message::decode::<GuestReply>(&bytes) {
            let mut again = Vec::new();
            message::encode(&reply, &mut again);
            prop_assert_eq!(&again[4..], &bytes[..]);
        }
    }
}
