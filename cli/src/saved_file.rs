//! Reads a small text file that a person saved, such as settings or a key.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::Path,
};

/// No error quotes the content. One about the content has the kind `InvalidData`.
pub fn read(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("it is larger than the limit of {max_bytes} bytes"),
        ));
    }
    let text = baton_proto::text::decode(&bytes).map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
    Ok(text.into_owned())
}

/// The text with Windows line ends and a byte order mark, in UTF-8 and in both kinds of UTF-16.
#[cfg(test)]
pub fn marked_forms(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.clone().into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_too_large_or_not_text_is_refused_and_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(file.path(), bytes).unwrap();
            read(file.path(), 9).map_err(|error| error.to_string())
        };
        assert_eq!(read(b"hunter2\n\n").unwrap(), "hunter2\n\n");
        assert_eq!(read(b"hunter2\n\n\n").unwrap_err(), "it is larger than the limit of 9 bytes");
        assert_eq!(read(b"\nhunter2\xe9").unwrap_err(), "line 2 is not valid UTF-8; save the file as UTF-8");
    }
}
