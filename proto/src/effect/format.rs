//! The JSON encoding of contracts, evidence and records.
//!
//! These documents are stored for ever, so each carries a version. A document's digest is always that of its stored
//! bytes: parsing and encoding it again need not give the same bytes.

/// The arguments of a tool.
pub type Arguments = serde_json::Map<String, serde_json::Value>;

pub(super) const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has version {0}, and this Baton supports version {VERSION}; use a newer Baton")]
    Unsupported(u32),
    #[error("it is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("it is malformed: version {VERSION} holds one push, one comment, or one append with its record")]
    Steps,
    #[error("it is malformed: the value before a push is neither empty nor a commit")]
    BranchPosition,
}

/// Reads the version first, so that a newer document is not called malformed.
pub(super) fn parse<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice::<Versioned>(bytes)?.version {
        VERSION => Ok(serde_json::from_slice(bytes)?),
        other => Err(FormatError::Unsupported(other)),
    }
}

/// People and agents read these documents as files, so they are indented.
pub(super) fn to_bytes<T: serde::Serialize>(value: &T) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("Baton's types have text keys");
    bytes.push(b'\n');
    bytes
}
