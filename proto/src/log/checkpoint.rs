//! Checkpoints: a log's size and root, in a C2SP signed note.

use std::{fmt, str::FromStr};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use ed25519_dalek::SigningKey;
use signed_note::{Note, StandardSigner, StandardVerifier, VerifierList};

use crate::{Digest, RunId};

const KEY_NAME: &str = "baton";
const ORIGIN: &str = "baton/run/";
const ED25519: u8 = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    pub run: RunId,
    pub size: u64,
    pub root: Digest,
}

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("the checkpoint is not a signed note about a Baton run")]
    Malformed,
    #[error("the checkpoint is not signed by the trusted key {0}")]
    Untrusted(String),
}

impl Checkpoint {
    /// Reads what a note says, whoever signed it.
    pub fn read_unverified(note: &[u8]) -> Result<Self, CheckpointError> {
        let read = || {
            let note = Note::from_bytes(note).ok()?;
            let body = tlog_tiles::Checkpoint::from_reader(&mut note.text(), false).ok()?;
            let run = body.origin().strip_prefix(ORIGIN)?.parse().ok()?;
            let checkpoint = Self { run, size: body.size(), root: Digest(body.hash().0) };
            (checkpoint.text().as_bytes() == note.text()).then_some(checkpoint)
        };
        read().ok_or(CheckpointError::Malformed)
    }

    pub fn open(note: &[u8], key: &LogKey) -> Result<Self, CheckpointError> {
        let checkpoint = Self::read_unverified(note)?;
        let trusted = VerifierList::new(vec![Box::new(key.verifier.clone())]);
        match Note::from_bytes(note).and_then(|note| note.verify(&trusted)) {
            Ok(_) => Ok(checkpoint),
            Err(_) => Err(CheckpointError::Untrusted(key.to_string())),
        }
    }

    fn text(&self) -> String {
        format!("{ORIGIN}{}\n{}\n{}\n", self.run, self.size, BASE64_STANDARD.encode(self.root.0))
    }
}

/// Neither variant quotes its input, which may be a private key.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("that is not a public key as `baton key` prints it, such as baton+1a2b3c4d+AQID...")]
    Public,
    #[error("it does not hold a Baton signing key")]
    Private,
}

/// The public key that a reader trusts, in the signed note's `NAME+ID+KEY` form.
#[derive(Clone)]
pub struct LogKey {
    text: String,
    verifier: StandardVerifier,
}

impl FromStr for LogKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = trim(text);
        Ok(Self { text: text.to_owned(), verifier: StandardVerifier::new(text).map_err(|_| KeyError::Public)? })
    }
}

impl fmt::Display for LogKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A key can be pasted from a file that had a byte order mark.
fn trim(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// The coordinator's key.
#[derive(Clone)]
pub struct LogSigner {
    signer: StandardSigner,
    key: LogKey,
    /// For [`crate::wire`], so that this key itself signs nothing but checkpoints.
    pub(crate) bus_seed: [u8; 32],
}

impl LogSigner {
    /// The text of a new key file, which [`str::parse`] reads.
    pub fn generate(seed: [u8; 32]) -> String {
        let public = [&[ED25519], SigningKey::from_bytes(&seed).verifying_key().as_bytes().as_slice()].concat();
        let private = BASE64_STANDARD.encode([&[ED25519], seed.as_slice()].concat());
        format!("PRIVATE+KEY+{KEY_NAME}+{:08x}+{private}\n", signed_note::key_id(KEY_NAME, &public))
    }

    pub fn key(&self) -> &LogKey {
        &self.key
    }

    pub fn sign(&self, checkpoint: &Checkpoint) -> String {
        let signed = Note::new(checkpoint.text().as_bytes(), &[]).and_then(|mut note| {
            note.add_sigs(&[&self.signer])?;
            Ok(note.to_bytes())
        });
        String::from_utf8_lossy(&signed.expect("a run id and a parsed key always make a valid note")).into_owned()
    }
}

impl FromStr for LogSigner {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let read = || {
            let signer = StandardSigner::new(trim(text)).ok()?;
            let private = BASE64_STANDARD.decode(trim(text).splitn(5, '+').last()?).ok()?;
            let public = SigningKey::try_from(private.get(1..)?).ok()?.verifying_key();
            let key =
                signed_note::new_ed25519_verifier_key(signed_note::Signer::name(&signer), &public).parse().ok()?;
            Some(Self { signer, key, bus_seed: Digest::of(&[b"baton bus key\n", private.as_slice()].concat()).0 })
        };
        read().ok_or(KeyError::Private)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_opens_only_unchanged_and_with_its_key() {
        let [ours, theirs]: [LogSigner; 2] = [1, 2].map(|seed| LogSigner::generate([seed; 32]).parse().unwrap());
        let checkpoint = Checkpoint { run: "r1".parse().unwrap(), size: 3, root: Digest::of(b"x") };
        let note = ours.sign(&checkpoint);
        let saved: LogKey = format!("\u{feff}{}\r\n", ours.key()).parse().unwrap();
        assert_eq!(Checkpoint::open(note.as_bytes(), &saved).unwrap(), checkpoint);
        assert!(matches!(Checkpoint::open(note.as_bytes(), theirs.key()), Err(CheckpointError::Untrusted(_))));
        let longer = note.replace("\n3\n", "\n4\n");
        assert!(matches!(Checkpoint::open(longer.as_bytes(), &saved), Err(CheckpointError::Untrusted(_))));
        assert!(matches!(Checkpoint::open(b"text\n", &saved), Err(CheckpointError::Malformed)));
    }
}
