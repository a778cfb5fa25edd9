//! Encodes git's index file, version 2, for a repository that is made without git.

use sha1::{Digest, Sha1};

use super::{FileMode, TreeEntry};

/// `identities` has, for each file, its ctime and mtime in seconds and nanoseconds, device, inode, owner and group.
/// With them git need not read every file to find it unchanged, and `git apply --index` works at once.
pub fn encode(files: &[TreeEntry], identities: &[[u32; 8]]) -> Vec<u8> {
    let mut index = [*b"DIRC", 2u32.to_be_bytes(), (files.len() as u32).to_be_bytes()].concat();
    for (file, identity) in files.iter().zip(identities) {
        let start = index.len();
        let mode: u32 = match file.mode {
            FileMode::File => 0o100_644,
            FileMode::Executable => 0o100_755,
            FileMode::Link => 0o120_000,
        };
        // Git keeps the low 32 bits of a size.
        for field in identity[..6].iter().chain([&mode]).chain(&identity[6..]).chain([&(file.size as u32)]) {
            index.extend_from_slice(&field.to_be_bytes());
        }
        index.extend_from_slice(&file.id.0);
        index.extend_from_slice(&(file.path.len().min(0xfff) as u16).to_be_bytes());
        index.extend_from_slice(&file.path);
        index.resize(start + (index.len() - start + 1).next_multiple_of(8), 0);
    }
    let checksum = Sha1::digest(&index);
    index.extend_from_slice(&checksum);
    index
}
