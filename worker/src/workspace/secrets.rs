//! Finds secret values in bytes as they stream past.

use std::{fmt, sync::Arc};

use aho_corasick::AhoCorasick;

use super::Error;

/// The values that nothing sealed may hold. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets(Option<Arc<Finder>>);

struct Finder {
    names: Vec<String>,
    values: AhoCorasick,
}

impl Secrets {
    /// Each secret with the name that an error may show. An empty value hides nothing and is left out.
    pub fn new(secrets: impl IntoIterator<Item = (impl Into<String>, impl AsRef<[u8]>)>) -> Result<Self, Error> {
        // A shell drops the line break that a value read from a file ends with.
        let secrets = secrets.into_iter().map(|(name, value)| (name, value.as_ref().trim_ascii().to_vec()));
        let secrets = secrets.filter(|(_, value)| !value.is_empty());
        let (names, values): (Vec<_>, Vec<_>) = secrets.map(|(name, value)| (name.into(), value)).unzip();
        if names.is_empty() {
            return Ok(Self(None));
        }
        let values = AhoCorasick::new(values).map_err(|_| Error::unsealable("the secrets are too long to look for"))?;
        Ok(Self(Some(Arc::new(Finder { names, values }))))
    }

    /// The name of a secret that `bytes` hold.
    pub(crate) fn find(&self, bytes: &[u8]) -> Option<&str> {
        let finder = self.0.as_ref()?;
        Some(&finder.names[finder.values.find(bytes)?.pattern()])
    }

    /// Fails if `bytes` hold a secret. `place` says what they are, and is only called then.
    pub(super) fn refuse(&self, bytes: &[u8], place: impl FnOnce() -> String) -> Result<(), Error> {
        self.find(bytes).map_or(Ok(()), |name| Err(self.leak(name, &place())))
    }

    pub(super) fn leak(&self, name: &str, place: &str) -> Error {
        Error::Secret { name: name.to_owned(), place: self.hide(place) }
    }

    /// `text` with each secret replaced.
    pub(super) fn hide(&self, text: &str) -> String {
        let Some(finder) = &self.0 else { return text.to_owned() };
        let hidden = finder.values.replace_all_bytes(text.as_bytes(), &vec!["***"; finder.names.len()]);
        String::from_utf8_lossy(&hidden).into_owned()
    }

    pub(super) fn scan(&self) -> Scan<'_> {
        Scan { secrets: self, tail: Vec::new() }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().flat_map(|finder| &finder.names)).finish()
    }
}

/// The search through one stream.
pub(super) struct Scan<'a> {
    secrets: &'a Secrets,
    /// The end of what came before, one byte short of the longest secret.
    tail: Vec<u8>,
}

impl<'a> Scan<'a> {
    /// The name of a secret that ends within `chunk`.
    pub(super) fn feed(&mut self, chunk: &[u8]) -> Option<&'a str> {
        let reach = self.secrets.0.as_ref()?.values.max_pattern_len() - 1;
        self.tail.extend_from_slice(&chunk[..chunk.len().min(reach)]);
        let found = self.secrets.find(&self.tail).or_else(|| self.secrets.find(chunk));
        if chunk.len() > reach {
            self.tail.clear();
            self.tail.extend_from_slice(&chunk[chunk.len() - reach..]);
        } else {
            self.tail.drain(..self.tail.len().saturating_sub(reach));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_the_stream_is_cut() {
        let secrets = Secrets::new([("EMPTY", ""), ("SHORT", "q"), ("TOKEN", "s3cr3t-value")]).unwrap();
        for size in 1..40 {
            let found = |text: &[u8]| {
                let mut scan = secrets.scan();
                text.chunks(size).find_map(|chunk| scan.feed(chunk))
            };
            assert_eq!(found(b"a long lead, s3cr3t-s3cr3t-value, and a tail"), Some("TOKEN"), "{size}");
            assert_eq!(found(b"a long lead, s3cr3t-valu, and then the e"), None, "{size}");
        }
        assert_eq!(secrets.hide("is s3cr3t-value!"), "is ***!");
        assert!(!format!("{secrets:?}").contains("s3cr3t"));
    }
}
