//! A commit's proof as files with the names of a bundle's entries, and as the one blob that carries those to a worker.

use std::io::{self, Read as _, Write as _};

use baton_proto::verify::Proof;

use super::EntryName;
use crate::blobs::{BlobRanges, Blobs};

#[derive(Debug, thiserror::Error)]
#[error("the file {0:?} does not belong in a proof")]
pub struct StrayFile(String);

/// Each file's path and content, in the order of a bundle.
pub fn proof_files(proof: &Proof) -> impl Iterator<Item = (String, &[u8])> {
    let children = proof.children.iter().map(|(run, log)| (Some(run.clone()), log));
    let logs = [(None, &proof.own)].into_iter().chain(children).flat_map(|(run, log)| {
        [(EntryName::Checkpoint(run.clone()), &log.checkpoint), (EntryName::Log(run), &log.lines)]
    });
    let blobs = proof.blobs.iter().map(|(digest, bytes)| (EntryName::Blob(*digest), bytes));
    logs.chain(blobs).map(|(name, bytes)| (name.to_string(), bytes.as_slice()))
}

pub fn add_proof_file(proof: &mut Proof, path: &str, content: Vec<u8>) -> Result<(), StrayFile> {
    match EntryName::parse(path) {
        Some(EntryName::Checkpoint(None)) => proof.own.checkpoint = content,
        Some(EntryName::Log(None)) => proof.own.lines = content,
        Some(EntryName::Checkpoint(Some(run))) => proof.children.entry(run).or_default().checkpoint = content,
        Some(EntryName::Log(Some(run))) => proof.children.entry(run).or_default().lines = content,
        Some(EntryName::Blob(digest)) => drop(proof.blobs.insert(digest, content)),
        Some(EntryName::Withheld) | None => return Err(StrayFile(path.to_owned())),
    }
    Ok(())
}

pub fn pack_proof(proof: &Proof) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in proof_files(proof) {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)?;
    }
    archive.into_inner()
}

/// Reads what [`pack_proof`] wrote.
pub fn unpack_proof(packed: &[u8]) -> io::Result<Proof> {
    let mut proof = Proof::default();
    for entry in tar::Archive::new(packed).entries()? {
        let mut entry = entry?;
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        add_proof_file(&mut proof, &String::from_utf8_lossy(&entry.path_bytes()), content).map_err(io::Error::other)?;
    }
    Ok(proof)
}

/// The proof's blobs as a store that can only be read.
pub fn proof_blobs(proof: &Proof) -> io::Result<Blobs> {
    let mut file = tempfile::tempfile()?;
    let mut ranges = BlobRanges::new();
    let mut offset = 0;
    for (digest, bytes) in &proof.blobs {
        file.write_all(bytes)?;
        ranges.insert(*digest, offset..offset + bytes.len() as u64);
        offset += bytes.len() as u64;
    }
    Ok(Blobs::archive(file, "the proof".into(), ranges))
}
