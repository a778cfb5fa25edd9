//! What a coordinator's key file holds: the current checkpoint key, the retired public keys, and the fleet's identity.
//!
//! Only this file says which keys are trusted, so that writing to the database is not enough to add one.

use std::str::FromStr;

use super::checkpoint::{KeyError, LogKey, LogSigner, trim};
use crate::{
    TokenKey, WorkerKey,
    seal::{WorkerSigner, is_signed},
};

const RETIRED: &str = "RETIRED ";
const IDENTITY: &str = "PRIVATE+IDENTITY+";
const MOST_RETIRED: usize = 400;
const TOKEN_TYPE: &str = "application/vnd.baton.token";

/// The rows of the database, besides tokens, that a coordinator signs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    Trigger,
    PushedCommit,
}

impl RowKind {
    fn media_type(self) -> &'static str {
        match self {
            Self::Trigger => "application/vnd.baton.trigger",
            Self::PushedCommit => "application/vnd.baton.pushed-commit",
        }
    }

    fn is_endorsed(self, endorser: WorkerKey, about: &str, signature: &str) -> bool {
        const_hex::decode(signature).is_ok_and(|bytes| is_signed(endorser, self.media_type(), about.as_bytes(), &bytes))
    }
}

pub struct Keyring {
    signer: LogSigner,
    /// Signs rows of the database and browsers' sessions. It is derived from `signer`, and so is retired with it.
    endorser: WorkerSigner,
    /// The seed of the key that workers know the fleet by. It is derived from the first key, and outlasts it.
    pub(crate) identity: [u8; 32],
    /// Newest first.
    retired: Vec<RetiredKey>,
}

/// The public halves of a checkpoint key that was current once, and of its endorser.
pub struct RetiredKey {
    pub key: LogKey,
    endorser: WorkerKey,
}

impl RetiredKey {
    pub fn has_endorsed(&self, token: TokenKey, about: &str, signature: &str) -> bool {
        has_endorsed(self.endorser, token, about, signature)
    }

    pub fn has_endorsed_row(&self, kind: RowKind, about: &str, signature: &str) -> bool {
        kind.is_endorsed(self.endorser, about, signature)
    }
}

fn has_endorsed(endorser: WorkerKey, token: TokenKey, about: &str, signature: &str) -> bool {
    let holds = |bytes: Vec<u8>| is_signed(endorser, &format!("{TOKEN_TYPE} {token}"), about.as_bytes(), &bytes);
    const_hex::decode(signature).is_ok_and(holds)
}

impl Keyring {
    pub fn signer(&self) -> &LogSigner {
        &self.signer
    }

    /// The current key.
    pub fn key(&self) -> &LogKey {
        self.signer.key()
    }

    /// The key that the fleet began with, which names it for good.
    pub fn first_key(&self) -> &LogKey {
        self.retired.last().map_or(self.key(), |retired| &retired.key)
    }

    /// Newest first.
    pub fn retired_keys(&self) -> impl Iterator<Item = &LogKey> {
        self.retired.iter().map(|retired| &retired.key)
    }

    /// The current key, and then the retired ones.
    pub fn public_keys(&self) -> Vec<LogKey> {
        [self.key()].into_iter().chain(self.retired_keys()).cloned().collect()
    }

    /// The retired key that is written so.
    pub fn retired(&self, key: &str) -> Option<&RetiredKey> {
        self.retired.iter().find(|retired| retired.key.to_string() == key)
    }

    /// Signs a token's record, so that being able to write to the database is not enough to make a token.
    pub fn endorse(&self, token: TokenKey, about: &str) -> String {
        const_hex::encode(self.endorser.sign(&format!("{TOKEN_TYPE} {token}"), about.as_bytes()))
    }

    pub fn has_endorsed(&self, token: TokenKey, about: &str, signature: &str) -> bool {
        has_endorsed(self.endorser.key(), token, about, signature)
    }

    pub fn endorse_row(&self, kind: RowKind, about: &str) -> String {
        const_hex::encode(self.endorser.sign(kind.media_type(), about.as_bytes()))
    }

    pub fn has_endorsed_row(&self, kind: RowKind, about: &str, signature: &str) -> bool {
        kind.is_endorsed(self.endorser.key(), about, signature)
    }

    /// The text of the key file in which a new key has replaced the current one, whose private half it lacks.
    pub fn rotated(&self, seed: [u8; 32]) -> Result<String, KeyError> {
        if self.retired.len() >= MOST_RETIRED {
            return Err(KeyError::TooManyRetired(MOST_RETIRED));
        }
        let earlier = self.retired.iter().map(|retired| (&retired.key, retired.endorser));
        let retired = [(self.key(), self.endorser.key())].into_iter().chain(earlier);
        let retired: String = retired.map(|(key, endorser)| format!("{RETIRED}{key} {endorser}\n")).collect();
        // The key comes last, so that a file which is cut short is no key file.
        Ok(format!("{retired}{IDENTITY}{}\n{}", const_hex::encode(self.identity), LogSigner::generate(seed)))
    }
}

impl From<LogSigner> for Keyring {
    fn from(signer: LogSigner) -> Self {
        let identity = signer.derived_seed;
        Self { endorser: WorkerSigner::from_seed(signer.derived_seed), identity, retired: Vec::new(), signer }
    }
}

impl FromStr for Keyring {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let read_retired = |line: &&str| {
            let (key, endorser) = line.strip_prefix(RETIRED)?.split_once(' ')?;
            Some(RetiredKey { key: key.parse().ok()?, endorser: endorser.parse().ok()? })
        };
        let read = || match &text.lines().map(trim).filter(|line| !line.is_empty()).collect::<Vec<_>>()[..] {
            [only] => Some(Self::from(only.parse::<LogSigner>().ok()?)),
            [retired @ .., identity, current] if !retired.is_empty() => Some(Self {
                identity: const_hex::decode_to_array(identity.strip_prefix(IDENTITY)?).ok()?,
                retired: retired.iter().map(read_retired).collect::<Option<_>>()?,
                ..Self::from(current.parse::<LogSigner>().ok()?)
            }),
            _ => None,
        };
        read().ok_or(KeyError::Private)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_keeps_the_identity_and_the_public_keys_and_nothing_else() {
        let first_text = LogSigner::generate([1; 32]);
        let first: Keyring = first_text.parse().unwrap();
        let second: Keyring = first.rotated([2; 32]).unwrap().parse().unwrap();
        let text = second.rotated([3; 32]).unwrap();
        let third: Keyring = text.parse().unwrap();
        let keys = [&third, &second, &first].map(|ring| ring.key().to_string());
        assert_eq!(third.public_keys().iter().map(LogKey::to_string).collect::<Vec<_>>(), keys);
        assert_eq!((third.identity, &third.first_key().to_string()), (first.identity, &keys[2]));
        assert!(!text.contains(first_text.trim()) && text.matches("PRIVATE+KEY").count() == 1);

        let token = TokenKey([7; 32]);
        let signature = first.endorse(token, "{}");
        assert!(first.has_endorsed(token, "{}", &signature) && !third.has_endorsed(token, "{}", &signature));
        let endorsed = |key: &String| third.retired(key).map(|it| it.has_endorsed(token, "{}", &signature));
        assert_eq!(keys.each_ref().map(endorsed), [None, Some(false), Some(true)]);

        assert!((0..text.trim_end().len()).all(|end| text[..end].parse::<Keyring>().is_err()), "a cut file is read");
    }

    #[test]
    fn rotation_stops_at_the_limit() {
        let ring: Keyring = LogSigner::generate([1; 32]).parse().unwrap();
        let text = ring.rotated([2; 32]).unwrap();
        let (retired, rest) = text.split_once('\n').unwrap();
        let full: Keyring = (format!("{retired}\n").repeat(MOST_RETIRED) + rest).parse().unwrap();
        assert!(matches!(full.rotated([3; 32]), Err(KeyError::TooManyRetired(MOST_RETIRED))));
    }
}
