//! Names and encodes the small objects, trees and commits, that are not worth a git process.

use std::fmt;

use baton_proto::TreeId;
use sha1::{Digest, Sha1};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ObjectId(pub [u8; 20]);

impl ObjectId {
    pub fn of(kind: &str, body: &[u8]) -> Self {
        Self(Sha1::new().chain_update(header(kind, body)).chain_update(body).finalize().into())
    }

    pub(crate) fn parse(digits: &[u8]) -> Option<Self> {
        let mut bytes = [0; 20];
        const_hex::decode_to_slice(digits, &mut bytes).ok().map(|()| Self(bytes))
    }

    /// Where the object lies below `objects/` when it is in no pack.
    pub fn loose_path(self) -> String {
        let digits = self.to_string();
        format!("{}/{}", &digits[..2], &digits[2..])
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&const_hex::encode(self.0))
    }
}

impl From<ObjectId> for TreeId {
    fn from(id: ObjectId) -> Self {
        Self(id.0)
    }
}

fn header(kind: &str, body: &[u8]) -> String {
    format!("{kind} {}\0", body.len())
}

/// The content of a loose object's file.
pub fn loose(kind: &str, body: &[u8]) -> Vec<u8> {
    miniz_oxide::deflate::compress_to_vec_zlib(&[header(kind, body).as_bytes(), body].concat(), 1)
}

/// The body of the tree in a loose object's file.
pub(crate) fn loose_tree(file: &[u8]) -> Option<Vec<u8>> {
    let mut object = miniz_oxide::inflate::decompress_to_vec_zlib(file).ok().filter(|it| it.starts_with(b"tree "))?;
    let header = object.iter().position(|&byte| byte == 0)?;
    Some(object.split_off(header + 1))
}

/// The body of a commit that Baton makes itself. `time` is in seconds.
pub(crate) fn commit(tree: TreeId, parent: Option<ObjectId>, time: u64, subject: &str) -> Vec<u8> {
    let parent = parent.map(|parent| format!("parent {parent}\n")).unwrap_or_default();
    let who = format!("Baton <baton@localhost> {time} +0000");
    format!("tree {tree}\n{parent}author {who}\ncommitter {who}\n\n{subject}\n").into_bytes()
}
