//! Encodes git's index file for a repository that is made without git, and reads the paths of one that nobody trusts.

use sha1::{Digest, Sha1};

use super::{FileMode, MOST_FILES, ObjectId, TreeEntry};

/// The most bytes in an index that is read, and in its paths together.
pub const LARGEST: usize = 128 << 20;
/// The bytes of an entry before its flags: ten fields of `stat`, and the id.
const FIXED: usize = 60;
const MODE_AT: usize = 24;
const HAS_MORE_FLAGS: u16 = 0x4000;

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

/// The path and id of each entry of an index of version 2, 3 or 4. None if it is damaged, too large, or split over two
/// files. The paths may be anything.
pub fn decode(index: &[u8]) -> Option<Vec<(Vec<u8>, ObjectId)>> {
    Some(decode_with_modes(index)?.into_iter().map(|(path, _, id)| (path, id)).collect())
}

pub(crate) fn decode_with_modes(index: &[u8]) -> Option<Vec<(Vec<u8>, u32, ObjectId)>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let version = u32::from_be_bytes(*version);
    let count = u32::from_be_bytes(*count) as usize;
    if !(2..=4).contains(&version) || count > 2 * MOST_FILES {
        return None;
    }
    let mut entries = Vec::new();
    let mut path = Vec::new();
    let mut room = LARGEST;
    for _ in 0..count {
        let before = rest.len();
        let fixed = rest.split_off(..FIXED)?;
        let mode = u32::from_be_bytes(*fixed[MODE_AT..].first_chunk()?);
        let id = ObjectId(*fixed.last_chunk()?);
        if u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?) & HAS_MORE_FLAGS != 0 {
            rest.split_off(..2)?;
        }
        // Version 4 says how much of the path before to drop, and pads nothing.
        let dropped = if version == 4 { take_number(&mut rest)? } else { path.len() };
        path.truncate(path.len().checked_sub(dropped)?);
        let length = rest.iter().position(|&byte| byte == 0)?;
        path.extend_from_slice(rest.split_off(..length)?);
        let padding = if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 };
        rest.split_off(..padding)?;
        room = room.checked_sub(path.len())?;
        entries.push((path.clone(), mode, id));
    }
    // Git may write a table of offsets ahead of the extension that names the other half of a split index.
    while let Some(([name @ .., a, b, c, d], body)) = rest.split_first_chunk::<8>().filter(|_| rest.len() > 20) {
        if name == b"link" {
            return None;
        }
        rest = body.get(u32::from_be_bytes([*a, *b, *c, *d]) as usize..)?;
    }
    Some(entries)
}

/// Seven bits in each byte, where each further byte also adds one.
fn take_number(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = *rest.split_off_first()?;
        number = number.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(0x80)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::fixture::TestFolder;

    #[test]
    fn each_version_is_read_as_git_lists_it_and_no_damage_panics() {
        let folder = TestFolder::new(
            "git init -q; long=$(printf %0200d 0); mkdir $long; touch $long/a $long/ab abcdefg z; commit; echo 1 > new",
        );
        for change in ["update-index --index-version 2", "add -N new", "update-index --index-version 4"] {
            let listed = folder.sh(&format!("git {change}; git ls-files --format='%(path) %(objectname)'"));
            let index = std::fs::read(folder.at("src/.git/index")).unwrap();
            let line = |(path, id): (Vec<u8>, ObjectId)| format!("{} {id}", String::from_utf8(path).unwrap());
            assert_eq!(Vec::from_iter(decode(&index).unwrap().into_iter().map(line)).join("\n"), listed);
            assert!(decode(&index[..300]).is_none());
            for at in 0..index.len() {
                decode(&index[..at]);
                decode(&[&index[..at], &[0xff; 12], &index[at..]].concat());
            }
        }
        folder.sh("git update-index --split-index");
        assert!(decode(&std::fs::read(folder.at("src/.git/index")).unwrap()).is_none());
    }
}
