//! The text that says where a history starts and ends, and what its tags are called.

use crate::git::{Error, ObjectId};

/// As lines: `head COMMIT TREE TIME`, then `shallow COMMIT` and `ref OBJECT NAME` for each of those.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Refs {
    pub head: ObjectId,
    /// The head's tree, after replacement.
    pub tree: ObjectId,
    /// When the source's commit was made, in seconds.
    pub time: u64,
    /// The commits whose parents are left out.
    pub shallow: Vec<ObjectId>,
    /// Tags and replacements, by their full names.
    pub named: Vec<(ObjectId, Vec<u8>)>,
}

impl Refs {
    pub fn encode(&self) -> Vec<u8> {
        let mut text = format!("head {} {} {}\n", self.head, self.tree, self.time).into_bytes();
        for commit in &self.shallow {
            text.extend(format!("shallow {commit}\n").bytes());
        }
        for (id, name) in &self.named {
            text.extend([format!("ref {id} ").as_bytes(), name, b"\n"].concat());
        }
        text
    }

    pub fn decode(text: &[u8]) -> Result<Self, Error> {
        Self::read(text).ok_or_else(|| Error::Corrupt("the refs of the source's history cannot be read".into()))
    }

    fn read(text: &[u8]) -> Option<Self> {
        let lines = text.strip_suffix(b"\n")?.split(|&byte| byte == b'\n');
        let mut lines = lines.map(|line| line.splitn(5, |&byte| byte == b' ').collect::<Vec<_>>());
        let [b"head", head, tree, time] = lines.next()?[..] else { return None };
        let mut refs = Self {
            head: ObjectId::parse(head)?,
            tree: ObjectId::parse(tree)?,
            time: str::from_utf8(time).ok()?.parse().ok()?,
            shallow: Vec::new(),
            named: Vec::new(),
        };
        for line in lines {
            match line[..] {
                [b"shallow", commit] => refs.shallow.push(ObjectId::parse(commit)?),
                [b"ref", id, name] if name.starts_with(b"refs/tags/") || name.starts_with(b"refs/replace/") => {
                    refs.named.push((ObjectId::parse(id)?, name.to_vec()));
                }
                _ => return None,
            }
        }
        Some(refs)
    }

    /// The content of git's file `packed-refs`.
    pub fn packed(&self) -> Vec<u8> {
        self.named.iter().flat_map(|(id, name)| [format!("{id} ").as_bytes(), name, b"\n"].concat()).collect()
    }
}

/// One id on each line, as git reads them from its input and from its file `shallow`.
pub(super) fn lines<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> Vec<u8> {
    ids.into_iter().flat_map(|id| format!("{id}\n").into_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refs_are_read_back_and_hold_no_branch() {
        let id = ObjectId([7; 20]);
        let named = vec![(id, b"refs/tags/caf\xe9".to_vec())];
        let refs = Refs { head: id, tree: id, time: 5, shallow: vec![id], named };
        let text = refs.encode();
        assert_eq!(Refs::decode(&text).unwrap(), refs);
        assert!(Refs::decode(&text[..text.len() - 1]).is_err());
        for line in [format!("ref {id} refs/heads/other\n"), "shallow 7\n".into(), "\n".into()] {
            assert!(Refs::decode(&[&text, line.as_bytes()].concat()).is_err(), "{line}");
        }
    }
}
