//! Names, digests and times as types, so that text is parsed once at the edge.

use std::{fmt, marker::PhantomData, str::FromStr, sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

/// The most bytes in the item of an instance.
pub const LONGEST_ITEM: usize = 512;

/// Text that is not the kind of identifier it stands for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {kind}: use {rule}")]
pub struct BadId {
    text: String,
    kind: &'static str,
    rule: &'static str,
}

impl BadId {
    fn new(text: &str, kind: &'static str, rule: &'static str) -> Self {
        Self { text: text.chars().take(100).collect(), kind, rule }
    }
}

/// Parses text where it lies, as a log is mostly identifiers.
struct Parse<T>(PhantomData<T>);

impl<T: FromStr<Err = BadId>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Serialises a type as its text form, and describes it to OpenAPI as a string.
macro_rules! as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parse(PhantomData))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                <String as utoipa::PartialSchema>::schema()
            }
        }

        impl ToSchema for $name {}
    };
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $rule:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) { Ok(Self(text.into())) } else { Err(BadId::new(text, $kind, $rule)) }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        as_text!($name);
    };
}

macro_rules! hex_bytes {
    ($(#[$doc:meta])* $name:ident, $size:literal, $prefix:literal, $kind:literal, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $size]);

        impl $name {
            pub fn hex(&self) -> String {
                const_hex::encode(self.0)
            }

            /// Reads lower-case hex digits with no prefix.
            pub fn from_hex(digits: &str) -> Result<Self, BadId> {
                let mut bytes = [0; $size];
                match const_hex::decode_to_slice(digits, &mut bytes) {
                    // The decoder also takes upper case, and a leading `0x`.
                    Ok(()) if *const_hex::Buffer::<$size>::new().format(&bytes) == *digits => Ok(Self(bytes)),
                    _ => Err(BadId::new(digits, $kind, $rule)),
                }
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                let parsed = text.strip_prefix($prefix).and_then(|digits| Self::from_hex(digits).ok());
                parsed.ok_or_else(|| BadId::new(text, $kind, $rule))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($prefix)?;
                f.write_str(const_hex::Buffer::<$size>::new().format(&self.0))
            }
        }

        as_text!($name);
    };
}

fn is_word(text: &str, longest: usize, letter: fn(char) -> bool) -> bool {
    text.len() <= longest
        && text.starts_with(|c| letter(c) || c == '_')
        && text.chars().all(|c| letter(c) || c == '-' || c == '_')
}

name!(
    /// Names a run.
    RunId, "run id", "the id that `baton runs` prints",
    |text| is_word(text, 64, |c| c.is_ascii_alphanumeric())
);
name!(
    /// Names a node within its run. An instance of a `for_each` is `NODE[ITEM]`.
    NodeId, "node name", "up to 128 bytes of letters, digits, `_` and `-`, not starting with `-`",
    |text| match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
        Some((node, item)) => {
            let plain = (1..=LONGEST_ITEM).contains(&item.len()) && !item.chars().any(char::is_control);
            plain && is_word(node, 128, char::is_alphanumeric)
        }
        None => is_word(text, 128, char::is_alphanumeric),
    }
);
name!(
    /// Names a group of workers. It is safe as one token of a bus subject.
    Pool, "pool name", "up to 64 ASCII letters, digits, `_` and `-`, not starting with `-`",
    |text| is_word(text, 64, |c| c.is_ascii_alphanumeric())
);
name!(
    /// Names a token, and so its holder in a log. With one case and one alphabet, no two look alike.
    TokenName, "token name", "up to 64 lower-case ASCII letters, digits and `._@-`, starting with a letter or digit",
    |text| {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        text.len() <= 64 && text.starts_with(plain) && text.chars().all(|c| plain(c) || "._@-".contains(c))
    }
);
name!(
    /// A path that stays inside the folder it is relative to.
    RelPath, "relative path",
    "up to 1024 bytes, with `/` between names, no leading `/`, and no `.`, `..`, backslash or control character",
    |text| {
        text.len() <= 1024
            && text.split('/').all(|part| !matches!(part, "" | "." | ".."))
            && !text.chars().any(|c| c.is_control() || c == '\\')
    }
);

hex_bytes!(
    /// A SHA-256 digest.
    Digest, 32, "sha256:", "digest", "`sha256:` and 64 lower-case hex digits"
);
hex_bytes!(
    /// The id of a git tree.
    TreeId, 20, "", "git tree id", "40 lower-case hex digits"
);
hex_bytes!(
    /// The id of a git commit.
    CommitId, 20, "", "git commit id", "all 40 lower-case hex digits"
);
hex_bytes!(
    /// The Ed25519 public key that a worker made at its start. It is also the worker's identity.
    WorkerKey, 32, "", "worker key", "64 lower-case hex digits"
);
hex_bytes!(
    /// The Ed25519 public key that stands for a token.
    TokenKey, 32, "", "token key", "64 lower-case hex digits"
);
hex_bytes!(
    /// Makes a claim repeatable: the same nonce gets the same answer.
    Nonce, 16, "", "nonce", "32 lower-case hex digits"
);

impl RunId {
    /// An id that sorts by time, such as `20260102-030405-9f3a61c2`.
    pub fn new(now: Time, random: [u8; 4]) -> Self {
        let digits: String = now.to_string().chars().filter(char::is_ascii_digit).collect();
        Self(format!("{}-{}-{}", &digits[..8], &digits[8..14], const_hex::encode(random)).into())
    }

    /// The id of the child that a `plan` node starts: `RUN_3` for the third node, and `RUN_3-17` for its 17th item.
    ///
    /// It follows from the parent's log, so a child that is started again after the database has lost commits still
    /// finds the marks of its writes.
    pub(crate) fn child(&self, node: usize, item: Option<usize>) -> Result<Self, BadId> {
        let item = item.map(|item| format!("-{}", item + 1)).unwrap_or_default();
        format!("{self}_{}{item}", node + 1).parse()
    }

    /// The run that started this one.
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('_').map(|(parent, _)| Self(parent.into()))
    }

    /// The first run of the family. A run with no parent is its own root.
    pub fn root(&self) -> Self {
        self.0.split_once('_').map_or_else(|| self.clone(), |(root, _)| Self(root.into()))
    }

    /// How many runs are above this one.
    pub fn depth(&self) -> usize {
        self.0.matches('_').count()
    }

    /// Whether this is `other`, or a run below it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(other.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    }
}

impl NodeId {
    /// The item, if this names an instance.
    pub fn item(&self) -> Option<&str> {
        Some(self.0.strip_suffix(']')?.split_once('[')?.1)
    }

    /// The name less any item.
    pub fn plan_node(&self) -> NodeId {
        self.0.split_once('[').map_or_else(|| self.clone(), |(node, _)| Self(node.into()))
    }

    /// For an item that [`crate::items::check`] let through.
    pub(crate) fn instance(&self, item: &str) -> NodeId {
        Self(format!("{self}[{item}]").into())
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self("default".into())
    }
}

impl RelPath {
    /// Fails if the two together are too long.
    pub fn join(&self, rest: &RelPath) -> Result<RelPath, BadId> {
        format!("{self}/{rest}").parse()
    }

    /// The rest of this path, if it lies below `folder`.
    pub fn below(&self, folder: &RelPath) -> Option<RelPath> {
        Some(Self(self.0.strip_prefix(folder.as_str())?.strip_prefix('/')?.into()))
    }
}

impl TreeId {
    /// The tree with no files.
    pub const EMPTY: Self = Self(*b"\x4b\x82\x5d\xc6\x42\xcb\x6e\xb9\xa0\x60\xe5\x4b\xf8\xd6\x92\x88\xfb\xee\x49\x04");
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish().digest
    }
}

/// Stored bytes, named by their content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { digest: Digest::of(bytes), size: bytes.len() as u64 }
    }
}

/// Names bytes as they stream past. This is Baton's one SHA-256: `ring` is fast even without SHA instructions.
#[derive(Clone)]
pub struct Hasher {
    state: ring::digest::Context,
    size: u64,
}

impl Default for Hasher {
    fn default() -> Self {
        Self { state: ring::digest::Context::new(&ring::digest::SHA256), size: 0 }
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.state.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn finish(self) -> Blob {
        let digest = self.state.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes");
        Blob { digest: Digest(digest), size: self.size }
    }
}

/// Milliseconds since the Unix epoch. It displays as RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Time(pub u64);

impl Time {
    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_millis()).unwrap_or(u64::MAX)))
    }

    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(Self(0).after(span).0))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<std::time::SystemTime> for Time {
    fn from(time: std::time::SystemTime) -> Self {
        Self(0).after(time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_OF_9999: u64 = 253_402_300_799_000;
        let time = std::time::UNIX_EPOCH + Duration::from_millis(self.0.min(END_OF_9999));
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_refuse_what_would_escape_a_path_subject_or_flag() {
        for text in ["", "-x", "a.b", "a b", "a/b", "a*", &"x".repeat(129)] {
            assert!(text.parse::<NodeId>().is_err(), "{text}");
            assert!(text.parse::<Pool>().is_err(), "{text}");
        }
        for text in ["", "/a", "a/", "a//b", "../a", "a/./b", "a\\b", "a\nb"] {
            assert!(text.parse::<RelPath>().is_err(), "{text}");
        }
        assert_eq!("étape-1".parse::<NodeId>().unwrap().as_str(), "étape-1");
    }

    #[test]
    fn digests_have_one_spelling() {
        let text = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(text.parse(), Ok(Digest::of(b"")));
        assert!(text[7..].parse::<Digest>().is_err());
        assert!(text.replace(':', ":0x").parse::<Digest>().is_err());
        assert!(text.replace(":e3", ":0x").parse::<Digest>().is_err());
        assert!(text.replace('e', "E").parse::<Digest>().is_err());
        assert_eq!(TreeId::EMPTY.to_string(), "4b825dc642cb6eb9a060e54bf8d69288fbee4904");
    }

    #[test]
    fn a_childs_id_names_its_family() {
        let root: RunId = "r".parse().unwrap();
        let child = root.child(0, Some(0)).unwrap();
        let grandchild = child.child(2, None).unwrap();
        assert_eq!((grandchild.as_str(), grandchild.depth()), ("r_1-1_3", 2));
        assert_eq!((grandchild.root(), grandchild.parent(), root.parent()), (root.clone(), Some(child.clone()), None));
        assert!(grandchild.is_within(&child) && child.is_within(&child) && !root.is_within(&child));
        assert!(!root.child(0, Some(10)).unwrap().is_within(&child));
    }

    #[test]
    fn run_ids_start_with_their_time() {
        assert_eq!(RunId::new(Time(1_767_323_045_000), [1, 2, 3, 255]).as_str(), "20260102-030405-010203ff");
    }
}
